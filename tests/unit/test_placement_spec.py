import pytest

from extender.model.locations import LocationSelector, expand_range, parse_locations
from extender.model.selectors import parse_selector
from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.objects import build_pod, build_racks


def test_locations_are_parsed_with_levels_counts_and_ranges():
    assert parse_locations("db-1*2, gpu[01-02,07] ,\n Rack = r7,") == (
        LocationSelector("db-1", count=2),
        LocationSelector("gpu[01-02,07]"),
        LocationSelector("r7", "rack"),
    )


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("gpu[08-10]", ["gpu08", "gpu09", "gpu10"]),
        ("n[9-10]", ["n9", "n10"]),
        ("gpu[01-128]", [*(f"gpu0{index}" for index in range(1, 10)), *(f"gpu{i}" for i in range(10, 129))]),
        ("n[001-2]", ["n001", "n002"]),
        ("n[9-010]", ["n9", "n10"]),
        ("n[01,1,001,1]", ["n01", "n1", "n001"]),
        ("r[1-2]n[1,3]", ["r1n1", "r1n3", "r2n1", "r2n3"]),
    ],
)
def test_ranges_expand_as_in_slurm(pattern, names):
    assert expand_range(pattern) == names


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("app=redis", True),
        ("app==redis, tier in (cache, db)", True),
        ("app!=redis", False),
        ("absent!=x", True),
        ("tier notin (cache)", False),
        ("app, !absent", True),
        ("shard>2", True),
    ],
)
def test_selectors_use_kubectl_syntax(text, matches):
    assert parse_selector(text).matches({"app": "redis", "tier": "cache", "shard": "3"}) == matches


@pytest.mark.parametrize(
    ("placement", "expected_detail"),
    [
        ({"withn": "rack"}, "did you mean within?"),
        ({"within": "rak"}, "unknown level 'rak'; this cluster has cluster, zone, rack, host"),
        ({"exclude": "row=3"}, "exclude: unknown level 'row'"),
        ({"prefer": "a", "widen-after": "soon"}, "widen-after: 'soon' is not a duration"),
        ({"prefer": "a*0"}, "the count in 'a*0'"),
        ({"prefer": "a b"}, "commas between locations"),
        ({"prefer": "n[4-1]"}, "invalid range"),
        ({"near": "app: redis"}, "not a label selector"),
        ({"near-level": "zone"}, "near-level requires near"),
        ({"within": "rack", "widen-after": "5s"}, "within never widens"),
        ({"prefer": "a", "exclude": "a"}, "both list 'a'"),
        ({"pack": "zone", "within": "rack"}, "wider than within"),
        ({"pack": "rack", "group-by": "team"}, "the pod has no label 'team'"),
        ({"within": "rack", "group-by": "app"}, "needs the group's size"),
        ({"pack": "rack", "group-size": "4"}, "needs group-by"),
        ({"pack": "rack", "group-size": "many"}, "not an integer"),
    ],
)
def test_invalid_annotation_rejects_pod_with_validation_error(placement, expected_detail):
    cluster = InMemoryCluster(build_racks({"a/r1": 2}))
    result = cluster.filter_nodes(
        cluster.create_pod(build_pod("p", placement=placement, labels={"app": "web"}))
    )
    assert result.node_names == []
    assert expected_detail in result.record.status.detail


def test_kueue_topology_annotation_conflicts_with_pack():
    cluster, manifest = InMemoryCluster(build_racks({"a/r1": 2})), build_pod("p", placement={"pack": "rack"})
    manifest["metadata"]["annotations"]["kueue.x-k8s.io/podset-required-topology"] = "rack"
    assert "Kueue" in cluster.filter_nodes(cluster.create_pod(manifest)).record.status.detail
