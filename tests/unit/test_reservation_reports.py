"""Reservations, preemption vetoes and volume conflicts in `groups` and `explain`."""

import socket

import msgspec
import pytest

from extender.cli.diagnosis import QueryResult, diagnose_pod
from extender.cli.extender_client import ExtenderClient
from extender.kube.pod_diagnostics import PodDiagnostics
from extender.model.api_types import Condition, Metadata
from extender.model.quantities import GIB
from extender.reports.schema import Explanation
from extender.scheduler.gang.victims import Victims
from tests.support import objects, volumes
from tests.support.commands import run_stowage
from tests.support.in_memory_cluster import InMemoryCluster, convert_pod
from tests.support.in_process_server import InProcessServer

NO_FIT = "0/4 nodes are available: 4 Insufficient nvidia.com/gpu."
NO_VICTIMS = " preemption: 0/4 nodes are available: 4 No preemption victims found for incoming pod."
VETO = " preemption: no candidate node for preemption"


@pytest.fixture
def cluster():
    cluster = InMemoryCluster(objects.build_racks({"a/r1": 2, "a/r2": 2}, gpus=8))
    cluster.scheduler.on_started_leading(cluster.now)
    return cluster


def create_gang(cluster, name="train", size=2, count=None, **options):
    placement = {"within": "rack", "group-size": size}
    manifests = objects.build_pods(
        name, count or size, 2, "1Gi", gpus=8, owner=("Job", name), placement=placement, **options
    )
    return [cluster.create_pod(manifest) for manifest in manifests]


def fill_nodes(cluster, *node_names, **options):
    for node_name in node_names or list(cluster.cache.nodes.indexes):
        name = cluster.create_pod(objects.build_pod(f"on-{node_name}", gpus=8, **options))
        cluster.bind_pod(name, node_name)


def mark_unschedulable(cluster, names):
    for name in names:
        cluster.update_pod(name, conditions=[{"type": "PodScheduled", "status": "False", "message": NO_FIT}])
    cluster.advance_time(1)


def call_preempt(cluster, name):
    candidates = {
        pod["spec"]["nodeName"]: Victims([pod["metadata"]["uid"]])
        for pod in cluster.pods.values()
        if pod["spec"].get("nodeName")
    }
    pod = convert_pod(cluster.pods[name])
    return cluster.scheduler.filter_preemption_candidates(pod, candidates, cluster.now)


def get_explanation(cluster, name):
    return InProcessServer(cluster).get_report("explain", pod=name)


def diagnose(cluster, name, message, *, has_extender=True, nominated_node=""):
    """Return the CLI's explanation, given the message of the pod's PodScheduled condition."""
    condition = msgspec.convert({"type": "PodScheduled", "status": "False", "message": message}, Condition)
    metadata = msgspec.convert(cluster.pods[name]["metadata"], Metadata)
    pod = PodDiagnostics(metadata, "", "stowage", [], nominated_node, condition, [])
    explanation = msgspec.convert(get_explanation(cluster, name), Explanation) if has_extender else None
    return diagnose_pod(pod, QueryResult(explanation, lease="stowage/stowage"), None, cluster.now)


def block_pod_with_waiting_gang(cluster):
    """Reserve rack r1 for a gang of priority 10, and reject the pod `small` on its one free node."""
    fill_nodes(cluster, "a-r1-1", "a-r2-0", "a-r2-1", priority=10)
    mark_unschedulable(cluster, create_gang(cluster, priority=10))
    assert cluster.schedule_pod(objects.build_pod("small", gpus=1)) is None


