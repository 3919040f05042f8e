"""Planning, reservations and preemption for groups, on a virtual clock."""

from collections import Counter

import msgspec
import pytest

from extender.model.api_types import OwnerObject
from extender.model.owner import get_desired_size
from extender.scheduler.gang.victims import Victims
from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.objects import HOSTNAME, build_pod, build_racks, format_timestamp

PACK, WITHIN = {"pack": "rack"}, {"within": "rack"}


def create_group(cluster, name, size, placement, pod_count=None, cpu=8, **options):
    cluster.cache.put_owner(name, size)
    return [
        cluster.create_pod(
            build_pod(f"{name}-{index}", cpu, owner=("Job", name), placement=placement, **options)
        )
        for index in range(pod_count or size)
    ]


def schedule_group(cluster, *args, **options):
    """Create and schedule a group. Return its pod count by rack, with rejected pods under None."""
    return count_by_rack([cluster.schedule_pod(name) for name in create_group(cluster, *args, **options)])


def count_by_rack(node_names):
    return Counter(name and name.split("-")[1] for name in node_names)


@pytest.mark.parametrize(
    ("kind", "owner", "size"),
    [
        ("Job", {"spec": {"parallelism": 8, "completions": 10}, "status": {"succeeded": 7}}, 3),
        ("Job", {"spec": {"parallelism": 8}}, 8),
        ("StatefulSet", {"spec": {"replicas": 5}}, 5),
        (
            "ReplicaSet",
            {
                "metadata": {"annotations": {"deployment.kubernetes.io/desired-replicas": "12"}},
                "spec": {"replicas": 1},
            },
            12,
        ),
    ],
)
def test_group_size_comes_from_the_owner(kind, owner, size):
    assert get_desired_size(kind, msgspec.convert({"metadata": {}} | owner, OwnerObject)) == size


@pytest.mark.parametrize("placement", [PACK, WITHIN])
def test_small_group_does_not_fragment_the_only_large_domain(placement):
    cluster = InMemoryCluster(build_racks({"a/large": 8, "a/tight": 3, "a/tiny": 1}))
    assert schedule_group(cluster, "small", 2, placement) == {"tight": 2}
    assert schedule_group(cluster, "big", 8, placement) == {"large": 8}


def test_group_larger_than_any_rack_fills_the_largest_racks_then_the_best_fit():
    assert schedule_group(
        InMemoryCluster(build_racks({"a/r1": 3, "a/r2": 2, "a/r3": 1, "a/r4": 3})), "job", 7, PACK
    ) == {
        "r1": 3,
        "r4": 3,
        "r3": 1,
    }


def test_multi_rack_group_selects_the_zone_that_needs_fewest_racks():
    cluster = InMemoryCluster(build_racks({"a/r1": 2, "a/r2": 2, "a/r3": 2, "b/r4": 4, "b/r5": 3, "c/r6": 5}))
    assert schedule_group(cluster, "job", 6, PACK) == {"r4": 4, "r5": 2}


def test_pack_schedules_the_members_that_fit_when_the_group_does_not():
    assert schedule_group(InMemoryCluster(build_racks({"a/r1": 2, "b/r2": 1})), "job", 4, PACK) == {
        "r1": 2,
        "r2": 1,
        None: 1,
    }


def test_pack_within_a_zone_schedules_all_members_or_none():
    cluster = InMemoryCluster(build_racks({"a/r1": 2, "a/r2": 2, "b/r3": 3}))
    assert schedule_group(cluster, "five", 5, PACK | {"within": "zone"}) == {None: 5}
    assert schedule_group(cluster, "four", 4, PACK | {"within": "zone"}) == {"r1": 2, "r2": 2}


def test_pack_with_prefer_selects_the_nearest_domain_that_fits_the_group():
    cluster = InMemoryCluster(build_racks({"a/r1": 1, "a/r2": 4, "b/r3": 2}))
    assert schedule_group(cluster, "job", 2, PACK | {"prefer": "a-r1-0"}) == {"r2": 2}


