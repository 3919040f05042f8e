"""The claims of a group's unplaced members, created or not, and what each claim requires."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from extender.cache.groups import Group
from extender.cache.pod_info import PodState
from extender.cache.view import ClusterView
from extender.model.owner import RolloutStrategy
from extender.model.pod import Pod, PodSignature
from extender.model.volumes import (
    ANY_NODE,
    PodVolume,
    VolumeAffinity,
    VolumeRequest,
    build_claim_key,
    build_node_name_affinity,
)

# Bounds the time that one group can cost. Members past this many claims restrict no node.
MAX_CLAIMS = 4096


class Claim(NamedTuple):
    """A claim that restricts its members' nodes: by `affinity`, or by the volumes that `request` accepts."""

    name: str  # empty if its pod's name is not known yet
    affinity: VolumeAffinity = ANY_NODE
    volume_name: str = ""
    request: VolumeRequest | None = None  # set if it has no volume yet
    is_shared: bool = False
    is_single_pod: bool = False  # it is shared, but its access mode is ReadWriteOncePod


class Member(NamedTuple):
    """`pod_count` unplaced members that have the same claims, or that differ only in unnamed ones."""

    signature: PodSignature
    claims: tuple[Claim, ...]
    pod_count: int
    is_own: bool  # includes the pod that is being scheduled


class _MemberSource(NamedTuple):
    template: Pod
    name: str  # empty for an uncreated member whose name cannot be predicted
    volumes: tuple[PodVolume, ...]
    pod_count: int = 1


def get_volumes(pod: Pod) -> tuple[PodVolume, ...]:
    return pod.pending.volumes if pod.pending else ()


def find_members(view: ClusterView, pod: Pod, group: Group, unplaced_count: int) -> tuple[list[Member], int]:
    """Return the members that volumes restrict, and how many pending members exceed `unplaced_count`."""
    has_one_template = bool(
        pod.owner and pod.owner.has_one_template and not (pod.placement and pod.placement.group_by)
    )
    if has_one_template and not get_volumes(pod):
        return [], 0
    is_surge = pod.group and pod.group.rollout is RolloutStrategy.SURGE
    pending = [pod] + [
        info.pod
        for info in group.members.values()
        if info.state is PodState.PENDING
        and info.pod.uid != pod.uid
        and not (is_surge and info.pod.owner != pod.owner)
    ]
    sources = _merge_pending_members(pending)
    if sources and unplaced_count > len(pending):
        sources += _predict_uncreated_members(view, group, pending, unplaced_count, has_one_template)
    return list(_resolve_members(view, pod, sources)), max(len(pending) - unplaced_count, 0)


def resolve_claim(view: ClusterView, template: Pod, pod_name: str, volume: PodVolume) -> Claim | None:
    """Return None if the claim restricts no node. A claim that does not exist will be like `template`'s."""
    index = view.volumes
    name = volume.get_claim_name(pod_name) if pod_name or not volume.is_per_pod else ""
    key = build_claim_key(template.namespace, name)
    claim = index.claims.get(key)
    request = claim.request if claim else volume.template
    if request is None and volume.is_per_pod:
        sibling = index.claims.get(build_claim_key(template.namespace, volume.get_claim_name(template.name)))
        # Without a name, a claim like a bound one may be bound too.
        request = sibling.request if sibling and (name or not sibling.volume_name) else None
    if volume_name := index.find_volume_name(key, request):
        bound_volume = index.volumes.get(volume_name)
        if bound_volume is None or bound_volume.affinity is ANY_NODE:
            return None
        return Claim(name, bound_volume.affinity, volume_name)
    if claim and claim.selected_node:
        return Claim(name, build_node_name_affinity(claim.selected_node))
    request = request and index.resolve_request(request)
    return Claim(name, request=request) if request else None


def _merge_pending_members(pending: list[Pod]) -> list[_MemberSource]:
    """Members that differ in no claim become one source, so that a shared claim is resolved once."""
    sources = []
    pods_by_key: dict[tuple[tuple[PodVolume, ...], PodSignature], list[Pod]] = {}
    for member in pending:
        if volumes := get_volumes(member):
            pods_by_key.setdefault((volumes, member.signature), []).append(member)
    for (volumes, _), pods in pods_by_key.items():
        if any(volume.is_per_pod for volume in volumes):
            sources += [_MemberSource(member, member.name, volumes) for member in pods]
        else:
            sources.append(_MemberSource(pods[0], pods[0].name, volumes, len(pods)))
    return sources


