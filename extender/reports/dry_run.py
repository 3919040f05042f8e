"""Builds the pod and the view of a dry run, as they would be once the pod's workload was applied."""

import dataclasses

from msgspec.structs import replace

from extender.cache.cluster_cache import ClusterCache
from extender.cache.pod_info import PodChange, PodInfo
from extender.cache.view import ClusterView
from extender.files.rank_request import DRY_RUN_UID, RankRequest
from extender.model.owner import Owner, Parent, build_group_key
from extender.model.pod import Pod, apply_parent, parse_pod


def prepare_dry_run(
    cache: ClusterCache, request: RankRequest, owner_size: int | None, now: float
) -> tuple[Pod, ClusterView]:
    """`owner_size` is the desired pod count of the pod's owner, used unless the cache has the owner's UID."""
    pod, owners = parse_pod(request), cache.owners
    if request.parent:
        pod = apply_parent(pod, Parent(request.parent.kind, request.parent.name))
    if pod.owner and not pod.owner.uid:
        owner = _find_owner_by_name(cache, pod, pod.owner) or replace(pod.owner, uid=DRY_RUN_UID)
        pod = _replace_owner(pod, owner)
        if owner_size is not None:
            # Applying the manifest would resize the existing owner.
            owners = dataclasses.replace(owners, sizes={owner.uid: owner_size})
    pod = owners.resolve_workload(pod)
    view = ClusterView(cache, now, _build_pending_members(cache, pod, request), owners)
    # A pod that is already placed must not compete with itself.
    view = view.without_pods([pod.uid])
    return pod, view.with_owner_size(pod.owner.uid, owner_size) if pod.owner else view


def _find_owner_by_name(cache: ClusterCache, pod: Pod, owner: Owner) -> Owner | None:
    """Only the owner of long-running pods is updated. Any other must be deleted and created again."""
    if not pod.is_replica:
        return None
    # Not by workload: that of an operator's pod includes its requests, which the manifest may change.
    for info in cache.pods.by_namespace.get(pod.namespace, {}).values():
        other = info.pod.owner
        if other and other.name == owner.name and other.kind == owner.kind and not info.pod.terminating:
            return replace(owner, uid=other.uid)
    return None


def _replace_owner(pod: Pod, owner: Owner) -> Pod:
    group = None
    if pod.group and pod.placement:
        group = build_group_key(pod.namespace, pod.name, pod.uid, pod.labels, owner, pod.placement)
    return replace(pod, owner=owner, group=group)


def _build_pending_members(cache: ClusterCache, pod: Pod, request: RankRequest) -> tuple[PodChange, ...]:
    """Return one change for each item of `group_members`, which counts `count` times in the pod's group."""
    if pod.group is None or cache.groups.get_group(pod).members:
        return ()
    return tuple(
        PodChange(
            PodInfo(replace(parse_pod(members.pod), uid=f"{DRY_RUN_UID}/{index}", group=pod.group)),
            members.count,
        )
        for index, members in enumerate(request.group_members)
    )
