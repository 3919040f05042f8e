"""`pack` and `within` on pod groups, with the real kube-scheduler and workload controllers."""

import pytest

from tests.support.api import build_reference
from tests.support.objects import (
    HOSTNAME,
    build_deployment,
    build_job,
    build_node,
    build_pod,
    build_priority_class,
    build_racks,
    build_soft_spread_constraint,
)
from tests.support.processes import wait_until

WITHIN_RACK = {"within": "rack"}


def get_rack_names(node_names):
    return {name.rsplit("-", 1)[0] for name in node_names}


def build_members(app, indexes, *args, size, placement=WITHIN_RACK, label="app", **options):
    placement = {**placement, "group-by": label, "group-size": size}
    labels = {"app": app, label: options.pop("group", app)}
    return [
        build_pod(f"{app}-{index}", *args, labels=labels, placement=placement, **options) for index in indexes
    ]


def assert_gang_rejected(cluster, app, pod_count):
    pods = wait_until(lambda: len(active_pods := cluster.list_active_pods(app)) == pod_count and active_pods)
    for pod in pods:
        assert cluster.wait_for_rejection(pod, "for the pod's whole gang")
    assert not cluster.count_pods_by_node(app)


@pytest.mark.parametrize("has_samples", [True, False], ids=["with_samples", "without_samples"])
def test_large_pods_are_packed_into_the_only_free_rack(cluster, has_samples):
    nodes = build_racks({"a/r1": 2, "a/r2": 2, "a/r3": 2})
    node_names = [node["metadata"]["name"] for node in nodes]
    cpu_usage = {name: 2 * ("r2" in name) for name in node_names}
    cluster.add_nodes(nodes, cpu_usage if has_samples else None)
    cluster.create_bound_pods(["a-r1-0", "a-r3-0"], 8)
    cluster.api.create(build_job("train", 2, "7600m", placement={"pack": "rack"}))
    assert cluster.wait_for_bound_pods("train", 2) == {"a-r2-0": 1, "a-r2-1": 1}


def test_one_of_two_interleaved_gangs_is_bound_and_the_other_stays_pending(cluster):
    cluster.add_nodes(build_racks({"a/r1": 6, "a/r2": 3}))
    for pair in zip(
        build_members("one", range(4), 8, size=4), build_members("two", range(4), 8, size=4), strict=True
    ):
        for pod in pair:
            cluster.api.create(pod)
    wait_until(
        lambda: 4 in (cluster.count_pods_by_node("one").total(), cluster.count_pods_by_node("two").total())
    )
    bound_app, pending_app = ("one", "two") if cluster.count_pods_by_node("one") else ("two", "one")
    assert get_rack_names(cluster.count_pods_by_node(bound_app)) == {"a-r1"}
    assert_gang_rejected(cluster, pending_app, 4)
    for pod in cluster.list_active_pods(bound_app):
        cluster.set_pod_phase(pod, "Succeeded")
    assert get_rack_names(cluster.wait_for_bound_pods(pending_app, 4)) == {"a-r1"}


def test_job_is_placed_in_the_only_eligible_rack_with_enough_gpus(cluster):
    pool, taint = {"pool": "gpu"}, {"key": "reserved", "effect": "NoSchedule"}
    cluster.add_nodes(
        build_racks({"a/small": 1}, gpus=4, labels=pool)
        + build_racks({"a/tainted": 2}, gpus=4, labels=pool, taints=[taint])
        + build_racks({"a/unselected": 2}, gpus=4)
        + build_racks({"a/used": 2, "b/free": 3}, gpus=4, labels=pool)
    )
    cluster.create_bound_pods(["a-used-0"], 1, gpus=1)
    cluster.api.create(build_job("train", 8, gpus=1, placement=WITHIN_RACK, nodeSelector=pool))
    assert get_rack_names(cluster.wait_for_bound_pods("train", 8)) == {"b-free"}


def test_deleting_a_gang_releases_its_reservation(cluster):
    cluster.add_nodes(build_racks({"a/r1": 4}))
    bound_members = cluster.api.create_many(build_members("gang", range(2), 8, size=4))
    cluster.wait_for_bound_pods("gang", 2)
    non_member = cluster.api.create(build_pod("non-member", 8))
    assert "reserved for another group" in cluster.wait_for_rejection(non_member)
    for pod in bound_members:
        cluster.api.delete(pod)
    assert cluster.wait_for_binding(non_member)
    wait_until(lambda: cluster.get_metric("stowage_holds") == 0, 5, "the reservation to be released")


@pytest.mark.parametrize(
    ("label", "placement", "launcher_is_member"),
    [
        ("leaderworkerset.sigs.k8s.io/group-key", WITHIN_RACK, True),
        ("jobset.sigs.k8s.io/jobset-uid", {"pack": "rack"}, True),
        ("training.kubeflow.org/job-name", WITHIN_RACK, False),
        ("ray.io/cluster", {"pack": "rack"}, False),
        ("spark-app-selector", {"pack": "rack", "within": "zone"}, True),
    ],
)
def test_workers_share_a_rack_when_a_small_launcher_is_scheduled_first(
    cluster, label, placement, launcher_is_member
):
    cluster.add_nodes(build_racks({"a/r1": 2, "a/r2": 6, "a/r3": 8}))
    group = {"size": 8 + launcher_is_member, "placement": placement, "label": label, "group": "run"}
    [launcher] = build_members("launcher", [0], "200m", **group)
    if not launcher_is_member:
        launcher["metadata"]["annotations"] = {}
    cluster.schedule_pod(launcher)
    cluster.api.create_many(build_members("worker", range(8), 7, owner=cluster.api.get(launcher), **group))
    assert get_rack_names(cluster.wait_for_bound_pods("worker", 8)) == {"a-r3"}


