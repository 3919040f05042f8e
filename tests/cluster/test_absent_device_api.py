"""A cluster that doesn't serve resource.k8s.io/v1, like Kubernetes 1.33."""

import json

import pytest

from tests.support.commands import run_stowage_json
from tests.support.control_plane import ControlPlane
from tests.support.devices import (
    build_claim_template,
    build_device_class,
    build_slice,
    build_template_references,
)
from tests.support.integration_cluster import IntegrationCluster
from tests.support.objects import build_pod, build_racks
from tests.support.processes import wait_until
from tests.support.programs import KUBERNETES_VERSION

DISABLE_API = "--runtime-config=resource.k8s.io/v1=false"


class LegacyControlPlane(ControlPlane):
    def start_scheduler_with_config(self, config, args=()):
        return super().start_scheduler_with_config(
            config, ["--feature-gates=DynamicResourceAllocation=false"]
        )


@pytest.mark.skipif(KUBERNETES_VERSION == "1.33", reason="resource.k8s.io/v1 can't be enabled in 1.33")
def test_absent_api_is_no_failure_and_is_watched_once_it_appears(tmp_path):
    with LegacyControlPlane(tmp_path, [DISABLE_API]) as control_plane:
        cluster = IntegrationCluster(control_plane)
        with cluster.http:
            cluster.add_nodes(build_racks({"a/r1": 3}))
            manifest = tmp_path / "pod.json"
            manifest.write_text(json.dumps(build_pod("p")))
            assert run_stowage_json("rank", manifest, "--kubeconfig", control_plane.kubeconfig)["nodes"]
            assert cluster.get_metric("stowage_watch_up", kind="ResourceSlice") == 1
            for resource in ("deviceclasses", "resourceslices", "resourceclaims", "resourceclaimtemplates"):
                assert resource not in cluster.stowage.read_log()
                assert not cluster.get_metric(
                    "stowage_background_failures_total", task=f"watching {resource}"
                )

            control_plane._api_server.command.remove(DISABLE_API)
            control_plane.restart_api_server()
            cluster.api.create_many(
                [build_device_class(), build_slice("a-r1-2", 1), build_claim_template("gpu")]
            )
            manifest.write_text(json.dumps(build_pod("p", resourceClaims=build_template_references("gpu"))))

            def count_nodes_without_devices():
                nodes = run_stowage_json("rank", manifest, "--url", cluster.stowage.url)["nodes"]
                return sum("insufficient" in (node["reason"] or "") for node in nodes)

            wait_until(lambda: count_nodes_without_devices() == 2, 60, "Stowage to count the devices")
