"""Limits the influence of a replica that uses far more than the other replicas of its workload."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from extender.cache.load.profiles import RunningStats

MIN_REPLICAS = 3  # with fewer, neither replica is the odd one
# A sample counts as at most this multiple of the reference: the highest after the top tenth, or the second.
_MAX_RATIO_TO_REFERENCE = 3
_OUTLIER_FRACTION = 0.1
_MAX_RATIO_TO_MEAN = 2


class SampleLimits(NamedTuple):
    """The largest values of one resource that a round of samples may add to a profile."""

    warming_up: float = math.inf
    warm: float = math.inf


def compute_sample_limits(
    values: Sequence[float], warm_values: Sequence[float], stats: RunningStats, prior_mean: float
) -> SampleLimits:
    """`values` has a sample of each replica, and `warm_values` of those that have warmed up.

    A warm pod is compared only with warm pods, because the others may not show their usage yet.
    """
    reference_limit = _compute_reference_limit(values)
    if stats.sole_source and stats.mean > max(reference_limit, prior_mean):
        # The outlier was sampled before the other replicas, and nothing else supports the estimate.
        stats.reset()
    mean = stats.get_mean(prior_mean)
    warm_limit = reference_limit if len(warm_values) == len(values) else _compute_reference_limit(warm_values)
    return SampleLimits(max(reference_limit, mean), max(warm_limit, _MAX_RATIO_TO_MEAN * mean))


def _compute_reference_limit(values: Sequence[float]) -> float:
    if len(values) < MIN_REPLICAS:
        return math.inf
    return _MAX_RATIO_TO_REFERENCE * sorted(values)[-1 - max(int(len(values) * _OUTLIER_FRACTION), 1)]