def test_waiting_reservation_is_reported_for_the_gang_and_for_the_blocked_pod(cluster):
    block_pod_with_waiting_gang(cluster)
    [group] = InProcessServer(cluster).get_report("groups")["groups"]
    reservation = group["hold"]
    assert reservation == {
        "kind": "waiting",
        "namespace": "default",
        "group": "Job/train",
        "pods": 2,
        "uncreated": 0,
        "nodes": ["a-r1-0", "a-r1-1"],
        "resources": {"cpu": 4, "memory": 2 * GIB, objects.GPU: 16},
        "firm": True,
        "priority": 10,
        "blocksEqualPriority": False,
        "secondsLeft": reservation["secondsLeft"],
        "expiresAt": pytest.approx(cluster.now + reservation["secondsLeft"], abs=0.1),
    }
    assert "reserved nodes to finish" in group["waitsFor"]
    member, blocked = get_explanation(cluster, "train-0"), get_explanation(cluster, "small")
    assert (member["reservation"], member["blockedBy"]) == (reservation, [])
    assert (blocked["reservation"], blocked["blockedBy"], blocked["cause"]) == (
        None,
        [reservation],
        "refused",
    )


@pytest.mark.parametrize("command", [["groups"], ["explain", "small"], ["explain", "train-0"]])
def test_commands_print_the_kind_group_resources_and_expiry(cluster, command, monkeypatch):
    block_pod_with_waiting_gang(cluster)
    document = get_explanation(cluster, command[1]) if command[1:] else None
    document = document or InProcessServer(cluster).get_report("groups")

    async def fetch_reports(_, requests):
        return [msgspec.convert(document, request.report_type) for request in requests]

    monkeypatch.setattr(ExtenderClient, "fetch_reports", fetch_reports)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        output = run_stowage(*command, "--url", f"http://127.0.0.1:{unused_socket.getsockname()[1]}").stdout
    [row] = (" ".join(line.split()) for line in output.splitlines() if line.startswith("default/Job/train"))
    assert row.startswith(
        "default/Job/train waiting 2 cpu=4,memory=2Gi,nvidia.com/gpu=16 a-r1-0,a-r1-1 priority < 10 "
    )
    assert row.endswith("(in 10m)")


def test_ended_reservation_is_not_reported_as_blocking(cluster):
    block_pod_with_waiting_gang(cluster)
    for name in ("train-0", "train-1"):
        cluster.delete_pod(name)
    report = get_explanation(cluster, "small")
    assert (report["blockedBy"], "has ended" in report["remedy"]) == ([], True)


def test_reservation_that_admits_equal_priority_is_not_named_as_blocking(cluster):
    fill_nodes(cluster, "a-r1-1", "a-r2-0", "a-r2-1")
    mark_unschedulable(cluster, create_gang(cluster))
    [reservation] = cluster.cache.reservations.by_group.values()
    assert [reservation.blocks_priority(priority) for priority in (-1, 0, 1)] == [True, False, False]


def test_gang_names_the_starting_reservation_that_takes_its_capacity(cluster):
    fill_nodes(cluster, "a-r2-0")
    [first] = create_gang(cluster, "first", count=1)
    assert cluster.schedule_pod(first) == "a-r1-0"
    second, _ = create_gang(cluster, "second")
    assert cluster.schedule_pod(second) is None
    [blocking] = get_explanation(cluster, second)["blockedBy"]
    assert (blocking["group"], blocking["kind"], blocking["uncreated"]) == ("Job/first", "starting", 1)


def test_replacement_slot_is_reported_for_the_blocked_pod(cluster):
    fill_nodes(cluster, "a-r2-0", "a-r2-1")
    _, failed_node = map(cluster.schedule_pod, create_gang(cluster))
    cluster.update_pod("train-1", phase="Failed")
    assert cluster.schedule_pod(objects.build_pod("small", gpus=1)) is None
    [blocking] = get_explanation(cluster, "small")["blockedBy"]
    assert (blocking["kind"], blocking["nodes"]) == ("replacement", [failed_node])


def test_preempting_gang_is_told_to_wait(cluster):
    fill_nodes(cluster)
    names = create_gang(cluster, priority=1000)
    assert call_preempt(cluster, names[0])
    [group] = InProcessServer(cluster).get_report("groups")["groups"]
    assert (group["hold"]["kind"], "victims" in group["waitsFor"]) == ("preempting", True)
    for name in names:
        report = diagnose(cluster, name, NO_FIT + VETO)
        assert "waits for its victims" in report.summary
        assert (report.hint, report.is_preemption_vetoed) == ("No action is needed.", False)


