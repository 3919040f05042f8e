"""Avoids the nodes that the pod would overload, as in Grid Engine."""

from functools import reduce
from operator import or_

import numpy as np

from extender.cache.load.thresholds import compute_threshold_ratios, find_busy, find_overloaded
from extender.model.node import CPU, MEMORY, SWAP
from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.plugin import Score
from extender.scheduler.framework.status import Reason, Rule
from extender.util.arrays import Floats, Mask

_OVER_THRESHOLD = frozendict(
    {
        CPU: Reason(Rule.OVERLOAD, "over the CPU threshold with this pod"),
        MEMORY: Reason(Rule.OVERLOAD, "over the memory threshold with this pod"),
        SWAP: Reason(Rule.OVERLOAD, "over the swap threshold"),
    }
)
_INSUFFICIENT_MEMORY = Reason(Rule.OVERLOAD, "available memory is below the pod's expected usage")


def prefer_not_overloaded(state: CycleState) -> None:
    """Load never leaves a pod Pending, because autoscalers add no node for a pod that an extender rejects."""
    overloads = {reason: mask for reason, mask in find_overloads(state).items() if np.count_nonzero(mask)}
    if overloads and not np.count_nonzero(state.feasible.mask & ~reduce(or_, overloads.values())):
        state.is_every_node_overloaded = True
        return
    for reason, overloaded in overloads.items():
        state.feasible.prefer(~overloaded, reason)


def score_threshold_ratio(state: CycleState) -> Score | None:
    """If every feasible node is overloaded, prefer the least overloaded one.

    The priority formula would prefer a large node, whose load the pod changes least, even if it is the worst.
    """
    if state.view.prediction.by_requests or not state.is_every_node_overloaded:
        return None
    return Score(-compute_threshold_ratios(state.nodes, state.load_with_pod))


def find_overloads(state: CycleState) -> dict[Reason, Mask]:
    busy = find_busy(state.nodes, state.view.prediction.predicted)
    overloaded = find_overloaded(state.nodes, state.load_with_pod) & busy
    overloads = {reason: overloaded[resource] for resource, reason in _OVER_THRESHOLD.items()}
    lacks_memory = compute_available_memory(state) < state.expected_usage[MEMORY, 0]
    overloads[_INSUFFICIENT_MEMORY] = lacks_memory & busy[MEMORY]
    return overloads


def compute_available_memory(state: CycleState) -> Floats:
    """Return, per node, the smaller of unrequested and unused memory: Grid Engine's capacity correction."""
    unused = state.nodes.capacity[MEMORY] - state.view.prediction.predicted[MEMORY]
    available: Floats = np.minimum(state.capacity_view.get_free("memory"), unused)
    return available
