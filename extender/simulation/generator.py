"""Generates a synthetic scenario: nodes of mixed sizes that run Deployments, CronJobs and one-off Jobs."""

from collections.abc import Sequence

import msgspec
import numpy as np

from extender.model.api_types import NodeObject
from extender.model.node import Node, parse_node
from extender.model.quantities import GIB
from extender.simulation.lifetimes import (
    PodLifetime,
    generate_cron_job_lifetimes,
    generate_deployment_lifetimes,
    generate_job_lifetimes,
)
from extender.simulation.scenario import MINUTE, ZONE_LABEL, Scenario, ScenarioConfig
from extender.simulation.sizing import assign_resources, solve_scale
from extender.simulation.traces import TraceSampler, UsageSeries
from extender.simulation.workloads import SimulatedWorkload, build_scenario
from extender.util.arrays import Floats
from extender.util.errors import InputError

_NODE_SIZES = ((8, 32), (16, 64), (16, 32), (32, 128), (8, 64))  # cores and GiB
_CPU_FRACTION_BY_KIND = frozendict(Deployment=0.6, CronJob=0.15, Job=0.25)
_POD_CORES = (0.25, 0.5, 1.0, 2.0)
_MEMORY_USAGE = 0.5  # the mean fraction of the cluster's memory
_MAX_WORKLOADS_PER_NODE = 100


def generate_scenario(config: ScenarioConfig, series: Sequence[UsageSeries], seed: int) -> Scenario:
    """Add workloads until each kind has its CPU fraction, then scale usage and requests to `config`."""
    rng = np.random.default_rng(seed)
    nodes = [_build_node(index) for index in range(config.node_count)]
    capacities = np.array([(node.allocatable["cpu"] / 1000, node.allocatable["memory"]) for node in nodes])
    target_usage = capacities.sum(axis=0) * (config.cpu_usage, _MEMORY_USAGE)
    sampler = TraceSampler(rng, series, config.end_time)
    workloads: list[SimulatedWorkload] = []
    mean_usages = []
    for kind, cpu_fraction in _CPU_FRACTION_BY_KIND.items():
        cores = 0.0
        while cores < cpu_fraction * target_usage[0] and len(workloads) < _MAX_WORKLOADS_PER_NODE * len(
            nodes
        ):
            lifetimes = _generate_lifetimes(rng, kind, config.end_time)
            base_usage = rng.choice(_POD_CORES) * np.array([1, 4 * GIB * rng.lognormal(0, 0.5)])
            workload = SimulatedWorkload(
                kind, lifetimes, sampler.draw_usage_factors(), base_usage, np.ones(len(nodes), np.bool_)
            )
            workloads.append(workload)
            mean_usages.append(workload.compute_mean_usage(config.warm_up_seconds))
            cores += mean_usages[-1][0]
    total_usage = np.sum(mean_usages, axis=0)
    if (total_usage < target_usage / 100).any():
        raise InputError(
            f"the recorded usage is nearly zero in the time window that seed {seed} selects; "
            "add workloads with higher usage"
        )
    _scale_usage(workloads, target_usage / total_usage)
    assign_resources(rng, workloads, config, capacities)

    def compute_total_usage(scale: Floats) -> Floats:
        usages = [workload.compute_mean_usage(config.warm_up_seconds, scale) for workload in workloads]
        total: Floats = np.sum(usages, axis=0)
        return total

    # Compensates for the usage above the limits.
    _scale_usage(workloads, solve_scale(compute_total_usage, target_usage))
    return build_scenario(rng, nodes, workloads, config.warm_up_seconds)


def _scale_usage(workloads: Sequence[SimulatedWorkload], scale: Floats) -> None:
    for workload in workloads:
        workload.base_usage = workload.base_usage * scale


def _generate_lifetimes(rng: np.random.Generator, kind: str, end_time: float) -> list[PodLifetime]:
    if kind == "Deployment":
        initial = PodLifetime(rng.uniform(0, end_time / 12), end_time)
        return generate_deployment_lifetimes(rng, [initial] * min(rng.geometric(1 / 5), 20), end_time)
    if kind == "CronJob":
        return generate_cron_job_lifetimes(rng, min(rng.geometric(1 / 4), 16), end_time)
    duration = 40 * MINUTE * rng.lognormal(0, 0.7)
    return generate_job_lifetimes(rng, min(rng.geometric(1 / 6), 30), rng.uniform(0, end_time), duration)


def _build_node(index: int) -> Node:
    cores, memory_gib = _NODE_SIZES[index % len(_NODE_SIZES)]
    manifest = {
        "metadata": {"name": f"node-{index}", "labels": {ZONE_LABEL: "abc"[index % 3]}},
        "status": {"allocatable": {"cpu": cores, "memory": f"{memory_gib}Gi", "pods": 110}},
    }
    return parse_node(msgspec.convert(manifest, NodeObject))
