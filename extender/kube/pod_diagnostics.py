"""A pod's scheduling status and Events, read from the API server."""

from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote

import msgspec

from extender.kube.client import ApiError, Client
from extender.model.api_types import ApiObject, Condition, Metadata, PodStatus, to_epoch_seconds


class _SchedulingGate(ApiObject, frozen=True):
    name: str


class _PodSpec(ApiObject, frozen=True):
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    scheduling_gates: tuple[_SchedulingGate, ...] = ()


class _Pod(ApiObject, frozen=True):
    metadata: Metadata
    spec: _PodSpec
    status: PodStatus = PodStatus()


class Event(ApiObject, frozen=True):
    metadata: Metadata
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None

    @property
    def timestamp(self) -> float:
        return to_epoch_seconds(self.last_timestamp or self.metadata.creation_timestamp)


@dataclass(frozen=True)
class PodDiagnostics:
    metadata: Metadata
    node_name: str
    scheduler_name: str
    scheduling_gates: list[str]
    nominated_node: str
    scheduled_condition: Condition | None  # PodScheduled: the result of kube-scheduler's last attempt
    events: list[Event]  # oldest first; empty if the user is forbidden to list Events


async def fetch_pod_diagnostics(client: Client, namespace: str, name: str) -> PodDiagnostics | None:
    """Return None if the pod does not exist."""
    namespace_path = f"/api/v1/namespaces/{quote(namespace, '')}"
    try:
        body = await client.request("GET", f"{namespace_path}/pods/{quote(name, '')}")
    except ApiError as error:
        if error.status == 404:
            return None
        raise
    pod = msgspec.json.decode(body, type=_Pod)
    return PodDiagnostics(
        pod.metadata,
        pod.spec.node_name,
        pod.spec.scheduler_name,
        [gate.name for gate in pod.spec.scheduling_gates],
        pod.status.nominated_node_name,
        next((condition for condition in pod.status.conditions if condition.type == "PodScheduled"), None),
        await _list_events(client, namespace_path, pod.metadata.uid),
    )


async def _list_events(client: Client, namespace_path: str, uid: str) -> list[Event]:
    events: list[Event] = []
    params = {"fieldSelector": f"involvedObject.uid={uid}"}
    try:
        async for page in client.list_pages(f"{namespace_path}/events", params):
            events += [msgspec.json.decode(item, type=Event) for item in page.items or ()]
    except ApiError as error:
        if error.status != 403:
            raise
    return sorted(events, key=lambda event: event.timestamp)
