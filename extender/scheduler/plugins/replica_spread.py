"""Spreads replicas over nodes and zones."""

import numpy as np

from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.plugin import Score
from extender.scheduler.framework.replicas import (
    PENALTY_TOLERANCE,
    compute_spread_penalties,
    count_replica_sets,
)
from extender.scheduler.framework.status import Reason, Rule

MORE_REPLICAS = Reason(Rule.REPLICA_SPREAD, "node or zone already has more replicas of this workload")


def score_replica_spread(state: CycleState) -> Score | None:
    if not state.compute_once(count_replica_sets):
        return None
    penalties = state.compute_once(compute_spread_penalties)
    allowed_penalty = penalties[state.feasible.mask].min() + PENALTY_TOLERANCE
    return Score(np.minimum(allowed_penalty - penalties, 0), MORE_REPLICAS)
