"""Polls a usage source and records its samples in the cache. No webhook ever waits for a poll."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable

import numpy as np

from extender.cache.cluster_cache import ClusterCache
from extender.cache.load.predictor import Prediction
from extender.kube.batches import iterate_batches
from extender.kube.task_health import TaskHealth
from extender.model.node import CPU, MEMORY, RESOURCES
from extender.usage_sources.base import UsageSource
from extender.util.arrays import Floats
from extender.util.errors import StowageError

log = logging.getLogger("stowage")

_FETCH_TIMEOUT = 60.0
# Polling 150,000 pods takes a second, so pod polls are throttled to this fraction of the CPU time.
_MAX_POD_POLL_CPU_FRACTION = 0.03


class UsagePoller:
    def __init__(self, source: UsageSource | None, cache: ClusterCache, clock: Callable[[], float]) -> None:
        self.node_health = TaskHealth("reading node load")
        self.pod_health = TaskHealth("reading pod load")
        self.first_poll_done = asyncio.Event()  # whether or not it succeeded
        self.poll_count = 0
        # By resource, the mean absolute difference between prediction and next sample, divided by capacity.
        self.prediction_error: dict[str, float] = {}
        self._source = source
        self._cache = cache
        self._clock = clock
        self._was_scheduling_by_requests = False

    async def run(self) -> None:
        """Poll forever. Pods are polled in a separate task, so that a slow poll expires no node sample."""
        pod_poll_requested = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._run_pod_poll_loop(pod_poll_requested))
            while True:
                if await self.poll_nodes():
                    pod_poll_requested.set()
                else:
                    self.first_poll_done.set()
                self.poll_count += 1
                self._log_fallback_change()
                await asyncio.sleep(self._cache.settings.load.interval)

    async def poll_nodes(self) -> bool:
        """Return whether the source returned a result."""
        if self._source is None:
            return False
        if (samples := await _fetch_samples(self._source.fetch_node_samples(), self.node_health)) is None:
            return False
        load = self._cache.load
        previous_prediction, previous_sampled_at = load.predict(self._clock()), load.sampled_at.copy()
        async for batch in iterate_batches(samples):
            self._cache.record_node_samples(batch, self._clock())
        self._update_prediction_error(previous_prediction, previous_sampled_at)
        return True

    async def poll_pods(self) -> None:
        assert self._source
        samples = await _fetch_samples(self._source.fetch_pod_samples(), self.pod_health)
        async for _ in iterate_batches(
            self._cache.record_pod_samples_stepwise(samples or (), self._clock()), 200
        ):
            pass

    async def _run_pod_poll_loop(self, poll_requested: asyncio.Event) -> None:
        while await poll_requested.wait():
            started_at = time.thread_time()
            await self.poll_pods()
            self.first_poll_done.set()
            delay = (time.thread_time() - started_at) / _MAX_POD_POLL_CPU_FRACTION
            if delay > self._cache.settings.load.interval:
                await asyncio.sleep(min(delay, self._cache.settings.load.max_age / 3))
            poll_requested.clear()

    def _update_prediction_error(self, previous_prediction: Prediction, previous_sampled_at: Floats) -> None:
        load = self._cache.load
        if len(previous_sampled_at) != len(load.sampled_at):  # the node table grew between batches
            return
        resampled_mask = previous_prediction.fresh & (load.sampled_at > previous_sampled_at)
        if resampled_mask.any():
            measured = load.predict(self._clock()).measured
            errors = np.abs(measured - previous_prediction.predicted) * self._cache.nodes.inverse_capacity
            self.prediction_error = {
                RESOURCES[resource]: float(errors[resource, resampled_mask].mean())
                for resource in (CPU, MEMORY)
            }

    def _log_fallback_change(self) -> None:
        by_requests = self._cache.load.predict(self._clock()).by_requests
        if by_requests and not self._was_scheduling_by_requests:
            log.warning("no node has a fresh usage sample: scheduling by requests")
        elif self._was_scheduling_by_requests and not by_requests:
            log.info("usage samples are fresh again: scheduling by load")
        self._was_scheduling_by_requests = by_requests


async def _fetch_samples[Sample](
    request: Awaitable[Iterable[Sample]], health: TaskHealth
) -> Iterable[Sample] | None:
    """Await `request` and record the outcome in `health`. Return None if it fails or times out."""
    try:
        async with asyncio.timeout(_FETCH_TIMEOUT):
            samples = await request
    except (StowageError, TimeoutError) as error:
        health.record_failure(str(error) or "timed out")
        return None
    health.record_success()
    return samples
