"""The cluster cache. Watch events and usage samples enter here, from one thread."""

from collections.abc import Iterable, Iterator

from extender.cache.assumed_pods import AssumedPods
from extender.cache.budgets import BudgetIndex
from extender.cache.devices.index import DeviceIndex
from extender.cache.events import CacheEvents
from extender.cache.failures import FailureHistory
from extender.cache.groups import GroupIndex
from extender.cache.load.predictor import LoadPredictor
from extender.cache.node_table import NodeTable
from extender.cache.owners import OwnerIndex
from extender.cache.pod_accounting import PodAccounting
from extender.cache.pod_index import PodIndex
from extender.cache.pod_info import NO_NODE, PodInfo, PodState
from extender.cache.pod_store import PodStore
from extender.cache.reclaimable import ReclaimableCapacity
from extender.cache.reservation_table import ReservationTable
from extender.cache.services import ServiceIndex
from extender.cache.volumes import VolumeIndex
from extender.model.node import Node
from extender.model.owner import Parent
from extender.model.pod import Pod, apply_parent
from extender.model.settings import Settings
from extender.model.usage_samples import NodeSample, PodSample
from extender.topology.slurm import SlurmTopology


class ClusterCache:
    def __init__(self, settings: Settings, slurm: SlurmTopology | None = None) -> None:
        self.settings = settings
        self.events = CacheEvents()
        self.nodes = NodeTable(settings, slurm)
        self.pods = PodStore()
        self.pod_index = PodIndex(self.pods.by_namespace)
        self.load = LoadPredictor(settings.load, self.nodes, self.pods, self.pod_index)
        self.groups = GroupIndex()
        self.owners = OwnerIndex()
        self.services = ServiceIndex()
        self.devices = DeviceIndex(self.nodes, self.events)
        self.volumes = VolumeIndex(self.nodes, self.events)
        self.budgets = BudgetIndex()
        self.reclaimable = ReclaimableCapacity(self.nodes, self.pods, self.events)
        self.reservations = ReservationTable()
        self.failures = FailureHistory()
        self._accounting = PodAccounting(
            self.nodes, self.pods, self.pod_index, self.groups, self.load, self.events
        )
        self.assumed = AssumedPods(self.nodes, self.pods, self._accounting, self.events)
        self.is_stale = False  # the node or pod watch has been down long enough to have missed changes

    @property
    def version(self) -> int:
        """Increases with every change that could make a rejected pod schedulable."""
        return self.events.change_count + self.reservations.release_count

    def expire(self, now: float) -> None:
        """Remove the load corrections, failure records and assumed pods whose TTL has passed."""
        self.load.expire(now)
        self.failures.expire(now)
        self.assumed.expire(now)

    def set_stale(self, is_stale: bool) -> None:
        self.events.change_count += is_stale != self.is_stale
        self.is_stale = is_stale

    def put_node(self, node: Node) -> bool:
        """Return whether any cached field of the node changed."""
        if self.nodes.by_index.get(self.nodes.indexes.get(node.name, NO_NODE)) == node:
            return False
        self._accounting.on_node_added(node.name, self.nodes.put(node))
        for listener in self.events.node_added:
            listener(self.nodes.indexes[node.name])
        self.events.change_count += 1
        return True

    def remove_node(self, name: str) -> None:
        if (node_index := self.nodes.indexes.get(name)) is not None:
            self.load.remove_node(node_index)
            for listener in self.events.node_removed:
                listener(node_index)
            self.nodes.remove(name)
            self.events.change_count += 1

    def put_owner(self, uid: str, size: int, annotated: bool = False) -> None:
        previous_size = self.owners.put(uid, size, annotated)
        if previous_size is not None and size < previous_size:
            self._notify_owner_shrunk(uid)
        self.events.change_count += size != previous_size

    def remove_owner(self, uid: str) -> None:
        if self.owners.remove(uid):
            self._notify_owner_shrunk(uid)

    def set_owner_parent(self, uid: str, parent: Parent | None, now: float) -> None:
        """Record the owner's controller, and move the owner's cached pods to that workload."""
        if parent == self.owners.parents.get(uid):
            return
        if parent:
            self.owners.parents[uid] = parent
        else:
            del self.owners.parents[uid]
        for info in list(self.pods.get_by_owner(uid)):
            if (pod := apply_parent(info.pod, parent)) is not info.pod:
                self.assumed.update_pod(info, pod, now)

    def put_pod(self, pod: Pod, now: float) -> None:
        pod = self.owners.resolve_workload(pod)
        info = self.pods.by_uid.get(pod.uid)
        is_watched = info is not None and info.is_watched
        if info and is_watched and info.pod == pod:
            return
        for listener in self.events.pod_updated:
            listener(info.pod if info else None, pod, now)
        if pod.failed and pod.node:
            self._record_failure(info, pod, now)
        if pod.finished:
            self.remove_pod(pod.uid, now, pod.ended_at, has_succeeded=not (pod.failed or pod.terminating))
            return
        same_name_pod = None if is_watched else self.pods.find(pod.namespace, pod.name)
        if same_name_pod and same_name_pod.is_watched:
            self._accounting.remove_pod(same_name_pod)
        if info is None:
            self._accounting.add_pod(PodInfo(pod), now)
        else:
            self.assumed.apply_watch_event(info, pod, now)

    def remove_pod(self, uid: str, now: float, ended_at: float = 0.0, *, has_succeeded: bool = False) -> None:
        self.pods.record_removal(uid)
        if info := self.pods.by_uid.get(uid):
            if info.sampled_at:
                self.load.subtract_terminated_usage(info, min(ended_at or now, now))
            self._accounting.remove_pod(info)
            pod = info.pod
            if pod.node and pod.placement and pod.placement.is_gang and not has_succeeded:
                for listener in self.events.member_lost:
                    listener(pod, now)

    def record_node_samples(self, samples: Iterable[NodeSample], now: float) -> None:
        for sample in samples:
            if (node_index := self.nodes.indexes.get(sample.node)) is not None:
                self.load.record_node_sample(node_index, sample, now)

    def record_pod_samples(self, samples: Iterable[PodSample], now: float) -> None:
        for _ in self.record_pod_samples_stepwise(samples, now):
            pass

    def record_pod_samples_stepwise(self, samples: Iterable[PodSample], now: float) -> Iterator[None]:
        """Record one round of samples. The cache may change at each yield.

        A workload's replicas are recorded together, so that an outlier can be recognised.
        """
        by_workload: dict[object, tuple[list[PodInfo], list[PodSample]]] = {}
        for sample in samples:
            info = self.pods.find(sample.namespace, sample.name)
            # A sample has no UID. One that predates the pod belongs to an earlier pod of the same name.
            if info and info.pod.node and sample.time >= info.pod.created_at and sample.is_valid:
                key = info.pod.owner.workload if info.pod.owner else None
                infos, workload_samples = by_workload.get(key) or by_workload.setdefault(key, ([], []))
                infos.append(info)
                workload_samples.append(sample)
            yield
        for infos, workload_samples in by_workload.values():
            limits = self.load.estimator.compute_outlier_limits(infos, workload_samples)
            for info, sample in zip(infos, workload_samples, strict=True):
                if info.state is PodState.BOUND:
                    self.load.record_pod_sample(info, sample, now, limits)
                yield

    def count_pods_on(self, node_name: str) -> int:
        return len(self.pods.get_on_node(self.nodes.find_any_index(node_name)))

    def _record_failure(self, info: PodInfo | None, pod: Pod, now: float) -> None:
        # API timestamps have whole seconds, so Stowage's own times are used for a pod that it saw running.
        if info and info.state is not PodState.PENDING:
            self.failures.record(pod, info.placed_at, now, now)
        else:
            self.failures.record(pod, pod.bound_at, min(pod.ended_at or pod.bound_at, now), now)

    def _notify_owner_shrunk(self, uid: str) -> None:
        for listener in self.events.owner_shrunk:
            listener(uid)
