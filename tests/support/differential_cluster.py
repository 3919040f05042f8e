"""Runs one scenario through Stowage's kube-scheduler and through a stock one, on the same nodes."""

from typing import NamedTuple

from tests.support import objects
from tests.support.control_plane import ControlPlane
from tests.support.differential_scenarios import Scenario, generate_scenario
from tests.support.integration_cluster import IntegrationCluster
from tests.support.processes import wait_until

_STOCK_SCHEDULER = "default-scheduler"
_STOCK_RUN_COUNT = 2
_WORKLOAD_PODS = {"labelSelector": "app"}

type Placement = dict[str, list[str | None]]  # by workload name, each pod's node name, or None if Pending


class ScenarioResult(NamedTuple):
    scenario: Scenario
    stowage: Placement
    stock_runs: list[Placement]


class DifferentialCluster(IntegrationCluster):
    """No controller runs: `run_scenario` creates each pod itself, so both schedulers see the same order."""

    def __init__(self, control_plane):
        super().__init__(control_plane)
        # With no `profiles`, kube-scheduler uses its default profile.
        control_plane.start_scheduler_with_config(
            {
                "apiVersion": "kubescheduler.config.k8s.io/v1",
                "kind": "KubeSchedulerConfiguration",
                "clientConnection": {"kubeconfig": str(control_plane.kubeconfig), "qps": 1000, "burst": 2000},
                "leaderElection": {"leaderElect": False},
            }
        )

    def run_scenario(self, scenario, stock_run_count=_STOCK_RUN_COUNT):
        self.reset()
        # Created first, so that every watch has delivered them long before the first pod.
        controllers = {
            workload.name: self.api.create(manifest)
            for workload in scenario.workloads
            if (manifest := workload.build_controller())
        }
        self._create_nodes(scenario.nodes)
        # Stowage runs first, because it would subtract the usage of the deleted pods of an earlier run.
        stowage, *stock_runs = (
            self._schedule_workloads(scenario.workloads, controllers, scheduler_name)
            for scheduler_name in ("stowage", *[_STOCK_SCHEDULER] * stock_run_count)
        )
        assert "Traceback" not in self.stowage.read_log()
        return ScenarioResult(scenario, stowage, stock_runs)

    def _create_nodes(self, nodes):
        self.add_nodes([node.build_manifest() for node in nodes])
        self.api.create_many(
            objects.build_pod(
                f"on-{node.name}",
                *_scale_node(node, node.requested_fraction, node.requested_fraction),
                nodeName=node.name,
            )
            for node in nodes
        )
        wait_until(lambda: self.get_metric("stowage_pods") == len(nodes), 30, "Stowage to cache the pods")
        samples = []
        for node in nodes:
            usage = _scale_node(node, node.cpu_utilization, node.memory_utilization)
            samples.append(objects.build_node_metrics(node.name, *usage))
            samples.append(objects.build_pod_metrics(f"on-{node.name}", *usage))
        self.publish_metrics(samples)

    def _schedule_workloads(self, workloads, controllers, scheduler_name):
        for workload in workloads:
            for pod in workload.build_pods(controllers.get(workload.name), scheduler_name):
                self.api.create(pod)

        def is_every_pod_attempted():
            return all(map(_is_unschedulable, self.api.list("v1", "Pod", fieldSelector="spec.nodeName=")))

        wait_until(is_every_pod_attempted, 120, f"{scheduler_name} to attempt every pod")
        placement = {workload.name: [] for workload in workloads}
        for pod in self.api.list("v1", "Pod", **_WORKLOAD_PODS):
            placement[pod["metadata"]["labels"]["app"]].append(pod["spec"].get("nodeName"))
        # Pending pods first, or they would be bound as the others are deleted.
        self.api.delete_all("v1", "Pod", "default", fieldSelector="spec.nodeName=")
        self.api.delete_all("v1", "Pod", "default", **_WORKLOAD_PODS)
        return placement


def run_scenarios(directory, seeds):
    """Return a ScenarioResult for each seed, from a new control plane whose logs are in `directory`."""
    with ControlPlane(directory) as control_plane:
        cluster = DifferentialCluster(control_plane)
        with cluster.http:
            return [cluster.run_scenario(generate_scenario(seed)) for seed in seeds]


def _scale_node(node, cpu_fraction, memory_fraction):
    """Return those fractions of the node's CPU and memory, as quantities."""
    return f"{round(1000 * node.cores * cpu_fraction)}m", f"{round(node.memory_mib * memory_fraction)}Mi"


def _is_unschedulable(pod):
    return any(
        condition.get("reason") == "Unschedulable" for condition in pod["status"].get("conditions", [])
    )
