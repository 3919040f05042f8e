"""Keeps gangs that do not fit from starving: reserves capacity as it frees up, and prompts preemption.

It works from the watch, because kube-scheduler does not call for a pod that fits no node.
"""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from extender.cache.cluster_cache import ClusterCache
from extender.cache.pod_info import PodInfo, PodState
from extender.cache.reservation_table import ReservationKind
from extender.cache.view import ClusterView
from extender.model.owner import GroupKey
from extender.model.pod import Pod
from extender.scheduler.framework.cycle_state import CycleMode, CycleState
from extender.scheduler.framework.gang_plan import GangPlan
from extender.scheduler.gang.capacity import GangCapacity, compute_fit_counts, get_size_key
from extender.scheduler.gang.draining import iterate_drain_candidates
from extender.scheduler.gang_preemption import GangPreemption, find_unrequested_nodes, plan_preemption
from extender.scheduler.pipeline import run_required_filters
from extender.scheduler.plugins.annotations import validate_annotations
from extender.scheduler.queue import UnschedulableQueue
from extender.scheduler.reservations.manager import ReservationManager
from extender.util.backoff import ExponentialBackoff
from extender.util.deadline_queue import DeadlineQueue

_RESERVED_CHECK_INTERVAL = 1.0
_UNRESERVED_CHECK_INTERVAL = 5.0
_MAX_CHECKS_PER_TICK = 2
_PREEMPTION_PROMPT_BACKOFF = ExponentialBackoff(3.0, 120.0)
_CAN_PREEMPT = "requeued: the gang can preempt"


@dataclass(slots=True)
class _WaitingGang:
    prompt_at: float  # when to next check that a possible preemption is under way
    prompt_count: int = 0


