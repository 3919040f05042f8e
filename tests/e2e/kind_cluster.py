"""A kind cluster, and the operations that the end-to-end tests use."""

import base64
import json
import os
import ssl
import sys
from pathlib import Path

import yaml

from tests.support import objects
from tests.support.api import ApiClient, JsonObject, build_reference
from tests.support.chart import run_command
from tests.support.processes import wait_until
from tests.support.programs import get_program_path

IMAGE = os.environ["STOWAGE_IMAGE"]
NODE_IMAGE = os.environ["KIND_NODE_IMAGE"]


class KindCluster:
    """Uses a separate kubeconfig, so that the tests cannot access the user's clusters."""

    api: ApiClient

    def __init__(self, name: str, directory: Path) -> None:
        self.name = name
        self.kubeconfig = directory / "kubeconfig"
        self.env = os.environ | {"KUBECONFIG": str(self.kubeconfig)}
        self.control_plane_node = f"{name}-control-plane"

    def run_tool(self, tool: str, *args: object, stdin: str | None = None) -> str:
        return run_command(get_program_path(tool), *args, stdin=stdin, env=self.env)

    def get_report(self, *command: str) -> JsonObject:
        """Return the JSON output of a `stowage` command that is configured only by KUBECONFIG."""
        return json.loads(
            run_command(sys.executable, "-m", "extender", *command, "--output=json", env=self.env)
        )

    def connect(self) -> None:
        self.run_tool("kubectl", "create", "serviceaccount", "e2e")
        binding_args = ["e2e", "--clusterrole=cluster-admin", "--serviceaccount=default:e2e"]
        self.run_tool("kubectl", "create", "clusterrolebinding", *binding_args)
        server = yaml.safe_load(self.kubeconfig.read_text())["clusters"][0]["cluster"]
        tls = ssl.create_default_context(
            cadata=base64.b64decode(server["certificate-authority-data"]).decode()
        )
        self.api = ApiClient(
            server["server"], self.run_tool("kubectl", "create", "token", "e2e").strip(), tls
        )
        self.run_tool("kubectl", "wait", "nodes", "--all", "--for=condition=Ready", "--timeout=3m")
        account_path = self.api.get_path(build_reference("v1", "ServiceAccount", "default"))
        wait_until(lambda: self.api.http.get(account_path).is_success, 60, "the default service account")

    def delete(self) -> None:
        if hasattr(self, "api"):
            self.api.http.close()
        self.run_tool("kind", "delete", "cluster", "--name", self.name)

    def get_node_name(self, pod: JsonObject) -> str | None:
        return self.api.get(pod)["spec"].get("nodeName")

    def wait_for_binding(self, pod: JsonObject, timeout: float = 90) -> str:
        return wait_until(lambda: self.get_node_name(pod), timeout, f"{pod['metadata']['name']} to be bound")

    def wait_for_rejection(self, pod: JsonObject) -> str:
        """Wait for a scheduling attempt to fail, and return the Unschedulable condition's message."""

        def find_message() -> str | None:
            for condition in self.api.get(pod)["status"].get("conditions", []):
                if condition.get("reason") == "Unschedulable":
                    return condition["message"]
            return None

        return wait_until(find_message, 60, f"{pod['metadata']['name']} to be rejected")

    def send_signal(self, pod: JsonObject, container: str, signal: str) -> None:
        """Signal the container through containerd on its node, which bypasses graceful termination."""
        container_id = get_container_statuses(pod)[container]["containerID"].removeprefix("containerd://")
        kill_command = ["ctr", "--namespace=k8s.io", "tasks", "kill", f"--signal={signal}", container_id]
        run_command("docker", "exec", pod["spec"]["nodeName"], *kill_command)


def get_container_statuses(pod: JsonObject) -> dict[str, JsonObject]:
    all_statuses = pod["status"].get("initContainerStatuses", []) + pod["status"].get("containerStatuses", [])
    return {status["name"]: status for status in all_statuses}


def is_ready(pod: JsonObject) -> bool:
    conditions = pod["status"].get("conditions", [])
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)


def build_runnable_pod(
    name: str, placement: dict[str, str] | None = None, command: str = "exec sleep 600", **spec: object
) -> JsonObject:
    """Return a pod that runs `command` in Stowage's image, the only image known to be on every node."""
    pod = objects.build_pod(name, "1m", "4Mi", placement=placement, restartPolicy="Never", **spec)
    pod["spec"]["containers"][0] |= {"image": IMAGE, "command": ["sh", "-c", command]}
    return pod
