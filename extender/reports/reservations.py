"""Summaries of reservations, and what they mean for a pending pod."""

import heapq

import numpy as np

from extender.cache.cluster_cache import ClusterCache
from extender.cache.reservation_table import ReservationKind
from extender.cache.view import ClusterView
from extender.model.owner import GroupKey
from extender.model.pod import Pod
from extender.reports.schema import ReservationSummary
from extender.scheduler.decision_log import DecisionRecord
from extender.scheduler.framework.status import Reason
from extender.scheduler.plugins.reservations import RESERVED

_MAX_BLOCKING_RESERVATIONS = 5
_MILLICORES_PER_CORE = 1000

# What a gang with a reservation of this kind waits for.
WAIT_REASONS = frozendict(
    {
        ReservationKind.PREEMPTING: "the gang is preempting, and waits for its victims to terminate",
        ReservationKind.WAITING: "the gang waits for running pods on its reserved nodes to finish",
    }
)


def summarize_reservation(cache: ClusterCache, key: GroupKey, now: float) -> ReservationSummary | None:
    if (reservation := cache.reservations.by_group.get(key)) is None:
        return None
    return ReservationSummary(
        pod_count=reservation.member_count,
        nodes=sorted(map(cache.nodes.get_name, reservation.node_indexes.tolist())),
        is_required=reservation.is_required,
        ttl_seconds=round(reservation.expires_at - now, 1),
        kind=reservation.kind.value,
        namespace=key.namespace,
        group=str(key),
        resources={
            resource: sum(amounts.tolist()) / (_MILLICORES_PER_CORE if resource == "cpu" else 1)
            for resource, amounts in sorted(reservation.amounts.items())
            if resource != "pods"
        },
        uncreated_count=reservation.uncreated_count,
        priority=reservation.priority,
        blocks_equal_priority=reservation.blocks_equal_priority,
        expires_at=reservation.expires_at,
    )


def list_blocking_reservations(
    cache: ClusterCache, pod: Pod, reason: Reason, record: DecisionRecord | None, now: float
) -> list[ReservationSummary]:
    """Return other groups' reservations on the nodes that `reason` rejected, the last to expire first."""
    if not (reason == RESERVED or reason.waits_for_gang_capacity):
        return []
    if record and record.node_indexes is cache.nodes.index_snapshot and reason in record.reasons:
        # A gang also lacks the nodes that were rejected as reserved before its own filter ran.
        reason_indexes = [index for index, other in enumerate(record.reasons) if other in (reason, RESERVED)]
        node_mask = np.isin(record.reason_indexes, reason_indexes)
    else:
        node_mask = cache.nodes.labels.get_eligible_mask(pod.constraints)
    expiry_times = {
        key: reservation.expires_at
        for key, reservation in cache.reservations.by_group.items()
        if key != pod.group
        and reservation.blocks_priority(pod.priority)
        and node_mask[reservation.node_indexes].any()
    }
    keys = heapq.nlargest(_MAX_BLOCKING_RESERVATIONS, expiry_times, key=expiry_times.__getitem__)
    return [summary for key in keys if (summary := summarize_reservation(cache, key, now))]


def describe_preemption_obstacle(view: ClusterView, pod: Pod) -> str:
    """Return why the pod's gang, which has not started, cannot preempt; "" if no simple cause is known."""
    members = [info.pod for info in view.get_group(pod).members.values()] or [pod]
    if not all(member.pending.can_preempt for member in members if member.pending):
        return "a member has preemptionPolicy: Never"
    if not view.has_lower_priority_pods(min(members, key=lambda member: member.priority)):
        return "no pod has a lower priority"
    if pod.signature.device_claims:
        return "kube-scheduler does not preempt pods to free DRA devices"
    return ""
