import re
from pathlib import Path

import pytest
import yaml

from tests.support import control_plane, devices
from tests.support.objects import build_node, build_racks
from tests.support.programs import KUBERNETES_VERSION


def load_manifests(page_name):
    """Return the page's manifests by name."""
    page = (Path(__file__).parents[2] / f"docs/{page_name}.md").read_text()
    blocks = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    documents = [*yaml.safe_load_all(block) for block in blocks]
    return {document["metadata"]["name"]: document for document in documents if "kind" in document}


def list_nodes_by_index(cluster, app):
    pods = cluster.list_active_pods(app)
    pods.sort(key=lambda pod: int(pod["metadata"]["labels"]["batch.kubernetes.io/job-completion-index"]))
    return [pod["spec"]["nodeName"] for pod in pods]


@pytest.fixture
def claim_controller(cluster):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(control_plane, "CONTROLLERS", ("resourceclaim",))
        process = cluster.control_plane.start_controllers()
    yield
    cluster.reset()
    for kind in ("ResourceSlice", "DeviceClass", "ResourceClaimTemplate", "ResourceClaim"):
        cluster.api.delete_all(devices.API_VERSION, kind)
    process.stop()


@pytest.mark.parametrize("victim_nodes", [[], ["a-r1-0", "a-r2-0", "a-r2-1"]], ids=["idle", "preempting"])
def test_documented_gang_widened_to_a_zone_is_in_rank_order(cluster, victim_nodes):
    manifests = load_manifests("gpus")
    manifests["pretrain"]["spec"]["template"]["metadata"]["annotations"]["stowage.scheduler/within"] = "zone"
    cluster.add_nodes(build_racks({"a/r1": 2, "a/r2": 2}, gpus=8))
    cluster.create_bound_pods(victim_nodes, 1, gpus=8, terminationGracePeriodSeconds=0)
    cluster.ensure_object(manifests["training"])
    cluster.api.create(manifests["pretrain"])
    cluster.wait_for_bound_pods("pretrain", 4)
    racks = [name[:4] for name in list_nodes_by_index(cluster, "pretrain")]
    assert racks in (["a-r1", "a-r1", "a-r2", "a-r2"], ["a-r2", "a-r2", "a-r1", "a-r1"])


def test_documented_gang_preempts_only_in_its_rack(cluster):
    manifests = load_manifests("gpus")
    cluster.add_nodes(build_racks({"a/r1": 3, "a/r2": 4}, gpus=8))
    cluster.create_bound_pods(
        ["a-r1-0", "a-r2-0", "a-r2-1"], 1, gpus=8, labels={"app": "victim"}, terminationGracePeriodSeconds=0
    )
    cluster.ensure_object(manifests["training"])
    cluster.api.create(manifests["pretrain"])
    assert cluster.wait_for_bound_pods("pretrain", 4) == {f"a-r2-{index}": 1 for index in range(4)}
    assert cluster.count_pods_by_node("victim") == {"a-r1-0": 1}


def test_documented_segments_each_share_a_rack(cluster):
    cluster.add_nodes(build_racks({"a/r1": 3, "a/r2": 1, "b/r3": 3, "b/r4": 2}, gpus=8))
    cluster.api.create(load_manifests("gpus")["pipeline"])
    cluster.wait_for_bound_pods("pipeline", 4)
    racks = [name[:4] for name in list_nodes_by_index(cluster, "pipeline")]
    assert racks in (["b-r3", "b-r3", "b-r4", "b-r4"], ["b-r4", "b-r4", "b-r3", "b-r3"])


@pytest.mark.skipif(KUBERNETES_VERSION == "1.33", reason="resource.k8s.io/v1 requires 1.34")
@pytest.mark.usefixtures("claim_controller")
def test_documented_dra_gang_goes_to_the_rack_with_matching_devices(cluster):
    manifests, driver = load_manifests("gpus"), "gpu.nvidia.com"
    slices = [
        devices.build_slice(
            node_name, [devices.build_device(f"gpu-{index}", memory) for index in range(4)], driver=driver
        )
        for node_name, memory in (("a-r1-0", "24Gi"), ("a-r2-0", "80Gi"))
    ]
    cluster.api.create_many([devices.build_device_class(driver), *slices, manifests["large-gpu"]])
    cluster.add_nodes(build_racks({"a/r1": 1, "a/r2": 1}))
    cluster.api.create(manifests["finetune"])
    assert cluster.wait_for_bound_pods("finetune", 4) == {"a-r2-0": 4}


def test_manifests_in_locality_docs_are_scheduled_as_documented(cluster):
    manifests = load_manifests("locality").values()
    cluster.add_nodes(
        build_racks({"a/r1": 1, "a/r2": 2, "b/r3": 1}, gpus=4)
        + [build_node(f"data-{index}", zone="b") for index in (1, 2)]
    )
    cluster.create_bound_pods(["b-r3-0"], 1, labels={"app": "redis"})
    cluster.api.create_many(manifests)
    assert cluster.wait_for_bound_pods("train", 8) == {"a-r2-0": 4, "a-r2-1": 4}
    assert cluster.wait_for_bound_pods("api", 3) == {"b-r3-0": 1, "data-1": 1, "data-2": 1}
    assert cluster.wait_for_bound_pods("scan", 3) == {"data-1": 2, "data-2": 1}
