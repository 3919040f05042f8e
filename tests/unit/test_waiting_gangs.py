"""Reservations for gangs that wait for capacity, and for the replacements of lost members."""

import pytest

from tests.support.gangs import (
    bind_job_pod,
    build_member,
    create_gang,
    create_gpu_cluster,
    mark_unschedulable,
)
from tests.support.objects import build_pod

RESERVE_AFTER = 100


def create_waiting_gang(reserve_after=RESERVE_AFTER, **options):
    """Three of four nodes are busy, and a gang needs all four."""
    cluster = create_gpu_cluster({"a/r1": 4}, {"groups": {"reserveAfter": f"{reserve_after}s"}})
    for index in range(3):
        bind_job_pod(cluster, f"running-{index}", f"a-r1-{index}", priority=10)
    names = create_gang(cluster, "train", 4, priority=10, **options)
    mark_unschedulable(cluster, names)
    return cluster, names


def can_schedule(cluster, **options):
    name = cluster.create_pod(build_pod("probe", 1, gpus=1, **options))
    node_names = cluster.filter_nodes(name).node_names
    cluster.delete_pod(name)
    return bool(node_names)


def test_lower_priority_is_blocked_at_once_and_equal_priority_after_reserve_after():
    cluster, _ = create_waiting_gang()
    assert [can_schedule(cluster, priority=priority) for priority in (9, 10, 11)] == [False, True, True]
    cluster.advance_time(RESERVE_AFTER)
    assert [can_schedule(cluster, priority=priority) for priority in (9, 10, 11)] == [False, False, True]


def test_gang_starts_on_the_capacity_that_drains():
    cluster, names = create_waiting_gang()
    cluster.advance_time(RESERVE_AFTER)
    for index in range(3):
        cluster.delete_pod(f"running-{index}")
        cluster.advance_time(5)
        assert not can_schedule(cluster, priority=10)
    assert all(map(cluster.schedule_pod, names))


def test_reserve_after_zero_disables_the_reservation():
    cluster, _ = create_waiting_gang(reserve_after=0)
    assert can_schedule(cluster, priority=9)


def test_blocked_pod_is_requeued_when_nothing_drains():
    cluster, _ = create_waiting_gang()
    assert cluster.schedule_pod(build_pod("small", 1, gpus=1)) is None
    for _ in range(300):
        cluster.advance_time(1)
    assert "small" in [write.pod.name for write in cluster.drain_writes()]
    assert cluster.schedule_pod("small")


def test_deleting_the_gang_releases_its_reservation():
    cluster, names = create_waiting_gang()
    for name in names:
        cluster.delete_pod(name)
    assert can_schedule(cluster)


@pytest.mark.parametrize(("size", "pod_count"), [(5, 5), (4, 1)], ids=["never fits", "uncreated pods"])
def test_gang_that_cannot_start_reserves_nothing(size, pod_count):
    cluster = create_gpu_cluster({"a/r1": 4})
    bind_job_pod(cluster, "running", "a-r1-0", priority=10)
    names = create_gang(cluster, "train", pod_count, {"within": "rack", "group-size": size}, priority=10)
    mark_unschedulable(cluster, names)
    assert can_schedule(cluster)


@pytest.mark.parametrize(("delay", "is_kept"), [(1, True), (60, False)])
def test_lost_members_slot_is_kept_briefly(delay, is_kept):
    cluster = create_gpu_cluster({"a/r1": 2})
    node_names = [cluster.schedule_pod(name) for name in create_gang(cluster, "train", 2)]
    cluster.delete_pod("train-1")
    cluster.advance_time(delay)
    assert can_schedule(cluster) != is_kept
    assert cluster.schedule_pod(build_member("train", 1, {"within": "rack"})) == node_names[1]


def test_gang_that_fails_to_start_keeps_its_freed_capacity():
    cluster = create_gpu_cluster({"a/r1": 2})
    running = [bind_job_pod(cluster, f"old-{index}", f"a-r1-{index}") for index in range(2)]
    members = create_gang(cluster, "train", 2, priority=100)
    mark_unschedulable(cluster, members)
    cluster.delete_pod(running[0])
    assert cluster.schedule_pod(members[0]) is None
    cluster.delete_pod(running[1])
    cluster.advance_time(2)
    # kube-scheduler has not seen the second deletion yet.
    assert not cluster.filter_nodes(members[0], ["a-r1-0"]).node_names
    assert cluster.schedule_pod(build_pod("small", 1, gpus=1)) is None
