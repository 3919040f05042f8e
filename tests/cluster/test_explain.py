"""`stowage explain` and leader discovery, on a real control plane.

Port-forwarding needs a kubelet, so here the extender is either selected with --url or unreachable.
"""

import json
import time
from datetime import UTC, datetime

import pytest
import yaml

from extender.util.errors import StowageError
from tests.support.api import build_reference
from tests.support.commands import run_stowage, run_stowage_json
from tests.support.objects import build_pod, build_preferred_pod_affinity, build_priority_class, build_racks
from tests.support.processes import wait_until
from tests.support.programs import ROOT

RBAC_API_VERSION = "rbac.authorization.k8s.io/v1"
LEASE_API_VERSION = "coordination.k8s.io/v1"


@pytest.fixture
def cluster(cluster):
    cluster.add_nodes(
        build_racks({"a/r1": 2, "b/r2": 1}), cpu_usage={"a-r1-0": 7.5, "a-r1-1": 2, "b-r2-0": 1}
    )
    yield cluster
    for namespace in ("stowage", "second"):
        cluster.api.delete_all(LEASE_API_VERSION, "Lease", namespace)


def run_explain(cluster, pod, *args, kubeconfig=None):
    options = ["--kubeconfig", kubeconfig or cluster.control_plane.kubeconfig, *args]
    return run_stowage_json("explain", pod["metadata"]["name"], *options)


def run_explain_with_url(cluster, pod, *args):
    return run_explain(cluster, pod, "--url", cluster.stowage.url, *args)


def create_installation(cluster, namespace="stowage", name="stowage", lease_age=0):
    """Create the objects of a chart installation: a lease, and two replicas, which stay unscheduled."""
    cluster.ensure_namespace(namespace)
    for replica in ("standby", "leader"):
        pod = build_pod(
            replica, namespace=namespace, scheduler="none", labels={"app.kubernetes.io/name": "stowage"}
        )
        pod["spec"]["containers"][0] |= {"name": "extender", "args": ["serve", f"--lease={namespace}/{name}"]}
        cluster.api.create(pod)
    renew_time = datetime.fromtimestamp(time.time() - lease_age, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": "leader_1234", "leaseDurationSeconds": 300, "renewTime": renew_time}
    cluster.api.create(build_reference(LEASE_API_VERSION, "Lease", name, namespace) | {"spec": spec})


def create_tenant_kubeconfig(cluster, name, can_read_lease):
    """Return the kubeconfig of an account that can read the default namespace's pods and events."""
    account = cluster.api.create(build_reference("v1", "ServiceAccount", name))
    grants = {"default": ("", ["pods", "events"], ["get", "list"])}
    if can_read_lease:
        grants["stowage"] = ("coordination.k8s.io", ["leases"], ["get"])
    for namespace, (group, resources, verbs) in grants.items():
        rules = [{"apiGroups": [group], "resources": resources, "verbs": verbs}]
        cluster.api.create(build_reference(RBAC_API_VERSION, "Role", name, namespace) | {"rules": rules})
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": "default"}]
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name}
        cluster.api.create(
            build_reference(RBAC_API_VERSION, "RoleBinding", name, namespace)
            | {"subjects": subjects, "roleRef": role}
        )
    token = cluster.api.request("POST", f"{cluster.api.get_path(account)}/token", {"spec": {}})["status"][
        "token"
    ]
    path = (
        f"/apis/{LEASE_API_VERSION}/namespaces/stowage/leases/stowage"
        if can_read_lease
        else "/api/v1/namespaces/default/pods"
    )
    headers = {"Authorization": f"Bearer {token}"}
    wait_until(lambda: cluster.api.http.get(path, headers=headers).is_success, 30, "the role to take effect")
    return cluster.control_plane.write_kubeconfig(token)


def test_explanation_matches_the_binding(cluster):
    pod = build_pod("p", placement={"prefer": "rack=r1"})
    node_name = cluster.schedule_pod(pod)
    wait_until(lambda: cluster.list_events(pod, "Scheduled"), 30, "the Scheduled event")
    report = run_explain_with_url(cluster, pod, "--node", "a-r1-0")
    decision = report["decision"]
    assert node_name == report["node"] == decision["chosen"] == decision["best"][0]["name"] == "a-r1-1"
    assert [(rejection["rule"], rejection["nodes"]) for rejection in decision["removed"]] == [
        ("overload", 1),
        ("locality", 1),
    ]
    assert (report["cause"], decision["best"][0]["measured"]["cpu"]) == ("chosen", 2)
    assert "over the CPU threshold" in report["whyNot"]["reason"]
    assert node_name in report["events"][-1]["message"]


