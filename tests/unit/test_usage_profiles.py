"""Usage profiles estimated from pod samples, and their effect on scheduling."""

import itertools

import numpy as np
import pytest

from extender.cache.load import profiles
from extender.model.quantities import GIB
from extender.model.usage_samples import PodSample
from tests.support.in_memory_cluster import InMemoryCluster, convert_pod
from tests.support.objects import build_node, build_pod

WARM_UP_SECONDS = 300  # after this, a pod's samples are representative
POD_NUMBERS = itertools.count()


def build_replica(app, revision="v1", **options):
    owner = ("ReplicaSet", f"{app}-{revision}")
    return build_pod(
        f"{app}-{next(POD_NUMBERS)}", 1, "1Gi", owner=owner, labels={"pod-template-hash": revision}, **options
    )


def build_cron_job_pod(app, minute=0, **options):
    return build_pod(
        f"{app}-{next(POD_NUMBERS)}", 1, "1Gi", owner=("Job", f"{app}-{30_000_000 + minute}"), **options
    )


def create_cluster(*names, **settings):
    return InMemoryCluster([build_node(name, 16, "64Gi") for name in names or "a"], {"load": settings})


def create_running_pods(cluster, *manifests):
    """Create the pods, advance the clock past their warm-up, and return their names."""
    names = [cluster.create_pod(manifest) for manifest in manifests]
    cluster.advance_time(500)
    return names


def record_usage_series(cluster, minutes, **cpu_series):
    """Record a sample per minute. `cpu_series` maps node name -> pod name -> a repeating series of cores."""
    for minute in range(minutes):
        cluster.advance_time(60)
        for node_name, series_by_pod in cpu_series.items():
            cores = {name: series[minute % len(series)] for name, series in series_by_pod.items()}
            cluster.record_node_usage(node_name, sum(cores.values()))
            for name, value in cores.items():
                cluster.record_pod_usage(name, value)


def get_expected_cores(cluster, manifest):
    return cluster.cache.load.profiles.get_expected_usage(convert_pod(manifest))[0]


@pytest.mark.parametrize(
    ("build_manifest", "next_revision"),
    [(build_replica, "v2"), (build_cron_job_pod, 60)],
    ids=["rollout", "next cron run"],
)
def test_expected_usage_of_a_new_pod_comes_from_its_workload_profile(build_manifest, next_revision):
    cluster = create_cluster()
    light, heavy = create_running_pods(
        cluster, build_manifest("light", nodeName="a"), build_manifest("heavy", nodeName="a")
    )
    record_usage_series(cluster, 3, a={light: [0.1], heavy: [3]})
    cluster.delete_pod(light)
    cluster.delete_pod(heavy)
    cluster.advance_time(3600)
    for app, cores in (("light", 0.1), ("heavy", 3), ("unknown", 1)):
        cluster.record_node_usage("a", 0)
        before = cluster.get_predicted_usage("a")
        cluster.schedule_pod(build_manifest(app, next_revision))
        assert cluster.get_predicted_usage("a") - before == pytest.approx(cores)


def test_node_with_swap_usage_ranks_lower():
    cluster = InMemoryCluster([build_node(name, swap=8 * GIB) for name in "ab"])
    cluster.record_node_usage("a", 1, swap=0.5)
    cluster.record_node_usage("b", 1, swap=0)
    assert cluster.schedule_pod(build_pod("p")) == "b"


@pytest.mark.parametrize(
    ("age", "node_cores", "cores", "expected"),
    [
        (120, 1, 0.1, 1),
        (120, 4, 3, 3),
        (WARM_UP_SECONDS, 16, 0.1, 1),
        (WARM_UP_SECONDS, 16, 3, 3),
        (WARM_UP_SECONDS, 1, 0.1, 0.1),
    ],
    ids=["warming, low", "warming, high", "saturated, low", "saturated, high", "steady state"],
)
def test_sample_from_a_warming_pod_or_saturated_node_can_only_raise_the_estimate(
    age, node_cores, cores, expected
):
    cluster = create_cluster()
    name = cluster.create_pod(build_replica("web", nodeName="a"))
    cluster.advance_time(age)
    cluster.record_node_usage("a", node_cores)
    cluster.record_pod_usage(name, cores)
    assert get_expected_cores(cluster, build_replica("web")) == pytest.approx(expected)


@pytest.mark.parametrize("clock_skew", [0, 3600], ids=["synchronized clock", "skewed clock"])
def test_repeated_sample_counts_once(clock_skew):
    cluster = create_cluster()
    [name] = create_running_pods(cluster, build_replica("web", nodeName="a"))
    for cores, repeats in ((1.0, 1), (3.0, 20)):
        sample = PodSample("default", name, cluster.now + clock_skew, cores, GIB)
        for _ in range(repeats):
            cluster.advance_time(1)
            cluster.cache.record_pod_samples([sample], cluster.now)
    assert get_expected_cores(cluster, build_replica("web")) == pytest.approx(2, abs=0.01)


def test_estimate_converges_after_a_sustained_change():
    cluster = create_cluster()
    [name] = create_running_pods(cluster, build_replica("web", nodeName="a"))
    record_usage_series(cluster, 60, a={name: [4]})
    record_usage_series(cluster, 180, a={name: [1]})
    assert get_expected_cores(cluster, build_replica("web")) == pytest.approx(1, abs=0.15)


