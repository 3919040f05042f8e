"""A real control plane with Stowage and its kube-scheduler, and the operations that integration tests use."""

from collections import Counter

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support import objects
from tests.support.api import STRATEGIC_MERGE_PATCH, ApiError, build_reference
from tests.support.processes import wait_until

FAST_POLL_SETTINGS = {"load": {"interval": "100ms"}}
_METRICS_API = "metrics.k8s.io/v1beta1"
_WORKLOAD_KINDS = (
    ("apps/v1", "Deployment"),
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "StatefulSet"),
    ("batch/v1", "Job"),
    ("v1", "ReplicationController"),
)
_OTHER_KINDS = (("v1", "Node"), ("v1", "Event"), (_METRICS_API, "NodeMetrics"), (_METRICS_API, "PodMetrics"))


class IntegrationCluster:
    def __init__(self, control_plane, settings=FAST_POLL_SETTINGS):
        self.control_plane = control_plane
        self.api = control_plane.api
        control_plane.install_metrics_api()
        self.stowage = control_plane.start_stowage(settings)
        self.scheduler = control_plane.start_scheduler(self.stowage.port)
        self.http = httpx.Client(base_url=self.stowage.url, trust_env=False, timeout=30)

    def reset(self):
        """Delete all workloads, Services, pods, nodes, Events and metrics, and wait for an empty cache."""
        for kind in _WORKLOAD_KINDS:
            self.api.delete_all(*kind)
        self.api.delete_all("v1", "Service", fieldSelector="metadata.name!=kubernetes")

        def delete_remaining_pods():
            self.api.delete_all("v1", "Pod")
            return not self.api.list("v1", "Pod")

        wait_until(delete_remaining_pods, 30, "all pods to be deleted")
        for kind in _OTHER_KINDS:
            self.api.delete_all(*kind)
        wait_until(
            lambda: self.get_metric("stowage_nodes") == self.get_metric("stowage_pods") == 0,
            30,
            "Stowage's cache to be empty",
        )

    def add_nodes(self, nodes, cpu_usage=None):
        """Create `nodes`, and wait until both processes cache them. `cpu_usage` maps node names to cores."""
        expected_count = self.get_metric("stowage_nodes") + len(nodes)
        self.api.create_many(nodes)
        wait_until(
            lambda: self.get_metric("stowage_nodes") == expected_count, 30, "Stowage to cache the nodes"
        )
        # Watch events are ordered: if kube-scheduler can bind a pod by the new label, it has every node.
        last_node = self.api.patch(nodes[-1], {"metadata": {"labels": {"probe": "here"}}})
        probe_pod = objects.build_pod(
            "probe", 0, "0", nodeSelector={"probe": "here"}, tolerations=[{"operator": "Exists"}]
        )
        self.schedule_pod(probe_pod)
        self.delete_pod(probe_pod)
        self.api.patch(last_node, {"metadata": {"labels": {"probe": None}}})
        if cpu_usage:
            self.publish_metrics(
                [objects.build_node_metrics(name, cores) for name, cores in cpu_usage.items()]
            )

    def publish_metrics(self, samples):
        """Replace all metrics of the kinds in `samples`, and wait until Stowage has polled them."""
        for kind in {sample["kind"] for sample in samples}:
            self.api.delete_all(_METRICS_API, kind)
        self.api.create_many(samples)
        self.wait_for_usage_polls()

    def wait_for_usage_polls(self):
        expected_count = self.get_metric("stowage_load_polls_total") + 3
        wait_until(
            lambda: self.get_metric("stowage_load_polls_total") >= expected_count, 30, "three usage polls"
        )

    def create_bound_pods(self, node_names, cpu, **options):
        """Create one pod of another scheduler on each node, named `on-<node name>`, and return the pods."""
        pods = [
            objects.build_pod(f"on-{name}", cpu, nodeName=name, scheduler="other", **options)
            for name in node_names
        ]
        expected_count = self.get_metric("stowage_pods") + len(pods)
        self.api.create_many(pods)
        wait_until(lambda: self.get_metric("stowage_pods") >= expected_count, 30, "Stowage to cache the pods")
        return pods

    def delete_pod(self, pod):
        initial_count = self.get_metric("stowage_pods")
        self.api.delete(pod)
        wait_until(lambda: self.get_metric("stowage_pods") < initial_count, 30, "Stowage to remove the pod")

    def schedule_pod(self, pod):
        """Create `pod`, and return its node name once it is bound."""
        self.api.create(pod)
        return self.wait_for_binding(pod)

    def wait_for_binding(self, pod, timeout=30):
        """Return the node name of `pod` once it is bound."""
        return wait_until(
            lambda: self.api.get(pod)["spec"].get("nodeName"),
            timeout,
            f"{pod['metadata']['name']} to be bound",
        )

    def list_active_pods(self, app):
        """Return the pods labelled `app=<app>` that are neither terminating nor Failed."""
        return [
            pod
            for pod in self.api.list("v1", "Pod", labelSelector=f"app={app}")
            if "deletionTimestamp" not in pod["metadata"] and pod["status"]["phase"] != "Failed"
        ]

    def count_pods_by_node(self, app):
        specs = (pod["spec"] for pod in self.list_active_pods(app))
        return Counter(spec["nodeName"] for spec in specs if "nodeName" in spec)

    def wait_for_bound_pods(self, app, pod_count, timeout=40):
        """Wait until exactly `pod_count` pods of `app` are bound, and return their count by node name."""
        wait_until(
            lambda: self.count_pods_by_node(app).total() == pod_count,
            timeout,
            f"{pod_count} pods of {app} to be bound",
        )
        return self.count_pods_by_node(app)

    def wait_for_rejection(self, pod, containing="stowage:"):
        """Return the message of the pod's PodScheduled condition once it includes `containing`."""

        def find_message():
            for condition in self.api.get(pod)["status"].get("conditions", []):
                if condition["type"] == "PodScheduled" and containing in condition.get("message", ""):
                    return condition["message"]
            return None

        return wait_until(find_message, 30, f"{pod['metadata']['name']} to be rejected with {containing!r}")

    def list_events(self, pod, reason):
        selector = f"involvedObject.name={pod['metadata']['name']},reason={reason}"
        return self.api.list("v1", "Event", fieldSelector=selector)

    def set_pod_phase(self, pod, phase):
        """Patch the phase and the Ready condition as a kubelet would. A deleted pod is ignored."""
        ready_condition = {"type": "Ready", "status": str(phase == "Running")}
        try:
            self.api.patch_status(
                pod, {"phase": phase, "conditions": [ready_condition]}, STRATEGIC_MERGE_PATCH
            )
        except ApiError as error:
            if error.status != 404:
                raise

    def ensure_object(self, obj):
        """Create `obj` unless it already exists."""
        try:
            self.api.create(obj)
        except ApiError as error:
            if error.status != 409:
                raise

    def ensure_namespace(self, name):
        self.ensure_object(build_reference("v1", "Namespace", name))

    def fetch_nodes(self):
        """Return the items of Stowage's nodes report."""
        return self.http.get("/api/nodes").raise_for_status().json()["nodes"]

    def get_metric(self, name, **labels):
        """Return the sum of the samples of Stowage's metric `name` whose labels include `labels`."""
        text = self.http.get(f"{self.stowage.metrics_url}/metrics").text
        lines = "\n".join(line for line in text.splitlines() if line.startswith(name))
        samples = (*family.samples for family in text_string_to_metric_families(lines))
        return sum(
            sample.value
            for sample in samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )
