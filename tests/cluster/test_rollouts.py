"""Rollouts of annotated workloads, with the real kube-scheduler and workload controllers."""

import pytest

from tests.support.objects import build_deployment, build_racks
from tests.support.processes import wait_until

WITHIN_RACK = {"within": "rack"}
ONE_AT_A_TIME = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}


def create_workload(cluster, replicas, *args, **options):
    workload = cluster.api.create(build_deployment("web", replicas, *args, **options))
    wait_for_rollout(cluster, replicas)
    return workload


def roll_out_revision(cluster, workload, replicas, *args, **options):
    updated = build_deployment("web", replicas, *args, labels={"revision": "2"}, **options)
    cluster.api.patch(workload, {"spec": {"template": updated["spec"]["template"]}})
    wait_for_rollout(cluster, replicas, "2")


def wait_for_rollout(cluster, replicas, revision=None):
    """Mark bound pods as Running, as a kubelet would, until exactly `replicas` pods of `revision` run."""

    def advance_rollout():
        pods = cluster.list_active_pods("web")
        for pod in pods:
            if pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                cluster.set_pod_phase(pod, "Running")
        running_labels = [pod["metadata"]["labels"] for pod in pods if pod["status"]["phase"] == "Running"]
        return len(pods) == replicas == sum(labels.get("revision") == revision for labels in running_labels)

    wait_until(advance_rollout, 90, "the rollout to complete")


def get_rack_names(cluster):
    return {name.rsplit("-", 1)[0] for name in cluster.count_pods_by_node("web")}


@pytest.mark.parametrize("initial_placement", [WITHIN_RACK, None], ids=["already_within", "newly_annotated"])
def test_rollout_completes_in_one_rack(cluster, initial_placement):
    cluster.add_nodes(build_racks({"a/r1": 4, "a/r2": 3}, cpu=4))
    workload = create_workload(cluster, 12, 1, placement=initial_placement, strategy=ONE_AT_A_TIME)
    roll_out_revision(cluster, workload, 12, 1, placement=WITHIN_RACK)
    assert get_rack_names(cluster) == {"a-r1"}


def test_location_counts_are_preserved_by_a_rollout(cluster):
    cluster.add_nodes(build_racks({"a/r1": 3, "b/r2": 3}))
    placement = {"prefer": "b-r2-1*2, b-r2-2*1"}
    roll_out_revision(cluster, create_workload(cluster, 3, placement=placement), 3, placement=placement)
    assert cluster.count_pods_by_node("web") == {"b-r2-1": 2, "b-r2-2": 1}


def test_narrowing_within_from_zone_to_rack_ends_in_one_rack(cluster):
    cluster.add_nodes(build_racks({"a/r1": 1}))
    strategy = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": "50%"}}
    workload = create_workload(cluster, 5, 1, placement={"within": "zone"}, strategy=strategy)
    cluster.add_nodes(build_racks({"a/r2": 4}))
    cluster.api.patch(workload, {"spec": {"replicas": 9}})
    wait_for_rollout(cluster, 9)
    roll_out_revision(cluster, workload, 9, 1, placement=WITHIN_RACK)
    assert len(get_rack_names(cluster)) == 1


def test_packed_deployment_moves_to_its_new_preferred_rack(cluster):
    cluster.add_nodes(build_racks({"a/r1": 4, "a/r2": 4}))
    workload = create_workload(cluster, 4, placement={"pack": "rack", "prefer": "rack=r1"})
    roll_out_revision(cluster, workload, 4, placement={"pack": "rack", "prefer": "rack=r2"})
    assert get_rack_names(cluster) == {"a-r2"}


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_rollout_to_another_node_pool_moves_the_gang(cluster, kind):
    cluster.add_nodes(
        build_racks({"a/r1": 4}, labels={"pool": "old"}) + build_racks({"a/r2": 4}, labels={"pool": "new"})
    )
    workload = create_workload(cluster, 4, kind=kind, placement=WITHIN_RACK, nodeSelector={"pool": "old"})
    roll_out_revision(cluster, workload, 4, placement=WITHIN_RACK, nodeSelector={"pool": "new"})
    assert get_rack_names(cluster) == {"a-r2"}


def test_within_can_be_added_to_a_statefulset_that_fills_its_rack(cluster):
    cluster.add_nodes(build_racks({"a/r1": 3}))
    roll_out_revision(
        cluster, create_workload(cluster, 3, 5, kind="StatefulSet"), 3, 5, placement=WITHIN_RACK
    )
    assert len(cluster.count_pods_by_node("web")) == 3


def test_unschedulable_revision_does_not_block_the_next_revision(cluster):
    cluster.add_nodes(build_racks({"a/r1": 4, "a/r2": 4}))
    workload = cluster.api.create(build_deployment("web", 4, 100, placement=WITHIN_RACK))
    wait_until(lambda: len(cluster.list_active_pods("web")) == 4)
    roll_out_revision(cluster, workload, 4, "100m", placement=WITHIN_RACK)
    assert len(get_rack_names(cluster)) == 1
