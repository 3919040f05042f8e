"""Image locality, and the pods for which kube-scheduler must score several nodes."""

import pytest

from extender.model.images import normalize_image_name
from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.objects import build_node, build_pod, build_soft_spread_constraint

CLAIMS = [
    {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]},
    {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
    {"volumes": [{"name": "data", "ephemeral": {"volumeClaimTemplate": {}}}]},
]


def build_node_with_image(name, size_bytes):
    node = build_node(name, 16)
    node["status"]["images"] = [{"names": ["example.com/app:latest"], "sizeBytes": size_bytes}]
    return node


def create_cluster(**cpu_by_node):
    cluster = InMemoryCluster([build_node(name, 16) for name in cpu_by_node])
    for name, cpu in cpu_by_node.items():
        cluster.record_node_usage(name, cpu)
    return cluster


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("nginx", "docker.io/library/nginx:latest"),
        ("team/app:1", "docker.io/team/app:1"),
        ("index.docker.io/nginx:1", "docker.io/library/nginx:1"),
        ("localhost:5000/app", "localhost:5000/app:latest"),
        ("example.com/app:1@sha256:ab", "example.com/app@sha256:ab"),
    ],
)
def test_image_names_are_normalized_as_a_runtime_reports_them(name, expected):
    assert normalize_image_name(name) == expected


@pytest.mark.parametrize(
    ("size_bytes", "cpu", "expected_node"), [(5 * 10**9, 4.3, "b"), (5 * 10**9, 7, "a"), (10**7, 4.1, "a")]
)
def test_large_image_decides_only_between_nearly_equal_nodes(size_bytes, cpu, expected_node):
    cluster = create_cluster(a=4, b=cpu)
    cluster.put_node(build_node_with_image("b", size_bytes))
    assert cluster.schedule_pod(build_pod("p")) == expected_node


def test_image_stops_counting_when_the_kubelet_removes_it():
    cluster = create_cluster(a=4, b=4.3)
    cluster.put_node(build_node_with_image("b", 5 * 10**9))
    cluster.put_node(build_node("b", 16))
    assert cluster.schedule_pod(build_pod("p")) == "a"


@pytest.mark.parametrize("claim", CLAIMS)
@pytest.mark.parametrize("spread", [[], [build_soft_spread_constraint("other")]])
def test_pod_with_a_claim_gets_every_node_that_is_not_overloaded_in_load_order(claim, spread):
    cluster = create_cluster(a=6, b=2, c=15, d=4)
    name = cluster.create_pod(build_pod("p", topologySpreadConstraints=spread, **claim))
    assert cluster.filter_nodes(name).node_names == ["b", "d", "a"]


def test_pod_with_a_claim_is_not_offered_nodes_that_have_more_replicas():
    cluster = create_cluster(a=6, b=2, c=4)
    assert cluster.schedule_pod(build_pod("p0", owner=("StatefulSet", "db"), **CLAIMS[1])) == "b"
    name = cluster.create_pod(build_pod("p1", owner=("StatefulSet", "db"), **CLAIMS[1]))
    assert cluster.filter_nodes(name).node_names == ["c", "a"]
