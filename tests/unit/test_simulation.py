"""The simulation engine, the baseline policies, and Stowage's results relative to them."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from extender.model.node import CPU
from extender.model.quantities import GIB
from extender.model.settings import Settings, parse_settings
from extender.simulation.baselines import DefaultScheduler, GridEngine, Koordinator, Trimaran, Volcano
from extender.simulation.comparison import KUBE_SCHEDULER, STOWAGE, compare_policies, run_policy
from extender.simulation.engine import Engine
from extender.simulation.generator import generate_scenario
from extender.simulation.lifetimes import PodLifetime
from extender.simulation.policy import ClusterSample
from extender.simulation.scenario import Inventory, ScenarioConfig
from extender.simulation.traces import generate_series
from extender.simulation.workloads import SimulatedWorkload, build_scenario
from tests.support.in_memory_cluster import convert_node, convert_pod
from tests.support.objects import build_node, build_pod

SERIES = generate_series(np.random.default_rng(0), spiky_fraction=0.2)
SMALL_CONFIG = ScenarioConfig(node_count=15, hours=1.5)


def build_inventory(pod_manifests):
    """One node with 4 CPUs and 16 GiB."""
    return Inventory([convert_node(build_node("n", 4, "16Gi"))], list(map(convert_pod, pod_manifests)))


def build_sampled_policy(policy_type, cpu_usage=1.0, pods=None):
    """The node is sampled at `cpu_usage` and 4 GiB. By default, two pods request 1 CPU and 1 GiB."""
    policy = policy_type(build_inventory(pods or [build_pod(name, 1, "1Gi") for name in "pq"]), seed=0)
    node_usage = np.array([[cpu_usage], [4.0 * GIB]])
    policy.record_sample(ClusterSample(0, node_usage, np.array([], int), np.empty((2, 0))), 0)
    return policy


def build_single_workload_scenario(
    lifetimes, cpu_usage, cpu_request, kind="Job", node_count=1, limits=(np.inf, np.inf)
):
    """40 ticks on nodes with 4 CPUs. Usage has no noise, and is constant after a 120-second ramp."""
    usage, requests = np.array([cpu_usage, GIB]), np.array([cpu_request, GIB])
    eligible_mask = np.ones(node_count, np.bool_)
    workload = SimulatedWorkload(
        kind, lifetimes, np.ones((2, 40)), usage, eligible_mask, requests, np.array(limits)
    )
    nodes = [convert_node(build_node(f"n{index}", 4, zone="ab"[index % 2])) for index in range(node_count)]
    return replace(
        build_scenario(np.random.default_rng(0), nodes, [workload], warm_up_seconds=0),
        cpu_noise=np.ones(1),
        base_usage=np.tile(usage[:, None], len(lifetimes)),
        ramp_seconds=np.full(len(lifetimes), 120),
    )


@pytest.mark.parametrize(
    ("policy_type", "first_pod_score", "second_pod_score"),
    [(Koordinator, 61, 49), (Trimaran, 75, 75), (Volcano, 75, 64.0625), (GridEngine, 75, 51)],
)
def test_baseline_load_scores_match_reference_values(policy_type, first_pod_score, second_pod_score):
    policy = build_sampled_policy(policy_type)
    assert policy.score_load(0, 0)[1] == pytest.approx([first_pod_score])
    policy.bind_pod(0, 0, 0)
    assert policy.score_load(1, 18)[1] == pytest.approx([second_pod_score])


def test_default_scheduler_score_is_least_allocated_plus_balanced_allocation():
    assert build_sampled_policy(DefaultScheduler).score_nodes(0, 0)[1] == [(75 + 93) // 2 + 90]


def test_default_scheduler_scores_a_best_effort_pod_by_nonzero_requests_and_skips_balance():
    policy = build_sampled_policy(DefaultScheduler, pods=[build_pod("p", None, None)])
    assert policy.score_nodes(0, 0)[1] == [(97 + 98) // 2]


def test_running_best_effort_pods_lower_least_allocated_but_not_balanced_allocation():
    pods = [build_pod("p", 1, "4Gi"), *(build_pod(f"q{index}", None, None) for index in range(10))]
    policy = build_sampled_policy(DefaultScheduler, pods=pods)
    for pod_index in range(1, 11):
        policy.bind_pod(pod_index, 0, 0)
    assert policy.score_nodes(0, 0)[1] == [(50 + 62) // 2 + 100]
    for pod_index in range(1, 11):
        policy.remove_pod(pod_index, 0, 0)
    assert policy.score_nodes(0, 0)[1] == pytest.approx([75 + 100], abs=1)


@pytest.mark.parametrize(
    ("requests", "limits", "expected_score"),
    [
        (("10m", "32Mi"), {"cpu": "2", "memory": "8Gi"}, (32 + 40) // 2),
        ((1, "1Gi"), {"memory": "4Gi"}, (53 + 57) // 2),
        ((None, None), {}, (68 + 73) // 2),
    ],
    ids=["limits", "memory limit only", "defaults"],
)
def test_koordinator_estimate_uses_the_larger_of_request_and_limit(requests, limits, expected_score):
    policy = build_sampled_policy(Koordinator, pods=[build_pod("p", *requests, limits=limits)])
    assert policy.score_load(0, 0)[1] == [expected_score]


@pytest.mark.parametrize(
    ("policy_type", "cpu_threshold"), [(Koordinator, 1.75), (Volcano, 3.2), (GridEngine, 3.2)]
)
def test_baselines_filter_at_their_thresholds(policy_type, cpu_threshold):
    policies = [build_sampled_policy(policy_type, cpu_threshold + offset) for offset in (-0.01, 0.01)]
    assert [policy.select_node(0, np.array([True]), 0) for policy in policies] == [0, None]


def test_samples_are_delayed_follow_the_ramp_and_are_capped_at_capacity():
    samples = []

    class RecordingPolicy(DefaultScheduler):
        def record_sample(self, sample, now):
            samples.append((now, sample.time, sample.node_usage[CPU, 0], sample.pod_usage[CPU].tolist()))

    scenario = build_single_workload_scenario([PodLifetime(0, 150)] * 2, cpu_usage=3, cpu_request=1)
    result = Engine(scenario, RecordingPolicy(scenario.inventory, 0)).run()
    assert samples[:4] == [(30, 0, 0, []), (90, 60, 3, [1.5, 1.5]), (150, 120, 4, [2, 2]), (210, 180, 0, [])]
    assert result.node_utilization[:, CPU].max() == 1.5


def test_limits_cap_pod_usage():
    scenario = build_single_workload_scenario(
        [PodLifetime(0, 9999)], cpu_usage=3, cpu_request=1, limits=(2, np.inf)
    )
    result = run_policy(scenario, KUBE_SCHEDULER, Settings(), 0)
    assert result.node_utilization[:5, CPU, 0].tolist() == [0, 0.75 / 4, 1.5 / 4, 2 / 4, 2 / 4]


def test_pod_stays_pending_until_its_request_fits():
    lifetimes = [PodLifetime(0, 300), PodLifetime(0, 900)]
    scenario = build_single_workload_scenario(lifetimes, cpu_usage=1, cpu_request=3)
    result = run_policy(scenario, KUBE_SCHEDULER, Settings(), 0)
    assert result.mean_pending_count * 40 * 30 == 300
    assert result.placements.tolist() == [0, 0]


def test_hot_fraction_excludes_ticks_when_the_cluster_is_saturated():
    def compute_hot_fraction(node_count):
        scenario = build_single_workload_scenario(
            [PodLifetime(0, 9999)], cpu_usage=4, cpu_request=1, node_count=node_count
        )
        return run_policy(scenario, KUBE_SCHEDULER, Settings(), 0).compute_hot_fraction(CPU)

    assert (compute_hot_fraction(1), compute_hot_fraction(2)) == (0, 36 / 40 / 2)


@pytest.mark.parametrize("policy_name", [KUBE_SCHEDULER, STOWAGE])
def test_replicas_are_spread_across_nodes(policy_name):
    scenario = build_single_workload_scenario(
        [PodLifetime(0, 9999)] * 4, cpu_usage=0.01, cpu_request=0.01, kind="Deployment", node_count=4
    )
    assert sorted(run_policy(scenario, policy_name, Settings(), 0).placements) == [0, 1, 2, 3]


def test_skew_is_the_mean_fraction_of_replicas_on_the_fullest_node_and_zone():
    # Nodes 0 and 2 are in one zone. For 10 ticks each: nodes (0, 0, 2, 1), then (2, 1); then one replica.
    lifetimes = [
        PodLifetime(0, departure_time, revision, node_index)
        for departure_time, revision, node_index in [(300, 0, 0), (300, 1, 0), (600, 0, 2), (9999, 1, 1)]
    ]
    scenario = build_single_workload_scenario(lifetimes, 0.1, 0.1, kind="Deployment", node_count=3)
    result = run_policy(scenario, KUBE_SCHEDULER, Settings(), 0)
    assert (result.node_skew, result.zone_skew) == ((2 / 4 + 1 / 2) / 2, (3 / 4 + 1 / 2) / 2)
    after_warm_up = run_policy(replace(scenario, warm_up_seconds=300), KUBE_SCHEDULER, Settings(), 0)
    assert after_warm_up.zone_skew == 1 / 2


def test_skew_is_computed_per_workload_and_ignores_jobs():
    workloads = [
        SimulatedWorkload(
            kind,
            [PodLifetime(0, 9999, node_index=index) for index in node_indexes],
            np.ones((2, 4)),
            np.ones(2),
            np.ones(4, np.bool_),
        )
        for kind, node_indexes in [("Deployment", [0, 1, 2, 3]), ("StatefulSet", [3, 3]), ("Job", [0, 0])]
    ]
    nodes = [convert_node(build_node(f"n{index}", zone="ab"[index % 2])) for index in range(4)]
    result = run_policy(build_scenario(np.random.default_rng(0), nodes, workloads, 0), STOWAGE, Settings(), 0)
    assert (result.node_skew, result.zone_skew) == ((1 / 4 + 1) / 2, (1 / 2 + 1) / 2)


def test_stowage_has_the_lowest_hot_node_time():
    comparison = compare_policies(
        "mixed", partial(generate_scenario, SMALL_CONFIG, SERIES), range(3), Settings()
    )
    stowage_hot_cpu = comparison.get_result(STOWAGE).hot_cpu.mean
    assert stowage_hot_cpu < comparison.best_baseline.hot_cpu.mean
    assert stowage_hot_cpu < comparison.get_result(KUBE_SCHEDULER).hot_cpu.mean / 2


def test_stowage_without_usage_samples_is_no_worse_than_the_default_scheduler():
    settings = parse_settings({"load": {"source": "none"}})
    scenarios = [generate_scenario(SMALL_CONFIG, SERIES, seed) for seed in range(5)]
    stowage_hot_cpu, default_hot_cpu = (
        sum(
            run_policy(scenario, policy_name, settings, 0).compute_hot_fraction(CPU) for scenario in scenarios
        )
        for policy_name in (STOWAGE, KUBE_SCHEDULER)
    )
    assert stowage_hot_cpu <= default_hot_cpu
