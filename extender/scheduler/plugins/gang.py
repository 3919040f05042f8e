"""`pack`, and `within` on a gang: plans every unplaced member, and keeps this one to the plan."""

from extender.cache.reservation_table import ReservationKind
from extender.scheduler.framework.cycle_state import CycleMode, CycleState
from extender.scheduler.framework.gang_plan import GangPlan
from extender.scheduler.framework.locality_delay import (
    count_elapsed_delays,
    has_locality_delay,
    reject_until_widening,
)
from extender.scheduler.framework.node_fit import VOLUME_CONFLICT_DETAIL, has_volume_conflict
from extender.scheduler.framework.status import EventType, Reason, Rule
from extender.scheduler.gang.capacity import GangCapacity
from extender.scheduler.gang.planner import GangPlanner
from extender.scheduler.reservations.uncreated import MAX_UNCREATED_RESERVED
from extender.util.arrays import Mask

# An owner's watch event, or the workers that follow a launcher, rarely arrive later than this.
MEMBER_WAIT_SECONDS = 2.0

WAITING_FOR_MEMBERS = Reason(
    Rule.MEMBER_WAIT, "waiting briefly for the group's owner or other members", EventType.NONE
)
OWNER_MISSING = Reason(
    Rule.ANNOTATIONS, "the pod's owner is missing, so within needs stowage.scheduler/group-size"
)
TOO_MANY_UNCREATED = Reason(
    Rule.GANG, "too many of the gang's pods are not created yet", waits_for_gang_capacity=True
)
NEEDED_FOR_VOLUMES = Reason(Rule.GANG, "another member needs this node for its volumes")
NOT_IN_PLAN = Reason(Rule.PACK, "outside the domain planned for the pod's group")


def require_group_capacity(state: CycleState) -> None:
    if not state.placement.is_colocated:
        return
    capacity = GangCapacity(state, relaxed=state.is_preemption)
    if not capacity.placed_count:
        _wait_for_members(state, capacity)
        _require_countable_devices(state, capacity)
        if state.is_preemption:
            # GangPreemption plans for the whole gang. Until then, only the locality delay applies.
            if has_locality_delay(state) and count_elapsed_delays(state) < _get_pack_depth(state):
                reject_until_widening(state)
            return
    if not state.feasible.count:
        return
    planner = GangPlanner(state, capacity)
    if (plan := planner.plan_group()) is None and capacity.can_relax:
        plan = (planner := GangPlanner(state, GangCapacity(state, relaxed=True))).plan_group()
    if plan is None:
        _reject_gang(state, capacity, planner)
        return
    if plan.required_mask is not None:
        _require_gang_domain(state, plan.required_mask)
    if plan.segment_mask is not None:
        _require_segment_domain(state, plan.segment_mask)
    if plan.volume_mask is not None and (plan.volume_mask & state.feasible.mask).any():
        # As firm as the domain: a member in the wrong slot strands the member whose volume is there.
        state.feasible.require(plan.volume_mask, NEEDED_FOR_VOLUMES, lambda: "")
    if _is_delayed(state, plan):
        # The wider plan is the one that the delay tries to avoid, so nothing is reserved for it.
        reject_until_widening(state)
    else:
        state.plan = plan


def prefer_planned_nodes(state: CycleState) -> None:
    if (plan := state.plan) and plan.distances and plan.preferred_mask is not None:
        state.feasible.prefer(plan.preferred_mask, NOT_IN_PLAN)
        # If an earlier filter removed all of those, prefer the nodes nearest to them.
        state.feasible.prefer_lowest(plan.distances.by_node, NOT_IN_PLAN)


def build_capacity_reason(state: CycleState) -> Reason:
    level = state.placement.within.lower()
    subject = "the cluster has no capacity" if level == "cluster" else f"no {level} has capacity"
    return Reason(Rule.GANG, f"{subject} for the pod's whole gang", waits_for_gang_capacity=True)


def _get_pack_depth(state: CycleState) -> int:
    return state.nodes.topology.tree.get_depth(state.placement.pack or "cluster")


def _is_delayed(state: CycleState, plan: GangPlan) -> bool:
    if not has_locality_delay(state) or count_elapsed_delays(state) >= max(plan.widening_steps, 1):
        return False
    # The first member's delay covers the members that its plan reserved capacity for.
    reservation = state.view.get_reservation(state.pod)
    is_covered = reservation is not None and reservation.kind is not ReservationKind.WAITING
    return state.is_preemption or (plan.widening_steps > 0 and not is_covered)