def test_allocatable_pod_count_limits_group_capacity():
    nodes = build_racks({"a/few": 1, "a/many": 1}, cpu=64)
    nodes[0]["status"]["allocatable"] = {"cpu": "8", "memory": "32Gi", "pods": "3"}
    assert schedule_group(InMemoryCluster(nodes), "job", 4, WITHIN, cpu="100m") == {"many": 4}


ANTI_AFFINITY_TERM = {"labelSelector": {"matchLabels": {"app": "job"}}, "topologyKey": HOSTNAME}


@pytest.mark.parametrize(
    "spec",
    [
        {
            "affinity": {
                "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [ANTI_AFFINITY_TERM]}
            }
        },
        {"containers": [{"name": "main", "ports": [{"hostPort": 80}]}]},
    ],
    ids=["anti-affinity", "host port"],
)
def test_anti_affinity_or_host_port_limits_a_group_to_one_member_per_node(spec):
    assert schedule_group(
        InMemoryCluster(build_racks({"a/r1": 2, "a/r2": 3})),
        "job",
        3,
        WITHIN,
        cpu=1,
        labels={"app": "job"},
        **spec,
    ) == {"r2": 3}


def test_launcher_avoids_the_nodes_that_the_workers_need():
    cluster = InMemoryCluster(build_racks({"a/r1": 3}))
    cluster.create_pod(build_pod("other", 1, nodeName="a-r1-2"))
    group = {"labels": {"run": "x"}, "placement": WITHIN | {"group-by": "run", "group-size": 3}}
    pods = [
        cluster.create_pod(build_pod(name, cpu, **group))
        for name, cpu in (("launcher", 1), ("w0", 8), ("w1", 8))
    ]
    assert [cluster.schedule_pod(name) for name in pods] == ["a-r1-2", "a-r1-0", "a-r1-1"]


def test_packed_workers_that_do_not_fit_in_the_launcher_rack_share_another_rack():
    cluster = InMemoryCluster(build_racks({"a/r1": 3, "a/r2": 4}))
    group = {"labels": {"run": "x"}, "placement": PACK | {"group-by": "run", "group-size": 5}}
    assert count_by_rack([cluster.schedule_pod(build_pod("launcher", "200m", **group))]) == {"r1": 1}
    assert count_by_rack(cluster.schedule_pod(build_pod(f"w{index}", 7, **group)) for index in range(4)) == {
        "r2": 4
    }


def test_group_avoids_an_overloaded_domain_but_is_never_rejected_for_load():
    cluster = InMemoryCluster(build_racks({"a/idle": 3, "a/overloaded": 2}))
    for name in cluster.cache.nodes.indexes:
        cluster.record_node_usage(name, 7.5 if "overloaded" in name else 1)
    assert schedule_group(cluster, "first", 2, WITHIN) == {"idle": 2}
    assert schedule_group(cluster, "second", 2, WITHIN) == {"overloaded": 2}


def test_group_skips_a_tighter_domain_that_it_would_overload():
    cluster = InMemoryCluster(build_racks({"a/idle": 3, "a/busy": 2}))
    for name in cluster.cache.nodes.indexes:
        cluster.record_node_usage(name, 5 if "busy" in name else 2)
    assert schedule_group(cluster, "large", 6, PACK, cpu=1) == {"idle": 6}


def test_member_waits_for_its_owner_and_is_requeued_when_it_arrives():
    cluster = InMemoryCluster(build_racks({"a/r1": 1, "a/r2": 2}))
    cluster.create_pod(build_pod("p", 8, owner=("Job", "late"), placement=PACK))
    assert cluster.schedule_pod("p") is None
    cluster.cache.put_owner("late", 2)
    cluster.advance_time(0.05)
    assert [write.reason for write in cluster.drain_writes()] == ["Woken"]
    assert count_by_rack([cluster.schedule_pod("p")]) == {"r2": 1}


