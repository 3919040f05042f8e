"""Bin-packs pods that need accelerators, so that whole nodes and racks stay free for large jobs."""

import numpy as np

from extender.scheduler.framework.accelerators import get_accelerator_resources
from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.plugin import Score
from extender.scheduler.framework.status import Reason, Rule
from extender.util.arrays import sum_by_key

MORE_FREE_ACCELERATORS = Reason(
    Rule.ACCELERATORS, "node or domain has more free accelerators, which are kept together"
)


def score_accelerator_packing(state: CycleState) -> Score | None:
    """Prefer the node with the fewest free accelerators, then the tightest domain of each wider level."""
    resources = state.compute_once(get_accelerator_resources)
    if not resources or state.is_every_node_overloaded:
        return None
    free = np.maximum(np.sum([state.view.get_free(resource) for resource in resources], axis=0), 0)
    topology = state.nodes.topology
    scores, weight = -free.astype(np.float64), 1.0
    for depth in range(topology.tree.host_depth - 1, 0, -1):
        domains = topology.get_domains(depth)
        totals = sum_by_key(domains, free)
        # Small enough to only break the ties of the narrower levels.
        weight /= float(totals.max()) + 1
        scores -= weight * totals[domains]
    return Score(scores, MORE_FREE_ACCELERATORS)
