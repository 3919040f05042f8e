"""Generates the GPU benchmark's jobs. Times are wall-clock seconds, after division by TIME_COMPRESSION."""

import random
from dataclasses import dataclass

TIME_COMPRESSION = 60
GPUS_PER_NODE, RACK_SIZE = 8, 16
MIN_LARGE_GANG_SIZE = 16
NAMESPACES = ("team-a", "team-b", "team-c", "team-d")
PRIORITY_VALUES = frozendict(low=100, medium=500, high=1000)

_PRIORITY_WEIGHTS = frozendict(low=30, medium=60, high=10)
_GANG_SIZE_WEIGHTS = frozendict({2: 30, 4: 25, 8: 20, 16: 15, 32: 7, 64: 3})
_SMALL_POD_GPU_WEIGHTS = frozendict({1: 60, 2: 25, 4: 15})
_GANG_GPU_FRACTION = 0.8
_INITIAL_OCCUPANCY, _OFFERED_LOAD = 0.9, 0.95
_MIN_RUNTIME, _MEAN_RUNTIME = 3 * 60 / TIME_COMPRESSION, 30 * 60 / TIME_COMPRESSION


@dataclass(frozen=True)
class JobSpec:
    """A gang of whole-node pods, or one small pod. `arrival_time` is None for the initial population."""

    namespace: str
    priority_class: str
    pod_count: int
    gpus_per_pod: int
    runtime: float
    arrival_time: float | None

    @property
    def gpu_count(self):
        return self.pod_count * self.gpus_per_pod

    @property
    def is_gang(self):
        return self.pod_count > 1


def generate_jobs(node_count, duration, seed):
    """Return the initial jobs in random order, followed by those that arrive within `duration` seconds."""
    rng = random.Random(seed)
    gang_size_weights = {
        size: weight for size, weight in _GANG_SIZE_WEIGHTS.items() if size <= node_count / 4
    }

    def sample_key(weights):
        return rng.choices(list(weights), list(weights.values()))[0]

    def sample_job(is_gang, arrival_time):
        return JobSpec(
            namespace=rng.choice(NAMESPACES),
            priority_class=sample_key(_PRIORITY_WEIGHTS),
            pod_count=sample_key(gang_size_weights) if is_gang else 1,
            gpus_per_pod=GPUS_PER_NODE if is_gang else sample_key(_SMALL_POD_GPU_WEIGHTS),
            runtime=_MIN_RUNTIME + rng.expovariate(1 / (_MEAN_RUNTIME - _MIN_RUNTIME)),
            arrival_time=arrival_time,
        )

    initial_jobs, arriving_jobs = [], []
    for is_gang, fraction in ((True, _GANG_GPU_FRACTION), (False, 1 - _GANG_GPU_FRACTION)):
        gpu_capacity = fraction * node_count * GPUS_PER_NODE
        remaining_gpus = _INITIAL_OCCUPANCY * gpu_capacity
        while remaining_gpus >= 2 * GPUS_PER_NODE:
            if (job := sample_job(is_gang, None)).gpu_count <= remaining_gpus:
                initial_jobs.append(job)
                remaining_gpus -= job.gpu_count
        # Sampling up to a total keeps the offered load nearly equal across seeds.
        remaining_gpu_seconds = _OFFERED_LOAD * gpu_capacity * duration
        while remaining_gpu_seconds > 0:
            arriving_jobs.append(job := sample_job(is_gang, rng.uniform(0, duration)))
            remaining_gpu_seconds -= job.gpu_count * job.runtime
    rng.shuffle(initial_jobs)
    return initial_jobs + sorted(arriving_jobs, key=lambda job: job.arrival_time)
