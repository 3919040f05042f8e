"""Expands simulated workloads into the pods of a scenario."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from extender.model.api_types import PodObject
from extender.model.node import Node
from extender.model.pod import Pod, parse_pod
from extender.model.requests import Requests
from extender.simulation.lifetimes import PodLifetime
from extender.simulation.scenario import TICK_SECONDS, UNASSIGNED, Inventory, Scenario
from extender.util.arrays import Floats, Ints, Mask

_RAMP_SECONDS_RANGE = 15.0, 240.0
# Log-normal sigmas: of the mean usage between replicas, and of a pod's CPU usage between ticks.
_REPLICA_SIGMA = 0.1
_CPU_NOISE_SIGMA = 0.1


@dataclass
class SimulatedWorkload:
    kind: str  # Deployment, StatefulSet, CronJob, Job, or DaemonSet for any pods that are never replaced
    lifetimes: list[PodLifetime]
    usage_factors: Floats  # multiples of base_usage, shape (2, tick_count)
    base_usage: Floats  # cores and bytes per pod
    eligible_mask: Mask
    # Cores and bytes per pod. An unset request is 0, and an unset limit is infinite.
    requests: Floats = field(default_factory=lambda: np.zeros(2))
    limits: Floats = field(default_factory=lambda: np.full(2, np.inf))
    effective_requests: Requests | None = None  # a real pod's, which replace `requests` and `limits`

    def compute_mean_usage(self, start_time: float, scale: Floats | float = 1.0) -> Floats:
        """Return the pods' mean total usage from `start_time` on, with `base_usage` times `scale`."""
        pod_counts = self._count_pods(start_time)
        factors = self.usage_factors[:, -len(pod_counts) :]
        pod_usage = np.minimum((self.base_usage * scale)[:, None] * factors, self.limits[:, None])
        mean_usage: Floats = (pod_usage * pod_counts).mean(axis=1)
        return mean_usage

    def compute_mean_pod_count(self, start_time: float) -> float:
        return float(self._count_pods(start_time).mean())

    def _count_pods(self, start_time: float) -> Ints:
        """Return the number of pods at each tick from `start_time` on."""
        times = np.arange(self.usage_factors.shape[1]) * TICK_SECONDS
        times = times[times >= start_time]
        arrival_times, departure_times = np.sort([lifetime[:2] for lifetime in self.lifetimes], axis=0).T
        counts: Ints = arrival_times.searchsorted(times, "right") - departure_times.searchsorted(
            times, "right"
        )
        return counts


def build_scenario(
    rng: np.random.Generator,
    nodes: Sequence[Node],
    workloads: Sequence[SimulatedWorkload],
    warm_up_seconds: float,
) -> Scenario:
    # A (lifetime, workload index) pair per pod, in order of arrival.
    arrivals = sorted(
        (lifetime, index) for index, workload in enumerate(workloads) for lifetime in workload.lifetimes
    )
    template_keys = [(index, lifetime.revision) for lifetime, index in arrivals]
    templates = {
        (index, revision): _build_pod_template(workloads[index], index, revision)
        for index, revision in set(template_keys)
    }
    pods = [
        msgspec.structs.replace(templates[key], uid=f"pod-{pod_index}", name=f"pod-{pod_index}")
        for pod_index, key in enumerate(template_keys)
    ]
    workload_indexes = np.array([index for _, index in arrivals])
    initial_placements = np.array([lifetime.node_index for lifetime, _ in arrivals])
    base_usage = np.array([workload.base_usage for workload in workloads]).T
    replica_factors = draw_lognormal_factors(rng, _REPLICA_SIGMA, (2, len(pods)))
    ramp_seconds = rng.uniform(*_RAMP_SECONDS_RANGE, len(workloads))
    return Scenario(
        inventory=Inventory(nodes, pods),
        arrival_times=np.array([lifetime.arrival_time for lifetime, _ in arrivals]),
        departure_times=np.array([lifetime.departure_time for lifetime, _ in arrivals]),
        initial_placements=initial_placements,
        eligible_masks=[workloads[index].eligible_mask for _, index in arrivals],
        workload_indexes=workload_indexes,
        base_usage=base_usage[:, workload_indexes] * replica_factors,
        ramp_seconds=np.where(initial_placements == UNASSIGNED, ramp_seconds[workload_indexes], 1.0),
        usage_factors=np.ascontiguousarray(np.array([workload.usage_factors for workload in workloads]).T),
        cpu_noise=draw_lognormal_factors(rng, _CPU_NOISE_SIGMA, (100_003,)),
        warm_up_seconds=warm_up_seconds,
    )


def draw_lognormal_factors(rng: np.random.Generator, sigma: float, shape: tuple[int, ...]) -> Floats:
    """Return log-normal values with mean 1."""
    return rng.lognormal(-(sigma**2) / 2, sigma, shape)


def _build_pod_template(workload: SimulatedWorkload, workload_index: int, revision: int) -> Pod:
    """Name the owner as Kubernetes' controllers do, because parse_owner derives the workload from it."""
    kind, name, labels = workload.kind, f"app-{workload_index}", {}
    if kind == "Deployment":
        kind, name, labels = "ReplicaSet", f"{name}-r{revision}", {"pod-template-hash": f"r{revision}"}
    elif kind == "CronJob":
        kind, name = "Job", f"{name}-{revision:08}"
    owner = {"kind": kind, "name": name, "uid": name, "controller": True}
    resources = {
        "requests": format_resources(workload.requests),
        "limits": format_resources(workload.limits),
    }
    manifest = {
        "metadata": {"name": name, "labels": labels, "ownerReferences": [owner]},
        "spec": {
            "schedulerName": "stowage",
            "restartPolicy": "Never" if kind == "Job" else "Always",
            "containers": [{"resources": resources}],
        },
    }
    pod = parse_pod(msgspec.convert(manifest, PodObject))
    return msgspec.structs.replace(pod, requests=workload.effective_requests or pod.requests)


def format_resources(amounts: Floats) -> dict[str, str]:
    """Convert cores and bytes to a resource list, omitting zero and infinite amounts."""
    cpu, memory = amounts.tolist()
    return {
        name: f"{max(round(amount), 1)}{suffix}"
        for name, amount, suffix in (("cpu", cpu * 1000, "m"), ("memory", memory, ""))
        if 0 < amount < np.inf
    }
