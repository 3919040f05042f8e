"""`within` with `prefer` or `near`: the pod must share a domain with one of its targets."""

from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.node_fit import VOLUME_CONFLICT_DETAIL, has_volume_conflict
from extender.scheduler.framework.status import Reason, Rule


def require_within_targets(state: CycleState) -> None:
    placement = state.placement
    if not (placement.within and placement.has_targets):
        return
    topology = state.nodes.topology
    depth = topology.tree.get_depth(placement.within)
    level = topology.tree.level_names[depth]
    # A location of that level or a wider one is not expanded, even if one of its nodes has a second switch.
    narrower = tuple(
        location for location in placement.prefer if topology.tree.get_depth(location.level) > depth
    )
    inside = topology.expand_to_domains(
        topology.resolve_locations(narrower)[0] | state.targets.near_mask, depth
    )
    inside |= topology.resolve_locations(placement.prefer)[0]

    def get_detail() -> str:
        if not inside.any():
            return f"No node matches prefer or near, and within: {level} allows no other. Check the names."
        if has_volume_conflict(state, inside):
            return f"In the {level} of the pod's prefer or near targets, {VOLUME_CONFLICT_DETAIL}"
        return (
            f"None of the {inside.sum()} node(s) in the {level} of the pod's prefer or near targets fits it. "
            "Free capacity there, or widen or remove within."
        )

    reason = Reason(Rule.WITHIN, f"outside the {level} of the pod's prefer or near targets")
    state.feasible.restrict_domain(inside, reason, get_detail)
