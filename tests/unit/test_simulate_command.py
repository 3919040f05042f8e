"""`stowage simulate` and its usage files, and the worked example of docs/scoring.md."""

import gzip
import json
import re
from pathlib import Path

import pytest

from extender.files.settings_file import create_cache
from extender.files.snapshot import load_snapshot
from extender.model.settings import Settings
from extender.simulation.comparison import POLICIES, STOWAGE, run_policy
from extender.simulation.scenario import UNASSIGNED, ScenarioConfig
from extender.simulation.snapshot import build_snapshot_scenario
from extender.simulation.usage_file import read_usage_file
from extender.util.errors import InputError
from tests.support.commands import run_stowage, run_stowage_json
from tests.support.objects import build_node, build_node_metrics, build_pod, build_pod_metrics

SHORT_RUN_FLAGS = ("--hours", 0.5, "--seeds", 1)
HEADER = "workload,minute,cpu,memory\n"
USAGE = HEADER + "a,0,0.1,0.5\na,5,0.3,0.5\nb,0,1.5,0.2\nb,1,0,0\n"
SAMPLE_TIME = 1_800_000_000


def run_simulation(*arguments):
    return run_stowage_json("simulate", *SHORT_RUN_FLAGS, *arguments)


@pytest.fixture
def write_file(tmp_path):
    def write_content(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def snapshot(write_file):
    tainted = build_node("gpu", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    web = [build_pod(f"web-{index}", 1, owner=("ReplicaSet", "web"), nodeName="a") for index in range(4)]
    other_pods = [
        build_pod("agent", owner=("DaemonSet", "agent"), nodeName="b"),
        build_pod("train", owner=("Job", "train"), nodeName="gpu"),
    ]
    metrics = [build_pod_metrics(f"web-{index}", 1.8, timestamp=SAMPLE_TIME) for index in range(4)]
    return write_file(
        "cluster.json", json.dumps([build_node("a"), build_node("b"), tainted, *web, *other_pods, *metrics])
    )


def test_simulate_prints_a_table_and_writes_a_plot(tmp_path):
    table = run_stowage("simulate", *SHORT_RUN_FLAGS, "--nodes", 4, "--plot", tmp_path / "hot.png").stdout
    assert re.findall(r"^(.+?) +[0-9.]+% ± ", table, re.MULTILINE) == list(POLICIES)
    assert (tmp_path / "hot.png").read_bytes().startswith(b"\x89PNG")


def test_table_and_json_report_the_same_skew_for_every_policy():
    options = "--nodes", 4, "--requests", "minimal"
    header, *rows = run_stowage("simulate", *SHORT_RUN_FLAGS, *options).stdout.splitlines()[
        2 : 3 + len(POLICIES)
    ]
    assert re.search("PODS WAITING +NODE SKEW +ZONE SKEW", header)
    for row, result in zip(rows, run_simulation(*options)["results"], strict=True):
        node_skew, zone_skew = result["nodeSkew"]["mean"], result["zoneSkew"]["mean"]
        assert 1 / 4 <= node_skew < zone_skew <= 1
        assert re.findall(r"([0-9.]+%) ±", row)[-2:] == [f"{node_skew:.1%}", f"{zone_skew:.1%}"]


def test_seed_determines_the_result():
    first, repeated, other = (run_simulation("--nodes", 4, "--seed", seed) for seed in (1, 1, 2))
    assert first == repeated
    assert first["results"] != other["results"]


def test_settings_change_only_the_stowage_result(write_file):
    config = write_file("settings.yaml", "priority: {weights: {cpu: 0}}\nload: {thresholds: {cpu: 1}}")
    default, ignoring_cpu = (
        run_simulation("--nodes", 10, *options)["results"] for options in ((), ("--config", config))
    )
    assert ignoring_cpu[0]["hotCpu"]["mean"] > default[0]["hotCpu"]["mean"]
    assert ignoring_cpu[1:] == default[1:]


def test_snapshot_supplies_nodes_and_measured_pod_usage(snapshot, write_file):
    result = run_simulation(
        "--snapshot", snapshot, "--usage", write_file("flat.csv", HEADER + "a,0,1,1\na,5,1,1")
    )
    assert result["nodes"] == 3
    assert result["cpuUse"] == pytest.approx((4 * 1.8 + 2 * 0.5) / 24, rel=0.25)


def test_snapshot_pods_are_scheduled_only_on_eligible_nodes(snapshot, write_file):
    cache = create_cache(None)
    load_snapshot(cache, [snapshot])
    scenario = build_snapshot_scenario(
        cache, ScenarioConfig(hours=6), read_usage_file(write_file("u.csv", USAGE)), seed=0
    )
    placements = run_policy(scenario, STOWAGE, Settings(), 0).placements
    agent, train, web = (
        set(placements[scenario.workload_indexes == index].tolist()) - {UNASSIGNED} for index in range(3)
    )
    assert (agent, train, web) == ({1}, {2}, {0, 1})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--snapshot", "x", "--nodes", 5], "remove --nodes"),
        (["--usage", "x", "--scenario", "spiky"], "remove --scenario"),
        (["--usage", "missing.csv"], "missing.csv: cannot read the file"),
        (["--plot", "hot.txt"], "expected a file name that ends in"),
        (["--plot", "missing/hot.png"], "does not exist"),
    ],
)
def test_invalid_option_error_names_the_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        run_stowage("simulate", *arguments)


