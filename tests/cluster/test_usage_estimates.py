"""Estimates for pods and nodes that have no usage samples, with the real kube-scheduler."""

import time
import uuid

import pytest

from tests.support.objects import (
    build_custom_owner,
    build_job,
    build_node,
    build_node_metrics,
    build_pod,
    build_pod_metrics,
    build_pods,
)


@pytest.fixture
def owner():
    """A new workload for each test, because Stowage remembers a workload's usage after its pods end."""
    return build_custom_owner("apps.kruise.io/v1alpha1", "CloneSet", f"web-{uuid.uuid4().hex}")


def add_nodes_with_replicas(cluster, owner, node_count, cpu_request):
    """Add 16-core, 64Gi nodes that each run one replica, and return the node names."""
    names = [f"n{index}" for index in range(node_count)]
    cluster.add_nodes([build_node(name, 16, "64Gi") for name in names])
    cluster.create_bound_pods(names, cpu_request, owner=owner)
    return names


def build_samples(usage_by_node):
    """Return a sample of each node and of its replica, which accounts for all of the node's usage."""
    return [
        sample
        for name, usage in usage_by_node.items()
        for sample in (build_node_metrics(name, *usage), build_pod_metrics(f"on-{name}", *usage))
    ]


@pytest.mark.parametrize(
    "resources",
    [
        {"cpu": "10m", "memory": "32Mi", "limits": {"cpu": "1", "memory": "3Gi"}},
        {"cpu": "10m", "memory": "32Mi"},
        {"cpu": None, "memory": None},
    ],
    ids=["tiny_requests_with_limits", "tiny_requests", "best_effort"],
)
def test_burst_of_pods_with_unknown_usage_spreads(cluster, resources):
    nodes = [build_node(name, 16, "64Gi") for name in "abcd"]
    cluster.add_nodes(nodes, cpu_usage={"a": 3.2, "b": 4, "c": 4, "d": 4})
    cluster.api.create(build_job("batch", 40, **resources))
    assert max(cluster.wait_for_bound_pods("batch", 40).values()) <= 14


@pytest.mark.parametrize(
    ("replica_usage", "has_stale_sample"),
    [((8, "1Gi"), False), ((8, "1Gi"), True), ((1, "40Gi"), False)],
    ids=["cpu", "cpu_with_stale_idle_sample", "memory"],
)
def test_unsampled_node_is_judged_by_the_learned_usage_of_its_pods(
    cluster, owner, replica_usage, has_stale_sample
):
    *sampled_names, unsampled_name = add_nodes_with_replicas(cluster, owner, 6, 2)
    samples = build_samples(dict.fromkeys(sampled_names, replica_usage))
    if has_stale_sample:
        samples.append(build_node_metrics(unsampled_name, 0.1, timestamp=time.time() - 600))
    cluster.publish_metrics(samples)
    cluster.api.create_many(build_pods("new", 12, "500m", "1Gi"))
    assert cluster.wait_for_bound_pods("new", 12)[unsampled_name] <= 4


@pytest.mark.parametrize(
    ("replica_count", "outlier_usage"),
    [(6, (13, "256Mi")), (3, (13, "256Mi")), (6, (0.1, "60Gi"))],
    ids=["cpu", "cpu_of_three_replicas", "memory"],
)
def test_one_outlier_replica_overloads_only_its_own_node(cluster, owner, replica_count, outlier_usage):
    outlier_name, *other_names = add_nodes_with_replicas(cluster, owner, replica_count, "100m")
    usage_by_node = {outlier_name: outlier_usage} | dict.fromkeys(other_names, (0.1, "256Mi"))
    cluster.publish_metrics(build_samples(usage_by_node))
    node_name = cluster.schedule_pod(build_pod("new", "100m", owner=owner))
    assert node_name != outlier_name
    nodes = {node["name"]: node for node in cluster.fetch_nodes()}
    assert [name for name, node in nodes.items() if node["state"] == "overloaded"] == [outlier_name]
    assert nodes[node_name]["predicted"]["cpu"] < 1
    assert nodes[node_name]["predicted"]["memory"] < 2 * 2**30
