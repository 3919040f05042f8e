"""Other schedulers' load policies, re-implemented from their documentation with their default settings."""

from collections import defaultdict, deque

import numpy as np

from extender.model.owner import REPLICATED_KINDS, Owner
from extender.model.quantities import MIB
from extender.simulation.policy import ClusterSample
from extender.simulation.scenario import Inventory
from extender.util.arrays import Floats, Ints, Mask, sum_by_key

_SPREAD_WEIGHT = 2
_MAX_SKEWS = 3, 5  # of kube-scheduler's default spread constraints, for hosts and for zones


class DefaultScheduler:
    """kube-scheduler's default scorers: LeastAllocated, BalancedAllocation and PodTopologySpread."""

    def __init__(self, inventory: Inventory, seed: int) -> None:
        self._pods = inventory.pods
        self._requests, self._nonzero_requests = inventory.requests, inventory.nonzero_requests
        self._capacity = inventory.capacity
        self._requested = np.zeros_like(self._capacity)
        self._nonzero_requested = np.zeros_like(self._capacity)
        self._zone_indexes = inventory.zone_indexes
        # By owner: pod index -> node index.
        self._replica_nodes: defaultdict[Owner | None, dict[int, int]] = defaultdict(dict)
        self._rng = np.random.default_rng(seed)

    def select_node(self, pod_index: int, candidate_mask: Mask, now: float) -> int | None:
        feasible_mask, all_scores = self.score_nodes(pod_index, now)
        if not len(node_indexes := np.flatnonzero(candidate_mask & feasible_mask)):
            return None
        scores = all_scores[node_indexes]
        owner = self._pods[pod_index].owner
        if owner and owner.kind in REPLICATED_KINDS and self._replica_nodes[owner]:
            scores = scores + _SPREAD_WEIGHT * self._score_spread(owner, node_indexes)
        best_indexes = node_indexes[scores == scores.max()]
        return int(best_indexes[int(self._rng.random() * len(best_indexes))])

    def score_nodes(self, pod_index: int, now: float) -> tuple[Mask | bool, Floats]:
        """Return the mask of nodes that pass the policy's filter (True for all), and every node's score."""
        return True, self._score_requests(pod_index)

    def bind_pod(self, pod_index: int, node_index: int, now: float) -> None:
        self._requested[:, node_index] += self._requests[:, pod_index]
        self._nonzero_requested[:, node_index] += self._nonzero_requests[:, pod_index]
        self._replica_nodes[self._pods[pod_index].owner][pod_index] = node_index

    def remove_pod(self, pod_index: int, node_index: int, now: float) -> None:
        self._requested[:, node_index] -= self._requests[:, pod_index]
        self._nonzero_requested[:, node_index] -= self._nonzero_requests[:, pod_index]
        del self._replica_nodes[self._pods[pod_index].owner][pod_index]

    def record_sample(self, sample: ClusterSample, now: float) -> None:
        pass

    def _score_requests(self, pod_index: int) -> Floats:
        """LeastAllocated uses non-zero requests. BalancedAllocation uses real ones, and skips BestEffort."""
        nonzero_requested = self._nonzero_requested + self._nonzero_requests[:, pod_index, None]
        scores = _score_least_allocated(nonzero_requested / self._capacity)
        if (requests := self._requests[:, pod_index, None]).any():
            utilization = np.minimum((self._requested + requests) / self._capacity, 1)
            scores += np.floor(100 - 50 * np.abs(utilization[0] - utilization[1]))
        return scores

    def _score_spread(self, owner: Owner, node_indexes: Ints) -> Floats:
        host_counts = np.bincount(
            list(self._replica_nodes[owner].values()), minlength=len(self._zone_indexes)
        )
        zone_counts = sum_by_key(self._zone_indexes, host_counts)
        zone_indexes = self._zone_indexes[node_indexes]
        penalties = np.round(
            host_counts[node_indexes] * np.log(len(node_indexes) + 2)
            + zone_counts[zone_indexes] * np.log(len(set(zone_indexes.tolist())) + 2)
            + sum(_MAX_SKEWS)
            - len(_MAX_SKEWS)
        )
        scores: Floats = 100 * (penalties.max() + penalties.min() - penalties) // penalties.max()
        return scores


