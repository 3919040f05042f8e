"""Upgrades of the chart, with the real Deployment controller. No pod becomes ready, so no rollout ends."""

import pytest
import yaml

from tests.support import chart
from tests.support.api import build_reference
from tests.support.chart_release import (
    build_namespace,
    install_chart,
    is_allowed,
    read_mounted_files,
    start_replica,
    uninstall_chart,
    wait_for_binding,
)
from tests.support.control_plane import ControlPlane
from tests.support.objects import build_node, build_pod
from tests.support.processes import wait_until

VALID_VALUES = {
    "settings": {"load": {"decay": "5m"}},
    "slurmTopology": "SwitchName=s1 Nodes=n1\nSwitchName=s2 Nodes=n2\n",
}
# Helm accepts these. Each changes or removes something that the old replicas depend on.
INVALID_VALUES = {
    "settings": {"load": {"source": "kubelet"}},
    "slurmTopology": "SwitchName=s1 Nodes=n[2-\n",
    "schedulerName": "renamed",
    "scheduler": {"qps": 1, "featureGates": {"NoSuchGate": True}},
    "priorityClassName": "system-cluster-critical",
}
RELEASE_KINDS = [
    *[("v1", kind) for kind in ("ConfigMap", "Pod", "ServiceAccount")],
    *[("apps/v1", kind) for kind in ("Deployment", "ReplicaSet")],
    *[("rbac.authorization.k8s.io/v1", kind) for kind in ("ClusterRole", "ClusterRoleBinding", "Role")],
    ("coordination.k8s.io/v1", "Lease"),
    ("scheduling.k8s.io/v1", "PriorityClass"),
]


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("chart-upgrade")) as control_plane:
        control_plane.install_metrics_api()
        control_plane.api.create_many([build_namespace("stowage", {}), build_node("n1"), build_node("n2")])
        control_plane.start_controllers()
        yield control_plane


@pytest.fixture(autouse=True)
def _assert_uninstall_deletes_every_object(control_plane):
    yield
    uninstall_chart(control_plane)

    def list_release_objects():
        selector = "app.kubernetes.io/name=stowage"
        return [
            obj for kind in RELEASE_KINDS for obj in control_plane.api.list(*kind, labelSelector=selector)
        ]

    wait_until(lambda: not list_release_objects(), 30, "every object of the release to be deleted")


def write_config_map_chart(directory):
    """Write a chart that mounts the files of VALID_VALUES from a ConfigMap, as earlier charts did."""
    objects = chart.render_chart(VALID_VALUES)
    template = chart.get_pod_template(objects)
    data = {
        path.rpartition("/")[2]: text.replace("/etc/slurm/", "/etc/stowage/")
        for path, text in chart.get_config_files(template).items()
    }
    del template["metadata"]["annotations"]
    template["spec"]["volumes"] = [{"name": "config", "configMap": {"name": "stowage"}}]
    for container in chart.get_containers(template["spec"]).values():
        container["volumeMounts"] = [{"name": "config", "mountPath": "/etc/stowage"}]
    objects.append(build_reference("v1", "ConfigMap", "stowage", "stowage") | {"data": data})
    (directory / "templates").mkdir()
    (directory / "templates/all.yaml").write_text(yaml.safe_dump_all(objects))
    (directory / "Chart.yaml").write_text((chart.CHART_DIRECTORY / "Chart.yaml").read_text())
    return directory


def wait_for_replicas(control_plane, expected_count):
    def find_replicas():
        pods = control_plane.api.list("v1", "Pod", "stowage")
        return pods if len(pods) == expected_count else None

    return wait_until(find_replicas, 30, f"{expected_count} replicas")


def get_revision(pod):
    return pod["metadata"]["labels"]["pod-template-hash"]


@pytest.mark.parametrize("uses_config_map", [False, True], ids=["from_this_chart", "from_config_map_chart"])
def test_old_replica_is_recreated_and_schedules_after_a_bad_upgrade(control_plane, tmp_path, uses_config_map):
    api = control_plane.api
    directory = write_config_map_chart(tmp_path) if uses_config_map else chart.CHART_DIRECTORY
    install_chart(control_plane, VALID_VALUES, directory)
    old_replicas = wait_for_replicas(control_plane, 2)
    expected_files = read_mounted_files(control_plane, old_replicas[0])

    # The second upgrade starts from a Deployment that no longer describes the old replicas.
    for _ in range(2):
        new_replica = install_chart(control_plane, INVALID_VALUES)
        wait_for_replicas(control_plane, 3)
    with pytest.raises(RuntimeError, match=r"topology\.slurmFile"):
        start_replica(control_plane, new_replica)

    for pod in old_replicas:
        api.delete(pod)
    old_revision = get_revision(old_replicas[0])
    replacement, _ = [pod for pod in wait_for_replicas(control_plane, 3) if get_revision(pod) == old_revision]
    assert read_mounted_files(control_plane, replacement) == expected_files
    assert is_allowed(control_plane, "list", "nodes", group="metrics.k8s.io")

    processes = start_replica(control_plane, replacement)
    pod = api.create(build_pod("preferring", placement={"prefer": "switch=s2", "within": "switch"}))
    assert wait_for_binding(control_plane, pod) == "n2"
    api.delete(pod)
    for process in reversed(processes):
        process.stop()
        assert "forbidden" not in process.read_log().lower()


def test_next_upgrade_removes_what_only_the_replaced_replicas_needed(control_plane, tmp_path):
    api = control_plane.api

    def get_dependencies():
        return {
            "ConfigMap": bool(api.list("v1", "ConfigMap", "stowage")),
            "Lease": len(api.list("coordination.k8s.io/v1", "Lease", "stowage")) > 1,
            "PriorityClass": bool(
                api.list("scheduling.k8s.io/v1", "PriorityClass", fieldSelector="metadata.name=stowage")
            ),
            "permission": is_allowed(control_plane, "list", "nodes", group="metrics.k8s.io"),
        }

    install_chart(control_plane, VALID_VALUES, write_config_map_chart(tmp_path))
    old_revision = get_revision(wait_for_replicas(control_plane, 2)[0])
    install_chart(control_plane, INVALID_VALUES)
    assert all(get_dependencies().values()), get_dependencies()

    def advance_rollout():
        for pod in api.list("v1", "Pod", "stowage", labelSelector=f"pod-template-hash!={old_revision}"):
            api.patch_status(pod, {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})
        old_replica_set = api.get(
            build_reference("apps/v1", "ReplicaSet", f"stowage-{old_revision}", "stowage")
        )
        return old_replica_set["spec"]["replicas"] == old_replica_set["status"]["replicas"] == 0

    wait_until(advance_rollout, 30, "the old replicas to be replaced")
    install_chart(control_plane, INVALID_VALUES)
    assert not any(get_dependencies().values()), get_dependencies()