@pytest.mark.parametrize(("pod_count", "duration"), [(3, 120), (1, 15)])
def test_reservation_blocks_equal_priority_and_expires_sooner_for_uncreated_pods(pod_count, duration):
    cluster = InMemoryCluster(build_racks({"a/r1": 3}))
    cluster.cache.put_owner("job", 3)
    names = [
        cluster.create_pod(build_pod(f"job-{index}", 8, owner=("Job", "job"), placement=WITHIN))
        for index in range(pod_count)
    ]
    assert cluster.schedule_pod(names[0])
    assert cluster.schedule_pod(build_pod("equal", 8)) is None
    cluster.advance_time(duration - 1)
    assert cluster.schedule_pod(build_pod("higher", 8, priority=1))
    assert cluster.schedule_pod("equal") is None
    cluster.drain_writes()
    cluster.advance_time(1)
    assert [write.pod.name for write in cluster.drain_writes()] == ["equal"]
    assert cluster.schedule_pod("equal")


def test_pack_reservation_diverts_other_pods_but_never_rejects_them():
    cluster = InMemoryCluster(build_racks({"a/r1": 2, "a/r2": 1}))
    schedule_group(cluster, "job", 2, PACK, pod_count=1)
    assert [cluster.schedule_pod(build_pod(name, 8)) for name in "xy"] == ["a-r2-0", "a-r1-1"]


def test_reservation_shrinks_with_the_owner_size():
    cluster = InMemoryCluster(build_racks({"a/r1": 4}))
    schedule_group(cluster, "job", 4, WITHIN, pod_count=1)
    cluster.cache.put_owner("job", 3)
    cluster.advance_time(0.05)
    assert count_by_rack(cluster.schedule_pod(build_pod(name, 8)) for name in "xy") == {"r1": 1, None: 1}


def test_gated_members_reserve_nothing():
    cluster = InMemoryCluster(build_racks({"a/r1": 2}))
    create_group(cluster, "job", 2, WITHIN, schedulingGates=[{"name": "kueue"}])
    cluster.advance_time(1)
    assert cluster.schedule_pod(build_pod("other", 8))


def test_gang_is_replanned_when_its_reserved_capacity_is_taken():
    cluster = InMemoryCluster(build_racks({"a/r1": 2, "a/r2": 3}))
    first, second = create_group(cluster, "job", 2, WITHIN)
    assert count_by_rack(cluster.filter_nodes(first).node_names) == {"r1": 1}
    cluster.create_pod(build_pod("foreign", 8, nodeName="a-r1-1", scheduler="other"))
    assert count_by_rack(map(cluster.schedule_pod, (first, second))) == {"r2": 2}


def test_packed_group_overflows_to_the_nearest_domain_when_its_capacity_is_taken():
    cluster = InMemoryCluster(build_racks({"a/r1": 2, "a/r2": 4, "b/r3": 1}))
    first, second = create_group(cluster, "job", 2, PACK)
    cluster.schedule_pod(first)
    cluster.create_pod(build_pod("foreign", 8, nodeName="a-r1-1", scheduler="other"))
    assert count_by_rack([cluster.schedule_pod(second)]) == {"r2": 1}


def test_late_replacement_pod_joins_the_group_domain():
    cluster = InMemoryCluster(build_racks({"a/r1": 2, "a/r2": 3}))
    schedule_group(cluster, "job", 3, WITHIN)
    cluster.advance_time(3600)
    cluster.delete_pod("job-0")
    assert schedule_group(cluster, "job", 3, WITHIN, pod_count=1) == {"r2": 1}


def test_assumed_domain_outlasts_assumed_load_during_volume_binding():
    cluster = InMemoryCluster(build_racks({"a/r1": 2, "a/r2": 2}))
    first, second = create_group(cluster, "job", 2, WITHIN)
    cluster.filter_nodes(first, ["a-r2-0", "a-r2-1"])
    cluster.advance_time(500)
    assert cluster.filter_nodes(second, ["a-r1-0", "a-r1-1", "a-r2-1"]).node_names == ["a-r2-1"]


