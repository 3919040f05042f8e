"""The running extender: a Scheduler, the Backend that updates it, and the periodic tick."""

import asyncio
import gc
import logging
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

from extender.controller.leadership import Leadership
from extender.controller.slurm_monitor import log_unmatched_hosts
from extender.controller.supervisor import Supervisor, TaskFunction
from extender.controller.usage_poller import UsagePoller
from extender.kube.reflector import Reflector
from extender.kube.task_health import TaskHealth
from extender.scheduler.observer import BindingObserver
from extender.scheduler.scheduler import Scheduler

log = logging.getLogger("stowage")

TICK_SECONDS = 0.05
# CPU time per tick for rechecks, so that any number of unschedulable pods barely delays the webhooks.
_RECHECK_BUDGET_SECONDS = 0.002


class Backend(Protocol):
    """A real cluster, or the built-in one."""

    @property
    def clock(self) -> Callable[[], float]: ...
    @property
    def leadership(self) -> Leadership: ...
    @property
    def reflectors(self) -> Sequence[Reflector[Any]]: ...
    @property
    def task_healths(self) -> Sequence[TaskHealth]: ...
    @property
    def poller(self) -> UsagePoller: ...
    def get_tasks(self) -> Mapping[str, TaskFunction]:
        """Return the background tasks to supervise, by name."""

    async def wait_until_ready(self) -> None: ...
    def flush_writes(self) -> None:
        """Consume and clear `Scheduler.pending_writes`."""


class Service:
    def __init__(self, scheduler: Scheduler, backend: Backend, *, observe: bool = False) -> None:
        self.scheduler = scheduler
        self.cache = scheduler.cache
        self.backend = backend
        self.clock = backend.clock
        self.leadership = backend.leadership
        self.supervisor = Supervisor()
        self.observer = BindingObserver(self.cache) if observe else None
        self.is_ready = False
        self._recheck_health = TaskHealth("rechecking an unschedulable pod")

    async def run(self) -> None:
        task_functions = {**self.backend.get_tasks(), "ticking the scheduler": self._run_tick_loop}
        async with asyncio.TaskGroup() as tasks:
            for name, task_function in task_functions.items():
                tasks.create_task(self.supervisor.supervise_task(name, task_function), name=name)
            await self.backend.wait_until_ready()
            # The objects loaded so far are long-lived, and a GC pass over them would stall a webhook.
            gc.freeze()
            self.is_ready = True
            log.info("ready: %d nodes, %d pods", len(self.cache.nodes.indexes), len(self.cache.pods.by_uid))
            if self.cache.settings.topology.slurm_file is not None:
                monitor = partial(log_unmatched_hosts, self.cache.nodes)
                await self.supervisor.supervise_task("checking the Slurm file's hosts", monitor)

    async def _run_tick_loop(self) -> None:
        budget_seconds = 0.0
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self.cache.set_stale(
                any(
                    reflector.handler.is_required and reflector.is_stale
                    for reflector in self.backend.reflectors
                )
            )
            self.scheduler.tick(self.clock())
            # An overrun is deducted from the budgets of the following ticks.
            budget_seconds = min(budget_seconds, 0) + _RECHECK_BUDGET_SECONDS
            started_at = time.thread_time()
            while time.thread_time() - started_at < budget_seconds and self._recheck_next_pod():
                pass
            budget_seconds -= time.thread_time() - started_at
            self.backend.flush_writes()

    def _recheck_next_pod(self) -> bool:
        """Return False if no pod is left to recheck. An exception for one pod must not block the others."""
        try:
            return self.scheduler.queue.recheck_next(self.clock())
        except Exception:
            self._recheck_health.record_failure(traceback.format_exc())
            return True
