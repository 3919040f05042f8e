"""The chart, installed on a real API server. No kubelet runs, so the tests start its two processes."""

import re
import socket
from collections.abc import Iterator
from contextlib import suppress

import httpx
import pytest

from tests.support import custom_resources
from tests.support.api import ApiError, JsonObject, build_reference
from tests.support.chart import run_command
from tests.support.chart_release import (
    build_namespace,
    install_chart,
    is_allowed,
    start_replica,
    uninstall_chart,
    wait_for_binding,
)
from tests.support.control_plane import ControlPlane
from tests.support.objects import build_node, build_pod, build_preferred_node_affinity
from tests.support.processes import wait_until
from tests.support.programs import KUBERNETES_VERSION, get_program_path

RESTRICTED_LABELS = {"pod-security.kubernetes.io/enforce": "restricted"}
OPT_IN_LABELS = {"stowage.scheduler/enabled": "true"}
POLICY_FLAGS = (
    [
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ]
    if KUBERNETES_VERSION != "1.33"
    else []
)
ALL_OPTIONS = {
    "imagePullSecrets": [{"name": "registry"}],
    "settings": {"topology": {"levels": "auto"}, "load": {"source": "kubelet", "interval": "5s"}},
    "slurmTopology": "SwitchName=s1 Nodes=n[1-2]\r\n",
    "slurmIncludes": {"conf.d/rack 1+2.conf": "#" * 230 * 1024},
    "scheduler": {"featureGates": {"StorageCapacityScoring": True}, "extraArgs": ["--v=2"]},
    "secretName": "prometheus",
    "priorityClassName": "system-cluster-critical",
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"operator": "Exists"}],
    "affinity": build_preferred_node_affinity("capacity", "on-demand"),
    "podLabels": {"team": "platform"},
    "podAnnotations": {"team": "platform"},
    "podSecurityContext": {"runAsUser": None, "runAsGroup": None},
    "extender": {"env": [{"name": "NO_PROXY", "value": "*"}]},
    "networkPolicy": {"enabled": True, "from": [{"namespaceSelector": {}}]},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "alerts": {"enabled": True},
    "dashboard": {"enabled": True},
}


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ControlPlane]:
    with ControlPlane(tmp_path_factory.mktemp("chart"), POLICY_FLAGS) as control_plane:
        control_plane.install_metrics_api()
        monitoring = {"servicemonitors": "ServiceMonitor", "prometheusrules": "PrometheusRule"}
        for plural, kind in monitoring.items():
            custom_resources.define_custom_resource(
                control_plane.api, "monitoring.coreos.com/v1", plural, kind, "Namespaced"
            )
        control_plane.api.create_many(
            [
                build_namespace("stowage", RESTRICTED_LABELS | OPT_IN_LABELS),
                build_namespace("team", OPT_IN_LABELS),
            ]
        )
        control_plane.api.create_many([build_node("n1"), build_node("n2")])
        yield control_plane


@pytest.mark.parametrize(
    "values", [{}, {"mode": "observe"}, ALL_OPTIONS], ids=["default", "observe", "all_options"]
)
def test_chart_installs_with_minimal_permissions_and_a_restricted_pod(
    control_plane: ControlPlane, values: JsonObject
) -> None:
    replica = install_chart(control_plane, values)
    admitted_pod = control_plane.api.create(replica, dryRun="All")
    assert admitted_pod["spec"]["priority"] >= 1_000_000_000

    del replica["spec"]["securityContext"]
    with pytest.raises(ApiError, match="PodSecurity"):
        control_plane.api.create(replica, dryRun="All")

    assert is_allowed(control_plane, "get", "nodes", subresource="stats") == (values is ALL_OPTIONS)
    assert not is_allowed(control_plane, "get", "nodes", subresource="proxy")
    assert not is_allowed(control_plane, "get", "secrets", namespace="stowage")
    assert not is_allowed(
        control_plane, "update", "leases", group="coordination.k8s.io", namespace="stowage", name="x"
    )


