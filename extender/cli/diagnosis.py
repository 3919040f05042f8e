"""Diagnoses a pod from the Pod, its Events and the lease, when the decision record is missing or stale.

The message of the PodScheduled condition is the only record of kube-scheduler's last attempt. This module
matches kube-scheduler's own text in it, and `REJECTION_PREFIX`. It must not match any other text that
Stowage writes, which can differ between the versions of the command and the extender.
"""

import re
from dataclasses import dataclass

from msgspec.structs import replace

from extender.kube.discovery import NotInstalledError, NotRunningError, get_scheduler_name
from extender.kube.pod_diagnostics import PodDiagnostics
from extender.model.api_writes import REJECTION_PREFIX, EventReason
from extender.model.owner import has_placement_annotations
from extender.model.placement_spec import parse_placement_spec
from extender.reports.schema import Cause, Explanation, NodeExplanation, PodEvent
from extender.util.errors import StowageError

_MAX_EVENTS = 5
_SCHEDULING_EVENT_REASONS = frozenset({"Scheduled", "FailedScheduling", *EventReason})
_CAUSES_WITHOUT_DECISION: tuple[Cause, ...] = ("no record", "not asked", "observing")
# The extender's notes on a gang's reservation and preemption apply only if capacity is the cause.
_CAUSES_WITH_GROUP_NOTES: tuple[Cause, ...] = ("refused", "built-in filters")

# Written by kube-scheduler.
_SCHEDULER_ERROR_REASON = "SchedulerError"
_FILTER_URL_PATH = "/filter"  # in the error of a failed webhook call
_PREEMPTION_SEPARATOR = " preemption: "
_PREEMPTION_VETO_TEXT = "no candidate node for preemption"  # an extender removed every candidate
_NO_VICTIMS_TEXT = "nodes are available"  # in the preemption result, if no extender was called
_VOLUME_FAILURE = re.compile(
    r"persistent ?volume|volume node affinity|volume zone|max volume count|free storage|available disk|pvc",
    re.IGNORECASE,
)
_DEVICE_FAILURE = re.compile(r"cannot allocate all claims|resource ?claim|device ?class", re.IGNORECASE)


@dataclass(frozen=True)
class QueryResult:
    """The result of discovering the extender and querying it: an explanation or an error."""

    explanation: Explanation | None = None
    error: StowageError | None = None
    lease: str | None = None  # None if no lease was passed or discovered


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    summary: str
    hint: str | None
    is_preemption_vetoed: bool = False


def diagnose_pod(pod: PodDiagnostics, query: QueryResult, node_name: str | None, now: float) -> Explanation:
    """Return the extender's explanation, corrected and completed from the API server's state of `pod`."""
    report = query.explanation or _build_fallback_explanation(pod, node_name, now)
    diagnosis = _diagnose_other_scheduler(pod, query, report)
    if not (diagnosis or pod.node_name):
        diagnosis = _diagnose_pending_pod(pod, query, report)
    if diagnosis:
        report = replace(
            report,
            cause=diagnosis.cause,
            summary=diagnosis.summary,
            hint=diagnosis.hint,
            retry_at=None,
            blocking_reservations=[],
            is_preemption_vetoed=diagnosis.is_preemption_vetoed,
        )
    notes = list(report.notes) if report.cause in _CAUSES_WITH_GROUP_NOTES else []
    message = _get_scheduling_message(pod)
    if report.cause == "refused" and not diagnosis and _VOLUME_FAILURE.search(message):
        notes.append(f"kube-scheduler rejected some nodes because of the pod's volumes: {message}")
    omit_error = report.cause == "scheduler down" or (report.cause == "other scheduler" and query.lease)
    if query.error and not omit_error:
        notes.append(f"This explanation is based only on the Pod and its Events: {query.error}.")
    if pod.nominated_node and not pod.node_name:
        notes.append(f"kube-scheduler is preempting pods on the nominated node {pod.nominated_node}.")
    events = [
        PodEvent(event.reason, event.message)
        for event in pod.events
        if event.reason in _SCHEDULING_EVENT_REASONS
    ]
    return replace(report, notes=notes, events=events[-_MAX_EVENTS:])


def _build_fallback_explanation(pod: PodDiagnostics, node_name: str | None, now: float) -> Explanation:
    node_reason = "the result for a node is only in the extender's decision record"
    return Explanation(
        pod=f"{pod.metadata.namespace}/{pod.metadata.name}",
        time=now,
        node=pod.node_name or None,
        cause="not asked",
        summary=f"{_describe_binding(pod)} Stowage's decision record could not be fetched.",
        node_explanation=NodeExplanation(node_name, "unknown", node_reason) if node_name else None,
    )


def _diagnose_other_scheduler(
    pod: PodDiagnostics, query: QueryResult, report: Explanation
) -> Diagnosis | None:
    if query.lease:
        stowage_name = get_scheduler_name(query.lease)
        is_other_scheduler = pod.scheduler_name != stowage_name
        qualifier = "not Stowage"
    else:
        # Without the lease, any name but the default could belong to a Stowage installation.
        stowage_name = "stowage"
        is_other_scheduler = pod.scheduler_name == "default-scheduler"
        qualifier = "which calls Stowage only in an attached installation"
    message = _get_scheduling_message(pod)
    if not is_other_scheduler or report.cause not in _CAUSES_WITHOUT_DECISION or REJECTION_PREFIX in message:
        return None
    summary = f"{_describe_binding(pod)} Its scheduler is {pod.scheduler_name}, {qualifier}."
    if not pod.node_name:
        if pod.scheduled_condition:
            summary += f" That scheduler reports: {message}"
        else:
            summary += " No scheduler with that name has attempted to schedule it."
    hint = f"To schedule the pod with Stowage, recreate it with schedulerName: {stowage_name}."
    if has_placement_annotations(pod.metadata):
        hint += " Until then its placement annotations have no effect."
    return Diagnosis("other scheduler", summary, hint)


