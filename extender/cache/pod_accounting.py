"""Applies a pod's state to every per-node total and index."""

from extender.cache.events import CacheEvents
from extender.cache.groups import GroupIndex
from extender.cache.load.predictor import LoadPredictor
from extender.cache.node_table import OVERFLOW_NODE, NodeTable
from extender.cache.pod_index import PodIndex, has_same_index_keys
from extender.cache.pod_info import NO_NODE, PodInfo, PodState
from extender.cache.pod_store import PodStore
from extender.model.pod import Pod


class PodAccounting:
    """The only writer of a PodInfo's `pod`, `state`, `node_index` and `placed_at`."""

    def __init__(
        self,
        nodes: NodeTable,
        pods: PodStore,
        pod_index: PodIndex,
        groups: GroupIndex,
        load: LoadPredictor,
        events: CacheEvents,
    ) -> None:
        self._nodes = nodes
        self._pods = pods
        self._pod_index = pod_index
        self._groups = groups
        self._load = load
        self._events = events
        # The pods counted on OVERFLOW_NODE, by their spec.nodeName and then by UID.
        self._overflow_pods: dict[str, dict[str, PodInfo]] = {}

    def add_pod(self, info: PodInfo, now: float) -> None:
        pod = info.pod
        self._pods.add(info)
        state = PodState.BOUND if pod.node else PodState.PENDING
        self._add_to_totals(info, state, pod.node, min(max(pod.bound_at, pod.started_at), now), now)
        self._events.change_count += 1

    def remove_pod(self, info: PodInfo) -> None:
        pod = info.pod
        self._remove_from_totals(info)
        self._pods.remove(info)
        if pod.namespace not in self._pods.by_namespace:
            self._pod_index.forget_namespace(pod.namespace)
        self._remove_group_if_empty(pod)
        self._events.change_count += 1
        for listener in self._events.pod_removed:
            listener(pod)

    def set_state(
        self,
        info: PodInfo,
        pod: Pod,
        state: PodState,
        now: float,
        node_name: str = "",
        placed_at: float = 0.0,
    ) -> None:
        """Replace the pod's record and state. `node_name` is empty if and only if `state` is PENDING."""
        previous = info.pod
        # Most events change only a pod's status, and need not be matched against every selector.
        reindex = self._nodes.indexes.get(node_name) != info.node_index or not has_same_index_keys(
            previous, pod
        )
        self._remove_from_totals(info, reindex=reindex)
        if previous.owner == pod.owner:
            info.pod = pod
        else:
            self._pods.remove(info)
            info.pod = pod
            self._pods.add(info)
        self._add_to_totals(info, state, node_name, placed_at, now, reindex=reindex)
        if previous.group != pod.group or pod.terminating:
            self._remove_group_if_empty(previous)

    def on_node_added(self, node_name: str, new_resources: list[str]) -> None:
        """Count the requests for `new_resources`, and move the node's pods off OVERFLOW_NODE."""
        for info in self._pods.by_uid.values() if new_resources else ():
            for resource, amount in info.pod.requests.amounts if info.counts_toward_load else ():
                if resource in new_resources:
                    self._nodes.requested[resource][info.node_index] += amount
        for info in list(self._overflow_pods.get(node_name, {}).values()):
            self.set_state(info, info.pod, PodState.BOUND, info.placed_at, node_name, info.placed_at)

    def _add_to_totals(
        self,
        info: PodInfo,
        state: PodState,
        node_name: str,
        placed_at: float,
        now: float,
        *,
        reindex: bool = True,
    ) -> None:
        info.state = state
        if state is PodState.BOUND and not self._nodes.can_acquire_index(node_name):
            self._overflow_pods.setdefault(node_name, {})[info.pod.uid] = info
            node_name = OVERFLOW_NODE
        if state is not PodState.PENDING:
            info.node_index, info.placed_at = self._nodes.acquire_index(node_name), placed_at
            self._pods.add_to_node(info)
            if info.counts_toward_load:
                self._nodes.update_requested(info.node_index, info.pod.requests, 1)
                self._load.add_pod(info, now)
                for listener in self._events.requests_changed:
                    listener(info, 1)
            if reindex:
                self._pod_index.update(info.pod, info.node_index, 1)
        self._groups.update(info, 1)

    def _remove_from_totals(self, info: PodInfo, *, reindex: bool = True) -> None:
        self._groups.update(info, -1)
        if info.state is PodState.PENDING:
            return
        pod, node_index = info.pod, info.node_index
        if info.counts_toward_load:
            self._nodes.update_requested(node_index, pod.requests, -1)
            self._load.remove_pod(info)
            for listener in self._events.requests_changed:
                listener(info, -1)
        if reindex:
            self._pod_index.update(pod, node_index, -1)
        if overflow_pods := self._overflow_pods.get(pod.node):
            overflow_pods.pop(pod.uid, None)
            if not overflow_pods:
                del self._overflow_pods[pod.node]
        self._pods.remove_from_node(info)
        if not self._pods.get_on_node(node_index):
            self._nodes.release_index(node_index)
        info.state, info.node_index, info.placed_at = PodState.PENDING, NO_NODE, 0.0

    def _remove_group_if_empty(self, pod: Pod) -> None:
        if pod.group and self._groups.remove_if_empty(pod.group):
            for listener in self._events.group_removed:
                listener(pod.group)
