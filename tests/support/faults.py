"""Faults for a FaultInjectionCluster, as context managers.

Each injects its fault on entry. On exit it waits for evidence that the fault took effect, and clears it.
"""

import json
import socket
from contextlib import contextmanager
from functools import partial

from tests.support import objects
from tests.support.api import build_reference
from tests.support.proxy import HANG

_LEASE = build_reference("coordination.k8s.io/v1", "Lease", "stowage", "stowage")
_CLUSTER_ROLE = build_reference("rbac.authorization.k8s.io/v1", "ClusterRole", "stowage")
_FAILURES_METRIC = "stowage_background_failures_total"
_RESTARTS_METRIC = "stowage_background_restarts_total"


@contextmanager
def expect_metric_increase(cluster, metric, **labels):
    initial_value = cluster.get_metric(metric, **labels)
    yield
    cluster.wait_until(
        lambda: cluster.get_metric(metric, **labels) > initial_value, f"{metric} {labels} to increase"
    )


def expect_task_failure(cluster, task):
    return expect_metric_increase(cluster, _FAILURES_METRIC, task=task)


@contextmanager
def inject_proxy_fault(proxy, fault, matches_request=lambda request: True):
    """Apply `fault` to matching requests. Yield a predicate that is true once a request has matched."""
    initial_count = proxy.injected_count
    proxy.get_fault = lambda request: fault if matches_request(request) else None
    try:
        yield lambda: proxy.injected_count > initial_count
    finally:
        proxy.clear_faults()


@contextmanager
def kill_extender(cluster):
    cluster.stowage.kill()
    yield
    cluster.stowage.start()


@contextmanager
def kill_scheduler(cluster):
    cluster.scheduler.kill()
    yield
    cluster.scheduler.start()


@contextmanager
def restart_api_server(cluster):
    with expect_task_failure(cluster, "watching pods"):
        cluster.control_plane.stop_api_server()
    cluster.control_plane.restart_api_server()
    yield


@contextmanager
def compact_etcd(cluster):
    """Compact while Stowage is disconnected, so that its resourceVersion has expired when it reconnects."""
    with (
        expect_metric_increase(cluster, "stowage_watch_lists_total", kind="Pod"),
        inject_proxy_fault(cluster.proxy, (503, "service unavailable")),
    ):
        cluster.proxy.abort_watches()
        yield
        cluster.control_plane.compact_etcd()
        cluster.control_plane.restart_api_server()


@contextmanager
def stall_watches(cluster):
    initial_count = cluster.get_metric(_FAILURES_METRIC, task="watching pods")

    def has_watch_failed():
        cluster.proxy.stall_watches()  # repeated, because a watch may have been reconnecting
        return cluster.get_metric(_FAILURES_METRIC, task="watching pods") > initial_count

    cluster.proxy.stall_watches()
    yield
    cluster.wait_until(has_watch_failed, "the stalled pod watch to time out")


@contextmanager
def throttle_requests(cluster):
    with (
        inject_proxy_fault(cluster.proxy, (429, "too many requests")),
        expect_task_failure(cluster, "writing to the API server"),
    ):
        cluster.proxy.abort_watches()
        yield


@contextmanager
def rotate_token(cluster):
    with expect_task_failure(cluster, "watching pods"):
        cluster.api.delete(cluster.token_secret)
        if not cluster.is_soak:
            # The API server's authentication cache accepts a revoked token for another 10 s.
            cluster.proxy.revoked_tokens.add(cluster.token_file.read_text())
            cluster.proxy.abort_watches()
        yield
    assert "401 Unauthorized" in cluster.stowage.read_log()
    cluster.issue_token()


@contextmanager
def revoke_permission(cluster, verb, resource):
    rules = cluster.api.get(_CLUSTER_ROLE)["rules"]
    reduced_rules = [rule | {"resources": [*{*rule["resources"]} - {resource}] or ["none"]} for rule in rules]
    log_offset = len(cluster.stowage.read_log())
    cluster.api.patch(_CLUSTER_ROLE, {"rules": reduced_rules})
    cluster.proxy.abort_watches()
    try:
        yield
        expected_message = f'cannot {verb} resource "{resource}"'
        cluster.wait_until(
            lambda: expected_message in cluster.stowage.read_log()[log_offset:],
            "the missing permission to be logged",
        )
    finally:
        cluster.api.patch(_CLUSTER_ROLE, {"rules": rules})


