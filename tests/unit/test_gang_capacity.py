"""A gang that fits is scheduled, and one that is rejected is requeued once it fits."""

import msgspec
import pytest

from extender.model.api_types import OwnerObject
from extender.model.api_writes import ConditionPatch
from extender.model.owner import get_desired_size
from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.objects import HOSTNAME, build_node, build_pod, build_racks, build_soft_spread_constraint


def build_member(name, group_size, *args, **options):
    placement = {"within": "rack", "group-by": "team", "group-size": group_size}
    return build_pod(name, *args, labels={"team": "x"}, placement=placement, **options)


def test_large_members_avoid_the_only_node_that_a_small_member_selects():
    cluster = InMemoryCluster(
        [
            build_node("n0", rack="r", labels={"pool": "steady"}),
            build_node("n1", rack="r"),
            build_node("n2", rack="r"),
        ]
    )
    workers = [cluster.create_pod(build_member(f"worker-{index}", 3, 7)) for index in range(2)]
    head = cluster.create_pod(build_member("head", 3, 2, nodeSelector={"pool": "steady"}))
    assert [cluster.schedule_pod(name) for name in (*workers, head)] == ["n1", "n2", "n0"]


@pytest.mark.parametrize(("failed_indexes", "size"), [("", 6), ("3", 5), ("0-3,7", 1)])
def test_permanently_failed_indexes_are_excluded_from_job_size(failed_indexes, size):
    spec, status = {"parallelism": 8, "completions": 8}, {"succeeded": 2, "failedIndexes": failed_indexes}
    assert (
        get_desired_size(
            "Job", msgspec.convert({"metadata": {}, "spec": spec, "status": status}, OwnerObject)
        )
        == size
    )


def test_pack_reservation_does_not_block_an_otherwise_unschedulable_gang():
    cluster = InMemoryCluster(build_racks({"a/r1": 4}))
    cluster.cache.put_owner("set", 4)
    assert cluster.schedule_pod(
        build_pod("set-0", 8, owner=("StatefulSet", "set"), placement={"pack": "rack"})
    )
    assert cluster.schedule_pod(build_pod("single", 8, placement={"within": "rack"}))


def test_members_on_a_deleted_node_do_not_reduce_the_required_capacity():
    cluster = InMemoryCluster(build_racks({"a/lost": 1}))
    assert all(
        cluster.schedule_pod(name)
        for name in [cluster.create_pod(build_member(f"m{index}", 4, 2)) for index in range(4)]
    )
    for node in build_racks({"a/small": 1}, cpu=4) + build_racks({"a/large": 4}):
        cluster.put_node(node)
    cluster.cache.remove_node("a-lost-0")
    cluster.delete_pod("m0")
    cluster.create_pod(build_member("replacement", 4, 2))
    cluster.filter_nodes("replacement")
    cluster.advance_time(3)
    assert cluster.schedule_pod("replacement").startswith("a-large")


def test_pod_rejected_by_another_rule_is_requeued_when_its_locality_delay_expires():
    cluster = InMemoryCluster(build_racks({"a/r1": 2, "a/r2": 1}))
    assert cluster.schedule_pod(build_member("first", 2, 8))
    assert (
        cluster.schedule_pod(build_pod("delayed", 8, placement={"prefer": "rack=r1", "widen-after": "3s"}))
        is None
    )
    cluster.drain_writes()
    cluster.advance_time(3)
    assert [write.pod.name for write in cluster.drain_writes() if isinstance(write, ConditionPatch)] == [
        "delayed"
    ]
    assert cluster.schedule_pod("delayed") == "a-r2-0"


def test_required_spread_does_not_limit_a_domain_that_has_every_eligible_node():
    cluster = InMemoryCluster(
        [
            build_node("control", taints=[{"key": "control", "effect": "NoSchedule"}]),
            *build_racks({"a/r1": 2}),
        ]
    )
    spread = build_soft_spread_constraint("web", HOSTNAME) | {
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor",
    }
    cluster.cache.put_owner("web", 6)
    options = {
        "labels": {"app": "web"},
        "placement": {"within": "rack"},
        "topologySpreadConstraints": [spread],
    }
    assert cluster.schedule_pod(build_pod("web-0", owner=("ReplicaSet", "web"), **options))


def test_pod_seen_before_its_owner_scale_up_waits_for_the_new_size():
    cluster = InMemoryCluster(build_racks({"a/small": 1, "a/large": 4}))
    cluster.cache.put_owner("web", 0)
    first = cluster.create_pod(
        build_pod("web-0", 8, owner=("ReplicaSet", "web"), placement={"within": "rack"})
    )
    assert cluster.schedule_pod(first) is None
    cluster.cache.put_owner("web", 4)
    assert cluster.schedule_pod(first).startswith("a-large")
