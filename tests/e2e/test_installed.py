"""The lifecycle of one installation on the `make kind` cluster. The tests depend on their order."""

import itertools
import json
import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pytest

from tests.e2e.kind_cluster import KindCluster, build_runnable_pod, get_container_statuses, is_ready
from tests.e2e.release import Release
from tests.support.api import STRATEGIC_MERGE_PATCH, JsonObject, build_reference
from tests.support.chart import CommandError, run_command
from tests.support.processes import wait_until

NAME = "stowage-e2e"
# kind-config.yaml gives each worker a rack: r1 and r2 in zone a, r3 in zone b.
WORKERS = R1, R2, R3 = f"{NAME}-worker", f"{NAME}-worker2", f"{NAME}-worker3"


@pytest.fixture(scope="module")
def release(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Release]:
    cluster = KindCluster(NAME, tmp_path_factory.mktemp("kind"))
    try:
        run_command("make", "kind", f"KIND_CLUSTER={NAME}", env=cluster.env)
        cluster.connect()
        # From here on, every new replica and the test pod must pass the restricted Pod Security level.
        cluster.run_tool(
            "kubectl", "label", "namespace", "stowage", "pod-security.kubernetes.io/enforce=restricted"
        )
        yield Release(cluster)
    finally:
        cluster.delete()


@pytest.fixture(autouse=True)
def cluster(release: Release) -> Iterator[KindCluster]:
    cluster = release.cluster
    yield cluster
    # pytest shows these logs only for a failed test.
    with suppress(CommandError):
        log_flags = ["--selector=app.kubernetes.io/name=stowage", "--all-containers", "--prefix", "--tail=25"]
        logging.getLogger("pods").warning(
            cluster.run_tool("kubectl", "logs", "--namespace=stowage", *log_flags)
        )
    cluster.api.delete_all("batch/v1", "Job", "default")
    cluster.api.delete_all("v1", "Pod", "default")


def get_restart_counts(pod: JsonObject) -> dict[str, int]:
    return {name: status["restartCount"] for name, status in get_container_statuses(pod).items()}


def test_two_replicas_run_on_different_nodes_and_helm_test_passes(release: Release) -> None:
    leader, standby = release.wait_until_ready()
    assert leader["spec"]["nodeName"] != standby["spec"]["nodeName"]
    assert get_restart_counts(leader) == get_restart_counts(standby) == {"extender": 0, "kube-scheduler": 0}
    assert "Succeeded" in release.run_helm("test", "stowage")


def test_pods_avoid_a_node_with_high_cpu_usage(release: Release, cluster: KindCluster) -> None:
    # The worker with no replica has the lowest requests, so the default scheduler would favour it.
    [busy_node] = set(WORKERS) - {pod["spec"]["nodeName"] for pod in release.list_replicas()}
    cluster.api.create(
        build_runnable_pod(
            "busy", command="while :; do :; done", nodeName=busy_node, activeDeadlineSeconds=240
        )
    )

    def get_cpu_usage() -> dict[str, float]:
        path = "/api/v1/nodes/{}/proxy/stats/summary"
        stats = {node: cluster.api.request("GET", path.format(node))["node"] for node in WORKERS}
        return {node: round(stat["cpu"].get("usageNanoCores", 0) / 1e9, 2) for node, stat in stats.items()}

    def has_busy_node_highest_usage() -> bool:
        usage = get_cpu_usage()
        return usage.pop(busy_node) > max(usage.values()) + 0.2

    wait_until(
        has_busy_node_highest_usage,
        120,
        "the busy node to exceed the others by 0.2 cores (requires an idle core)",
    )
    time.sleep(11)  # two periods of load.interval
    # Without limits, each pod of unknown usage counts as up to 500m, and six would outweigh the busy pod.
    limits = {"cpu": "100m", "memory": "64Mi"}
    pods = cluster.api.create_many(build_runnable_pod(f"idle-{index}", limits=limits) for index in range(6))
    nodes = [cluster.wait_for_binding(pod) for pod in pods]
    pod_counts = {node: nodes.count(node) for node in WORKERS}
    print(f"\nCPU usage in cores: {get_cpu_usage()}; pods bound: {pod_counts}")
    assert busy_node not in nodes


def test_job_is_scheduled_into_one_rack(cluster: KindCluster) -> None:
    # Pods this large would be spread over the racks by load alone.
    pod = build_runnable_pod("member", {"within": "rack"})
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "300m"
    template = {"metadata": {"annotations": pod["metadata"]["annotations"]}, "spec": pod["spec"]}
    spec = {"parallelism": 4, "completions": 4, "template": template}
    cluster.api.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}, "spec": spec})

    def list_running_pods() -> list[JsonObject]:
        return cluster.api.list("v1", "Pod", "default", fieldSelector="status.phase=Running")

    wait_until(lambda: len(list_running_pods()) == 4, 120, "the Job's pods to run")
    assert len({pod["spec"]["nodeName"] for pod in list_running_pods()}) == 1


