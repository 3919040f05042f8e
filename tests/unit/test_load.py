"""Load correction, capacity correction and load-based scheduling, on a virtual clock."""

from collections import Counter

import pytest

from extender.cache.view import ClusterView
from extender.model.quantities import GIB
from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.plugins.overload import compute_available_memory
from tests.support.in_memory_cluster import InMemoryCluster, convert_pod
from tests.support.objects import build_node, build_pod, format_timestamp


def create_recent_pods(cluster):
    """Bind 4 pods aged 90 s and 2 aged 225 s, each of 0.5 cores and 2 GiB. Their decay factors sum to 4.2."""
    for count, seconds in ((2, 135), (4, 90)):
        for index in range(count):
            cluster.create_pod(build_pod(f"recent-{count}-{index}", "500m", "2Gi", nodeName="n"))
        cluster.advance_time(seconds)


def test_load_correction_matches_grid_engine():
    cluster = InMemoryCluster([build_node("n", 8, "64Gi")])
    create_recent_pods(cluster)
    cluster.record_node_usage("n", 2.4, 0)
    assert cluster.get_predicted_usage("n", "memory") / (2 * GIB) == pytest.approx(4.2)
    assert cluster.get_predicted_usage("n") / 8 == pytest.approx(0.5625)


@pytest.mark.parametrize(
    ("used_gib", "scale", "has_recent_pods", "available_gib"),
    [(34, 1, True, 21.6), (14, 1, True, 40), (24.5, 2, False, 15)],
)
def test_capacity_correction_matches_grid_engine(used_gib, scale, has_recent_pods, available_gib):
    cluster = InMemoryCluster(
        [build_node("n", 8, "64Gi", annotations={"stowage.scheduler/load-scale": f"memory={scale}"})]
    )
    cluster.create_pod(build_pod("old", 0, "12Gi" if has_recent_pods else "24Gi", nodeName="n"))
    cluster.advance_time(1000)
    if has_recent_pods:
        create_recent_pods(cluster)
    cluster.record_node_usage("n", 0, used_gib)
    state = CycleState(
        ClusterView(cluster.cache, cluster.now), convert_pod(build_pod("p")), cluster.cache.nodes.present
    )
    available_bytes = compute_available_memory(state)[cluster.cache.nodes.indexes["n"]]
    assert available_bytes / GIB == pytest.approx(available_gib)


def test_pod_with_a_future_start_time_gets_the_full_correction():
    cluster = InMemoryCluster([build_node("n")])
    manifest = build_pod("p", 2, nodeName="n")
    manifest["status"] = {"startTime": format_timestamp(cluster.now + 300)}
    cluster.create_pod(manifest)
    cluster.record_node_usage("n", 0)
    assert cluster.get_predicted_usage("n") == pytest.approx(2)


def test_zero_decay_disables_correction():
    cluster = InMemoryCluster([build_node("n")], {"load": {"decay": 0}})
    cluster.record_node_usage("n", 1)
    cluster.schedule_pod(build_pod("p", 2))
    assert cluster.get_predicted_usage("n") == 1


def test_observed_usage_is_not_counted_twice():
    cluster = InMemoryCluster([build_node("n")])
    cluster.schedule_pod(build_pod("p", 2))
    cluster.record_node_usage("n", 1.5)
    cluster.record_pod_usage("p", 1.5)
    assert cluster.get_predicted_usage("n") == pytest.approx(2)


def test_correction_decays_from_container_start_when_it_is_late():
    cluster = InMemoryCluster([build_node("n")])
    cluster.schedule_pod(build_pod("p", 2))
    cluster.advance_time(600)
    cluster.update_pod(
        "p",
        phase="Running",
        containerStatuses=[{"state": {"running": {"startedAt": format_timestamp(cluster.now)}}}],
    )
    cluster.record_node_usage("n", 0)
    assert cluster.get_predicted_usage("n") == pytest.approx(2)


def create_loaded_cluster(settings=None, cpu=10, **cpu_usage):
    cluster = InMemoryCluster([build_node(name, cpu) for name in cpu_usage], settings)
    for name, cores in cpu_usage.items():
        cluster.record_node_usage(name, cores)
    return cluster


def test_burst_of_assumed_pods_balances_the_nodes():
    cluster = create_loaded_cluster(cpu=8, a=0.8, b=1.6, c=2.4)
    names = (cluster.create_pod(build_pod(f"p{index}")) for index in range(12))
    assert Counter(cluster.filter_nodes(name).node_names[0] for name in names) == {"a": 6, "b": 4, "c": 2}


def test_threshold_includes_recently_scheduled_pods():
    cluster = create_loaded_cluster({"load": {"thresholds": {"cpu": 0.65}}}, a=5, b=1, c=1)
    pod_counts = Counter(
        cluster.schedule_pod(build_pod(f"p{index}", 1, placement={"prefer": "a"})) for index in range(5)
    )
    assert pod_counts["a"] == 1


