"""Keeps a pod off capacity that is reserved for another group."""

import numpy as np

from extender.cache.reservation_table import ReservationKind
from extender.model.quantities import format_duration
from extender.scheduler.framework.cycle_state import CycleMode, CycleState
from extender.scheduler.framework.status import EventType, Reason, Rule
from extender.util.arrays import Mask

_WATCH_LAG_SECONDS = 1.0
_PURPOSES = frozendict(
    {
        ReservationKind.STARTING: "a gang that is starting",
        ReservationKind.REPLACEMENT: "the replacement of a running gang's member",
        ReservationKind.PREEMPTING: "a gang that is preempting",
        ReservationKind.WAITING: "a waiting gang",
    }
)

RESERVED = Reason(Rule.RESERVATION, "capacity is reserved for another group", EventType.NORMAL)
MEMBER_LEAVING = Reason(
    Rule.RESERVATION, "a gang member has just left, and its slot may be reserved", EventType.NONE
)


def require_unreserved_capacity(state: CycleState) -> None:
    if _has_other_reservations(state):
        candidate_mask = state.feasible.mask
        state.feasible.require(
            _fits_beside_reservations(state, required_only=True),
            RESERVED,
            lambda: _describe_reservation(state, candidate_mask),
        )


def require_no_leaving_member(state: CycleState) -> None:
    """kube-scheduler can offer a lost member's slot before Stowage's watch shows the loss.

    The pod is delayed once, so a lasting disagreement about a node's free capacity cannot strand it.
    """
    view, pod = state.view, state.pod
    if state.mode is not CycleMode.SCHEDULE or state.previous_reason == MEMBER_LEAVING:
        return
    if (member_counts := view.count_gang_members()).total:
        fits = member_counts.to_array(state.nodes.size) == 0
        fits |= np.logical_and.reduce(
            [view.get_free(name) >= amount for name, amount in view.get_amounts(pod.signature)]
        )
        detail = "The pod is retried in a second. No action is needed."
        state.feasible.require(fits, MEMBER_LEAVING, lambda: detail, state.now + _WATCH_LAG_SECONDS)


def prefer_unreserved_capacity(state: CycleState) -> None:
    """Capacity for a `pack` group, or for pods that were not created in time, never leaves a pod Pending."""
    if _has_other_reservations(state):
        state.feasible.prefer(_fits_beside_reservations(state, required_only=False), RESERVED)


def _has_other_reservations(state: CycleState) -> bool:
    reservations = state.view.reservations
    return len(reservations) > (state.pod.group in reservations)


def _fits_beside_reservations(state: CycleState, *, required_only: bool) -> Mask:
    view = state.capacity_view
    fits = np.ones(state.nodes.size, np.bool_)
    for resource, amount in view.get_amounts(state.pod.signature):
        reserved = state.get_reserved(resource, required_only=required_only)
        fits &= (reserved == 0) | (view.get_free(resource) - reserved >= amount)
    return fits


def _describe_reservation(state: CycleState, candidate_mask: Mask) -> str:
    """Name the group only if it is in the pod's namespace, because the text goes into the pod's Events."""
    pod = state.pod
    for key, reservation in state.view.reservations.items():
        is_blocking = key != pod.group and reservation.blocks_priority(pod.priority)
        if is_blocking and candidate_mask[reservation.node_indexes].any():
            name = f" ({key})" if key.namespace == pod.namespace else " in another namespace"
            return (
                f"The only capacity that fits the pod is reserved for {_PURPOSES[reservation.kind]}{name}, "
                f"until it is placed or for another {format_duration(reservation.expires_at - state.now)}. "
                "See `stowage groups -A`."
            )
    return "The only capacity that fits the pod is reserved. See `stowage groups -A`."