def test_cause_is_preferences_when_kube_scheduler_overrides_the_top_node(cluster):
    # Stowage doesn't watch namespace labels, so only kube-scheduler knows that this term matches nothing.
    cluster.create_bound_pods(["a-r1-1"], "10m", labels={"app": "db"})
    namespace_selector = {"matchLabels": {"team": "nobody"}}
    affinity = build_preferred_pod_affinity("db", weight=100, namespaceSelector=namespace_selector)
    anti_affinity = build_preferred_pod_affinity("db", kind="podAntiAffinity", weight=10)
    pod = build_pod("p", affinity=affinity | anti_affinity)
    node_name = cluster.schedule_pod(pod)
    report = run_explain_with_url(cluster, pod)
    assert (report["cause"], report["node"], report["decision"]["chosen"]) == (
        "preferences",
        node_name,
        "a-r1-1",
    )


def test_rejected_pod_has_the_same_hint_with_or_without_the_extender(cluster):
    pod = cluster.api.create(build_pod("p", placement={"exclude": "zone=a, zone=b"}))
    cluster.wait_for_rejection(pod)
    wait_until(lambda: cluster.list_events(pod, "Waiting"), 30, "the Waiting event")
    create_installation(cluster)
    with_extender, without_extender = (
        run_explain_with_url(cluster, pod),
        run_explain(
            cluster, pod, kubeconfig=create_tenant_kubeconfig(cluster, "reader", can_read_lease=True)
        ),
    )
    assert with_extender["cause"] == without_extender["cause"] == "refused"
    assert with_extender["remedy"] == without_extender["remedy"]
    assert (with_extender["decision"]["left"], without_extender["decision"]) == (0, None)
    assert "you may not port-forward to stowage/leader" in without_extender["notes"][0]
    assert (
        "--lease NAMESPACE/NAME"
        in run_explain(
            cluster, pod, kubeconfig=create_tenant_kubeconfig(cluster, "no-lease", can_read_lease=False)
        )["notes"][0]
    )


def test_vetoed_preemption_is_diagnosed_with_and_without_the_extender(cluster):
    cluster.ensure_object(build_priority_class("high", 1000))
    cluster.create_bound_pods(["a-r1-0", "a-r1-1", "b-r2-0"], 8)
    pod = cluster.api.create(
        build_pod("p", 8, placement={"exclude": "rack=r1, rack=r2"}, priorityClassName="high")
    )
    cluster.wait_for_rejection(pod, "no candidate node for preemption")
    for report in (run_explain_with_url(cluster, pod), run_explain(cluster, pod)):
        assert (report["cause"], report["preemptionVetoed"]) == ("refused", True)
        assert "Lower its requests" not in report["remedy"]


def test_cause_is_diagnosed_for_a_pod_that_never_reached_the_extender(cluster):
    oversized = cluster.api.create(build_pod("oversized", 100))
    gated = cluster.api.create(build_pod("gated", schedulingGates=[{"name": "example.com/quota"}]))
    other = cluster.api.create(build_pod("other", scheduler="default-scheduler", placement={"pack": "rack"}))
    cluster.wait_for_rejection(oversized, "Insufficient")
    for pod, cause, expected_text in [
        (oversized, "built-in filters", "3 Insufficient cpu"),
        (gated, "gated", "example.com/quota"),
        (other, "other scheduler", "schedulerName: stowage"),
    ]:
        for report in (run_explain_with_url(cluster, pod), run_explain(cluster, pod)):
            assert (report["cause"], report["decision"]) == (cause, None)
            assert expected_text in report["summary"] + report["remedy"]


def test_explain_reports_a_missing_scheduler_and_an_expired_lease(cluster):
    pod = cluster.api.create(build_pod("p", scheduler="batch"))
    assert "Stowage is not installed in this cluster" in run_explain(cluster, pod)["summary"]
    create_installation(cluster)
    create_installation(cluster, "second", "batch", lease_age=3600)
    report = run_explain(cluster, pod)
    assert report["cause"] == "scheduler down"
    assert "the lease second/batch was last renewed 1h" in report["remedy"]