def test_pod_with_low_usage_during_warm_up_keeps_its_correction():
    cluster = create_loaded_cluster(a=1, b=1)
    owner = ("StatefulSet", "db")
    assert cluster.schedule_pod(build_pod("first", 4, owner=owner)) == "a"
    cluster.advance_time(120)
    cluster.record_node_usage("a", 1)
    cluster.record_node_usage("b", 1.1)
    cluster.record_pod_usage("first", 0.01)
    assert cluster.schedule_pod(build_pod("second", 4)) == "b"


def test_terminated_pod_usage_is_subtracted_only_until_the_next_node_sample():
    cluster = InMemoryCluster([build_node("a", 10)])
    cluster.create_pod(build_pod("heavy", nodeName="a"))
    cluster.record_node_usage("a", 7)
    cluster.record_pod_usage("heavy", 6)
    cluster.advance_time(5)
    cluster.update_pod("heavy", phase="Succeeded")
    assert cluster.get_predicted_usage("a") == pytest.approx(1)
    cluster.advance_time(15)
    cluster.record_node_usage("a", 3)
    assert cluster.get_predicted_usage("a") == pytest.approx(3)


@pytest.mark.parametrize("sampled_nodes", [["b"], []], ids=["omitted", "source fails"])
def test_overloaded_node_with_a_stale_sample_remains_overloaded(sampled_nodes):
    cluster = create_loaded_cluster(a=9, b=3)
    cluster.advance_time(600)
    for name in sampled_nodes:
        cluster.record_node_usage(name, 3)
    assert cluster.schedule_pod(build_pod("p")) == "b"


def test_node_without_a_sample_is_scored_by_requests():
    cluster = InMemoryCluster([build_node("sampled"), build_node("unsampled")])
    cluster.create_pod(build_pod("old", 6, nodeName="unsampled"))
    cluster.advance_time(1000)
    cluster.record_node_usage("sampled", 3)
    assert cluster.schedule_pod(build_pod("p")) == "sampled"


def test_least_overloaded_node_is_selected_regardless_of_size():
    cluster = InMemoryCluster([build_node("large", 64), build_node("small", 8)])
    cluster.record_node_usage("large", 61)
    cluster.record_node_usage("small", 6.6)
    assert cluster.schedule_pod(build_pod("p")) == "small"


def test_assumed_pod_that_is_never_bound_counts_once_and_then_expires():
    cluster = create_loaded_cluster(a=1, b=1.5)
    cluster.create_pod(build_pod("p", 2))
    assert [cluster.filter_nodes("p").node_names for _ in range(5)] == [["a"]] * 5
    assert cluster.get_predicted_usage("a") == pytest.approx(3)
    cluster.advance_time(61)
    assert cluster.get_predicted_usage("a") == 1


@pytest.mark.parametrize(
    "end_attempt",
    [
        lambda cluster: cluster.delete_pod("p"),
        lambda cluster: cluster.bind_pod("p", "b"),
        lambda cluster: cluster.update_pod(
            "p", conditions=[{"type": "PodScheduled", "status": "False", "reason": "SchedulerError"}]
        ),
    ],
    ids=["deleted", "bound elsewhere", "failed its attempt"],
)
def test_assumed_load_is_removed_when_the_attempt_ends(end_attempt):
    cluster = create_loaded_cluster(a=1, b=2)
    cluster.filter_nodes(cluster.create_pod(build_pod("p", 2)))
    end_attempt(cluster)
    assert cluster.get_predicted_usage("a") == 1


def test_old_pods_do_not_count_as_recent_after_a_restart():
    cluster = create_loaded_cluster(a=1)
    for name, age in (("old", 3600), ("recent", 225)):
        manifest = build_pod(name, 2, nodeName="a")
        manifest["status"] = {
            "conditions": [
                {"type": "PodScheduled", "lastTransitionTime": format_timestamp(cluster.now - age)}
            ]
        }
        cluster.create_pod(manifest)
    assert cluster.get_predicted_usage("a") == pytest.approx(2)


@pytest.mark.parametrize(
    ("placement", "is_feasible"),
    [
        (None, True),
        ({"prefer": "a"}, True),
        ({"pack": "host"}, True),
        ({"exclude": "a"}, False),
        ({"within": "host"}, False),
    ],
)
def test_unknown_node_is_feasible_unless_a_required_rule_cannot_be_evaluated(placement, is_feasible):
    cluster = create_loaded_cluster(a=1)
    name = cluster.create_pod(build_pod("p", placement=placement))
    assert cluster.filter_nodes(name, ["new"]).node_names == ["new"] * is_feasible


def test_pod_assumed_on_an_unknown_node_counts_once_the_node_is_added():
    cluster = create_loaded_cluster(a=9.5)
    assert cluster.filter_nodes(cluster.create_pod(build_pod("p", 2)), ["a", "new"]).node_names == ["new"]
    cluster.put_node(build_node("new"))
    assert cluster.get_predicted_usage("new") == pytest.approx(2)
