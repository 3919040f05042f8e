"""The /api/explain and /api/decisions reports."""

import pytest

from extender.scheduler import decision_log
from tests.support import devices, objects, volumes
from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.in_process_server import InProcessServer

CPU_USAGE_BY_NODE = {"a-r1-0": 1, "a-r1-1": 2, "a-r1-2": 7.5, "a-r2-0": 0, "b-r3-0": 0}
PLACEMENT = {"prefer": "rack=r1", "exclude": "zone=b"}


@pytest.fixture
def cluster():
    tainted = objects.build_node(
        "tainted", zone="a", rack="r1", taints=[{"key": "k", "effect": "NoSchedule"}]
    )
    cluster = InMemoryCluster([*objects.build_racks({"a/r1": 3, "a/r2": 1, "b/r3": 1}), tainted])
    for node, cores in CPU_USAGE_BY_NODE.items():
        cluster.record_node_usage(node, cores)
    return cluster


def get_explanation(cluster, pod, **params):
    return InProcessServer(cluster).get_report("explain", pod=pod, **params)


def test_explanation_has_rejection_counts_per_rule_and_top_nodes(cluster):
    node = cluster.schedule_pod(objects.build_pod("p", 1, placement=PLACEMENT))
    report = get_explanation(cluster, "p")
    decision = report["decision"]
    assert (report["cause"], report["node"], decision["chosen"]) == ("chosen", node, "a-r1-0")
    rejections = [(rejection["rule"], rejection["nodes"]) for rejection in decision["removed"]]
    assert rejections == [("kube-scheduler", 1), ("exclude", 1), ("overload", 1), ("locality", 1)]
    assert (decision["nodes"], decision["left"], decision["expected"]["cpu"]) == (6, 2, 1)
    top_nodes = [(score["name"], score["measured"]["cpu"], score["distance"]) for score in decision["best"]]
    assert top_nodes == [("a-r1-0", 1, 0), ("a-r1-1", 2, 0)]


def test_recorded_decision_is_unaffected_by_later_cluster_changes(cluster):
    cluster.schedule_pod(objects.build_pod("p", 1, placement=PLACEMENT))
    before = get_explanation(cluster, "p")["decision"]
    cluster.record_node_usage("a-r1-0", 8)
    cluster.cache.remove_node("a-r1-1")
    cluster.put_node(objects.build_node("new-node"))
    assert get_explanation(cluster, "p")["decision"] == before


@pytest.mark.parametrize(
    ("node", "verdict", "reason"),
    [
        ("a-r1-0", "chosen", "chosen by Stowage"),
        ("a-r1-1", "candidate", "passed every filter, but its priority"),
        ("a-r1-2", "removed", "over the CPU threshold"),
        ("a-r2-0", "removed", "farther"),
        ("b-r3-0", "removed", "excluded"),
        ("tainted", "removed", "a taint that the pod doesn't tolerate"),
        ("missing", "unknown", "no node of that name"),
    ],
)
def test_node_explanation_has_verdict_and_reason(cluster, node, verdict, reason):
    cluster.schedule_pod(objects.build_pod("p", 1, placement=PLACEMENT))
    node_explanation = get_explanation(cluster, "p", node=node)["whyNot"]
    assert node_explanation["verdict"] == verdict
    assert reason in node_explanation["reason"]


def test_binding_to_another_shortlisted_node_has_cause_preferences(cluster):
    cluster.create_pod(
        objects.build_pod("p", affinity=objects.build_preferred_node_affinity(objects.ZONE, "b"))
    )
    first, second = cluster.filter_nodes("p").node_names[:2]
    assert get_explanation(cluster, "p")["cause"] == "binding"
    cluster.bind_pod("p", second)
    report = get_explanation(cluster, "p")
    assert (report["cause"], report["node"], report["decision"]["chosen"]) == ("preferences", second, first)
    assert report["whyNot"]["name"] == second


@pytest.mark.parametrize(
    ("spec", "claims"),
    [
        ({"volumes": volumes.build_claim_volumes("data")}, "volume claims"),
        ({"resourceClaims": devices.build_template_references("absent")}, "resource claims"),
    ],
)
def test_explanation_names_the_claims_for_which_several_nodes_were_returned(cluster, spec, claims):
    volumes.put_storage_objects(
        cluster, volumes.build_storage_class(provisioner="example.com/csi"), volumes.build_claim("data")
    )
    cluster.create_pod(objects.build_pod("p", **spec))
    first, *_, last = node_names = cluster.filter_nodes("p").node_names
    assert f"ranked {first} first of {len(node_names)}" in get_explanation(cluster, "p")["summary"]
    cluster.bind_pod("p", last)
    report = get_explanation(cluster, "p")
    assert report["cause"] == "preferences"
    assert f"own scores ({claims}, " in report["summary"]
    assert report["whyNot"]["reason"].endswith(f"to kube-scheduler, because the pod has {claims}")


