"""A group's domain follows its pods' soft taints and preferred affinity before tightness."""

import pytest

from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.objects import (
    RACK,
    build_pod,
    build_preferred_node_affinity,
    build_preferred_pod_affinity,
    build_racks,
)

SOFT_TAINT = {"key": "DeletionCandidateOfClusterAutoscaler", "effect": "PreferNoSchedule"}


def find_group_racks(cluster, size, rule="pack", **options):
    cluster.cache.put_owner("job", size)
    options |= {"owner": ("Job", "job"), "placement": {rule: "rack"}}
    pods = [build_pod(f"p{index}", 6, **options) for index in range(size)]
    return {cluster.schedule_pod(pod).split("-")[1] for pod in pods}


@pytest.mark.parametrize("rule", ["pack", "within"])
@pytest.mark.parametrize(
    ("tolerations", "expected_rack"), [([], "large"), ([{"operator": "Exists"}], "tight")]
)
def test_soft_taint_outranks_tightness_unless_tolerated(rule, tolerations, expected_rack):
    cluster = InMemoryCluster(build_racks({"a/tight": 3}, taints=[SOFT_TAINT]) + build_racks({"a/large": 6}))
    assert find_group_racks(cluster, 3, rule, tolerations=tolerations) == {expected_rack}


def test_tainted_node_that_the_group_does_not_need_has_no_effect():
    nodes = build_racks({"a/tight": 4, "a/large": 6})
    nodes[0]["spec"]["taints"] = [SOFT_TAINT]
    assert find_group_racks(InMemoryCluster(nodes), 3) == {"tight"}


@pytest.mark.parametrize(
    "affinity", [build_preferred_node_affinity(RACK, "large"), build_preferred_pod_affinity("cache", RACK)]
)
def test_preferred_affinity_outranks_tightness(affinity):
    cluster = InMemoryCluster(build_racks({"a/tight": 3, "a/large": 6}))
    cluster.create_pod(build_pod("cache", labels={"app": "cache"}, nodeName="a-large-0"))
    assert find_group_racks(cluster, 3, affinity=affinity) == {"large"}


def test_group_that_spans_racks_skips_a_tainted_one():
    cluster = InMemoryCluster(
        build_racks({"a/r1": 4}, taints=[SOFT_TAINT]) + build_racks({"a/r2": 3, "a/r3": 3})
    )
    assert find_group_racks(cluster, 6) == {"r2", "r3"}


def test_gang_uses_the_tainted_rack_if_no_other_holds_it():
    cluster = InMemoryCluster(build_racks({"a/r1": 4}, taints=[SOFT_TAINT]) + build_racks({"a/r2": 3}))
    assert find_group_racks(cluster, 4, "within") == {"r1"}
