"""Discovery of the leader: the extender in the pod whose kube-scheduler holds the lease."""

from dataclasses import dataclass
from itertools import pairwise

import msgspec

from extender.kube.client import ApiError, Client
from extender.kube.lease import LeaseSpec, build_lease_path, fetch_lease
from extender.model.api_types import ApiObject, Metadata, to_epoch_seconds
from extender.model.quantities import format_duration
from extender.util.errors import InputError, StowageError

_LABEL_SELECTOR = "app.kubernetes.io/name=stowage"
_CONTAINER_NAME = "extender"
_DEFAULT_NAME = "stowage"  # of both the namespace and the lease
_MAX_HOSTNAME_LENGTH = 63
# A lease is named after its scheduler, except when Stowage is attached to the default scheduler.
_SCHEDULER_NAME_BY_LEASE_NAME = frozendict({"kube-scheduler": "default-scheduler"})


class ExtenderUnreachableError(StowageError):
    """No extender can be queried. A command that can read the cluster directly falls back to that."""


class NotInstalledError(ExtenderUnreachableError):
    pass


class NotRunningError(ExtenderUnreachableError):
    def __init__(self, lease: str, cause: str) -> None:
        namespace = lease.partition("/")[0]
        super().__init__(f"{cause}; see `kubectl get pods -n {namespace} -l {_LABEL_SELECTOR}`")
        self.lease = lease


@dataclass(frozen=True)
class Replica:
    lease: str
    namespace: str
    pod_name: str


class _Container(ApiObject, frozen=True):
    name: str = ""
    args: tuple[str, ...] = ()


class _PodSpec(ApiObject, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    node_name: str = ""
    host_network: bool = False


class _Pod(ApiObject, frozen=True):
    metadata: Metadata
    spec: _PodSpec

    @property
    def lease(self) -> str | None:
        """The extender container's --lease or its default, or None if the pod has no extender container."""
        for container in (*self.spec.init_containers, *self.spec.containers):
            if container.name == _CONTAINER_NAME:
                tokens = (*argument.split("=", 1) for argument in container.args)
                default = f"{self.metadata.namespace}/{_DEFAULT_NAME}"
                return next((value for option, value in pairwise(tokens) if option == "--lease"), default)
        return None

    def has_hostname(self, hostname: str) -> bool:
        if self.spec.host_network:
            return self.spec.node_name.partition(".")[0] == hostname.lower().partition(".")[0]
        return self.metadata.name[:_MAX_HOSTNAME_LENGTH] == hostname


class _PodList(ApiObject, frozen=True):
    items: list[_Pod] | None = None


def get_scheduler_name(lease: str) -> str:
    """Return the `schedulerName` that the holder of `lease` serves."""
    lease_name = lease.partition("/")[2]
    return _SCHEDULER_NAME_BY_LEASE_NAME.get(lease_name, lease_name)


async def find_leader(client: Client, lease: str | None, scheduler_name: str | None = None) -> Replica:
    """Return the holder of `lease`. If it is None, prefer the installation for `scheduler_name`."""
    if lease:
        build_lease_path(lease)  # validates it
    pods = await _list_extender_pods(client, lease and lease.partition("/")[0])
    is_default_lease = lease is None and pods is None
    lease = lease or _select_lease(pods, scheduler_name)
    try:
        lease_spec = await fetch_lease(client, build_lease_path(lease))
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        if is_default_lease:
            raise ExtenderUnreachableError(
                f"you may not search all namespaces for Stowage, and can't read the lease {lease}; "
                "name its lease with --lease NAMESPACE/NAME"
            ) from None
        if error.status == 403:
            raise ExtenderUnreachableError(
                f"you may not read the lease {lease}; ask for `get` on it"
            ) from None
        raise NotRunningError(lease, f"there is no lease {lease}") from None
    return _find_lease_holder(lease, lease_spec, pods, client.clock())


async def _list_extender_pods(client: Client, namespace: str | None) -> list[_Pod] | None:
    """Return None if the user is forbidden to list them."""
    path = f"/api/v1/namespaces/{namespace}/pods" if namespace else "/api/v1/pods"
    # With resourceVersion 0 the API server uses its watch cache instead of reading every pod from etcd.
    params = {"labelSelector": _LABEL_SELECTOR, "resourceVersion": "0"}
    try:
        body = await client.request("GET", path, params)
    except ApiError as error:
        if error.status == 403:
            return None
        raise
    return [pod for pod in msgspec.json.decode(body, type=_PodList).items or () if pod.lease]


def _select_lease(pods: list[_Pod] | None, scheduler_name: str | None) -> str:
    if pods is None:
        return f"{_DEFAULT_NAME}/{_DEFAULT_NAME}"
    leases = sorted({pod.lease for pod in pods if pod.lease})
    leases = [lease for lease in leases if get_scheduler_name(lease) == scheduler_name] or leases
    if not leases:
        raise NotInstalledError(
            f"no pod is labelled {_LABEL_SELECTOR}; if Stowage runs elsewhere, give --url"
        )
    if len(leases) > 1:
        raise InputError(f"there are several installations; choose one with --lease {' or '.join(leases)}")
    return leases[0]


def _find_lease_holder(lease: str, lease_spec: LeaseSpec, pods: list[_Pod] | None, now: float) -> Replica:
    if not (hostname := lease_spec.holder_hostname):
        raise NotRunningError(lease, f"no replica holds the lease {lease}")
    if lease_spec.is_expired(now):
        age = format_duration(now - to_epoch_seconds(lease_spec.renew_time))
        raise NotRunningError(lease, f"the lease {lease} was last renewed {age} ago")
    namespace = lease.partition("/")[0]
    if pods is None:
        return Replica(lease, namespace, hostname)
    # Only pods in the lease's namespace are trusted, because any user can set the label on their own pod.
    for pod in pods:
        if pod.metadata.namespace == namespace and pod.has_hostname(hostname):
            return Replica(lease, namespace, pod.metadata.name)
    raise NotRunningError(lease, f"{hostname} holds the lease {lease}, and has no extender")