def test_pods_are_bound_to_their_preferred_locations(cluster: KindCluster) -> None:
    locations = [R1, "rack=r2", "zone=b"]
    pods = [
        cluster.api.create(build_runnable_pod(f"preferring-{index}", {"prefer": location}))
        for index, location in enumerate(locations)
    ]
    assert [cluster.wait_for_binding(pod) for pod in pods] == [R1, R2, R3]


def test_pod_falls_back_to_the_zone_after_its_locality_delay(cluster: KindCluster) -> None:
    cluster.run_tool("kubectl", "cordon", R1)
    try:
        started_at = time.monotonic()
        pod = cluster.api.create(build_runnable_pod("delayed", {"prefer": R1, "widen-after": "10s"}))
        message = cluster.wait_for_rejection(pod)
        assert cluster.wait_for_binding(pod) == R2
        elapsed_seconds = time.monotonic() - started_at
        print(f"\nwiden-after 10s: bound after {elapsed_seconds:.1f} s; rejection message: {message}")
    finally:
        cluster.run_tool("kubectl", "uncordon", R1)


def test_labelled_namespace_needs_no_scheduler_name(cluster: KindCluster) -> None:
    cluster.run_tool("kubectl", "label", "namespace", "default", "stowage.scheduler/enabled=true")
    try:
        pod = build_runnable_pod("opted-in", {"prefer": R3}, schedulerName="default-scheduler")
        wait_until(lambda: cluster.api.create(pod, dryRun="All")["spec"]["schedulerName"] == "stowage")
        assert cluster.wait_for_binding(cluster.api.create(pod)) == R3
    finally:
        cluster.run_tool("kubectl", "label", "namespace", "default", "stowage.scheduler/enabled-")


def test_commands_reach_the_leader_by_port_forward(cluster: KindCluster) -> None:
    # Only the extender has usage samples and decisions: a command that fell back would report neither.
    measured = {node["name"] for node in cluster.get_report("nodes")["nodes"] if node["measured"]}
    assert measured == {cluster.control_plane_node, *WORKERS}
    node = cluster.wait_for_binding(cluster.api.create(build_runnable_pod("explained")))
    assert cluster.get_report("explain", "explained")["decision"]["chosen"] == node


def test_every_pod_of_a_burst_is_bound_when_the_leader_is_killed(
    release: Release, cluster: KindCluster
) -> None:
    leader, _ = release.wait_until_ready()
    holder, pod_count = release.get_lease_holder(), 40
    bound_at: dict[str, float] = {}
    remaining_indexes = iter(range(pod_count))

    def advance_burst() -> bool:
        if (index := next(remaining_indexes, None)) is not None:
            cluster.api.create(build_runnable_pod(f"burst-{index}", {"exclude": R3}, command="true"))
        if index == pod_count // 4:
            cluster.send_signal(leader, "kube-scheduler", "SIGKILL")
            cluster.send_signal(leader, "extender", "SIGKILL")
        for pod in cluster.api.list("v1", "Pod", "default", fieldSelector="spec.nodeName!="):
            bound_at.setdefault(pod["metadata"]["name"], time.monotonic())
        return len(bound_at) == pod_count

    wait_until(advance_burst, 180, "every pod to be bound")
    max_gap = max(later - earlier for earlier, later in itertools.pairwise(sorted(bound_at.values())))
    print(f"\nleader killed: all {pod_count} pods bound; longest gap between bindings: {max_gap:.1f} s")
    assert release.get_lease_holder() != holder
    assert R3 not in {pod["spec"]["nodeName"] for pod in cluster.api.list("v1", "Pod", "default")}


def test_settings_upgrade_replaces_both_replicas(release: Release, cluster: KindCluster) -> None:
    initial_uids = {pod["metadata"]["uid"] for pod in release.wait_until_ready()}
    release.upgrade("--set=settings.load.decay=5m")
    assert not initial_uids & {pod["metadata"]["uid"] for pod in release.list_replicas()}
    pod = cluster.api.create(build_runnable_pod("after-upgrade", {"prefer": R2}))
    assert cluster.wait_for_binding(pod) == R2


