"""Reports from the decision log: the latest decisions, and the explanation of one pod's decision."""

from itertools import chain, islice

from extender.cache.cluster_cache import ClusterCache
from extender.cache.pod_info import PodInfo
from extender.cache.reservation_table import ReservationKind
from extender.cache.view import ClusterView
from extender.model.pod import Pod
from extender.reports.rank import build_scored_nodes, describe_claims
from extender.reports.reservations import (
    WAIT_REASONS,
    describe_preemption_obstacle,
    list_blocking_reservations,
    summarize_reservation,
)
from extender.reports.schema import (
    Cause,
    Decision,
    DecisionsReport,
    DecisionSummary,
    Explanation,
    FilterRejection,
    NodeExplanation,
    ResourceUsage,
)
from extender.scheduler.decision_log import DecisionRecord
from extender.scheduler.framework.feasible_nodes import FEASIBLE
from extender.scheduler.framework.node_fit import run_builtin_filters
from extender.scheduler.framework.status import NOT_CANDIDATE
from extender.scheduler.plugins.reservations import RESERVED
from extender.scheduler.queue import QueuedPodInfo
from extender.scheduler.scheduler import Scheduler

# Waiting pods are listed first, but only this many, so that recent placements stay within the limit.
_MAX_PINNED_DECISIONS = 3
_CHOSEN_REASON = "chosen by Stowage"


def build_decisions_report(scheduler: Scheduler, now: float, search: str, limit: int) -> DecisionsReport:
    records, search = scheduler.decision_log.by_uid, search.lower()
    waiting_uids = {queued.info.pod.uid for queued in scheduler.queue.get_waiting()}

    def build_search_text(record: DecisionRecord) -> str:
        outcome = "waiting" if record.pod.uid in waiting_uids else record.node
        return f"{record.pod.namespace}/{record.pod.name} {outcome}".lower()

    matches = [
        record for record in reversed(records.values()) if not search or search in build_search_text(record)
    ]
    pinned = [record for record in matches if record.pod.uid in waiting_uids][:_MAX_PINNED_DECISIONS]
    pinned_uids = {record.pod.uid for record in pinned}
    summaries = (
        DecisionSummary(
            namespace=record.pod.namespace,
            pod=record.pod.name,
            time=record.time,
            node=record.node or None,
            reason=record.status.reason.text if record.status else None,
            is_waiting=record.pod.uid in waiting_uids,
        )
        for record in chain(pinned, (match for match in matches if match.pod.uid not in pinned_uids))
    )
    return DecisionsReport(now, list(islice(summaries, limit)))


def build_explanation(
    scheduler: Scheduler,
    now: float,
    namespace: str,
    name: str,
    *,
    node_name: str | None = None,
    uid: str | None = None,
    bound_node: str | None = None,
    is_observing: bool = False,
) -> Explanation | None:
    """Explain a pod's decision, and its result for `node_name`. Return None if the pod is unknown.

    A caller that has fetched the Pod passes `uid` and `bound_node`, because the cache may lag behind it.
    """
    cache, records = scheduler.cache, scheduler.decision_log.by_uid
    scheduler.expire(now)
    info = cache.pods.by_uid.get(uid) if uid else cache.pods.find(namespace, name)
    record: DecisionRecord | None
    if uid := info.pod.uid if info else uid:
        record = records.get(uid)
    else:
        same_name = (candidate for candidate in reversed(records.values()) if candidate.pod.name == name)
        record = next((candidate for candidate in same_name if candidate.pod.namespace == namespace), None)
    if not (record or info or uid):
        return None
    bound_node = bound_node or (info.pod.node if info else "")
    cause, summary = _classify_outcome(record, info, bound_node, is_observing)
    report = Explanation(f"{namespace}/{name}", now, bound_node or None, cause, summary)
    if info and not bound_node:
        # The queue keeps the status after the decision log has evicted the record.
        if queued := scheduler.queue.by_uid.get(info.pod.uid):
            _add_rejection(report, cache, queued, record)
        if not info.is_assumed:
            _add_group_state(report, cache, info.pod)
    if record:
        report.decision = _summarize_record(record)
        # By default, explain the bound node if it differs from the chosen node.
        if explained_node := node_name or (bound_node if bound_node != record.node else ""):
            report.node_explanation = _explain_node(cache, record, explained_node, now)
    elif node_name:
        report.node_explanation = NodeExplanation(node_name, "unknown", "the pod has no decision record")
    return report


