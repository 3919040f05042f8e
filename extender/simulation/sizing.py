"""Assigns requests and limits to generated workloads."""

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from extender.model.node import CPU
from extender.model.quantities import MIB
from extender.simulation.scenario import ScenarioConfig
from extender.simulation.workloads import SimulatedWorkload, draw_lognormal_factors
from extender.util.arrays import Floats, Ints


class ResourceClass(IntEnum):
    REQUESTS_ONLY = 0
    BURSTABLE = 1  # requests, and limits that are usually higher
    GUARANTEED = 2  # limits equal to requests
    TINY_REQUESTS = 3  # _TINY_REQUESTS whatever the usage, and limits as for BURSTABLE
    BEST_EFFORT = 4  # neither requests nor limits


class RequestDistribution(NamedTuple):
    mean_ratio: float  # requests / mean usage, over the whole cluster
    sigma: float  # of the log-normal variation of that ratio between workloads
    class_fractions: tuple[float, ...] = (1, 0, 0, 0, 0)  # of CPU usage, indexed by ResourceClass


# By ScenarioConfig.request_profile. In `mixed` and `minimal` alike, the first three classes request
# about 1.5 times their usage.
REQUEST_PROFILES: Mapping[str, RequestDistribution] = frozendict(
    mixed=RequestDistribution(1.25, 0.5, (0.3, 0.35, 0.15, 0.1, 0.1)),
    accurate=RequestDistribution(1.0, 0.0),
    high=RequestDistribution(1.5, 0.25),
    low=RequestDistribution(0.5, 0.25),
    minimal=RequestDistribution(0.4, 0.5, (0.1, 0.1, 0.05, 0.35, 0.4)),
)

# Each array holds CPU, then memory.
_TINY_REQUESTS = np.array([0.01, 32 * MIB])
_MIN_REQUESTS = np.array([0.001, MIB])  # so that a workload with no usage is not BestEffort
# The bounds of the log-uniform ratio limit / mean usage.
_MIN_LIMIT_RATIOS, _MAX_LIMIT_RATIOS = np.array([1.5, 1.25]), np.array([6.0, 3.0])
# A Guaranteed workload whose request is a smaller multiple of its mean usage becomes Burstable.
_MIN_GUARANTEED_RATIO = 1.1
_MAX_REQUEST_FRACTION = 0.75  # of the smallest node's capacity
_SCALE_TOLERANCE = 0.005
_MAX_SCALE_ITERATIONS = 12


def assign_resources(
    rng: np.random.Generator,
    workloads: Sequence[SimulatedWorkload],
    config: ScenarioConfig,
    capacities: Floats,
) -> None:
    """Set each workload's `requests` and `limits`. `capacities` has shape (node_count, 2)."""
    profile = REQUEST_PROFILES[config.request_profile]
    # Each matrix has shape (workload_count, 2).
    pod_usage = np.array(
        [workload.base_usage * workload.usage_factors.mean(axis=1) for workload in workloads]
    )
    pod_counts = np.array([workload.compute_mean_pod_count(config.warm_up_seconds) for workload in workloads])
    request_factors = draw_lognormal_factors(rng, profile.sigma, pod_usage.shape)
    classes = _draw_classes(rng, profile.class_fractions, pod_counts * pod_usage[:, CPU])[:, None]
    is_guaranteed = classes == ResourceClass.GUARANTEED
    # A request that is also the limit has to cover peaks, so it is never below the average ratio.
    request_factors = np.where(is_guaranteed, np.maximum(request_factors, 1), request_factors)
    max_requests = capacities.min(axis=0) * _MAX_REQUEST_FRACTION

    def compute_requests(scale: Floats) -> Floats:
        return np.select(
            [classes == ResourceClass.BEST_EFFORT, classes == ResourceClass.TINY_REQUESTS],
            [0.0, _TINY_REQUESTS],
            np.clip(pod_usage * request_factors * scale, _MIN_REQUESTS, max_requests),
        )

    target_requests = profile.mean_ratio * (pod_counts @ pod_usage)
    if config.cpu_requested:
        target_requests[CPU] = config.cpu_requested * capacities[:, CPU].sum()
    requests = compute_requests(
        solve_scale(lambda scale: pod_counts @ compute_requests(scale), target_requests)
    )
    limit_ratios = np.exp(rng.uniform(np.log(_MIN_LIMIT_RATIOS), np.log(_MAX_LIMIT_RATIOS), pod_usage.shape))
    limits = np.where(
        np.isin(classes, (ResourceClass.REQUESTS_ONLY, ResourceClass.BEST_EFFORT)),
        np.inf,
        np.maximum(requests, pod_usage * np.where(is_guaranteed, _MIN_GUARANTEED_RATIO, limit_ratios)),
    )
    for workload, workload_requests, workload_limits in zip(workloads, requests, limits, strict=True):
        workload.requests, workload.limits = workload_requests, workload_limits


def solve_scale(compute_total: Callable[[Floats], Floats], target: Floats) -> Floats:
    """Return, per resource, the scale at which the nondecreasing `compute_total` is about `target`.

    If `target` is unreachable, the result is a finite scale whose total approaches it.
    """
    scale = np.ones(2)
    for _ in range(_MAX_SCALE_ITERATIONS):
        total = compute_total(scale)
        ratios = np.divide(target, total, out=np.ones(2), where=total > 0)
        if (np.abs(ratios - 1) <= _SCALE_TOLERANCE).all():
            break
        scale *= ratios
    return scale


def _draw_classes(rng: np.random.Generator, fractions: Sequence[float], cpu_usage: Floats) -> Ints:
    """Partition the workloads in random order, so that each class has about its fraction of `cpu_usage`."""
    order = rng.permutation(len(cpu_usage))
    preceding_usage = np.empty_like(cpu_usage)
    preceding_usage[order] = np.cumsum(cpu_usage[order]) - cpu_usage[order]
    nonempty_classes = np.flatnonzero(fractions)
    boundaries = np.cumsum(fractions)[nonempty_classes[:-1]] * cpu_usage.sum()
    return nonempty_classes[boundaries.searchsorted(preceding_usage)]
