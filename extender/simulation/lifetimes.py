"""Generates the arrival and departure times of the pods of a Deployment, a CronJob and a Job."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from extender.simulation.scenario import HOUR, MINUTE, UNASSIGNED

_MEAN_ROLLOUT_INTERVAL = 2 * HOUR
_MEAN_SCALE_UP_INTERVAL = 3 * HOUR
_MIN_EVENT_INTERVAL = 10 * MINUTE
# A rollout replaces a quarter of the replicas per step: the new pods become ready, then the old ones end.
_ROLLOUT_STEP_SECONDS = 45.0


class PodLifetime(NamedTuple):
    arrival_time: float
    departure_time: float
    revision: int = 0  # a Deployment's revision, or a CronJob's run index
    node_index: int = UNASSIGNED  # set if the pod is already bound when the scenario starts


def generate_deployment_lifetimes(
    rng: np.random.Generator, initial_lifetimes: Sequence[PodLifetime], end_time: float, *, surge: bool = True
) -> list[PodLifetime]:
    """Replace `initial_lifetimes` through rolling updates, and add an autoscaler's temporary replicas.

    Without `surge`, each old pod ends when its replacement arrives.
    """
    overlap_seconds = _ROLLOUT_STEP_SECONDS if surge else 0.0
    start_time, replica_count = initial_lifetimes[0].arrival_time, len(initial_lifetimes)
    rollout_times = list(_generate_event_times(rng, start_time, end_time, _MEAN_ROLLOUT_INTERVAL))
    lifetimes, current_lifetimes = [], list(initial_lifetimes)
    delays = np.arange(replica_count) // -(-replica_count // 4) * _ROLLOUT_STEP_SECONDS
    for revision, time in enumerate(rollout_times, 1):
        lifetimes += [
            lifetime._replace(departure_time=time + delay + overlap_seconds)
            for lifetime, delay in zip(current_lifetimes, delays, strict=True)
        ]
        current_lifetimes = [PodLifetime(time + delay, end_time, revision) for delay in delays]
    for time in _generate_event_times(rng, start_time, end_time, _MEAN_SCALE_UP_INTERVAL):
        revision = int(np.searchsorted(rollout_times, time))
        extra_lifetime = PodLifetime(time, time + rng.uniform(15, 60) * MINUTE, revision)
        lifetimes += [extra_lifetime] * int(rng.integers(replica_count // 2 + 1))
    return lifetimes + current_lifetimes


def generate_cron_job_lifetimes(
    rng: np.random.Generator, parallelism: int, end_time: float
) -> list[PodLifetime]:
    period = rng.choice([30 * MINUTE, HOUR, 2 * HOUR])
    duration = period * rng.uniform(0.2, 0.7)
    start_times = np.arange(rng.uniform(0, min(period, end_time)), end_time, period)
    return [
        lifetime._replace(revision=run_index)
        for run_index, start_time in enumerate(start_times)
        for lifetime in generate_job_lifetimes(rng, parallelism, start_time, duration)
    ]


def generate_job_lifetimes(
    rng: np.random.Generator, parallelism: int, start_time: float, mean_duration: float
) -> list[PodLifetime]:
    durations = mean_duration * rng.uniform(0.8, 1.2, parallelism)
    return [PodLifetime(start_time, start_time + duration) for duration in durations]


def _generate_event_times(
    rng: np.random.Generator, start_time: float, end_time: float, mean_interval: float
) -> Iterator[float]:
    time = start_time
    while (
        time := time + _MIN_EVENT_INTERVAL + rng.exponential(mean_interval - _MIN_EVENT_INTERVAL)
    ) < end_time:
        yield time
