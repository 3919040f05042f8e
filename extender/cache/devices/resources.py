"""Presents bundles of device requests as named resources, and converts claims to amounts of them."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from cachetools import Cache, LRUCache

from extender.cache.devices.assumed import build_class_bundle
from extender.cache.devices.counters import BundleCounter, is_plain, is_within_limit
from extender.cache.devices.matcher import EXPENSIVE_SELECTOR, MAX_COST, DeviceMatcher
from extender.cache.devices.table import DeviceTable
from extender.cache.node_table import NodeTable
from extender.model.devices import DeviceKind
from extender.model.resource_claims import (
    ALL_DEVICES,
    COMPLEX_CLAIMS,
    MAX_SELECTION_CHARACTERS,
    UNSUPPORTED_CONSTRAINTS,
    Alternative,
    Bundle,
    ClaimSpec,
    Selection,
    count_selection_characters,
)
from extender.util.arrays import Mask

REASONS_BY_KIND = frozendict(
    {
        DeviceKind.PARTITIONABLE: "the devices that it requests are partitionable",
        DeviceKind.SHARED: "the devices that it requests are shared between claims",
        DeviceKind.MULTI_NODE: "the devices that it requests don't belong to one node",
        DeviceKind.EXCLUSIVE: "the devices that it requests have taints that it doesn't tolerate",
    }
)
_MAX_SELECTIONS_PER_POD = 32
_MAX_RESOURCES = 256
_MAX_CACHED_COUNTERS = 32


class DeviceDemand(NamedTuple):
    amounts: tuple[tuple[str, int], ...] = ()  # in addition to the pod's requests
    node_mask: Mask | None = None  # where its allocated claims are available
    uncountable_reason: str = ""  # a constant clause about the pod; `amounts` may be incomplete if it is set
    has_alternatives: bool = False  # firstAvailable


NO_DEMAND = DeviceDemand()

type _DemandKey = tuple[tuple[ClaimSpec, ...], tuple[tuple[str, int], ...]]


class DeviceResources:
    def __init__(self, nodes: NodeTable, table: DeviceTable, matcher: DeviceMatcher) -> None:
        self._nodes, self._table, self._matcher = nodes, table, matcher
        self._bundles: LRUCache[str, Bundle] = LRUCache(_MAX_RESOURCES)  # by resource name
        self._counters: LRUCache[Bundle, BundleCounter] = LRUCache(_MAX_CACHED_COUNTERS)
        self._demands: LRUCache[_DemandKey, DeviceDemand] = LRUCache(_MAX_CACHED_COUNTERS)
        self._overlaps: dict[str, list[str]] = {}

    def invalidate(self) -> None:
        """Call when the table's rows, the classes or the nodes change."""
        if self._counters or self._demands or self._overlaps:
            self._counters.clear()
            self._demands.clear()
            self._overlaps.clear()

    def provides(self, resource: str) -> bool:
        return resource in self._matcher.class_by_resource or resource in self._bundles

    def get_bundle(self, resource: str) -> Bundle:
        class_name = self._matcher.class_by_resource.get(resource)
        return build_class_bundle(class_name, 1) if class_name else self._bundles[resource]

    def get_counter(self, bundle: Bundle) -> BundleCounter:
        if (counter := self._counters.get(bundle)) is None:
            counter = BundleCounter(bundle, self._table, self._matcher, self._nodes.size)
            self._counters[bundle] = counter
        return counter

    def estimate_rows(self, bundle: Bundle) -> Mask:
        return reduce(np.logical_or, map(self._matcher.estimate_rows, bundle.selections))

    def find_overlapping(self, resource: str) -> list[str]:
        if resource not in self._overlaps:
            rows = self.estimate_rows(self.get_bundle(resource))
            # LRUCache.__getitem__ would refresh every name's position in the eviction order.
            others = {name: self.get_bundle(name) for name in self._matcher.class_by_resource}
            others |= {name: Cache.__getitem__(self._bundles, name) for name in self._bundles}
            self._overlaps[resource] = [
                name
                for name, bundle in others.items()
                if name != resource and (rows & self.estimate_rows(bundle)).any()
            ]
        return self._overlaps[resource]

    def get_demand(self, specs: tuple[ClaimSpec, ...], extended: tuple[tuple[str, int], ...]) -> DeviceDemand:
        """`extended` holds the pod's requests for extended resources that DRA backs."""
        demand = self._demands.get((specs, extended))
        if demand is None or not all(self._bundles.get(name) for name, _ in demand.amounts):
            demand = self._demands[specs, extended] = self._compute_demand(specs, extended)
        return demand

    def _compute_demand(
        self, specs: Sequence[ClaimSpec], extended: Sequence[tuple[str, int]]
    ) -> DeviceDemand:
        bundles = [bundle for spec in specs for bundle in spec.bundles]
        admin_requests = {request for spec in specs for request in spec.admin_requests}
        demand = DeviceDemand(
            has_alternatives=any(len(request) > 1 for bundle in bundles for request in bundle.requests)
        )
        selections = [selection for bundle in bundles for selection in bundle.selections]
        selections += [request.selection for request in admin_requests]
        reason = next(filter(None, (spec.uncountable_reason for spec in specs)), "")
        if reason := reason or self._evaluate_selections(dict.fromkeys(selections)):
            return demand._replace(uncountable_reason=reason)
        for resource, amount in extended:
            bundle = build_class_bundle(self._matcher.class_by_resource[resource], amount)
            rows = self.estimate_rows(bundle)
            if any((rows & self.estimate_rows(other)).any() for other in set(bundles)):
                bundles.append(bundle)
            elif not self._has_device_plugin(resource):
                reason = reason or self._evaluate_selections(bundle.selections) or self._diagnose(bundle)
        counts, merge_error = self._merge_overlapping(_count_equal_bundles(bundles))
        if merge_error:
            return demand._replace(uncountable_reason=merge_error)
        amounts = []
        for bundle, count in counts.items():
            if diagnosis := self._diagnose(bundle):
                reason = reason or diagnosis
            else:
                amounts.append((self._register(bundle), count * self.get_counter(bundle).device_count))
        masks = [
            self._table.count_by_node(self._matcher.get_match(request.selection).selected)
            >= max(request.count, 1)
            for request in admin_requests
        ]
        node_mask = reduce(np.logical_and, masks) if masks else None
        return DeviceDemand(tuple(sorted(amounts)), node_mask, reason, demand.has_alternatives)

    def _has_device_plugin(self, resource: str) -> bool:
        return resource in self._nodes.allocatable and bool(self._nodes.allocatable[resource].any())

    def _evaluate_selections(self, selections: Iterable[Selection]) -> str:
        """Return the first error. The work is bounded, because the selections are a tenant's."""
        selections = list(selections)
        character_count = sum(map(count_selection_characters, selections))
        if len(selections) > _MAX_SELECTIONS_PER_POD or character_count > MAX_SELECTION_CHARACTERS:
            return COMPLEX_CLAIMS
        cost = 0
        for match in map(self._matcher.get_match, selections):
            cost += match.cost
            if match.error or cost > MAX_COST:
                return match.error or EXPENSIVE_SELECTOR
        return ""

    def _diagnose(self, bundle: Bundle) -> str:
        """Return a reason if the bundle fits on no node and matches devices that are not counted."""
        counter = self.get_counter(bundle)
        if not counter.capacity.any():
            for match in map(self._matcher.get_match, bundle.selections):
                if len(rows := np.flatnonzero(match.selected & ~match.usable)):
                    return REASONS_BY_KIND[self._table.devices[int(rows[0])].schema.kind]
        return ""

    def _merge_overlapping(self, counts: Counter[Bundle]) -> tuple[Counter[Bundle], str]:
        """Return bundles that have no device in common, or the reason why there are none."""
        components: list[tuple[Mask, list[Bundle]]] = []
        for bundle in counts:
            rows, members, disjoint = self.estimate_rows(bundle), [bundle], []
            for other_rows, other_members in components:
                if (rows & other_rows).any():
                    rows, members = rows | other_rows, other_members + members
                else:
                    disjoint.append((other_rows, other_members))
            components = [*disjoint, (rows, members)]
        merged: Counter[Bundle] = Counter()
        for rows, members in components:
            if len(members) == 1:
                merged[members[0]] += counts[members[0]]
            elif any(bundle.match_attributes for bundle in members):
                return merged, UNSUPPORTED_CONSTRAINTS
            elif all(is_plain(item) and np.array_equal(rows, self.estimate_rows(item)) for item in members):
                merged[members[0]] += sum(counts[bundle] for bundle in members)
            else:
                requests = [item for bundle in members for item in _repeat_requests(bundle, counts[bundle])]
                merged[Bundle(tuple(requests))] += 1
        return merged, "" if all(map(is_within_limit, merged)) else COMPLEX_CLAIMS

    def _register(self, bundle: Bundle) -> str:
        class_names = sorted({selection.class_name for selection in bundle.selections})
        name = f"{' and '.join(class_names)} devices"
        if bundle != build_class_bundle(class_names[0], 1):
            name += f" (selection {hashlib.blake2s(repr(bundle).encode(), digest_size=6).hexdigest()})"
        if name not in self._bundles:
            self._overlaps.clear()
        self._bundles[name] = bundle
        return name


def normalize_bundle(bundle: Bundle) -> tuple[Bundle, int]:
    """Return a bundle and a multiple of it that equal `bundle`. A plain one is reduced to one device."""
    option = bundle.requests[0][0]
    if is_plain(bundle) and option.count > 1:
        return Bundle(((Alternative(option.selection, 1),),)), option.count
    return bundle, 1


def _count_equal_bundles(bundles: Iterable[Bundle]) -> Counter[Bundle]:
    counts: Counter[Bundle] = Counter()
    for bundle, count in map(normalize_bundle, bundles):
        counts[bundle] += count
    return counts


def _repeat_requests(bundle: Bundle, count: int) -> tuple[tuple[Alternative, ...], ...]:
    request = bundle.requests[0]
    if len(request) == 1 and request[0].count != ALL_DEVICES:
        return ((Alternative(request[0].selection, request[0].count * count),),)
    return bundle.requests * count