class WaitingGangs:
    def __init__(
        self,
        cache: ClusterCache,
        reservations: ReservationManager,
        preemption: GangPreemption,
        queue: UnschedulableQueue,
        scheduler_names: set[str],
    ) -> None:
        self._cache = cache
        self._reservations = reservations
        self._preemption = preemption
        self._queue = queue
        self._scheduler_names = scheduler_names
        self._gangs: dict[GroupKey, _WaitingGang] = {}
        self._checks: DeadlineQueue[GroupKey] = DeadlineQueue()
        cache.events.pod_updated.append(self._on_pod_updated)
        cache.events.group_removed.append(self._remove_gang)

    def watch_pod(self, pod: Pod, now: float) -> None:
        """Check the pod's gang soon, if it is an unbound member."""
        if pod.group and pod.pending and pod.placement and pod.placement.is_gang:
            if pod.group not in self._gangs:
                self._gangs[pod.group] = _WaitingGang(now + _PREEMPTION_PROMPT_BACKOFF.get_delay(0))
            if pod.group not in self._checks or pod.group not in self._cache.reservations.by_group:
                self._checks.set_if_earlier(pod.group, now)

    def resume_waiting(self, pod: Pod, now: float) -> None:
        """Reserve again at once for a gang that failed to start, before another pod takes its capacity."""
        if pod.group and pod.group in self._gangs and pod.group not in self._cache.reservations.by_group:
            self._check_gang(pod.group, now)

    def on_member_preempting(self, view: ClusterView, pod: Pod) -> None:
        """Requeue the members that were vetoed earlier, so that all victims terminate concurrently."""
        if self._preemption.has_unrequested_nodes(view, pod):
            others = (info for info in view.get_group(pod).members.values() if info.pod.uid != pod.uid)
            self._queue.requeue_vetoed_pods(others, _CAN_PREEMPT, view.now)

    def check_due_gangs(self, now: float, max_count: int | None = _MAX_CHECKS_PER_TICK) -> None:
        for key in list(islice(self._checks.pop_expired(now), max_count)):
            self._check_gang(key, now)

    def _on_pod_updated(self, previous: Pod | None, pod: Pod, now: float) -> None:
        # Later failed attempts change only the condition's message.
        if not (previous and previous.group == pod.group and _was_attempted(previous)):
            self.watch_pod(self._cache.owners.resolve_workload(pod), now)

    def _remove_gang(self, key: GroupKey) -> None:
        self._gangs.pop(key, None)
        self._checks.cancel(key)

    def _check_gang(self, key: GroupKey, now: float) -> None:
        group = self._cache.groups.by_key.get(key)
        pending = [info for info in group.members.values() if info.state is PodState.PENDING] if group else []
        if not pending:
            self._reservations.release_kind(key, ReservationKind.WAITING)
            self._remove_gang(key)
            return
        # Set first, so that an exception does not end the checks.
        self._checks.set(key, now + _UNRESERVED_CHECK_INTERVAL)
        view = ClusterView(self._cache, now)
        info = max(pending, key=lambda info: get_size_key(info.pod.signature))
        if not self._is_waiting(view, info.pod, pending):
            self._reservations.release_kind(key, ReservationKind.WAITING)
            return
        reservation = view.get_reservation(info.pod)
        if reservation is None or reservation.kind is ReservationKind.WAITING:
            self._update_reservation(view, key, info, max(member.pod.created_at for member in pending))
        if key in view.reservations:
            self._checks.set(key, now + _RESERVED_CHECK_INTERVAL)
        if now >= (gang := self._gangs[key]).prompt_at:
            # Evictions that kube-scheduler dropped must be requested again before the reservation expires.
            is_preempting = reservation is not None and reservation.kind is ReservationKind.PREEMPTING
            gang.prompt_count = 0 if is_preempting else gang.prompt_count + 1
            gang.prompt_at = now + _PREEMPTION_PROMPT_BACKOFF.get_delay(gang.prompt_count)
            self._prompt_preemption(view, info.pod, pending)

    def _is_waiting(self, view: ClusterView, pod: Pod, pending: list[PodInfo]) -> bool:
        """Return whether all the gang's pods exist, so a ResourceQuota bounds them, and one was tried."""
        size, group = view.get_group_size(pod), view.get_group(pod)
        return bool(
            pod.scheduler in self._scheduler_names
            and pod.placement
            and pod.placement.is_gang
            and size
            and group.placed.total + group.pending_signatures.total() >= size
            and any(info.first_attempt or _was_attempted(info.pod) for info in pending)
            and not validate_annotations(CycleState(view, pod, view.nodes.present))
        )

    def _update_reservation(
        self, view: ClusterView, key: GroupKey, info: PodInfo, waiting_since: float
    ) -> None:
        plan = None
        if view.settings.groups.reserve_after and view.now >= self._reservations.get_waiting_backoff_end(key):
            plan = _plan_after_draining(view, info)
        is_blocking = any(queued.info.pod.group != key for queued in self._queue.by_uid.values())
        self._reservations.on_gang_waiting(view, info.pod, plan, waiting_since, is_blocking=is_blocking)

    def _prompt_preemption(self, view: ClusterView, pod: Pod, pending: list[PodInfo]) -> None:
        """Make kube-scheduler call /preempt for a gang that could preempt.

        It calls only if some node fits no member without preemption. Where every node with victims still has
        a free slot, nominating members there makes those nodes full for the others.
        """
        members = [
            info
            for info in pending
            if info.pod.signature == pod.signature and (info.first_attempt or _was_attempted(info.pod))
        ]
        if not members or view.get_group(pod).placed.total or not view.has_lower_priority_pods(pod):
            return
        plan = self._preemption.get_current_plan(view, pod)
        if plan is None and not self._preemption.is_backing_off(view, pod):
            plan = plan_preemption(view, pod, view.nodes.labels.get_eligible_mask(pod.constraints), {})
        if plan is None or not (node_indexes := find_unrequested_nodes(view, plan)):
            return
        amounts = view.get_amounts(pod.signature)
        free_counts = compute_fit_counts(
            {name: view.get_free(name)[node_indexes] for name, _ in amounts}, amounts
        )
        node_names = map(
            view.nodes.get_name, np.repeat(node_indexes, np.minimum(free_counts, len(members))).tolist()
        )
        members.sort(key=lambda info: not (info.pod.pending and info.pod.pending.nominated_node))
        # The last member stays unnominated and is requeued last, so that it sees every nomination.
        for info, node_name in zip(members[:-1], node_names, strict=False):
            self._queue.requeue_pod(info, "nominated so that the gang can preempt", view.now, node_name)
        last = members[-1]
        # A member is not queued if its last call failed, or went to an earlier leader.
        queued = self._queue.by_uid.get(last.pod.uid)
        if queued is None or queued.is_preemption_veto or queued.vetoed_node:
            node_name = view.nodes.get_name(node_indexes[0])
            self._queue.requeue_pod(last, _CAN_PREEMPT, view.now, node_name, clears_nomination=True)
        else:
            self._queue.requeue_pod(last, _CAN_PREEMPT, view.now)


def _plan_after_draining(view: ClusterView, info: PodInfo) -> GangPlan | None:
    pod = info.pod
    eligible_mask = view.nodes.labels.get_eligible_mask(pod.constraints)
    state = CycleState(view, pod, eligible_mask, CycleMode.RESERVE, info.first_attempt)
    run_required_filters(state)  # for `allowed_mask`
    capacity = GangCapacity(state, relaxed=True)
    if capacity.uncreated_count:
        return None
    for node_mask in iterate_drain_candidates(state, capacity):
        ending_uids = [
            other.pod.uid
            for node_index in np.flatnonzero(node_mask).tolist()
            for other in view.get_pods_on_node(node_index)
            if not other.pod.is_permanent and other.pod.group != pod.group
        ]
        drained = CycleState(view, pod, node_mask, CycleMode.RESERVE, info.first_attempt, ending_uids)
        if run_required_filters(drained) and drained.plan:
            return drained.plan
    return None


def _was_attempted(pod: Pod) -> bool:
    return bool(pod.pending and pod.pending.scheduled_condition and not pod.pending.gated)