def test_pod_sample_is_clamped_to_node_capacity():
    cluster = create_cluster("a", "b")
    [name] = create_running_pods(cluster, build_replica("web", nodeName="a"))
    record_usage_series(cluster, 2, a={name: [1e300]}, b={})
    assert get_expected_cores(cluster, build_replica("web")) == 16
    assert cluster.schedule_pod(build_pod("p")) == "b"


def test_same_name_workloads_in_different_namespaces_have_separate_profiles():
    cluster = create_cluster()
    [name] = create_running_pods(cluster, build_replica("web", nodeName="a", namespace="other"))
    record_usage_series(cluster, 2, a={name: [8]})
    assert get_expected_cores(cluster, build_replica("web", namespace="other")) == 8
    assert get_expected_cores(cluster, build_replica("web")) == 1


def test_idle_profiles_are_bounded_and_a_namespace_evicts_only_its_own(monkeypatch):
    monkeypatch.setattr(profiles, "MAX_IDLE_IN_NAMESPACE", 3)
    monkeypatch.setattr(profiles, "MAX_IDLE", 5)
    cluster = create_cluster()

    def run_and_delete_pod(app, namespace):
        [name] = create_running_pods(cluster, build_cron_job_pod(app, nodeName="a", namespace=namespace))
        cluster.record_pod_usage(name, 2)
        cluster.delete_pod(name)

    [active_pod] = create_running_pods(cluster, build_replica("web", nodeName="a", namespace="noisy"))
    cluster.record_pod_usage(active_pod, 2)
    run_and_delete_pod("nightly", "default")
    for index in range(20):
        run_and_delete_pod(f"transient{index}", "noisy")
    assert (
        get_expected_cores(cluster, build_cron_job_pod("nightly"))
        == get_expected_cores(cluster, build_replica("web", namespace="noisy"))
        == 2
    )
    for index in range(20):
        run_and_delete_pod("transient", f"tenant{index}")
    assert len(cluster.cache.load.profiles.by_workload) == 1 + 5


@pytest.mark.parametrize(
    ("series_a", "series_b"),
    [([1, 7] * 10 + [3.9], [4]), ([8] * 20 + [3], [4])],
    ids=["high variance", "below its mean"],
)
def test_node_with_a_lower_sample_ranks_lower_if_its_pod_is_likely_to_use_more(series_a, series_b):
    cluster = create_cluster("a", "b")
    first, second = create_running_pods(
        cluster, build_replica("first", nodeName="a"), build_replica("second", nodeName="b")
    )
    record_usage_series(cluster, len(series_a), a={first: series_a}, b={second: series_b})
    assert cluster.get_predicted_usage("a") < cluster.get_predicted_usage("b")
    assert cluster.schedule_pod(build_pod("p")) == "b"


def test_pod_avoids_a_node_whose_usage_is_correlated_with_its_own():
    cluster = create_cluster("a", "b")
    first, second = create_running_pods(
        cluster, build_cron_job_pod("first", nodeName="a"), build_cron_job_pod("second", nodeName="b")
    )
    record_usage_series(cluster, 20, a={first: [1, 3]}, b={second: [1, 3]})
    probe = cluster.create_pod(build_cron_job_pod("first"))
    assert cluster.filter_nodes(probe).node_names == ["b"]
    cluster.delete_pod(probe)
    assert cluster.schedule_pod(build_cron_job_pod("second")) == "a"


def test_drift_is_zero_once_pod_samples_are_stale():
    cluster = create_cluster("a", "b")
    [name] = create_running_pods(cluster, build_replica("web", nodeName="a"))
    record_usage_series(cluster, 1, a={name: [1]})
    record_usage_series(cluster, 1, a={name: [3]})
    estimator, present = cluster.cache.load.estimator, cluster.cache.nodes.present
    assert estimator.compute_drift(present, cluster.now).min() == pytest.approx(-0.6, abs=0.02)
    assert not estimator.compute_drift(present, cluster.now + 200).any()


def test_deleted_pods_leave_no_variance_or_drift():
    cluster, rng = create_cluster(), np.random.default_rng(0)
    names = create_running_pods(
        cluster, *(build_replica(f"app{index % 4}", nodeName="a") for index in range(12))
    )
    for _ in range(30):
        cluster.advance_time(60)
        for name in names:
            cluster.record_pod_usage(name, *rng.lognormal(0, 2, 2))
        cluster.update_pod(rng.choice(names), phase="Running")
    estimator = cluster.cache.load.estimator
    assert estimator.get_variance().any()
    for name in names:
        cluster.delete_pod(name)
    assert not estimator.get_variance().any()
    assert not estimator.compute_drift(cluster.cache.nodes.present, cluster.now).any()


@pytest.mark.parametrize(("cores", "gib"), [(12.4, 1), (0.2, 55)], ids=["CPU", "memory"])
def test_idle_resource_does_not_offset_a_nearly_saturated_one(cores, gib):
    cluster = create_cluster("a", "b")
    cluster.record_node_usage("a", cores, gib)
    cluster.record_node_usage("b", 8, 32)
    assert cluster.schedule_pod(build_pod("p", "250m", "1Gi")) == "b"


def test_workload_with_zero_usage_still_prefers_the_less_loaded_node():
    cluster = create_cluster("a", "b")
    [name] = create_running_pods(cluster, build_cron_job_pod("idle", nodeName="b"))
    cluster.record_node_usage("a", 5)
    cluster.record_node_usage("b", 4)
    cluster.record_pod_usage(name, 0, 0)
    assert cluster.schedule_pod(build_cron_job_pod("idle")) == "b"
