"""`stowage rank` on the output of Helm and kubectl, against a real control plane and extender."""

import re
import shlex
import socket
import subprocess
from urllib.parse import urlsplit

import pytest
import yaml

from extender.files.manifest import read_manifest
from extender.files.snapshot import SAVE_COMMAND
from tests.support.commands import run_stowage_json
from tests.support.objects import build_deployment, build_job, build_pod, build_pod_template, build_racks
from tests.support.operator_workloads import build_job_set, build_object
from tests.support.processes import wait_until
from tests.support.programs import ROOT, get_program_path


@pytest.fixture
def cluster(cluster):
    cluster.add_nodes(build_racks({"a/r1": 2, "a/r2": 1}), cpu_usage={"a-r1-0": 3, "a-r1-1": 2, "a-r2-0": 1})
    return cluster


def run_program(name, *args):
    return subprocess.run([get_program_path(name), *args], check=True, capture_output=True, text=True).stdout


def summarize_reports(output):
    return [(report["kind"], report["name"], report["chosen"]) for report in output["templates"]]


def test_helm_output_is_ranked_over_one_connection(cluster, tmp_path, monkeypatch):
    run_program("helm", "create", tmp_path / "shop")
    (path := tmp_path / "shop.yaml").write_text(run_program("helm", "template", "shop", tmp_path / "shop"))
    ports, connect = [], socket.socket.connect

    def record_connection(client_socket, address):
        ports.append(address[1])
        connect(client_socket, address)

    monkeypatch.setattr(socket.socket, "connect", record_connection)
    assert summarize_reports(run_stowage_json("rank", path, "--url", cluster.stowage.url)) == [
        ("Deployment", "shop", "a-r2-0"),
        ("Pod", "shop-test-connection", "a-r2-0"),
    ]
    assert ports == [urlsplit(cluster.stowage.url).port]


def test_kustomize_output_has_the_same_ranking_from_the_extender_and_the_api_server(cluster, tmp_path):
    placement = {"within": "rack", "group-by": "jobset.sigs.k8s.io/jobset-uid", "group-size": 3}
    driver, worker = (build_pod_template(cpu, placement=placement) for cpu in ("100m", 4.5))
    resources = [build_deployment("web", 2), build_job_set("train", driver, worker)]
    (tmp_path / "resources.yaml").write_text(yaml.safe_dump_all(resources))
    (tmp_path / "kustomization.yaml").write_text("namePrefix: prod-\nresources: [resources.yaml]\n")
    (path := tmp_path / "output.yaml").write_text(run_program("kubectl", "kustomize", tmp_path))
    for source in (["--url", cluster.stowage.url], ["--kubeconfig", cluster.control_plane.kubeconfig]):
        assert summarize_reports(run_stowage_json("rank", path, *source)) == [
            ("Deployment", "prod-web", "a-r2-0"),
            ("JobSet", "prod-train", "a-r1-1"),
            ("JobSet", "prod-train", "a-r1-1"),
        ]


@pytest.mark.parametrize("workload", [build_job("w", 1), build_deployment("w", 1, kind="StatefulSet")])
def test_ranked_pod_has_the_label_keys_and_owner_of_a_real_pod(cluster, tmp_path, workload):
    (path := tmp_path / "workload.yaml").write_text(yaml.safe_dump(workload))
    ranked = read_manifest(path, None).pods[0].pod.metadata
    cluster.api.create(workload)
    real = wait_until(lambda: cluster.api.list("v1", "Pod", "default"), 30, "a pod")[0]["metadata"]
    assert ranked.labels.keys() == real["labels"].keys()
    owner = ranked.owner_references[0]
    assert {"kind": owner.kind, "name": owner.name}.items() <= real["ownerReferences"][0].items()


def test_documented_snapshot_command_saves_services_and_replication_controllers(cluster, tmp_path):
    assert re.search(f"^{re.escape(SAVE_COMMAND)} >", (ROOT / "docs/commands.md").read_text(), re.MULTILINE)
    cluster.api.create(build_object("v1", "Service", "web", selector={"app": "web"}, clusterIP="None"))
    cluster.api.create(build_pod("web", labels={"app": "web"}, nodeName="a-r2-0"))
    template = build_pod_template(labels={"app": "old"}, scheduler="none")
    owner = cluster.api.create(
        build_object("v1", "ReplicationController", "old", replicas=2, template=template)
    )
    cluster.api.create(
        build_pod("old", owner=owner, labels={"app": "old"}, placement={"pack": "rack"}, scheduler="none")
    )
    options = ["--kubeconfig", cluster.control_plane.kubeconfig, "--cache-dir", tmp_path / "cache"]
    (snapshot := tmp_path / "cluster.json").write_text(run_program(*shlex.split(SAVE_COMMAND), *options))
    (path := tmp_path / "pod.yaml").write_text(yaml.safe_dump(build_pod("new", labels={"app": "web"})))
    nodes = run_stowage_json("rank", path, "--snapshot", snapshot)["nodes"]
    assert [node["name"] for node in nodes if "more replicas" in node["reason"]] == ["a-r2-0"]
    assert [group["size"] for group in run_stowage_json("groups", "--snapshot", snapshot)["groups"]] == [2]
