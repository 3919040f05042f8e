"""Bounds the capacity that reservations for waiting gangs leave idle.

Idle capacity is measured in cluster-seconds: a fraction of the cluster's most reserved resource, times the
seconds for which it was reserved and free while some other pod was rejected.
"""

import math
from dataclasses import dataclass

import numpy as np

from extender.cache.reservation_table import Reservation
from extender.cache.view import ClusterView
from extender.model.owner import GroupKey
from extender.util.backoff import ExponentialBackoff
from extender.util.deadline_queue import DeadlineQueue

# The first waiting gang may reserve any fraction. These bound the total once others join it.
_MAX_CLUSTER_FRACTION = 0.5
_MAX_NAMESPACE_FRACTION = 0.25
# For a namespace in which a reservation was recently given up.
_PENALIZED_NAMESPACE_FRACTION = 0.1
_MIN_IDLE_BUDGET = 30.0  # cluster-seconds without progress
_TOTAL_TO_STALLED_BUDGET = 8
MAX_WAITING_TTL = 3600.0


@dataclass(slots=True)
class _Attempt:
    sort_key: tuple[float, ...]
    fraction: float = 0.0
    idle_fraction: float = 0.0
    updated_at: float = 0.0
    min_occupied: float = math.inf  # the lowest fraction so far that running pods still held
    stalled_idle: float = 0.0  # since `min_occupied` fell
    total_idle: float = 0.0


class WaitingLimits:
    def __init__(self, reserve_after: float) -> None:
        self._idle_budget = max(reserve_after / 2, _MIN_IDLE_BUDGET)
        self._backoff = ExponentialBackoff(4 * self._idle_budget, max(3600.0, 4 * self._idle_budget))
        self._attempts: dict[GroupKey, _Attempt] = {}
        self._give_ups: dict[GroupKey, tuple[int, float]] = {}  # how many, and when the backoff ends
        self._penalized_namespaces: DeadlineQueue[str] = DeadlineQueue()

    def get_backoff_end(self, key: GroupKey) -> float:
        return self._give_ups.get(key, (0, 0.0))[1]

    def admit(
        self,
        view: ClusterView,
        key: GroupKey,
        reservation: Reservation,
        sort_key: tuple[float, ...],
        is_blocking: bool,
    ) -> float | None:
        """Return when the reservation ends if nothing more drains, or None if it is not allowed now."""
        now = view.now
        fraction, idle_fraction = _measure_fractions(view, reservation)
        if not self._is_within_fractions(key, fraction, sort_key):
            self.end_attempt(key)
            return None
        attempt = self._attempts.setdefault(key, _Attempt(sort_key, updated_at=now))
        idle = attempt.idle_fraction * (now - attempt.updated_at) * is_blocking
        attempt.stalled_idle += idle
        attempt.total_idle += idle
        attempt.fraction, attempt.idle_fraction, attempt.updated_at = fraction, idle_fraction, now
        if (occupied := fraction - idle_fraction) < attempt.min_occupied - 1e-9:
            attempt.min_occupied, attempt.stalled_idle = occupied, 0.0
        remaining = min(
            self._idle_budget - attempt.stalled_idle,
            _TOTAL_TO_STALLED_BUDGET * self._idle_budget - attempt.total_idle,
        )
        if remaining <= 0:
            self.give_up(key, now)
            return None
        return now + (min(remaining / idle_fraction, MAX_WAITING_TTL) if idle_fraction else MAX_WAITING_TTL)

    def give_up(self, key: GroupKey, now: float) -> None:
        self.end_attempt(key)
        count, _ = self._give_ups.get(key, (0, 0.0))
        backoff_end = now + self._backoff.get_delay(count)
        self._give_ups[key] = count + 1, backoff_end
        self._penalized_namespaces.set(key.namespace, backoff_end)

    def end_attempt(self, key: GroupKey) -> None:
        self._attempts.pop(key, None)

    def remove_group(self, key: GroupKey, now: float) -> None:
        """A gang that is deleted and recreated must not get a new budget at once."""
        if (attempt := self._attempts.get(key)) and attempt.total_idle > self._idle_budget / 10:
            self._penalized_namespaces.set(key.namespace, now + 4 * attempt.total_idle)
        self.end_attempt(key)
        self._give_ups.pop(key, None)

    def expire(self, now: float) -> None:
        for _ in self._penalized_namespaces.pop_expired(now):
            pass

    def _is_within_fractions(self, key: GroupKey, fraction: float, sort_key: tuple[float, ...]) -> bool:
        ahead = {
            other_key: attempt.fraction
            for other_key, attempt in self._attempts.items()
            if other_key != key and attempt.sort_key < sort_key
        }
        in_namespace = sum(
            value for other_key, value in ahead.items() if other_key.namespace == key.namespace
        )
        if (
            key.namespace in self._penalized_namespaces
            and in_namespace + fraction > _PENALIZED_NAMESPACE_FRACTION
        ):
            return False
        return not (
            (ahead and sum(ahead.values()) + fraction > _MAX_CLUSTER_FRACTION)
            or (in_namespace and in_namespace + fraction > _MAX_NAMESPACE_FRACTION)
        )


def _measure_fractions(view: ClusterView, reservation: Reservation) -> tuple[float, float]:
    """Return the reserved fraction of the cluster's most reserved resource, and the free part of that."""
    fractions = []
    for resource, amounts in reservation.amounts.items():
        total = max(float(view.get_capacity(resource).sum(dtype=np.float64)), 1.0)
        free = np.clip(view.get_free(resource)[reservation.node_indexes], 0, amounts)
        fractions.append((float(amounts.sum()) / total, float(free.sum()) / total))
    return max(fractions)
