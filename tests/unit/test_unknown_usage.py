"""Estimates for workloads without history, nodes without samples, and outlier replicas."""

from collections import Counter

import pytest

from extender.model.quantities import GIB
from extender.model.usage_samples import PodSample
from tests.support.in_memory_cluster import InMemoryCluster, convert_pod
from tests.support.objects import build_node, build_pod

OWNER = ("ReplicaSet", "web")
NODE_NAMES = [f"n{index}" for index in range(6)]


def build_pod_with_resources(name, requests, limits, **options):
    pod = build_pod(name, **options)
    pod["spec"]["containers"][0]["resources"] = {"requests": requests, "limits": limits}
    return pod


def create_cluster_with_replicas(cpu_request):
    cluster = InMemoryCluster([build_node(name, 16, "64Gi") for name in NODE_NAMES])
    for name in NODE_NAMES:
        cluster.bind_pod(cluster.create_pod(build_pod(f"on-{name}", cpu_request, owner=OWNER)), name)
    return cluster


def record_round(cluster, cpu_by_node):
    cluster.advance_time(15)
    for name, cpu in cpu_by_node.items():
        cluster.record_node_usage(name, cpu)
    samples = [PodSample("default", f"on-{name}", cluster.now, cpu, GIB) for name, cpu in cpu_by_node.items()]
    cluster.cache.record_pod_samples(samples, cluster.now)


def get_expected_cpu(cluster):
    return cluster.cache.load.profiles.get_expected_usage(convert_pod(build_pod("next", owner=OWNER)))[0]


@pytest.mark.parametrize(
    ("requests", "limits", "mean", "peak"),
    [
        ({}, {}, 0.1, 0.5),
        ({"cpu": "1m"}, {}, 0.1, 0.5),
        ({"cpu": "10m"}, {"cpu": "50m"}, 0.05, 0.05),
        ({"cpu": "10m"}, {"cpu": 2}, 0.5, 1),
        ({"cpu": "10m"}, {"cpu": 200}, 10, 10),
        ({"cpu": 1}, {"cpu": 4}, 1, 2),
        ({"cpu": 2}, {"cpu": 2}, 2, 2),
        ({"cpu": 2}, {"cpu": 0}, 2, 2),
    ],
)
def test_prior_follows_from_requests_and_limits(requests, limits, mean, peak):
    prior = convert_pod(build_pod_with_resources("p", requests, limits)).requests.prior
    assert (prior.cpu, prior.peak_cpu) == pytest.approx((mean, peak))


@pytest.mark.parametrize("owner", [("Job", "burst"), None])
@pytest.mark.parametrize("has_samples", [True, False])
@pytest.mark.parametrize(
    ("requests", "limits"),
    [
        ({}, {}),
        ({"cpu": "10m", "memory": "32Mi"}, {"cpu": 1, "memory": "3Gi"}),
        ({"cpu": "1m", "memory": "1Mi"}, {}),
    ],
)
def test_burst_of_pods_with_tiny_requests_spreads(requests, limits, has_samples, owner):
    cluster = InMemoryCluster([build_node(name, 16, "64Gi") for name in "abcd"])
    for name, cpu in zip("abcd", (3.2, 4, 4, 4), strict=True):
        cluster.create_pod(build_pod(f"on-{name}", cpu, "1Gi", nodeName=name))
        if has_samples:
            cluster.record_node_usage(name, cpu, 4 * cpu)
    pods = (build_pod_with_resources(f"p{index}", requests, limits, owner=owner) for index in range(40))
    assert max(Counter(map(cluster.schedule_pod, pods)).values()) <= 14


def test_uncertainty_ends_once_the_workload_has_a_warm_sample():
    cluster = create_cluster_with_replicas("10m")
    record_round(cluster, dict.fromkeys(NODE_NAMES, 0.01))
    assert cluster.cache.load.predict(cluster.now).uncertainty[0].sum() > 2
    cluster.advance_time(230)
    for _ in range(2):
        record_round(cluster, dict.fromkeys(NODE_NAMES, 0.01))
    assert cluster.cache.load.predict(cluster.now).uncertainty.sum() == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(("cpu_request", "usage"), [(2, 8), (8, 2)])
def test_node_without_a_sample_counts_its_pods_learned_usage(cpu_request, usage):
    cluster = create_cluster_with_replicas(cpu_request)
    cluster.advance_time(600)
    record_round(cluster, dict.fromkeys(NODE_NAMES[:5], usage))
    assert cluster.get_predicted_usage("n5") == pytest.approx(usage)
    record_round(cluster, dict.fromkeys(NODE_NAMES[:5], usage + 2))
    assert cluster.get_predicted_usage("n5") == pytest.approx(usage + 1, abs=0.01)
    counts = Counter(cluster.schedule_pod(build_pod(f"p{index}")) for index in range(12))
    assert counts["n5"] <= 2


@pytest.mark.parametrize("age", [0, 600])
@pytest.mark.parametrize("outlier", ["n0", "n5"])
def test_one_outlier_does_not_set_the_estimate(outlier, age):
    cluster = create_cluster_with_replicas("100m")
    cluster.advance_time(age)
    for _ in range(10):
        record_round(cluster, dict.fromkeys(NODE_NAMES, 0.1) | {outlier: 13})
        assert get_expected_cpu(cluster) < 0.5
        assert [name for name in NODE_NAMES if cluster.get_predicted_usage(name) > 1] == [outlier]


def test_outlier_that_was_sampled_first_is_discounted_once_the_others_are():
    cluster = create_cluster_with_replicas("100m")
    record_round(cluster, {"n0": 13})
    assert get_expected_cpu(cluster) == 13
    record_round(cluster, dict.fromkeys(NODE_NAMES, 0.1) | {"n0": 13})
    assert get_expected_cpu(cluster) < 0.5


def test_replicas_that_are_warming_up_do_not_make_a_warm_replica_an_outlier():
    cluster = InMemoryCluster([build_node(name, 16, "64Gi") for name in NODE_NAMES])
    for name in NODE_NAMES:
        cluster.bind_pod(cluster.create_pod(build_pod(f"on-{name}", "100m", owner=OWNER)), name)
        cluster.advance_time(600 if name == "n0" else 0)
    record_round(cluster, dict.fromkeys(NODE_NAMES, 0.01) | {"n0": 3})
    assert get_expected_cpu(cluster) == 3
