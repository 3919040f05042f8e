"""Assigns a number of members to nodes or domains that each fit some of them."""

import numpy as np

from extender.util.arrays import Floats, Ints, sum_by_key


def assign_first_fit(fit_counts: Ints, member_count: int) -> Ints:
    assigned_before = fit_counts.cumsum() - fit_counts
    assigned: Ints = np.minimum(np.maximum(member_count - assigned_before, 0), fit_counts)
    return assigned


def fill_within_domains(
    domains: Ints, fit_counts: Floats | Ints, scores: Floats | Ints, counts: Ints | int
) -> Ints:
    """Give each domain's `counts` to its items by descending score. Return each item's share."""
    order = np.lexsort((-scores, domains))
    totals, sorted_counts = sum_by_key(domains, fit_counts), fit_counts[order]
    assigned_before = sorted_counts.cumsum() - sorted_counts - (totals.cumsum() - totals)[domains[order]]
    limits = counts if isinstance(counts, int) else counts[domains[order]]
    assigned = np.empty(len(domains), np.int64)
    assigned[order] = np.clip(limits - assigned_before, 0, sorted_counts)
    return assigned


def select_fewest_domains(fit_counts: Floats, member_count: int) -> list[int]:
    """Take the largest domains, then the tightest for the remainder: 7 pods on 3, 3, 2, 1 use 3, 3, 1."""
    order = np.argsort(-fit_counts, kind="stable")[: np.count_nonzero(fit_counts)]
    cumulative = fit_counts[order].cumsum()
    last = int(np.searchsorted(cumulative, member_count))
    if last == len(order):
        return list(order.tolist())
    others = order[last:]
    remainder = member_count - (cumulative[last - 1] if last else 0)
    sufficient = others[fit_counts[others] >= remainder]
    return [*order[:last].tolist(), int(sufficient[fit_counts[sufficient].argmin()])]
