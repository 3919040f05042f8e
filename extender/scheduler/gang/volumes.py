"""The domains and nodes in which a group's unplaced members can have their volumes.

kube-scheduler checks the volumes of one pod at a time, so it would start a gang in a domain where a later
member's volume is missing. A domain must pass three checks:

1. The members can be matched to nodes that fit them and can access their volumes (`volume_matching`).
2. It has enough volumes for the members' unbound claims (`volume_pools`).
3. For an unbound claim that members share, they all fit on the nodes of one volume.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial, reduce
from itertools import islice
from typing import NamedTuple

import numpy as np

from extender.cache.groups import Group
from extender.cache.view import ClusterView
from extender.model.pod import Pod, PodSignature
from extender.model.volumes import ANY_NODE, VolumeAffinity, VolumeRequest
from extender.scheduler.gang.volume_demand import Claim, Member, find_members
from extender.scheduler.gang.volume_matching import MemberClass, MemberMatching
from extender.scheduler.gang.volume_messages import (
    describe_bound_claims,
    describe_missing_volumes,
    describe_shared_claim,
    describe_single_pod_claim,
)
from extender.scheduler.gang.volume_pools import VolumePool, find_accessible_nodes, find_taken_volumes
from extender.util.arrays import Ints, Mask, sum_by_key

# These bound the time that one group can cost. What exceeds them restricts no node.
_MAX_REQUESTS = 8
_MAX_SIGNATURES = 8
_MAX_SHARED_CLAIMS = 8

# Members per node by requests: of the scheduled pod's signature, or of each signature.
type FitCounts = Ints | Mapping[PodSignature, Ints]


class _Requirements(NamedTuple):
    """Members with equal requirements are interchangeable."""

    signature: PodSignature
    affinities: frozenset[VolumeAffinity]
    requests: tuple[VolumeRequest, ...]  # of unbound claims that each member has for itself
    shared_claims: tuple[Claim, ...]  # unbound


class _PoolDemand(NamedTuple):
    pool: VolumePool
    claim_count: int
    max_claims_per_member: int


class _Check(NamedTuple):
    unmatched_counts: Ints  # by domain: a lower bound on the members that cannot have their volumes
    describe: Callable[[int], str]  # takes a domain ID


def find_volume_constraints(
    view: ClusterView, pod: Pod, group: Group, unplaced_count: int
) -> VolumeConstraints | None:
    """Return None if volumes restrict none of the `unplaced_count` members, which include `pod`."""
    if not view.volumes.can_restrict_nodes:
        return None
    members, surplus_count = find_members(view, pod, group, unplaced_count)
    return VolumeConstraints(view, pod, members, unplaced_count, surplus_count) if members else None


class VolumeConstraints:
    """Valid until the cache changes."""

    def __init__(
        self, view: ClusterView, pod: Pod, members: list[Member], unplaced_count: int, surplus_count: int
    ) -> None:
        self._view = view
        self._pod = pod
        self._members = members
        self._surplus_count = surplus_count  # pending members that the group can start without
        self._resolver = view.volumes.get_resolver()
        self._sharer_counts: Counter[Claim] = Counter()
        self._member_counts: Counter[_Requirements] = Counter()
        self._own_requirements = None
        for member in members:
            requirements = self._add_member(member)
            if member.is_own:
                self._own_requirements = requirements
        self._build_pools()
        self._classes = self._build_classes()
        self._signatures = list(dict.fromkeys(key.signature for key in self._classes))[:_MAX_SIGNATURES]
        unrestricted_count = unplaced_count + surplus_count - self._member_counts.total()
        # Per node, an upper bound on the members that can have their volumes there.
        self.max_counts: Ints | None = self._sum_limits(self._classes.values()) + max(unrestricted_count, 0)

    def find_feasible_domains(self, domains: Ints, fit_counts: FitCounts) -> Mask:
        """Return, by domain ID, whether every member can have its volumes on a node that fits it."""
        checks = self._run_checks(domains, fit_counts, str)
        feasible: Mask = (
            np.maximum.reduce([check.unmatched_counts for check in checks]) <= self._surplus_count
        )
        return feasible

    def find_nodes_for_pod(self, domains: Ints, fit_counts: FitCounts) -> Mask:
        """Return the nodes where the pod can have its volumes and takes no slot that a member needs."""
        signature, own = self._pod.signature, self._own_requirements
        own_fit_counts = self._get_fit_counts(fit_counts, signature)
        others = [
            item._replace(member_count=item.member_count - (key == own))
            for key, item in self._classes.items()
            if key.signature == signature and not self._surplus_count
        ]
        mask = MemberMatching(others, len(domains)).find_spare_nodes(domains, own_fit_counts)
        if own:
            mask &= self._sum_limits([self._classes[own]]) > 0
            for claim in own.shared_claims:
                if pool := self._shared_pools.get(claim):
                    sharer_counts = pool.count_sharers(domains, self._sum_usable_slots(fit_counts))
                    mask &= sharer_counts >= self._sharer_counts[claim] - self._surplus_count
        return mask

    def describe(self, domains: Ints, fit_counts: FitCounts, get_domain_name: Callable[[int], str]) -> str:
        """Name the claims that rule out the most suitable domain, and the fix.

        `get_domain_name` takes a node index.
        """
        checks = self._run_checks(domains, fit_counts, get_domain_name)
        unmatched_counts = np.maximum.reduce([check.unmatched_counts for check in checks])
        has_slots = sum_by_key(domains, self._get_fit_counts(fit_counts, self._pod.signature)) > 0
        has_nodes = sum_by_key(domains, self._view.nodes.present) > 0
        domain = int(np.lexsort((unmatched_counts, ~has_slots, ~has_nodes))[0])
        failed = (check for check in checks if check.unmatched_counts[domain] > self._surplus_count)
        return next(failed, checks[-1]).describe(domain)

    def _run_checks(
        self, domains: Ints, fit_counts: FitCounts, get_domain_name: Callable[[int], str]
    ) -> list[_Check]:
        """Return the checks, those with the most specific description first."""
        view, members, checks = self._view, self._members, []
        domain_count = int(domains.max()) + 1

        def get_name(domain: int) -> str:
            return get_domain_name(int(np.argmax((domains == domain) & view.nodes.present)))

        def describe_bound(domain: int) -> str:
            return describe_bound_claims(view, members, domains == domain, get_domain_name)

        def describe_pool(pool: VolumePool, usable_counts: Ints, domain: int) -> str:
            return describe_missing_volumes(members, pool, get_name(domain), int(usable_counts[domain]))

        def describe_shared(claim: Claim, domain: int) -> str:
            if claim.is_single_pod:
                return describe_single_pod_claim(claim, self._sharer_counts[claim])
            return describe_shared_claim(claim, self._sharer_counts[claim], get_name(domain))

        slots = self._sum_usable_slots(fit_counts)
        for claim, sharer_count in islice(self._sharer_counts.items(), _MAX_SHARED_CLAIMS):
            max_sharers = np.full(domain_count, int(claim.is_single_pod))
            if not claim.is_single_pod:
                if not (pool := self._shared_pools.get(claim)):
                    continue
                np.maximum.at(max_sharers, domains, pool.count_sharers(domains, slots))
            checks.append(_Check(sharer_count - max_sharers, partial(describe_shared, claim)))
        all_slots = sum(
            (self._get_fit_counts(fit_counts, key) for key in self._signatures), np.zeros_like(slots)
        )
        for pool, claim_count, max_claims_per_member in self._demands:
            usable_counts = pool.count_usable(domains, all_slots * max_claims_per_member)
            unmatched_counts = -((usable_counts - claim_count) // max_claims_per_member)
            checks.append(_Check(unmatched_counts, partial(describe_pool, pool, usable_counts)))
        unmatched_counts = np.zeros(domain_count, np.int64)
        for signature in self._signatures:
            classes = [item for key, item in self._classes.items() if key.signature == signature]
            unmatched_counts += MemberMatching(classes, len(domains)).count_unmatched(
                domains, self._get_fit_counts(fit_counts, signature), self._surplus_count
            )
        return [*checks, _Check(unmatched_counts, describe_bound)]

    def _add_member(self, member: Member) -> _Requirements:
        affinities, requests, shared_claims = [], [], []
        for claim in member.claims:
            if claim.affinity is not ANY_NODE:
                affinities.append(claim.affinity)
            if claim.is_shared and (claim.request or claim.is_single_pod):
                shared_claims.append(claim)
                self._sharer_counts[claim] += member.pod_count
            elif claim.request:
                requests.append(claim.request)
        requirements = _Requirements(
            member.signature, frozenset(affinities), tuple(requests), tuple(shared_claims)
        )
        self._member_counts[requirements] += member.pod_count
        return requirements

    def _build_pools(self) -> None:
        """Build a pool for each request, and one for all the requests of a class, which compete."""
        view = self._view
        self._demands: list[_PoolDemand] = []
        self._shared_pools: dict[Claim, VolumePool] = {}
        self._shared_nodes: dict[Claim, Ints] = {}
        counts_by_requests: Counter[tuple[VolumeRequest, ...]] = Counter()
        for key, count in self._member_counts.items():
            if key.requests:
                counts_by_requests[key.requests] += count
        if not (counts_by_requests or self._sharer_counts):
            return
        taken = find_taken_volumes(view, self._pod)
        requests = list(dict.fromkeys(item for items in counts_by_requests for item in items))[:_MAX_REQUESTS]
        request_sets = [frozenset([request]) for request in requests] + [
            frozenset(other for other in requests if other.class_name == request.class_name)
            for request in requests
        ]
        for request_set in dict.fromkeys(request_sets):
            pool = VolumePool(view, request_set, taken)
            counts = [(sum(map(pool.contains, items)), count) for items, count in counts_by_requests.items()]
            claim_count = sum(per_member * count for per_member, count in counts)
            self._demands.append(_PoolDemand(pool, claim_count, max(counts)[0]))
        for claim in islice(self._sharer_counts, _MAX_SHARED_CLAIMS):
            if claim.request is None:
                continue
            request_set = frozenset([claim.request])
            if (node_index := taken.node_by_claim.get(claim.name)) is None:
                pool = self._shared_pools[claim] = VolumePool(view, request_set, taken)
                self._shared_nodes[claim] = np.flatnonzero(pool.node_counts)
            else:
                # An assumed pod is binding it to a volume that its node can access.
                pool = VolumePool(view, request_set, taken._replace(by_request={}))
                self._shared_nodes[claim] = find_accessible_nodes(pool.supply, node_index)

    def _build_classes(self) -> dict[_Requirements, MemberClass]:
        """Members that have one node come first, so that the others cannot count the volumes they need."""
        nodes_by_key = {key: self._find_nodes(key) for key in self._member_counts}
        volume_counts = {pool: pool.node_counts.copy() for pool, _, _ in self._demands}
        classes = {}
        for key, node_indexes in sorted(nodes_by_key.items(), key=lambda item: len(item[1])):
            member_count = self._member_counts[key]
            limits = np.full(len(node_indexes), member_count)
            for pool, counts in volume_counts.items():
                if claim_count := sum(map(pool.contains, key.requests)):
                    limits = np.minimum(limits, counts[node_indexes] // claim_count)
                    if len(node_indexes) == 1 and not self._surplus_count:
                        counts[node_indexes] -= limits * claim_count
            if key.requests:
                node_indexes, limits = node_indexes[limits > 0], limits[limits > 0]
            classes[key] = MemberClass(node_indexes, limits, member_count)
        return classes

    def _find_nodes(self, requirements: _Requirements) -> Ints:
        node_sets = [
            self._resolver.find_nodes(affinity) for affinity in requirements.affinities or [ANY_NODE]
        ]
        node_sets += [
            self._shared_nodes[claim] for claim in requirements.shared_claims if claim in self._shared_nodes
        ]
        return reduce(partial(np.intersect1d, assume_unique=True), node_sets)

    def _sum_limits(self, classes: Iterable[MemberClass]) -> Ints:
        size, items = self._view.nodes.size, list(classes)
        node_indexes = np.concatenate([item.node_indexes for item in items])
        return np.bincount(node_indexes, np.concatenate([item.limits for item in items]), size).astype(
            np.int64
        )

    def _sum_usable_slots(self, fit_counts: FitCounts) -> Ints:
        """Return an upper bound on the restricted members per node, by requests and volumes."""
        slots = np.zeros(self._view.nodes.size, np.int64)
        for signature in self._signatures if self._sharer_counts else ():
            limits = self._sum_limits(
                item for key, item in self._classes.items() if key.signature == signature
            )
            slots += np.minimum(limits, self._get_fit_counts(fit_counts, signature))
        return slots

    def _get_fit_counts(self, fit_counts: FitCounts, signature: PodSignature) -> Ints:
        """A signature that `fit_counts` does not cover may fit on any node that it selects and tolerates."""
        by_signature = fit_counts if isinstance(fit_counts, Mapping) else {self._pod.signature: fit_counts}
        if signature in by_signature:
            return by_signature[signature]
        return self._view.nodes.labels.get_eligible_mask(signature.constraints) * self._member_counts.total()
