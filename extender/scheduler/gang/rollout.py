"""Which placed pods a new member must join, and which are about to be replaced."""

from collections.abc import Iterator

from extender.cache.groups import Group
from extender.cache.pod_info import NO_NODE, PodInfo
from extender.model.owner import RolloutStrategy
from extender.scheduler.framework.cycle_state import CycleState
from extender.util.arrays import Ints


def count_anchor_members(state: CycleState, group: Group) -> Ints:
    """Return, per node, the placed members that determine the group's domain.

    That excludes members on unavailable nodes, and those of a revision that had other annotations or whose
    nodes this pod does not select.
    """
    pod, nodes = state.pod, state.nodes
    anchor_counts = group.placed.to_array(nodes.size) * (nodes.present & ~nodes.labels.unavailable_mask)
    if pod.group and pod.group.rollout is not RolloutStrategy.NONE and group.placed.total:
        is_unselected = (anchor_counts > 0) & ~nodes.labels.get_selected_mask(pod.constraints)
        excluded = {info.pod.uid: info for info in _find_superseded_members(state, group)}
        for info in group.members.values() if is_unselected.any() else ():
            if (
                info.node_index != NO_NODE
                and is_unselected[info.node_index]
                and info.pod.revision != pod.revision
            ):
                excluded[info.pod.uid] = info
        for info in excluded.values():
            anchor_counts[info.node_index] = max(anchor_counts[info.node_index] - 1, 0)
    return anchor_counts


def find_outgoing_pods(state: CycleState, group: Group) -> Iterator[PodInfo]:
    """Yield the placed pods of earlier revisions whose capacity a revision with new annotations may use."""
    pod, view = state.pod, state.view
    if pod.owner is None or pod.group is None:
        return
    if pod.group.rollout is not RolloutStrategy.NONE:
        yield from _find_superseded_members(state, group)
    for owner, replicas in view.get_revisions(pod.owner.workload).items():
        if owner == pod.owner:
            is_outgoing = (
                pod.group.rollout is RolloutStrategy.IN_PLACE and replicas.counts.total > group.placed.total
            )
        else:
            is_outgoing = (
                owner.workload.rollout is RolloutStrategy.SURGE and replicas.template.group != pod.group
            )
        for info in view.get_pods_of_owner(owner) if is_outgoing else ():
            if info.node_index != NO_NODE and info.pod.group != pod.group and not info.pod.terminating:
                yield info


def _find_superseded_members(state: CycleState, group: Group) -> list[PodInfo]:
    """Return the placed members of other revisions whose annotations no pod of this revision has.

    An edit of one pod's annotations does not change its revision, so it keeps the pod with the others.
    """
    pod = state.pod
    if group.placements.keys() <= {pod.placement}:
        return []
    members = group.members.values()
    current = {pod.placement, *(info.pod.placement for info in members if info.pod.revision == pod.revision)}
    return [info for info in members if info.node_index != NO_NODE and info.pod.placement not in current]
