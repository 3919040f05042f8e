"""Predicts the scores of kube-scheduler's taint, node affinity, pod affinity and topology spread plugins."""

import math
from dataclasses import dataclass, field

import numpy as np

from extender.cache.node_labels import UNLABELLED
from extender.model.scheduling_terms import HOSTNAME_LABEL, Spread
from extender.scheduler.framework.cycle_state import CycleState
from extender.util.arrays import Floats, Ints, Mask, sum_by_key

# With more terms and namespaces than this, Stowage predicts nothing and returns every feasible node.
MAX_TERMS = 32
# The weights of kube-scheduler's plugins in the shipped profile, in hundreds.
_TAINT_WEIGHT, _AFFINITY_WEIGHT, _SPREAD_WEIGHT = 3, 2, 2


@dataclass(slots=True)
class _SpreadCounts:
    constraint: Spread
    domains: Ints
    pod_counts: Floats  # in each node's domain


@dataclass(slots=True)
class SoftTerms:
    taint_counts: Ints | None
    node_affinity: Floats | None = None
    pod_affinity: Floats | None = None
    spreads: list[_SpreadCounts] = field(default_factory=list)
    # Nodes that are equal in all these arrays get the same score from kube-scheduler.
    features: list[Floats | Ints] = field(default_factory=list)
    is_exact: bool = True

    def compute_equivalence_classes(self, size: int) -> Ints:
        classes = np.zeros(size, np.int64)
        for feature in self.features if self.taint_counts is None else (*self.features, self.taint_counts):
            digits = (feature - feature.min()).astype(np.int64)
            classes = classes * (digits.max() + 1) + digits
            if classes.max() > 4 * size:
                classes = np.unique(classes, return_inverse=True)[1]
        return classes

    def score_nodes(self, node_indexes: Ints) -> Floats:
        """Return the scores that kube-scheduler's plugins give these nodes, if it receives only them."""
        total = np.zeros(len(node_indexes))
        if self.taint_counts is not None:
            total -= _TAINT_WEIGHT * _normalize_scores(self.taint_counts[node_indexes])
        if self.node_affinity is not None:
            total += _AFFINITY_WEIGHT * _normalize_scores(self.node_affinity[node_indexes])
        if self.pod_affinity is not None:
            affinity = self.pod_affinity[node_indexes]
            total += _AFFINITY_WEIGHT * _normalize_scores(affinity - affinity.min())
        if self.spreads:
            total += _SPREAD_WEIGHT * self._score_spread(node_indexes)
        return total

    def _score_spread(self, node_indexes: Ints) -> Floats:
        scores = np.zeros(len(node_indexes))
        is_labelled = np.logical_and.reduce(
            [spread.domains[node_indexes] != UNLABELLED for spread in self.spreads]
        )
        if len(labelled := node_indexes[is_labelled]):
            penalties = np.round(
                sum(
                    spread.pod_counts[labelled]
                    * math.log(np.count_nonzero(np.bincount(spread.domains[labelled])) + 2)
                    + (spread.constraint.max_skew - 1)
                    for spread in self.spreads
                )
            )
            highest = penalties.max()
            scores[is_labelled] = 100 * (highest + penalties.min() - penalties) // highest if highest else 100
        return scores


def score_all_nodes(state: CycleState) -> Floats | None:
    """Return each node's preference score; None if no soft term or soft taint applies to the pod."""
    if (terms := state.compute_once(evaluate_soft_terms)) is None:
        if (taint_counts := state.nodes.labels.count_soft_taints(state.pod.constraints)) is None:
            return None
        terms = SoftTerms(taint_counts)
    scores = np.zeros(state.nodes.size)
    if len(node_indexes := np.flatnonzero(state.nodes.present)):
        scores[node_indexes] = terms.score_nodes(node_indexes)
    return scores


def evaluate_soft_terms(state: CycleState) -> SoftTerms | None:
    """Return None if no affinity or spread term applies to the pod."""
    pod, view = state.pod, state.view
    own, other_pods_terms = pod.preferences, view.find_terms_selecting(pod)
    if not (own.node_terms or own.pod_terms or own.spreads or other_pods_terms):
        return None
    labels, size = state.nodes.labels, state.nodes.size
    terms = SoftTerms(labels.count_soft_taints(pod.constraints))
    searches = [(namespace, term.selector) for term in own.pod_terms for namespace in term.namespaces]
    searches += [(pod.namespace, spread.selector) for spread in own.spreads]
    requirement_count = sum(len(selector.requirements) for _, selector in own.node_terms)
    if len(searches) + len(
        other_pods_terms
    ) + requirement_count > MAX_TERMS or not view.is_search_within_limit(searches):
        terms.is_exact = False
        return terms
    if own.node_terms:
        terms.node_affinity = np.sum(
            [weight * labels.match_selector(selector) for weight, selector in own.node_terms], axis=0
        )
        terms.features.append(terms.node_affinity)
    own_terms = [
        (term, view.count_matching(namespace, term.selector))
        for term in own.pod_terms
        for namespace in term.namespaces
    ]
    for term, counts in (*own_terms, *other_pods_terms):
        pod_counts = _count_by_domain(state, terms, term.topology_key, counts.to_array(size) * 1.0)
        terms.pod_affinity = term.weight * pod_counts + (
            0 if terms.pod_affinity is None else terms.pod_affinity
        )
        terms.is_exact &= term.is_exact
    for spread in own.spreads:
        node_counts = view.count_matching(pod.namespace, spread.selector).to_array(size) * 1.0
        pod_counts = _count_by_domain(
            state, terms, spread.topology_key, node_counts * _find_counted_nodes(state, spread)
        )
        terms.spreads.append(_SpreadCounts(spread, labels.get_domains(spread.topology_key), pod_counts))
    return terms


def _count_by_domain(state: CycleState, terms: SoftTerms, topology_key: str, node_counts: Floats) -> Floats:
    """Return the count in each node's domain, and add the matching feature to `terms`."""
    domains = state.nodes.labels.get_domains(topology_key)
    totals = sum_by_key(domains, node_counts)
    totals[UNLABELLED] = 0
    pod_counts = totals[domains]
    # Each zone or rack is a class of its own, in case the counts lag. There are too many hosts for that.
    is_hostname = topology_key == HOSTNAME_LABEL
    terms.features.append(np.where(domains == UNLABELLED, -1, pod_counts) if is_hostname else domains)
    return pod_counts


def _find_counted_nodes(state: CycleState, spread: Spread) -> Mask:
    """Apply the constraint's nodeAffinityPolicy and nodeTaintsPolicy."""
    labels, constraints = state.nodes.labels, state.pod.constraints
    counted = labels.get_selected_mask(constraints) if spread.honours_affinity else state.nodes.present
    return counted & labels.get_tolerated_mask(constraints) if spread.honours_taints else counted


def _normalize_scores(values: Floats | Ints) -> Floats:
    scores: Floats = 100.0 * values // max(float(values.max()), 1.0)
    return scores