def test_recorded_usage_that_is_zero_throughout_the_run_is_rejected(write_file):
    rows = "".join(f"a,{day * 1440},{int(day == 0)},1\n" for day in range(100))
    with pytest.raises(InputError, match="nearly zero"):
        run_simulation("--nodes", 2, "--usage", write_file("idle.csv", HEADER + rows))


def test_snapshot_without_pods_is_rejected(write_file):
    with pytest.raises(InputError, match="has no pod"):
        run_simulation("--snapshot", write_file("nodes.json", json.dumps(build_node("a"))))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", USAGE),
        ("semicolons.csv", USAGE.replace(",", ";")),
        ("tabs.csv", USAGE.replace(",", "\t")),
        ("compressed.csv.gz", gzip.compress(USAGE.encode(), mtime=0)),
        ("windows.csv", "\ufeff" + USAGE.replace("\n", "\r\n") + ",,,\r\n"),
        (
            "shuffled.csv",
            'CPU, note, Memory, Workload, minute\n1.5,,.2,b,0\n0,,0,b,1\n\n3e-1,,.5,"a",5\n.1,,.5,a,0',
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and value.endswith(("csv", "gz")) else "",
)
def test_every_usage_file_format_parses_to_the_same_series(write_file, name, content):
    all_series = read_usage_file(write_file(name, content))
    assert [(series.times.tolist(), series.usage.tolist()) for series in all_series] == [
        ([0, 300], [[0.1, 0.3], [0.5, 0.5]]),
        ([0, 60], [[1.5, 0], [0.2, 0]]),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "expected the columns"),
        (USAGE + "Total,6,1.9,1.2", "'Total' has only one row"),
        (HEADER, "no rows"),
        (USAGE + "a,10,0,5,0.1", "line 6: expected 4 fields, as in the header, got 5"),
        (USAGE + ",10,1,1", "line 6: workload is empty"),
        *(
            (
                USAGE + f"a,10,{cpu},1",
                f"line 6: cpu: expected a number from 0 to 1e15, such as 0.25, got '{cpu}'",
            )
            for cpu in ("-1", "nan", "inf", "5%", "")
        ),
        (USAGE + "a,5,1,1", "conflicting rows for minute 5"),
        (USAGE + '"a,10,1,1', "not valid CSV"),
        (USAGE.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_invalid_usage_file_error_names_the_cause(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_usage_file(write_file("usage.csv", content))


@pytest.mark.parametrize(
    ("length", "message"),
    [(None, "more than 64 MiB"), (100, "truncated or invalid gzip file")],
    ids=["oversized", "truncated"],
)
def test_oversized_or_truncated_gzip_content_is_rejected(write_file, length, message):
    compressed = gzip.compress(bytes(2**20)) * 65
    with pytest.raises(InputError, match=message):
        read_usage_file(write_file("usage.csv.gz", compressed[:length]))


def test_rank_output_matches_the_example_in_the_scoring_documentation(write_file):
    # CPU and memory capacity, then CPU and memory usage.
    node_amounts = {"a": (8, "32Gi", 2, "26Gi"), "b": (8, "32Gi", 4, "8Gi"), "c": (16, "64Gi", 12, "8Gi")}
    nodes = [build_node(name, *amounts[:2]) for name, amounts in node_amounts.items()]
    metrics = [
        build_node_metrics(name, *amounts[2:], timestamp=SAMPLE_TIME)
        for name, amounts in node_amounts.items()
    ]
    snapshot = write_file("cluster.json", json.dumps(nodes + metrics))
    output = run_stowage(
        "rank", write_file("pod.json", json.dumps(build_pod("web", 1, "2Gi"))), "--snapshot", snapshot
    ).stdout
    assert output in (Path(__file__).parents[2] / "docs/scoring.md").read_text()
    expected_priority = 1 + 1 + 0.2 - (0.625**8 - 0.5**8 + 0.3125**8 - 0.25**8) ** (1 / 8)
    assert re.search(rf"^b +chosen +{expected_priority:.3f} ", output, re.MULTILINE)
