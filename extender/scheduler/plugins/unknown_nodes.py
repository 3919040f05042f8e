"""A node that the watch has not delivered is feasible, unless a required rule cannot be checked for it."""

from extender.cache.node_table import UNKNOWN_NODE
from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.status import Reason, Rule

NOT_IN_CACHE = Reason(Rule.UNKNOWN_NODE, "not in Stowage's node cache yet, so its labels can't be checked")
STALE_WATCH = Reason(Rule.UNKNOWN_NODE, "location rules can't be checked: the node or pod watch is stale")


def require_known_node(state: CycleState) -> None:
    placement = state.placement
    if not (placement.exclude or placement.within or placement.widen_after):
        return
    if state.view.is_stale:
        state.feasible.reject_pod(
            STALE_WATCH,
            "Stowage's node or pod watch is stale; its log gives the cause. "
            "The pod is retried when it recovers.",
        )
    elif state.feasible.mask[UNKNOWN_NODE]:
        state.feasible.require(
            state.nodes.present,
            NOT_IN_CACHE,
            lambda: (
                "The only nodes that fit have just joined. The pod is retried when the watch delivers them."
            ),
        )
