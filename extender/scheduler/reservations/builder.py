"""Turns plans into reservations, and edits reservations."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from extender.cache.reservation_table import Amounts, Reservation, ReservationKind
from extender.model.pod import Pod, PodSignature
from extender.model.requests import ResourceAmounts
from extender.scheduler.framework.gang_plan import GangPlan
from extender.util.arrays import Ints


def build_reservation(
    kind: ReservationKind, pod: Pod, plan: GangPlan, expires_at: float, assumed_node_index: int | None = None
) -> Reservation:
    """Reserve for every planned member, except `pod` if it was just assumed on `assumed_node_index`."""
    member_counts = dict(plan.member_counts)
    own_counts = member_counts[plan.signature] = member_counts[plan.signature].copy()
    if assumed_node_index is not None and len(planned := np.flatnonzero(own_counts)):
        planned_nodes = plan.node_indexes[planned].tolist()
        taken = next(
            (index for index in (assumed_node_index, plan.ranked_node) if index in planned_nodes), None
        )
        own_counts[planned[-1 if taken is None else planned_nodes.index(taken)]] -= 1
    node_totals = np.sum(list(member_counts.values()), axis=0)
    used = np.flatnonzero(node_totals)
    member_count = int(node_totals.sum())
    uncreated_count = min(plan.uncreated_count, member_count)
    amounts = _sum_amounts(member_counts, plan.amounts, used)
    created_amounts = None
    if plan.is_required and uncreated_count:
        # Uncreated members have the first signature, and take its last slots.
        signature, counts = next(iter(member_counts.items()))
        counts_after = counts[::-1].cumsum()[::-1] - counts
        created_counts = counts - np.clip(uncreated_count - counts_after, 0, counts)
        created_amounts = _sum_amounts(member_counts | {signature: created_counts}, plan.amounts, used)
    return Reservation(
        kind,
        plan.node_indexes[used],
        amounts,
        amounts if plan.is_required else {},
        member_count,
        uncreated_count,
        pod.priority,
        expires_at,
        created_amounts=created_amounts,
    )


def add_slot(
    reservation: Reservation | None, pod: Pod, node_index: int, slot: ResourceAmounts, expires_at: float
) -> Reservation:
    """Return `reservation` with one more required slot, for the replacement of `pod`."""
    if reservation is None:
        empty = np.zeros(0, np.int64)
        reservation = Reservation(ReservationKind.REPLACEMENT, empty, {}, {}, 0, 0, pod.priority, expires_at)
    node_indexes = np.array(list(dict.fromkeys([*reservation.node_indexes.tolist(), node_index])))

    def add_to(amounts: Amounts) -> Amounts:
        extended = {resource: np.zeros(len(node_indexes), np.int64) for resource in (*amounts, *dict(slot))}
        for resource, values in amounts.items():
            extended[resource][: len(values)] = values
        for resource, amount in slot:
            extended[resource][node_indexes == node_index] += amount
        return extended

    return replace(
        reservation,
        node_indexes=node_indexes,
        amounts=add_to(reservation.amounts),
        required_amounts=add_to(reservation.required_amounts),
        created_amounts=None if reservation.created_amounts is None else add_to(reservation.created_amounts),
        member_count=reservation.member_count + 1,
        expires_at=max(reservation.expires_at, expires_at),
    )


def remove_node(reservation: Reservation, node_index: int) -> Reservation:
    is_kept = reservation.node_indexes != node_index

    def filter_amounts(amounts: Amounts) -> Amounts:
        return {resource: values[is_kept] for resource, values in amounts.items()}

    return replace(
        reservation,
        node_indexes=reservation.node_indexes[is_kept],
        amounts=filter_amounts(reservation.amounts),
        required_amounts=filter_amounts(reservation.required_amounts),
        created_amounts=reservation.created_amounts and filter_amounts(reservation.created_amounts),
    )


def demote_uncreated(reservation: Reservation) -> Reservation:
    """Return the reservation with its uncreated members' capacity as only a preference."""
    if reservation.created_amounts is None:
        return reservation
    return replace(reservation, required_amounts=reservation.created_amounts, created_amounts=None)


def _sum_amounts(
    member_counts: Mapping[PodSignature, Ints],
    amounts: Mapping[PodSignature, ResourceAmounts],
    positions: Ints,
) -> Amounts:
    totals: dict[str, Ints] = {}
    for signature, counts in member_counts.items():
        for resource, amount in amounts[signature] if counts.any() else ():
            totals[resource] = totals.get(resource, 0) + counts[positions] * amount
    return totals
