"""Builds a scenario from a real cluster's nodes, its pods' placements and their sampled usage."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from extender.cache.cluster_cache import ClusterCache
from extender.cache.pod_info import PodInfo
from extender.model.node import Node
from extender.model.owner import RolloutStrategy
from extender.model.pod import Pod
from extender.simulation.lifetimes import PodLifetime, generate_deployment_lifetimes
from extender.simulation.scenario import FIT_RESOURCES, MINUTE, Scenario, ScenarioConfig
from extender.simulation.traces import TraceSampler, UsageSeries
from extender.simulation.workloads import SimulatedWorkload, build_scenario
from extender.util.arrays import Floats
from extender.util.errors import InputError

# The owners of pods that belong to their node: a DaemonSet's pods, and mirror pods.
_NODE_BOUND_KINDS = ("DaemonSet", "Node")


def build_snapshot_scenario(
    cache: ClusterCache, config: ScenarioConfig, series: Sequence[UsageSeries], seed: int
) -> Scenario:
    """Replicas roll out and scale, batch workloads run repeatedly, and other pods stay on their nodes.

    A workload is eligible for every node that has the same taints as a node that it already runs on.
    """
    rng = np.random.default_rng(seed)
    nodes = [
        _drop_extended_resources(node)
        for node in sorted(cache.nodes.by_index.values(), key=lambda node: node.name)
        if node.allocatable.get("cpu") and node.allocatable.get("memory")
    ]
    indexes_by_name = {node.name: index for index, node in enumerate(nodes)}
    pods_by_workload: defaultdict[object, list[PodInfo]] = defaultdict(list)
    for info in sorted(cache.pods.by_uid.values(), key=lambda info: (info.pod.namespace, info.pod.name)):
        pod = info.pod
        if pod.node in indexes_by_name and not pod.terminating:
            pods_by_workload[pod.owner.workload if pod.owner else pod.uid].append(info)
    if not pods_by_workload:
        raise InputError(
            "the snapshot has no pod on a node with allocatable CPU and memory; "
            "save a snapshot with `kubectl get nodes,pods -A -o json`"
        )
    taint_classes = np.unique([_build_taint_key(node) for node in nodes], return_inverse=True)[1]
    sampler = TraceSampler(rng, series, config.end_time)
    workloads = []
    for pod_infos in pods_by_workload.values():
        template = pod_infos[0].pod
        node_indexes = [indexes_by_name[info.pod.node] for info in pod_infos]
        initial_lifetimes = [PodLifetime(0.0, config.end_time, node_index=index) for index in node_indexes]
        kind, lifetimes = _extrapolate_lifetimes(rng, template, initial_lifetimes, config.end_time)
        amounts = tuple(item for item in template.requests.amounts if item[0] in FIT_RESOURCES)
        workloads.append(
            SimulatedWorkload(
                kind=kind,
                lifetimes=lifetimes,
                usage_factors=sampler.draw_usage_factors(),
                base_usage=_compute_base_usage(pod_infos),
                eligible_mask=np.isin(taint_classes, taint_classes[node_indexes]),
                effective_requests=replace(template.requests, amounts=amounts),
            )
        )
    return build_scenario(rng, nodes, workloads, config.warm_up_seconds)


def _extrapolate_lifetimes(
    rng: np.random.Generator, template: Pod, initial_lifetimes: list[PodLifetime], end_time: float
) -> tuple[str, list[PodLifetime]]:
    """Return the kind that `template`'s workload is simulated as, and its pod lifetimes until `end_time`."""
    if template.owner is None or template.owner.kind in _NODE_BOUND_KINDS:
        return "DaemonSet", initial_lifetimes
    if template.is_replica:
        surge = template.owner.workload.rollout is RolloutStrategy.SURGE
        lifetimes = generate_deployment_lifetimes(rng, initial_lifetimes, end_time, surge=surge)
        return "Deployment" if surge else "StatefulSet", lifetimes
    # Runs are back to back, so that the cluster's usage stays close to the snapshot's.
    duration = rng.uniform(15, 60) * MINUTE
    lifetimes = [lifetime._replace(departure_time=duration) for lifetime in initial_lifetimes]
    for run_index, start_time in enumerate(np.arange(duration, end_time, duration), 1):
        lifetimes += [PodLifetime(start_time, start_time + duration, run_index)] * len(initial_lifetimes)
    return "CronJob", lifetimes


def _compute_base_usage(pod_infos: Sequence[PodInfo]) -> Floats:
    """Return the mean usage of the sampled pods, or the first pod's requests if none has a sample."""
    usages = [(info.cpu, info.memory) for info in pod_infos if info.sampled_at]
    requests = pod_infos[0].pod.requests
    mean_usage: Floats = np.mean(usages or [(requests.cpu, requests.memory)], axis=0)
    return mean_usage


def _drop_extended_resources(node: Node) -> Node:
    """Simulated pods request none, so Stowage would otherwise avoid every accelerator node as unused."""
    return replace(node, allocatable={name: node.allocatable.get(name, 0) for name in FIT_RESOURCES})


def _build_taint_key(node: Node) -> str:
    return str(
        sorted((taint.key, taint.value) for taint in node.taints if taint.effect != "PreferNoSchedule")
    )
