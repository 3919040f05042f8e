"""Validates the simulator by replaying one scenario through the real kube-scheduler and `stowage serve`."""

import time
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from extender.model.node import CPU
from extender.model.settings import Settings, parse_settings
from extender.simulation.baselines import DefaultScheduler
from extender.simulation.engine import Engine
from extender.simulation.generator import generate_scenario
from extender.simulation.scenario import ZONE_LABEL, ScenarioConfig
from extender.simulation.stowage_policy import StowagePolicy
from extender.simulation.traces import generate_series
from extender.simulation.workloads import format_resources
from tests.support.control_plane import ControlPlane
from tests.support.integration_cluster import IntegrationCluster
from tests.support.objects import build_node, build_node_metrics, build_pod, build_pod_metrics

SPEEDUP = 120  # virtual seconds per real second
ACCELERATED_SETTINGS = {"load": {"interval": "25ms", "decay": f"{Settings().load.decay / SPEEDUP}s"}}


class RealClusterPolicy:
    """Delegates decisions to a real cluster, and compares each with a StowagePolicy fed the same events."""

    def __init__(self, cluster, inventory):
        self.cluster, self.inventory = cluster, inventory
        self.node_names = [node.name for node in inventory.nodes]
        cluster.add_nodes(
            [
                build_node(node.name, int(cores), str(int(memory)), zone=node.labels[ZONE_LABEL])
                for node, (cores, memory) in zip(inventory.nodes, inventory.capacity.T, strict=True)
            ]
        )
        self.shadow_policy = StowagePolicy(inventory, parse_settings(ACCELERATED_SETTINGS))
        self.decision_matches = []
        self.started_at = time.time()

    def get_elapsed_seconds(self):
        return time.time() - self.started_at

    def sleep_until(self, virtual_time):
        """Return the real seconds elapsed since the start, once `virtual_time` has been reached."""
        time.sleep(max(virtual_time / SPEEDUP - self.get_elapsed_seconds(), 0))
        return self.get_elapsed_seconds()

    def build_manifest(self, pod_index):
        pod, limits = self.inventory.pods[pod_index], self.inventory.limits[:, pod_index]
        requests = format_resources(self.inventory.requests[:, pod_index])
        return build_pod(
            pod.name,
            requests.get("cpu"),
            requests.get("memory"),
            limits=format_resources(limits),
            owner=(pod.owner.kind, pod.owner.name),
            labels=pod.labels,
            restartPolicy="Always" if pod.is_replica else "Never",
        )

    def select_node(self, pod_index, candidate_mask, now):
        # The real decision is made at an unknown time between the two simulated ones.
        index_before = self.shadow_policy.select_node(pod_index, candidate_mask, self.sleep_until(now))
        node_index = self.node_names.index(self.cluster.schedule_pod(self.build_manifest(pod_index)))
        index_after = self.shadow_policy.select_node(pod_index, candidate_mask, self.get_elapsed_seconds())
        self.decision_matches.append(node_index in (index_before, index_after))
        return node_index

    def bind_pod(self, pod_index, node_index, now):
        self.shadow_policy.bind_pod(pod_index, node_index, self.get_elapsed_seconds())

    def remove_pod(self, pod_index, node_index, now):
        self.shadow_policy.remove_pod(pod_index, node_index, self.sleep_until(now))
        self.cluster.delete_pod(self.build_manifest(pod_index))

    def record_sample(self, sample, now):
        sampled_at = self.sleep_until(now) - (now - sample.time) / SPEEDUP
        pod_names = [self.inventory.pods[pod_index].name for pod_index in sample.pod_indexes]
        metrics_objects = [
            *map(build_node_metrics, self.node_names, *sample.node_usage, strict=True),
            *map(build_pod_metrics, pod_names, *sample.pod_usage, strict=True),
        ]
        timestamp = datetime.fromtimestamp(self.started_at + sampled_at, UTC).isoformat()
        self.cluster.publish_metrics(
            [metrics | {"timestamp": timestamp, "window": "0s"} for metrics in metrics_objects]
        )
        self.shadow_policy.record_sample(replace(sample, time=sampled_at), self.get_elapsed_seconds())


@pytest.fixture
def cluster(tmp_path):
    """Runs no controllers: the garbage collector would delete the pods, whose owners do not exist."""
    with ControlPlane(tmp_path) as control_plane:
        cluster = IntegrationCluster(control_plane, ACCELERATED_SETTINGS)
        with cluster.http:
            yield cluster


def test_real_scheduler_placements_match_the_simulator(cluster):
    series = generate_series(np.random.default_rng(0), spiky_fraction=0.2)
    scenario = generate_scenario(ScenarioConfig(node_count=5, hours=1 / 3, cpu_usage=0.45), series, seed=0)
    real_policy = RealClusterPolicy(cluster, scenario.inventory)
    policies = (
        real_policy,
        StowagePolicy(scenario.inventory, Settings()),
        DefaultScheduler(scenario.inventory, 0),
    )

    results = [Engine(scenario, policy).run() for policy in policies]

    real_peak, simulated_peak, default_peak = (
        result.node_utilization[:, CPU].max(axis=1).mean() for result in results
    )
    matches = real_policy.decision_matches
    print(
        f"{sum(matches)} of {len(matches)} decisions match. Mean CPU utilization of the busiest node: "
        f"real {real_peak:.3f}, simulated {simulated_peak:.3f}, default scheduler {default_peak:.3f}."
    )
    assert len(matches) > 50
    # Near ties can resolve differently, because the two caches receive events at slightly different times.
    assert np.mean(matches) >= 0.8
    # The independent runs diverge at the first such tie, so this tolerance is wide.
    assert real_peak == pytest.approx(simulated_peak, abs=0.1)