def _wait_for_members(state: CycleState, capacity: GangCapacity) -> None:
    """A group's first plan needs its size, and is better if all its signatures are known."""
    is_owner_missing = state.view.is_owner_missing(state.pod)
    deadline = state.first_attempt + MEMBER_WAIT_SECONDS
    can_wait = state.now < deadline and state.mode in (CycleMode.SCHEDULE, CycleMode.PREEMPTION)
    if can_wait and (is_owner_missing or capacity.exceeds_owner_size or capacity.may_have_only_launchers):
        detail = "The pod waits briefly for its owner or the other members. No action is needed."
        state.feasible.reject_pod(WAITING_FOR_MEMBERS, detail, deadline)
    elif state.placement.is_gang and is_owner_missing:
        state.feasible.reject_pod(OWNER_MISSING, "The group's owner doesn't exist. Add group-size.")
    elif state.placement.is_gang and capacity.exceeds_uncreated_limit:
        state.feasible.reject_pod(
            TOO_MANY_UNCREATED,
            f"{capacity.uncreated_count} of the gang's pods don't exist yet, and a namespace may reserve "
            f"capacity for {MAX_UNCREATED_RESERVED} at most. Create them, or lower group-size.",
        )


def _require_countable_devices(state: CycleState, capacity: GangCapacity) -> None:
    """A gang whose devices cannot be counted might start in part. A single pod cannot."""
    if state.placement.is_gang and sum(capacity.needed.values()) > 1:
        for signature in capacity.needed:
            if cause := state.view.get_device_demand(signature).uncountable_reason:
                state.feasible.reject_pod(
                    Reason(Rule.GANG, f"the gang's devices can't be counted: {cause}"),
                    f"Stowage can't tell whether the whole gang fits: {cause}. Request devices that can be "
                    "counted, or use pack instead of within.",
                )


def _reject_gang(state: CycleState, capacity: GangCapacity, planner: GangPlanner) -> None:
    placement = state.placement
    if detail := planner.describe_volume_conflict():
        text = f"no {placement.within.lower()} has the volumes of the pod's whole gang"
        state.feasible.reject_pod(Reason(Rule.GANG, text, waits_for_gang_capacity=True), detail)
        return
    segments = f", in segments of {placement.segment_size} per {placement.segment_within}" * bool(
        capacity.segments
    )
    state.feasible.reject_pod(
        build_capacity_reason(state),
        f"The gang {state.pod.group} needs capacity for {sum(capacity.needed.values())} pod(s) in one "
        f"{placement.within}{segments}. The best one fits {planner.compute_max_fit_count()} of its "
        f"{capacity.needed[capacity.largest]} largest. Free capacity, shrink the gang, or use pack instead "
        "of within.",
    )


def _require_gang_domain(state: CycleState, domain_mask: Mask) -> None:
    topology = state.nodes.topology
    depth = topology.tree.get_depth(state.placement.within)

    def get_detail() -> str:
        location = f"The other members are in {topology.get_domain_name(depth, int(domain_mask.argmax()))}"
        return location + (
            f", where {VOLUME_CONFLICT_DETAIL}"
            if has_volume_conflict(state, domain_mask)
            else ", where no node fits this pod. Free capacity there, recreate the group, or use pack "
            "instead of within."
        )

    reason = Reason(Rule.WITHIN, f"outside the {topology.tree.level_names[depth]} of the pod's group")
    state.feasible.require(domain_mask, reason, get_detail)


def _require_segment_domain(state: CycleState, segment_mask: Mask) -> None:
    topology, placement = state.nodes.topology, state.placement
    depth = topology.tree.get_depth(placement.segment_within)
    level = topology.tree.level_names[depth]

    def get_detail() -> str:
        if not segment_mask.any():
            return (
                f"No {level} fits a segment of {placement.segment_size} pods. Free capacity, or lower "
                "segment-size."
            )
        domain_name = topology.get_domain_name(depth, int(segment_mask.argmax()))
        return f"The pod's segment is in {domain_name}, where no node fits this pod. Free capacity there."

    state.feasible.require(
        segment_mask, Reason(Rule.WITHIN, f"outside the {level} of the pod's segment"), get_detail
    )
