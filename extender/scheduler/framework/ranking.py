"""Orders the feasible nodes by their scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.plugin import DelegatedScore, KeepTies, Score, Scorer
from extender.util.arrays import Floats, Ints


@dataclass(slots=True)
class Ranking:
    node_indexes: Ints  # the nodes to return to kube-scheduler, best first
    priority: Floats | Ints  # per node
    terms: Floats  # of the priority formula


def rank_nodes(state: CycleState, scorers: Sequence[Scorer], *, shortlist: bool) -> Ranking:
    """With `shortlist`, keep only the nodes that kube-scheduler could choose. Otherwise rank them all."""
    results = [scorer(state) for scorer in scorers]
    scores = [result for result in results if isinstance(result, Score)]
    delegated = next((result for result in results if isinstance(result, DelegatedScore)), None)
    keys = [score.values for score in scores]
    leading_results = takewhile(lambda result: not isinstance(result, KeepTies), results)
    shortlist_keys = [result.values for result in leading_results if isinstance(result, Score)]
    node_indexes: Ints = state.feasible.mask.nonzero()[0]
    if delegated:
        classes = delegated.equivalence_classes
        if shortlist and classes is not None:
            node_indexes = _select_best_per_class(node_indexes, shortlist_keys, classes[node_indexes])
        node_indexes = _rank_delegated(state, node_indexes, keys, delegated)
    else:
        if shortlist:
            node_indexes = _select_best(node_indexes, shortlist_keys)
        if len(node_indexes) > 1:
            node_indexes = node_indexes[_sort_descending([key[node_indexes] for key in keys])]
    for score in scores:
        if score.reason:
            state.feasible.prefer(score.values >= score.values[node_indexes[0]], score.reason)
    priority, terms = next((score.values, score.terms) for score in scores if score.terms is not None)
    return Ranking(node_indexes, priority, terms)


def _rank_delegated(
    state: CycleState, node_indexes: Ints, keys: list[Floats | Ints], delegated: DelegatedScore
) -> Ints:
    classes = delegated.equivalence_classes
    predicted = delegated.score_nodes(node_indexes)
    if classes is not None:
        is_best_class = np.zeros(classes.max() + 1, np.bool_)
        is_best_class[classes[node_indexes]] = predicted == predicted.max()
        state.feasible.prefer(is_best_class[classes], delegated.reason)
    return node_indexes[_sort_descending([predicted, *(key[node_indexes] for key in keys)])]


def _sort_descending(keys: list[Floats | Ints]) -> Ints:
    """Return the order of a lexicographic sort in which the first key is the most significant."""
    return np.lexsort([-key for key in reversed(keys)])


def _select_best(node_indexes: Ints, keys: list[Floats | Ints]) -> Ints:
    for key in keys:
        values = key[node_indexes]
        if len(node_indexes := node_indexes[values == values[values.argmax()]]) == 1:
            break
    return node_indexes


def _select_best_per_class(node_indexes: Ints, keys: list[Floats | Ints], classes: Ints) -> Ints:
    """Return the best nodes of each equivalence class, without sorting."""
    class_sizes = np.bincount(classes)
    class_count = np.count_nonzero(class_sizes)
    for key in keys:
        values = key[node_indexes].astype(np.float64)
        maxima = np.full(len(class_sizes), -np.inf)
        np.maximum.at(maxima, classes, values)
        is_best = values == maxima[classes]
        node_indexes, classes = node_indexes[is_best], classes[is_best]
        if len(node_indexes) == class_count:
            break
    return node_indexes
