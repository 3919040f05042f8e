"""Rejects a pod whose placement annotations are invalid, so that no rule is silently dropped."""

from typing import NamedTuple

from extender.model.placement_spec import ANNOTATION_PREFIX
from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.status import Reason, Rule
from extender.topology.tree import UnknownLevelError


class AnnotationError(NamedTuple):
    summary: str  # constant for a given pod
    detail: str = ""  # if set, a longer form that can change with the cluster


def require_valid_annotations(state: CycleState) -> None:
    if state.pod.placement and (error := validate_annotations(state)):
        detail = f"The pod stays Pending until this is corrected: {error.detail or error.summary}"
        state.feasible.reject_pod(Reason(Rule.ANNOTATIONS, error.summary), detail)


def validate_annotations(state: CycleState) -> AnnotationError | None:
    placement, pod, view = state.placement, state.pod, state.view
    if placement.validation_error:
        return AnnotationError(placement.validation_error)
    tree = state.nodes.topology.tree
    levels_by_annotation = {
        "within": {placement.within},
        "pack": {placement.pack},
        "segment-within": {placement.segment_within},
        "near-level": {placement.near_level},
        "prefer": {location.level for location in placement.prefer},
        "exclude": {location.level for location in placement.exclude},
    }
    for annotation, levels in levels_by_annotation.items():
        for level in sorted(filter(None, levels)):
            try:
                tree.get_depth(level)
            except UnknownLevelError as error:
                key = ANNOTATION_PREFIX + annotation
                return AnnotationError(f"{key}: {error.summary}", f"{key}: {error}")
    if (
        placement.pack
        and placement.within
        and tree.get_depth(placement.pack) < tree.get_depth(placement.within)
    ):
        problem = f"pack: {placement.pack} is wider than within: {placement.within}; swap them or remove one"
    elif placement.group_size > 1 and pod.owner is None and not placement.group_by:
        problem = "group-size needs group-by on a pod that has no owner"
    elif placement.is_gang and view.get_group_size(pod) is None and not view.is_owner_missing(pod):
        problem = f"within needs the group's size; add {ANNOTATION_PREFIX}group-size"
    elif not (problem := _find_index_problem(state)):
        return None
    return AnnotationError(ANNOTATION_PREFIX + problem)


def _find_index_problem(state: CycleState) -> str:
    placement, pod, tree = state.placement, state.pod, state.nodes.topology.tree
    if placement.index_label and pod.rank is None:
        return f"index-label: the pod has no label {placement.index_label} with a whole number; add it"
    if not placement.segment_size:
        return ""
    widest_level = placement.within if placement.is_gang else placement.pack
    if tree.get_depth(placement.segment_within) <= tree.get_depth(widest_level):
        return (
            f"segment-within: {placement.segment_within} is not finer than {widest_level}; use a finer level"
        )
    if pod.rank is None:
        return "segment-size needs each pod's index; use an Indexed Job or a StatefulSet, or add index-label"
    size, group = state.view.get_group_size(pod), state.view.get_group(pod)
    if size is None and not state.view.is_owner_missing(pod):
        return f"segment-size needs the group's size; add {ANNOTATION_PREFIX}group-size"
    if group.placed.total:
        return ""
    ranks = [rank for info in group.members.values() if (rank := info.pod.rank)]
    if len(ranks) > len({*ranks}):
        return "segment-size needs a distinct index for each pod; set index-label to a label that has one"
    # A Job's size falls as its indexes complete.
    if size and size % placement.segment_size and all(rank.position < size for rank in ranks):
        return (
            f"segment-size: {placement.segment_size} does not divide the group's size, {size}; change either"
        )
    return ""
