"""Accelerators, soft terms of groups, images and storage capacity, with the real kube-scheduler."""

import pytest

from tests.support.api import build_reference
from tests.support.objects import (
    GPU,
    HOSTNAME,
    RACK,
    build_deployment,
    build_job,
    build_node,
    build_pod,
    build_pods,
    build_preferred_node_affinity,
    build_racks,
)
from tests.support.processes import wait_until

SOFT_TAINT = {"key": "DeletionCandidateOfClusterAutoscaler", "effect": "PreferNoSchedule"}
CSI_DRIVER = "local.csi.example.com"


def add_cpu_and_accelerator_nodes(cluster, cpu_node_usage, resource=GPU):
    """Add six 16-core nodes that each use `cpu_node_usage` cores, and one idle node with 8 of `resource`."""
    cpu_names = [f"cpu-{index}" for index in range(6)]
    accelerator_node = build_node("accelerator", 64, "256Gi")
    accelerator_node["status"]["allocatable"][resource] = "8"
    cluster.add_nodes(
        [*(build_node(name, 16, "64Gi") for name in cpu_names), accelerator_node],
        cpu_usage=dict.fromkeys(cpu_names, cpu_node_usage) | {"accelerator": 0.1},
    )
    return cpu_names


@pytest.mark.parametrize(
    ("manifests", "resource"),
    [
        (build_pods("web", 14, 2), GPU),
        ([build_deployment("web", 14, 2)], "amd.com/gpu"),
        ([build_job("web", 14, 2)], "google.com/tpu"),
    ],
    ids=["bare_pods", "deployment", "job"],
)
def test_cpu_pods_leave_an_accelerator_node_free_for_a_later_pod(cluster, manifests, resource):
    add_cpu_and_accelerator_nodes(cluster, 5, resource)
    cluster.api.create_many(manifests)
    assert "accelerator" not in cluster.wait_for_bound_pods("web", 14)
    assert cluster.schedule_pod(build_pod("training", 44, limits={resource: "8"})) == "accelerator"


def test_cpu_pod_uses_an_accelerator_node_when_the_others_are_overloaded(cluster):
    add_cpu_and_accelerator_nodes(cluster, 14)
    assert cluster.schedule_pod(build_pod("web", 2)) == "accelerator"


def test_cpu_pod_uses_an_accelerator_node_when_the_others_are_full(cluster):
    cluster.create_bound_pods(add_cpu_and_accelerator_nodes(cluster, 1), 15)
    assert cluster.schedule_pod(build_pod("web", 2)) == "accelerator"


@pytest.mark.parametrize("placement", [{"pack": "rack"}, {"within": "rack"}], ids=["pack", "within"])
@pytest.mark.parametrize(
    ("taints", "pod_spec", "expected_rack"),
    [
        ([SOFT_TAINT], {}, "a-large"),
        ([SOFT_TAINT], {"tolerations": [{"operator": "Exists"}]}, "a-tight"),
        ([], {"affinity": build_preferred_node_affinity(RACK, "large")}, "a-large"),
    ],
    ids=["soft_taint", "tolerated_soft_taint", "preferred_node_affinity"],
)
def test_group_domain_follows_soft_terms_before_tightness(
    cluster, placement, taints, pod_spec, expected_rack
):
    cluster.add_nodes(build_racks({"a/tight": 3}, taints=taints) + build_racks({"a/large": 5}))
    cluster.api.create(build_job("batch", 3, 5, placement=placement, **pod_spec))
    assert {name.rsplit("-", 1)[0] for name in cluster.wait_for_bound_pods("batch", 3)} == {expected_rack}


@pytest.mark.parametrize(
    ("image_bytes", "cached_node_usage", "expected_node"),
    [(5 * 10**9, 4.2, "cached"), (5 * 10**9, 9, "a"), (20 * 10**6, 4.2, "a")],
    ids=["large_image_on_nearly_equal_node", "large_image_on_much_busier_node", "small_image"],
)
def test_large_image_decides_only_among_nearly_equal_nodes(
    cluster, image_bytes, cached_node_usage, expected_node
):
    cached_node = build_node("cached", 16, images={"docker.io/library/model:v1": image_bytes})
    cluster.add_nodes(
        [build_node("a", 16), build_node("b", 16), cached_node],
        cpu_usage={"a": 4, "b": 4.1, "cached": cached_node_usage},
    )
    assert cluster.schedule_pod(build_pod("server", image="model:v1")) == expected_node


@pytest.fixture(scope="module")
def storage_class_name(session_cluster):
    """Enable kube-scheduler's storage capacity scoring, and create a class that is subject to it."""
    driver = build_reference("storage.k8s.io/v1", "CSIDriver", CSI_DRIVER)
    storage_class = build_reference("storage.k8s.io/v1", "StorageClass", "capacity-tracked")
    api, scheduler = session_cluster.api, session_cluster.scheduler
    api.create(driver | {"spec": {"storageCapacity": True}})
    api.create(storage_class | {"provisioner": CSI_DRIVER, "volumeBindingMode": "WaitForFirstConsumer"})
    scheduler.command.append("--feature-gates=StorageCapacityScoring=true")
    scheduler.restart()
    yield storage_class["metadata"]["name"]
    scheduler.command.pop()
    scheduler.restart()
    api.delete(storage_class)
    api.delete(driver)


@pytest.fixture
def volume_claim(cluster, storage_class_name):
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": storage_class_name,
        "resources": {"requests": {"storage": "50Gi"}},
    }
    claim = cluster.api.create(build_reference("v1", "PersistentVolumeClaim", "data") | {"spec": spec})
    yield claim
    # No controller runs that would remove the protection finalizer.
    cluster.api.patch(claim, {"metadata": {"finalizers": None}})
    cluster.api.delete(claim)
    cluster.api.delete_all("storage.k8s.io/v1", "CSIStorageCapacity")


@pytest.mark.parametrize(
    ("idle_node_capacity", "busy_node_usage", "expected_node"),
    [("60Gi", 4, "busy"), ("1Ti", 4, "idle"), ("60Gi", 7.5, "idle")],
    ids=["more_capacity_outweighs_load", "load_decides_at_equal_capacity", "overload_outweighs_capacity"],
)
def test_storage_capacity_is_scored_for_an_unbound_claim(
    cluster, volume_claim, storage_class_name, idle_node_capacity, busy_node_usage, expected_node
):
    cluster.api.create_many(
        build_reference("storage.k8s.io/v1", "CSIStorageCapacity", name)
        | {
            "storageClassName": storage_class_name,
            "nodeTopology": {"matchLabels": {HOSTNAME: name}},
            "capacity": capacity,
        }
        for name, capacity in (("idle", idle_node_capacity), ("busy", "1Ti"))
    )
    cluster.add_nodes(
        [build_node("idle"), build_node("busy")], cpu_usage={"idle": 1, "busy": busy_node_usage}
    )
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    cluster.api.create(build_pod("database", volumes=volumes))

    # No provisioner runs, so the pod is never bound. The claim records kube-scheduler's choice.
    def find_selected_node():
        annotations = cluster.api.get(volume_claim)["metadata"].get("annotations", {})
        return annotations.get("volume.kubernetes.io/selected-node")

    assert wait_until(find_selected_node, 30, "a node to be selected for the claim") == expected_node
