"""The requests, limits and workloads of generated scenarios and of scenarios built from a snapshot."""

import json

import numpy as np
import pytest

from extender.files.settings_file import create_cache
from extender.files.snapshot import load_snapshot
from extender.model.node import CPU, MEMORY
from extender.model.quantities import GIB, MIB
from extender.model.settings import Settings
from extender.simulation.comparison import KUBE_SCHEDULER, STOWAGE, run_policy
from extender.simulation.generator import generate_scenario
from extender.simulation.scenario import UNASSIGNED, ScenarioConfig
from extender.simulation.snapshot import build_snapshot_scenario
from extender.simulation.traces import UsageSeries, generate_series
from tests.support.in_memory_cluster import convert_pod
from tests.support.objects import build_node, build_pod, build_pod_metrics, build_pods

SERIES = generate_series(np.random.default_rng(0), spiky_fraction=0.6)
CONSTANT_SERIES = [UsageSeries(np.array([0.0, 60.0]), np.ones((2, 2)))]


def compute_class_fractions(request_profile):
    """Return the fractions of CPU time of requests-only, Burstable, Guaranteed, tiny and BestEffort pods."""
    config = ScenarioConfig(request_profile=request_profile)
    scenario = generate_scenario(config, CONSTANT_SERIES, 0)
    requests, limits = scenario.inventory.requests, scenario.inventory.max_usage
    assert (requests <= limits).all()
    classes = np.select(
        [
            (requests == 0).all(axis=0) & np.isinf(limits).all(axis=0),
            (requests[CPU] == 0.01) & (requests[MEMORY] == 32 * MIB) & (limits[CPU] > 0.1),
            (requests == limits).all(axis=0),
            np.isfinite(limits).all(axis=0),
        ],
        [4, 3, 2, 1],
    )
    start_times, end_times = np.clip(
        [scenario.arrival_times, scenario.departure_times], config.warm_up_seconds, config.end_time
    )
    cpu_seconds = scenario.base_usage[CPU] * (end_times - start_times)
    return np.bincount(classes, cpu_seconds, 5) / cpu_seconds.sum()


@pytest.fixture
def build_from_snapshot(tmp_path):
    def build_from_objects(objects, hours=12):
        path = tmp_path / "cluster.json"
        path.write_text(json.dumps(objects))
        cache = create_cache(None)
        load_snapshot(cache, [path])
        return build_snapshot_scenario(cache, ScenarioConfig(hours=hours), CONSTANT_SERIES, seed=0)

    return build_from_objects


@pytest.mark.parametrize(
    ("request_profile", "expected_fractions"),
    [("mixed", [0.3, 0.35, 0.15, 0.1, 0.1]), ("minimal", [0.1, 0.1, 0.05, 0.35, 0.4])],
)
def test_resource_classes_have_the_documented_fractions(request_profile, expected_fractions):
    assert compute_class_fractions(request_profile) == pytest.approx(expected_fractions, abs=0.04)


@pytest.mark.parametrize(
    ("request_profile", "expected_ratio"), [("accurate", 1), ("high", 1.5), ("low", 0.5)]
)
def test_uniform_profiles_have_requests_and_no_limits(request_profile, expected_ratio):
    scenario = generate_scenario(ScenarioConfig(request_profile=request_profile), CONSTANT_SERIES, 0)
    ratios = scenario.inventory.requests / scenario.base_usage
    assert ratios.mean() == pytest.approx(expected_ratio, rel=0.05)
    assert ratios.min() > expected_ratio / 4
    assert not scenario.inventory.limits.any()


@pytest.mark.parametrize(
    ("overrides", "expected_usage", "expected_requested"),
    [
        ({"cpu_usage": 0.4}, 0.4, 0.5),
        ({"request_profile": "low"}, 0.55, 0.275),
        ({"request_profile": "minimal"}, 0.55, 0.22),
        ({"cpu_usage": 0.4, "cpu_requested": 0.7}, 0.4, 0.7),
        ({"cpu_requested": 0.05}, 0.55, 0.05),
        ({"request_profile": "minimal", "cpu_requested": 0.5}, 0.55, 0.5),
    ],
)
def test_generated_scenario_has_the_configured_usage_and_requests(
    overrides, expected_usage, expected_requested
):
    scenario = generate_scenario(ScenarioConfig(node_count=30, **overrides), SERIES, 0)
    result = run_policy(scenario, KUBE_SCHEDULER, Settings(), 0)
    assert result.cluster_utilization[:, CPU].mean() == pytest.approx(expected_usage, rel=0.04)
    assert result.cpu_requested == pytest.approx(expected_requested, rel=0.08)