def _diagnose_pending_pod(pod: PodDiagnostics, query: QueryResult, report: Explanation) -> Diagnosis | None:
    """Return None if `report` needs no correction."""
    message, condition = _get_scheduling_message(pod), pod.scheduled_condition
    if pod.scheduling_gates:
        return Diagnosis(
            "gated",
            f"The pod has the scheduling gate(s) {', '.join(pod.scheduling_gates)}, "
            "so no scheduler has attempted to schedule it.",
            "The controller that added a gate, such as a job queue, removes it. Check that controller.",
        )
    if report.cause == "binding":
        # The PodScheduled condition is from an earlier attempt.
        return None
    if isinstance(query.error, NotRunningError):
        return Diagnosis(
            "scheduler down",
            "The pod is pending, and Stowage's scheduler is not running.",
            f"Cause: {query.error}.",
        )
    if condition and condition.reason == _SCHEDULER_ERROR_REASON and report.cause != "refused":
        return _diagnose_scheduler_error(message)
    if report.reservation and report.reservation.kind == "preempting":
        return None
    if REJECTION_PREFIX in message:
        if report.cause == "refused" and report.hint:
            return None
        summary = f"The pod is unschedulable. kube-scheduler reports: {message}"
        return Diagnosis("refused", summary, _find_waiting_detail(pod))
    preemption_message = _get_preemption_message(pod)
    if report.is_preemption_vetoed and _NO_VICTIMS_TEXT not in preemption_message:
        return None
    if _PREEMPTION_VETO_TEXT in preemption_message:
        return Diagnosis(
            "refused",
            "The pod fits no node without preemption, and Stowage vetoed the preemption. "
            f"kube-scheduler reports: {message}",
            _find_waiting_detail(pod) or "Free capacity on the nodes that the pod's annotations allow.",
            is_preemption_vetoed=True,
        )
    if message:
        return Diagnosis(
            "built-in filters",
            "The pod is unschedulable, because kube-scheduler's built-in filters rejected every node "
            f"before Stowage was called: {message}",
            _build_filter_hint(pod, report, message),
        )
    if report.cause in ("refused", "not bound"):
        return None
    if isinstance(query.error, NotInstalledError):
        return Diagnosis(
            "scheduler down",
            f"The pod is pending: no scheduler named {pod.scheduler_name} has attempted to schedule it, "
            "and Stowage is not installed in this cluster.",
            "Install Stowage, or recreate the pod with another schedulerName.",
        )
    return Diagnosis(
        "not tried",
        f"The pod is pending, and the scheduler {pod.scheduler_name} has not yet attempted to schedule it.",
        "If this persists, check that a scheduler with that name is running, and read its log.",
    )


def _build_filter_hint(pod: PodDiagnostics, report: Explanation, message: str) -> str:
    if pod.nominated_node:
        return "The pod waits for the victims of its preemption to terminate. No action is needed."
    # kube-scheduler checks volumes and devices last, so a node that fails them has capacity for the pod.
    if _VOLUME_FAILURE.search(message):
        return (
            "The pod's volumes are the obstacle. Check that its PersistentVolumeClaims exist and can be "
            "bound, and that a node with free capacity can access their volumes."
        )
    if _DEVICE_FAILURE.search(message):
        return (
            "The pod's DRA devices are the obstacle. Check that its claims and their DeviceClasses exist, "
            "and free or add devices that match. kube-scheduler does not preempt pods to free them."
        )
    if report.reservation and report.reservation.kind == "waiting":
        return "The gang starts when the pods on its reserved nodes finish. Add capacity to start it sooner."
    placement = parse_placement_spec(pod.metadata.annotations or {}, pod.metadata.labels or {})
    if placement and placement.is_gang:
        return (
            f"The gang needs capacity for all its members in one {placement.within}. Free or add capacity on "
            "nodes that its selectors and tolerations allow, and that are large enough for a member."
        )
    return "Lower its requests, change its selectors or tolerations, or add a node that fits."


def _find_waiting_detail(pod: PodDiagnostics) -> str | None:
    events = (event for event in reversed(pod.events) if event.reason == EventReason.WAITING)
    return next((event.message for event in events), None)


def _diagnose_scheduler_error(message: str) -> Diagnosis:
    if _FILTER_URL_PATH in message or REJECTION_PREFIX in message:
        return Diagnosis(
            "extender down",
            f"The pod is pending, because kube-scheduler's call to the extender failed: {message}",
            "kube-scheduler retries automatically. If this persists, read the extender's log.",
        )
    return Diagnosis(
        "scheduler error",
        f"The pod is pending, because of an error in kube-scheduler: {message}",
        "kube-scheduler retries automatically.",
    )


def _describe_binding(pod: PodDiagnostics) -> str:
    return f"The pod is bound to {pod.node_name}." if pod.node_name else "The pod is not bound to a node."


def _get_scheduling_message(pod: PodDiagnostics) -> str:
    """Return the message of the PodScheduled condition, without the preemption result.

    That part can contain `REJECTION_PREFIX` even if the filter webhook was never called for the pod.
    """
    condition = pod.scheduled_condition
    return condition.message.partition(_PREEMPTION_SEPARATOR)[0] if condition else ""


def _get_preemption_message(pod: PodDiagnostics) -> str:
    condition = pod.scheduled_condition
    return condition.message.partition(_PREEMPTION_SEPARATOR)[2] if condition else ""
