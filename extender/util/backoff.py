"""Retry delays."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ExponentialBackoff:
    initial_seconds: float
    max_seconds: float

    def get_delay(self, failure_count: int) -> float:
        """Return min(initial_seconds * 2**failure_count, max_seconds), for any `failure_count`."""
        try:
            return min(math.ldexp(self.initial_seconds, failure_count), self.max_seconds)
        except OverflowError:
            return self.max_seconds
