"""Measures how much of a replicated workload runs on one node, and in one zone."""

import numpy as np

from extender.simulation.scenario import Scenario
from extender.util.arrays import Ints


class SkewRecorder:
    """Averages over every (tick, workload) pair with two or more running replicas, of any revision."""

    def __init__(self, scenario: Scenario) -> None:
        self._workload_indexes = scenario.workload_indexes
        self._zone_indexes = scenario.inventory.zone_indexes
        self._replica_mask = np.array([pod.is_replica for pod in scenario.inventory.pods])
        self._fraction_sums = np.zeros(2)
        self._pair_count = 0

    def record_tick(self, running_pods: Ints, placements: Ints) -> None:
        replicas = running_pods[self._replica_mask[running_pods]]
        workload_indexes, node_indexes = self._workload_indexes[replicas], placements[replicas]
        replica_counts = np.bincount(workload_indexes)
        measured_mask = replica_counts >= 2
        self._pair_count += int(measured_mask.sum())
        node_count = len(self._zone_indexes)  # also an upper bound on zone indexes
        for level, domain_indexes in enumerate((node_indexes, self._zone_indexes[node_indexes])):
            keys, counts = np.unique(workload_indexes * node_count + domain_indexes, return_counts=True)
            max_counts = np.zeros_like(replica_counts)
            np.maximum.at(max_counts, keys // node_count, counts)
            self._fraction_sums[level] += (max_counts[measured_mask] / replica_counts[measured_mask]).sum()

    def compute_means(self) -> tuple[float, float]:
        """Return the mean fraction of replicas on the fullest node and in the fullest zone; 0 if no pairs."""
        node_skew, zone_skew = (self._fraction_sums / max(self._pair_count, 1)).tolist()
        return node_skew, zone_skew
