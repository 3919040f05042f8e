"""Queues and sends Events and pod condition patches, so that no webhook waits for the API server."""

import asyncio
import hashlib
import math
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import quote

import msgspec

from extender.cache.pod_info import PodInfo
from extender.kube.client import ApiError, Client
from extender.kube.task_health import TaskHealth
from extender.model.api_writes import ApiWrite, ConditionPatch, Event
from extender.model.pod import CONDITION_TYPE, Pod
from extender.util.backoff import ExponentialBackoff
from extender.util.deadline_queue import DeadlineQueue

MAX_QUEUED_EVENTS = 5000
_WORKER_COUNT = 4
_READ_TIMEOUT = 10.0
# A standby retains Events this long, because kube-scheduler can call before the lease change is seen.
_DEFERRED_EVENT_TTL = 10.0
_PATCH_BACKOFF = ExponentialBackoff(initial_seconds=0.5, max_seconds=10.0)


@dataclass(slots=True)
class _QueuedWrite[Write]:
    write: Write
    queued_at: float
    retry_count: int = 0


class Writer:
    """Sends queued writes while `run` is running, and at no other time.

    A condition patch makes kube-scheduler retry its pod, so a lost patch would leave the pod unschedulable.
    Patches are therefore retried while their pod is pending, and are sent before any Event.
    """

    def __init__(self, client: Client, pods_by_uid: Mapping[str, PodInfo]) -> None:
        self.patch_health = TaskHealth("writing to the API server")
        self.event_health = TaskHealth("writing Events")
        self._client = client
        self._pods_by_uid = pods_by_uid
        self._patches: OrderedDict[str, _QueuedWrite[ConditionPatch]] = OrderedDict()  # the latest, by UID
        self._events: OrderedDict[str, _QueuedWrite[Event]] = OrderedDict()  # by name
        # A rejected patch waits here, so that one namespace's admission policy delays no other pod.
        self._deferred_patches: dict[str, _QueuedWrite[ConditionPatch]] = {}
        self._retry_deadlines: DeadlineQueue[str] = DeadlineQueue()
        self._has_work = asyncio.Event()

    def enqueue_writes(self, writes: Iterable[ApiWrite]) -> None:
        """Queue `writes` and any deferred patch that is due. Call it periodically, even with no writes."""
        now = self._client.clock()
        for write in writes:
            if isinstance(write, ConditionPatch):
                self._patches[write.pod.uid] = _QueuedWrite(write, now)
                self._deferred_patches.pop(write.pod.uid, None)
                self._retry_deadlines.cancel(write.pod.uid)
            elif len(self._events) < MAX_QUEUED_EVENTS:
                self._events[_build_event_name(write, now)] = _QueuedWrite(write, now)
        for uid in self._retry_deadlines.pop_expired(now):
            queued = self._deferred_patches.pop(uid)
            if uid in self._pods_by_uid and not self._pods_by_uid[uid].pod.node:
                self._patches.setdefault(uid, queued)
        if self._patches or self._events:
            self._has_work.set()

    def defer_writes(self) -> None:
        """Defer every queued patch and drop expired Events. This bounds the queues while nothing is sent."""
        while self._patches:
            self._defer_patch(*self._patches.popitem(last=False))
        cutoff = self._client.clock() - _DEFERRED_EVENT_TTL
        while self._events and next(iter(self._events.values())).queued_at < cutoff:
            self._events.popitem(last=False)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as workers:
            for _ in range(_WORKER_COUNT):
                workers.create_task(self._run_worker())

    async def _run_worker(self) -> None:
        while await self._has_work.wait():
            if self._patches:
                await self._send_patch(*self._patches.popitem(last=False))
            elif self._events:
                await self._send_event(*self._events.popitem(last=False))
            else:
                self._has_work.clear()

    async def _send_patch(self, uid: str, queued: _QueuedWrite[ConditionPatch]) -> None:
        if uid not in self._pods_by_uid:
            return
        try:
            await self._patch_condition(queued.write, queued.queued_at)
            if not self._deferred_patches:
                self.patch_health.record_success()
        except ApiError as error:
            if error.affects_all_requests:
                self._patches.setdefault(uid, queued)
                await self.patch_health.back_off(error, error.retry_after)
            elif error.status != 404:
                self._defer_patch(uid, queued)
                self.patch_health.record_failure(error)
        except BaseException:
            # A worker crashed or `run` was cancelled. The next `run` must still send the patch.
            self._defer_patch(uid, queued)
            raise

    async def _send_event(self, name: str, queued: _QueuedWrite[Event]) -> None:
        try:
            await self._create_event(queued.write, name, queued.queued_at)
            self.event_health.record_success()
        except ApiError as error:
            if error.affects_all_requests:
                self._events.setdefault(name, queued)
                await self.event_health.back_off(error, error.retry_after)
            elif error.status not in (404, 409):  # the namespace was deleted, or the Event already exists
                self.event_health.record_failure(error)
        except asyncio.CancelledError:
            # If the request did arrive, the retry has the same name and is rejected as a duplicate.
            self._events.setdefault(name, queued)
            raise

    def _defer_patch(self, uid: str, queued: _QueuedWrite[ConditionPatch]) -> None:
        if uid not in self._patches:
            self._deferred_patches[uid] = queued
            delay = _PATCH_BACKOFF.get_delay(queued.retry_count)
            self._retry_deadlines.set(uid, self._client.clock() + delay)
            queued.retry_count += 1

    async def _patch_condition(self, patch: ConditionPatch, timestamp: float) -> None:
        pod = patch.pod
        condition = {
            "type": CONDITION_TYPE,
            "status": "True",
            "reason": patch.reason,
            "message": patch.message,
            "lastTransitionTime": _format_timestamp(timestamp),
        }
        if patch.first_attempt:
            # Rounded up, so that a restart never shortens a delay.
            condition["lastProbeTime"] = _format_timestamp(math.ceil(patch.first_attempt))
        status: dict[str, object] = {"conditions": [condition]}
        if patch.nominated_node:
            status["nominatedNodeName"] = patch.nominated_node
        response = await self._patch_status(pod, {"uid": pod.uid}, status)
        if patch.clears_nomination:
            # The precondition keeps a nomination that kube-scheduler has made since.
            version = msgspec.json.decode(response)["metadata"]["resourceVersion"]
            try:
                await self._patch_status(pod, {"resourceVersion": version}, {"nominatedNodeName": None})
            except ApiError as error:
                if error.status != 409:
                    raise

    async def _patch_status(
        self, pod: Pod, metadata: Mapping[str, str], status: Mapping[str, object]
    ) -> bytes:
        return await self._client.request(
            "PATCH",
            f"/api/v1/namespaces/{quote(pod.namespace, '')}/pods/{quote(pod.name, '')}/status",
            body={"metadata": metadata, "status": status},
            content_type="application/strategic-merge-patch+json",
            read_timeout=_READ_TIMEOUT,
        )

    async def _create_event(self, event: Event, name: str, timestamp: float) -> None:
        pod = event.pod
        involved_object = {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": pod.namespace,
            "name": pod.name,
            "uid": pod.uid,
        }
        await self._client.request(
            "POST",
            f"/api/v1/namespaces/{quote(pod.namespace, '')}/events",
            body={
                "metadata": {"name": name},
                "involvedObject": involved_object,
                "type": "Warning" if event.is_warning else "Normal",
                "reason": event.reason,
                "message": event.message[:1024],
                "source": {"component": "stowage"},
                "firstTimestamp": _format_timestamp(timestamp),
                "lastTimestamp": _format_timestamp(timestamp),
                "count": 1,
            },
            read_timeout=_READ_TIMEOUT,
        )


def _build_event_name(event: Event, now: float) -> str:
    """Return a name that is constant if `event.once` is set, so that the API server rejects duplicates."""
    identity = f"{event.pod.uid} {event.reason} {'' if event.once else (now, event.message)}"
    return f"{event.pod.name[:200].rstrip('-.')}.{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


def _format_timestamp(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