class _LoadAwareScheduler(DefaultScheduler):
    """Adds a load plugin to kube-scheduler's default scorers."""

    window_seconds: float  # the period over which node samples are averaged
    weight: int  # of the load score; tuned per plugin to minimize its hot node time

    def __init__(self, inventory: Inventory, seed: int) -> None:
        super().__init__(inventory, seed)
        self._samples: deque[ClusterSample] = deque()
        self._mean_usage = np.zeros_like(self._capacity)
        self._usage_deviation = np.zeros_like(self._capacity)
        self._placements = np.zeros(len(self._pods), np.int64)
        self._bound_at = np.full(len(self._pods), -np.inf)  # -inf unless the pod is running

    def score_nodes(self, pod_index: int, now: float) -> tuple[Mask | bool, Floats]:
        feasible_mask, load_scores = self.score_load(pod_index, now)
        return feasible_mask, self.weight * load_scores + self._score_requests(pod_index)

    def score_load(self, pod_index: int, now: float) -> tuple[Mask | bool, Floats]:
        """Return the load plugin's filter mask (True for all nodes) and its unweighted scores."""
        raise NotImplementedError

    def bind_pod(self, pod_index: int, node_index: int, now: float) -> None:
        super().bind_pod(pod_index, node_index, now)
        self._placements[pod_index], self._bound_at[pod_index] = node_index, now

    def remove_pod(self, pod_index: int, node_index: int, now: float) -> None:
        super().remove_pod(pod_index, node_index, now)
        self._bound_at[pod_index] = -np.inf

    def record_sample(self, sample: ClusterSample, now: float) -> None:
        self._samples.append(sample)
        while self._samples[0].time <= sample.time - self.window_seconds:
            self._samples.popleft()
        usages = np.array([recent_sample.node_usage for recent_sample in self._samples])
        self._mean_usage, self._usage_deviation = usages.mean(axis=0), usages.std(axis=0)

    def _sum_by_node(self, pod_indexes: Ints, amounts: Floats) -> Floats:
        """Sum `amounts`, shape (2, len(pod_indexes)), into shape (2, node_count)."""
        node_indexes = self._placements[pod_indexes]
        return np.array([np.bincount(node_indexes, row, self._capacity.shape[1]) for row in amounts])


class Koordinator(_LoadAwareScheduler):
    """Koordinator's LoadAware plugin."""

    window_seconds, weight = 300.0, 2
    _ESTIMATE_FACTORS = np.array([[0.85], [0.70]])
    _DEFAULT_ESTIMATES = np.array([[0.25], [200 * MIB]])  # without a request or a limit; not scaled
    _THRESHOLDS = np.array([[0.65], [0.95]])

    def __init__(self, inventory: Inventory, seed: int) -> None:
        super().__init__(inventory, seed)
        amounts = np.maximum(self._requests, inventory.limits)
        self._estimates = np.where(amounts > 0, amounts * self._ESTIMATE_FACTORS, self._DEFAULT_ESTIMATES)
        self._unobserved_usage = self._estimates.copy()

    def record_sample(self, sample: ClusterSample, now: float) -> None:
        super().record_sample(sample, now)
        self._unobserved_usage[:, sample.pod_indexes] = np.maximum(
            self._estimates[:, sample.pod_indexes] - sample.pod_usage, 0
        )

    def score_load(self, pod_index: int, now: float) -> tuple[Mask | bool, Floats]:
        sampled_at = self._samples[-1].time if self._samples else 0
        recent_pods = np.flatnonzero(self._bound_at > sampled_at - 60)
        correction = self._sum_by_node(recent_pods, self._unobserved_usage[:, recent_pods])
        utilization = (self._mean_usage + correction + self._estimates[:, pod_index, None]) / self._capacity
        return _require_both_resources(utilization <= self._THRESHOLDS), _score_least_allocated(utilization)


class Trimaran(_LoadAwareScheduler):
    """Trimaran's LoadVariationRiskBalancing plugin."""

    window_seconds, weight = 900.0, 3

    def score_load(self, pod_index: int, now: float) -> tuple[Mask | bool, Floats]:
        requests = self._nonzero_requests[:, pod_index, None]
        utilization = np.minimum((self._mean_usage + requests) / self._capacity, 1)
        risk = (utilization + self._usage_deviation / self._capacity) / 2
        return True, np.round(100 * (1 - risk.max(axis=0)))


class Volcano(_LoadAwareScheduler):
    """Volcano's usage plugin."""

    window_seconds, weight = 600.0, 1

    def score_load(self, pod_index: int, now: float) -> tuple[Mask | bool, Floats]:
        recent_pods = np.flatnonzero(self._bound_at > now - 30)
        measured = self._mean_usage / self._capacity
        requests = self._nonzero_requests[:, recent_pods]
        correction = 0.7 * self._sum_by_node(recent_pods, requests) / self._capacity
        utilization = measured + correction * np.where(measured > 0.6, 1.2, 1)
        return _require_both_resources(measured <= 0.8), 100 - 50 * (utilization[0] + utilization[1])


class GridEngine(_LoadAwareScheduler):
    """Prefers the lowest CPU load: the latest sample plus recently bound pods' requests, decayed linearly."""

    window_seconds, weight = 1.0, 3
    _DECAY_SECONDS = 450.0
    _THRESHOLDS = np.array([[0.8], [0.9]])

    def score_load(self, pod_index: int, now: float) -> tuple[Mask | bool, Floats]:
        recent_pods = np.flatnonzero(self._bound_at > now - self._DECAY_SECONDS)
        decay_factors = 1 - (now - self._bound_at[recent_pods]) / self._DECAY_SECONDS
        correction = self._sum_by_node(recent_pods, self._nonzero_requests[:, recent_pods] * decay_factors)
        utilization = (self._mean_usage + correction) / self._capacity
        return _require_both_resources(utilization < self._THRESHOLDS), 100 * (1 - utilization[0])


def _require_both_resources(resource_masks: Mask) -> Mask:
    node_mask: Mask = resource_masks[0] & resource_masks[1]
    return node_mask


def _score_least_allocated(utilization: Floats) -> Floats:
    free_percent = np.floor(100 * np.maximum(1 - utilization, 0))
    scores: Floats = (free_percent[0] + free_percent[1]) // 2
    return scores
