"""The nodes that a pod avoids because pods of its group or owner failed there, as in YARN."""

import numpy as np

from extender.scheduler.framework.cycle_state import CycleState
from extender.util.arrays import Mask


def find_avoided_nodes(state: CycleState) -> Mask:
    """Return at most a third of the eligible nodes, or one. More failures suggest a fault in the pod."""
    nodes = state.nodes
    avoided = np.zeros(nodes.size, np.bool_)
    if failed_nodes := state.view.get_failed_nodes(state.pod):
        eligible = nodes.labels.get_eligible_mask(state.pod.constraints) & state.feasible.allowed_mask
        node_indexes = nodes.get_indexes(failed_nodes)
        avoided[node_indexes[eligible[node_indexes]][: max(np.count_nonzero(eligible) // 3, 1)]] = True
    return avoided
