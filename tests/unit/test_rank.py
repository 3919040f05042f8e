"""`stowage rank` and `stowage topology` on saved kubectl output."""

import json

import pytest
import yaml

from tests.support.commands import run_stowage
from tests.support.objects import (
    build_deployment,
    build_job,
    build_node,
    build_node_metrics,
    build_pod,
    build_racks,
)

NODES = [
    *build_racks({"a/r1": 2, "a/r2": 1}),
    build_node("cordoned", taints=[{"key": "x", "effect": "NoSchedule"}]),
]
METRICS = [
    build_node_metrics(name, cpu)
    for name, cpu in (("a-r1-0", 7), ("a-r1-1", 2), ("a-r2-0", 1), ("cordoned", 0))
]
CRON_JOB = {
    "kind": "CronJob",
    "metadata": {"name": "nightly"},
    "spec": {"jobTemplate": {"spec": build_job("nightly", 1)["spec"]}},
}


@pytest.fixture
def run_on_snapshot(tmp_path):
    """Run a command with `--snapshot`, and return its stdout. `rank` takes a manifest instead of a path."""

    def run_command(*arguments, snapshot=None):
        paths = []
        for index, text in enumerate(snapshot or [json.dumps(NODES + METRICS)]):
            paths.append(tmp_path / f"snapshot-{index}")
            paths[-1].write_text(text)
        if arguments[0] == "rank":
            (tmp_path / "pod.yaml").write_text(yaml.safe_dump(arguments[1]))
            arguments = ("rank", tmp_path / "pod.yaml", *arguments[2:])
        return run_stowage(*arguments, "--snapshot", *paths).stdout

    return run_command


def find_row(table, name):
    return next(line for line in table.splitlines() if line.startswith(f"{name} "))


def test_rank_table_lists_each_verdict_and_reason(run_on_snapshot):
    table = run_on_snapshot("rank", build_pod("web"))
    assert "default/web would be scheduled on a-r2-0" in table
    assert "candidate" in find_row(table, "a-r1-1")
    assert "over the CPU threshold" in find_row(table, "a-r1-0")
    assert "has a taint" in find_row(table, "cordoned")


@pytest.mark.parametrize(
    "snapshot",
    [
        pytest.param([json.dumps({"kind": "List", "items": NODES + METRICS})], id="a JSON list"),
        pytest.param(["\n".join(map(json.dumps, NODES + METRICS))], id="several JSON documents"),
        pytest.param([yaml.safe_dump_all(NODES + METRICS)], id="several YAML documents"),
        pytest.param(
            [
                yaml.safe_dump({"kind": "List", "items": NODES}),
                json.dumps({"kind": "NodeMetricsList", "items": [item | {"kind": None} for item in METRICS]}),
            ],
            id="two files, one a raw API response",
        ),
    ],
)
def test_every_snapshot_format_gives_the_same_ranking(run_on_snapshot, snapshot):
    assert run_on_snapshot("rank", build_pod("web"), snapshot=snapshot) == run_on_snapshot(
        "rank", build_pod("web")
    )


def test_rank_notes_scoring_by_requests_without_metrics(run_on_snapshot):
    assert "scored by requests" in run_on_snapshot(
        "rank", build_pod("web"), snapshot=[yaml.safe_dump(NODES[0])]
    )


def test_rank_notes_unreported_swap_usage(run_on_snapshot):
    snapshot = [json.dumps([build_node("n", swap=2**30), build_node_metrics("n", 1)])]
    assert "have swap, but its usage is not reported" in run_on_snapshot(
        "rank", build_pod("web"), snapshot=snapshot
    )


@pytest.mark.parametrize(
    "workload",
    [
        build_deployment("web", 3),
        build_deployment("db", 3, kind="StatefulSet"),
        build_job("work", 3),
        CRON_JOB,
    ],
)
def test_rank_accepts_any_workload_with_a_pod_template(run_on_snapshot, workload):
    assert json.loads(run_on_snapshot("rank", workload, "-o", "json"))["chosen"] == "a-r2-0"


