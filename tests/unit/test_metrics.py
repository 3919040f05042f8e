"""The Prometheus metrics."""

import re

import pytest

from tests.support import objects
from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.in_process_server import InProcessServer
from tests.support.programs import ROOT

NODE_NAMES = ["a-r1-0", "a-r1-1", "b-r2-0"]


@pytest.fixture
def cluster():
    return InMemoryCluster(objects.build_racks({"a/r1": 2, "b/r2": 1}))


def test_decisions_are_counted_by_outcome_rule_and_locality(cluster):
    server = InProcessServer(cluster)
    server.call_filter(
        cluster.create_pod(objects.build_pod("near", placement={"prefer": "a-r1-0"})), NODE_NAMES[1:]
    )
    server.call_filter(
        cluster.create_pod(objects.build_pod("excluded", placement={"exclude": "zone=a, zone=b"})), NODE_NAMES
    )
    server.call_filter(
        cluster.create_pod(
            objects.build_pod(
                "with-affinity", affinity=objects.build_preferred_node_affinity(objects.ZONE, "b")
            )
        ),
        NODE_NAMES,
    )
    server.request("POST", "/filter", content="{")
    samples = server.get_metric_samples()
    assert samples["stowage_decisions_total"] == {"chosen": 1, "ranked": 1, "refused": 1}
    assert {"locality": 1, "exclude": 3}.items() <= samples["stowage_rejections_total"].items()
    assert samples["stowage_locality_total"] == {"rack": 1}
    assert samples["stowage_waiting_pods"] == {"exclude": 1}
    assert samples["stowage_call_duration_seconds_count"]["filter"] == 4
    assert samples["stowage_call_errors_total"]["filter"] == 1


def test_sample_age_and_staleness_are_exported(cluster):
    server = InProcessServer(cluster)
    cluster.record_node_usage("a-r1-0", 1, age=10)
    cluster.record_node_usage("a-r1-1", 1, age=30)
    samples = server.get_metric_samples()
    assert samples["stowage_reading_age_seconds"] == {"median": 20, "oldest": 30}
    assert (samples["stowage_nodes_without_readings"], samples["stowage_placing_by_requests"]) == (
        {"": 1},
        {"": 0},
    )
    cluster.advance_time(3600)
    samples = server.get_metric_samples()
    assert (samples["stowage_nodes_without_readings"], samples["stowage_placing_by_requests"]) == (
        {"": 3},
        {"": 1},
    )


def test_observe_mode_counts_avoidable_bindings(cluster):
    server = InProcessServer(cluster, observe=True)
    for node, cores in zip(NODE_NAMES, (7.5, 1, 1), strict=True):
        cluster.record_node_usage(node, cores)
    for node in NODE_NAMES[:2]:
        cluster.bind_pod(cluster.create_pod(objects.build_pod(f"on-{node}")), node)
    samples = server.get_metric_samples()
    assert samples["stowage_observed_bindings_total"] == {"": 2}
    assert samples["stowage_observed_avoidable_bindings_total"] == {"": 1}
    assert "Of 2 binding(s) since it started, 1 were" in server.get_report("nodes")["notes"][-1]


def test_label_values_contain_no_tenant_input(cluster):
    server = InProcessServer(cluster)
    for index, placement in enumerate(
        [{"tenant-key": "x"}, {"within": "tenant-level"}, {"prefer": "tenant-host"}]
    ):
        server.call_filter(
            cluster.create_pod(objects.build_pod(f"tenant-{index}", namespace="tenant", placement=placement)),
            NODE_NAMES,
        )
    samples = server.get_metric_samples()
    assert samples["stowage_waiting_pods"] == {"annotations": 2}
    assert "tenant" not in str(samples)


def test_documented_metrics_match_exported_metrics(cluster):
    server = InProcessServer(cluster, observe=True)
    exported_names = re.findall(
        r"# TYPE (stowage_\w+)", server.request("GET", "/metrics", server.metrics_app).text
    )
    documented_names = re.findall(
        r"^\| `(stowage_\w+)`", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE
    )
    assert sorted(documented_names) == sorted(
        name for name in exported_names if not name.endswith("_created")
    )
