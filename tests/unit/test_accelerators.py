"""Pods that need no accelerator keep off the nodes that have one free."""

from collections import Counter

import pytest

from extender.model.accelerators import is_accelerator
from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.objects import build_node, build_pod, build_preferred_node_affinity, build_racks


def create_cluster(cpu_node_count=6, gpu_zone=None):
    nodes = [build_node(f"cpu-{index}", 16, "64Gi") for index in range(cpu_node_count)]
    cluster = InMemoryCluster([*nodes, build_node("gpu", 64, "512Gi", gpus=8, zone=gpu_zone)])
    for node in nodes:
        cluster.record_node_usage(node["metadata"]["name"], 5)
    cluster.record_node_usage("gpu", 0.1)
    return cluster


def schedule_pods(cluster, pod_count, cpu=2, **options):
    return Counter(cluster.schedule_pod(build_pod(f"p{index}", cpu, **options)) for index in range(pod_count))


@pytest.mark.parametrize(
    ("resource", "node_fraction", "expected"),
    [
        ("nvidia.com/gpu", 1, True),
        ("nvidia.com/mig-1g.5gb", 1, True),
        ("google.com/tpu", 1, True),
        ("aws.amazon.com/neuroncore", 1, True),
        ("gpu.intel.com/i915", 1, True),
        ("example.com/widget", 0.2, True),
        ("example.com/widget", 0.9, False),
        ("example.com/input", 0.9, False),
        ("vpc.amazonaws.com/pod-eni", 0.2, False),
        ("devices.kubevirt.io/kvm", 0.2, False),
        ("hugepages-2Mi", 0.1, False),
        ("attachable-volumes-aws-ebs", 0.1, False),
    ],
)
def test_accelerators_are_recognised_by_name_or_scarcity(resource, node_fraction, expected):
    assert is_accelerator(resource, node_fraction) == expected


@pytest.mark.parametrize("owner", [None, ("ReplicaSet", "web")])
def test_cpu_pods_leave_the_gpu_node_free_for_a_large_gpu_pod(owner):
    cluster = create_cluster()
    assert "gpu" not in schedule_pods(cluster, 14, owner=owner)
    assert cluster.schedule_pod(build_pod("training", 60, gpus=8)) == "gpu"


def test_cpu_pods_use_the_gpu_node_once_the_others_would_be_overloaded():
    assert schedule_pods(create_cluster(2), 8) == {"cpu-0": 3, "cpu-1": 3, "gpu": 2}


def test_node_whose_gpus_are_all_taken_is_not_avoided():
    cluster = create_cluster()
    cluster.schedule_pod(build_pod("training", 1, gpus=8))
    assert cluster.schedule_pod(build_pod("web")) == "gpu"


def test_preferred_affinity_for_the_gpu_node_outranks_avoiding_it():
    affinity = build_preferred_node_affinity("kubernetes.io/hostname", "gpu")
    assert create_cluster().schedule_pod(build_pod("web", affinity=affinity)) == "gpu"


@pytest.mark.parametrize("options", [{"cpu_node_count": 1}, {"gpu_zone": "other"}])
def test_replicas_use_the_gpu_node_rather_than_share_one_node_or_zone(options):
    assert schedule_pods(create_cluster(**options), 2, "100m", owner=("ReplicaSet", "web"))["gpu"] == 1


@pytest.mark.parametrize(("replica_count", "expected_count"), [(3, 1), (8, 0)])
def test_replicas_use_the_gpu_node_only_to_keep_a_quorum_off_one_node(replica_count, expected_count):
    cluster = create_cluster(2)
    cluster.cache.put_owner("db", replica_count)
    assert schedule_pods(cluster, replica_count, "100m", owner=("StatefulSet", "db"))["gpu"] == expected_count


def test_replicas_use_the_gpu_node_to_keep_a_quorum_out_of_one_zone():
    nodes = [build_node(name, 16, "64Gi", zone=name[0]) for name in ("a0", "a1", "a2", "b0")]
    cluster = InMemoryCluster([*nodes, build_node("b-gpu", 64, "512Gi", gpus=8, zone="b")])
    cluster.cache.put_owner("db", 4)
    counts = schedule_pods(cluster, 4, "100m", owner=("StatefulSet", "db"))
    assert Counter(name[0] for name in counts.elements()) == {"a": 2, "b": 2}


def test_replicas_use_the_gpu_node_if_their_affinity_favours_only_one_other_node():
    affinity = build_preferred_node_affinity("kubernetes.io/hostname", "gpu", "cpu-0")
    counts = schedule_pods(create_cluster(), 2, "100m", owner=("ReplicaSet", "web"), affinity=affinity)
    assert counts == {"cpu-0": 1, "gpu": 1}


@pytest.mark.parametrize(("gpus", "expected_rack"), [(0, "cpu"), (1, "gpu")])
def test_group_takes_the_tighter_gpu_rack_only_if_it_needs_gpus(gpus, expected_rack):
    cluster = InMemoryCluster(build_racks({"a/gpu": 2}, gpus=8) + build_racks({"a/cpu": 4}))
    cluster.cache.put_owner("job", 3)
    counts = schedule_pods(cluster, 3, gpus=gpus, owner=("Job", "job"), placement={"pack": "rack"})
    assert {name.split("-")[1] for name in counts} == {expected_rack}
