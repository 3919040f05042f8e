"""The reservation of a partly bound gang against pods of higher priority, on a virtual clock."""

from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.objects import build_pod, build_pods, build_racks


def create_gang(cluster, size):
    cluster.cache.put_owner("job", size)
    pods = build_pods("job", size, 8, owner=("Job", "job"), placement={"within": "rack"})
    return [cluster.create_pod(pod) for pod in pods]


def test_partly_bound_gang_keeps_its_slots_from_higher_priority():
    cluster = InMemoryCluster(build_racks({"a/r1": 3}))
    for name in create_gang(cluster, 3):
        assert cluster.schedule_pod(name)
        assert cluster.schedule_pod(build_pod(f"higher-{name}", 8, priority=1000)) is None
        cluster.advance_time(14)


def test_higher_priority_pod_is_requeued_when_a_partly_bound_gang_stalls():
    cluster = InMemoryCluster(build_racks({"a/r1": 2}))
    assert cluster.schedule_pod(create_gang(cluster, 2)[0])
    assert cluster.schedule_pod(build_pod("higher", 8, priority=1000)) is None
    cluster.advance_time(14)
    cluster.drain_writes()
    cluster.advance_time(1)
    assert [write.pod.name for write in cluster.drain_writes()] == ["higher"]
    assert cluster.schedule_pod("higher")


def test_slots_of_uncreated_members_block_higher_priority_for_two_seconds():
    cluster = InMemoryCluster(build_racks({"a/r1": 2}))
    cluster.cache.put_owner("job", 2)
    assert cluster.schedule_pod(build_pod("job-0", 8, owner=("Job", "job"), placement={"within": "rack"}))
    assert cluster.schedule_pod(build_pod("higher", 8, priority=1000)) is None
    cluster.advance_time(2)
    assert cluster.schedule_pod("higher")