@pytest.mark.parametrize("seed", range(5))
def test_unreachable_requested_fraction_gives_pods_that_fit_every_node(seed):
    config = ScenarioConfig(
        node_count=2, hours=0.5, cpu_usage=0.05, request_profile="minimal", cpu_requested=1
    )
    inventory = generate_scenario(config, SERIES, seed).inventory
    assert (inventory.requests.max(axis=1) < inventory.capacity.min(axis=1)).all()


def test_snapshot_limits_cap_usage_and_reach_the_policies(build_from_snapshot):
    pod = build_pod("web", "10m", "32Mi", limits={"cpu": "2", "memory": "3Gi"}, nodeName="a")
    scenario = build_from_snapshot([build_node("a"), pod, build_pod_metrics("web", 4)], hours=0.5)
    assert scenario.inventory.limits.tolist() == [[2], [3 * GIB]]
    assert scenario.inventory.pods[0].requests == convert_pod(pod).requests
    assert run_policy(scenario, STOWAGE, Settings(), 0).node_utilization[:, CPU].max() == 2 / 8


def test_snapshot_pod_with_an_unlimited_container_is_not_capped(build_from_snapshot):
    pod = build_pod("web", "10m", limits={"cpu": "100m"}, nodeName="a")
    pod["spec"]["containers"].append({"name": "unlimited"})
    scenario = build_from_snapshot([build_node("a"), pod, build_pod_metrics("web", 4)], hours=0.5)
    assert scenario.inventory.pods[0].requests == convert_pod(pod).requests
    assert run_policy(scenario, STOWAGE, Settings(), 0).node_utilization[:, CPU].mean() > 3 / 8


@pytest.mark.parametrize(
    ("owner", "options", "expected_behavior"),
    [
        (("ReplicaSet", "web-1"), {"labels": {"pod-template-hash": "1"}}, "surge"),
        (("ReplicaSet", "web-1"), {"labels": {"rollouts-pod-template-hash": "1"}}, "surge"),
        (("CloneSet", "web"), {"labels": {"controller-revision-hash": "1"}}, "in place"),
        (("StatefulSet", "web"), {}, "in place"),
        (("ReplicationController", "web"), {}, "in place"),
        (("Job", "train"), {"restartPolicy": "Never"}, "batch"),
        (("Workflow", "train"), {"restartPolicy": "Never"}, "batch"),
        (("DaemonSet", "agent"), {"labels": {"controller-revision-hash": "1"}}, "static"),
        (("Node", "a"), {}, "static"),
        (None, {}, "static"),
    ],
)
def test_snapshot_workload_behavior_follows_its_rollout_strategy(
    build_from_snapshot, owner, options, expected_behavior
):
    scenario = build_from_snapshot(
        [build_node("a"), *build_pods("p", 2, owner=owner, nodeName="a", **options)]
    )
    pods = scenario.inventory.pods
    is_replaced = (scenario.initial_placements == UNASSIGNED).any()
    if pods[0].is_replica:
        behavior = "surge" if len({pod.owner for pod in pods}) > 1 else "in place"
        overlap_seconds = scenario.departure_times[0] - scenario.arrival_times
        assert (45 if behavior == "surge" else 0) in overlap_seconds.round(6)
    else:
        behavior = "batch" if is_replaced else "static"
    assert behavior == expected_behavior


def test_snapshot_job_keeps_using_accelerator_nodes(build_from_snapshot):
    nodes = [build_node("cpu"), build_node("gpu", gpus=4)]
    pods = build_pods("train", 4, gpus=1, owner=("Job", "train"), nodeName="gpu")
    scenario = build_from_snapshot([*nodes, *pods], hours=2)
    placements = run_policy(scenario, STOWAGE, Settings(), 0).placements
    assert 1 in placements[scenario.initial_placements == UNASSIGNED]
