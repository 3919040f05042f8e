"""Failure counts, backoff and rate-limited logging for background tasks."""

import asyncio
import logging
import math
import random
import time

from extender.util.backoff import ExponentialBackoff

log = logging.getLogger("stowage")

_BACKOFF = ExponentialBackoff(initial_seconds=0.1, max_seconds=5.0)
_MAX_RETRY_AFTER_SECONDS = 30.0
# A failure within this period after a success does not reset the backoff.
_BACKOFF_RESET_SECONDS = 2.0
_LOG_WINDOW_SECONDS = 300.0
_MAX_LOG_LINES = 30  # per window, because each error can name a different pod


class TaskHealth:
    """The health of one background task. An error is logged when it changes, not at each failure."""

    def __init__(self, name: str) -> None:
        self.name = name  # public: the value of the `task` metric label
        self.last_error = ""  # empty while the task is healthy
        self.failure_count = 0
        self._backoff_count = 0
        self._recovered_at = math.inf
        self._log_window_start = -math.inf
        self._log_line_count = 0

    def record_failure(self, error: object) -> None:
        now = time.monotonic()
        self.failure_count += 1
        if now > self._recovered_at + _BACKOFF_RESET_SECONDS:
            self._backoff_count = 0
        self._recovered_at = math.inf
        if now > self._log_window_start + _LOG_WINDOW_SECONDS:
            self._log_window_start, self._log_line_count = now, 0
        is_new_in_window = str(error) != self.last_error or not self._log_line_count
        if is_new_in_window and self._log_line_count < _MAX_LOG_LINES:
            self._log_line_count += 1
            log.warning("%s failed, retrying: %s", self.name, error)
        self.last_error = str(error)

    def record_success(self) -> None:
        if self.last_error:
            self.last_error, self._recovered_at = "", time.monotonic()
            if self._log_line_count < _MAX_LOG_LINES:
                log.info("%s recovered", self.name)

    async def back_off(self, error: object, retry_after: float = 0.0) -> None:
        """Record `error`, then sleep for `retry_after` seconds plus a jittered exponential delay."""
        self.record_failure(error)
        delay = _BACKOFF.get_delay(self._backoff_count) * random.uniform(0.5, 1)
        await asyncio.sleep(min(retry_after, _MAX_RETRY_AFTER_SECONDS) + delay)
        self._backoff_count += 1
