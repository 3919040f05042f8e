"""Node labels and taints as arrays, built on first use and discarded when a node changes."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from extender.model.api_types import Taint, Toleration
from extender.model.node import Node
from extender.model.scheduling_terms import Constraints
from extender.model.selectors import Requirement, Selector
from extender.topology.levels import ZONE_KEYS
from extender.util.arrays import Ints, Mask

UNLABELLED = 0
_UNAVAILABLE_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_NAME_FIELD = "metadata.name"


class _EncodedLabel(NamedTuple):
    codes: Ints  # by node index
    code_by_value: dict[str | None, int]
    numeric_values: list[str]


class NodeLabels:
    """Returned arrays are cached. Callers must not modify them."""

    def __init__(self, nodes: Mapping[int, Node], present: Mask) -> None:
        self._nodes = nodes
        self._present = present
        # Not used through cachedmethod, whose reference cycle would keep a replaced instance alive.
        self._encoded_labels = LRUCache[str, _EncodedLabel](128)
        self._selector_masks = LRUCache[Selector, Mask](256)
        self._eligible_masks = LRUCache[Constraints, Mask](256)
        self._untolerated_counts = LRUCache[tuple[tuple[Toleration, ...], bool], Ints](256)

    def get_domains(self, key: str) -> Ints:
        """Return a code per node, equal for nodes that have the same value of the label `key`."""
        return self._get_encoded_label(key).codes

    @cached_property
    def zones(self) -> Ints:
        current, deprecated = ZONE_KEYS
        values = [node.labels.get(current) or node.labels.get(deprecated) for node in self._nodes.values()]
        return self._encode_values(values).codes

    @cached_property
    def unavailable_mask(self) -> Mask:
        """The nodes that are tainted as not ready or unreachable."""
        mask = np.zeros_like(self._present)
        for taint, node_indexes in self._nodes_by_taint.items():
            mask[node_indexes] |= taint.key in _UNAVAILABLE_TAINTS
        return mask

    def match_selector(self, selector: Selector) -> Mask:
        if (mask := self._selector_masks.get(selector)) is None:
            mask = self._selector_masks[selector] = self._present.copy()
            for requirement in selector.requirements:
                mask &= self._match_requirement(requirement)
        return mask

    def get_eligible_mask(self, constraints: Constraints) -> Mask:
        if (mask := self._eligible_masks.get(constraints)) is None:
            mask = self.get_selected_mask(constraints) & self.get_tolerated_mask(constraints)
            self._eligible_masks[constraints] = mask
        return mask

    def get_selected_mask(self, constraints: Constraints) -> Mask:
        """Return the nodes that match the pod's node selector and required node affinity."""
        mask = np.zeros_like(self._present)
        for selector in constraints.node_selectors:
            mask |= self.match_selector(selector)
        return mask

    def get_tolerated_mask(self, constraints: Constraints) -> Mask:
        return ~self._count_untolerated(constraints, soft=False).astype(np.bool_)

    def count_soft_taints(self, constraints: Constraints) -> Ints | None:
        """Return the untolerated PreferNoSchedule taints per node, or None if no node has such a taint."""
        return self._count_untolerated(constraints, soft=True) if self._has_soft_taints else None

    @cached_property
    def _label_keys(self) -> set[str]:
        return {_NAME_FIELD}.union(*(node.labels for node in self._nodes.values()))

    @cached_property
    def _nodes_by_taint(self) -> dict[Taint, list[int]]:
        nodes_by_taint: dict[Taint, list[int]] = {}
        for node_index, node in self._nodes.items():
            for taint in node.taints:
                nodes_by_taint.setdefault(taint, []).append(node_index)
        return nodes_by_taint

    @cached_property
    def _has_soft_taints(self) -> bool:
        return any(taint.effect == "PreferNoSchedule" for taint in self._nodes_by_taint)

    def _count_untolerated(self, constraints: Constraints, *, soft: bool) -> Ints:
        if (counts := self._untolerated_counts.get(key := (constraints.tolerations, soft))) is None:
            counts = self._untolerated_counts[key] = np.zeros(len(self._present), np.int64)
            for taint, node_indexes in self._nodes_by_taint.items():
                if (taint.effect == "PreferNoSchedule") == soft and not constraints.tolerates(taint):
                    counts[node_indexes] += 1
        return counts

    def _match_requirement(self, requirement: Requirement) -> Mask:
        codes, code_by_value, numeric_values = self._get_encoded_label(requirement.key)
        default, exceptions = requirement.classify(
            numeric_values if requirement.is_comparison else code_by_value
        )
        accepted: Mask = np.full(len(code_by_value), default)
        accepted[[code_by_value[value] for value in exceptions]] = not default
        return accepted[codes]

    def _get_encoded_label(self, key: str) -> _EncodedLabel:
        # Keys that no node has share one cache entry, so that they cannot evict the others.
        key = key if key in self._label_keys else ""
        if key not in self._encoded_labels:
            nodes = self._nodes.values()
            values = [node.name if key == _NAME_FIELD else node.labels.get(key) for node in nodes]
            self._encoded_labels[key] = self._encode_values(values)
        return self._encoded_labels[key]

    def _encode_values(self, values: list[str | None]) -> _EncodedLabel:
        code_by_value: dict[str | None, int] = {None: UNLABELLED}
        codes = np.zeros(len(self._present), np.int64)
        codes[list(self._nodes)] = [code_by_value.setdefault(value, len(code_by_value)) for value in values]
        return _EncodedLabel(
            codes, code_by_value, [value for value in code_by_value if value and value.isdecimal()]
        )
