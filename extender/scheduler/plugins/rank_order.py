"""Keeps a group member near the slot that makes consecutive indexes adjacent."""

import numpy as np

from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.plugin import Score
from extender.scheduler.framework.status import Reason, Rule

OUT_OF_RANK_ORDER = Reason(Rule.PACK, "farther from the members with adjacent indexes")


def score_rank_order(state: CycleState) -> Score | None:
    """Count the levels that a node shares with the member's ranked node."""
    if state.plan is None or (ranked_node := state.plan.ranked_node) is None:
        return None
    topology = state.nodes.topology
    shared_levels = np.zeros(state.nodes.size, np.int8)
    for depth in range(1, topology.tree.host_depth):
        domains = topology.get_domains(depth)
        shared_levels += domains == domains[ranked_node]
    shared_levels[ranked_node] += state.plan.is_host_ranked
    return Score(shared_levels, OUT_OF_RANK_ORDER)