def _add_rejection(
    report: Explanation, cache: ClusterCache, queued: QueuedPodInfo, record: DecisionRecord | None
) -> None:
    status = queued.status
    report.cause, report.is_preemption_vetoed = "refused", queued.is_preemption_veto
    report.summary = f"The pod is unschedulable. Stowage's reason: {status.reason.text}."
    if queued.is_preemption_veto:
        report.summary = (
            "The pod fits no node without preemption, and Stowage vetoed the preemption. "
            f"Stowage's reason: {status.reason.text}."
        )
    report.hint, report.retry_at = status.detail, status.retry_at
    report.blocking_reservations = list_blocking_reservations(
        cache, queued.info.pod, status.reason, record, report.time
    )
    if status.reason == RESERVED:
        # The duration in `status.detail` is from the time of the rejection.
        report.hint = (
            "The only capacity that fits the pod is reserved. Wait until that group is placed or its "
            "reservation ends, add capacity, or give the pod a higher priority."
            if report.blocking_reservations
            else "The reservation that blocked the pod has ended. No action is needed."
        )


def _add_group_state(report: Explanation, cache: ClusterCache, pod: Pod) -> None:
    """Add the reservation of a pending pod's group, and whether its gang preempts."""
    if not (pod.group and pod.placement):
        return
    report.reservation = summarize_reservation(cache, pod.group, report.time)
    view = ClusterView(cache, report.time)
    reservation = view.get_reservation(pod)
    if reservation and reservation.kind is ReservationKind.PREEMPTING:
        # The pod's rejection either precedes the preemption, or only leaves the evictions to other members.
        report.cause, report.is_preemption_vetoed, report.retry_at = "refused", False, None
        report.summary = f"The pod is pending: {WAIT_REASONS[reservation.kind]}."
        report.hint = "No action is needed."
        return
    if reservation and reservation.kind is ReservationKind.WAITING:
        report.notes.append(f"Capacity is reserved as it frees up: {WAIT_REASONS[reservation.kind]}.")
    has_planned_capacity = reservation and reservation.kind is not ReservationKind.WAITING
    is_waiting_gang = pod.placement.is_gang and not (view.get_group(pod).placed.total or has_planned_capacity)
    if is_waiting_gang and (obstacle := describe_preemption_obstacle(view, pod)):
        report.notes.append(f"The gang cannot preempt, because {obstacle}.")


def _classify_outcome(
    record: DecisionRecord | None, info: PodInfo | None, bound_node: str, is_observing: bool
) -> tuple[Cause, str]:
    """Return the explanation's cause and summary."""
    binding = f"The pod is bound to {bound_node}." if bound_node else "The pod is not bound."
    if is_observing:
        return "observing", f"{binding} Stowage is in observe mode, so kube-scheduler selects the node."
    if record is None:
        return "no record", (
            f"{binding} Stowage has no decision record: it has expired, the decision was made before this "
            "replica started or became the leader, or kube-scheduler never called Stowage for this pod."
        )
    if not bound_node:
        return _classify_unbound_outcome(record, info)
    if bound_node == record.node:
        return "chosen", f"{binding} Stowage chose that node."
    node_index = record.node_indexes.get(bound_node)
    if record.shortlist_size > 1 and node_index is not None and record.reason_indexes[node_index] != 0:
        claims = describe_claims(record.pod)
        criteria = f"{f'{claims}, ' if claims else ''}affinity, topology spread or taints"
        return "preferences", (
            f"{binding} Stowage ranked {record.node} first of {record.shortlist_size}, and kube-scheduler's "
            f"own scores ({criteria}) selected the node."
        )
    decision = f"had chosen {record.node}" if record.node else "had rejected every node"
    return "bound elsewhere", (
        f"{binding} Stowage {decision}; the pod was bound later without a decision from this replica."
    )