def test_recorded_domain_survives_a_restart_before_binding():
    cluster = InMemoryCluster(build_racks({"a/r1": 2, "a/r2": 2}))
    first, _ = create_group(cluster, "job", 2, WITHIN)
    cluster.filter_nodes(first, ["a-r2-0", "a-r2-1"])
    [patch] = cluster.drain_writes()

    restarted = InMemoryCluster(build_racks({"a/r1": 2, "a/r2": 2}))
    first, second = create_group(restarted, "job", 2, WITHIN)
    condition = {
        "reason": patch.reason,
        "message": patch.message,
        "lastTransitionTime": format_timestamp(cluster.now),
    }
    restarted.update_pod(first, conditions=[{"type": "stowage.scheduler/Placement", **condition}])
    restarted.scheduler.on_started_leading(restarted.now)
    assert restarted.schedule_pod(second) == "a-r2-1"


@pytest.mark.parametrize(("priority", "winner"), [(0, "older"), (5, "newer")])
def test_waiting_gangs_are_ordered_by_priority_then_age(priority, winner):
    cluster = InMemoryCluster(build_racks({"a/r1": 3}))
    cluster.create_pod(build_pod("blocker", 8, nodeName="a-r1-0"))
    assert schedule_group(cluster, "older", 3, WITHIN) == {None: 3}
    cluster.advance_time(5)
    assert schedule_group(cluster, "newer", 3, WITHIN, priority=priority) == {None: 3}
    cluster.delete_pod("blocker")
    loser = "newer" if winner == "older" else "older"
    assert cluster.schedule_pod(f"{loser}-0") is None
    assert cluster.schedule_pod(f"{winner}-0")


def test_pack_with_widen_after_waits_for_a_single_rack():
    cluster = InMemoryCluster(build_racks({"a/r1": 2, "a/r2": 2, "b/r3": 1}))
    pods = create_group(cluster, "job", 3, PACK | {"widen-after": "30s"})
    assert cluster.schedule_pod(pods[0]) is None
    cluster.advance_time(30)
    assert sorted(count_by_rack(map(cluster.schedule_pod, pods)).values()) == [1, 2]


def filter_preemption_candidates(cluster, name, **victims):
    """Each keyword is a node name, with "_" for "-", and its value is the name of the victim on that node."""
    candidates = {
        node_name.replace("_", "-"): Victims([cluster.pods[victim]["metadata"]["uid"]])
        for node_name, victim in victims.items()
    }
    return list(cluster.preempt(name, candidates))


def test_gang_preempts_only_where_one_eviction_makes_it_fit():
    cluster = InMemoryCluster(build_racks({"a/r1": 2, "a/r2": 2}))
    for name, host in (("x", "a-r1-0"), ("y", "a-r1-1"), ("z", "a-r2-0")):
        cluster.create_pod(build_pod(name, 8, nodeName=host))
    first, _ = create_group(cluster, "job", 2, WITHIN, priority=10)
    assert filter_preemption_candidates(cluster, first, a_r1_0="x", a_r1_1="y", a_r2_0="z") == ["a-r2-0"]


def test_late_member_preempts_only_in_the_group_domain():
    cluster = InMemoryCluster(build_racks({"a/r1": 2, "a/r2": 1}))
    first, second = create_group(cluster, "job", 2, WITHIN, priority=10)
    cluster.schedule_pod(first)
    for name, host in (("x", "a-r1-1"), ("y", "a-r2-0")):
        cluster.create_pod(build_pod(name, 8, nodeName=host))
    assert filter_preemption_candidates(cluster, second, a_r1_1="x", a_r2_0="y") == ["a-r1-1"]


def test_nominated_node_is_accepted_as_the_only_candidate():
    cluster = InMemoryCluster(build_racks({"a/r1": 2}))
    first, _ = create_group(cluster, "job", 2, WITHIN)
    cluster.update_pod(first, nominatedNodeName="a-r1-1")
    assert cluster.filter_nodes(first, ["a-r1-1"]).node_names == ["a-r1-1"]
