"""The rank report: a dry run of the scheduling pipeline for one pod, with the result for every node."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from extender.cache.cluster_cache import ClusterCache
from extender.files.rank_request import RankRequest
from extender.kube.batches import collect
from extender.model.pod import Pod
from extender.reports.dry_run import prepare_dry_run
from extender.reports.nodes import build_load_notes, list_node_validation_errors
from extender.reports.schema import RankedNode, RankReport, ResourceUsage, ScoredNode
from extender.scheduler.annotation_warnings import build_unmatched_location_event, describe_foreign_scheduler
from extender.scheduler.decision_log import NodeDetails, build_node_details
from extender.scheduler.framework.cycle_state import CycleMode, CycleState
from extender.scheduler.framework.feasible_nodes import FEASIBLE
from extender.scheduler.framework.node_fit import run_builtin_filters
from extender.scheduler.framework.ranking import Ranking
from extender.scheduler.pipeline import run_pipeline
from extender.scheduler.plugins.priority import TERMS
from extender.scheduler.scheduler import Scheduler
from extender.util.arrays import Mask


async def build_rank_report(
    scheduler: Scheduler, request: RankRequest, owner_size: int | None, now: float
) -> RankReport:
    """`owner_size` is the desired pod count of the pod's owner, used unless the cache has the owner's UID."""
    cache = scheduler.cache
    scheduler.expire(now)
    pod, view = prepare_dry_run(cache, request, owner_size, now)
    filter_masks = run_builtin_filters(view, pod)
    candidate_mask = np.logical_and.reduce(list(filter_masks.values()))
    state = CycleState(view, pod, candidate_mask, mode=CycleMode.DRY_RUN)
    ranking = run_pipeline(state, shortlist=False)

    # Every read of the cache precedes the await, because the cache can change between batches.
    notes = list(_build_notes(cache, state))
    expected_usage = ResourceUsage(*state.expected_usage[:, 0].tolist())
    by_requests = view.prediction.by_requests
    nodes = await collect(chain(_rank_candidates(state, ranking), _list_non_candidates(state, filter_masks)))
    status = state.feasible.status
    unschedulable_reason = status.detail if status else "No node passes kube-scheduler's built-in filters."
    return RankReport(
        pod=f"{pod.namespace}/{pod.name}",
        chosen=nodes[0].name if ranking else None,
        unschedulable_reason=None if ranking else unschedulable_reason,
        expected_usage=expected_usage,
        by_requests=by_requests,
        notes=notes,
        nodes=nodes,
    )


def build_scored_nodes(details: NodeDetails, names: Sequence[str]) -> Iterator[ScoredNode]:
    """`names` is parallel to `details.node_indexes`."""
    node_count = len(names)
    distances = [None] * node_count if details.distance is None else details.distance.tolist()
    tiers = [None] * node_count if details.tier is None else details.tier.tolist()
    matrices = (details.terms, details.capacity, details.measured, details.predicted)
    columns = (matrix.T.tolist() for matrix in matrices)
    return (
        ScoredNode(
            name,
            sum(terms),
            dict(zip(TERMS, terms, strict=False)),
            ResourceUsage(*capacity),
            ResourceUsage(*measured) if is_fresh else None,
            ResourceUsage(*predicted),
            None if distance == math.inf else distance,
            tier,
        )
        for name, is_fresh, distance, tier, terms, capacity, measured, predicted in zip(
            names, details.fresh.tolist(), distances, tiers, *columns, strict=True
        )
    )


def describe_claims(pod: Pod) -> str:
    """Return the kinds of claims that kube-scheduler may score, or "" if the pod has none."""
    if pod.pending is None:
        return ""
    has_claims = {"volume": bool(pod.pending.volumes), "resource": pod.claims is not None}
    kinds = " and ".join(kind for kind, is_present in has_claims.items() if is_present)
    return kinds and f"{kinds} claims"


def _rank_candidates(state: CycleState, ranking: Ranking | None) -> Iterator[RankedNode]:
    """Return the nodes that pass kube-scheduler's built-in filters, best first."""
    feasible, nodes = state.feasible, state.nodes
    reasons, reason_indexes = feasible.reasons, feasible.reason_indexes
    candidates = np.flatnonzero(feasible.candidate_mask)
    if ranking is None:
        rejections = sorted(
            (nodes.get_name(node_index), reasons[reason_indexes[node_index]].text)
            for node_index in candidates.tolist()
        )
        return (RankedNode(name, "rejected", reason, None) for name, reason in rejections)
    # Nodes that a later filter rejected sort first; then by priority, then by name.
    unranked = np.setdiff1d(candidates, ranking.node_indexes)
    order = np.lexsort((nodes.name_rank[unranked], -ranking.priority[unranked], ~reason_indexes[unranked]))
    node_indexes = np.concatenate([ranking.node_indexes, unranked[order]])
    names = [nodes.get_name(node_index) for node_index in node_indexes.tolist()]

    def build_ranked_node(score: ScoredNode, reason_index: int) -> RankedNode:
        if reason_index == FEASIBLE:
            return RankedNode(score.name, "chosen" if score.name == names[0] else "candidate", "", score)
        is_required = reason_index < feasible.required_reason_count
        return RankedNode(
            score.name, "rejected" if is_required else "passed over", reasons[reason_index].text, score
        )

    scores = build_scored_nodes(build_node_details(state, ranking, node_indexes), names)
    return map(build_ranked_node, scores, reason_indexes[node_indexes].tolist(), strict=True)


def _list_non_candidates(state: CycleState, filter_masks: Mapping[str, Mask]) -> Iterator[RankedNode]:
    """Return the nodes that fail a built-in filter, by name, each with the first filter that it fails."""
    candidate_mask = state.feasible.candidate_mask

    def find_reason(node_index: int) -> str:
        return next(reason for reason, mask in filter_masks.items() if not mask[node_index])

    return (
        RankedNode(name, "rejected", find_reason(node_index), None)
        for name, node_index in sorted(state.nodes.indexes.items())
        if not candidate_mask[node_index]
    )


def _build_notes(cache: ClusterCache, state: CycleState) -> Iterator[str]:
    pod = state.pod
    if pod.scheduler not in cache.settings.scheduler_names:
        yield f"This is Stowage's ranking, but {describe_foreign_scheduler(cache.settings, pod.scheduler)}"
    if (info := cache.pods.by_uid.get(pod.uid)) and info.pod.node:
        yield (
            f"The pod is already bound to {info.pod.node}. "
            "The ranking excludes its requests, its load and its replica count there."
        )
    if pod.pending and pod.pending.volumes:
        yield (
            "The pod has volume claims, which this ranking does not evaluate, except to choose a group's "
            "domain. kube-scheduler removes the nodes that can't satisfy them, and its own scores may "
            "select another candidate."
        )
    if cause := state.view.get_device_demand(pod.signature).uncountable_reason:
        yield (
            f"This ranking does not count the devices of the pod's resource claims, because {cause}. "
            "kube-scheduler removes the nodes that can't satisfy them."
        )
    yield from build_load_notes(cache, state.view.prediction)
    if event := build_unmatched_location_event(state):
        yield event.message
    yield from list_node_validation_errors(cache)
    if pod.placement:
        yield from cache.nodes.topology.tree.warnings
