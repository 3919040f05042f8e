"""Pods with DRA devices, with the real kube-scheduler and the ResourceClaim controller."""

import json
import subprocess

import pytest

from tests.support import control_plane as control_plane_module
from tests.support.commands import run_stowage, run_stowage_json
from tests.support.control_plane import CONTROLLERS, ControlPlane
from tests.support.device_selectors import DEVICE, RESULTS_BY_SELECTOR
from tests.support.devices import (
    API_VERSION,
    DRIVER,
    NIC_DRIVER,
    build_claim,
    build_claim_references,
    build_claim_template,
    build_device,
    build_device_class,
    build_request,
    build_slice,
    build_template_references,
)
from tests.support.integration_cluster import IntegrationCluster
from tests.support.objects import GPU, build_job, build_pod, build_racks
from tests.support.processes import wait_until
from tests.support.programs import KUBERNETES_VERSION, get_program_path

pytestmark = pytest.mark.skipif(KUBERNETES_VERSION == "1.33", reason="resource.k8s.io/v1 requires 1.34")

FEATURE_GATES = "--feature-gates=DRAExtendedResource=true,DRAPartitionableDevices=true"
WITHIN_RACK = {"within": "rack"}
LARGE_RACK = {f"a-large-{index}": 1 for index in range(4)}


class DeviceControlPlane(ControlPlane):
    def start_scheduler_with_config(self, config, args=()):
        return super().start_scheduler_with_config(config, [*args, FEATURE_GATES])


@pytest.fixture(scope="module")
def device_cluster(tmp_path_factory):
    with DeviceControlPlane(tmp_path_factory.mktemp("devices"), [FEATURE_GATES]) as control_plane:
        cluster = IntegrationCluster(control_plane)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(control_plane_module, "CONTROLLERS", (*CONTROLLERS, "resourceclaim"))
            control_plane.start_controllers()
        cluster.api.create_many(
            [build_device_class(extendedResourceName=GPU), build_device_class(NIC_DRIVER)]
        )
        with cluster.http:
            yield cluster


@pytest.fixture
def cluster(device_cluster):
    device_cluster.reset()
    api = device_cluster.api
    for kind in ("ResourceSlice", "ResourceClaimTemplate", "ResourceClaim"):
        api.delete_all(API_VERSION, kind)
    wait_until(lambda: not api.list(API_VERSION, "ResourceClaim"), 30, "all claims to be deleted")
    log_offset = len(device_cluster.stowage.read_log())
    yield device_cluster
    assert "Traceback" not in device_cluster.stowage.read_log()[log_offset:]


def add_racks(cluster, node_counts, devices=1, objects=()):
    """Create the nodes last, because `add_nodes` waits for the watches."""
    nodes = build_racks(node_counts)
    slices = [build_slice(node["metadata"]["name"], devices) for node in nodes]
    cluster.api.create_many([*slices, *(objects or [build_claim_template("gpu")])])
    cluster.add_nodes(nodes)


def build_gang(name, pod_count, template="gpu"):
    claims = build_template_references(template)
    return build_job(name, pod_count, placement=WITHIN_RACK, resourceClaims=claims)


def wait_for_first_pod(cluster, app):
    return wait_until(lambda: cluster.list_active_pods(app), 30, f"a pod of {app}")[0]


@pytest.mark.parametrize(
    "options",
    [{"resourceClaims": build_template_references("gpu")}, {"gpus": 1}],
    ids=["template", "extended resource"],
)
def test_gang_goes_to_the_rack_that_has_enough_devices(cluster, options):
    add_racks(cluster, {"a/small": 2, "a/large": 4})
    cluster.api.create(build_job("train", 4, placement=WITHIN_RACK, **options))
    assert cluster.wait_for_bound_pods("train", 4) == LARGE_RACK
    assert (
        sum("allocation" in claim["status"] for claim in cluster.api.list(API_VERSION, "ResourceClaim")) == 4
    )


def test_burst_of_gangs_never_shares_devices_and_the_last_starts_when_they_are_freed(cluster):
    add_racks(cluster, {"a/r1": 2, "a/r2": 2}, devices=3)
    gangs = {name: build_gang(name, 4) for name in ("first", "second", "third")}
    cluster.api.create_many(gangs.values())

    def find_started_gangs():
        names = [name for name in gangs if cluster.count_pods_by_node(name).total() == 4]
        return len(names) == 2 and names

    started = wait_until(find_started_gangs, 40, "two gangs to start")
    (waiting,) = gangs.keys() - started
    cluster.wait_for_rejection(wait_for_first_pod(cluster, waiting))
    assert not cluster.count_pods_by_node(waiting)
    freed_nodes = cluster.count_pods_by_node(started[0])
    cluster.api.delete(gangs[started[0]])
    assert cluster.wait_for_bound_pods(waiting, 4).keys() == freed_nodes.keys()


