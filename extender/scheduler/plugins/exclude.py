"""The `exclude` annotation."""

from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.status import Reason, Rule

EXCLUDED = Reason(Rule.EXCLUDE, "excluded by the pod's exclude annotation")


def require_not_excluded(state: CycleState) -> None:
    if state.placement.exclude:
        excluded, _ = state.nodes.topology.resolve_locations(state.placement.exclude)
        state.feasible.restrict_domain(
            ~excluded,
            EXCLUDED,
            lambda: (
                "Every node that fits the pod is excluded. Shorten exclude, or free capacity on another node."
            ),
        )
