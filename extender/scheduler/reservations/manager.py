"""Creates, resizes and expires every reservation."""

from collections.abc import Callable
from dataclasses import replace

from extender.cache.cluster_cache import ClusterCache
from extender.cache.reservation_table import Reservation, ReservationKind
from extender.cache.view import ClusterView
from extender.model.owner import GroupKey
from extender.model.pod import Pod
from extender.scheduler.framework.gang_plan import GangPlan
from extender.scheduler.reservations.builder import add_slot, build_reservation, demote_uncreated, remove_node
from extender.scheduler.reservations.uncreated import UNCREATED_WINDOW, UncreatedWindows
from extender.scheduler.reservations.waiting_limits import WaitingLimits
from extender.util.backoff import ExponentialBackoff
from extender.util.deadline_queue import DeadlineQueue

RESERVATION_TTL = 120.0  # from the last placement of a member, or from a preemption
REQUEUE_RESERVATION_TTL = 15.0  # slightly more than kube-scheduler's maximum backoff
# The Job controller waits this long before it replaces a failed pod.
_JOB_REPLACEMENT_BACKOFF = ExponentialBackoff(10.0, RESERVATION_TTL)
_REPLACEMENT_MARGIN = 5.0
# kube-scheduler tries higher priorities first, so they would take the slots of a gang that is partly bound.
# Its reservation has the highest priority of a user-defined PriorityClass, for a time after each placement.
_BOOSTED_PRIORITY = 1_000_000_000
_PRIORITY_BOOST_TTL = 15.0
_UNCREATED_PRIORITY_BOOST_TTL = 2.0  # covers a controller that creates pods in batches

# Plans the unplaced members of a group that has started. Returns the member that it planned for.
type Replanner = Callable[[GroupKey, float], tuple[Pod, GangPlan] | None]


