"""The Helm release that `make kind` installs."""

from tests.e2e.kind_cluster import KindCluster, is_ready
from tests.support.api import JsonObject, build_reference
from tests.support.chart import CHART_DIRECTORY
from tests.support.processes import wait_until


class Release:
    def __init__(self, cluster: KindCluster) -> None:
        self.cluster = cluster

    def run_helm(self, *args: object) -> str:
        return self.cluster.run_tool("helm", *args, "--namespace=stowage")

    def start_upgrade(self, *args: str) -> None:
        self.run_helm("upgrade", "stowage", CHART_DIRECTORY, "--reset-then-reuse-values", *args)

    def upgrade(self, *args: str) -> None:
        self.start_upgrade("--wait", *args)
        self.wait_until_ready()

    def list_replicas(self) -> list[JsonObject]:
        return self.cluster.api.list("v1", "Pod", "stowage", labelSelector="app.kubernetes.io/name=stowage")

    def get_lease_holder(self) -> str:
        """Return `<leader pod name>_<id>`. The id changes whenever the pod's kube-scheduler restarts."""
        lease = self.cluster.api.get(build_reference("coordination.k8s.io/v1", "Lease", "stowage", "stowage"))
        return lease["spec"].get("holderIdentity", "")

    def wait_until_ready(self) -> tuple[JsonObject, JsonObject]:
        """Wait for two ready replicas, one of which holds the lease. Return (leader, standby)."""

        def find_leader_and_standby() -> tuple[JsonObject, JsonObject] | None:
            pods, leader_name = self.list_replicas(), self.get_lease_holder().partition("_")[0]
            pods.sort(key=lambda pod: pod["metadata"]["name"] != leader_name)
            if len(pods) == 2 and all(map(is_ready, pods)) and pods[0]["metadata"]["name"] == leader_name:
                return pods[0], pods[1]
            return None

        return wait_until(find_leader_and_standby, 240, "a leader and a standby")
