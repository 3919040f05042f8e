"""The timing of `widen-after`: delay scheduling, as in Dryad."""

from extender.model.quantities import format_duration
from extender.scheduler.framework.cycle_state import CycleMode, CycleState
from extender.scheduler.framework.status import EventType, Reason, Rule

LOCALITY_DELAY = Reason(
    Rule.LOCALITY_DELAY,
    "beyond the distance that widen-after currently allows",
    EventType.NORMAL,
    persists_first_attempt=True,
)


def has_locality_delay(state: CycleState) -> bool:
    return bool(state.placement.widen_after) and state.mode is not CycleMode.REPLAN


def count_elapsed_delays(state: CycleState) -> int:
    """Return how many `widen-after` periods have passed since the pod's first attempt."""
    return int(max(state.now - state.first_attempt, 0) / state.placement.widen_after + 1e-6)


def get_next_widening_time(state: CycleState) -> float:
    return state.first_attempt + (count_elapsed_delays(state) + 1) * state.placement.widen_after


def describe_locality_delay(state: CycleState) -> str:
    return (
        "The pod waits for a nearer node. The allowed distance widens in "
        f"{format_duration(get_next_widening_time(state) - state.now)}, then every "
        f"{format_duration(state.placement.widen_after)}. Lower widen-after to schedule it sooner."
    )


def reject_until_widening(state: CycleState) -> None:
    state.feasible.reject_pod(LOCALITY_DELAY, describe_locality_delay(state), get_next_widening_time(state))
