"""Kubernetes' soft preferences: PreferNoSchedule taints, preferred affinity and ScheduleAnyway spread.

kube-scheduler makes the final choice for affinity and spread. Stowage predicts its scores, so that the pod
is assumed on the node that wins, and returns only the best node of each equivalence class.
"""

from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.plugin import DelegatedScore
from extender.scheduler.framework.soft_terms import evaluate_soft_terms
from extender.scheduler.framework.status import Reason, Rule

TAINTED = Reason(Rule.PREFERENCES, "has a PreferNoSchedule taint that the pod doesn't tolerate")
LESS_PREFERRED = Reason(Rule.PREFERENCES, "less preferred by affinity, spread or taints")


def prefer_untainted(state: CycleState) -> None:
    """With no affinity or spread term, taints alone decide, and kube-scheduler need not score."""
    taint_counts = state.nodes.labels.count_soft_taints(state.pod.constraints)
    if taint_counts is not None and state.compute_once(evaluate_soft_terms) is None:
        state.feasible.prefer_lowest(taint_counts, TAINTED)


def score_soft_preferences(state: CycleState) -> DelegatedScore | None:
    if (terms := state.compute_once(evaluate_soft_terms)) is None:
        return None
    classes = terms.compute_equivalence_classes(state.nodes.size) if terms.is_exact else None
    return DelegatedScore(terms.score_nodes, classes, LESS_PREFERRED)
