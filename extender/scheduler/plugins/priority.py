"""The priority formula, as in Maui: weighted headroom after load correction, plus hardware terms."""

import numpy as np

from extender.cache.node_table import UNKNOWN_NODE
from extender.model.node import RESOURCES, SWAP
from extender.model.quantities import MIB
from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.plugin import Score
from extender.util.arrays import Floats

TERMS = (*RESOURCES, "cpuSpeed", "cpuType", "images")  # the last only if a node has one of the pod's images
_MAUI_UNITS = np.array([[1.0], [MIB], [MIB]])
BURST_STANDARD_DEVIATIONS = 1.5
# So that a pod that uses nothing still prefers the less loaded node.
_MIN_POD_USAGE = np.array([[0.001], [MIB]])
# So that an absurd sample neither overflows nor rounds the pod's own usage away.
_MAX_UTILIZATION = 100.0
_EPSILON = 1e-200
# A node that has this much of the pod's images gains this fraction of the best headroom score: the
# equivalent of about four points of utilization.
_MAX_IMAGE_MEGABYTES, _MAX_IMAGE_BONUS = 1000, 0.02


def score_priority(state: CycleState) -> Score:
    terms = _compute_terms(state)
    if (image_bonus := _compute_image_bonus(state, terms)) is not None:
        terms = np.vstack([terms, image_bonus])
    priority = terms.sum(axis=0)
    if state.feasible.mask[UNKNOWN_NODE]:
        priority[UNKNOWN_NODE] = priority.min() - 1
    return Score(priority, terms=terms)


def _compute_image_bonus(state: CycleState, terms: Floats) -> Floats | None:
    images = state.pod.pending.images if state.pod.pending else ()
    if (megabytes := state.nodes.images.sum_megabytes(images, state.nodes.size)) is None:
        return None
    best_headroom = max(terms[: len(RESOURCES)].sum(axis=0)[state.feasible.mask].max(), 0)
    bonus: Floats = np.minimum(megabytes / _MAX_IMAGE_MEGABYTES, 1) * (_MAX_IMAGE_BONUS * best_headroom)
    return bonus


def _compute_terms(state: CycleState) -> Floats:
    """Return a row for each of TERMS but the last, and a column per node."""
    nodes, settings = state.nodes, state.view.settings.priority
    weights = np.array([[settings.weights.cpu], [settings.weights.memory], [settings.weights.swap]])
    predicted = state.view.prediction.predicted
    terms = np.empty((len(TERMS) - 1, nodes.size))
    if settings.units == "absolute":
        # The pod's own usage would lower every node's priority equally, so it is omitted.
        np.multiply(nodes.capacity - predicted, weights / _MAUI_UNITS, out=terms[: len(RESOURCES)])
        cpu_speed: Floats = nodes.cpu_speed
    else:
        np.subtract(weights[:SWAP], _compute_marginal_load_cost(state, weights[:SWAP]), out=terms[:SWAP])
        # A node without swap scores as one that uses none.
        np.multiply(
            1 - predicted[SWAP] * nodes.inverse_capacity[SWAP], settings.weights.swap, out=terms[SWAP]
        )
        cpu_speed = nodes.relative_cpu_speed
    np.multiply(cpu_speed, settings.weights.cpu_speed, out=terms[-2])
    terms[-1] = nodes.cpu_type_weight
    return terms


def _compute_marginal_load_cost(state: CycleState, weights: Floats) -> Floats:
    """Return the cost of adding the pod to each node, split into a CPU row and a memory row.

    The cost is the eighth root of the increase in the sum of (weight * utilization) ** 8. An idle resource
    therefore cannot offset a nearly full one, and a pod goes where its dominant resource is most free.
    """
    view, prediction = state.view, state.view.prediction
    inverse_capacity = state.nodes.inverse_capacity[:SWAP]
    # In place throughout, because this is most of a cycle's arithmetic.
    utilization = np.empty((2, *inverse_capacity.shape))
    before, after = utilization
    np.add(prediction.predicted[:SWAP], prediction.uncertainty, out=before)
    plausible_usage = np.reshape(view.get_plausible_usage(state.pod), (2, 1))
    after[:] = np.maximum(np.maximum(state.expected_usage[:SWAP], plausible_usage), _MIN_POD_USAGE)
    if not prediction.by_requests:
        variance = view.get_variance()
        burst_margin = _compute_burst_margin(variance)
        before += view.compute_drift()
        before += burst_margin
        if np.count_nonzero(added_variance := view.compute_added_variance(state.pod)):
            after += _compute_burst_margin(variance + added_variance)
            after -= burst_margin
    utilization *= inverse_capacity
    np.minimum(np.maximum(before, 0, out=before), _MAX_UTILIZATION, out=before)
    after += before
    utilization *= weights
    for _ in range(3):
        utilization *= utilization
    costs: Floats = np.subtract(after, before, out=after)
    total = costs[0] + costs[1] + _EPSILON
    costs *= np.sqrt(np.sqrt(np.sqrt(total))) / total
    return costs


def _compute_burst_margin(variance: Floats) -> Floats:
    margin: Floats = np.sqrt(variance)
    margin *= BURST_STANDARD_DEVIATIONS
    return margin
