"""The nodes and groups reports, and cooperative yielding in large reports."""

import asyncio
import json

import msgspec
import pytest

from extender.files.rank_request import RankRequest
from extender.model.quantities import GIB
from extender.reports.groups import build_groups_report
from extender.reports.nodes import build_nodes_report
from extender.reports.rank import build_rank_report
from tests.support import objects
from tests.support.commands import run_stowage
from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.in_process_server import InProcessServer


@pytest.fixture
def cluster():
    """Return a cluster in which each node is named after its state."""
    cordoned = objects.build_node("cordoned", rack="r2") | {"spec": {"unschedulable": True}}
    rack_nodes = [
        objects.build_node(name, rack="r1", labels={"kind": name}) for name in ("ok", "overloaded", "stale")
    ]
    cluster = InMemoryCluster([*rack_nodes, cordoned, objects.build_node("unread", rack="r2")])
    for name, cores, age in (("ok", 2, 5), ("overloaded", 7, 0), ("stale", 1, 600), ("cordoned", 0, 0)):
        cluster.record_node_usage(name, cores, age=age)
    return cluster


def build_member(name, job="train", namespace="default", cpu=4, **placement):
    return objects.build_pod(name, cpu, owner=("Job", job), namespace=namespace, placement=placement)


def test_node_summary_has_requests_sample_and_decayed_correction(cluster):
    cluster.schedule_pod(objects.build_pod("p", 2, "1Gi", placement={"prefer": "ok"}))
    cluster.advance_time(cluster.cache.settings.load.decay / 4)
    [node] = InProcessServer(cluster).get_report("nodes", places="ok")["nodes"]
    cpu = [node[field]["cpu"] for field in ("capacity", "requested", "measured", "correction", "predicted")]
    assert cpu == pytest.approx([8, 2, 2, 1.5, 3.5])
    assert (node["path"], node["pods"], node["requested"]["memory"]) == ("/r1/ok", 1, GIB)
    assert node["readingAge"] == pytest.approx(5 + cluster.cache.settings.load.decay / 4, abs=0.1)


def test_node_states_are_distinct_and_a_missing_sample_is_null(cluster):
    server = InProcessServer(cluster)
    nodes, load = server.get_report("nodes")["nodes"], server.get_report("load")
    assert [node["state"] for node in nodes] == [node["name"] for node in nodes] == load["states"]
    assert [node["name"] for node in nodes if node["measured"] is None] == ["stale", "unread"]
    assert dict(zip(load["names"], load["cpu"]["predicted"], strict=True))["ok"] == 25


@pytest.mark.parametrize(
    ("filters", "expected_names"),
    [
        ({"places": "rack=r2"}, ["cordoned", "unread"]),
        ({"selector": "kind in (ok, stale)"}, ["ok", "stale"]),
        ({"state": "overloaded"}, ["overloaded"]),
        ({"places": "rack=r2", "state": "ok"}, []),
    ],
)
def test_nodes_report_filters_by_location_selector_and_state(cluster, filters, expected_names):
    report = InProcessServer(cluster).get_report("nodes", **filters)
    assert [node["name"] for node in report["nodes"]] == expected_names


@pytest.mark.parametrize("report", ["nodes", "load", "groups", "decisions", "topology"])
def test_reports_succeed_on_an_empty_cluster(report):
    assert InProcessServer(InMemoryCluster()).request("GET", f"/api/{report}").status_code == 200


def test_group_summary_has_counts_domains_and_reservation():
    cluster = InMemoryCluster(objects.build_racks({"a/r1": 2, "a/r2": 1}))
    for index in range(3):
        cluster.schedule_pod(build_member(f"m{index}", within="rack", **{"group-size": 4}))
    [group] = InProcessServer(cluster).get_report("groups")["groups"]
    assert (group["name"], group["size"], group["placed"], group["waiting"]) == ("Job/train", 4, 3, 0)
    assert (group["spans"], group["nodes"]) == ({"zone": 1, "rack": 1, "host": 2}, ["a-r1-0", "a-r1-1"])
    assert (group["hold"]["pods"], group["hold"]["firm"]) == (1, True)


