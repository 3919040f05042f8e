"""The scheduling pipeline. The webhooks, `rank` and the simulator all call it.

To add a plugin, write one module in `plugins/` and list its function here. Earlier plugins take precedence.
"""

from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.plugin import Filter, Scorer
from extender.scheduler.framework.ranking import Ranking, rank_nodes
from extender.scheduler.plugins.accelerator_packing import score_accelerator_packing
from extender.scheduler.plugins.accelerators import score_free_accelerators
from extender.scheduler.plugins.annotations import require_valid_annotations
from extender.scheduler.plugins.devices_and_volumes import defer_to_device_scorer, defer_to_storage_scorer
from extender.scheduler.plugins.exclude import require_not_excluded
from extender.scheduler.plugins.failures import prefer_nodes_without_failures
from extender.scheduler.plugins.gang import prefer_planned_nodes, require_group_capacity
from extender.scheduler.plugins.locality_delay import require_current_tier
from extender.scheduler.plugins.nearest import prefer_nearest_tier
from extender.scheduler.plugins.overload import prefer_not_overloaded, score_threshold_ratio
from extender.scheduler.plugins.priority import score_priority
from extender.scheduler.plugins.rank_order import score_rank_order
from extender.scheduler.plugins.replica_spread import score_replica_spread
from extender.scheduler.plugins.reservations import (
    prefer_unreserved_capacity,
    require_no_leaving_member,
    require_unreserved_capacity,
)
from extender.scheduler.plugins.soft_preferences import prefer_untainted, score_soft_preferences
from extender.scheduler.plugins.tie_breakers import score_node_name, score_stale_usage
from extender.scheduler.plugins.unknown_nodes import require_known_node
from extender.scheduler.plugins.within import require_within_targets

# Only these can leave a pod Pending.
REQUIRED_FILTERS: tuple[Filter, ...] = (
    require_valid_annotations,
    require_known_node,
    require_not_excluded,
    require_within_targets,
    require_current_tier,
    require_no_leaving_member,
    require_unreserved_capacity,
    require_group_capacity,
)
# Each of these removes no node if it would remove them all.
PREFERRED_FILTERS: tuple[Filter, ...] = (
    prefer_unreserved_capacity,
    prefer_nodes_without_failures,
    prefer_planned_nodes,
    prefer_not_overloaded,
    prefer_nearest_tier,
    prefer_untainted,
)
SCORERS: tuple[Scorer, ...] = (
    score_soft_preferences,
    score_free_accelerators,
    score_replica_spread,
    defer_to_device_scorer,
    score_rank_order,
    score_accelerator_packing,
    defer_to_storage_scorer,
    score_threshold_ratio,
    score_priority,
    score_stale_usage,
    score_node_name,
)


def run_required_filters(state: CycleState) -> bool:
    """Return whether any node is feasible. If none is, `state.feasible.status` gives the cause."""
    for required_filter in REQUIRED_FILTERS:
        if state.feasible.count:
            required_filter(state)
    return state.feasible.count > 0


def run_pipeline(state: CycleState, *, shortlist: bool = True) -> Ranking | None:
    """Return None if the pod is unschedulable. Nothing but `state` is modified."""
    if not run_required_filters(state):
        return None
    for preferred_filter in PREFERRED_FILTERS:
        preferred_filter(state)
    return rank_nodes(state, SCORERS, shortlist=shortlist)