def test_service_account_is_sufficient_for_both_containers(control_plane: ControlPlane) -> None:
    stowage, scheduler = start_replica(control_plane, install_chart(control_plane, {}))
    preferring_pod = control_plane.api.create(build_pod("preferring", placement={"prefer": "n2"}))
    assert wait_for_binding(control_plane, preferring_pod) == "n2"

    # `delayed` is requeued only by a status patch, and `unmatched` causes a warning Event.
    control_plane.api.patch(build_reference("v1", "Node", "n1"), {"spec": {"unschedulable": True}})
    delayed_pod = control_plane.api.create(
        build_pod("delayed", placement={"prefer": "n1", "widen-after": "1s"})
    )
    assert wait_for_binding(control_plane, delayed_pod) == "n2"
    control_plane.api.patch(build_reference("v1", "Node", "n1"), {"spec": {"unschedulable": False}})
    control_plane.api.create(build_pod("unmatched", placement={"prefer": "nowhere"}))

    def has_warning_event() -> bool:
        return any(
            "nowhere" in event["message"] for event in control_plane.api.list("v1", "Event", "default")
        )

    wait_until(has_warning_event, 30, "a warning about the unmatched location")
    for process in (scheduler, stowage):
        process.stop()
        assert "forbidden" not in process.read_log().lower()


def test_kube_scheduler_applies_feature_gates_extra_args_and_weights(control_plane: ControlPlane) -> None:
    options = {
        "featureGates": {"StorageCapacityScoring": True, "SchedulerAsyncPreemption": False},
        "extraArgs": ["-v", "2", "--pod-max-in-unschedulable-pods-duration=7s"],
    }
    stowage, scheduler = start_replica(control_plane, install_chart(control_plane, {"scheduler": options}))
    pod = control_plane.api.create(build_pod("gated", placement={"prefer": "n2"}))
    assert wait_for_binding(control_plane, pod) == "n2"
    scheduler.stop()
    stowage.stop()
    log = scheduler.read_log()
    assert "SchedulerAsyncPreemption=false" in log
    assert "StorageCapacityScoring=true" in log
    assert '--pod-max-in-unschedulable-pods-duration="7s"' in log
    assert re.search(r"name: VolumeBinding\s+weight: 5\n", log)