def test_old_replicas_restart_with_their_own_files_after_a_bad_upgrade(
    release: Release, cluster: KindCluster, tmp_path: Path
) -> None:
    values = {"slurmTopology": "Include conf.d/a.conf\n"}
    values["slurmIncludes"] = {"conf.d/a.conf": f"SwitchName=s1 Nodes={R1},{R2}\nSwitchName=s2 Nodes={R3}\n"}
    (tmp_path / "values.json").write_text(json.dumps(values))
    release.upgrade(f"--values={tmp_path / 'values.json'}")
    leader, standby = release.wait_until_ready()
    revision = leader["metadata"]["labels"]["pod-template-hash"]

    def list_replicas(is_old: bool) -> list[JsonObject]:
        pods = release.list_replicas()
        return [pod for pod in pods if (pod["metadata"]["labels"]["pod-template-hash"] == revision) == is_old]

    # Helm can't detect the invalid Slurm file. With the new scheduler name, no pod below would be bound.
    release.start_upgrade("--set=slurmTopology=SwitchName=s1 Nodes=n[2-", "--set=schedulerName=renamed")
    try:
        wait_until(
            lambda: any(get_restart_counts(pod).get("extender") for pod in list_replicas(is_old=False)),
            120,
            "the new replica's extender to exit",
        )
        cluster.api.delete(standby, grace_seconds=5)
        cluster.send_signal(leader, "kube-scheduler", "SIGKILL")
        cluster.send_signal(leader, "extender", "SIGKILL")

        def have_old_replicas_restarted() -> bool:
            pods = {pod["metadata"]["uid"]: pod for pod in list_replicas(is_old=True)}
            restart_counts = get_restart_counts(pods[leader["metadata"]["uid"]])
            return (
                len(pods) == 2
                and standby["metadata"]["uid"] not in pods
                and all(restart_counts[name] > count for name, count in get_restart_counts(leader).items())
                and all(map(is_ready, pods.values()))
            )

        wait_until(have_old_replicas_restarted, 240, "the restarted and the recreated replica to be ready")
        pod = build_runnable_pod("after-bad-upgrade", {"prefer": "switch=s2", "within": "switch"})
        assert cluster.wait_for_binding(cluster.api.create(pod)) == R3
    finally:
        # Two revisions back is the release without Slurm files, which the later tests expect.
        revisions = json.loads(release.run_helm("history", "stowage", "--output=json"))
        release.run_helm("rollback", "stowage", revisions[-3]["revision"], "--wait")
    release.wait_until_ready()


def test_api_outage_restarts_no_extender_and_no_standby_container(
    release: Release, cluster: KindCluster
) -> None:
    leader, standby = release.wait_until_ready()
    api_server = cluster.api.get(
        build_reference("v1", "Pod", f"kube-apiserver-{cluster.control_plane_node}", "kube-system")
    )
    cluster.send_signal(api_server, "kube-apiserver", "SIGSTOP")
    time.sleep(35)  # longer than periodSeconds * failureThreshold of every liveness probe in the chart
    cluster.send_signal(api_server, "kube-apiserver", "SIGCONT")

    pod = cluster.api.create(build_runnable_pod("after-outage", {"prefer": R1}))
    assert cluster.wait_for_binding(pod) == R1
    # kube-scheduler exits when it can't renew its lease. Its restart shows that the statuses are current.
    wait_until(
        lambda: get_restart_counts(cluster.api.get(leader)) != get_restart_counts(leader),
        90,
        "the leader's status",
    )
    release.wait_until_ready()
    assert get_restart_counts(cluster.api.get(leader))["extender"] == get_restart_counts(leader)["extender"]
    assert get_restart_counts(cluster.api.get(standby)) == get_restart_counts(standby)


def test_standby_becomes_leader_when_the_leaders_extender_stays_down(
    release: Release, cluster: KindCluster
) -> None:
    leader, standby = release.wait_until_ready()
    # With kube-scheduler's image, the extender container fails on every restart.
    broken_container = {"name": "extender", "image": leader["spec"]["containers"][0]["image"]}
    cluster.send_signal(leader, "extender", "SIGKILL")
    cluster.api.patch(leader, {"spec": {"initContainers": [broken_container]}}, STRATEGIC_MERGE_PATCH)
    started_at = time.monotonic()
    pod = cluster.api.create(build_runnable_pod("bounded", {"prefer": R3, "within": "host"}))

    wait_until(
        lambda: release.get_lease_holder().startswith(standby["metadata"]["name"]),
        180,
        "the standby to become the leader",
    )
    print(f"\nextender kept down: the standby became the leader after {time.monotonic() - started_at:.1f} s")
    assert cluster.wait_for_binding(pod) == R3
    cluster.api.delete(leader)  # avoids waiting for its restart back-off


def test_switching_to_observe_mode_schedules_pending_pods(release: Release, cluster: KindCluster) -> None:
    release.wait_until_ready()
    pod = cluster.api.create(build_runnable_pod("unschedulable", {"exclude": "zone=a, zone=b"}))
    cluster.wait_for_rejection(pod)
    release.upgrade("--set=mode=observe")
    assert cluster.wait_for_binding(pod) in WORKERS
    assert all(map(is_ready, release.list_replicas()))


def test_uninstall_deletes_every_resource(release: Release, cluster: KindCluster) -> None:
    kinds = set(cluster.run_tool("kubectl", "api-resources", "--verbs=list", "--output=name").split())
    all_kinds = ",".join(kinds - {"events", "events.events.k8s.io", "componentstatuses", "endpoints"})

    def list_release_resources() -> list[str]:
        names = cluster.run_tool("kubectl", "get", all_kinds, "--all-namespaces", "--output=name").split()
        return [
            name for name in names if "stowage" in name and NAME not in name and name != "namespace/stowage"
        ]

    assert "lease.coordination.k8s.io/stowage" in list_release_resources()
    release.run_helm("uninstall", "stowage", "--wait")
    wait_until(lambda: not release.list_replicas(), 90, "the replicas to be deleted")
    assert list_release_resources() == []
