"""The chart, installed on a ControlPlane. No kubelet runs, so `start_replica` starts a pod's processes."""

import tempfile
from pathlib import Path

import yaml

from tests.support import chart
from tests.support.api import JsonObject, build_reference
from tests.support.control_plane import ControlPlane, StowageProcess
from tests.support.processes import Process, wait_until
from tests.support.programs import get_program_path


def build_namespace(name: str, labels: dict[str, str]) -> JsonObject:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def _build_helm_flags(control_plane: ControlPlane) -> list[str]:
    return ["--namespace=stowage", f"--kubeconfig={control_plane.kubeconfig}"]


def install_chart(
    control_plane: ControlPlane, values: JsonObject, directory: Path = chart.CHART_DIRECTORY
) -> JsonObject:
    """Install or upgrade the release, and return a Pod built from the Deployment's template."""
    helm_flags = _build_helm_flags(control_plane)
    chart.run_helm("upgrade", "--install", "stowage", directory, *helm_flags, values=values)
    deployment = control_plane.api.get(build_reference("apps/v1", "Deployment", "stowage", "stowage"))
    template = deployment["spec"]["template"]
    metadata = template["metadata"] | {"name": "replica", "namespace": "stowage"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def uninstall_chart(control_plane: ControlPlane) -> None:
    helm_flags = _build_helm_flags(control_plane)
    chart.run_command(get_program_path("helm"), "uninstall", "stowage", "--ignore-not-found", *helm_flags)


def read_mounted_files(control_plane: ControlPlane, replica: JsonObject) -> dict[str, str]:
    """Return the files that a kubelet would mount for `replica` now, by absolute path."""
    files = chart.get_config_files(replica)
    for volume in replica["spec"]["volumes"]:
        if "configMap" in volume:  # earlier charts mounted one
            reference = build_reference("v1", "ConfigMap", volume["configMap"]["name"], "stowage")
            data = control_plane.api.get(reference)["data"]
            files |= {f"/etc/stowage/{name}": text for name, text in data.items()}
    return files


def start_replica(control_plane: ControlPlane, replica: JsonObject) -> tuple[StowageProcess, Process]:
    """Start the processes of `replica` with its files, arguments and service account."""
    api, containers = control_plane.api, chart.get_containers(replica["spec"])
    account = build_reference("v1", "ServiceAccount", replica["spec"]["serviceAccountName"], "stowage")
    token = api.request("POST", f"{api.get_path(account)}/token", {})["status"]["token"]
    kubeconfig = control_plane.write_kubeconfig(token)
    files = read_mounted_files(control_plane, replica)
    settings_path = chart.write_config_files(files, Path(tempfile.mkdtemp(dir=control_plane.directory)))

    def get_container_args(container: str) -> list[str]:
        overridden_args = ("serve", "--config=", "--metrics-host=")
        return [arg for arg in containers[container]["args"] if not arg.startswith(overridden_args)]

    stowage = control_plane.start_stowage(
        yaml.safe_load(settings_path.read_text()), get_container_args("extender"), kubeconfig=kubeconfig
    )
    config = yaml.safe_load(files[chart.SCHEDULER_CONFIG_PATH].replace("http://127.0.0.1:8888", stowage.url))
    config["clientConnection"]["kubeconfig"] = str(kubeconfig)
    auth_flags = [f"--authentication-kubeconfig={kubeconfig}", f"--authorization-kubeconfig={kubeconfig}"]
    return stowage, control_plane.start_scheduler_with_config(
        config, get_container_args("kube-scheduler") + auth_flags
    )


def wait_for_binding(control_plane: ControlPlane, pod: JsonObject) -> str:
    return wait_until(lambda: control_plane.api.get(pod)["spec"].get("nodeName"), 30, "the pod to be bound")


def is_allowed(control_plane: ControlPlane, verb: str, resource: str, **attributes: str) -> bool:
    spec = {
        "user": "system:serviceaccount:stowage:stowage",
        "resourceAttributes": {"verb": verb, "resource": resource, **attributes},
    }
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "metadata": {}}
    return control_plane.api.create(review | {"spec": spec})["status"]["allowed"]