@contextmanager
def deny_bindings(cluster):
    api = cluster.api
    api_version = "admissionregistration.k8s.io/v1"
    message = "binding denied by the test policy"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    # Only each group's first member is bound, so the other members must be retried in its domain.
    validation = {"expression": "object.metadata.name.endsWith('-0')", "message": message}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}
    policy_objects = api.create_many(
        [
            build_reference(api_version, "ValidatingAdmissionPolicy", "deny") | {"spec": policy},
            build_reference(api_version, "ValidatingAdmissionPolicyBinding", "deny")
            | {"spec": {"policyName": "deny", "validationActions": ["Deny"]}},
        ]
    )
    probe_binding = {"metadata": {"name": "probe"}, "target": {"kind": "Node", "name": "a-r1-0"}}
    path = "/api/v1/namespaces/default/pods/probe/binding"
    cluster.wait_until(lambda: message in api.http.post(path, json=probe_binding).text, "the policy to apply")
    yield
    cluster.wait_until(lambda: message in str(api.list("v1", "Pod")), "a binding to fail")
    for policy_object in policy_objects:
        api.delete(policy_object)


@contextmanager
def fail_usage_source(cluster, fault):
    selectors = {"labelSelector": "role notin (unschedulable,waiting)", "fieldSelector": "spec.nodeName="}
    with inject_proxy_fault(
        cluster.proxy, fault, lambda request: "/metrics.k8s.io/" in request.path
    ) as was_injected:
        yield
        cluster.wait_until(was_injected, "the usage source to be polled")
        cluster.wait_until(
            lambda: not cluster.api.list("v1", "Pod", **selectors), "pods to be bound without usage samples"
        )
    with expect_metric_increase(cluster, "stowage_load_polls_total"):
        pass


def _build_invalid_metrics_response():
    sample = objects.build_node_metrics("a-r1-0", "-3", "1e999") | {
        "timestamp": "9999-01-01T00:00:00Z",
        "window": "-1s",
    }
    return 200, json.dumps({"items": [sample, None, 7]})


@contextmanager
def skew_clock(cluster, seconds):
    cluster.proxy.clock_skew_seconds = seconds
    cluster.proxy.abort_watches()
    yield
    cluster.proxy.clock_skew_seconds = 0


@contextmanager
def churn_nodes(cluster):
    layout = {f"c/r{index}": 10 for index in range(100 if cluster.is_soak else 10)}
    with expect_metric_increase(cluster, "stowage_nodes"):
        cluster.api.create_many(objects.build_racks(layout))
    yield
    cluster.api.delete_all("v1", "Node", labelSelector=f"{objects.ZONE}=c")


@contextmanager
def crash_background_tasks(cluster):
    errors_by_target = {
        "cache.put_pod": "runtime",
        "cache.put_owner": "cancellation",
        "cache.record_node_samples": "runtime",
        "scheduler.tick": "runtime",
        "backend._writer._patch_condition": "runtime",
    }
    expected_count = cluster.get_metric(_RESTARTS_METRIC) + len(errors_by_target)
    for target, error in errors_by_target.items():
        cluster.inject_exception(target, error)
    yield
    cluster.wait_until(
        lambda: cluster.get_metric(_RESTARTS_METRIC) >= expected_count, "every task to restart"
    )


@contextmanager
def fail_over_to_standby(cluster):
    cluster.api.patch(_LEASE, {"spec": {"holderIdentity": "another-replica_1"}})
    proxy = cluster.start_proxy()
    standby = cluster.start_stowage(proxy, "--lease", "stowage/stowage")
    yield
    cluster.stowage.kill()
    cluster.scheduler.kill()
    cluster.stowage, cluster.proxy = standby, proxy
    assert cluster.get_metric("stowage_leading") == 0
    assert not proxy.write_paths
    cluster.api.patch(_LEASE, {"spec": {"holderIdentity": f"{socket.gethostname()}_2"}})
    cluster.scheduler = cluster.start_scheduler()
    cluster.wait_until(lambda: cluster.get_metric("stowage_leading"), "the standby to become the leader")


FAULTS = frozendict(
    watches_stalled=stall_watches,
    requests_throttled=throttle_requests,
    token_rotated=rotate_token,
    pod_status_patch_forbidden=partial(revoke_permission, verb="patch", resource="pods/status"),
    pod_watch_forbidden=partial(revoke_permission, verb="watch", resource="pods"),
    job_watch_forbidden=partial(revoke_permission, verb="watch", resource="jobs"),
    bindings_denied=deny_bindings,
    usage_source_hangs=partial(fail_usage_source, fault=HANG),
    usage_source_returns_500=partial(fail_usage_source, fault=(500, "no metrics")),
    usage_source_returns_invalid_samples=partial(fail_usage_source, fault=_build_invalid_metrics_response()),
    usage_source_returns_html=partial(fail_usage_source, fault=(200, "<html>")),
    api_server_clock_ahead=partial(skew_clock, seconds=300),
    api_server_clock_behind=partial(skew_clock, seconds=-300),
    node_churn=churn_nodes,
    background_tasks_crash=crash_background_tasks,
    extender_killed=kill_extender,
    scheduler_killed=kill_scheduler,
    api_server_restarted=restart_api_server,
    etcd_compacted=compact_etcd,
    leader_failover=fail_over_to_standby,
)
