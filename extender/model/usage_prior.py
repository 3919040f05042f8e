"""An estimate of a pod's usage from its requests and limits, for a workload that has no usage samples."""

import math
from typing import NamedTuple

from msgspec import Struct

from extender.model.quantities import GIB, MIB


class _Defaults(NamedTuple):
    min_mean: float  # kube-scheduler's own value for an absent request
    min_peak: float  # what a small service or job commonly uses, whatever it requests


_CPU_DEFAULTS = _Defaults(0.1, 0.5)
_MEMORY_DEFAULTS = _Defaults(200 * MIB, GIB)
# A request far below the limit is a scheduling hint rather than a forecast.
_MIN_MEAN_TO_LIMIT = 0.25


class UsagePrior(Struct, frozen=True, gc=False):
    """Cores and bytes. The difference between a peak and its mean is the estimate's uncertainty."""

    cpu: float
    memory: float
    peak_cpu: float
    peak_memory: float


class Limit(NamedTuple):
    total: float  # over the containers that have a limit
    is_complete: bool  # every container has one, so `total` bounds the pod


def estimate_usage(cpu: float, memory: float, cpu_limit: Limit, memory_limit: Limit) -> UsagePrior:
    """`cpu` and `memory` are the pod's requests."""
    mean_cpu, peak_cpu = _estimate_resource(cpu, cpu_limit, _CPU_DEFAULTS)
    mean_memory, peak_memory = _estimate_resource(memory, memory_limit, _MEMORY_DEFAULTS)
    return UsagePrior(mean_cpu, mean_memory, peak_cpu, peak_memory)


def _estimate_resource(request: float, limit: Limit, defaults: _Defaults) -> tuple[float, float]:
    ceiling = max(limit.total, request) if limit.is_complete else math.inf
    peak = max(request, defaults.min_peak)
    # The geometric mean, because a very large limit usually means "unlimited".
    peak = min(max(peak, math.sqrt(peak * limit.total)), ceiling)
    mean = min(max(request, defaults.min_mean, limit.total * _MIN_MEAN_TO_LIMIT), peak)
    return mean, peak
