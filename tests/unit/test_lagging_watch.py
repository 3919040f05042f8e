"""kube-scheduler's copy of a pod can be newer or older than the one in the cache."""

import pytest

from extender.model.api_writes import ConditionPatch
from extender.model.pod import CONDITION_TYPE
from extender.util.errors import InputError
from tests.support import objects
from tests.support.in_memory_cluster import START_TIME, InMemoryCluster, convert_pod

NODE_NAMES = ["a-r1-0", "a-r2-0"]
FAILED_CONDITION = {"type": "PodScheduled", "status": "False", "message": "0/2 nodes are available"}
MEMBER_OPTIONS = {"labels": {"app": "g"}, "placement": {"within": "rack", "group-by": "app", "group-size": 1}}


@pytest.fixture
def cluster():
    return InMemoryCluster(objects.build_racks({"a/r1": 1, "a/r2": 1}))


def build_pod_version(uid, resource_version, *conditions, name="p", **options):
    manifest = objects.build_pod(name, 1, **options) | {"status": {"conditions": list(conditions)}}
    manifest["metadata"] |= {"uid": uid, "resourceVersion": str(resource_version)}
    return convert_pod(manifest)


def test_call_for_an_older_same_name_pod_keeps_the_current_pod_counted(cluster):
    cluster.cache.put_pod(build_pod_version("new", 2, nodeName=NODE_NAMES[0]), START_TIME)
    cluster.scheduler.schedule(build_pod_version("old", 1), NODE_NAMES[1:], START_TIME)
    assert cluster.cache.pods.find("default", "p").pod.uid == "new"
    assert cluster.get_predicted_usage(NODE_NAMES[0]) == 1


def test_late_event_for_an_older_same_name_pod_keeps_the_assumed_pod_counted(cluster):
    cluster.scheduler.schedule(build_pod_version("new", 2), NODE_NAMES[1:], START_TIME)
    cluster.cache.put_pod(build_pod_version("old", 1, nodeName=NODE_NAMES[0]), START_TIME)
    assert cluster.get_predicted_usage(NODE_NAMES[1]) == 1


def test_late_event_for_an_earlier_failed_attempt_keeps_the_assumed_pod_counted(cluster):
    cluster.scheduler.schedule(
        build_pod_version("u", 9, FAILED_CONDITION | {"message": "stowage: rejected"}),
        NODE_NAMES[1:],
        START_TIME,
    )
    cluster.cache.put_pod(build_pod_version("u", 5, FAILED_CONDITION), START_TIME)
    assert cluster.get_predicted_usage(NODE_NAMES[1]) == 1


def test_request_with_the_uid_of_another_pod_is_rejected(cluster):
    cluster.cache.put_pod(build_pod_version("u", 1), START_TIME)
    with pytest.raises(InputError, match="uid belongs to another pod"):
        cluster.scheduler.schedule(build_pod_version("u", 2, name="other"), NODE_NAMES, START_TIME)


def test_unschedulable_pod_not_yet_delivered_by_the_watch_is_requeued(cluster):
    pod = build_pod_version("u", 1, placement={"prefer": NODE_NAMES[0], "widen-after": "15m"})
    for _ in range(2):
        assert not cluster.scheduler.schedule(pod, NODE_NAMES[1:], cluster.now).node_names
        cluster.drain_writes()
        cluster.advance_time(451)
    assert [write.reason for write in cluster.drain_writes() if isinstance(write, ConditionPatch)] == [
        "Woken"
    ]


def build_domain_condition(node_name):
    message = f"the group goes to a rack, starting on node {node_name}"
    timestamp = objects.format_timestamp(START_TIME - 5)
    return {
        "type": CONDITION_TYPE,
        "reason": "DomainChosen",
        "message": message,
        "lastTransitionTime": timestamp,
    }


def test_reelected_leader_uses_the_domain_recorded_by_the_previous_leader(cluster):
    cluster.scheduler.schedule(build_pod_version("u", 1, **MEMBER_OPTIONS), NODE_NAMES[:1], START_TIME)
    cluster.scheduler.on_stopped_leading(START_TIME)
    cluster.cache.put_pod(
        build_pod_version("u", 2, build_domain_condition(NODE_NAMES[1]), **MEMBER_OPTIONS), START_TIME
    )
    cluster.scheduler.on_started_leading(START_TIME)
    assert [cluster.get_predicted_usage(name) for name in NODE_NAMES] == [0, 1]


def test_recorded_domain_is_not_restored_after_a_failed_binding(cluster):
    failed = FAILED_CONDITION | {"lastTransitionTime": objects.format_timestamp(START_TIME - 2)}
    cluster.cache.put_pod(
        build_pod_version("u", 2, build_domain_condition(NODE_NAMES[1]), failed, **MEMBER_OPTIONS), START_TIME
    )
    cluster.scheduler.on_started_leading(START_TIME)
    assert cluster.get_predicted_usage(NODE_NAMES[1]) == 0
