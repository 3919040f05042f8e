"""Faults in an idle cluster, where no unrelated event can mask a missing requeue by Stowage."""

from contextlib import contextmanager

import pytest

from tests.support import objects
from tests.support.fault_workload import build_delayed_pod
from tests.support.faults import expect_task_failure, inject_proxy_fault
from tests.support.proxy import HANG


@pytest.fixture(autouse=True)
def cluster(fault_cluster):
    """The FaultInjectionCluster, without pods."""
    fault_cluster.delete_workloads()
    return fault_cluster


@contextmanager
def run_second_extender(cluster, *args, **options):
    """Set `cluster.stowage` to a second extender that only the test calls. Yield its proxy."""
    proxy, original_process = cluster.start_proxy(), cluster.stowage
    proxy.get_fault = options.pop("get_fault", proxy.get_fault)
    cluster.stowage = cluster.start_stowage(proxy, *args, **options)
    try:
        yield proxy
        assert cluster.stowage.stop() == 0
        assert cluster.stowage.read_log().endswith("stopped\n")
        assert "Traceback" not in cluster.stowage.read_log()
    finally:
        cluster.stowage.kill()
        cluster.stowage = original_process


def call_webhook(cluster, verb, pod, **fields):
    body = {"Pod": pod, "NodeNames": ["a-r1-0", "b-r1-0"]} | fields
    return cluster.http.post(f"{cluster.stowage.url}/{verb}", json=body)


def test_requeue_lost_in_extender_crash_is_repeated_after_restart(cluster):
    with inject_proxy_fault(
        cluster.proxy, (503, "service unavailable"), lambda request: request.method == "PATCH"
    ):
        pod = cluster.api.create(build_delayed_pod("delayed"))
        cluster.wait_for_rejection(pod)
        cluster.stowage.kill()
    cluster.stowage.start()
    assert cluster.wait_for_binding(pod, 120).startswith("a-r1-")


def test_requeues_forbidden_in_one_namespace_are_retried_and_do_not_block_others(cluster):
    cluster.ensure_namespace("strict")
    forbidden_pods = [build_delayed_pod(f"delayed-{index}", "100ms") for index in range(20)]
    for pod in forbidden_pods:
        pod["metadata"]["namespace"] = "strict"
    with inject_proxy_fault(
        cluster.proxy, (403, "denied by policy"), lambda request: "/strict/" in request.path
    ):
        with expect_task_failure(cluster, "writing to the API server"):
            cluster.api.create_many(forbidden_pods)
        assert cluster.wait_for_binding(cluster.api.create(build_delayed_pod("other", "100ms")), 120)
    assert all(cluster.wait_for_binding(pod, 120) for pod in forbidden_pods)


def test_unsynced_extender_is_live_but_not_ready_rejects_calls_and_stops_cleanly(cluster):
    def hang_pod_requests(request):
        return HANG if request.path == "/api/v1/pods" else None

    with run_second_extender(cluster, get_fault=hang_pod_requests, wait=False):
        cluster.wait_until(lambda: cluster.get_metric("stowage_nodes"), "the nodes to be listed")
        assert cluster.http.get(f"{cluster.stowage.metrics_url}/readyz").status_code == 503
        pod = objects.build_pod("p")
        expected_result = {"Error": "stowage: not ready: the cluster cache has not synced"}
        assert call_webhook(cluster, "filter", pod).json() == expected_result
        assert call_webhook(cluster, "prioritize", pod).status_code == 503
        assert call_webhook(cluster, "preempt", pod, NodeNameToMetaVictims={}).status_code == 503
        assert cluster.get_metric("stowage_pods") == cluster.get_metric("stowage_decisions_total") == 0


def test_replica_with_unreadable_lease_rejects_while_stale_and_requeues_on_recovery(cluster):
    pod = cluster.api.create(objects.build_pod("p", scheduler="none", placement={"exclude": "a-r1-0"}))
    with run_second_extender(cluster, "--lease", "stowage/forbidden", stale_seconds=3) as proxy:
        assert cluster.get_metric("stowage_leading") == 0
        with inject_proxy_fault(proxy, (503, "service unavailable")):
            proxy.abort_watches()
            cluster.wait_until(
                lambda: "the node or pod watch is stale" in call_webhook(cluster, "filter", pod).text,
                "the pod to be rejected as stale",
            )
            assert call_webhook(cluster, "filter", objects.build_pod("plain")).json()["NodeNames"]
        cluster.wait_until(
            lambda: "requeued: a node became feasible" in str(cluster.api.get(pod)["status"]),
            "the requeue patch",
        )
        cluster.wait_until(
            lambda: call_webhook(cluster, "filter", pod).json()["NodeNames"] == ["b-r1-0"],
            "the pod to pass the filter",
        )


def test_observe_mode_rejects_nothing_writes_nothing_and_counts_avoidable_bindings(cluster):
    cluster.api.patch(objects.build_node_metrics("b-r1-0", 0), objects.build_node_metrics("b-r1-0", 63))
    with run_second_extender(cluster, "--observe") as proxy:
        cluster.wait_for_usage_polls()
        for name, node in (("overloaded", "b-r1-0"), ("underloaded", "a-r1-0")):
            pod = cluster.api.create(objects.build_pod(name, scheduler="none", placement={"exclude": node}))
            assert call_webhook(cluster, "filter", pod).json()["NodeNames"] == ["a-r1-0", "b-r1-0"]
            assert {score["Score"] for score in call_webhook(cluster, "prioritize", pod).json()} == {0}
            binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node}}
            cluster.api.request("POST", f"{cluster.api.get_path(pod)}/binding", binding)
        cluster.wait_until(
            lambda: cluster.get_metric("stowage_observed_bindings_total") == 2, "both bindings to be observed"
        )
        assert cluster.get_metric("stowage_observed_avoidable_bindings_total") == 1
        # By the time the leader has written this Event, a write by the observer would be visible too.
        cluster.wait_until(
            lambda: cluster.list_events(pod, "AnnotationsIgnored"), "the leader's warning Event"
        )
        assert not proxy.write_paths


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"Pod": None}, "Pod is missing"),
        ({"NodeNames": None}, "NodeNames and Nodes are both missing; send one"),
        ({"NodeNames": [1]}, "NodeNames: Expected `str`"),
        ({"NodeNames": ["n"] * 50_001}, "NodeNames: Expected `array` of length <= 50000"),
        ({"Pod": objects.build_pod("p", "lots")}, "cpu: 'lots' is not a quantity; expected a value such as"),
        ({"Pod": objects.build_pod("p", priority=2**31)}, "$.spec.priority"),
    ],
)
def test_invalid_request_names_the_field_and_leaves_state_unchanged(cluster, fields, expected_message):
    initial_state = cluster.fetch_state()
    response = call_webhook(cluster, "filter", objects.build_pod("p"), **fields)
    assert (response.status_code, expected_message in response.json()["Error"]) == (400, True), response.text
    assert cluster.fetch_state() == initial_state


def test_unparsable_pod_is_logged_and_does_not_block_scheduling(cluster):
    cluster.api.create(objects.build_pod("unparsable", "1e1002", scheduler="none"))
    assert cluster.schedule_pod(objects.build_pod("valid"))
    cluster.wait_until(
        lambda: "default/unparsable: cpu:" in cluster.stowage.read_log(), "the log to name the pod"
    )
