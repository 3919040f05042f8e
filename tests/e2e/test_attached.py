"""Stowage attached to the default scheduler, by the steps in docs/attached.md."""

from collections.abc import Iterator

import pytest

from tests.e2e.kind_cluster import IMAGE, NODE_IMAGE, KindCluster, build_runnable_pod, is_ready
from tests.support.api import JsonObject
from tests.support.chart import run_command
from tests.support.processes import wait_until

MANIFEST_PATH = "/etc/kubernetes/manifests/stowage.yaml"


@pytest.fixture
def cluster(tmp_path) -> Iterator[KindCluster]:
    cluster = KindCluster("stowage-e2e-attached", tmp_path)
    try:
        config = "--config=deploy/attached/kind-config.yaml"
        cluster.run_tool("kind", "create", "cluster", "--name", cluster.name, "--image", NODE_IMAGE, config)
        cluster.run_tool("kind", "load", "docker-image", "--name", cluster.name, IMAGE)
        cluster.connect()
        yield cluster
    finally:
        cluster.delete()


def test_default_scheduler_uses_the_extender_and_continues_without_it(cluster: KindCluster) -> None:
    def create_pod(name: str, placement: dict[str, str]) -> JsonObject:
        tolerate_all = [{"operator": "Exists"}]
        return cluster.api.create(
            build_runnable_pod(name, placement, schedulerName="default-scheduler", tolerations=tolerate_all)
        )

    def list_extender_pods() -> list[JsonObject]:
        return cluster.api.list("v1", "Pod", "kube-system", labelSelector="app.kubernetes.io/name=stowage")

    cluster.run_tool("kubectl", "apply", "--filename=deploy/attached/rbac.yaml")
    install_command = f"sed 's|image: .*|image: {IMAGE}|' /etc/kubernetes/stowage/pod.yaml > {MANIFEST_PATH}"
    run_command("docker", "exec", cluster.control_plane_node, "sh", "-c", install_command)
    wait_until(lambda: any(map(is_ready, list_extender_pods())), 180, "the static pod to be ready")

    # The control-plane node has far higher requests, so the default score plugins would pick the worker.
    pod = create_pod("preferring", {"prefer": cluster.control_plane_node})
    assert cluster.wait_for_binding(pod) == cluster.control_plane_node
    assert cluster.get_report("explain", "preferring")["decision"]["chosen"] == cluster.control_plane_node
    exclude_all = {"exclude": f"{cluster.control_plane_node}, {cluster.name}-worker"}
    cluster.wait_for_rejection(create_pod("excluding", exclude_all))

    run_command("docker", "exec", cluster.control_plane_node, "rm", MANIFEST_PATH)
    wait_until(lambda: not list_extender_pods(), 90, "the static pod to be deleted")
    assert cluster.wait_for_binding(create_pod("best-effort", exclude_all))
