"""Counts how often a bundle of requests fits on each node, whichever devices kube-scheduler chooses.

A bundle of one plain request is counted in devices. Any other is counted as follows.

1. Choosing one alternative of each request gives a variant of the bundle.
2. A variant can be allocated if every subset of its requests needs no more devices than the subset matches
   (Hall's theorem).
3. Each allocation takes a bounded number of the devices that a subset matches. So the subset's spare devices
   give the number of allocations that must succeed, and the smallest such number is the variant's.
4. With matchAttribute, this is done for each group of a node's devices with equal values, and summed.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from extender.cache.devices.matcher import DeviceMatcher
from extender.cache.devices.table import DeviceTable
from extender.cache.node_table import UNKNOWN_NODE
from extender.model.devices import parse_field
from extender.model.resource_claims import ALL_DEVICES, Alternative, Bundle
from extender.util.arrays import Ints, Mask

_MAX_SUBSETS = 64  # over all variants


class _Need(NamedTuple):
    rows: Mask
    counts: Ints  # by group


def is_plain(bundle: Bundle) -> bool:
    """Return whether any of the matching devices can stand in for any other."""
    if len(bundle.requests) > 1:
        return False
    counts = [option.count for option in bundle.requests[0]]
    return set(counts) == {1} or (
        len(counts) == 1 and counts != [ALL_DEVICES] and not bundle.match_attributes
    )


def is_within_limit(bundle: Bundle) -> bool:
    variant_count = math.prod(map(len, bundle.requests))
    return variant_count * ((1 << len(bundle.requests)) - 1) <= _MAX_SUBSETS and variant_count <= 8


class BundleCounter:
    """Valid until the table's rows, the classes or the nodes change."""

    def __init__(self, bundle: Bundle, table: DeviceTable, matcher: DeviceMatcher, node_count: int) -> None:
        self._table, self._matcher, self._node_count = table, matcher, node_count
        self.is_plain = is_plain(bundle)
        self.rows: Mask = reduce(
            np.logical_or, (matcher.get_match(selection).usable for selection in bundle.selections)
        )
        # The group of each row, and the node of each group.
        self._groups: Ints = table.node_indexes
        self._group_nodes: Ints = np.arange(node_count)
        if bundle.match_attributes:
            self._group_by_attributes(bundle.match_attributes)
        self._variants: list[list[_Need]] = []
        self.device_count = bundle.requests[0][0].count  # the most that one allocation takes
        if not self.is_plain:
            needs = [list(map(self._build_need, request)) for request in bundle.requests]
            self._variants = [list(variant) for variant in product(*needs)]
            self.device_count = max(
                sum(int(need.counts[1:].max(initial=1)) for need in variant) for variant in self._variants
            )
        self.capacity = self.count_devices(self.rows)

    def count_devices(self, available: Mask, count_assumed: Callable[[Mask], Ints] | None = None) -> Ints:
        """Return, per node, the `available` devices that allocations of the bundle can certainly use.

        `count_assumed` returns how many of some rows are assumed on each node. It is only for a bundle that
        is not plain and has no constraint.
        """
        if self.is_plain:
            return self._table.count_by_node(self.rows & available)
        fits = [self._count_fits(variant, available, count_assumed) for variant in self._variants]
        rows = [reduce(np.logical_or, (need.rows for need in variant)) for variant in self._variants]
        are_disjoint = not any((left & right).any() for left, right in combinations(rows, 2))
        by_group = np.sum(fits, axis=0) if are_disjoint else np.max(fits, axis=0)
        by_node = np.bincount(self._group_nodes, by_group, self._node_count).astype(np.int64)
        by_node[UNKNOWN_NODE] = 0
        return by_node * self.device_count

    def _group_by_attributes(self, names: Sequence[str]) -> None:
        fields = [parse_field("attributes", name, "") for name in names]
        if not self._matcher.get_fields().issuperset(fields):
            self.rows = np.zeros_like(self.rows)
            return
        for field in fields:
            self.rows = self.rows & (self._table.get_column(field) != 0)
        node_indexes = self._table.node_indexes
        hashes = self._matcher.hash_values(fields, node_indexes)
        _, first_rows, groups = np.unique(hashes, return_index=True, return_inverse=True)
        self._groups, self._group_nodes = groups, node_indexes[first_rows]

    def _build_need(self, alternative: Alternative) -> _Need:
        match = self._matcher.get_match(alternative.selection)
        counts = np.full(len(self._group_nodes), alternative.count)
        if alternative.count == ALL_DEVICES:
            counts = np.maximum(self._count_by_group(match.selected), 1)
        return _Need(match.usable & self.rows, counts)

    def _count_by_group(self, rows: Mask) -> Ints:
        return np.bincount(self._groups[rows], minlength=len(self._group_nodes))

    def _count_fits(
        self, variant: list[_Need], available: Mask, count_assumed: Callable[[Mask], Ints] | None
    ) -> Ints:
        limits = []
        for length in range(1, len(variant) + 1):
            for subset in combinations(variant, length):
                rows = reduce(np.logical_or, (need.rows for need in subset)) & available
                spare = self._count_by_group(rows) - np.sum([need.counts for need in subset], axis=0)
                if count_assumed:
                    spare -= count_assumed(rows)
                taken = np.ones_like(spare)
                for other in self._variants:
                    shares = [
                        np.minimum(need.counts, self._count_by_group(need.rows & rows)) for need in other
                    ]
                    taken = np.maximum(taken, np.sum(shares, axis=0))
                limits.append(spare // taken + 1)
        fits: Ints = np.maximum(np.min(limits, axis=0), 0)
        return fits
