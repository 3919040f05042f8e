"""The volumes that unbound claims can still get: available ones, and those that a class can provision."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from extender.cache.view import ClusterView
from extender.cache.volume_supply import UNLIMITED, VolumeSupply
from extender.model.pod import Pod
from extender.model.volumes import VolumeRequest
from extender.scheduler.gang.volume_demand import get_volumes, resolve_claim
from extender.util.arrays import Ints, sum_by_key

_MAX_COMPETING_REQUESTS = 8

type NodeCounts = Counter[int]  # by node index


class TakenVolumes(NamedTuple):
    """The unbound claims of other pods, which will bind volumes that the cache still shows as available."""

    by_request: dict[VolumeRequest, NodeCounts]
    node_by_claim: dict[str, int]  # by claim name, for the assumed pods of the group's namespace


def find_taken_volumes(view: ClusterView, pod: Pod) -> TakenVolumes:
    """Count the claims of assumed pods, and of the remaining members of other gangs that have started."""
    taken = TakenVolumes({}, {})
    seen_claims = set()
    for info in filter(None, map(view.get_pod, view.volumes.assumed_pods)):
        other = info.pod
        for volume in get_volumes(other) if info.is_assumed and other.uid != pod.uid else ():
            claim = resolve_claim(view, other, other.name, volume)
            if claim and claim.request and (other.namespace, claim.name) not in seen_claims:
                seen_claims.add((other.namespace, claim.name))
                taken.by_request.setdefault(claim.request, Counter())[info.node_index] += 1
                if other.namespace == pod.namespace:
                    taken.node_by_claim[claim.name] = info.node_index
    for key, requests in view.volumes.member_requests.items():
        reservation = view.reservations.get(key)
        if reservation and reservation.priority >= pod.priority and key != pod.group:
            counts = dict(
                zip(reservation.node_indexes.tolist(), reservation.amounts["pods"].tolist(), strict=True)
            )
            for request in requests:
                taken.by_request.setdefault(request, Counter()).update(counts)
    return taken


class VolumePool:
    """The volumes that at least one of `requests`, all of one class, accepts."""

    def __init__(self, view: ClusterView, requests: frozenset[VolumeRequest], taken: TakenVolumes) -> None:
        self.requests = requests
        any_request = next(iter(requests))
        self.class_name = any_request.class_name
        self.supply = view.volumes.get_supply(requests).copy()
        competing = [request for request in taken.by_request if request.class_name == self.class_name]
        for request in competing[:_MAX_COMPETING_REQUESTS]:
            self._subtract_taken(view, request, taken.by_request[request])
        self.provisioning_affinity = view.volumes.get_provisioning_affinity(any_request)
        if self.provisioning_affinity:
            self.supply.add(self.provisioning_affinity, UNLIMITED)
        self.node_counts = self.supply.count_by_node()

    def contains(self, request: VolumeRequest) -> bool:
        """Return whether every volume that `request` accepts is in this pool."""
        return any(map(request.implies, self.requests))

    def count_usable(self, domains: Ints, claim_limits: Ints) -> Ints:
        """Return an upper bound on the volumes that each domain can use, given a limit for each node."""
        counts = sum_by_key(domains, np.minimum(self.supply.local_counts, claim_limits))
        for affinity, count in self.supply.multi_node_counts.items():
            nodes = self.supply.resolver.find_nodes(affinity)
            counts += np.minimum(np.bincount(domains[nodes], claim_limits[nodes], len(counts)), count)
        return counts.astype(np.int64)

    def count_sharers(self, domains: Ints, fit_counts: Ints) -> Ints:
        """Return, per node, the most members of its domain that fit on the nodes of one of its volumes."""
        counts: Ints = fit_counts * (self.supply.local_counts > 0)
        for affinity in self.supply.multi_node_counts:
            nodes = self.supply.resolver.find_nodes(affinity)
            totals = sum_by_key(domains[nodes], fit_counts[nodes]).astype(np.int64)
            counts[nodes] = np.maximum(counts[nodes], totals[domains[nodes]])
        return counts

    def _subtract_taken(self, view: ClusterView, request: VolumeRequest, counts: NodeCounts) -> None:
        if not self.contains(request):
            # kube-scheduler binds the smallest volume that fits, so those outside this pool count first.
            index = view.volumes
            outside = index.get_supply(self.requests | {request}).count_by_node()
            outside -= index.get_supply(self.requests).count_by_node()
            accepted = index.get_supply(frozenset([request])).count_by_node()
            counts = Counter(
                {node: int(min(count, accepted[node]) - outside[node]) for node, count in counts.items()}
            )
        for node_index, count in (+counts).items():
            self.supply.take(node_index, count)


def find_accessible_nodes(supply: VolumeSupply, node_index: int) -> Ints:
    """Return the node, and the others that can access one of the volumes that it can."""
    node_sets = map(supply.resolver.find_nodes, supply.multi_node_counts)
    return np.unique(np.concatenate([[node_index], *(nodes for nodes in node_sets if node_index in nodes)]))
