"""Leadership: the only caller of the scheduler's leadership hooks, and the only switch for API writes.

Stowage has no election of its own. A replica leads while the kube-scheduler in its pod holds the lease.

    Input                                                 Scheduler hook        Writes
    the lease names this host, or no lease is configured  on_started_leading    start
    the lease is unreadable and kube-scheduler calls      on_started_leading    start
    kube-scheduler calls a standby                        on_started_leading    unchanged
    the lease names another host                          on_stopped_leading    stop

In observe mode `is_leading` still follows the lease, but on_started_leading is not called and writes
never start. To add a task that writes to the cluster, wrap it in `Leadership.run_while_leading`.
"""

import asyncio
import logging
import math
import socket
import time
from collections.abc import Callable

from extender.controller.supervisor import TaskFunction, is_current_task_cancelling
from extender.kube.client import ApiError, Client
from extender.kube.lease import fetch_lease
from extender.kube.task_health import TaskHealth
from extender.scheduler.scheduler import Scheduler

log = logging.getLogger("stowage")

_LEASE_POLL_SECONDS = 1.0
# Calls from kube-scheduler that are at most this far apart belong to the same leadership term.
_MAX_CALL_GAP_SECONDS = 10.0


class Leadership:
    def __init__(
        self,
        scheduler: Scheduler,
        clock: Callable[[], float],
        *,
        observe: bool = False,
        is_leading: bool = False,
    ) -> None:
        """Pass `is_leading=True` for a built-in cluster, which has no lease and no state to restore."""
        self.is_lease_expired = False
        self.lease_health = TaskHealth("reading the lease")
        self._scheduler = scheduler
        self._clock = clock
        self._observe = observe
        self._is_leading = is_leading
        self._call_count = 0
        self._last_call_time = -math.inf
        self._writes_enabled = asyncio.Event()
        self._leader_tasks: set[asyncio.Task[None]] = set()
        self._update_writes()

    @property
    def is_leading(self) -> bool:
        return self._is_leading

    @property
    def can_write(self) -> bool:
        return self._writes_enabled.is_set()

    def record_scheduler_call(self) -> None:
        """Report a webhook call, before it is handled.

        kube-scheduler can acquire the lease and call before the next poll, and its decision needs the
        restored state. A call alone does not start writes.
        """
        now = self._clock()
        if not self._is_leading and now > self._last_call_time + _MAX_CALL_GAP_SECONDS:
            self._restore_scheduler_state(now)
        self._last_call_time = now
        self._call_count += 1

    async def run_while_leading(self, task_function: TaskFunction) -> None:
        """Start `task_function` whenever writes start, and cancel it whenever they stop.

        Return when it returns, and propagate its exceptions.
        """
        while True:
            while not self.can_write:
                await self._writes_enabled.wait()
            task = asyncio.create_task(task_function())
            self._leader_tasks.add(task)
            try:
                return await task
            except asyncio.CancelledError:
                # `_update_writes` removes the tasks that it cancels. Any other cancellation propagates.
                if task in self._leader_tasks or is_current_task_cancelling():
                    raise
            finally:
                self._leader_tasks.discard(task)

    async def follow_lease(self, client: Client, lease_path: str | None) -> None:
        """Poll the lease forever, or lead at once if `lease_path` is None. The cache must be synced."""
        if not lease_path:
            self._set_leading(True)
            return
        call_count_at_last_read = 0
        while True:
            was_leading, call_count = self._is_leading, self._call_count
            try:
                lease = await fetch_lease(client, lease_path)
            except ApiError as error:
                # Only the lease holder's kube-scheduler calls, and its rejected pods must be requeued.
                if self._call_count > call_count_at_last_read:
                    self._set_leading(True)
                if error.status != 404:
                    self.lease_health.record_failure(error)
            else:
                self._set_leading(lease.holder_hostname == socket.gethostname())
                # The local clock, because the kube-scheduler in this pod renews the lease with it.
                self.is_lease_expired = lease.is_expired(time.time())
                self.lease_health.record_success()
                call_count_at_last_read = call_count
            if self._is_leading != was_leading:
                log.info("this replica is now %s", "the leader" if self._is_leading else "a standby")
            await asyncio.sleep(_LEASE_POLL_SECONDS)

    def _set_leading(self, is_leading: bool) -> None:
        if is_leading == self._is_leading:
            return
        if is_leading:
            self._restore_scheduler_state(self._clock())
        else:
            self._scheduler.on_stopped_leading(self._clock())
        # Set after the hook, so that the transition is retried if the hook raises.
        self._is_leading = is_leading
        self._update_writes()

    def _restore_scheduler_state(self, now: float) -> None:
        if not self._observe:
            self._scheduler.on_started_leading(now)

    def _update_writes(self) -> None:
        if self._is_leading and not self._observe:
            self._writes_enabled.set()
        else:
            self._writes_enabled.clear()
            while self._leader_tasks:
                self._leader_tasks.pop().cancel()
