"""Capacity reserved for group members that are not placed yet. Only ReservationManager modifies it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from extender.model.owner import GroupKey
from extender.util.arrays import Ints, pad_array

type Amounts = Mapping[str, Ints]  # by resource, aligned with a reservation's `node_indexes`


class ReservationKind(StrEnum):
    """The values are public."""

    STARTING = "starting"  # free capacity, for the members of a group that is being placed
    REPLACEMENT = "replacement"  # the slot of a lost member of a running gang
    PREEMPTING = "preempting"  # capacity that victims still occupy
    WAITING = "waiting"  # capacity that running pods still occupy


@dataclass(frozen=True, slots=True)
class Reservation:
    kind: ReservationKind
    node_indexes: Ints  # unique
    amounts: Amounts
    # The part of `amounts` that can leave another pod Pending. The rest is only a preference.
    required_amounts: Amounts
    member_count: int
    uncreated_count: int  # members whose pods do not exist yet
    priority: int
    expires_at: float
    blocks_equal_priority: bool = True
    # If set, `required_amounts` includes uncreated members, and shrinks to this when their window ends.
    created_amounts: Amounts | None = None

    @property
    def is_required(self) -> bool:
        return bool(self.required_amounts)

    def blocks_priority(self, priority: int) -> bool:
        """Return whether this can leave another group's pod of `priority` Pending."""
        return self.is_required and self.priority >= priority + (not self.blocks_equal_priority)

    def has_same_capacity(self, other: Reservation) -> bool:
        return (
            (self.uncreated_count, self.priority, self.blocks_equal_priority)
            == (other.uncreated_count, other.priority, other.blocks_equal_priority)
            and np.array_equal(self.node_indexes, other.node_indexes)
            and _are_equal(self.amounts, other.amounts)
            and _are_equal(self.required_amounts, other.required_amounts)
        )


class _Layer(NamedTuple):
    """Reservations that apply to the same pods."""

    priority: int
    blocks_equal_priority: bool
    is_waiting: bool
    is_required_part: bool


class ReservationTable:
    def __init__(self) -> None:
        self.by_group: dict[GroupKey, Reservation] = {}
        self.uncreated_by_namespace: Counter[str] = Counter()
        self.release_count = 0  # of reservations that ended, moved or shrank
        # Sums for each layer, so that a scheduling cycle does not iterate over the reservations.
        self._totals: dict[_Layer, dict[str, Ints]] = {}
        self._layer_sizes: Counter[_Layer] = Counter()

    def put(self, key: GroupKey, reservation: Reservation) -> None:
        if previous := self.by_group.pop(key, None):
            self.release_count += not previous.has_same_capacity(reservation)
            self._update_totals(key, previous, -1)
        self.by_group[key] = reservation
        self._update_totals(key, reservation, 1)

    def remove(self, key: GroupKey) -> None:
        if reservation := self.by_group.pop(key, None):
            self.release_count += 1
            self._update_totals(key, reservation, -1)

    def get_reserved(
        self,
        key: GroupKey | None,
        priority: int,
        resource: str,
        size: int,
        *,
        required_only: bool,
        is_waiting_gang: bool = False,
    ) -> Ints:
        """Return, per node, what groups other than `key` have reserved against a pod of `priority`.

        With `is_waiting_gang`, every reservation of equal priority counts, so that no two overlap.
        """
        reserved = np.zeros(size, np.int64)

        def is_applicable(layer: _Layer) -> bool:
            min_priority = priority if layer.blocks_equal_priority or is_waiting_gang else priority + 1
            return layer.is_required_part == required_only and layer.priority >= min_priority

        own = self.by_group.get(key) if key else None
        # A waiting gang counts on the pods on its nodes to finish, which a running gang can't do incomplete.
        keeps_own_nodes = own and own.is_required and own.kind is not ReservationKind.WAITING
        for layer, totals in self._totals.items():
            if resource in totals and is_applicable(layer):
                total = totals[resource]
                if own and keeps_own_nodes and layer.is_waiting:
                    total = pad_array(total, size)
                    total[own.node_indexes] = 0
                reserved[: len(total)] += total
        for layer, amounts in _get_layers(own) if own else ():
            if own and resource in amounts and is_applicable(layer):
                reserved[own.node_indexes] -= amounts[resource]
        return reserved

    def _update_totals(self, key: GroupKey, reservation: Reservation, sign: int) -> None:
        self.uncreated_by_namespace[key.namespace] += sign * reservation.uncreated_count
        if not self.uncreated_by_namespace[key.namespace]:
            del self.uncreated_by_namespace[key.namespace]
        length = int(reservation.node_indexes.max()) + 1
        for layer, amounts_by_resource in _get_layers(reservation):
            self._layer_sizes[layer] += sign
            if not self._layer_sizes[layer]:
                del self._layer_sizes[layer], self._totals[layer]
                continue
            totals = self._totals.setdefault(layer, {})
            for resource, amounts in amounts_by_resource.items():
                total = totals.get(resource, amounts[:0])
                if len(total) < length:
                    total = totals[resource] = np.concatenate(
                        [total, np.zeros(length - len(total), np.int64)]
                    )
                total[reservation.node_indexes] += sign * amounts


def _get_layers(reservation: Reservation) -> list[tuple[_Layer, Amounts]]:
    scope = (
        reservation.priority,
        reservation.blocks_equal_priority,
        reservation.kind is ReservationKind.WAITING,
    )
    layers = [(_Layer(*scope, False), reservation.amounts)]
    return (
        [*layers, (_Layer(*scope, True), reservation.required_amounts)] if reservation.is_required else layers
    )


def _are_equal(amounts: Amounts, other: Amounts) -> bool:
    return amounts.keys() == other.keys() and all(
        np.array_equal(values, other[resource]) for resource, values in amounts.items()
    )
