"""The pods that Stowage rejected, and when to requeue each one in kube-scheduler.

kube-scheduler retries on some cluster events, but not when time passes or a reservation ends. After any
change, this queue runs the required filters on each rejected pod, and requeues those that would now pass.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from extender.cache.cluster_cache import ClusterCache
from extender.cache.pod_info import PodInfo
from extender.cache.view import ClusterView
from extender.model.api_writes import ApiWrite, ConditionPatch, ConditionReason, Event, EventReason
from extender.model.pod import Pod
from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.node_fit import estimate_feasible_nodes
from extender.scheduler.framework.status import EventType, Unschedulable
from extender.scheduler.pipeline import run_required_filters
from extender.scheduler.reservations.manager import ReservationManager
from extender.util.backoff import ExponentialBackoff
from extender.util.deadline_queue import DeadlineQueue

# kube-scheduler applies constraints that Stowage cannot see, so a requeued pod can be rejected again.
_REQUEUE_BACKOFF = ExponentialBackoff(1.0, 120.0)
_MAX_GANGS_RECHECKED_AHEAD = 8


@dataclass(slots=True)
class QueuedPodInfo:
    info: PodInfo
    status: Unschedulable
    cache_version: int  # at the last check
    is_preemption_veto: bool = False  # the status is from a /preempt call
    vetoed_node: str = ""  # one candidate of that call; empty once the pod has been requeued
    requeue_count: int = 0
    backoff_until: float = 0.0

    @property
    def sort_key(self) -> tuple[float, ...]:
        return _get_sort_key(self.info)


class UnschedulableQueue:
    def __init__(
        self, cache: ClusterCache, reservations: ReservationManager, pending_writes: list[ApiWrite]
    ) -> None:
        self._cache = cache
        self._reservations = reservations
        self._pending_writes = pending_writes
        self.by_uid: dict[str, QueuedPodInfo] = {}
        self._gang_members: dict[str, QueuedPodInfo] = {}  # those that wait for capacity for a whole gang
        self._retry_deadlines: DeadlineQueue[str] = DeadlineQueue()
        self._recheck_round: deque[list[QueuedPodInfo]] = deque()

    def add(self, info: PodInfo, status: Unschedulable, *, vetoed_node: str | None = None) -> None:
        """`vetoed_node` is any candidate of the /preempt call that rejected the pod."""
        pod, reason = info.pod, status.reason
        previous = self.by_uid.get(pod.uid)
        self.remove(pod.uid)
        queued = self.by_uid[pod.uid] = QueuedPodInfo(
            info, status, self._cache.version, vetoed_node is not None, vetoed_node or ""
        )
        if previous and previous.status.reason == reason:
            queued.requeue_count, queued.backoff_until = previous.requeue_count, previous.backoff_until
        else:
            self._report_rejection(info, status)
        if reason.waits_for_gang_capacity:
            self._gang_members[pod.uid] = queued
        if status.retry_at is not None:
            self._retry_deadlines.set(pod.uid, status.retry_at)

    def remove(self, uid: str) -> None:
        if self.by_uid.pop(uid, None):
            self._gang_members.pop(uid, None)
            self._retry_deadlines.cancel(uid)

    def get_waiting(self) -> list[QueuedPodInfo]:
        return list(filter(self._is_waiting, list(self.by_uid.values())))

    def requeue_pod(
        self,
        info: PodInfo,
        cause: str,
        now: float,
        nominated_node: str = "",
        *,
        clears_nomination: bool = False,
    ) -> None:
        """Patch the pod's Placement condition, which makes kube-scheduler retry it."""
        # The timestamp makes the patch differ from the last one. An identical patch has no effect.
        message = f"{cause} (at {now:.3f})"
        self._pending_writes.append(
            ConditionPatch(
                info.pod,
                ConditionReason.REQUEUED,
                message,
                info.first_attempt,
                nominated_node,
                clears_nomination,
            )
        )

    def requeue_vetoed_pods(self, infos: Iterable[PodInfo], cause: str, now: float) -> None:
        """Requeue those that only a /preempt call rejected. One cleared nomination requeues them all."""
        entries = (self.by_uid.get(info.pod.uid) for info in infos)
        vetoed = [
            queued
            for queued in entries
            if queued
            and queued.vetoed_node
            and not _is_nominated(queued.info.pod)
            and self._is_waiting(queued)
        ]
        if vetoed:
            first = min(vetoed, key=lambda queued: queued.sort_key)
            self.requeue_pod(first.info, cause, now, first.vetoed_node, clears_nomination=True)
        for queued in vetoed:
            queued.vetoed_node = ""

    def requeue_expired(self, now: float) -> None:
        cause = "requeued: the delay elapsed"
        expired = [self.by_uid[uid] for uid in self._retry_deadlines.pop_expired(now)]
        for queued in filter(self._is_waiting, expired):
            queued.cache_version = self._cache.version  # so that a recheck does not requeue it again
            self.requeue_pod(queued.info, cause, now)
        self.requeue_vetoed_pods((queued.info for queued in expired), cause, now)

    def start_recheck_round(self, now: float) -> None:
        """Schedule a recheck of every pod last checked against an older cache, unless a round is running."""
        if not self._recheck_round:
            self._recheck_round.extend(self._group_outdated(list(self.by_uid.values()), now))

    def recheck_next(self, now: float) -> bool:
        """Recheck one equivalence class. Return False if the round has ended."""
        if not self._recheck_round:
            return False
        self._recheck_pods(self._recheck_round.popleft(), now)
        return True

    def recheck_gangs_ahead_of(self, info: PodInfo, now: float) -> None:
        """Give freed capacity to the gangs ahead of this pod's, whichever kube-scheduler tries first."""
        sort_key, group = _get_sort_key(info), info.pod.group
        first_members = {queued.info.pod.group: queued for queued in reversed(self._gang_members.values())}
        if group in first_members:
            sort_key = min(sort_key, first_members.pop(group).sort_key)
        ahead = [queued for queued in first_members.values() if queued.sort_key < sort_key]
        for equivalent_pods in self._group_outdated(ahead, now)[:_MAX_GANGS_RECHECKED_AHEAD]:
            self._recheck_pods(equivalent_pods, now)

    def _report_rejection(self, info: PodInfo, status: Unschedulable) -> None:
        pod, reason = info.pod, status.reason
        if reason.event_type is not EventType.NONE:
            is_warning = reason.event_type is EventType.WARNING
            self._pending_writes.append(Event(pod, EventReason.WAITING, status.detail, is_warning))
        if reason.persists_first_attempt and not (pod.pending and pod.pending.placement_condition):
            patch = ConditionPatch(pod, ConditionReason.LOCALITY_DELAY, reason.text, info.first_attempt)
            self._pending_writes.append(patch)

    def _is_waiting(self, queued: QueuedPodInfo) -> bool:
        """As a side effect, remove the pod from the queue if it is bound, terminating or deleted."""
        pod = queued.info.pod
        if self._cache.pods.by_uid.get(pod.uid) is not queued.info or pod.node or pod.terminating:
            self.remove(pod.uid)
        return pod.uid in self.by_uid and not queued.info.is_assumed

    def _group_outdated(self, pods: list[QueuedPodInfo], now: float) -> list[list[QueuedPodInfo]]:
        """Return the pods that need a recheck, as equivalence classes in queue order."""
        version = self._cache.version
        outdated = [
            queued for queued in pods if queued.cache_version != version and queued.backoff_until <= now
        ]
        classes: dict[object, list[QueuedPodInfo]] = {}
        for queued in sorted(filter(self._is_waiting, outdated), key=lambda queued: queued.sort_key):
            classes.setdefault(_get_equivalence_key(queued.info.pod), []).append(queued)
        return list(classes.values())

    def _recheck_pods(self, equivalent_pods: list[QueuedPodInfo], now: float) -> None:
        waiting = [
            queued
            for queued in equivalent_pods
            if self.by_uid.get(queued.info.pod.uid) is queued and self._is_waiting(queued)
        ]
        if not waiting:
            return
        view, info = ClusterView(self._cache, now), waiting[0].info
        state = CycleState(
            view, info.pod, estimate_feasible_nodes(view, info.pod), first_attempt=info.first_attempt
        )
        is_schedulable = run_required_filters(state)
        if is_schedulable and state.plan:
            self._reservations.on_member_requeued(info.pod, state.plan, now)
        for queued in waiting:
            queued.cache_version = self._cache.version
            if is_schedulable:
                queued.backoff_until = now + _REQUEUE_BACKOFF.get_delay(queued.requeue_count)
                queued.requeue_count += 1
                self.requeue_pod(queued.info, "requeued: a node became feasible", now)


def _is_nominated(pod: Pod) -> bool:
    return bool(pod.pending and pod.pending.nominated_node)


def _get_sort_key(info: PodInfo) -> tuple[float, ...]:
    """Order by priority, then by age."""
    return -info.pod.priority, info.pod.created_at, info.first_attempt


def _get_equivalence_key(pod: Pod) -> object:
    """Return a key that is equal for pods that get the same result from the required filters."""
    group = pod.group if pod.group and not pod.group.is_single_pod else None
    delay_key = pod.uid if pod.placement and pod.placement.widen_after else None
    return pod.namespace, group, pod.placement, pod.signature, pod.priority, delay_key
