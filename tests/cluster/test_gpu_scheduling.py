"""Accelerator packing, rank order and running gangs, with the real kube-scheduler and controllers."""

import itertools
import random

import pytest

from tests.support.api import STRATEGIC_MERGE_PATCH
from tests.support.objects import build_deployment, build_job, build_node, build_pod, build_pods, build_racks
from tests.support.processes import wait_until

JOB_INDEX = "batch.kubernetes.io/job-completion-index"
RESERVED = "reserved for another group"


def get_rack_name(node_name):
    return node_name.rsplit("-", 1)[0]


def build_indexed_job(*args, **options):
    job = build_job(*args, **options)
    job["spec"]["completionMode"] = "Indexed"
    return job


def list_nodes_by_index(cluster, app, pod_count, label=JOB_INDEX):
    cluster.wait_for_bound_pods(app, pod_count)
    pods = sorted(cluster.list_active_pods(app), key=lambda pod: int(pod["metadata"]["labels"][label]))
    return [pod["spec"]["nodeName"] for pod in pods]


def count_transitions(values):
    return sum(first != second for first, second in itertools.pairwise(values))


def wait_for_pending_pod(cluster, app):
    return wait_until(
        lambda: next((pod for pod in cluster.list_active_pods(app) if "nodeName" not in pod["spec"]), None)
    )


def test_single_gpu_pods_fill_whole_nodes_of_one_rack(cluster):
    cluster.add_nodes(build_racks({f"a/r{index}": 8 for index in range(4)}, cpu=64, gpus=8))
    cluster.api.create_many(build_pods("notebook", 40, gpus=1))
    pod_counts = cluster.wait_for_bound_pods("notebook", 40)
    assert list(pod_counts.values()) == [8] * 5
    assert len({*map(get_rack_name, pod_counts)}) == 1


def test_consecutive_indexes_of_a_job_cross_the_fewest_racks(cluster):
    cluster.add_nodes(build_racks({f"a/r{index}": 8 for index in range(4)}, gpus=8))
    cluster.api.create(build_indexed_job("train", 24, gpus=8, placement={"pack": "rack"}))
    assert count_transitions(map(get_rack_name, list_nodes_by_index(cluster, "train", 24))) == 2


def test_consecutive_indexes_share_nodes_and_racks_in_any_arrival_order(cluster):
    cluster.add_nodes(build_racks({"a/r1": 2, "a/r2": 2, "a/r3": 2}, gpus=8))
    placement = {"within": "zone", "pack": "rack", "group-by": "app", "group-size": 12, "index-label": "rank"}
    for index in random.Random(1).sample(range(12), 12):
        labels = {"app": "train", "rank": str(index)}
        cluster.schedule_pod(build_pod(f"train-{index}", gpus=4, labels=labels, placement=placement))
    node_names = list_nodes_by_index(cluster, "train", 12, "rank")
    assert count_transitions(node_names) == 5
    assert count_transitions(map(get_rack_name, node_names)) == 2


def test_each_segment_is_placed_in_one_rack(cluster):
    cluster.add_nodes(build_racks({"a/r1": 3, "a/r2": 3, "a/r3": 3, "a/r4": 3, "b/r1": 6, "b/r2": 5}, gpus=8))
    placement = {"within": "zone", "segment-size": 4, "segment-within": "rack"}
    cluster.api.create(build_indexed_job("train", 8, gpus=8, placement=placement))
    rack_names = [*map(get_rack_name, list_nodes_by_index(cluster, "train", 8))]
    assert sorted([rack_names[:4], rack_names[4:]]) == [["b-r1"] * 4, ["b-r2"] * 4]


@pytest.mark.parametrize(
    ("build_workload", "pod_count", "expected_message"),
    [
        (build_indexed_job, 6, "segment-size: 4 does not divide the group's size, 6"),
        (build_job, 4, "segment-size needs each pod's index"),
        (build_indexed_job, 8, "no zone has capacity for the pod's whole gang"),
    ],
    ids=["indivisible_size", "no_index", "one_segment_fits"],
)
def test_gang_whose_segments_cannot_be_placed_binds_no_pod(
    cluster, build_workload, pod_count, expected_message
):
    cluster.add_nodes(build_racks({"a/r1": 7, "a/r2": 3}))
    placement = {"within": "zone", "segment-size": 4, "segment-within": "rack"}
    cluster.api.create(build_workload("train", pod_count, 8, placement=placement))
    for pod in wait_until(lambda: len(pods := cluster.list_active_pods("train")) == pod_count and pods):
        cluster.wait_for_rejection(pod, expected_message)
    assert not cluster.count_pods_by_node("train")