def _classify_unbound_outcome(record: DecisionRecord, info: PodInfo | None) -> tuple[Cause, str]:
    if not record.node:
        suffix = "" if info else ", and the pod has since terminated"
        return "refused", f"Stowage found no feasible node{suffix}."
    if info is None:
        return "chosen", f"Stowage chose {record.node}, and the pod has since terminated."
    decision = f"chose {record.node}"
    if record.shortlist_size > 1:
        decision = f"ranked {record.node} first of {record.shortlist_size}"
    if info.is_assumed:
        return "binding", f"Stowage {decision}, and kube-scheduler has not bound the pod yet."
    awaited = "a device" if record.pod.claims else "a volume"
    return "not bound", f"Stowage {decision}, but no binding followed. The pod may be waiting for {awaited}."


def _summarize_record(record: DecisionRecord) -> Decision:
    details = record.best
    top_nodes = []
    if details:
        names_by_index = {node_index: name for name, node_index in record.node_indexes.items()}
        names = [names_by_index.get(index, "(a new node)") for index in details.node_indexes.tolist()]
        top_nodes = list(build_scored_nodes(details, names))
    non_candidate_count = max(len(record.node_indexes) - record.candidate_count, 0)
    rejected_counts = [non_candidate_count, *record.rejected_counts[1:]]
    return Decision(
        time=record.time,
        node_count=record.candidate_count + non_candidate_count,
        rejections=[
            FilterRejection(reason.rule, reason.text, count)
            for reason, count in zip(record.reasons, rejected_counts, strict=True)
            if count
        ],
        feasible_count=record.candidate_count - sum(record.rejected_counts),
        chosen=record.node or None,
        shortlist_size=record.shortlist_size,
        domain=record.domain or None,
        expected_usage=ResourceUsage(*details.expected_usage[:, 0].tolist()) if details else None,
        by_requests=bool(details and details.by_requests),
        top_nodes=top_nodes,
    )


def _explain_node(cache: ClusterCache, record: DecisionRecord, name: str, now: float) -> NodeExplanation:
    if (node_index := record.node_indexes.get(name)) is None:
        if name == record.node:
            return NodeExplanation(name, "chosen", _CHOSEN_REASON)
        return NodeExplanation(
            name, "unknown", "no node of that name was in the cache at decision time; see `stowage nodes`"
        )
    reason_index = int(record.reason_indexes[node_index])
    if reason_index != FEASIBLE and record.reasons[reason_index] == NOT_CANDIDATE:
        suffix = _describe_builtin_rejection(ClusterView(cache, now), record.pod, name)
        return NodeExplanation(name, "removed", NOT_CANDIDATE.text + suffix)
    if reason_index != FEASIBLE or record.priority is None or record.best is None:
        return NodeExplanation(name, "removed", record.reasons[reason_index].text)
    priority = float(record.priority[node_index])
    chosen_priority = float(record.priority[record.best.node_indexes[0]])
    if name == record.node:
        return NodeExplanation(name, "chosen", _CHOSEN_REASON, priority)
    if priority == chosen_priority:
        reason = f"passed every filter and had the same priority as {record.node}, which won the tie-break"
    elif priority < chosen_priority:
        reason = (
            f"passed every filter, but its priority was {priority:.4g} "
            f"against {chosen_priority:.4g} for {record.node}"
        )
    elif record.shortlist_size == 1:
        # With one node returned, only the threshold ratio outranks the priority and records no reason.
        reason = f"had the higher priority, but every feasible node was overloaded, and {record.node} least"
    else:
        reason = (
            f"had the higher priority, but {record.node} ranked first on affinity, spread or taints, "
            "or as the least overloaded node"
        )
    if record.shortlist_size > 1 and (claims := describe_claims(record.pod)):
        reason += f"; Stowage returned both to kube-scheduler, because the pod has {claims}"
    return NodeExplanation(name, "candidate", reason, priority)


def _describe_builtin_rejection(view: ClusterView, pod: Pod, node_name: str) -> str:
    """kube-scheduler does not report which of its filters rejected a node, so rerun the modelled ones."""
    if (node_index := view.nodes.indexes.get(node_name)) is None:
        return ""
    reasons = [reason for reason, mask in run_builtin_filters(view, pod).items() if not mask[node_index]]
    return f" (currently: {reasons[0]})" if reasons else ""
