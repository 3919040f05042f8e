"""A simulation's input: the nodes, each pod's arrival and departure, and its actual usage."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from extender.model.node import Node
from extender.model.pod import Pod
from extender.util.arrays import Floats, Ints, Mask

MINUTE, HOUR = 60.0, 3600.0
TICK_SECONDS = 30.0
UNASSIGNED = -1  # the node index of a pod that has no node
ZONE_LABEL = "topology.kubernetes.io/zone"
# The resources that kube-scheduler's NodeResourcesFit filter checks. Usage covers only the first two.
FIT_RESOURCES = ("cpu", "memory", "pods")
_UNIT_DIVISORS = np.array([[1000.0], [1.0]])  # millicores to cores; bytes stay bytes


@dataclass(frozen=True)
class ScenarioConfig:
    node_count: int = 60
    hours: float = 4.0  # the measured period, which follows a warm-up of half that duration
    cpu_usage: float = 0.55  # the mean fraction of the cluster's CPU
    request_profile: str = "mixed"  # a key of sizing.REQUEST_PROFILES
    cpu_requested: float | None = None  # the mean fraction of the cluster's CPU; overrides the profile's

    @property
    def warm_up_seconds(self) -> float:
        return self.hours * HOUR / 2

    @property
    def end_time(self) -> float:
        return self.warm_up_seconds + self.hours * HOUR


@dataclass(frozen=True)
class Inventory:
    """The API objects that every policy can read. Nodes and pods are identified by their index here."""

    nodes: Sequence[Node]
    pods: Sequence[Pod]

    @cached_property
    def allocatable(self) -> Ints:
        """Shape (len(FIT_RESOURCES), node_count)."""
        return np.array([[node.allocatable.get(name, 0) for node in self.nodes] for name in FIT_RESOURCES])

    @cached_property
    def fit_requests(self) -> Ints:
        """Requests as the fit filter counts them, shape (len(FIT_RESOURCES), pod_count)."""
        amounts_by_pod = [dict(pod.requests.amounts) for pod in self.pods]
        return np.array([[amounts.get(name, 0) for amounts in amounts_by_pod] for name in FIT_RESOURCES])

    @cached_property
    def capacity(self) -> Floats:
        """Cores and bytes, shape (2, node_count)."""
        capacity: Floats = self.allocatable[:2] / _UNIT_DIVISORS
        return capacity

    @cached_property
    def zone_indexes(self) -> Ints:
        """By node. Nodes without a zone label count as one zone."""
        return np.unique([node.labels.get(ZONE_LABEL, "") for node in self.nodes], return_inverse=True)[1]

    @cached_property
    def requests(self) -> Floats:
        """Cores and bytes, 0 where unset, shape (2, pod_count)."""
        requests: Floats = self.fit_requests[:2] / _UNIT_DIVISORS
        return requests

    @cached_property
    def nonzero_requests(self) -> Floats:
        """As `requests`, with kube-scheduler's defaults of 100m and 200Mi where unset."""
        return np.array([(pod.requests.cpu, pod.requests.memory) for pod in self.pods]).T

    @cached_property
    def limits(self) -> Floats:
        """The sums of the containers' limits in cores and bytes, 0 where unset, shape (2, pod_count)."""
        return np.array(
            [(pod.requests.cpu_limit.total, pod.requests.memory_limit.total) for pod in self.pods]
        ).T

    @cached_property
    def max_usage(self) -> Floats:
        """As `limits`, but infinite for a pod that has an unlimited container."""
        is_complete = [
            (pod.requests.cpu_limit.is_complete, pod.requests.memory_limit.is_complete) for pod in self.pods
        ]
        return np.where(np.transpose(is_complete), self.limits, np.inf)


@dataclass(frozen=True)
class Scenario:
    inventory: Inventory
    # Indexed by pod. Pods are sorted by arrival time.
    arrival_times: Floats
    departure_times: Floats
    initial_placements: Ints  # the node that the pod already runs on, or UNASSIGNED
    eligible_masks: Sequence[Mask]
    workload_indexes: Ints
    base_usage: Floats  # mean cores and bytes, shape (2, pod_count)
    ramp_seconds: Floats  # from the pod's start until it reaches its full usage
    # Shared by all pods.
    usage_factors: Floats  # multiples of base_usage, shape (tick_count, 2, workload_count)
    cpu_noise: Floats  # factors on CPU usage; each pod reads them from a different offset
    warm_up_seconds: float  # the initial period, which is not measured

    @property
    def tick_count(self) -> int:
        return len(self.usage_factors)

    def compute_demand(self, pod_indexes: Ints, ages: Floats, tick: int) -> Floats:
        """Return the pods' usage, capped at their limits but not at node capacity.

        `ages` are seconds since each pod's start. The result has shape (2, len(pod_indexes)).
        """
        factors = self.usage_factors[tick].take(self.workload_indexes[pod_indexes], axis=1)
        demand: Floats = self.base_usage.take(pod_indexes, axis=1) * factors
        demand *= np.minimum(ages / self.ramp_seconds[pod_indexes], 1)
        demand[0] *= self.cpu_noise[(pod_indexes * 7919 + tick) % len(self.cpu_noise)]
        return np.minimum(demand, self.inventory.max_usage.take(pod_indexes, axis=1))
