"""A clock that is synchronized with the Date header of the API server's responses."""

import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime

# The Date header has a resolution of one second, and a response can be delayed.
_TOLERANCE_SECONDS = 5.0
# Seconds of correction per elapsed second. A step would shorten or extend every delay and reservation.
_SLEW_RATE = 0.05
# A larger skew, as after a suspend, would take hours to slew, so the clock is stepped.
_STEP_THRESHOLD_SECONDS = 900.0


class ApiServerClock:
    """Pod and sample timestamps are compared with this clock, so the local clock need not be correct."""

    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._monotonic = monotonic
        self._offset = time.time() - monotonic()
        self._skew = 0.0  # the correction to slew, starting at `_synchronized_at`
        self._synchronized_at: float | None = None

    def __call__(self) -> float:
        """Return the API server's time, in seconds since the epoch."""
        now = self._monotonic()
        if not self._skew or self._synchronized_at is None:
            return now + self._offset
        max_correction = (now - self._synchronized_at) * _SLEW_RATE
        return now + self._offset + max(-max_correction, min(self._skew, max_correction))

    def synchronize(self, date_header: str, requested_at: float) -> None:
        """Apply the Date header of the response to a request sent at `requested_at` on this clock."""
        try:
            server_time = parsedate_to_datetime(date_header).timestamp()
        except ValueError, OverflowError:
            return
        now = self()
        is_within_tolerance = requested_at - _TOLERANCE_SECONDS < server_time < now + _TOLERANCE_SECONDS
        skew = 0.0 if is_within_tolerance else server_time + 0.5 - now
        if self._synchronized_at is None or abs(skew) > _STEP_THRESHOLD_SECONDS:
            now, skew = now + skew, 0.0
        self._synchronized_at = self._monotonic()
        self._offset, self._skew = now - self._synchronized_at, skew
