"""`widen-after` with `prefer` or `near`: allows one more distance tier after each delay."""

import numpy as np

from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.locality_delay import (
    LOCALITY_DELAY,
    count_elapsed_delays,
    describe_locality_delay,
    get_next_widening_time,
    has_locality_delay,
    reject_until_widening,
)


def require_current_tier(state: CycleState) -> None:
    if not has_locality_delay(state) or (distances := state.targets.distances) is None:
        return
    # A tier with no node that the pod could ever use adds no delay.
    usable = state.feasible.allowed_mask & state.nodes.labels.get_selected_mask(state.pod.constraints)
    tiers = np.unique(distances.by_node[usable])
    if (tier := count_elapsed_delays(state)) >= len(tiers) - 1:
        return
    if state.is_preemption:
        reject_until_widening(state)
    else:
        state.feasible.restrict_domain(
            distances.by_node <= tiers[tier],
            LOCALITY_DELAY,
            lambda: describe_locality_delay(state),
            get_next_widening_time(state),
        )
