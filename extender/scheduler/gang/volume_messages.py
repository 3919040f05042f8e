"""The explanations for a group whose volumes rule out a domain."""

from collections.abc import Callable, Sequence

from extender.cache.view import ClusterView
from extender.model.quantities import GIB, MIB
from extender.model.volumes import ANY_NODE, VolumeRequest
from extender.scheduler.gang.volume_demand import Claim, Member
from extender.scheduler.gang.volume_pools import VolumePool
from extender.util.arrays import Mask

_MAX_NAMES = 3
_MAX_NAME_LENGTH = 80  # an Event's message is limited to 1 KiB


def describe_missing_volumes(
    members: Sequence[Member], pool: VolumePool, domain_name: str, usable_count: int
) -> str:
    claims = [
        (claim, member.pod_count)
        for member in members
        for claim in member.claims
        if claim.request and not claim.is_shared and pool.contains(claim.request)
    ]
    claim_count = sum(count for _, count in claims)
    names = _join_names([claim.name for claim, _ in claims if claim.name], claim_count)
    request = min(pool.requests, key=lambda item: item.size)
    fix = "Add PersistentVolumes there, or free capacity on the nodes that have them"
    if pool.provisioning_affinity:
        fix = "Add it to the class's allowedTopologies, or free capacity on the nodes that they allow"
    return (
        f"The claim(s) {names} need {claim_count} available volume(s) {_describe_request(request)}, and "
        f"{domain_name} has {usable_count} on nodes that fit a member. {fix}."
    )


def describe_shared_claim(claim: Claim, sharer_count: int, domain_name: str) -> str:
    assert claim.request
    return (
        f"{sharer_count} members share the claim {_shorten(claim.name)}, and no available volume "
        f"{_describe_request(claim.request)} is accessible from nodes of {domain_name} that fit them all. "
        "Add a volume that more nodes can access, or give each member its own claim."
    )


def describe_single_pod_claim(claim: Claim, sharer_count: int) -> str:
    return (
        f"{sharer_count} members share the claim {_shorten(claim.name)}, whose access mode is "
        "ReadWriteOncePod. Use ReadWriteMany, or give each member its own claim."
    )


def describe_bound_claims(
    view: ClusterView, members: Sequence[Member], domain_mask: Mask, get_domain_name: Callable[[int], str]
) -> str:
    """Name the claims whose volumes are outside the domain, or else those whose nodes are full."""
    resolver = view.volumes.get_resolver()
    all_claims = list(dict.fromkeys(claim for member in members for claim in member.claims))
    claims = [claim for claim in all_claims if claim.affinity is not ANY_NODE]
    if not claims:
        names = _join_names([claim.name for claim in all_claims if claim.name], len(all_claims))
        return (
            f"Too few nodes that fit a member have an available volume for each of its claims ({names}). "
            "Add PersistentVolumes so that a node has one for every claim of a member."
        )
    inside, outside = list[Claim](), list[Claim]()
    for claim in claims:
        (inside if domain_mask[resolver.find_nodes(claim.affinity)].any() else outside).append(claim)

    def locate_claim(claim: Claim) -> str:
        nodes = resolver.find_nodes(claim.affinity)
        volume = f"volume {_shorten(claim.volume_name)}" if claim.volume_name else "being provisioned"
        if not len(nodes):
            location = "is accessible from no node"
        elif len(nodes) == 1:
            location = f"is on node {view.nodes.get_name(int(nodes[0]))} in {get_domain_name(int(nodes[0]))}"
        else:
            first_name, last_name = get_domain_name(int(nodes[0])), get_domain_name(int(nodes[-1]))
            location = f"is in {first_name}" if first_name == last_name else f"is on {len(nodes)} nodes"
        return f"claim {_shorten(claim.name)} ({volume}) {location}"

    listed = (outside[: _MAX_NAMES - 1] + inside + outside[_MAX_NAMES - 1 :])[:_MAX_NAMES]
    locations = "; ".join(map(locate_claim, listed))
    if len(claims) > len(listed):
        locations += f"; and {len(claims) - len(listed)} more"
    if outside:
        return (
            f"The members' volumes are not all in a domain that the group can use: {locations}. "
            "Move the data to volumes in one domain, or widen or remove within."
        )
    return (
        f"Too few members fit on the nodes that can access their volumes: {locations}. Free capacity there."
    )


def _describe_request(request: VolumeRequest) -> str:
    size = f"{request.size / GIB:g}Gi" if request.size >= GIB else f"{request.size / MIB:g}Mi"
    details = [size, *sorted(request.access_modes)]
    if request.volume_mode != "Filesystem":
        details.append(request.volume_mode)
    if request.selector:
        details.append("matching the claim's selector")
    class_name = f"of StorageClass {_shorten(request.class_name)}" if request.class_name else "with no class"
    return f"{class_name} ({', '.join(details)})"


def _join_names(names: Sequence[str], total_count: int) -> str:
    listed = [_shorten(name) for name in sorted(names)[:_MAX_NAMES]]
    if not listed:
        return "of the members that do not exist yet"
    return ", ".join(listed) + (f" and {total_count - len(listed)} more" if total_count > len(listed) else "")


def _shorten(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH - 3]}..."
