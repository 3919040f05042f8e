"""Handles kube-scheduler's calls, and records each result in the cache."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from extender.cache.cluster_cache import ClusterCache
from extender.cache.groups import Group
from extender.cache.node_table import UNKNOWN_NODE
from extender.cache.pod_info import PodInfo
from extender.cache.reservation_table import Reservation, ReservationKind
from extender.cache.view import ClusterView
from extender.model.api_writes import ApiWrite, build_domain_patch
from extender.model.owner import GroupKey
from extender.model.pod import Pod
from extender.scheduler.annotation_warnings import IgnoredAnnotationDetector, build_unmatched_location_event
from extender.scheduler.decision_log import DecisionLog, DecisionRecord, build_record
from extender.scheduler.framework.cycle_state import CycleMode, CycleState
from extender.scheduler.framework.gang_plan import GangPlan
from extender.scheduler.framework.node_fit import estimate_feasible_nodes
from extender.scheduler.gang.capacity import get_size_key
from extender.scheduler.gang.victims import Victims
from extender.scheduler.gang_preemption import GangPreemption
from extender.scheduler.pipeline import run_pipeline, run_required_filters
from extender.scheduler.preemption import PreemptionFilter, remove_multi_node_candidates
from extender.scheduler.queue import UnschedulableQueue
from extender.scheduler.reservations.manager import ReservationManager
from extender.scheduler.waiting_gangs import WaitingGangs
from extender.util.arrays import Ints, Mask

# kube-scheduler calls /preempt within this time of the same attempt's filter call.
_MAX_ATTEMPT_SECONDS = 0.9
# Waiting gangs that get their reservation before the first call after a restart. Ticks handle the others.
_MAX_GANGS_RESTORED = 32


@dataclass(slots=True)
class ScheduleResult:
    node_names: list[str]  # best first; empty if the pod is unschedulable
    record: DecisionRecord


class Scheduler:
    def __init__(self, cache: ClusterCache) -> None:
        self.cache = cache
        self.pending_writes: list[ApiWrite] = []  # the caller sends and clears them
        self.decision_log = DecisionLog()
        self.reservations = ReservationManager(cache, self._replan_group)
        self.queue = UnschedulableQueue(cache, self.reservations, self.pending_writes)
        self._scheduler_names = set(cache.settings.scheduler_names)  # and those of the schedulers that call
        self._gang_preemption = GangPreemption(cache, self.reservations)
        self._preemption = PreemptionFilter(cache, self._gang_preemption)
        self._waiting_gangs = WaitingGangs(
            cache, self.reservations, self._gang_preemption, self.queue, self._scheduler_names
        )
        self._is_active = False  # it leads, or kube-scheduler has called since it stopped leading
        self._ignored_annotations = IgnoredAnnotationDetector(
            cache, self._scheduler_names, self.pending_writes
        )
        cache.events.pod_removed.append(self.decision_log.remove_if_large)

    def schedule(
        self, pod: Pod, node_names: Sequence[str], now: float, *, shortlist: bool = True
    ) -> ScheduleResult:
        """Rank the candidate nodes, and assume the pod on the best one."""
        info, state = self._start_cycle(pod, node_names, now, CycleMode.SCHEDULE)
        ranking = run_pipeline(state, shortlist=shortlist)
        ranked_names = self._get_node_names(ranking.node_indexes, node_names) if ranking else []
        record = build_record(state, ranking, ranked_names[0] if ranked_names else "")
        if info:
            if pod.uid not in self.decision_log.by_uid and (event := build_unmatched_location_event(state)):
                self.pending_writes.append(event)
            self.decision_log.add(record)
            if ranking:
                self._assume_pod(info, state, ranked_names[0], int(ranking.node_indexes[0]))
            else:
                had_reservation = info.pod.group in self.cache.reservations.by_group
                self.reservations.on_member_rejected(info.pod, state.plan)
                if status := state.feasible.status:
                    self.queue.add(info, status)
                    self._waiting_gangs.watch_pod(info.pod, now)
                    if had_reservation:
                        self._waiting_gangs.resume_waiting(info.pod, now)
        return ScheduleResult(ranked_names, record)

    def filter_preemption_candidates(
        self, pod: Pod, candidates: Mapping[str, Victims], now: float
    ) -> dict[str, Victims]:
        """Return the nodes that would be feasible after their victims were evicted, with those victims."""
        candidates = remove_multi_node_candidates(self.cache, candidates)
        victim_uids = [*victims.uids for victims in candidates.values()]
        info, state = self._start_cycle(pod, list(candidates), now, CycleMode.PREEMPTION, victim_uids)
        filtered_mask = self._get_filtered_nodes(pod, now)
        accepted = self._preemption.filter_candidates(state, candidates, filtered_mask)
        queued = self.queue.by_uid.get(pod.uid)
        # The reason from a filter call takes precedence.
        if info and (status := state.feasible.status) and (queued is None or queued.is_preemption_veto):
            self.decision_log.add(build_record(state, None, ""))
            self.queue.add(info, status, vetoed_node=next(iter(candidates), ""))
        elif info and accepted:
            self._waiting_gangs.on_member_preempting(state.view, info.pod)
        elif queued and not filtered_mask.any():
            queued.vetoed_node = next(iter(candidates), "")
        return accepted

    def expire(self, now: float) -> None:
        self.reservations.expire(now)
        self.cache.expire(now)

    def tick(self, now: float) -> None:
        """Call this several times a second, then `queue.recheck_next` within a CPU budget."""
        self.expire(now)
        self.reservations.resize_oversized(now)
        if self._is_active:
            self._waiting_gangs.check_due_gangs(now)
        self._ignored_annotations.emit_due_warnings(now)
        self.queue.requeue_expired(now)
        self.queue.start_recheck_round(now)

    def on_started_leading(self, now: float) -> None:
        """Restore assumed pods and reservations from the pods' status, and requeue every rejected pod."""
        cache = self.cache
        for key, group in cache.groups.by_key.items():
            for info in list(group.members.values()):
                cache.assumed.restore_pod(info, now)
            self.reservations.restore_group(key, now)
        for key, group in cache.groups.by_key.items():
            if group.nominated_nodes and not group.placed.total and key not in cache.reservations.by_group:
                pod = _get_largest_member(group)
                if pod.placement and pod.placement.is_gang:
                    nominated_mask = cache.nodes.build_mask(list(group.nominated_nodes))
                    self._gang_preemption.restore_plan(ClusterView(cache, now), pod, nominated_mask)
        self._is_active = True
        self._waiting_gangs.check_due_gangs(now, _MAX_GANGS_RESTORED)
        for info in cache.pods.by_uid.values():
            pending = info.pod.pending
            was_attempted = pending and pending.scheduled_condition and not pending.gated
            if was_attempted and info.pod.scheduler in self._scheduler_names and not info.first_attempt:
                self.queue.requeue_pod(info, "Stowage started leading", now)

    def on_stopped_leading(self, now: float) -> None:
        """Discard the state that another leader's decisions would invalidate."""
        self._is_active = False
        self.cache.assumed.forget_all(now)
        self.reservations.release_all()
        for uid in list(self.queue.by_uid):
            self.queue.remove(uid)

    def _start_cycle(
        self,
        pod: Pod,
        node_names: Sequence[str],
        now: float,
        mode: CycleMode,
        victim_uids: Sequence[str] = (),
    ) -> tuple[PodInfo | None, CycleState]:
        cache = self.cache
        self.expire(now)
        self._is_active = True
        self._scheduler_names.add(pod.scheduler)
        pod = cache.owners.resolve_workload(pod)
        if info := cache.assumed.register_pod(pod, now):
            pod = info.pod
            if (
                pod.group
                and pod.group.is_colocated
                and _is_unplanned(cache.reservations.by_group.get(pod.group))
            ):
                self.queue.recheck_gangs_ahead_of(info, now)
        candidate_mask, first_attempt = (
            cache.nodes.build_mask(node_names),
            info.first_attempt if info else now,
        )
        previous_reason = queued.status.reason if (queued := self.queue.by_uid.get(pod.uid)) else None
        view = ClusterView(cache, now)
        return info, CycleState(view, pod, candidate_mask, mode, first_attempt, victim_uids, previous_reason)

    def _get_filtered_nodes(self, pod: Pod, now: float) -> Mask:
        """Return the candidates of this attempt's filter call. There was none if no node fitted the pod."""
        record, queued = self.decision_log.by_uid.get(pod.uid), self.queue.by_uid.get(pod.uid)
        nodes = self.cache.nodes
        is_current = (
            record and queued and not queued.is_preemption_veto and now - record.time < _MAX_ATTEMPT_SECONDS
        )
        if record and is_current and record.node_indexes is nodes.index_snapshot:
            return record.reason_indexes > 0
        return np.zeros(nodes.size, np.bool_)

    def _assume_pod(self, info: PodInfo, state: CycleState, node_name: str, node_index: int) -> None:
        pod, plan = info.pod, state.plan
        self.queue.remove(pod.uid)
        self.cache.assumed.assume_pod(info, node_name, state.now)
        if plan and not pod.terminating:
            self.reservations.on_member_assumed(pod, plan, node_index, state.now)
            if plan.new_domain:
                self.pending_writes.append(
                    build_domain_patch(pod, plan.new_domain, node_name, info.first_attempt)
                )

    def _replan_group(self, key: GroupKey, now: float) -> tuple[Pod, GangPlan] | None:
        view, group = ClusterView(self.cache, now), self.cache.groups.by_key[key]
        pod = _get_largest_member(group)
        if 0 < group.placed.total < (view.get_group_size(pod) or len(group.members)):
            state = CycleState(view, pod, estimate_feasible_nodes(view, pod), CycleMode.REPLAN)
            if run_required_filters(state) and state.plan:
                return pod, state.plan
        return None

    def _get_node_names(self, node_indexes: Ints, candidates: Sequence[str]) -> list[str]:
        names: list[str] = []
        for node_index in node_indexes.tolist():
            if node_index == UNKNOWN_NODE:
                unknown = self._sort_unknown_nodes(candidates)
                names += unknown if len(node_indexes) > 1 else unknown[:1]
            else:
                names.append(self.cache.nodes.get_name(node_index))
        return names

    def _sort_unknown_nodes(self, candidates: Sequence[str]) -> list[str]:
        unknown = {*candidates}.difference(self.cache.nodes.indexes)
        return sorted(unknown, key=lambda name: (self.cache.count_pods_on(name), name))


def _get_largest_member(group: Group) -> Pod:
    """Prefer an unplaced member, whose index the plan is made for."""
    return max(
        (info.pod for info in group.members.values()),
        key=lambda pod: (get_size_key(pod.signature), not pod.node),
    )


def _is_unplanned(reservation: Reservation | None) -> bool:
    return reservation is None or reservation.kind is ReservationKind.WAITING