def test_standby_writes_nothing_until_it_holds_the_lease(control_plane: ControlPlane) -> None:
    install_chart(control_plane, {})
    lease = build_reference("coordination.k8s.io/v1", "Lease", "stowage", "stowage")
    control_plane.api.patch(lease, {"spec": {"holderIdentity": "another-pod_1", "renewTime": None}})
    stowage = control_plane.start_stowage(args=["--lease=stowage/stowage"])
    pending_pod = control_plane.api.create(build_pod("pending", placement={"prefer": "elsewhere"}))

    def has_warning_event() -> bool:
        body = {"Pod": pending_pod, "NodeNames": ["n1", "n2"]}
        httpx.post(f"{stowage.url}/filter", json=body, trust_env=False).raise_for_status()
        return bool(control_plane.api.list("v1", "Event", fieldSelector="involvedObject.name=pending"))

    with pytest.raises(TimeoutError):
        wait_until(has_warning_event, 1.5)
    control_plane.api.patch(lease, {"spec": {"holderIdentity": f"{socket.gethostname()}_1"}})
    wait_until(has_warning_event, 30, "the new leader's warning")

    # A killed kube-scheduler remains the lease's holderIdentity.
    def is_leading() -> bool:
        return "\nstowage_leading 1" in httpx.get(f"{stowage.metrics_url}/metrics", trust_env=False).text

    assert is_leading()
    control_plane.api.patch(
        lease, {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z", "leaseDurationSeconds": 15}}
    )
    wait_until(lambda: not is_leading(), 30, "stowage_leading to reflect the expired lease")
    stowage.stop()
    control_plane.api.patch(lease, {"spec": None})


def test_observe_mode_ignores_placement_annotations(control_plane: ControlPlane) -> None:
    stowage, scheduler = start_replica(control_plane, install_chart(control_plane, {"mode": "observe"}))
    excluding_pod = control_plane.api.create(build_pod("excluding", placement={"exclude": "n1, n2"}))
    assert wait_for_binding(control_plane, excluding_pod) in {"n1", "n2"}
    for process in (scheduler, stowage):
        process.stop()
        assert "forbidden" not in process.read_log().lower()


@pytest.mark.skipif(not POLICY_FLAGS, reason="MutatingAdmissionPolicy v1beta1 requires Kubernetes 1.34")
def test_namespace_label_sets_the_scheduler_name_of_eligible_pods(control_plane: ControlPlane) -> None:
    replica = install_chart(control_plane, {})
    control_plane.api.patch(
        build_reference("v1", "Namespace", "kube-system"), {"metadata": {"labels": OPT_IN_LABELS}}
    )

    def get_admitted_scheduler_name(obj: JsonObject) -> str:
        return control_plane.api.create(obj, dryRun="All")["spec"]["schedulerName"]

    def build_default_scheduler_pod(namespace: str, **options: object) -> JsonObject:
        return build_pod("p", namespace=namespace, scheduler=None, **options)

    wait_until(
        lambda: get_admitted_scheduler_name(build_default_scheduler_pod("team")) == "stowage",
        30,
        "the policy to take effect",
    )
    owned_pod = build_default_scheduler_pod("team", owner=("ReplicaSet", "web"))
    assert get_admitted_scheduler_name(owned_pod) == "stowage"
    assert get_admitted_scheduler_name(build_pod("p", namespace="team", scheduler="volcano")) == "volcano"
    for unmodified_pod in (
        build_default_scheduler_pod("default"),
        build_default_scheduler_pod("kube-system"),
        build_default_scheduler_pod("team", owner=("DaemonSet", "d")),
        replica,
    ):
        assert get_admitted_scheduler_name(unmodified_pod) == "default-scheduler"


@pytest.mark.skipif(not POLICY_FLAGS, reason="MutatingAdmissionPolicy v1beta1 requires Kubernetes 1.34")
def test_namespace_policy_skips_members_of_a_native_pod_group(control_plane: ControlPlane) -> None:
    """This API server drops both fields from a Pod, so a copy of the policy is applied to a CRD."""
    api, api_version = control_plane.api, "admissionregistration.k8s.io/v1beta1"
    install_chart(control_plane, {})
    custom_resources.define_custom_resource(api, "example.com/v1", "pods", "Pod", "Namespaced")
    policy_spec = api.get(build_reference(api_version, "MutatingAdmissionPolicy", "stowage"))["spec"]
    policy_spec["matchConstraints"]["resourceRules"][0]["apiGroups"] = ["example.com"]
    policy_spec["failurePolicy"] = "Fail"  # an evaluation error must not pass for a skipped pod
    api.create(build_reference(api_version, "MutatingAdmissionPolicy", "copy") | {"spec": policy_spec})
    binding = build_reference(api_version, "MutatingAdmissionPolicyBinding", "copy")
    api.create(binding | {"spec": {"policyName": "copy"}})

    def get_admitted_scheduler_name(**spec: object) -> str:
        pod = build_pod("p", namespace="team", scheduler="default-scheduler", **spec)
        return api.create(pod | {"apiVersion": "example.com/v1"}, dryRun="All")["spec"]["schedulerName"]

    def is_policy_active() -> bool:
        with suppress(ApiError):  # the admission plugin loads a new CRD's schema asynchronously
            return get_admitted_scheduler_name() == "stowage"
        return False

    wait_until(is_policy_active, 30, "the policy to take effect")
    assert get_admitted_scheduler_name(workloadRef={"name": "w", "podGroup": "g"}) == "default-scheduler"
    assert get_admitted_scheduler_name(schedulingGroup={"podGroupName": "g"}) == "default-scheduler"


def test_static_manifests_pass_server_side_dry_run(control_plane: ControlPlane) -> None:
    uninstall_chart(control_plane)
    kubectl = [
        get_program_path("kubectl"),
        f"--kubeconfig={control_plane.kubeconfig}",
        "apply",
        "--dry-run=server",
    ]
    assert "deployment.apps/stowage" in run_command(*kubectl, "--kustomize=deploy")
    attached_flags = ["--filename=deploy/attached/rbac.yaml", "--filename=deploy/attached/pod.yaml"]
    assert "pod/stowage" in run_command(*kubectl, *attached_flags)
