"""Delay scheduling, per-location counts and failure avoidance, on a virtual clock."""

from collections import Counter

from extender.model.api_writes import ConditionPatch, Event
from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.objects import build_node, build_pod, build_racks, format_timestamp

JOB = ("Job", "work")


def drain_requeued_pod_names(cluster):
    return [
        write.pod.name
        for write in cluster.drain_writes()
        if isinstance(write, ConditionPatch) and write.reason == "Woken"
    ]


def test_locality_delay_widens_from_host_to_rack_to_cluster():
    cluster = InMemoryCluster(
        [build_node("h", rack="r1"), build_node("same-rack", rack="r1"), build_node("other-rack", rack="r2")]
    )
    cluster.create_pod(build_pod("p", placement={"prefer": "h", "widen-after": "10s"}))
    accepted = []
    for _ in range(3):
        accepted.append(
            [
                name
                for name in ("h", "same-rack", "other-rack")
                if cluster.filter_nodes("p", [name]).node_names
            ]
        )
        cluster.advance_time(10)
    assert accepted == [["h"], ["h", "same-rack"], ["h", "same-rack", "other-rack"]]


def test_level_that_adds_no_node_adds_no_delay():
    cluster = InMemoryCluster(build_racks({"a/r1": 1, "b/r2": 1}))
    cluster.create_pod(build_pod("p", placement={"prefer": "a-r1-0", "widen-after": "10s"}))
    assert cluster.filter_nodes("p", ["b-r2-0"]).node_names == []
    cluster.advance_time(10)
    assert cluster.filter_nodes("p", ["b-r2-0"]).node_names == ["b-r2-0"]


def test_level_that_adds_only_ineligible_nodes_adds_no_delay():
    cluster = InMemoryCluster(build_racks({"a/r1": 2, "b/r2": 1}))
    cluster.create_pod(
        build_pod("p", placement={"prefer": "a-r1-0", "exclude": "a-r1-1", "widen-after": "10s"})
    )
    assert cluster.filter_nodes("p", ["b-r2-0"]).node_names == []
    cluster.advance_time(10)
    assert cluster.filter_nodes("p", ["b-r2-0"]).node_names == ["b-r2-0"]


def test_delay_starts_at_the_first_attempt_and_never_widens_beyond_within():
    cluster = InMemoryCluster(build_racks({"a/r1": 2, "a/r2": 1}))
    cluster.create_pod(build_pod("p", placement={"prefer": "a-r1-0", "widen-after": "10s", "within": "rack"}))
    cluster.advance_time(3600)
    assert cluster.filter_nodes("p", ["a-r1-1", "a-r2-0"]).node_names == []
    cluster.advance_time(3600)
    assert cluster.filter_nodes("p", ["a-r2-0"]).node_names == []
    assert cluster.filter_nodes("p", ["a-r1-1", "a-r2-0"]).node_names == ["a-r1-1"]


def test_first_attempt_time_survives_a_restart():
    cluster = InMemoryCluster([build_node("h"), build_node("other")])
    manifest = build_pod("p", placement={"prefer": "h", "widen-after": "60s"})
    manifest["status"] = {
        "conditions": [
            {"type": "stowage.scheduler/Placement", "lastProbeTime": format_timestamp(cluster.now - 61)}
        ]
    }
    assert cluster.filter_nodes(cluster.create_pod(manifest), ["other"]).node_names == ["other"]


def test_unschedulable_pod_is_requeued_once_when_it_becomes_schedulable():
    cluster = InMemoryCluster([build_node("a"), build_node("b")])
    assert cluster.schedule_pod(build_pod("p", placement={"near": "app=db", "within": "host"})) is None
    cluster.create_pod(build_pod("unrelated", nodeName="a"))
    cluster.advance_time(1)
    assert drain_requeued_pod_names(cluster) == []
    cluster.create_pod(build_pod("db", nodeName="b", labels={"app": "db"}))
    cluster.advance_time(0.05)
    assert drain_requeued_pod_names(cluster) == ["p"]
    # kube-scheduler rejects b by one of its own filters, so the retry fails too.
    assert cluster.filter_nodes("p", ["a"]).node_names == []
    for _ in range(100):
        cluster.advance_time(10)
    assert drain_requeued_pod_names(cluster) == []


def test_one_event_is_emitted_per_change_of_reason():
    cluster = InMemoryCluster([build_node("a"), build_node("b")])
    cluster.create_pod(build_pod("p", placement={"prefer": "a", "within": "host", "exclude": "b"}))
    for candidates in (["b"], ["b"], ["b"], ["unknown"]):
        cluster.filter_nodes("p", candidates)
    assert len([write for write in cluster.drain_writes() if isinstance(write, Event)]) == 2


def test_exclude_is_reread_at_each_attempt():
    cluster = InMemoryCluster([build_node("a"), build_node("b")])
    cluster.create_pod(build_pod("p", placement={"exclude": "a"}))
    assert cluster.filter_nodes("p").node_names == ["b"]
    cluster.pods["p"]["metadata"]["annotations"]["stowage.scheduler/exclude"] = "b"
    assert cluster.filter_nodes(cluster.update_pod("p")).node_names == ["a"]


def create_four_node_cluster():
    cluster = InMemoryCluster(
        [
            build_node(name, 32, rack=rack)
            for name, rack in (("h1", "r1"), ("h2", "r2"), ("same-rack", "r1"), ("idle", "r3"))
        ]
    )
    for name, cores in (("h1", 9), ("h2", 9), ("same-rack", 9), ("idle", 0)):
        cluster.record_node_usage(name, cores)
    return cluster


def test_prefer_counts_include_assumed_pods():
    cluster = create_four_node_cluster()
    pods = [
        cluster.create_pod(build_pod(f"p{index}", owner=JOB, placement={"prefer": "h1*2, h2*1"}))
        for index in range(5)
    ]
    assert Counter(cluster.filter_nodes(name).node_names[0] for name in pods) == {"h1": 2, "h2": 1, "idle": 2}


def test_unmet_prefer_count_falls_back_to_the_same_rack_and_is_retried():
    cluster = create_four_node_cluster()
    cluster.create_pod(build_pod("blocker", 32, nodeName="h1"))
    members = [build_pod(f"p{index}", owner=JOB, placement={"prefer": "h1*2"}) for index in range(4)]
    assert [cluster.schedule_pod(member) for member in members[:3]] == ["same-rack", "same-rack", "idle"]
    cluster.delete_pod("blocker")
    assert cluster.schedule_pod(members[3]) == "h1"


def schedule_and_fail_pod(cluster, name):
    node_name = cluster.schedule_pod(build_pod(name, owner=JOB))
    cluster.advance_time(1)
    cluster.update_pod(name, phase="Failed")
    cluster.advance_time(1)
    return node_name


def create_cluster_with_ascending_load(node_count):
    cluster = InMemoryCluster(
        [build_node(f"n{index}") for index in range(node_count)], {"load": {"maxAge": "24h"}}
    )
    for index in range(node_count):
        cluster.record_node_usage(f"n{index}", index / 2)
    return cluster


def test_failure_avoidance_covers_at_most_a_third_of_the_nodes_and_never_rejects_a_pod():
    cluster = create_cluster_with_ascending_load(6)
    node_names = [schedule_and_fail_pod(cluster, f"p{index}") for index in range(5)]
    assert node_names == ["n0", "n1", "n2", "n0", "n1"]
    name = cluster.create_pod(build_pod("last", owner=JOB))
    assert cluster.filter_nodes(name, ["n0", "n1"]).node_names == ["n0"]


def test_failures_expire():
    cluster = create_cluster_with_ascending_load(3)
    schedule_and_fail_pod(cluster, "first")
    cluster.advance_time(600)
    assert cluster.schedule_pod(build_pod("retry", owner=JOB)) == "n0"


def test_only_the_first_of_concurrent_failures_marks_its_node():
    cluster = create_cluster_with_ascending_load(9)
    for index in range(3):
        cluster.create_pod(build_pod(f"p{index}", owner=JOB, nodeName=f"n{index}"))
    for index in range(3):
        cluster.advance_time(1)
        cluster.update_pod(f"p{index}", phase="Failed")
    assert cluster.schedule_pod(build_pod("retry", owner=JOB)) == "n1"
