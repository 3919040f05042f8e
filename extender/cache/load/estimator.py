"""Updates usage profiles from pod samples, and sums each node's expected drift and variance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from extender.cache.load.outliers import MIN_REPLICAS, SampleLimits, compute_sample_limits
from extender.cache.load.profiles import Profile, ProfileStore
from extender.cache.node_table import NodeTable
from extender.cache.pod_index import PodIndex
from extender.cache.pod_info import NO_CONTRIBUTION, Contribution, PodChange, PodInfo
from extender.model.settings import LoadSettings
from extender.model.usage_samples import PodSample
from extender.util.arrays import Floats, Mask, pad_array

# In multiples of load.decay, so that one setting scales every time constant.
WARM_UP = 0.5
POD_TIME_CONSTANT = 4
WORKLOAD_TIME_CONSTANT = 8
# The fraction of the distance from its latest sample to its mean that a pod's usage is expected to move.
MEAN_REVERSION = 0.6
# At this fraction of a node's capacity, its pods' demand may exceed their usage.
SATURATION = 0.95
# Contributions are rounded to these powers of two. Their sums are then exact, so removing a pod leaves
# no floating-point residue.
_CPU_STEP, _MEMORY_STEP, _MEMORY_VARIANCE_STEP = 2.0**-20, 1.0, 2.0**40
# These limits keep the sums within the range where they are exact.
_MAX_CORES, _MAX_BYTES = 4096.0, 2.0**42
_MAX_REPLICAS = 64


class _NodeLimits(NamedTuple):
    cores: float = _MAX_CORES
    memory: float = _MAX_BYTES
    is_cpu_saturated: bool = False
    is_memory_saturated: bool = False


_UNSAMPLED_NODE = _NodeLimits()

type OutlierLimits = tuple[SampleLimits, SampleLimits]  # of CPU and of memory
_NO_OUTLIER_LIMITS: OutlierLimits = SampleLimits(), SampleLimits()


class UsageEstimator:
    """Its matrices have a row for CPU, a row for memory, and a column per node."""

    def __init__(
        self, settings: LoadSettings, nodes: NodeTable, pod_index: PodIndex, profiles: ProfileStore
    ) -> None:
        self._nodes, self._pod_index, self._profiles = nodes, pod_index, profiles
        decay = max(settings.decay, 1e-9)
        self._warm_up_seconds = WARM_UP * settings.decay
        self._pod_time_constant = POD_TIME_CONSTANT * decay
        self._workload_time_constant = WORKLOAD_TIME_CONSTANT * decay
        self._max_age = settings.max_age
        self._sums = np.zeros((len(NO_CONTRIBUTION), nodes.size))  # of the pods' contributions
        self._pod_sampled_at = np.zeros(nodes.size)  # the time of the latest pod sample on each node
        self._node_limits: dict[int, _NodeLimits] = {}
        nodes.on_resize.append(self._resize)

    def compute_drift(self, fresh: Mask, now: float, changes: Sequence[PodChange] = ()) -> Floats:
        """Return the expected change in each node's load as its pods revert to their mean usage."""
        drift: Floats = self._get_sums(changes)[:2] * self._nodes.load_scale[:2]
        np.copyto(drift, 0, where=~fresh | (self._pod_sampled_at < now - self._max_age))
        return drift

    def get_variance(self, changes: Sequence[PodChange] = ()) -> Floats:
        """Return a view of the variance matrix, shape (2, node_count). Callers must not modify it."""
        return self._get_sums(changes)[2:]

    def compute_initial_contribution(self, info: PodInfo, replica_count: int) -> Contribution:
        """Return the contribution of an unsampled pod that joins `replica_count` replicas on its node."""
        multiplier = 2 * min(replica_count, _MAX_REPLICAS) + 1
        return _compute_contribution(0.0, 0.0, self._profiles.get_profile(info.pod), multiplier)

    def add_pod(self, info: PodInfo) -> None:
        """Must be called before the pod is added to the PodIndex."""
        if not info.sampled_at:
            info.contribution = self.compute_initial_contribution(info, self._count_node_replicas(info))
        self._update_sums(info.node_index, NO_CONTRIBUTION, info.contribution)

    def remove_pod(self, info: PodInfo) -> None:
        self._update_sums(info.node_index, info.contribution, NO_CONTRIBUTION)
        if info.profile and info.pod.owner:
            self._profiles.detach_pod(info.pod.owner.workload)
            info.profile = None

    def record_node_sample(self, node_index: int, cpu: float, memory: float) -> None:
        cores, memory_capacity, _ = self._nodes.capacity[:, node_index].tolist()
        self._node_limits[node_index] = _NodeLimits(
            min(cores, _MAX_CORES),
            min(memory_capacity, _MAX_BYTES),
            cpu >= SATURATION * cores,
            memory >= SATURATION * memory_capacity,
        )

    def remove_node(self, node_index: int) -> None:
        self._node_limits.pop(node_index, None)
        self._pod_sampled_at[node_index] = 0

    def compute_outlier_limits(self, infos: Sequence[PodInfo], samples: Sequence[PodSample]) -> OutlierLimits:
        """The arguments are one round's samples of one workload's pods, or of pods without an owner."""
        pod = infos[0].pod
        if len(infos) < MIN_REPLICAS or pod.owner is None:
            return _NO_OUTLIER_LIMITS
        warm_samples = [
            sample
            for info, sample in zip(infos, samples, strict=True)
            if sample.time - info.placed_at >= self._warm_up_seconds
        ]
        profile, prior = self._profiles.get_profile(pod), pod.requests.prior
        cpu, warm_cpu = ([sample.cpu for sample in subset] for subset in (samples, warm_samples))
        memory, warm_memory = ([sample.memory for sample in subset] for subset in (samples, warm_samples))
        return (
            compute_sample_limits(cpu, warm_cpu, profile.cpu, prior.cpu),
            compute_sample_limits(memory, warm_memory, profile.memory, prior.memory),
        )

    def record_pod_sample(self, info: PodInfo, elapsed: float, outlier_limits: OutlierLimits) -> None:
        """Learn from the sample in `info`, taken `elapsed` seconds after the pod's previous one."""
        pod, node_index, time = info.pod, info.node_index, info.sampled_at
        max_cpu, max_memory, is_cpu_saturated, is_memory_saturated = self._node_limits.get(
            node_index, _UNSAMPLED_NODE
        )
        cpu, memory = min(info.cpu, max_cpu), min(info.memory, max_memory)
        profile = info.profile
        if profile is None:
            profile = info.profile = self._profiles.attach_pod(pod.owner.workload) if pod.owner else Profile()
        if (interval := time - profile.sampled_at) > 0:
            # Time without samples does not count, so the profile of a nightly job keeps its weight.
            retained = self._workload_time_constant / (
                self._workload_time_constant + min(interval, self._max_age)
            )
            profile.cpu.weight *= retained
            profile.memory.weight *= retained
            profile.sampled_at = time
        is_warm = time - info.placed_at >= self._warm_up_seconds
        prior = pod.requests.prior
        for stats, value, limits, prior_mean, is_saturated in (
            (profile.cpu, cpu, outlier_limits[0], prior.cpu, is_cpu_saturated),
            (profile.memory, memory, outlier_limits[1], prior.memory, is_memory_saturated),
        ):
            value = min(value, limits.warm if is_warm else limits.warming_up)
            # During warm-up or saturation, usage is a lower bound on demand, and may only raise the mean.
            if (is_reliable := is_warm and not is_saturated) or value > stats.get_mean(prior_mean):
                stats.add(value, pod.uid, is_reliable)
        cpu_drift = memory_drift = 0.0
        if is_warm:
            weight = info.mean_weight * self._pod_time_constant / (self._pod_time_constant + elapsed) + 1
            info.mean_weight = weight
            info.mean_cpu += (cpu - info.mean_cpu) / weight
            info.mean_memory += (memory - info.mean_memory) / weight
            cpu_drift, memory_drift = info.mean_cpu - cpu, info.mean_memory - memory
        multiplier = min(self._count_node_replicas(info), _MAX_REPLICAS) or 1
        contribution = _compute_contribution(cpu_drift, memory_drift, profile, multiplier)
        self._update_sums(node_index, info.contribution, contribution)
        info.contribution = contribution
        self._pod_sampled_at[node_index] = time

    def _resize(self, size: int) -> None:
        self._sums, self._pod_sampled_at = pad_array(self._sums, size), pad_array(self._pod_sampled_at, size)

    def _get_sums(self, changes: Sequence[PodChange]) -> Floats:
        sums = self._sums.copy() if changes else self._sums
        for info, sign in changes:
            sums[:, info.node_index] += np.multiply(info.contribution, sign)
        return sums

    def _count_node_replicas(self, info: PodInfo) -> int:
        count = 0
        if owner := info.pod.owner:
            for replicas in self._pod_index.get_revisions(owner.workload).values():
                count += replicas.counts.by_node.get(info.node_index, 0)
        return count

    def _update_sums(self, node_index: int, old: Contribution, new: Contribution) -> None:
        if old != new:
            for row in range(len(new)):
                self._sums[row, node_index] += new[row] - old[row]


def _compute_contribution(
    cpu_drift: float, memory_drift: float, profile: Profile, multiplier: int
) -> Contribution:
    return (
        round(MEAN_REVERSION * cpu_drift / _CPU_STEP) * _CPU_STEP,
        round(MEAN_REVERSION * memory_drift / _MEMORY_STEP) * _MEMORY_STEP,
        round(profile.cpu.variance * multiplier / _CPU_STEP) * _CPU_STEP,
        round(profile.memory.variance * multiplier / _MEMORY_VARIANCE_STEP) * _MEMORY_VARIANCE_STEP,
    )