def test_group_summary_has_failures_and_avoided_nodes():
    cluster = InMemoryCluster(objects.build_racks({"a/r1": 3}))
    failed_node = cluster.schedule_pod(build_member("m0", prefer="rack=r1"))
    cluster.schedule_pod(build_member("m1", prefer="rack=r1"))
    cluster.update_pod("m0", phase="Failed")
    [group] = InProcessServer(cluster).get_report("groups")["groups"]
    assert (group["placed"], group["failed"], group["avoided"]) == (1, 1, [failed_node])


def test_totals_include_omitted_groups_and_waiting_groups_are_first():
    cluster = InMemoryCluster(objects.build_racks({"a/r1": 2}))
    cluster.schedule_pod(build_member("blocked", "blocked", "z", exclude="zone=a"))
    for job in ("one", "two"):
        cluster.schedule_pod(build_member(job, job, "a", prefer="rack=r1"))
    cluster.schedule_pod(objects.build_pod("single", namespace="a", placement={"prefer": "rack=r1"}))
    server = InProcessServer(cluster)
    report = server.get_report("groups", limit=1)
    assert [(group["name"], group["waitsFor"]) for group in report["groups"]] == [
        ("Job/blocked", "excluded by the pod's exclude annotation")
    ]
    totals = [
        (total["namespace"], total["groups"], total["placed"], total["waiting"])
        for total in report["namespaces"]
    ]
    assert (totals, report["omitted"]) == ([("a", 2, 2, 0), ("z", 1, 0, 1)], 2)
    matches = server.get_report("groups", namespace="a", search="TW")["groups"]
    assert [group["name"] for group in matches] == ["Job/two"]


def test_nodes_and_groups_are_printed_from_a_snapshot(tmp_path):
    placed = build_member("m0", pack="rack")
    placed["spec"]["nodeName"] = "a-r1-1"
    items_by_file = {
        "nodes": objects.build_racks({"a/r1": 2}),
        "other": [placed, objects.build_node_metrics("a-r1-1", 6, "8Gi")],
    }
    for name, items in items_by_file.items():
        (tmp_path / name).write_text(json.dumps({"kind": "List", "items": items}))

    def get_table_rows(*command):
        output = run_stowage(*command, "--snapshot", *(tmp_path / name for name in items_by_file)).stdout
        return [" ".join(line.split()) for line in output.splitlines()[1:]]

    assert get_table_rows("nodes", "--sort-by=cpu") == [
        "a-r1-1 /a/r1 ok 1 8 50% 75% 0% 75% 32Gi 1% 25% 0% 25% 0s",
        "a-r1-0 /a/r1 unread 0 8 0% - - 0% 32Gi 0% - - 0% -",
    ]
    assert get_table_rows("groups") == ["Job/train ? 1 0 0 zone=1,rack=1,host=1 - - -"]


@pytest.mark.parametrize(
    "build_report",
    [
        lambda cluster: build_nodes_report(cluster.cache, cluster.now),
        lambda cluster: build_groups_report(cluster.scheduler, cluster.now, None),
        lambda cluster: build_rank_report(
            cluster.scheduler, msgspec.convert(objects.build_pod("dry-run"), RankRequest), None, cluster.now
        ),
    ],
    ids=["nodes", "groups", "rank"],
)
def test_large_report_yields_to_the_event_loop_and_tolerates_cache_changes(build_report):
    cluster = InMemoryCluster(objects.build_racks({"a/r1": 700}))
    for index in range(100):
        cluster.bind_pod(
            cluster.create_pod(build_member(f"m{index}", f"job{index}", prefer="rack=r1")), f"a-r1-{index}"
        )

    async def mutate_cache_during_report():
        report, yield_count = asyncio.create_task(build_report(cluster)), 0
        await asyncio.sleep(0)
        while not report.done():
            cluster.delete_pod(f"m{yield_count}")
            cluster.cache.remove_node(f"a-r1-{yield_count}")
            for index in range(30):
                name = f"new-{yield_count}-{index}"
                cluster.put_node(objects.build_node(name))
                cluster.bind_pod(cluster.create_pod(build_member(name, "job99", prefer="rack=r1")), name)
            yield_count += 1
            await asyncio.sleep(0)
        return yield_count, report.result()

    yield_count, report = asyncio.run(mutate_cache_during_report())
    assert yield_count > 3
    if hasattr(report, "nodes"):
        assert {node.name for node in report.nodes} == {f"a-r1-{index}" for index in range(700)}
    else:
        assert len(report.groups) >= 100 - yield_count
