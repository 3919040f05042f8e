"""Keeps a pod that needs no accelerator off the nodes that have one free."""

import numpy as np

from extender.scheduler.framework.accelerators import find_free_accelerator_nodes
from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.plugin import Score
from extender.scheduler.framework.replicas import (
    PENALTY_TOLERANCE,
    compute_spread_penalties,
    count_replica_sets,
)
from extender.scheduler.framework.soft_terms import score_all_nodes
from extender.scheduler.framework.status import Reason, Rule
from extender.util.arrays import Mask

FREE_ACCELERATORS = Reason(Rule.ACCELERATORS, "has free accelerators that this pod doesn't need")


def score_free_accelerators(state: CycleState) -> Score | None:
    has_free = state.compute_once(find_free_accelerator_nodes)
    if has_free is None or state.is_every_node_overloaded or _is_needed_for_spreading(state, has_free):
        return None
    return Score((~has_free).astype(np.int8), FREE_ACCELERATORS)


def _is_needed_for_spreading(state: CycleState, has_free: Mask) -> bool:
    """Return whether avoiding accelerator nodes could put a majority of the replicas in one node or zone."""
    if not (replica_sets := state.compute_once(count_replica_sets)):
        return False
    eligible = state.feasible.mask
    if (preferences := state.compute_once(score_all_nodes)) is not None:
        # Soft terms take precedence, so only the nodes that they favour are alternatives.
        eligible = eligible & (preferences == preferences[eligible].max())
    if not (alternatives := eligible & ~has_free).any():
        return True
    penalties = state.compute_once(compute_spread_penalties)
    alternatives &= penalties <= penalties[alternatives].min() + PENALTY_TOLERANCE
    for replicas in replica_sets:
        final_count = max(replicas.total + 1, state.view.get_group_size(state.pod) or 0)
        for counts in (replicas.on_node, replicas.in_zone):
            is_below_majority = counts < final_count // 2
            if is_below_majority[eligible & has_free].any() and not is_below_majority[alternatives].all():
                return True
    return False
