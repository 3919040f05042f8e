"""The Backend that connects a Scheduler to a real cluster."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

from extender.controller.leadership import Leadership
from extender.controller.supervisor import TaskFunction
from extender.controller.usage_poller import UsagePoller
from extender.kube.client import ApiError, Client
from extender.kube.lease import build_lease_path
from extender.kube.reflector import Reflector
from extender.kube.task_health import TaskHealth
from extender.kube.watched_kinds import build_all_handlers
from extender.kube.writer import Writer
from extender.scheduler.scheduler import Scheduler
from extender.usage_sources.factory import create_usage_source

_FIRST_POLL_TIMEOUT = 2.0


class LiveCluster:
    def __init__(self, client: Client, scheduler: Scheduler, lease: str | None, *, observe: bool) -> None:
        cache = scheduler.cache
        self.clock = client.clock
        self.reflectors = [Reflector(client, handler) for handler in build_all_handlers(cache)]
        self.poller = UsagePoller(create_usage_source(client, cache), cache, client.clock)
        self.leadership = Leadership(scheduler, client.clock, observe=observe)
        self._client = client
        self._scheduler = scheduler
        self._lease_path = build_lease_path(lease) if lease else None
        self._writer = Writer(client, cache.pods.by_uid)

    @property
    def task_healths(self) -> list[TaskHealth]:
        return [
            *(reflector.health for reflector in self.reflectors),
            self.poller.node_health,
            self.poller.pod_health,
            self._writer.patch_health,
            self._writer.event_health,
            self.leadership.lease_health,
        ]

    def get_tasks(self) -> dict[str, TaskFunction]:
        # Every task that writes to the cluster belongs in this table.
        leader_tasks: dict[str, TaskFunction] = {"writing": self._writer.run}
        return {
            **{reflector.health.name: reflector.run for reflector in self.reflectors},
            "polling usage": self._poll_usage,
            "following the lease": self._follow_lease,
            **{name: partial(self.leadership.run_while_leading, task) for name, task in leader_tasks.items()},
        }

    async def wait_until_ready(self) -> None:
        await self._wait_for_cache_sync()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.poller.first_poll_done.wait(), _FIRST_POLL_TIMEOUT)

    def flush_writes(self) -> None:
        self._writer.enqueue_writes(self._scheduler.pending_writes)
        self._scheduler.pending_writes.clear()
        if not self.leadership.can_write:
            self._writer.defer_writes()

    async def sync_once(self) -> None:
        """List every kind and poll usage once, for a command that builds one report and exits."""
        await asyncio.gather(*map(_list_if_available, self.reflectors))
        if await self.poller.poll_nodes():
            await self.poller.poll_pods()

    async def _wait_for_cache_sync(self) -> None:
        for reflector in self.reflectors:
            await reflector.synced.wait()

    async def _poll_usage(self) -> None:
        await self._wait_for_cache_sync()
        await self.poller.run()

    async def _follow_lease(self) -> None:
        await self._wait_for_cache_sync()
        await self.leadership.follow_lease(self._client, self._lease_path)


async def _list_if_available(reflector: Reflector[Any]) -> None:
    try:
        await reflector.list_objects()
    except ApiError as error:
        if not (reflector.is_optional_and_forbidden(error) or reflector.is_api_absent(error)):
            raise
