"""Which pods are spread over nodes and zones, and how evenly."""

from collections import Counter

import pytest

from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.objects import build_node, build_pod, build_soft_spread_constraint

WEB = {"app": "web"}


def create_cluster(zones):
    """Node n0 is much less loaded than the others. `zones` has one letter per node."""
    cluster = InMemoryCluster(
        [build_node(f"n{index}", 16, "64Gi", zone=zone.strip()) for index, zone in enumerate(zones)]
    )
    for index in range(len(zones)):
        cluster.record_node_usage(f"n{index}", 6 if index else 1)
    return cluster


def schedule_pods(cluster, pod_count, **options):
    pods = (build_pod(f"p{index}", "100m", labels=WEB, **options) for index in range(pod_count))
    return Counter(map(cluster.schedule_pod, pods))


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet", "ReplicationController", "CloneSet"])
@pytest.mark.parametrize("replica_count", [3, 12, 30])
def test_replicas_of_any_long_running_controller_spread_at_any_count(kind, replica_count):
    counts = schedule_pods(create_cluster("abc"), replica_count, owner=(kind, "web"))
    assert sorted(counts.values()) == [replica_count // 3] * 3


@pytest.mark.parametrize("options", [{"owner": ("Job", "j")}, {"owner": ("Workflow", "w")}, {}])
def test_pods_that_run_to_completion_or_have_no_owner_go_by_load(options):
    assert schedule_pods(create_cluster("abc"), 3, restartPolicy="Never", **options) == {"n0": 3}


@pytest.mark.parametrize("options", [{"owner": ("Job", "j")}, {}])
def test_pods_behind_a_service_spread_until_it_is_deleted(options):
    cluster = create_cluster("abc")
    cluster.cache.services.put("web", "default", WEB)
    assert schedule_pods(cluster, 3, **options) == {"n0": 1, "n1": 1, "n2": 1}
    cluster.cache.services.remove("web")
    assert {cluster.schedule_pod(build_pod(f"q{index}", "100m", labels=WEB)) for index in range(3)} == {"n0"}


@pytest.mark.parametrize(
    ("namespace", "selector"), [("other", WEB), ("default", {}), ("default", WEB | {"tier": "db"})]
)
def test_service_that_does_not_select_the_pod_has_no_effect(namespace, selector):
    cluster = create_cluster("abc")
    cluster.cache.services.put("service", namespace, selector)
    assert schedule_pods(cluster, 3) == {"n0": 3}


def test_zone_constraint_of_the_pod_does_not_turn_off_node_spreading():
    constraints = [build_soft_spread_constraint("web")]
    cluster = create_cluster("aaabbb")
    counts = schedule_pods(cluster, 6, owner=("ReplicaSet", "web"), topologySpreadConstraints=constraints)
    assert len(counts) == 6


def test_small_zone_takes_more_than_one_replica_per_node_but_not_half():
    counts = schedule_pods(create_cluster("abbbbbbbbbb"), 10, owner=("ReplicaSet", "web"))
    assert counts.pop("n0") == 3
    assert set(counts.values()) == {1}


def test_load_chooses_among_equally_spread_nodes():
    cluster = create_cluster("    ")
    cluster.record_node_usage("n2", 3)
    assert schedule_pods(cluster, 6, owner=("ReplicaSet", "web")) == {"n0": 2, "n1": 1, "n2": 2, "n3": 1}


def test_replicas_keep_off_an_overloaded_node():
    cluster = create_cluster("abc")
    cluster.record_node_usage("n1", 15)
    assert schedule_pods(cluster, 6, owner=("ReplicaSet", "web")) == {"n0": 3, "n2": 3}