class ReservationManager:
    """A group has at most one reservation."""

    def __init__(self, cache: ClusterCache, replan_group: Replanner) -> None:
        self._cache = cache
        self._groups = cache.groups
        self._table = cache.reservations
        self._replan_group = replan_group
        self._expiry: DeadlineQueue[GroupKey] = DeadlineQueue()
        self._oversized: dict[GroupKey, None] = {}  # an ordered set
        self._windows = UncreatedWindows()
        self._window_expiry: DeadlineQueue[GroupKey] = DeadlineQueue()
        self._boost_expiry: DeadlineQueue[GroupKey] = DeadlineQueue()
        self._waiting_limits = WaitingLimits(cache.settings.groups.reserve_after)
        self._now = 0.0  # of the last expiry, for events that carry no time
        cache.events.group_removed.append(self._remove_group)
        cache.events.node_removed.append(self._remove_node)
        cache.events.owner_shrunk.append(self._mark_oversized)
        cache.events.member_lost.append(self._reserve_lost_slot)

    def on_member_assumed(self, pod: Pod, plan: GangPlan, node_index: int, now: float) -> None:
        """Reserve capacity for the other members, and renew the TTL."""
        reservation = build_reservation(
            ReservationKind.STARTING, pod, plan, now + RESERVATION_TTL, node_index
        )
        if pod.group and reservation.is_required:
            previous = self._table.by_group.get(pod.group)
            # A member that is assumed again after a failed binding does not renew the boost.
            if previous is None or reservation.member_count < previous.member_count:
                ttl = _UNCREATED_PRIORITY_BOOST_TTL if reservation.uncreated_count else _PRIORITY_BOOST_TTL
                self._boost_expiry.set(pod.group, now + ttl)
        self._put(pod.group, reservation)

    def on_member_rejected(self, pod: Pod, plan: GangPlan | None) -> None:
        """Update a starting group's reservation without renewing it. Release it if the group cannot start."""
        reservation = self._table.by_group.get(pod.group) if pod.group else None
        if pod.group and reservation and reservation.kind is ReservationKind.STARTING:
            if plan:
                self._put(pod.group, build_reservation(reservation.kind, pod, plan, reservation.expires_at))
            elif not self._groups.get_group(pod).placed.total:
                self._release(pod.group)

    def on_member_requeued(self, pod: Pod, plan: GangPlan, now: float) -> None:
        """Keep a newly available domain for the group until kube-scheduler retries the pod."""
        reservation = self._table.by_group.get(pod.group) if pod.group else None
        if plan.new_domain and (reservation is None or reservation.kind is ReservationKind.WAITING):
            self._put(
                pod.group,
                build_reservation(ReservationKind.STARTING, pod, plan, now + REQUEUE_RESERVATION_TTL),
            )

    def on_gang_preempting(self, pod: Pod, plan: GangPlan, now: float) -> None:
        """Keep the victims' replacements from taking the capacity that the preemption frees."""
        if pod.group in self._groups.by_key:
            self._put(
                pod.group, build_reservation(ReservationKind.PREEMPTING, pod, plan, now + RESERVATION_TTL)
            )

    def on_gang_waiting(
        self, view: ClusterView, pod: Pod, plan: GangPlan | None, waiting_since: float, *, is_blocking: bool
    ) -> None:
        """Reserve the planned capacity as it frees up, within the limits. Without a plan, release it.

        `is_blocking` tells whether Stowage is rejecting some pod outside this gang.
        """
        assert pod.group
        expires_at = None
        if plan and (reservation := build_reservation(ReservationKind.WAITING, pod, plan, view.now)).amounts:
            sort_key = -pod.priority, waiting_since
            expires_at = self._waiting_limits.admit(view, pod.group, reservation, sort_key, is_blocking)
        if expires_at is None:
            self.release_kind(pod.group, ReservationKind.WAITING)
        else:
            is_due = view.now >= waiting_since + view.settings.groups.reserve_after
            self._put(pod.group, replace(reservation, expires_at=expires_at, blocks_equal_priority=is_due))

    def get_waiting_backoff_end(self, key: GroupKey) -> float:
        """Return when a gang whose reservation was given up may have another; 0 if none was."""
        return self._waiting_limits.get_backoff_end(key)

    def restore_group(self, key: GroupKey, now: float) -> None:
        """After a restart or failover, reserve capacity again for a partly placed group."""
        self._now = now
        expires_at = min(self._groups.by_key[key].last_placed_at, now) + RESERVATION_TTL
        if key.is_colocated and expires_at > now and key not in self._table.by_group:
            self._reserve_remaining_members(key, expires_at, now)

    def resize_oversized(self, now: float) -> None:
        """Replan the groups whose owner shrank or was deleted."""
        for key in list(self._oversized):
            reservation = self._table.by_group[key]
            self._release(key, is_abandoned=False)
            if reservation.kind in (ReservationKind.STARTING, ReservationKind.REPLACEMENT):
                self._reserve_remaining_members(key, reservation.expires_at, now)

    def expire(self, now: float) -> None:
        self._now = now
        for key in self._window_expiry.pop_expired(now):
            self._end_windows(key.namespace, key)
        for key in self._expiry.pop_expired(now):
            self._release(key)
        for key in self._boost_expiry.pop_expired(now):
            self._end_priority_boost(key)
        self._windows.expire(now)
        self._waiting_limits.expire(now)

    def release_kind(self, key: GroupKey, kind: ReservationKind) -> None:
        if (reservation := self._table.by_group.get(key)) and reservation.kind is kind:
            self._release(key)

    def release_all(self) -> None:
        for key in list(self._table.by_group):
            self._release(key, is_abandoned=False)

    def _reserve_remaining_members(self, key: GroupKey, expires_at: float, now: float) -> None:
        if replanned := self._replan_group(key, now):
            self._put(key, build_reservation(ReservationKind.STARTING, *replanned, expires_at))

    def _reserve_lost_slot(self, pod: Pod, now: float) -> None:
        """Keep the slot of a running gang's member that failed or was deleted, for its replacement."""
        cache, view = self._cache, ClusterView(self._cache, now)
        group, node_index = view.get_group(pod), cache.nodes.indexes.get(pod.node)
        if not pod.group or node_index is None or cache.nodes.labels.unavailable_mask[node_index]:
            return
        reservation = self._table.by_group.get(pod.group)
        if reservation and reservation.kind in (ReservationKind.WAITING, ReservationKind.PREEMPTING):
            reservation = None
        covered_count = group.placed.total + (reservation.member_count if reservation else 0)
        if not group.placed.total or covered_count >= (view.get_group_size(pod) or 0):
            return
        ttl = UNCREATED_WINDOW
        if pod.owner and pod.owner.kind == "Job" and (failures := cache.failures.by_key.get(pod.group)):
            ttl = _JOB_REPLACEMENT_BACKOFF.get_delay(len(failures) - 1) + _REPLACEMENT_MARGIN
        self._now = now
        self._windows.open_for_replacement(pod.group, now, now + ttl)
        self._put(
            pod.group, add_slot(reservation, pod, node_index, view.get_amounts(pod.signature), now + ttl)
        )

    def _put(self, key: GroupKey | None, reservation: Reservation) -> None:
        if key is None:
            return
        if not len(reservation.node_indexes):
            self._release(key, is_abandoned=False)
            return
        self._window_expiry.cancel(key)
        if reservation.created_amounts is not None:
            if (
                window_end := self._windows.get_end_time(key, reservation.uncreated_count, self._now)
            ) > self._now:
                self._window_expiry.set(key, window_end)
            else:
                reservation = demote_uncreated(reservation)
        if reservation.kind is not ReservationKind.WAITING:
            self._waiting_limits.end_attempt(key)
        if reservation.kind is ReservationKind.STARTING and key in self._boost_expiry:
            reservation = replace(reservation, priority=max(reservation.priority, _BOOSTED_PRIORITY))
        self._table.put(key, reservation)
        self._expiry.set(key, reservation.expires_at)
        self._oversized.pop(key, None)

    def _release(self, key: GroupKey, *, is_abandoned: bool = True) -> None:
        reservation = self._table.by_group.get(key)
        if is_abandoned and key in self._window_expiry:
            self._windows.close_unfilled(key, self._now)
        if (
            reservation
            and reservation.kind is ReservationKind.WAITING
            and reservation.expires_at <= self._now
        ):
            self._waiting_limits.give_up(key, self._now)
        self._waiting_limits.end_attempt(key)
        self._table.remove(key)
        self._expiry.cancel(key)
        self._boost_expiry.cancel(key)
        self._window_expiry.cancel(key)
        self._oversized.pop(key, None)

    def _end_priority_boost(self, key: GroupKey) -> None:
        reservation = self._table.by_group[key]
        priorities = (info.pod.priority for info in self._groups.by_key[key].members.values())
        self._table.put(key, replace(reservation, priority=min(priorities, default=0)))

    def _end_windows(self, namespace: str, expired_key: GroupKey) -> None:
        """End every window of the namespace with this one, so that staggered groups block no longer."""
        open_keys = [
            key for key in self._table.by_group if key.namespace == namespace and key in self._window_expiry
        ]
        for key in (expired_key, *open_keys):
            self._windows.close_unfilled(key, self._now)
            self._window_expiry.cancel(key)
            self._table.put(key, demote_uncreated(self._table.by_group[key]))

    def _remove_group(self, key: GroupKey) -> None:
        self._waiting_limits.remove_group(key, self._now)
        self._release(key)
        self._windows.remove_group(key)

    def _remove_node(self, node_index: int) -> None:
        for key, reservation in list(self._table.by_group.items()):
            if node_index in reservation.node_indexes:
                self._put(key, remove_node(reservation, node_index))

    def _mark_oversized(self, owner_uid: str) -> None:
        for key in self._table.by_group:
            if owner_uid in self._groups.by_key[key].owners:
                self._oversized[key] = None
