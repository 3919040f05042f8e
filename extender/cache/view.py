"""A read-only view of the cache at one time, with pods hypothetically removed or added."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

import numpy as np

from extender.cache.cluster_cache import ClusterCache
from extender.cache.devices.index import DeviceDemand
from extender.cache.groups import Group
from extender.cache.load.predictor import Prediction
from extender.cache.node_pod_counts import NodePodCounts
from extender.cache.owners import OwnerIndex
from extender.cache.pod_index import Replicas
from extender.cache.pod_info import PodChange, PodInfo, PodState
from extender.cache.reclaimable import ReclaimableCapacity
from extender.cache.reservation_table import Reservation
from extender.cache.volumes import VolumeIndex
from extender.model.disruption_budget import DisruptionBudget
from extender.model.owner import GroupKey, Owner, Workload
from extender.model.pod import Pod, PodSignature
from extender.model.requests import ResourceAmounts
from extender.model.scheduling_terms import ANY_NAMESPACE, PodTerm
from extender.model.selectors import Selector
from extender.util.arrays import Floats, Ints, Mask


class ClusterView:
    """Everything that a plugin may read. A change applies to requests, pod counts and load together.

    A view caches its results, so it is valid only until the cache changes. Callers must not modify any
    returned value, except that of `get_free` and `get_reserved`.
    """

    def __init__(
        self,
        cache: ClusterCache,
        now: float,
        changes: tuple[PodChange, ...] = (),
        owners: OwnerIndex | None = None,
    ) -> None:
        self._cache = cache
        self._changes = changes
        self._owners = owners or cache.owners
        self.now = now
        self.nodes = cache.nodes
        self.settings = cache.settings

    def without_pods(self, uids: Iterable[str]) -> ClusterView:
        """Return a view without these pods. Pods that have no node or are unknown are ignored."""
        infos = filter(None, map(self.get_pod, dict.fromkeys(uids)))
        return self._with_changes(PodChange(info, -1) for info in infos if info.state is not PodState.PENDING)

    def with_pod(self, pod: Pod, node_index: int) -> ClusterView:
        """Return a view in which the pod was just assumed on the node, and is nowhere else."""
        removal = [PodChange(info, -1)] if (info := self.get_pod(pod.uid)) else []
        assumed = PodInfo(pod, PodState.ASSUMED, node_index, self.now)
        self._cache.load.estimate_new_pod(assumed, self._count_workload_replicas(pod, node_index, removal))
        return self._with_changes([*removal, PodChange(assumed, 1)])

    def with_owner_size(self, uid: str, size: int | None) -> ClusterView:
        """Return a view in which the owner has this size, unless the cache knows its real size."""
        owners = self._owners if size is None else self._owners.with_default_size(uid, size)
        return ClusterView(self._cache, self.now, self._changes, owners)

    # Pods and groups.

    @property
    def is_stale(self) -> bool:
        return self._cache.is_stale

    def get_pod(self, uid: str) -> PodInfo | None:
        return self._changed_pods[uid] if uid in self._changed_pods else self._cache.pods.by_uid.get(uid)

    def get_pods_on_node(self, node_index: int) -> Collection[PodInfo]:
        infos = self._cache.pods.get_on_node(node_index)
        if not self._changes:
            return infos
        added = [info for info in self._changed_pods.values() if info and info.node_index == node_index]
        return [info for info in infos if info.pod.uid not in self._changed_pods] + added

    def get_group(self, pod: Pod) -> Group:
        group = self._cache.groups.get_group(pod)
        changes = [
            change
            for change in self._changes
            if pod.group and change.info.pod.group == pod.group and not change.info.pod.terminating
        ]
        if changes:
            group = group.copy()
            for info, sign in changes:
                group.update(info, sign)
        return group

    def get_group_size(self, pod: Pod) -> int | None:
        return self._owners.get_group_size(pod)

    def is_owner_missing(self, pod: Pod) -> bool:
        return self._owners.is_owner_missing(pod)

    def get_pods_of_owner(self, owner: Owner) -> list[PodInfo]:
        infos = self._cache.pods.get_by_owner(owner.uid)
        added = [info for info in self._changed_pods.values() if info and info.pod.owner == owner]
        return [
            info for info in infos if info.pod.owner == owner and info.pod.uid not in self._changed_pods
        ] + added

    def resolve_workload(self, pod: Pod) -> Pod:
        return self._owners.resolve_workload(pod)

    def find_service_selector(self, pod: Pod) -> Selector | None:
        return self._cache.services.find_selector(pod)

    def get_failed_nodes(self, pod: Pod) -> list[str]:
        return self._cache.failures.get_failed_nodes(pod, self.now)

    # Pod counts.

    def get_revisions(self, workload: Workload) -> Mapping[Owner, Replicas]:
        revisions = self._cache.pod_index.get_revisions(workload)
        if not self._changes:
            return revisions
        adjusted = {
            owner: Replicas(replicas.template, replicas.counts.copy())
            for owner, replicas in revisions.items()
        }
        for info, sign in self._counted_changes:
            if (owner := info.pod.owner) and owner.workload == workload:
                adjusted.setdefault(owner, Replicas(info.pod, NodePodCounts())).counts.add(
                    info.node_index, sign
                )
        return {owner: replicas for owner, replicas in adjusted.items() if replicas.counts.total}

    def count_replicas(self, owner: Owner) -> NodePodCounts:
        replicas = self.get_revisions(owner.workload).get(owner)
        return replicas.counts if replicas else NodePodCounts()

    def count_matching(self, namespace: str, selector: Selector) -> NodePodCounts:
        counts = self._cache.pod_index.count_matching(namespace, selector)
        if self._changes:
            counts = counts.copy()
            for info, sign in self._counted_changes:
                if namespace in (info.pod.namespace, ANY_NAMESPACE) and selector.matches(info.pod.labels):
                    counts.add(info.node_index, sign)
        return counts

    def is_search_within_limit(self, searches: Iterable[tuple[str, Selector]]) -> bool:
        return self._cache.pod_index.is_search_within_limit(searches)

    def find_terms_selecting(self, pod: Pod) -> list[tuple[PodTerm, NodePodCounts]]:
        terms = list(self._cache.pod_index.find_terms_selecting(pod))
        if not self._changes:
            return terms
        counts_by_term = {term: counts.copy() for term, counts in terms}
        for info, sign in self._counted_changes:
            for term in info.pod.preferences.terms_for_others:
                if {pod.namespace, ANY_NAMESPACE} & {*term.namespaces} and term.selector.matches(pod.labels):
                    counts = counts_by_term.setdefault(term, NodePodCounts())
                    counts.add(info.node_index, sign)
                    if not counts.total:
                        del counts_by_term[term]
        return list(counts_by_term.items())

    # Requests and reservations.

    def get_free(self, resource: str) -> Ints:
        """Return allocatable minus requested per node, as a new array."""
        free = self.nodes.get_free(resource)
        if self._changes and resource in self._request_deltas:
            free -= self._request_deltas[resource]
        devices = self._cache.devices
        return devices.get_free(resource, free, self._load_changes) if devices.provides(resource) else free

    def get_capacity(self, resource: str) -> Ints:
        capacity = self.nodes.allocatable.get(resource, np.zeros(self.nodes.size, np.int64))
        devices = self._cache.devices
        return devices.get_capacity(resource, capacity) if devices.provides(resource) else capacity

    def get_amounts(self, signature: PodSignature) -> ResourceAmounts:
        """Return the requests of a pod, with the DRA devices that it claims."""
        amounts = signature.requests.amounts
        return amounts + self.get_device_demand(signature).amounts if signature.device_claims else amounts

    def get_device_demand(self, signature: PodSignature, pod: Pod | None = None) -> DeviceDemand:
        """With `pod`, its own claims replace their templates, and an allocated one restricts the nodes."""
        return self._cache.devices.get_demand(signature, pod)

    def is_accelerator(self, resource: str) -> bool:
        devices = self._cache.devices
        return resource in self.nodes.accelerators or (
            devices.provides(resource) and devices.is_accelerator(resource)
        )

    def count_free_accelerator_devices(self) -> Ints | None:
        return self._cache.devices.count_free_accelerators()

    @property
    def volumes(self) -> VolumeIndex:
        return self._cache.volumes

    def get_reclaimable(self, node_mask: Mask) -> ReclaimableCapacity:
        """Return sums that are valid for these nodes. They ignore this view's changes."""
        self._cache.reclaimable.refresh(node_mask)
        return self._cache.reclaimable

    def has_lower_priority_pods(self, pod: Pod) -> bool:
        return any(priority < pod.priority for priority in self._cache.reclaimable.priority_counts)

    def find_budgets(self, pod: Pod) -> list[DisruptionBudget]:
        return self._cache.budgets.find_budgets(pod)

    def count_gang_members(self) -> NodePodCounts:
        """Return the bound members of every gang. It ignores this view's changes."""
        return self._cache.groups.gang_members

    @property
    def reservations(self) -> Mapping[GroupKey, Reservation]:
        return self._cache.reservations.by_group

    def get_reservation(self, pod: Pod) -> Reservation | None:
        """Return the reservation of the pod's own group."""
        return self.reservations.get(pod.group) if pod.group else None

    def get_reserved(
        self, pod: Pod, resource: str, *, required_only: bool = False, is_waiting_gang: bool = False
    ) -> Ints:
        """Return, per node, the amount that other groups have reserved against the pod."""
        cache = self._cache
        overlapping = cache.devices.find_overlapping(resource) if cache.devices.provides(resource) else ()
        reserved, *others = (
            cache.reservations.get_reserved(
                pod.group,
                pod.priority,
                name,
                self.nodes.size,
                required_only=required_only,
                is_waiting_gang=is_waiting_gang,
            )
            for name in (resource, *overlapping)
        )
        for name, amounts in zip(overlapping, others, strict=True):
            reserved = reserved + cache.devices.convert_amounts(amounts, name, resource)
        return reserved

    def count_uncreated_reserved(self, namespace: str) -> int:
        return self._cache.reservations.uncreated_by_namespace[namespace]

    # Load. Matrices have a row per resource and a column per node.

    @cached_property
    def prediction(self) -> Prediction:
        return self._cache.load.predict(self.now, self._load_changes)

    def get_expected_usage(self, pod: Pod) -> tuple[float, float]:
        """Return the pod's expected cores and bytes, or its requests if load is predicted by requests."""
        if self.prediction.by_requests:
            return pod.requests.cpu, pod.requests.memory
        return self._cache.load.profiles.get_expected_usage(pod)

    def get_plausible_usage(self, pod: Pod) -> tuple[float, float]:
        """Return the cores and bytes that a pod of an unknown workload may reach; 0 for a known workload."""
        return self._cache.load.profiles.get_plausible_usage(pod)

    def compute_drift(self) -> Floats:
        return self._cache.load.estimator.compute_drift(self.prediction.fresh, self.now, self._load_changes)

    def get_variance(self) -> Floats:
        return self._cache.load.estimator.get_variance(self._load_changes)

    def compute_added_variance(self, pod: Pod) -> Floats:
        """Return the variance that the pod would add to each node.

        Replicas peak together, so n of them on a node have n² times the variance of one.
        """
        profile = self._cache.load.profiles.get_profile(pod)
        variance: Floats = np.array([[profile.cpu.variance], [profile.memory.variance]])
        has_variance = profile.cpu.variance or profile.memory.variance
        if pod.owner and has_variance and (revisions := self.get_revisions(pod.owner.workload)):
            counts = (replicas.counts.to_array(self.nodes.size) for replicas in revisions.values())
            variance = 2 * variance * sum(counts, start=0.5)
        return variance

    def _with_changes(self, changes: Iterable[PodChange]) -> ClusterView:
        return ClusterView(self._cache, self.now, (*self._changes, *changes), self._owners)

    def _count_workload_replicas(self, pod: Pod, node_index: int, changes: Iterable[PodChange]) -> int:
        revisions = self._with_changes(changes).get_revisions(pod.owner.workload) if pod.owner else {}
        return sum(replicas.counts.by_node.get(node_index, 0) for replicas in revisions.values())

    @cached_property
    def _changed_pods(self) -> dict[str, PodInfo | None]:
        return {info.pod.uid: info if sign > 0 else None for info, sign in self._changes}

    @cached_property
    def _counted_changes(self) -> list[PodChange]:
        """The changes of pods that PodIndex counts."""
        return [
            change
            for change in self._changes
            if change.info.state is not PodState.PENDING and not change.info.pod.terminating
        ]

    @cached_property
    def _load_changes(self) -> list[PodChange]:
        return [change for change in self._changes if change.info.counts_toward_load]

    @cached_property
    def _request_deltas(self) -> dict[str, Ints]:
        deltas: dict[str, Ints] = {}
        for info, sign in self._load_changes:
            for resource, amount in info.pod.requests.amounts:
                if resource in self.nodes.allocatable:
                    if resource not in deltas:
                        deltas[resource] = np.zeros(self.nodes.size, np.int64)
                    deltas[resource][info.node_index] += sign * amount
        return deltas
