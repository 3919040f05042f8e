"""How many members each domain can hold when each member can use only some nodes.

This is a maximum flow from members to nodes. Members that have one node are subtracted first. With few
other classes of members, the minimum over all cuts gives the flow of every domain at once. With more, a few
cuts give a bound, and augmenting paths check the domains that the bound leaves.
"""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from extender.util.arrays import Ints, Mask, sum_by_key

_MAX_CLASSES_FOR_ALL_CUTS = 4
_MAX_SINGLE_CLASS_CUTS = 16
# Bounds the time that one group can cost. Past it, the bound from the cuts is used.
_MAX_VISITED_EDGES = 100_000


class MemberClass(NamedTuple):
    """Interchangeable members."""

    node_indexes: Ints  # unique
    limits: Ints  # the most members on each node, aligned with `node_indexes`
    member_count: int


class MemberMatching:
    def __init__(self, classes: Sequence[MemberClass], node_count: int) -> None:
        self._classes = [item for item in classes if len(item.node_indexes) > 1 and item.member_count]
        self._member_count = sum(item.member_count for item in classes)
        self._pinned_counts = np.zeros(node_count, np.int64)
        for node_indexes, limits, member_count in classes:
            if len(node_indexes) == 1:
                self._pinned_counts[node_indexes[0]] += min(limits[0], member_count)

    def count_unmatched(self, domains: Ints, fit_counts: Ints, max_unmatched: int) -> Ints:
        """Return the members that each domain cannot hold: exactly up to `max_unmatched`, else at least."""
        pinned_counts = np.minimum(self._pinned_counts, fit_counts)
        free_counts = fit_counts - pinned_counts
        flexible_count = sum(item.member_count for item in self._classes)
        unpinned_counts = self._member_count - sum_by_key(domains, pinned_counts).astype(np.int64)
        deficits = np.zeros_like(unpinned_counts)
        for member_count, limits in self._iterate_cuts():
            capacities = sum_by_key(domains, np.minimum(limits, free_counts)).astype(np.int64)
            deficits = np.maximum(deficits, member_count - capacities)
        unmatched: Ints = unpinned_counts - flexible_count + deficits
        if len(self._classes) > _MAX_CLASSES_FOR_ALL_CUTS:
            search = _AugmentingSearch(self._classes)
            for domain in np.flatnonzero(unmatched <= max_unmatched):
                if (flow := search.compute_flow(free_counts * (domains == domain))) is None:
                    break
                unmatched[domain] = unpinned_counts[domain] - flow
        return unmatched

    def find_spare_nodes(self, domains: Ints, fit_counts: Ints) -> Mask:
        """Return the nodes that can take one more member without displacing one of these."""
        free_counts = np.maximum(fit_counts - self._pinned_counts, 0)
        spare_mask: Mask = free_counts > 0
        for member_count, limits in self._iterate_cuts():
            is_tight = sum_by_key(domains, np.minimum(limits, free_counts)) <= member_count
            spare_mask &= ~is_tight[domains] | (free_counts > limits)
        return spare_mask

    def _iterate_cuts(self) -> Iterator[tuple[int, Ints]]:
        """Yield the member count and the summed limits per node of subsets of the classes."""
        classes = self._classes
        subsets: list[Sequence[MemberClass]]
        if len(classes) <= _MAX_CLASSES_FOR_ALL_CUTS:
            subsets = [subset for size in range(len(classes)) for subset in combinations(classes, size + 1)]
        else:
            subsets = [classes, *([item] for item in classes[:_MAX_SINGLE_CLASS_CUTS])]
        for subset in subsets:
            limits = np.zeros_like(self._pinned_counts)
            for item in subset:
                limits[item.node_indexes] += item.limits
            yield sum(item.member_count for item in subset), limits


class _AugmentingSearch:
    def __init__(self, classes: Sequence[MemberClass]) -> None:
        self._classes = classes
        self._remaining_edges = _MAX_VISITED_EDGES
        self._limits: list[dict[int, int]] = []  # by class, then by node
        self._assigned: dict[int, Counter[int]] = {}  # by node, then by class

    def compute_flow(self, free_counts: Ints) -> int | None:
        """Return the most members that fit, or None once the searches have exceeded _MAX_VISITED_EDGES."""
        self._limits, self._assigned = [], {}
        for node_indexes, limits, _ in self._classes:
            usable = free_counts[node_indexes] > 0
            self._limits.append(
                dict(zip(node_indexes[usable].tolist(), limits[usable].tolist(), strict=True))
            )
            self._remaining_edges -= len(self._limits[-1]) + 1
            if self._remaining_edges < 0:
                return None
        flow, free_list = 0, free_counts.tolist()
        for class_index, item in enumerate(self._classes):
            for _ in range(item.member_count):
                if self._remaining_edges < 0:
                    return None
                if not self._assign_member(class_index, free_list):
                    break
                flow += 1
        return flow

    def _assign_member(self, first_class: int, free_counts: list[int]) -> bool:
        """Assign one more member of the class, moving others if necessary."""
        # By class: the node that one of its members would leave, and the class that would replace it there.
        moves: dict[int, tuple[int, int] | None] = {first_class: None}
        queue = deque([first_class])
        while queue:
            class_index = queue.popleft()
            for node, limit in self._limits[class_index].items():
                self._remaining_edges -= 1
                assigned = self._assigned.setdefault(node, Counter())
                if assigned[class_index] >= limit:
                    continue
                if free_counts[node]:
                    free_counts[node] -= 1
                    assigned[class_index] += 1
                    while move := moves[class_index]:
                        self._assigned[move[0]][class_index] -= 1
                        self._assigned[move[0]][class_index := move[1]] += 1
                    return True
                for other_class, count in assigned.items():
                    if count and other_class not in moves:
                        moves[other_class] = node, class_index
                        queue.append(other_class)
        return False