def test_explain_reports_extender_down_and_no_record_after_a_restart(cluster):
    earlier, later = build_pod("earlier"), build_pod("later")
    cluster.schedule_pod(earlier)
    cluster.stowage.stop()
    try:
        cluster.wait_for_rejection(cluster.api.create(later), "connection refused")
        report = run_explain_with_url(cluster, later)
    finally:
        cluster.stowage.start()
    assert report["cause"] == "extender down"
    assert "no response from" in report["notes"][0]
    assert run_explain_with_url(cluster, earlier)["cause"] == "no record"


def test_reports_fall_back_to_the_api_server_unless_an_extender_is_selected(cluster):
    options = ["--kubeconfig", cluster.control_plane.kubeconfig]
    not_installed = run_stowage("nodes", "--state=overloaded", *options)
    assert (not_installed.stdout.splitlines()[1].split()[0], not_installed.stderr) == ("a-r1-0", "")

    create_installation(cluster)
    unreachable = run_stowage("topology", *options)
    assert "rack=r1 (2 nodes)" in unreachable.stdout
    assert "can't port-forward to stowage/leader: pod leader does not have a host" in unreachable.stderr

    create_installation(cluster, "second", "batch")
    with pytest.raises(StowageError, match="choose one with --lease second/batch or stowage/stowage"):
        run_stowage("nodes", *options)
    with pytest.raises(StowageError, match="can't port-forward to second/leader"):
        run_stowage("nodes", "--lease=second/batch", *options)


def test_attached_extender_is_discovered_by_its_node_hostname(cluster):
    """The node doesn't exist, so the API server refuses the port-forward without opening a connection."""
    create_installation(cluster, name="kube-scheduler")
    cluster.api.delete_all("v1", "Pod", "stowage")
    for node in ("other", "leader.example.com"):
        static_pod = yaml.safe_load(
            (ROOT / "deploy/attached/pod.yaml").read_text().replace("kube-system", "stowage")
        )
        static_pod["metadata"]["name"], static_pod["spec"]["nodeName"] = f"stowage-{node}", node
        cluster.api.create(static_pod)
    report = run_explain(cluster, cluster.api.create(build_pod("p", scheduler="default-scheduler")))
    assert report["cause"] == "not tried"
    assert "can't port-forward to stowage/stowage-leader.example.com" in report["notes"][0]


def test_namespace_defaults_to_that_of_the_context(cluster, tmp_path):
    config = yaml.safe_load(cluster.control_plane.kubeconfig.read_text())
    config["contexts"].append(
        {"name": "team", "context": {"cluster": "test", "user": "test", "namespace": "team"}}
    )
    (kubeconfig := tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    without_namespace = build_pod("p")
    del without_namespace["metadata"]["namespace"]
    for pod, args, name in [
        (without_namespace, [], "default/p"),
        (without_namespace, ["--context=team"], "team/p"),
        (build_pod("p", namespace="manifest"), ["--context=team"], "manifest/p"),
        (without_namespace, ["--context=team", "-n", "flag"], "flag/p"),
    ]:
        (file := tmp_path / "pod.json").write_text(json.dumps(pod))
        assert run_stowage_json("rank", file, "--kubeconfig", kubeconfig, *args)["pod"] == name
    with pytest.raises(StowageError, match="no pod 'p' in namespace 'team'"):
        run_stowage("explain", "p", "--kubeconfig", kubeconfig, "--context=team")


def test_shell_completion_lists_matching_names(cluster, monkeypatch):
    cluster.api.create(build_pod("web-1", scheduler="none"))
    monkeypatch.setenv("_STOWAGE_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_CWORD", "5")
    for arguments, expected_name in [
        ("-ojson we", "web-1"),
        ("--node b", "b-r2-0"),
        ("-n def", "default"),
        ("--context t", "test"),
    ]:
        monkeypatch.setenv(
            "COMP_WORDS", f"stowage explain --kubeconfig {cluster.control_plane.kubeconfig} {arguments}"
        )
        assert run_stowage().stdout.split() == [expected_name]
