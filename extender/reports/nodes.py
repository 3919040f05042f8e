"""Per-node load: the full report for `stowage nodes`, and the columnar one for the web page."""

import asyncio
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from extender.cache.cluster_cache import ClusterCache
from extender.cache.load.predictor import Prediction
from extender.cache.load.thresholds import find_overloaded
from extender.kube.batches import collect
from extender.model.locations import parse_locations
from extender.model.node import CPU, MEMORY, RESOURCES, SWAP
from extender.model.selectors import parse_selector
from extender.reports.schema import (
    LoadReport,
    NodesReport,
    NodeState,
    NodeSummary,
    ResourceUsage,
    Utilization,
)
from extender.util.arrays import Ints, Mask

_STATES_BY_TAINT = frozendict(
    {
        "node.kubernetes.io/not-ready": "down",
        "node.kubernetes.io/unreachable": "down",
        "node.kubernetes.io/unschedulable": "cordoned",
    }
)
_MAX_LISTED_VALIDATION_ERRORS = 5


async def build_nodes_report(
    cache: ClusterCache,
    now: float,
    locations: str | None = None,
    selector: str | None = None,
    state: NodeState | None = None,
) -> NodesReport:
    nodes = cache.nodes
    label_selector = parse_selector(selector) if selector else None
    cache.expire(now)
    topology, prediction = nodes.topology, cache.load.predict(now)
    states = _compute_node_states(cache, prediction)
    mask = topology.resolve_locations(parse_locations(locations))[0] if locations else nodes.present
    node_indexes = _sort_by_name(cache, mask & (states == state) if state else mask)
    requested_matrix = np.zeros_like(nodes.capacity)
    for resource, divisor in ((CPU, 1000), (MEMORY, 1)):
        requested_matrix[resource] = nodes.requested.get(RESOURCES[resource], 0) / divisor
    matrices = np.stack(
        [nodes.capacity, requested_matrix, prediction.measured, prediction.correction, prediction.predicted]
    )
    # Copied before the first await, because the cache can change between batches.
    rows = zip(
        node_indexes.tolist(),
        [nodes.by_index[node_index] for node_index in node_indexes.tolist()],
        states[node_indexes].tolist(),
        prediction.fresh[node_indexes].tolist(),
        cache.load.sampled_at[node_indexes].tolist(),
        matrices[:, :, node_indexes].transpose(2, 0, 1).round(4),
        strict=True,
    )
    notes = [*build_load_notes(cache, prediction), *list_node_validation_errors(cache)]
    await asyncio.sleep(0)

    def build_summaries() -> Iterator[NodeSummary]:
        for node_index, node, node_state, is_fresh, sampled_at, node_matrix in rows:
            if label_selector is None or label_selector.matches(node.labels):
                capacity, requested, measured, correction, predicted = (
                    ResourceUsage(*amounts) for amounts in node_matrix.tolist()
                )
                yield NodeSummary(
                    name=node.name,
                    path=topology.get_path(node_index),
                    state=node_state,
                    pod_count=cache.count_pods_on(node.name),
                    capacity=capacity,
                    requested=requested,
                    measured=measured if is_fresh else None,
                    correction=correction if is_fresh else None,
                    predicted=predicted,
                    sample_age=round(now - sampled_at, 1) if sampled_at else None,
                )

    return NodesReport(notes, await collect(build_summaries()))


def build_load_report(cache: ClusterCache, now: float, waiting_count: int, notes: list[str]) -> LoadReport:
    cache.expire(now)
    nodes, prediction = cache.nodes, cache.load.predict(now)
    node_indexes = _sort_by_name(cache, nodes.present)

    def compute_utilization(resource: int) -> Utilization:
        measured, predicted = (
            (100 * load[resource, node_indexes] * nodes.inverse_capacity[resource, node_indexes])
            .round()
            .clip(0, 999)
            .astype(int)
            for load in (prediction.measured, prediction.predicted)
        )
        threshold = getattr(cache.settings.load.thresholds, RESOURCES[resource])
        return Utilization(round(100 * threshold), measured.tolist(), predicted.tolist())

    return LoadReport(
        pod_count=len(cache.pods.by_uid),
        waiting_count=waiting_count,
        notes=[*notes, *_build_fallback_notes(prediction)],
        names=[nodes.get_name(node_index) for node_index in node_indexes.tolist()],
        states=_compute_node_states(cache, prediction)[node_indexes].tolist(),
        fresh=prediction.fresh[node_indexes].tolist(),
        cpu=compute_utilization(CPU),
        memory=compute_utilization(MEMORY),
    )


def build_load_notes(cache: ClusterCache, prediction: Prediction) -> Iterator[str]:
    """Yield a note for each kind of missing usage data."""
    nodes = cache.nodes
    yield from _build_fallback_notes(prediction)
    if not prediction.by_requests and (stale_count := np.count_nonzero(nodes.present & ~prediction.fresh)):
        yield (
            f"{stale_count} node(s) have no fresh usage sample, "
            "so each counts the larger of its last sample and its pods' expected usage."
        )
    if unreported_count := np.count_nonzero((nodes.capacity[SWAP] > 0) & ~cache.load.reports_swap):
        yield (
            f"{unreported_count} node(s) have swap, but its usage is not reported (metrics-server never "
            "reports it). Set load.source to kubelet or prometheus to include it."
        )


def list_node_validation_errors(cache: ClusterCache) -> list[str]:
    nodes = cache.nodes.by_index.values()
    errors = [f"Node {node.name}: {node.validation_error}." for node in nodes if node.validation_error]
    return errors[:_MAX_LISTED_VALIDATION_ERRORS]


def _build_fallback_notes(prediction: Prediction) -> Iterator[str]:
    if prediction.by_requests:
        yield "No node has a fresh usage sample, so all nodes are scored by requests."


def _sort_by_name(cache: ClusterCache, mask: Mask) -> Ints:
    """Return the indexes of the nodes in `mask`, sorted by node name."""
    node_indexes = np.flatnonzero(mask)
    return node_indexes[cache.nodes.name_rank[node_indexes].argsort()]


def _compute_node_states(cache: ClusterCache, prediction: Prediction) -> NDArray[np.str_]:
    """Return a NodeState per node index: the first whose condition is true, or "ok"."""
    nodes = cache.nodes
    taint_masks = {state: np.zeros(nodes.size, np.bool_) for state in _STATES_BY_TAINT.values()}
    for node_index, node in nodes.by_index.items():
        for taint in node.taints:
            if taint.key in _STATES_BY_TAINT:
                taint_masks[_STATES_BY_TAINT[taint.key]][node_index] = True
    conditions = {
        **taint_masks,
        "unread": cache.load.sampled_at == 0,
        "stale": ~prediction.fresh,
        "overloaded": find_overloaded(nodes, prediction.predicted).any(axis=0),
    }
    return np.select(list(conditions.values()), list(conditions), "ok")
