"""Records of recent scheduling cycles, so that `explain` shows the decision that was really made."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from extender.model.pod import Pod
from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.ranking import Ranking
from extender.scheduler.framework.status import Reason, Unschedulable
from extender.topology.locality import Distances
from extender.util.arrays import Floats, Ints, Mask

TOP_NODE_COUNT = 5
MAX_RECORDS = 2000  # about 3 KB each, excluding the per-node arrays
MAX_RECORDED_NODES = 4_000_000  # five bytes each
_LARGE_POD_CHARACTERS = 16_384


@dataclass(slots=True)
class NodeDetails:
    """Each array has a column for each of `node_indexes`."""

    node_indexes: Ints
    terms: Floats  # a row for each of the priority formula's TERMS
    capacity: Floats  # this and the next two have a row for each of RESOURCES
    measured: Floats
    predicted: Floats
    fresh: Mask
    distance: Floats | None  # from the pod's targets, or from its group's domain
    tier: Ints | None  # 0 is the nearest
    expected_usage: Floats  # the pod's, as one column
    by_requests: bool


@dataclass(slots=True)
class DecisionRecord:
    pod: Pod
    time: float
    first_attempt: float
    node: str  # the chosen node; empty if the pod was unschedulable
    shortlist_size: int  # more than 1 if kube-scheduler made the final choice
    status: Unschedulable | None
    domain: str  # if this cycle chose the group's domain
    locality_level: str  # the narrowest level that `node` shares with the pod's targets or group
    node_indexes: Mapping[str, int]  # by node name, at that time
    candidate_count: int
    reasons: list[Reason]
    rejected_counts: list[int]  # of candidates, for each of `reasons`
    reason_indexes: NDArray[np.uint8]  # per node, an index into `reasons`, or FEASIBLE
    priority: NDArray[np.float32] | None  # per node
    best: NodeDetails | None  # the chosen node, then the next best


class DecisionLog:
    """Keeps each pod's latest record, and evicts the oldest first."""

    def __init__(self) -> None:
        self.by_uid: OrderedDict[str, DecisionRecord] = OrderedDict()

    def add(self, record: DecisionRecord) -> None:
        self.by_uid[record.pod.uid] = record
        self.by_uid.move_to_end(record.pod.uid)
        while len(self.by_uid) > min(MAX_RECORDS, MAX_RECORDED_NODES // len(record.reason_indexes)):
            self.by_uid.popitem(last=False)

    def remove_if_large(self, removed_pod: Pod) -> None:
        """Keep a tenant from filling memory with the labels and terms of deleted pods."""
        record = self.by_uid.get(removed_pod.uid)
        if record and len(repr(record.pod)) > _LARGE_POD_CHARACTERS:
            del self.by_uid[removed_pod.uid]


def build_record(state: CycleState, ranking: Ranking | None, node_name: str) -> DecisionRecord:
    feasible = state.feasible
    return DecisionRecord(
        state.pod,
        state.now,
        state.first_attempt,
        node_name,
        len(ranking.node_indexes) if ranking else 0,
        feasible.status,
        state.plan.new_domain if state.plan else "",
        _find_locality_level(state, int(ranking.node_indexes[0])) if ranking and state.pod.placement else "",
        state.nodes.index_snapshot,
        feasible.candidate_count,
        feasible.reasons,
        feasible.rejected_counts,
        feasible.reason_indexes,
        ranking.priority.astype(np.float32) if ranking else None,
        build_node_details(state, ranking, _select_top_nodes(state, ranking)) if ranking else None,
    )


def build_node_details(state: CycleState, ranking: Ranking, node_indexes: Ints) -> NodeDetails:
    prediction, distances = state.view.prediction, _get_distances(state)
    distance = distances.by_node[node_indexes] if distances else None
    return NodeDetails(
        node_indexes,
        ranking.terms.take(node_indexes, axis=1),
        state.nodes.capacity.take(node_indexes, axis=1),
        prediction.measured.take(node_indexes, axis=1),
        prediction.predicted.take(node_indexes, axis=1),
        prediction.fresh[node_indexes],
        distance,
        distances.tiers.searchsorted(distance) if distances and distance is not None else None,
        state.expected_usage,
        prediction.by_requests,
    )


def _get_distances(state: CycleState) -> Distances | None:
    if state.placement.has_targets:
        return state.targets.distances
    return state.plan.distances if state.plan else None


def _find_locality_level(state: CycleState, node_index: int) -> str:
    topology = state.nodes.topology
    if state.placement.has_targets and state.targets.distances:
        reference_nodes = np.flatnonzero(state.targets.distances.by_node == 0)
    elif state.placement.is_colocated:
        reference_nodes = np.flatnonzero(state.view.get_group(state.pod).placed.to_array(state.nodes.size))
    else:
        return ""
    for depth in range(topology.tree.host_depth, 0, -1):
        domains = topology.get_domains(depth)
        if domains[node_index] in domains[reference_nodes]:
            return topology.tree.level_names[depth]
    return "cluster" if len(reference_nodes) else ""


def _select_top_nodes(state: CycleState, ranking: Ranking) -> Ints:
    if len(ranking.node_indexes) > 1:
        return ranking.node_indexes[:TOP_NODE_COUNT].copy()
    remaining = np.where(state.feasible.mask, ranking.priority, -np.inf)
    node_indexes = [ranking.node_indexes[0]]
    for _ in range(min(state.feasible.count, TOP_NODE_COUNT) - 1):
        remaining[node_indexes[-1]] = -np.inf
        node_indexes.append(remaining.argmax())
    return np.array(node_indexes)
