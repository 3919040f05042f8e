"""Keeps retries off the nodes where pods of the same group or owner failed."""

from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.failed_nodes import find_avoided_nodes
from extender.scheduler.framework.status import Reason, Rule

RECENT_FAILURE = Reason(Rule.FAILURES, "a pod of the same group or owner failed there recently")


def prefer_nodes_without_failures(state: CycleState) -> None:
    if state.view.get_failed_nodes(state.pod):
        state.feasible.prefer(~find_avoided_nodes(state), RECENT_FAILURE)