def test_node_with_a_higher_priority_is_explained_if_every_node_was_overloaded():
    cluster = InMemoryCluster([objects.build_node("small", 4), objects.build_node("large", 256)])
    cluster.record_node_usage("small", 3.4)
    cluster.record_node_usage("large", 255)
    assert cluster.schedule_pod(objects.build_pod("p", "200m")) == "small"
    reason = get_explanation(cluster, "p", node="large")["whyNot"]["reason"]
    assert reason == "had the higher priority, but every feasible node was overloaded, and small least"


def test_nodes_that_lost_on_accelerators_or_replica_spread_have_that_reason(cluster):
    cluster.put_node(objects.build_node("gpu", gpus=8))
    cluster.record_node_usage("gpu", 0)
    first_node = cluster.schedule_pod(objects.build_pod("first", owner=("ReplicaSet", "web")))
    cluster.schedule_pod(objects.build_pod("p", owner=("ReplicaSet", "web")))
    assert "free accelerators" in get_explanation(cluster, "p", node="gpu")["whyNot"]["reason"]
    report = get_explanation(cluster, "p", node=first_node)
    assert "more replicas" in report["whyNot"]["reason"]
    decision = report["decision"]
    assert [rejection["rule"] for rejection in decision["removed"]][-2:] == ["accelerators", "replicas"]
    assert {"gpu", first_node}.isdisjoint(score["name"] for score in decision["best"])


def test_decision_without_binding_has_cause_not_bound(cluster):
    cluster.filter_nodes(cluster.create_pod(objects.build_pod("p")))
    cluster.advance_time(120)
    assert get_explanation(cluster, "p")["cause"] == "not bound"


def test_binding_to_a_rejected_node_has_cause_bound_elsewhere(cluster):
    cluster.create_pod(objects.build_pod("p", placement=PLACEMENT))
    cluster.filter_nodes("p")
    cluster.bind_pod("p", "b-r3-0")
    report = get_explanation(cluster, "p")
    assert (report["cause"], report["whyNot"]["reason"]) == (
        "bound elsewhere",
        "excluded by the pod's exclude annotation",
    )


def test_waiting_pod_has_hint_and_retry_time(cluster):
    assert not cluster.schedule_pod(
        objects.build_pod("p", placement={"prefer": "tainted", "widen-after": "30s"})
    )
    first_attempt = cluster.now
    cluster.advance_time(10)
    report = get_explanation(cluster, "p")
    assert (report["cause"], report["until"]) == ("refused", first_attempt + 30)
    assert "Lower widen-after" in report["remedy"]


def test_waiting_pod_is_explained_after_its_record_is_evicted(cluster, monkeypatch):
    monkeypatch.setattr(decision_log, "MAX_RECORDS", 1)
    cluster.schedule_pod(objects.build_pod("placed"))
    cluster.schedule_pod(objects.build_pod("rejected", placement={"exclude": "zone=a, zone=b"}))
    cluster.schedule_pod(objects.build_pod("latest"))
    placed, rejected = get_explanation(cluster, "placed"), get_explanation(cluster, "rejected")
    assert (placed["cause"], placed["decision"]) == ("no record", None)
    assert "has expired" in placed["summary"]
    assert (rejected["cause"], rejected["decision"]) == ("refused", None)
    assert "Shorten exclude" in rejected["remedy"]


def test_deleted_pod_record_is_not_reused_for_a_pod_of_the_same_name(cluster):
    node = cluster.schedule_pod(objects.build_pod("p"))
    cluster.delete_pod("p")
    assert get_explanation(cluster, "p")["decision"]["chosen"] == node
    assert get_explanation(cluster, "p", uid="not-watched-yet")["decision"] is None
    cluster.create_pod(objects.build_pod("p"))
    assert get_explanation(cluster, "p")["decision"] is None


def test_unknown_pod_returns_404_with_its_name(cluster):
    response = InProcessServer(cluster).request("GET", "/api/explain?pod=missing&namespace=other")
    assert (response.status_code, response.json()["detail"]) == (
        404,
        "no pod 'missing' in namespace 'other'; check -n",
    )


def test_observe_mode_has_cause_observing(cluster):
    server = InProcessServer(cluster, observe=True)
    cluster.create_pod(objects.build_pod("p", nodeName="a-r1-0"))
    assert server.get_report("explain", pod="p")["cause"] == "observing"


def test_decisions_list_waiting_pods_then_newest_and_support_search(cluster):
    cluster.schedule_pod(objects.build_pod("rejected", placement={"exclude": "zone=a, zone=b"}))
    cluster.schedule_pod(objects.build_pod("older", placement={"prefer": "a-r1-1"}))
    cluster.schedule_pod(objects.build_pod("newer"))

    def list_pod_names(**params):
        report = InProcessServer(cluster).get_report("decisions", **params)
        return [decision["pod"] for decision in report["decisions"]]

    assert list_pod_names() == ["rejected", "newer", "older"]
    assert list_pod_names(limit=2) == ["rejected", "newer"]
    assert list_pod_names(search="OLD") == list_pod_names(search="a-r1-1") == ["older"]
    assert list_pod_names(search="waiting") == ["rejected"]
