"""`prefer` and `near`: the nearest distance tier that has a feasible node."""

import numpy as np

from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.status import Reason, Rule

FARTHER = Reason(Rule.LOCALITY, "farther from the pod's prefer or near targets")
OTHER_LOCATION = Reason(Rule.LOCALITY, "not in the first prefer location whose count is not reached")


def prefer_nearest_tier(state: CycleState) -> None:
    if not state.placement.has_targets or (distances := state.targets.distances) is None:
        return
    state.feasible.prefer_lowest(distances.by_node, FARTHER)
    # One counted location at a time, so that its count is right whichever of its nodes is chosen.
    for node_indexes in state.targets.unfilled_locations:
        if state.feasible.mask[node_indexes].any():
            location_mask = np.zeros(state.nodes.size, np.bool_)
            location_mask[node_indexes] = True
            state.feasible.prefer(location_mask, OTHER_LOCATION)
            return
