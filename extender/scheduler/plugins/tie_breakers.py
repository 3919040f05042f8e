"""The last scorers, which make the choice deterministic."""

from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.plugin import Score


def score_stale_usage(state: CycleState) -> Score | None:
    """Among nodes with equal requests, a stale sample is better evidence than none."""
    prediction = state.view.prediction
    if not prediction.by_requests:
        return None
    return Score(-(prediction.measured * state.nodes.inverse_capacity).sum(axis=0))


def score_node_name(state: CycleState) -> Score:
    return Score(-state.nodes.name_rank)
