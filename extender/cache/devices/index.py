"""The cache's interface to Dynamic Resource Allocation.

Devices appear as resources that are counted per node, so that gang planning and reservations treat them
like CPU. A count is a lower bound: a pod that fits by it also passes kube-scheduler's allocator.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial, reduce

import numpy as np
from cachetools import LRUCache

from extender.cache.devices.assumed import AssumedDevices, Assumption
from extender.cache.devices.claims import ClaimStore
from extender.cache.devices.matcher import DeviceMatcher
from extender.cache.devices.resources import NO_DEMAND, DeviceDemand, DeviceResources, normalize_bundle
from extender.cache.devices.table import DeviceTable
from extender.cache.events import CacheEvents
from extender.cache.node_table import UNKNOWN_NODE, NodeTable
from extender.cache.pod_info import PodChange
from extender.model.api_types import NodeSelector
from extender.model.devices import DeviceClass, ResourceSlice, is_accelerator_driver
from extender.model.pod import Pod, PodSignature
from extender.model.resource_claims import (
    ALL_DEVICES,
    COMPLEX_CLAIMS,
    MAX_CLAIMS_PER_POD,
    Bundle,
    ClaimSpec,
    ResourceClaim,
)
from extender.model.selectors import build_selector
from extender.util.arrays import Ints, Mask

__all__ = ["NO_DEMAND", "DeviceDemand", "DeviceIndex"]

MISSING_TEMPLATE = "a ResourceClaimTemplate that it names doesn't exist, or Stowage may not list it"
MISSING_CLAIM = "a ResourceClaim that it names doesn't exist, or Stowage may not list it"
SHARED_CLAIM = "it shares a ResourceClaim that is not allocated yet"
_MAX_CACHED_COUNTS = 32

type _Totals = Mapping[Bundle, Mapping[int, int]]  # assumed allocations, by bundle and then by node index


class DeviceIndex:
    def __init__(self, nodes: NodeTable, events: CacheEvents) -> None:
        self._nodes, self._events = nodes, events
        self.table = DeviceTable(nodes)
        self.matcher = DeviceMatcher(self.table)
        self.claims = ClaimStore()
        self._assumed = AssumedDevices(nodes, self.claims, self.matcher)
        self._resources = DeviceResources(nodes, self.table, self.matcher)
        # Results for the current allocations, without assumed devices. None stands for the accelerators.
        self._unallocated: LRUCache[str | None, Ints] = LRUCache(_MAX_CACHED_COUNTS)
        self._accelerator_rows: Mask | None = None
        events.requests_changed.append(self._assumed.update_pod)
        events.pod_updated.append(self._on_pod_updated)
        events.pod_removed.append(lambda pod: self.claims.update_references(pod, -1))
        events.node_added.append(lambda node_index: self._on_node_changed(node_index, node_index))
        events.node_removed.append(lambda node_index: self._on_node_changed(node_index, UNKNOWN_NODE))
        nodes.on_resize.append(lambda _: self._invalidate())

    # Watch events. None removes the object. A claim's or template's key is `namespace/name`.

    def set_slice(self, name: str, resource_slice: ResourceSlice | None) -> None:
        if self.table.set_slice(name, resource_slice):
            self._invalidate()
            self._events.change_count += 1

    def set_class(self, name: str, device_class: DeviceClass | None) -> None:
        if self.matcher.set_class(name, device_class):
            self._assumed.invalidate_all()
            self._invalidate()
            self._events.change_count += 1

    def set_template(self, key: str, spec: ClaimSpec | None) -> None:
        if self.claims.templates.get(key) == spec:
            return
        if spec:
            self.claims.templates[key] = spec
        else:
            del self.claims.templates[key]
        self._assumed.invalidate_template(key)
        self._events.change_count += 1

    def set_claim(self, key: str, claim: ResourceClaim | None) -> None:
        previous = self.claims.claims.get(key)
        if previous == claim:
            return
        for record, sign in ((previous, -1), (claim, 1)):
            if record and record.devices:
                self.table.update_allocations(record.devices, sign)
                self._unallocated.clear()
        self._assumed.invalidate_pods(self.claims.set_claim(key, claim))
        self._events.change_count += 1

    # Demand.

    def get_demand(self, signature: PodSignature, pod: Pod | None = None) -> DeviceDemand:
        """Return what a pod needs in addition to its requests.

        With `pod`, its generated claims replace their templates. That matters if a template was deleted, or
        if a claim stayed allocated after a failed binding.
        """
        requested, backed_resources = signature.device_claims, self.matcher.class_by_resource
        if requested is None and not backed_resources:
            return NO_DEMAND
        extended = tuple(item for item in signature.requests.amounts if item[0] in backed_resources)
        if requested is None and not extended:
            return NO_DEMAND
        reason = COMPLEX_CLAIMS if requested and len(requested.sources) > MAX_CLAIMS_PER_POD else ""
        specs: list[ClaimSpec] = []
        masks: list[Mask] = []
        for key, spec, claim in self.claims.resolve_claims(requested, pod):
            if spec is None:
                reason = reason or (MISSING_CLAIM if key else MISSING_TEMPLATE)
            elif claim and claim.is_allocated:
                if claim.node_selector:
                    masks.append(self._select_nodes(claim.node_selector))
            elif key and spec.bundles and (node_indexes := self._assumed.find_claim_nodes(key)):
                masks.append(np.isin(np.arange(self._nodes.size), node_indexes))
            else:
                specs.append(spec)
                # Its users would be counted on several nodes, but the first of them pins the others.
                if spec.bundles and len(self.claims.pods_by_claim.get(key, ())) > 1:
                    reason = reason or SHARED_CLAIM
        demand = self._resources.get_demand(tuple(specs), extended)
        if demand.node_mask is not None:
            masks.append(demand.node_mask)
        return demand._replace(
            node_mask=reduce(np.logical_and, masks) if masks else None,
            uncountable_reason=reason or demand.uncountable_reason,
        )

    # Supply. `resource` must be one that `provides` accepts.

    def provides(self, resource: str) -> bool:
        """Return whether `resource` is from `get_demand`, or an extended resource that a class backs."""
        return self._resources.provides(resource)

    def get_capacity(self, resource: str, base_capacity: Ints) -> Ints:
        """Return a new array. `base_capacity` applies on nodes where a device plugin provides `resource`."""
        counter = self._resources.get_counter(self._resources.get_bundle(resource))
        return self._merge_with_base(resource, base_capacity, counter.capacity)

    def get_free(self, resource: str, base_free: Ints, changes: Sequence[PodChange] = ()) -> Ints:
        """Return a new array. `base_free` applies on nodes where a device plugin provides `resource`."""
        bundle = self._resources.get_bundle(resource)
        counter = self._resources.get_counter(bundle)
        released_rows, totals = self._apply_changes(changes)
        available = ~self.table.is_allocated
        available[released_rows] = True
        if released_rows:
            free = counter.count_devices(available)
        else:
            if resource not in self._unallocated:
                self._unallocated[resource] = counter.count_devices(available)
            free = self._unallocated[resource].copy()
        for other, counts in totals.items():
            node_indexes, allocation_counts = _to_arrays(counts)
            unit, multiple = normalize_bundle(other)
            if unit == bundle:
                taken = allocation_counts * multiple
            else:
                # Each device that another request takes can prevent one allocation of this bundle.
                taken = self._estimate_taken(other, counter.rows & available, node_indexes, allocation_counts)
            free[node_indexes] -= taken * counter.device_count
        if totals.keys() - {bundle} and not (counter.is_plain or bundle.match_attributes):
            # Another lower bound, which is tighter if the bundle has spare devices.
            free = np.maximum(free, counter.count_devices(available, partial(self._count_assumed, totals)))
        return self._merge_with_base(resource, base_free, np.maximum(free, 0))

    def convert_amounts(self, amounts: Ints, source: str, target: str) -> Ints:
        """Return, per node, how much of `target` the `amounts` of an overlapping resource can use up."""
        converted = np.zeros_like(amounts)
        if len(node_indexes := np.flatnonzero(amounts)):
            resources = self._resources
            bundle, counter = (
                resources.get_bundle(source),
                resources.get_counter(resources.get_bundle(target)),
            )
            counts = -(-amounts[node_indexes] // resources.get_counter(bundle).device_count)
            taken = self._estimate_taken(bundle, counter.rows, node_indexes, counts)
            converted[node_indexes] = taken * counter.device_count
        return converted

    def get_pod_amounts(self, pod: Pod, resource: str) -> int:
        """Return how many devices of `resource` a placed pod holds through DRA, and frees when it ends."""
        rows = self._resources.get_counter(self._resources.get_bundle(resource)).rows
        self._assumed.refresh()
        amount = int(rows[self._find_own_rows(pod)].sum())
        for assumption in self._assumed.by_pod.get(pod.uid, ()):
            if self._assumed.count_users(assumption) <= 1:
                node_indexes, counts = _to_arrays({assumption.node_index: 1})
                available = rows & ~self.table.is_allocated
                amount += int(self._estimate_taken(assumption.bundle, available, node_indexes, counts)[0])
        return amount

    def find_overlapping(self, resource: str) -> Collection[str]:
        """Return the other resources that can match the same devices."""
        return self._resources.find_overlapping(resource) if self.provides(resource) else ()

    def is_accelerator(self, resource: str) -> bool:
        rows = self._resources.estimate_rows(self._resources.get_bundle(resource))
        return bool((rows & self._get_accelerator_rows()).any())

    def count_free_accelerators(self, changes: Sequence[PodChange] = ()) -> Ints | None:
        """Return the free devices of accelerator drivers per node, or None if the cluster has none."""
        if not self.table.devices or not (rows := self._get_accelerator_rows()).any():
            return None
        released_rows, totals = self._apply_changes(changes)
        available = rows & ~self.table.is_allocated
        if None not in self._unallocated:
            self._unallocated[None] = self.table.count_by_node(available)
        available[released_rows] = rows[released_rows]
        free = self.table.count_by_node(available) if released_rows else self._unallocated[None]
        return np.maximum(free - self._count_assumed(totals, available), 0)

    def _count_assumed(self, totals: _Totals, rows: Mask) -> Ints:
        """Return, per node, the most of `rows` that the assumed allocations can take."""
        taken = np.zeros(self._nodes.size, np.int64)
        for bundle, counts in totals.items():
            node_indexes, allocation_counts = _to_arrays(counts)
            taken[node_indexes] += self._estimate_taken(bundle, rows, node_indexes, allocation_counts)
        return taken

    def _apply_changes(self, changes: Sequence[PodChange]) -> tuple[list[int], _Totals]:
        """Return the rows that the changes deallocate, and the assumed allocations after them."""
        assumed = self._assumed
        assumed.refresh()
        released_rows: list[int] = []
        deltas: Counter[Assumption] = Counter()
        # The last change of a pod replaces its cached state and its earlier changes.
        for uid, (info, sign) in {change.info.pod.uid: change for change in changes}.items():
            deltas.subtract(assumed.by_pod.get(uid, ()))
            if sign > 0:
                deltas.update(assumed.build_assumptions(info.pod, info.node_index))
            else:
                released_rows += self._find_own_rows(info.pod)
        if not deltas:
            return released_rows, assumed.totals
        totals = {bundle: counts.copy() for bundle, counts in assumed.totals.items()}
        for assumption, delta in deltas.items():
            if assumption.shared_key:
                user_count = assumed.count_users(assumption)
                delta = (user_count + delta > 0) - (user_count > 0)
            totals.setdefault(assumption.bundle, Counter())[assumption.node_index] += delta
        return released_rows, totals

    def _estimate_taken(self, bundle: Bundle, rows: Mask, node_indexes: Ints, counts: Ints) -> Ints:
        """Return the most of `rows` that `counts` allocations of `bundle` can take on each of the nodes."""
        taken = np.zeros_like(counts)
        for request in bundle.requests:
            shares, largest_count = [], 0
            for option in request:
                shared_rows = rows & self.matcher.estimate_rows(option.selection)
                limits = self.table.count_by_node(shared_rows)[node_indexes]
                count = self.table.size if option.count == ALL_DEVICES else option.count
                shares.append(np.minimum(counts * count, limits))
                largest_count = max(largest_count, count)
            taken += np.minimum(np.sum(shares, axis=0), counts * largest_count)
        return taken

    def _find_own_rows(self, pod: Pod) -> list[int]:
        return [
            row for claim in self.claims.get_own_claims(pod) for row in self.table.find_rows(claim.devices)
        ]

    def _merge_with_base(self, resource: str, base: Ints, counts: Ints) -> Ints:
        allocatable = self._nodes.allocatable.get(resource)
        return counts.copy() if allocatable is None else np.where(allocatable > 0, base, counts)

    def _select_nodes(self, node_selector: NodeSelector) -> Mask:
        mask = np.zeros(self._nodes.size, np.bool_)
        for term in node_selector.node_selector_terms:
            if expressions := term.match_expressions + term.match_fields:
                mask |= self._nodes.labels.match_selector(build_selector({}, expressions))
        return mask

    def _get_accelerator_rows(self) -> Mask:
        if self._accelerator_rows is None:
            table = self.table
            self._accelerator_rows = np.zeros(table.size, np.bool_)
            for driver in {resource_slice.driver for resource_slice in table.slices.values()}:
                rows = self.matcher.find_driver_rows(driver)
                node_count = np.count_nonzero(table.count_by_node(rows))
                if node_count and is_accelerator_driver(driver, node_count / len(self._nodes.indexes)):
                    self._accelerator_rows |= rows
        return self._accelerator_rows

    def _invalidate(self) -> None:
        self._resources.invalidate()
        if self._unallocated:
            self._unallocated.clear()
        self._accelerator_rows = None

    def _on_pod_updated(self, previous: Pod | None, pod: Pod, now: float) -> None:
        if previous and previous.claims:
            self.claims.update_references(previous, -1)
        if pod.claims and not pod.finished:
            self.claims.update_references(pod, 1)

    def _on_node_changed(self, node_index: int, new_index: int) -> None:
        self._assumed.invalidate_node(node_index)
        self.table.set_node_index(self._nodes.get_name(node_index), new_index)
        self._invalidate()


def _to_arrays(counts: Mapping[int, int]) -> tuple[Ints, Ints]:
    return np.fromiter(counts, np.int64, len(counts)), np.fromiter(counts.values(), np.int64, len(counts))
