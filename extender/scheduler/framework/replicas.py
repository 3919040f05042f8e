"""The pods that a new pod should be spread away from."""

import math
from typing import NamedTuple

import numpy as np

from extender.cache.node_table import UNKNOWN_NODE
from extender.model.owner import REPLICATED_KINDS
from extender.scheduler.framework.cycle_state import CycleState
from extender.util.arrays import Floats, Ints, sum_by_key

# Load chooses among the nodes within this much of the lowest penalty. kube-scheduler rounds it away too.
PENALTY_TOLERANCE = 0.5


class ReplicaCounts(NamedTuple):
    total: int
    on_node: Ints
    in_zone: Floats  # per node


def count_replica_sets(state: CycleState) -> list[ReplicaCounts]:
    """Return the nonempty sets among the pod's long-running replicas and the pods behind its Services.

    kube-scheduler's default constraints intersect the two for a ReplicaSet, a StatefulSet or a
    ReplicationController, so the Services add nothing there.
    """
    pod, view = state.pod, state.view
    pod_sets = []
    if pod.owner and pod.is_replica:
        pod_sets.append(view.count_replicas(pod.owner))
    if not (pod.owner and pod.owner.kind in REPLICATED_KINDS):
        selector = view.find_service_selector(pod)
        if selector and view.is_search_within_limit([(pod.namespace, selector)]):
            pod_sets.append(view.count_matching(pod.namespace, selector))
    counts = []
    for pod_set in pod_sets:
        if pod_set.total:
            on_node, zones = pod_set.to_array(state.nodes.size), state.nodes.labels.zones
            counts.append(ReplicaCounts(pod_set.total, on_node, sum_by_key(zones, on_node)[zones]))
    return counts


def compute_spread_penalties(state: CycleState) -> Floats:
    """Weigh the replicas on each node and in its zone as kube-scheduler's default constraints do."""
    replica_sets = state.compute_once(count_replica_sets)
    # A replica on the same node weighs more than one in the same zone, since there are more nodes to use.
    node_weight = math.log(state.feasible.candidate_count + 2)
    zone_weight = math.log(_count_candidate_zones(state) + 2)
    penalties = np.zeros(state.nodes.size)
    for replicas in replica_sets:
        penalties += node_weight * replicas.on_node + zone_weight * replicas.in_zone
    # Its zone is unknown.
    penalties[UNKNOWN_NODE] = zone_weight * sum(replicas.total for replicas in replica_sets)
    return penalties


def _count_candidate_zones(state: CycleState) -> int:
    """Nodes without a zone label count as one zone."""
    return int(np.count_nonzero(np.bincount(state.nodes.labels.zones[state.feasible.candidate_mask])))