def _predict_uncreated_members(
    view: ClusterView, group: Group, pending: list[Pod], unplaced_count: int, has_one_template: bool
) -> list[_MemberSource]:
    template, uncreated_count = pending[0], unplaced_count - len(pending)
    volumes = get_volumes(template)
    if not has_one_template:
        # They will be like the most common member. A claim that only one pod names may be that pod's own.
        [(volumes, count)] = Counter(map(get_volumes, pending)).most_common(1)
        template = next(member for member in pending if get_volumes(member) == volumes)
        volumes = tuple(volume for volume in volumes if volume.is_per_pod or count > 1)
    if not any(volume.is_per_pod for volume in volumes):
        return [_MemberSource(template, "", volumes, uncreated_count)]
    names = _predict_pod_names(view, group, template, volumes) if has_one_template else None
    if names is None:
        return [_MemberSource(template, "", volumes, uncreated_count)]
    sources = [
        _MemberSource(template, name, volumes) for name in islice(names, min(uncreated_count, MAX_CLAIMS))
    ]
    # The rest replace placed members, and reuse their claims.
    if replacement_count := uncreated_count - len(sources):
        shared_volumes = tuple(volume for volume in volumes if not volume.is_per_pod)
        sources.append(_MemberSource(template, "", shared_volumes, replacement_count))
    return sources


def _predict_pod_names(
    view: ClusterView, group: Group, pod: Pod, volumes: tuple[PodVolume, ...]
) -> Iterator[str] | None:
    """Return the names of a StatefulSet's missing pods, or None if the pod is not named by an ordinal."""
    prefix = f"{pod.owner.name}-" if pod.owner else ""
    if not (prefix and pod.name.startswith(prefix) and _is_ordinal(pod.name.removeprefix(prefix))):
        return None
    names = (pod.name, *(info.pod.name for info in group.members.values()))
    ordinals = {int(suffix) for name in names if _is_ordinal(suffix := name.removeprefix(prefix))}
    size = min(view.get_group_size(pod) or 0, len(ordinals) + MAX_CLAIMS)
    # spec.ordinals.start is not cached. A lower ordinal belongs to the set if its claim remains.
    start = min(ordinals)
    named_volume = next((volume for volume in volumes if volume.is_per_pod and not volume.template), None)
    lowest_start = max(max(ordinals) - size + 1, 0)
    while named_volume and start > lowest_start:
        claim_name = named_volume.get_claim_name(f"{prefix}{start - 1}")
        if build_claim_key(pod.namespace, claim_name) not in view.volumes.claims:
            break
        start -= 1
    return (f"{prefix}{ordinal}" for ordinal in range(start, start + size) if ordinal not in ordinals)


def _is_ordinal(text: str) -> bool:
    return text.isascii() and text.isdecimal()


def _resolve_members(view: ClusterView, pod: Pod, sources: list[_MemberSource]) -> Iterator[Member]:
    user_counts: Counter[str] = Counter()  # by claim name
    claim_count = 0
    for source_count, source in enumerate(sources):
        if (claim_count := claim_count + len(source.volumes)) > MAX_CLAIMS:
            sources = sources[:source_count]
            break
        for volume in source.volumes:
            if source.name or not volume.is_per_pod:
                user_counts[volume.get_claim_name(source.name)] += source.pod_count
    for template, name, volumes, pod_count in sources:
        claims = []
        for volume in volumes:
            claim = resolve_claim(view, template, name, volume)
            if user_counts.get(claim_name := volume.get_claim_name(name), 0) > 1:
                claim = _resolve_shared_claim(
                    view, build_claim_key(pod.namespace, claim_name), claim, claim_name
                )
            if claim:
                claims.append(claim)
        if claims:
            yield Member(template.signature, tuple(claims), pod_count, name == pod.name)


def _resolve_shared_claim(view: ClusterView, key: str, claim: Claim | None, name: str) -> Claim | None:
    record = view.volumes.claims.get(key)
    if record and "ReadWriteOncePod" in record.request.access_modes:
        return (claim or Claim(name))._replace(is_shared=True, is_single_pod=True)
    if claim and record and record.selected_node and not claim.volume_name:
        # The volume that is being provisioned may be accessible from more than the selected node.
        request = view.volumes.resolve_request(record.request)
        claim = Claim(name, request=request) if request else None
    return claim._replace(is_shared=True) if claim else None
