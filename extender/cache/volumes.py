"""PersistentVolumes, their claims and StorageClasses."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from cachetools import LRUCache
from msgspec.structs import replace

from extender.cache.events import CacheEvents
from extender.cache.node_table import NodeTable
from extender.cache.pod_info import PodInfo
from extender.cache.volume_supply import AffinityResolver, VolumeSupply
from extender.model.owner import GroupKey
from extender.model.pod import Pod
from extender.model.volumes import (
    ANY_NODE,
    PersistentVolume,
    StorageClass,
    VolumeAffinity,
    VolumeClaim,
    VolumeRequest,
    build_claim_key,
)

_MAX_CACHED_SUPPLIES = 64


class VolumeIndex:
    def __init__(self, nodes: NodeTable, events: CacheEvents) -> None:
        self._nodes = nodes
        self._events = events
        self.volumes: dict[str, PersistentVolume] = {}  # by name
        self.claims: dict[str, VolumeClaim] = {}  # by `build_claim_key`
        self.classes: dict[str, StorageClass] = {}  # by name
        self.assumed_pods: dict[str, PodInfo] = {}  # those that have claims, by UID
        # By gang: the unbound claims of its own that the last assumed member had. The others will be alike.
        self.member_requests: dict[GroupKey, list[VolumeRequest]] = {}
        self._default_class_name: str | None = None
        self._are_volumes_known = False
        self._volume_name_by_claim: dict[str, str] = {}
        self._other_volume_names_by_claim: dict[str, set[str]] = {}  # if several volumes name one claim
        self._available_by_class: dict[str, dict[str, PersistentVolume]] = {}  # then by name
        self._supplies = LRUCache[frozenset[VolumeRequest], VolumeSupply](_MAX_CACHED_SUPPLIES)
        self._resolver = AffinityResolver(nodes)
        self._resolver_snapshot: object = None
        events.requests_changed.append(self._on_requests_changed)
        events.group_removed.append(self._on_group_removed)

    def set_volume(self, name: str, volume: PersistentVolume | None) -> None:
        """Add or update the volume, or remove it if `volume` is None."""
        self._are_volumes_known = True
        previous = self.volumes.get(name)
        if self._set_record(self.volumes, name, volume):
            if previous:
                self._unindex_volume(name, previous)
            if volume:
                self._index_volume(name, volume)

    def mark_volumes_listed(self) -> None:
        """Record that a volume which is absent from the index does not exist."""
        self._events.change_count += not self._are_volumes_known
        self._are_volumes_known = True

    def set_claim(self, key: str, claim: VolumeClaim | None) -> None:
        self._set_record(self.claims, key, claim)

    def set_class(self, name: str, storage_class: StorageClass | None) -> None:
        if self._set_record(self.classes, name, storage_class):
            # The API server uses the newest default class, then the first by name.
            defaults = [(-item.created_at, key) for key, item in self.classes.items() if item.is_default]
            self._default_class_name = min(defaults)[1] if defaults else None

    @property
    def can_restrict_nodes(self) -> bool:
        return bool(self.volumes or self.claims or self.classes)

    def has_unbound_claim(self, pod: Pod) -> bool:
        """Return whether a claim of the unbound pod has no volume yet, or is unknown."""
        for volume in pod.pending.volumes if pod.pending else ():
            claim = self.claims.get(build_claim_key(pod.namespace, volume.get_claim_name(pod.name)))
            if claim is None or not claim.volume_name:
                return True
        return False

    def find_volume_name(self, claim_key: str, request: VolumeRequest | None) -> str:
        """Return the volume that is bound or pre-bound to the claim, which need not exist; else ""."""
        if (claim := self.claims.get(claim_key)) and claim.volume_name:
            return claim.volume_name
        if first_name := self._volume_name_by_claim.get(claim_key):
            for name in sorted((first_name, *self._other_volume_names_by_claim.get(claim_key, ()))):
                if request is None or request.accepts_prebound(self.volumes[name].properties):
                    return name
        return ""

    def resolve_request(self, request: VolumeRequest) -> VolumeRequest | None:
        """Return `request` with its effective class, or None if its volume may be on any node."""
        if request.class_name is None:
            request = replace(request, class_name=self._default_class_name)
        is_known = self._are_volumes_known and (
            request.class_name == "" or request.class_name in self.classes
        )
        return request if is_known and self.get_provisioning_affinity(request) is not ANY_NODE else None

    def get_provisioning_affinity(self, request: VolumeRequest) -> VolumeAffinity | None:
        storage_class = self.classes.get(request.class_name or "")
        return storage_class.provisioning_affinity if storage_class else None

    def get_resolver(self) -> AffinityResolver:
        # NodeTable replaces its snapshot when a node is added, removed or relabelled.
        if self._resolver_snapshot is not self._nodes.index_snapshot:
            self._resolver_snapshot = self._nodes.index_snapshot
            self._resolver = AffinityResolver(self._nodes)
            self._supplies.clear()
        return self._resolver

    def get_supply(self, requests: frozenset[VolumeRequest]) -> VolumeSupply:
        """Return the available volumes that any of `requests` accepts. Callers must not modify the result."""
        resolver = self.get_resolver()
        if (supply := self._supplies.get(requests)) is None:
            supply = self._supplies[requests] = VolumeSupply(resolver, np.zeros(self._nodes.size, np.int64))
            counts = Counter(volume.affinity for _, volume in self.find_available_volumes(requests))
            for affinity, count in counts.items():
                supply.add(affinity, count)
        return supply

    def find_available_volumes(
        self, requests: frozenset[VolumeRequest]
    ) -> Iterator[tuple[str, PersistentVolume]]:
        for class_name in {request.class_name or "" for request in requests}:
            volumes = self._available_by_class.get(class_name, {})
            distinct_properties = {volume.properties for volume in volumes.values()}
            accepted = {item for request in requests for item in filter(request.accepts, distinct_properties)}
            yield from (item for item in volumes.items() if item[1].properties in accepted)

    def _set_record[Record](self, records: dict[str, Record], key: str, record: Record | None) -> bool:
        """Return whether the record changed."""
        if records.get(key) == record:
            return False
        if record is None:
            del records[key]
        else:
            records[key] = record
        self._events.change_count += 1
        return True

    def _index_volume(self, name: str, volume: PersistentVolume) -> None:
        if volume.is_available:
            self._available_by_class.setdefault(volume.properties.class_name, {})[name] = volume
            self._update_supplies(volume, 1)
        elif volume.claim_key and self._volume_name_by_claim.setdefault(volume.claim_key, name) != name:
            self._other_volume_names_by_claim.setdefault(volume.claim_key, set()).add(name)

    def _unindex_volume(self, name: str, volume: PersistentVolume) -> None:
        if volume.is_available:
            class_name = volume.properties.class_name
            del self._available_by_class[class_name][name]
            if not self._available_by_class[class_name]:
                del self._available_by_class[class_name]
            self._update_supplies(volume, -1)
        elif key := volume.claim_key:
            names = {self._volume_name_by_claim.pop(key), *self._other_volume_names_by_claim.pop(key, ())}
            for other_name in names - {name}:
                self._index_volume(other_name, self.volumes[other_name])

    def _update_supplies(self, volume: PersistentVolume, delta: int) -> None:
        if self._supplies:
            self.get_resolver()  # discards the supplies if the nodes have changed
            for requests, supply in list(self._supplies.items()):
                if any(request.accepts(volume.properties) for request in requests):
                    supply.add(volume.affinity, delta)

    def _find_unbound_requests(self, pod: Pod) -> Iterator[VolumeRequest]:
        for volume in pod.pending.volumes if pod.pending else ():
            key = build_claim_key(pod.namespace, volume.get_claim_name(pod.name))
            request = self.claims[key].request if key in self.claims else volume.template
            if volume.is_per_pod and request and not self.find_volume_name(key, request):
                yield from filter(None, [self.resolve_request(request)])

    def _on_requests_changed(self, info: PodInfo, sign: int) -> None:
        pod = info.pod
        if sign > 0 and pod.pending and pod.pending.volumes:
            self.assumed_pods[pod.uid] = info
            is_gang_member = pod.placement and pod.placement.is_gang and not pod.terminating
            if is_gang_member and pod.group and (requests := list(self._find_unbound_requests(pod))):
                self.member_requests[pod.group] = requests
        elif self.assumed_pods:
            self.assumed_pods.pop(pod.uid, None)

    def _on_group_removed(self, key: GroupKey) -> None:
        self.member_requests.pop(key, None)
