"""The members that a group still needs, and how many of them fit on each node by requests."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice

import numpy as np

from extender.model.owner import RolloutStrategy
from extender.model.pod import PodSignature
from extender.model.requests import ResourceAmounts
from extender.scheduler.framework.cycle_state import CycleMode, CycleState
from extender.scheduler.gang.first_fit import assign_first_fit
from extender.scheduler.gang.ranks import collect_ranks
from extender.scheduler.gang.rollout import count_anchor_members, find_outgoing_pods
from extender.scheduler.gang.segments import Segments
from extender.scheduler.gang.volumes import find_volume_constraints
from extender.scheduler.reservations.uncreated import get_uncreated_allowance
from extender.util.arrays import Ints, Mask

MAX_SIGNATURES = 8
# A pod that requests more than this fraction of the largest node is assumed to be a worker.
_MAX_LAUNCHER_FRACTION = 0.25
_UNLIMITED = 2**31
_STANDARD_RESOURCES = ("cpu", "memory", "pods", "ephemeral-storage")


def get_size_key(signature: PodSignature) -> tuple[object, ...]:
    """Order signatures by size. Any extended resource, such as a GPU, outweighs any amount of CPU."""
    requests = signature.requests
    return _sum_extended_resources(signature), requests.cpu, requests.memory, requests.amounts


def compute_fit_counts(free: Mapping[str, Ints], amounts: ResourceAmounts) -> Ints:
    """Return how many pods that each need `amounts` fit on each node."""
    counts: Ints = np.minimum.reduce([free[name] // amount for name, amount in amounts])
    return np.maximum(counts, 0, out=counts)


class GangCapacity:
    """`relaxed` adds capacity reserved for `pack`, and nodes that only this pod's volumes exclude."""

    def __init__(self, state: CycleState, *, relaxed: bool) -> None:
        self._state = state
        self._relaxed = relaxed
        pod = state.pod
        self.group = state.view.get_group(pod)
        self.signature = pod.signature
        self.placed = count_anchor_members(state, self.group)
        self.placed_count = int(self.placed.sum())
        self.needed, self.uncreated_count = self._count_needed()
        self.largest = next(iter(self.needed))
        unplaced_count = sum(self.needed.values())
        if has_segments := bool(state.placement.segment_size and pod.rank):
            # Any member can share a segment with any other, so each takes a slot of the largest size.
            self.signature, self.needed = self.largest, {self.largest: unplaced_count}
        self.amounts = {signature: state.view.get_amounts(signature) for signature in self.needed}
        outgoing = {info.pod.uid: info.node_index for info in find_outgoing_pods(state, self.group)}
        view = state.capacity_view.without_pods(outgoing) if outgoing else state.capacity_view
        self.free = {
            name: view.get_free(name)
            for name in {name for amounts in self.amounts.values() for name, _ in amounts}
        }
        if view.reservations:
            for name, free in self.free.items():
                free -= state.get_reserved(name, required_only=relaxed)
        if any(signature.device_claims for signature in self.needed):
            self._credit_allocated_devices()
        outgoing_mask = np.zeros(state.nodes.size, np.bool_)
        outgoing_mask[list(outgoing.values())] = True
        self.volumes = find_volume_constraints(state.view, pod, self.group, unplaced_count)
        self.max_counts = {
            signature: self._compute_max_counts(signature, outgoing_mask) for signature in self.needed
        }
        self.fit_counts: dict[PodSignature, Ints] = {
            signature: np.minimum(compute_fit_counts(self.free, self.amounts[signature]), max_counts)
            for signature, max_counts in self.max_counts.items()
        }
        self.node_fit_counts = self.fit_counts[self.signature]  # regardless of segments
        self.ranks = collect_ranks(
            state,
            self.group,
            self.placed,
            None if has_segments else self.signature,
            self.needed[self.signature],
        )
        self.segments = None
        if has_segments and self.ranks:
            topology = state.nodes.topology
            domains = topology.get_domains(topology.tree.get_depth(state.placement.segment_within))
            self.segments = Segments(self.ranks, state.placement.segment_size, domains, self.node_fit_counts)
            self.fit_counts[self.signature] = self.segments.usable_counts

    @property
    def can_relax(self) -> bool:
        return not self._relaxed and bool(self._state.view.reservations or self._has_own_volumes())

    @property
    def exceeds_uncreated_limit(self) -> bool:
        return self.uncreated_count > get_uncreated_allowance(self._state.view, self._state.pod)

    @property
    def exceeds_owner_size(self) -> bool:
        """Whether more members are pending than the owner wants. Its scale-up event can arrive after them."""
        state = self._state
        size = None if state.placement.group_size else state.view.get_group_size(state.pod)
        return size is not None and size < self.group.pending_signatures[state.pod.signature]

    @property
    def may_have_only_launchers(self) -> bool:
        """Whether this is a gang whose uncreated members may be much larger than its existing ones."""
        state, largest = self._state, self.largest
        owner = state.pod.owner
        has_one_template = owner and owner.has_one_template and not state.placement.group_by
        if has_one_template or not (self.uncreated_count and state.placement.is_gang):
            return False
        max_cpu, max_memory, _ = state.nodes.capacity.max(axis=1) * _MAX_LAUNCHER_FRACTION
        requests = largest.requests
        is_small = (
            not _sum_extended_resources(largest) and requests.cpu < max_cpu and requests.memory < max_memory
        )
        return bool(is_small) and self.group.pending_signatures[largest] < 2

    def assign_members(self, node_indexes: Ints) -> dict[PodSignature, Ints]:
        """Fill the nodes in order, largest signature first, with as many members as fit."""
        if segments := self.segments:
            pinned_counts = segments.pinned_counts[node_indexes]
            spare_counts = segments.usable_counts[node_indexes] - pinned_counts
            return {self.signature: pinned_counts + assign_first_fit(spare_counts, segments.unpinned_count)}
        if len(self.needed) == 1:
            signature = self.signature
            return {
                signature: assign_first_fit(self.fit_counts[signature][node_indexes], self.needed[signature])
            }
        member_counts = self._assign_in_order(node_indexes, self.needed)
        if not self.is_complete(member_counts):
            # A large member may have taken the only node that a smaller one can use.
            most_constrained_first = sorted(
                self.needed, key=lambda signature: np.count_nonzero(self.fit_counts[signature][node_indexes])
            )
            if self.is_complete(alternative := self._assign_in_order(node_indexes, most_constrained_first)):
                return alternative
        return member_counts

    def is_complete(self, member_counts: Mapping[PodSignature, Ints]) -> bool:
        return all(member_counts[signature].sum() >= count for signature, count in self.needed.items())

    def find_nodes_for_member(self, node_indexes: Ints, member_counts: Mapping[PodSignature, Ints]) -> Ints:
        """Return those of `node_indexes` where this pod fits beside the members of the other signatures."""
        if len(member_counts) == 1:
            return node_indexes[self.fit_counts[self.signature][node_indexes] > 0]
        free = {name: amounts[node_indexes] for name, amounts in self.free.items()}
        for signature, counts in member_counts.items():
            for name, amount in self.amounts[signature] if signature != self.signature else ():
                free[name] -= counts * amount
        return node_indexes[compute_fit_counts(free, self.amounts[self.signature]) > 0]

    def count_fits_ignoring_volumes(self) -> Ints:
        """Return, per node, how many of the largest members fit by requests, taints and selectors."""
        eligible = (
            self._state.nodes.labels.get_eligible_mask(self.largest.constraints)
            & self._state.feasible.allowed_mask
        )
        max_counts = eligible * self._compute_node_limit(self.largest)
        fit_counts: Ints = np.minimum(compute_fit_counts(self.free, self.amounts[self.largest]), max_counts)
        return fit_counts

    def find_nominated_nodes(self) -> Mask:
        """Return the nodes on which a member is nominated. kube-scheduler counts its requests there."""
        names = [name for name in self.group.nominated_nodes if name in self._state.nodes.indexes]
        return self._state.nodes.build_mask(names)

    def _assign_in_order(
        self, node_indexes: Ints, signatures: Iterable[PodSignature]
    ) -> dict[PodSignature, Ints]:
        free = {name: amounts[node_indexes] for name, amounts in self.free.items()}
        member_counts = {}
        for signature in signatures:
            fit_counts = np.minimum(
                compute_fit_counts(free, self.amounts[signature]), self.max_counts[signature][node_indexes]
            )
            member_counts[signature] = assign_first_fit(fit_counts, self.needed[signature])
            for name, amount in self.amounts[signature]:
                free[name] -= member_counts[signature] * amount
        return member_counts

    def _count_needed(self) -> tuple[dict[PodSignature, int], int]:
        """Return the unplaced members by signature, largest first, and how many of them are uncreated.

        Uncreated members are assumed to have the largest signature seen.
        """
        state, own = self._state, self.signature
        all_pending, placed_signatures = self.group.pending_signatures, self.group.placed_signatures
        if state.pod.group and state.pod.group.rollout is RolloutStrategy.SURGE:
            # Other signatures belong to other revisions. One that can never start must not block this one.
            all_pending, placed_signatures = Counter({own: all_pending[own]}), Counter()
        pending = Counter(dict(islice(all_pending.items(), MAX_SIGNATURES)))
        pending[own] = max(all_pending[own], 1)
        existing_count = max(all_pending.total(), pending.total())
        size = state.view.get_group_size(state.pod)
        total = existing_count if size is None else max(size - self.placed_count, 1)
        # The limit on uncreated members also applies to a gang that grows after it has started.
        if self.placed_count or not state.placement.is_gang:
            total = min(
                max(total, existing_count), existing_count + get_uncreated_allowance(state.view, state.pod)
            )
        if total > pending.total():
            largest = max((*pending, *islice(placed_signatures, MAX_SIGNATURES)), key=get_size_key)
            pending[largest] += total - pending.total()
        needed = {}
        remaining_count = total - 1
        for signature in sorted(pending, key=get_size_key, reverse=True):
            is_own = signature == own
            other_count = min(pending[signature] - is_own, remaining_count)
            remaining_count -= other_count
            if other_count or is_own:
                needed[signature] = other_count + is_own
        return needed, max(total - existing_count, 0)

    def _compute_max_counts(self, signature: PodSignature, outgoing_mask: Mask) -> Ints:
        """Return how many more members of the signature each node may take, regardless of requests."""
        max_counts: Ints = self._find_eligible_nodes(signature, outgoing_mask) * self._compute_node_limit(
            signature
        )
        if (device_mask := self._state.view.get_device_demand(signature).node_mask) is not None:
            max_counts = max_counts * device_mask
        if self.volumes and self.volumes.max_counts is not None and len(self.needed) == 1:
            max_counts = np.minimum(max_counts, self.volumes.max_counts)
        return max_counts

    def _compute_node_limit(self, signature: PodSignature) -> Ints | int:
        """Return how many more members a node may take, regardless of requests."""
        state, constraints = self._state, signature.constraints
        limit = 1 if constraints.one_per_node else constraints.host_skew
        if limit and not constraints.one_per_node and state.placement.is_gang:
            # maxSkew limits a node only while the eligible nodes of another domain stay empty.
            topology = state.nodes.topology
            domains = topology.get_domains(topology.tree.get_depth(state.placement.within))
            limit *= len(np.unique(domains[state.nodes.labels.get_eligible_mask(constraints)])) > 1
        return np.maximum(limit - self.placed, 0) if limit else _UNLIMITED

    def _credit_allocated_devices(self) -> None:
        """A failed binding can leave a pending member's claim allocated. It must not count twice."""
        view = self._state.view
        for info in self.group.members.values():
            signature = info.pod.signature
            if info.node_index < 0 and signature.device_claims and signature in self.needed:
                demand = view.get_device_demand(signature, info.pod)
                if not demand.amounts and demand.node_mask is not None and demand.node_mask.sum() == 1:
                    for resource, amount in view.get_device_demand(signature).amounts:
                        self.free[resource][demand.node_mask] += amount

    def _has_own_volumes(self) -> bool:
        pending = self._state.pod.pending
        return bool(pending and pending.has_own_volumes) or self.volumes is not None

    def _find_eligible_nodes(self, signature: PodSignature, outgoing_mask: Mask) -> Mask:
        state, feasible = self._state, self._state.feasible
        eligible = state.nodes.labels.get_eligible_mask(signature.constraints) & feasible.allowed_mask
        # The candidates reflect constraints that only kube-scheduler sees, but only for this signature.
        # In preemption, and for a nominated node, they are a small subset of the nodes that fit.
        if signature != state.pod.signature or state.is_preemption or self._is_nominated_node_call():
            return eligible
        candidates = feasible.candidate_mask & feasible.allowed_mask
        if self._relaxed and self._has_own_volumes():
            return candidates | eligible
        if self.group.nominated_nodes:
            outgoing_mask = outgoing_mask | self.find_nominated_nodes()
        return candidates | (eligible & outgoing_mask)

    def _is_nominated_node_call(self) -> bool:
        state = self._state
        node_name = (
            state.mode is CycleMode.SCHEDULE and state.pod.pending and state.pod.pending.nominated_node
        )
        candidate_mask = state.feasible.candidate_mask
        return bool(
            node_name
            and candidate_mask[state.nodes.get_indexes([node_name])[0]]
            and np.count_nonzero(candidate_mask) == 1
        )


def _sum_extended_resources(signature: PodSignature) -> int:
    amounts = (amount for name, amount in signature.requests.amounts if name not in _STANDARD_RESOURCES)
    return sum(amounts) + bool(signature.device_claims)
