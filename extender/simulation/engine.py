"""Runs a scenario against one policy, on a virtual clock."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from extender.simulation.policy import ClusterSample, Policy
from extender.simulation.scenario import TICK_SECONDS, UNASSIGNED, Scenario
from extender.simulation.skew import SkewRecorder
from extender.util.arrays import Floats, Ints, sum_by_key

# A node is hot while its utilization exceeds the resource's threshold.
HOT_CPU_THRESHOLD = 0.8
HOT_MEMORY_THRESHOLD = 0.9
# From this cluster-wide utilization up, hot nodes are attributed to a lack of capacity, not to placement.
CLUSTER_SATURATION_THRESHOLD = 0.7
# A sample is taken every 60 seconds, and reaches the policy one tick (30 seconds) later.
_TICKS_PER_SAMPLE = 2
# A pod appears in samples once it has run for this many seconds.
_MIN_SAMPLED_POD_AGE = 15.0


@dataclass(frozen=True)
class RunResult:
    node_utilization: Floats  # demand / capacity, shape (measured_tick_count, 2, node_count)
    cluster_utilization: Floats  # shape (measured_tick_count, 2)
    cpu_requested: float  # the mean fraction of the cluster's CPU
    mean_pending_count: float
    # The mean fraction of a workload's replicas on its fullest node, and in its fullest zone.
    node_skew: float
    zone_skew: float
    placements: Ints  # by pod: its node index, or UNASSIGNED

    def compute_hot_fraction(self, resource: int) -> float:
        """Return the fraction of node time above the hot threshold, while the cluster is unsaturated."""
        is_unsaturated = self.cluster_utilization[:, resource] < CLUSTER_SATURATION_THRESHOLD
        utilization = self.node_utilization[is_unsaturated, resource]
        threshold = (HOT_CPU_THRESHOLD, HOT_MEMORY_THRESHOLD)[resource]
        return float((utilization > threshold).mean()) if utilization.size else 0.0


class Engine:
    def __init__(self, scenario: Scenario, policy: Policy) -> None:
        self._scenario, self._policy = scenario, policy
        self._requests = scenario.inventory.fit_requests
        self._free = scenario.inventory.allocatable.copy()
        pod_count = len(scenario.arrival_times)
        self._placements = np.full(pod_count, UNASSIGNED)
        self._started_at = np.zeros(pod_count)
        self._running_mask = np.zeros(pod_count, np.bool_)
        self._pending_pods: dict[int, None] = {}  # an ordered set of pod indexes

    def run(self) -> RunResult:
        scenario = self._scenario
        capacity, allocatable = scenario.inventory.capacity, scenario.inventory.allocatable
        # The sort is stable, so at equal times departures precede arrivals.
        event_times = np.concatenate([scenario.departure_times, scenario.arrival_times])
        event_indexes = event_times.argsort(kind="stable")
        events = deque(zip(event_times[event_indexes].tolist(), event_indexes.tolist(), strict=True))
        node_demands, pending_counts, requested_fractions = [], [], []
        skew_recorder = SkewRecorder(scenario)
        sample = None
        for tick in range(scenario.tick_count):
            now = tick * TICK_SECONDS
            while events and events[0][0] <= now:
                self._handle_event(*events.popleft())
            if sample:
                self._policy.record_sample(sample, now)
            for pod_index in list(self._pending_pods):
                self._schedule_pod(pod_index, now)
            pod_indexes = np.flatnonzero(self._running_mask)
            pod_demand = scenario.compute_demand(pod_indexes, now - self._started_at[pod_indexes], tick)
            node_demand = np.zeros_like(capacity)
            for node_row, pod_row in zip(node_demand, pod_demand, strict=True):
                sums = sum_by_key(self._placements[pod_indexes], pod_row)
                node_row[: len(sums)] = sums
            sample = (
                None
                if tick % _TICKS_PER_SAMPLE
                else self._build_sample(pod_indexes, pod_demand, node_demand, now)
            )
            if now >= scenario.warm_up_seconds:
                node_demands.append(node_demand)
                pending_counts.append(len(self._pending_pods))
                requested_fractions.append(1 - self._free[0].sum() / allocatable[0].sum())
                skew_recorder.record_tick(pod_indexes, self._placements)
        node_skew, zone_skew = skew_recorder.compute_means()
        return RunResult(
            node_utilization=np.array(node_demands) / capacity,
            cluster_utilization=np.sum(node_demands, axis=2) / capacity.sum(axis=1),
            cpu_requested=float(np.mean(requested_fractions)),
            mean_pending_count=float(np.mean(pending_counts)),
            node_skew=node_skew,
            zone_skew=zone_skew,
            placements=self._placements,
        )

    def _handle_event(self, now: float, event_index: int) -> None:
        """`event_index` is the pod's index for a departure, and that plus the pod count for an arrival."""
        is_arrival, pod_index = divmod(event_index, len(self._placements))
        if is_arrival:
            self._pending_pods[pod_index] = None
            self._schedule_pod(pod_index, now)
        elif self._running_mask[pod_index]:
            node_index = int(self._placements[pod_index])
            self._running_mask[pod_index] = False
            self._free[:, node_index] += self._requests[:, pod_index]
            self._policy.remove_pod(pod_index, node_index, now)
        else:
            del self._pending_pods[pod_index]

    def _schedule_pod(self, pod_index: int, now: float) -> None:
        """Bind a pending pod, unless no node is feasible."""
        node_index: int | None = int(self._scenario.initial_placements[pod_index])
        if node_index == UNASSIGNED:
            fit_mask = (self._free >= self._requests[:, pod_index, None]).all(axis=0)
            candidate_mask = fit_mask & self._scenario.eligible_masks[pod_index]
            node_index = (
                self._policy.select_node(pod_index, candidate_mask, now) if candidate_mask.any() else None
            )
        if node_index is not None:
            del self._pending_pods[pod_index]
            self._placements[pod_index] = node_index
            self._started_at[pod_index] = now
            self._running_mask[pod_index] = True
            self._free[:, node_index] -= self._requests[:, pod_index]
            self._policy.bind_pod(pod_index, node_index, now)

    def _build_sample(
        self, pod_indexes: Ints, pod_demand: Floats, node_demand: Floats, now: float
    ) -> ClusterSample:
        """Cap each node's usage at its capacity, and throttle its pods in proportion to their demand."""
        capacity = self._scenario.inventory.capacity
        throttle_factors = capacity / np.maximum(node_demand, capacity)
        sampled_mask = now - self._started_at[pod_indexes] >= _MIN_SAMPLED_POD_AGE
        pod_usage = pod_demand * throttle_factors.take(self._placements[pod_indexes], axis=1)
        return ClusterSample(
            now, node_demand * throttle_factors, pod_indexes[sampled_mask], pod_usage[:, sampled_mask]
        )