def test_replacement_of_a_failed_member_gets_its_slot_before_a_pending_pod(cluster):
    cluster.add_nodes(build_racks({"a/r1": 3}))
    cluster.api.create(build_job("train", 3, 8, placement={"within": "rack"}))
    cluster.wait_for_bound_pods("train", 3)
    members = cluster.list_active_pods("train")
    for member in members:
        cluster.set_pod_phase(member, "Running")
    non_member = cluster.api.create(build_pod("non-member", 8))
    cluster.wait_for_rejection(non_member, "Insufficient cpu")
    cluster.set_pod_phase(members[0], "Failed")
    cluster.wait_for_rejection(non_member, RESERVED)
    cluster.wait_for_bound_pods("train", 3)


def test_gang_on_unreachable_nodes_moves_to_another_zone(cluster):
    cluster.add_nodes(build_racks({"a/r1": 4}))
    cluster.api.create(build_deployment("web", 3, 8, placement={"within": "zone"}))
    node_names = cluster.wait_for_bound_pods("web", 3)
    cluster.add_nodes(build_racks({"b/r1": 4}))
    taints = [
        {"key": "node.kubernetes.io/unreachable", "effect": effect} for effect in ("NoSchedule", "NoExecute")
    ]
    for node in map(build_node, node_names):
        status = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
        cluster.api.patch_status(node, status, STRATEGIC_MERGE_PATCH)
        cluster.api.patch(node, {"spec": {"taints": taints}})
    cluster.wait_for_usage_polls()
    for pod in cluster.list_active_pods("web"):
        # Without a kubelet to confirm it, an evicted pod stays terminating.
        cluster.api.delete(pod, grace_seconds=600)
        pod_counts = cluster.wait_for_bound_pods("web", 3)
    assert {*map(get_rack_name, pod_counts)} == {"b-r1"}


def test_pending_member_stays_in_its_gang_after_exclude_is_added(cluster):
    cluster.add_nodes(build_racks({"a/r1": 4}))
    deployment = cluster.api.create(build_deployment("web", 4, 8, placement={"within": "zone"}))
    cluster.wait_for_bound_pods("web", 4)
    cluster.add_nodes(build_racks({"b/r1": 6}))
    cluster.api.patch(deployment, {"spec": {"replicas": 5}})
    pod = wait_for_pending_pod(cluster, "web")
    cluster.wait_for_rejection(pod, "6 stowage: outside the zone of the pod's group")
    cluster.api.patch(pod, {"metadata": {"annotations": {"stowage.scheduler/exclude": "b-r1-0"}}})
    cluster.wait_for_rejection(pod, "5 stowage: outside the zone of the pod's group")
    cluster.api.create_many(build_pods("other", 6, 8))
    cluster.wait_for_bound_pods("other", 6)
    cluster.api.create(build_node("a-r1-4", zone="a", rack="r1"))
    assert cluster.wait_for_binding(pod) == "a-r1-4"


def test_uncreated_members_block_another_namespace_only_once(cluster):
    def build_member(index):
        placement = {"within": "cluster", "group-by": "app", "group-size": 2000}
        return build_pod(f"huge-{index}", "160m", "1Mi", labels={"app": "huge"}, placement=placement)

    cluster.ensure_namespace("tenant")
    cluster.add_nodes([build_node(f"n{index}", 16) for index in range(20)])
    cluster.schedule_pod(build_member(0))
    cluster.schedule_pod(build_pod("first", 4, namespace="tenant"))
    cluster.schedule_pod(build_member(1))
    second_pod = cluster.api.create(build_pod("second", 4, namespace="tenant"))
    [condition] = wait_until(lambda: cluster.api.get(second_pod)["status"].get("conditions"))
    assert condition["status"] == "True"