@pytest.mark.parametrize(("size", "chosen"), [(1, "a-r2-0"), (2, "a-r1-1"), (3, None)])
def test_rank_plans_the_group_with_the_workload_size(run_on_snapshot, size, chosen):
    report = json.loads(
        run_on_snapshot("rank", build_job("train", size, 5, placement={"within": "rack"}), "-o", "json")
    )
    assert report["chosen"] == chosen


def test_rank_reports_tier_and_distance_and_terms_sum_to_priority(run_on_snapshot):
    report = json.loads(
        run_on_snapshot("rank", build_pod("web", placement={"prefer": "a-r1-0"}), "-o", "json")
    )
    scores = {node["name"]: node["score"] for node in report["nodes"] if node["score"]}
    assert {name: (score["tier"], score["distance"]) for name, score in scores.items()} == {
        "a-r1-0": (0, 0),
        "a-r1-1": (1, 2),
        "a-r2-0": (2, 6),
    }
    assert all(score["priority"] == pytest.approx(sum(score["terms"].values())) for score in scores.values())


def test_images_column_appears_only_if_a_node_has_the_image(run_on_snapshot):
    node = build_node("cached")
    node["status"]["images"] = [{"names": ["example.com/app:latest"], "sizeBytes": 2 * 10**9}]
    snapshot = [json.dumps([*NODES, *METRICS, node, build_node_metrics("cached", 1.1)])]
    table = run_on_snapshot("rank", build_pod("web"), snapshot=snapshot)
    header, cells = find_row(table, "NODE").split(), find_row(table, "cached").split()
    assert cells[1] == "chosen"
    assert float(cells[header.index("IMAGES")]) > 0
    assert "IMAGES" not in run_on_snapshot("rank", build_pod("web"))


def test_topology_prints_the_tree_and_distances(run_on_snapshot):
    assert "rack=r1 (2 nodes)" in run_on_snapshot("topology")
    assert run_on_snapshot("topology", "--from", "rack=r1").split()[3:] == [
        "rack",
        "/a/r1",
        "0",
        "rack",
        "/a/r2",
        "4",
    ]


def test_rank_excludes_the_requests_of_the_ranked_pod_if_it_is_bound(run_on_snapshot):
    bound_pod = build_pod("big", 5, nodeName="a-r2-0", placement={"prefer": "a-r2-0", "within": "host"})
    table = run_on_snapshot("rank", bound_pod, snapshot=[json.dumps([*NODES, bound_pod])])
    assert "would be scheduled on a-r2-0" in table
    assert "already bound to a-r2-0" in table


def test_rank_warns_of_annotations_that_would_be_ignored(run_on_snapshot):
    manifest = build_job("train", 2)
    assert "Note" not in run_on_snapshot("rank", manifest)
    manifest["metadata"]["annotations"] = {"stowage.scheduler/pack": "rack"}
    assert "on the Job itself have no effect" in run_on_snapshot("rank", manifest)
    assert "Set schedulerName: stowage" in run_on_snapshot("rank", build_pod("p", scheduler=None))


def test_topology_settings_that_match_no_node_warn_and_change_no_distance(run_on_snapshot, tmp_path):
    def run_topology(settings, *arguments):
        (path := tmp_path / "settings.yaml").write_text(json.dumps({"topology": settings}))
        return run_on_snapshot("topology", "--config", path, *arguments)

    assert "No node has the label example.com/rack" in run_topology(
        {"levels": [{"label": "example.com/rack"}]}
    )
    distance_flags = "--from", "rack=r1", "--to", "rack=r2"
    for endpoint in ("rak=r1", "rack=r9"):
        links = {"links": [{"from": endpoint, "to": "rack=r2", "cost": 50}]}
        assert "has no effect" in run_topology(links)
        assert run_topology(links, *distance_flags) == run_topology({}, *distance_flags)


def test_unreachable_node_has_state_down(run_on_snapshot):
    node = build_node(
        "unreachable", taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]
    )
    assert " down " in find_row(
        run_on_snapshot("nodes", snapshot=[json.dumps([node, build_node_metrics("unreachable", 1)])]),
        "unreachable",
    )
