"""One handler per watched kind. Each converts API objects to records and applies them to the cache."""

import logging
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from extender.cache.cluster_cache import ClusterCache
from extender.model.api_types import NodeObject, OwnerObject, PodObject, ServiceObject
from extender.model.node import Node, parse_node
from extender.model.owner import Parent, get_desired_size, has_placement_annotations, parse_parent
from extender.model.pod import Pod, parse_pod

log = logging.getLogger("stowage")


class EventHandler[Record](ABC):
    kind: str
    path: str
    api_type: type[Any]  # an ApiObject with `metadata`
    is_required = True  # no scheduling decision is made until this kind has been listed
    is_api_optional = False  # a cluster may not serve this kind

    def __init__(self, cache: ClusterCache) -> None:
        self.cache = cache

    def get_key(self, name: str, uid: str) -> str:
        return uid

    @abstractmethod
    def convert(self, api_object: Any) -> tuple[str, Record]:
        """Return the key of `api_object` and the record to cache for it."""

    @abstractmethod
    def put(self, key: str, record: Record, now: float) -> None: ...

    @abstractmethod
    def remove(self, key: str, final_record: Record | None, now: float) -> None:
        """Remove `key`. `final_record` is None if the deletion was not seen or could not be decoded."""

    @abstractmethod
    def get_known_keys(self) -> Iterable[str]: ...

    def on_listed(self) -> None:  # noqa: B027 (optional)
        """Called after a complete list has been applied."""


class NodeEventHandler(EventHandler[Node]):
    kind, path, api_type = "Node", "/api/v1/nodes", NodeObject

    def get_key(self, name: str, uid: str) -> str:
        return name

    def convert(self, api_object: NodeObject) -> tuple[str, Node]:
        return api_object.metadata.name, parse_node(api_object)

    def put(self, key: str, record: Node, now: float) -> None:
        if self.cache.put_node(record) and record.validation_error:
            log.warning("node %s: %s; it is ignored", key, record.validation_error)

    def remove(self, key: str, final_record: Node | None, now: float) -> None:
        self.cache.remove_node(key)

    def get_known_keys(self) -> Iterable[str]:
        return self.cache.nodes.indexes


class PodEventHandler(EventHandler[Pod]):
    # No field selector: a watch that selects by phase cannot report which pods failed.
    kind, path, api_type = "Pod", "/api/v1/pods", PodObject

    def convert(self, api_object: PodObject) -> tuple[str, Pod]:
        pod = parse_pod(api_object)
        # A relist buffers all its records and most are unchanged, so reusing the cached Pod saves memory.
        pod_info = self.cache.pods.by_uid.get(pod.uid)
        if pod_info and pod_info.pod == pod:
            pod = pod_info.pod
        return pod.uid, pod

    def put(self, key: str, record: Pod, now: float) -> None:
        self.cache.put_pod(record, now)

    def remove(self, key: str, final_record: Pod | None, now: float) -> None:
        self.cache.remove_pod(key, now, final_record.ended_at if final_record else 0.0)

    def get_known_keys(self) -> Iterable[str]:
        return self.cache.pods.by_uid


class OwnerRecord(NamedTuple):
    desired_size: int
    has_placement_annotations: bool
    parent: Parent | None


class OwnerEventHandler(EventHandler[OwnerRecord]):
    api_type, is_required = OwnerObject, False

    def __init__(self, cache: ClusterCache, kind: str, path: str) -> None:
        super().__init__(cache)
        self.kind, self.path = kind, path
        self._uids: set[str] = set()

    def convert(self, api_object: OwnerObject) -> tuple[str, OwnerRecord]:
        metadata = api_object.metadata
        record = OwnerRecord(
            get_desired_size(self.kind, api_object),
            has_placement_annotations(metadata),
            parse_parent(self.kind, metadata),
        )
        return metadata.uid, record

    def put(self, key: str, record: OwnerRecord, now: float) -> None:
        self._uids.add(key)
        self.cache.set_owner_parent(key, record.parent, now)
        self.cache.put_owner(key, record.desired_size, record.has_placement_annotations)

    def remove(self, key: str, final_record: OwnerRecord | None, now: float) -> None:
        self._uids.discard(key)
        self.cache.remove_owner(key)
        self.cache.set_owner_parent(key, None, now)

    def get_known_keys(self) -> Iterable[str]:
        return self._uids


class ServiceRecord(NamedTuple):
    """A relist buffers every record, so it omits the metadata, whose annotations can take 256 KiB."""

    namespace: str
    selector: Mapping[str, str]


class ServiceEventHandler(EventHandler[ServiceRecord]):
    kind, path, api_type, is_required = "Service", "/api/v1/services", ServiceObject, False

    def convert(self, api_object: ServiceObject) -> tuple[str, ServiceRecord]:
        metadata = api_object.metadata
        record = ServiceRecord(sys.intern(metadata.namespace), api_object.spec.selector)
        return metadata.uid or f"{metadata.namespace}/{metadata.name}", record

    def put(self, key: str, record: ServiceRecord, now: float) -> None:
        self.cache.services.put(key, record.namespace, record.selector)

    def remove(self, key: str, final_record: ServiceRecord | None, now: float) -> None:
        self.cache.services.remove(key)

    def get_known_keys(self) -> Iterable[str]:
        return self.cache.services.by_uid


def build_event_handlers(cache: ClusterCache) -> list[EventHandler[Any]]:
    return [
        NodeEventHandler(cache),
        PodEventHandler(cache),
        OwnerEventHandler(cache, "ReplicaSet", "/apis/apps/v1/replicasets"),
        OwnerEventHandler(cache, "StatefulSet", "/apis/apps/v1/statefulsets"),
        OwnerEventHandler(cache, "Job", "/apis/batch/v1/jobs"),
        OwnerEventHandler(cache, "ReplicationController", "/api/v1/replicationcontrollers"),
        ServiceEventHandler(cache),
    ]
