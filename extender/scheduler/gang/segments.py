"""`segment-size` and `segment-within`: each run of that many indexes shares one domain of that level."""

from collections import Counter

import numpy as np

from extender.model.member_rank import MemberRank
from extender.scheduler.gang.first_fit import fill_within_domains
from extender.scheduler.gang.ranks import MemberRanks
from extender.util.arrays import Ints, Mask, sum_by_key

type _SegmentKey = tuple[tuple[str, int], int]


class Segments:
    """A segment with a placed member is pinned to that member's domain."""

    def __init__(self, ranks: MemberRanks, size: int, domains: Ints, fit_counts: Ints) -> None:
        self._ranks = ranks
        self._size = size
        self.domains = domains
        self._pinned = {
            self._get_key(rank): int(domains[node_index]) for rank, node_index in ranks.placed.items()
        }
        self._needed = Counter(map(self._get_key, ranks.unplaced))  # in rank order
        totals = sum_by_key(domains, fit_counts).astype(np.int64)
        pinned_needs = np.zeros_like(totals)
        for key, domain in self._pinned.items():
            pinned_needs[domain] += self._needed[key]
        pinned_needs = np.minimum(pinned_needs, totals)
        unpinned_sizes = [needed for key, needed in self._needed.items() if key not in self._pinned]
        self.unpinned_count = sum(unpinned_sizes)
        step = max(unpinned_sizes, default=size)
        # Per node: the slots of pinned segments, and those plus the slots that whole segments can use.
        self.pinned_counts = fill_within_domains(domains, fit_counts, fit_counts, pinned_needs)
        usable = pinned_needs + (totals - pinned_needs) // step * step
        self.usable_counts = fill_within_domains(domains, fit_counts, fit_counts, usable)

    def assign_slots(self, slots: list[int]) -> tuple[dict[MemberRank, int], Mask]:
        """Give each segment some of the ordered `slots` of one domain.

        Return the node of each member that got a slot, and the nodes of the current member's domain.
        """
        free_slots: dict[int, list[int]] = {}
        for node_index, domain in zip(slots, self.domains[slots].tolist(), strict=True):
            free_slots.setdefault(domain, []).append(node_index)
        members: dict[_SegmentKey, list[MemberRank]] = {}
        for rank in self._ranks.unplaced:
            members.setdefault(self._get_key(rank), []).append(rank)
        domain_by_key = dict(self._pinned)
        node_by_rank: dict[MemberRank, int] = {}
        for key, ranks in sorted(members.items(), key=lambda item: item[0] not in self._pinned):
            if key not in domain_by_key:
                domain_by_key[key] = next(
                    (d for d, free in free_slots.items() if len(free) >= len(ranks)), -1
                )
            free = free_slots.get(domain_by_key[key], [])
            node_by_rank.update(zip(ranks, free, strict=False))
            del free[: len(ranks)]
        return node_by_rank, self.domains == domain_by_key[self._get_key(self._ranks.own)]

    def _get_key(self, rank: MemberRank) -> _SegmentKey:
        return rank.scope, rank.position // self._size