def test_within_cluster_binds_all_of_one_gang_and_none_of_the_other(cluster):
    cluster.add_nodes([build_node(f"n{index}") for index in range(12)])
    cluster.api.create_many(
        [build_job(name, 8, 8, placement={"within": "cluster"}) for name in ("one", "two")]
    )
    wait_until(
        lambda: 8 in (cluster.count_pods_by_node("one").total(), cluster.count_pods_by_node("two").total())
    )
    assert_gang_rejected(cluster, "two" if cluster.count_pods_by_node("one") else "one", 8)


def test_pending_pod_is_scheduled_after_within_is_removed(cluster):
    cluster.add_nodes(build_racks({"a/r1": 1, "a/r2": 1}))
    first_pod, second_pod = cluster.api.create_many(build_members("pair", range(2), 8, size=2))
    assert_gang_rejected(cluster, "pair", 2)
    cluster.api.patch(first_pod, {"metadata": {"annotations": {"stowage.scheduler/within": None}}})
    assert cluster.wait_for_binding(first_pod)
    # If the first pod were still a member, the second would now be restricted to its rack.
    cluster.api.patch(second_pod, {"metadata": {"annotations": {"stowage.scheduler/group-size": "1"}}})
    assert len(get_rack_names(cluster.wait_for_bound_pods("pair", 2))) == 2


def test_gang_domain_and_reservation_survive_a_restart(cluster):
    cluster.add_nodes(build_racks({"a/r1": 4}))
    cluster.api.create_many(build_members("train", range(2), 8, size=4))
    cluster.wait_for_bound_pods("train", 2)
    wait_until(
        lambda: any(
            "rack /a/r1" in condition.get("message", "")
            for member in cluster.list_active_pods("train")
            for condition in member["status"]["conditions"]
        )
    )
    cluster.stowage.restart()
    non_member = cluster.api.create(build_pod("non-member", 8))
    assert cluster.wait_for_rejection(non_member, "reserved for another group")
    cluster.api.create_many(build_members("train", range(2, 4), 8, size=4))
    assert get_rack_names(cluster.wait_for_bound_pods("train", 4)) == {"a-r1"}


def test_gang_preempts_one_pod_and_its_reservation_blocks_the_replacement(cluster):
    def list_terminating_pods():
        return [pod for pod in cluster.api.list("v1", "Pod") if "deletionTimestamp" in pod["metadata"]]

    cluster.ensure_object(build_priority_class("high", 1000))
    cluster.add_nodes(build_racks({"a/r1": 7}))
    cluster.api.create(build_deployment("low", 4, 8, terminationGracePeriodSeconds=30))
    cluster.wait_for_bound_pods("low", 4)
    cluster.api.create(build_job("train", 4, 8, placement=WITHIN_RACK, priorityClassName="high"))
    wait_until(list_terminating_pods)
    [replacement] = wait_until(
        lambda: [pod for pod in cluster.list_active_pods("low") if "nodeName" not in pod["spec"]]
    )
    assert "reserved for another group" in cluster.wait_for_rejection(replacement)
    for pod in cluster.list_active_pods("train"):
        cluster.wait_for_rejection(pod)
    [victim] = list_terminating_pods()
    cluster.api.delete(victim)
    cluster.wait_for_bound_pods("train", 4)
    assert list_terminating_pods() == []


def test_statefulset_gang_is_scheduled_onto_its_local_volumes(cluster):
    cluster.add_nodes(build_racks({"a/r1": 3}))
    storage_spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    claim_spec = storage_spec | {"resources": {"requests": {"storage": "1Gi"}}}
    for index in range(3):
        host_term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [f"a-r1-{index}"]}]}
        local_spec = {
            "local": {"path": "/data"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [host_term]}},
        }
        volume = build_reference("v1", "PersistentVolume", f"disk-{index}")
        cluster.api.create(volume | {"spec": storage_spec | local_spec | {"capacity": {"storage": "1Gi"}}})
        bound_claim = build_reference("v1", "PersistentVolumeClaim", f"data-db-{index}", "default")
        bound_claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        cluster.api.create(bound_claim | {"spec": claim_spec | {"volumeName": f"disk-{index}"}})
    statefulset = build_deployment("db", 3, 4, kind="StatefulSet", placement=WITHIN_RACK)
    statefulset["spec"]["podManagementPolicy"] = "Parallel"
    statefulset["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim_spec}]
    cluster.api.create(statefulset)
    assert len(cluster.wait_for_bound_pods("db", 3)) == 3


def test_required_host_spread_selects_a_rack_with_one_node_per_pod(cluster):
    cluster.add_nodes(build_racks({"a/r1": 2, "a/r2": 6}))
    spread = build_soft_spread_constraint("web", HOSTNAME) | {"whenUnsatisfiable": "DoNotSchedule"}
    cluster.api.create(
        build_deployment("web", 4, 1, placement=WITHIN_RACK, topologySpreadConstraints=[spread])
    )
    assert get_rack_names(cluster.wait_for_bound_pods("web", 4)) == {"a-r2"}