@pytest.mark.parametrize("has_extender", [True, False])
def test_vetoed_preemption_is_the_cause(cluster, has_extender):
    fill_nodes(cluster)
    name, *_ = create_gang(cluster, size=3, priority=1000)
    assert not call_preempt(cluster, name)
    report = diagnose(cluster, name, NO_FIT + VETO, has_extender=has_extender)
    assert (report.cause, report.is_preemption_vetoed) == ("refused", True)
    assert "Stowage vetoed the preemption" in report.summary
    assert ("even after preempting" if has_extender else "Free capacity") in report.hint


def test_veto_of_an_earlier_attempt_is_not_the_cause(cluster):
    fill_nodes(cluster)
    name, *_ = create_gang(cluster, size=3, priority=1000)
    assert not call_preempt(cluster, name)
    report = diagnose(cluster, name, NO_FIT + NO_VICTIMS)
    assert (report.cause, report.is_preemption_vetoed) == ("built-in filters", False)


@pytest.mark.parametrize(
    ("options", "obstacle"),
    [
        ({"priority": 1000, "preemptionPolicy": "Never"}, "a member has preemptionPolicy: Never"),
        ({}, "no pod has a lower priority"),
    ],
)
@pytest.mark.parametrize(("size", "hint"), [(2, "its reserved nodes finish"), (3, "members in one rack")])
def test_gang_that_cannot_preempt_gets_that_reason(cluster, options, obstacle, size, hint):
    fill_nodes(cluster)
    mark_unschedulable(cluster, create_gang(cluster, size=size, **options))
    report = diagnose(cluster, "train-0", NO_FIT + NO_VICTIMS)
    assert hint in report.hint
    assert f"The gang cannot preempt, because {obstacle}." in report.notes


@pytest.mark.parametrize(
    ("failure", "hint"),
    [
        ("2 Insufficient cpu, 2 node(s) didn't find available persistent volumes to bind", "volumes are the"),
        ("4 node(s) didn't match PersistentVolume's node affinity", "volumes are the"),
        ("4 node(s) had volume node affinity conflict", "volumes are the"),
        ('persistentvolumeclaim "data" not found', "volumes are the"),
        ("4 cannot allocate all claims", "DRA devices are the"),
        ("4 Insufficient cpu", "Lower its requests"),
    ],
)
def test_hint_follows_the_built_in_filter_that_failed(cluster, failure, hint):
    name = cluster.create_pod(objects.build_pod("p"))
    assert hint in diagnose(cluster, name, f"0/4 nodes are available: {failure}.{NO_VICTIMS}").hint


def test_nominated_pod_is_told_to_wait(cluster):
    name = cluster.create_pod(objects.build_pod("p"))
    assert "No action is needed" in diagnose(cluster, name, NO_FIT, nominated_node="a-r1-0").hint


@pytest.mark.parametrize("placement", [{"group-size": 2}, {"prefer": "a-r1-0"}])
@pytest.mark.parametrize("is_full", [False, True])
def test_within_names_volumes_only_if_its_domain_has_capacity(cluster, placement, is_full):
    options = {"owner": ("Job", "db"), "placement": {"within": "rack", **placement}, "gpus": 8}
    cluster.bind_pod(cluster.create_pod(objects.build_pod("db-0", **options)), "a-r1-0")
    if is_full:
        fill_nodes(cluster, "a-r1-1")
    name = cluster.create_pod(
        objects.build_pod("db-1", volumes=volumes.build_claim_volumes("data"), **options)
    )
    assert not cluster.filter_nodes(name, ["a-r2-0"]).node_names
    hint = get_explanation(cluster, name)["remedy"]
    assert ("volumes" in hint, "Free capacity" in hint) == (not is_full, is_full)
