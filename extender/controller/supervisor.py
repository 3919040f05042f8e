"""Restarts background tasks that crash, and detects crash loops."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

log = logging.getLogger("stowage")

type TaskFunction = Callable[[], Coroutine[Any, Any, None]]

# After this many consecutive crashes of one task the liveness probe fails, so that the process is restarted.
MAX_CONSECUTIVE_CRASHES = 10
# Two crashes are consecutive if they are less than this far apart.
_CRASH_WINDOW_SECONDS = 60.0
_RESTART_DELAY_SECONDS = 1.0


class _CrashHistory(NamedTuple):
    consecutive_count: int = 0
    last_crash_time: float = -math.inf

    def count_recent_crashes(self, now: float) -> int:
        return self.consecutive_count if now < self.last_crash_time + _CRASH_WINDOW_SECONDS else 0


class Supervisor:
    def __init__(self) -> None:
        self.restart_count = 0
        self._crashes_by_task: dict[str, _CrashHistory] = {}

    @property
    def is_healthy(self) -> bool:
        """Whether no task is in a crash loop."""
        now = time.monotonic()
        return all(
            crashes.count_recent_crashes(now) < MAX_CONSECUTIVE_CRASHES
            for crashes in self._crashes_by_task.values()
        )

    async def supervise_task(self, name: str, task_function: TaskFunction) -> None:
        """Run `task_function` until it returns, and restart it after each crash."""
        while True:
            try:
                # In a separate task, because a failed TaskGroup can leave its parent marked as cancelled.
                return await asyncio.create_task(task_function())
            except Exception, asyncio.CancelledError:
                # A CancelledError that leaks from a library is a crash too: it would end the task silently.
                if is_current_task_cancelling():
                    raise
                self._record_crash(name)
                log.exception("%s crashed, restarting it", name)
                await asyncio.sleep(_RESTART_DELAY_SECONDS)

    def _record_crash(self, name: str) -> None:
        self.restart_count += 1
        now = time.monotonic()
        recent_count = self._crashes_by_task.get(name, _CrashHistory()).count_recent_crashes(now)
        self._crashes_by_task[name] = _CrashHistory(recent_count + 1, now)


def is_current_task_cancelling() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
