"""The request forms of the extender protocol, as sent by kube-scheduler and by other clients."""

import json
import re
import socket

import pytest

from tests.support.objects import (
    ZONE,
    build_node,
    build_pod,
    build_preferred_pod_affinity,
    build_soft_spread_constraint,
)

NODES = [
    build_node("a", zone="x"),
    build_node("b", zone="x"),
    build_node("c", zone="y"),
    build_node("d", zone="y"),
]
NODE_NAMES = list("abcd")


@pytest.fixture
def call_webhook(cluster):
    cluster.add_nodes(NODES, cpu_usage={"a": 3, "b": 1, "c": 2, "d": 4})
    created_pods = []

    def call_webhook(verb, pod, pod_key="Pod", **request):
        # Stowage caches a pod from a webhook call until its deletion event, so the pod must exist.
        if pod not in created_pods:
            pod["spec"]["schedulerName"] = "nobody"
            pod["metadata"] = cluster.api.create(pod)["metadata"]
            created_pods.append(pod)
        return cluster.http.post(f"/{verb}", json={pod_key: pod, **request}).raise_for_status().json()

    return call_webhook


def test_filter_returns_one_node_for_either_request_form_and_any_key_case(call_webhook):
    pod = build_pod("p")
    assert call_webhook("filter", pod, Nodes=None, NodeNames=NODE_NAMES)["NodeNames"] == ["b"]
    assert call_webhook("filter", pod, "pod", nodenames=NODE_NAMES)["NodeNames"] == ["b"]
    result = call_webhook("filter", pod, Nodes={"items": NODES}, NodeNames=None)
    assert result["Nodes"] == {"items": [NODES[1]]}


def test_prioritize_scores_by_rank_without_a_preceding_filter_call(call_webhook):
    priorities = call_webhook("prioritize", build_pod("p"), NodeNames=NODE_NAMES)
    scores = {priority["Host"]: priority["Score"] for priority in priorities}
    assert scores == {"b": 10, "c": 9, "a": 4, "d": 0}


def test_filter_returns_the_best_node_per_equivalence_class_for_soft_terms(call_webhook):
    pod = build_pod("p", topologySpreadConstraints=[build_soft_spread_constraint("web", ZONE)])
    assert call_webhook("filter", pod, NodeNames=NODE_NAMES)["NodeNames"] == ["b", "c"]
    assert call_webhook("prioritize", pod, NodeNames=["c", "b"]) == [
        {"Host": "c", "Score": 9},
        {"Host": "b", "Score": 10},
    ]


def test_filter_returns_all_feasible_nodes_for_unsupported_soft_terms(call_webhook):
    pod = build_pod(
        "p", affinity=build_preferred_pod_affinity("web", namespaceSelector={"matchLabels": {"team": "x"}})
    )
    assert call_webhook("filter", pod, NodeNames=NODE_NAMES)["NodeNames"] == ["b", "c", "a", "d"]


def test_filter_returns_a_constant_reason_for_each_rejected_node(call_webhook):
    pod = build_pod("p", placement={"exclude": "a, b", "prefer": "zone=x", "within": "zone"})
    result = call_webhook("filter", pod, NodeNames=NODE_NAMES)
    assert result["NodeNames"] == []
    assert result["FailedAndUnresolvableNodes"] == {
        **dict.fromkeys("ab", "stowage: excluded by the pod's exclude annotation"),
        **dict.fromkeys("cd", "stowage: outside the zone of the pod's prefer or near targets"),
    }


def test_preempt_preserves_victim_order_and_drops_candidates_without_victims(call_webhook):
    pod = build_pod("p", placement={"exclude": "c"})
    meta_victims = {"Pods": [{"UID": "2"}, {"UID": "1"}], "NumPDBViolations": 1}
    expected = {"NodeNameToMetaVictims": {"a": meta_victims}}
    candidates = {"a": meta_victims, "b": {"Pods": None}, "c": meta_victims}
    assert call_webhook("preempt", pod, NodeNameToMetaVictims=candidates) == expected
    full_victims = {"Pods": [{"metadata": {"uid": uid}} for uid in "21"], "NumPDBViolations": 1}
    assert call_webhook("preempt", pod, NodeNameToVictims={"a": full_victims, "c": full_victims}) == expected


def test_kube_scheduler_can_send_full_node_objects(cluster):
    cluster.add_nodes(NODES, cpu_usage={"a": 3, "b": 1, "c": 2, "d": 4})

    def disable_node_cache(config):
        config["profiles"][0]["schedulerName"] = "full-nodes"
        config["extenders"][0]["nodeCacheCapable"] = False

    scheduler = cluster.control_plane.start_scheduler(cluster.stowage.port, disable_node_cache)
    try:
        assert cluster.schedule_pod(build_pod("p", scheduler="full-nodes")) == "b"
    finally:
        scheduler.kill()


def test_pipelined_requests_with_different_framing_are_answered_in_order(cluster, call_webhook):
    pod = build_pod("p")
    call_webhook("filter", pod, NodeNames=NODE_NAMES)

    def build_request(name, *headers, chunked=False):
        body = json.dumps({"Pod": pod, "NodeNames": [name]})
        framing = "Transfer-Encoding: chunked" if chunked else f"Content-Length: {len(body)}"
        body = f"{len(body):x}\r\n{body}\r\n0\r\n\r\n" if chunked else body
        return "\r\n".join(("POST /filter HTTP/1.1", "Host: localhost", framing, *headers, "", body))

    requests = (
        build_request("a"),
        build_request("b", chunked=True),
        build_request("c"),
        build_request("d", "Connection: close"),
    )
    with socket.create_connection(("127.0.0.1", cluster.stowage.port), 30) as connection:
        connection.sendall("".join(requests).encode())
        with connection.makefile() as responses:
            assert re.findall(r'"NodeNames":\["(.)"\]', responses.read()) == NODE_NAMES


@pytest.mark.parametrize("header", [{"Origin": "http://example.com"}, {"Host": "example.com"}])
def test_cross_origin_webhook_request_is_forbidden(cluster, header):
    body = {"Pod": build_pod("p"), "NodeNames": NODE_NAMES}
    assert cluster.http.post("/filter", json=body, headers=header).status_code == 403
    assert cluster.get_metric("stowage_pods") == 0
