"""Replicas spread over nodes and zones although one node is less loaded, with the real kube-scheduler."""

from collections import Counter

import pytest

from tests.support.objects import (
    build_custom_owner,
    build_deployment,
    build_node,
    build_pods,
    build_replication_controller,
    build_service,
)

CLONE_SET = build_custom_owner("apps.kruise.io/v1alpha1", "CloneSet", "web")
STRIMZI_POD_SET = build_custom_owner("core.strimzi.io/v1beta2", "StrimziPodSet", "web")


def add_nodes(cluster, zones):
    """Add a 16-core node for each item of `zones`: n0 at 20% and the others at 27.5%."""
    nodes = [build_node(f"n{index}", 16, "64Gi", zone=zone) for index, zone in enumerate(zones)]
    cluster.add_nodes(nodes, cpu_usage={f"n{index}": 4.4 if index else 3.2 for index in range(len(zones))})


@pytest.mark.parametrize(
    ("zones", "replica_count", "expected_counts"),
    [("abc", 12, [4, 4, 4]), ([None] * 3, 12, [4, 4, 4]), ("aabb", 21, [6, 5, 5, 5])],
    ids=["node_per_zone", "no_zones", "remainder_on_least_loaded_node"],
)
def test_replicas_stay_spread_when_they_outnumber_the_nodes(cluster, zones, replica_count, expected_counts):
    add_nodes(cluster, zones)
    cluster.api.create(build_deployment("web", replica_count, "100m", kind="ReplicaSet"))
    pod_counts = cluster.wait_for_bound_pods("web", replica_count)
    assert [pod_counts[f"n{index}"] for index in range(len(zones))] == expected_counts


def test_replicas_spread_over_zones_of_unequal_size(cluster):
    zones = "aaaabc"
    add_nodes(cluster, zones)
    cluster.api.create(build_deployment("web", 3, "100m"))
    node_names = cluster.wait_for_bound_pods("web", 3)
    assert Counter(zones[int(name[1])] for name in node_names) == {"a": 1, "b": 1, "c": 1}


@pytest.mark.parametrize("owner", [CLONE_SET, STRIMZI_POD_SET], ids=lambda owner: owner["kind"])
def test_pods_of_a_custom_controller_spread_over_nodes(cluster, owner):
    add_nodes(cluster, [None] * 6)
    cluster.api.create_many(build_pods("web", 3, "100m", owner=owner))
    assert len(cluster.wait_for_bound_pods("web", 3)) == 3


def test_pods_of_a_replication_controller_spread_over_nodes(cluster):
    owner = cluster.api.create(build_replication_controller("web", 6, "100m"))
    add_nodes(cluster, [None] * 3)
    cluster.api.create_many(build_pods("web", 6, "100m", owner=owner))
    assert cluster.wait_for_bound_pods("web", 6) == {"n0": 2, "n1": 2, "n2": 2}


@pytest.mark.parametrize(("selected_app", "expected_node_count"), [("web", 3), ("other", 1)])
def test_bare_pods_spread_only_if_a_service_selects_them(cluster, selected_app, expected_node_count):
    cluster.api.create(build_service(selected_app))
    add_nodes(cluster, [None] * 6)
    cluster.api.create_many(build_pods("web", 3, "100m", limits={"cpu": "100m", "memory": "256Mi"}))
    assert len(cluster.wait_for_bound_pods("web", 3)) == expected_node_count


def test_replicas_avoid_an_overloaded_node_despite_the_skew(cluster):
    nodes = [build_node(zone, 16, zone=zone) for zone in "abc"]
    cluster.add_nodes(nodes, cpu_usage={"a": 3, "b": 4, "c": 15})
    cluster.api.create(build_deployment("web", 6, "100m"))
    assert cluster.wait_for_bound_pods("web", 6) == {"a": 3, "b": 3}