def test_gang_goes_to_the_rack_where_its_constraint_can_be_met(cluster):
    def build_numa_devices(*numa_nodes):
        return [
            build_device(f"d{index}", **{"example.com/numa": numa}) for index, numa in enumerate(numa_nodes)
        ]

    template = build_claim_template(
        "gpu",
        build_request(),
        build_request(class_name=NIC_DRIVER),
        constraints=[{"matchAttribute": "example.com/numa"}],
    )
    nics = [
        build_slice("a-small-0", build_numa_devices(0, 0), driver=NIC_DRIVER),
        *(build_slice(f"a-large-{index}", build_numa_devices(1), driver=NIC_DRIVER) for index in range(2)),
    ]
    add_racks(cluster, {"a/small": 1, "a/large": 2}, build_numa_devices(0, 1), [template, *nics])
    cluster.api.create(build_gang("train", 2))
    assert cluster.wait_for_bound_pods("train", 2) == {"a-large-0": 1, "a-large-1": 1}


def test_gang_waits_for_partitionable_devices_while_a_single_pod_is_scheduled(cluster):
    counters = {"memory": {"value": "40Gi"}}
    fields = {"consumesCounters": [{"counterSet": "gpu", "counters": counters}]}
    partitions = build_slice("a-r1-0", [build_device(f"part-{index}", fields=fields) for index in range(2)])
    partitions["spec"]["sharedCounters"] = [{"name": "gpu", "counters": counters}]
    cluster.api.create_many([partitions, build_claim_template("gpu")])
    cluster.add_nodes(build_racks({"a/r1": 1}))
    cluster.api.create(build_gang("train", 2))
    pod = wait_for_first_pod(cluster, "train")
    cluster.wait_for_rejection(pod)
    kubeconfig = cluster.control_plane.kubeconfig
    report = run_stowage(
        "explain", pod["metadata"]["name"], "--kubeconfig", kubeconfig, "--url", cluster.stowage.url
    )
    assert "partitionable" in report.stdout
    assert cluster.schedule_pod(build_pod("single", resourceClaims=build_template_references("gpu")))
    assert not cluster.count_pods_by_node("train")


def test_gang_follows_the_shared_claim_that_is_already_allocated(cluster):
    add_racks(cluster, {"a/r1": 2, "a/r2": 2}, objects=[build_claim("shared")])
    claims = build_claim_references("shared")
    cluster.schedule_pod(
        build_pod("owner", resourceClaims=claims, nodeSelector={"kubernetes.io/hostname": "a-r2-1"})
    )
    cluster.api.create(build_job("train", 3, placement=WITHIN_RACK, resourceClaims=claims))
    assert cluster.wait_for_bound_pods("train", 3) == {"a-r2-1": 3}


def test_rank_counts_devices_live_and_from_a_snapshot(cluster, tmp_path):
    add_racks(cluster, {"a/small": 2, "a/large": 4})
    claims = build_template_references("gpu")
    cluster.schedule_pod(
        build_pod("busy", resourceClaims=claims, nodeSelector={"kubernetes.io/hostname": "a-large-0"})
    )
    (manifest := tmp_path / "job.json").write_text(json.dumps(build_gang("train", 3)))
    kubeconfig = cluster.control_plane.kubeconfig
    kinds = "nodes,pods,deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates"
    command = [get_program_path("kubectl"), f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path}"]
    (snapshot := tmp_path / "cluster.json").write_bytes(
        subprocess.check_output([*command, "get", kinds, "-Ao", "json"])
    )
    for source in (["--url", cluster.stowage.url], ["--kubeconfig", kubeconfig], ["--snapshot", snapshot]):
        nodes = {node["name"]: node for node in run_stowage_json("rank", manifest, *source)["nodes"]}
        assert f"insufficient {DRIVER} devices" in nodes["a-large-0"]["reason"]
        assert {name for name, node in nodes.items() if node["verdict"] == "chosen"} == {"a-large-1"}


def test_kube_scheduler_agrees_with_the_expected_selector_results(cluster):
    """Each claim's selector is negated if it should be false, so every pod must be bound."""
    devices = [DEVICE | {"name": f"device-{index}"} for index in range(len(RESULTS_BY_SELECTOR))]
    requests = [
        build_request(1, text if expected else f"!({text})") for text, expected in RESULTS_BY_SELECTOR.items()
    ]
    claims = [build_claim(f"claim-{index}", request) for index, request in enumerate(requests)]
    add_racks(cluster, {"a/r1": 1}, devices, claims)
    cluster.api.create_many(
        build_pod(
            f"p{index}", 0, labels={"app": "p"}, resourceClaims=build_claim_references(f"claim-{index}")
        )
        for index in range(len(claims))
    )
    cluster.wait_for_bound_pods("p", len(claims))
