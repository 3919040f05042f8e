"""Load-aware scheduling with the real kube-scheduler. Cases that span minutes are in tests/unit."""

import time
from collections import Counter

import pytest

from tests.support.objects import (
    ZONE,
    build_deployment,
    build_job,
    build_node,
    build_node_metrics,
    build_pod,
    build_pod_metrics,
    build_pods,
    build_preferred_node_affinity,
    build_preferred_pod_affinity,
    build_soft_spread_constraint,
)


def test_measured_usage_outweighs_requests(cluster):
    cluster.add_nodes([build_node("a", 10), build_node("b", 10)])
    cluster.create_bound_pods(["a"], 2)
    cluster.create_bound_pods(["b"], 6)
    # Both pods have usage samples, so the prediction adds no unobserved usage for them.
    cluster.publish_metrics(
        [
            build_node_metrics("a", 8),
            build_node_metrics("b", 1),
            build_pod_metrics("on-a", 8),
            build_pod_metrics("on-b", 1),
        ]
    )
    assert cluster.schedule_pod(build_pod("new", "100m")) == "b"


@pytest.mark.parametrize(
    "manifests", [build_pods("web", 12), [build_job("web", 12)]], ids=["bare_pods", "job"]
)
def test_burst_of_pods_balances_nodes_without_new_samples(cluster, manifests):
    cluster.add_nodes([build_node(name) for name in "abc"], cpu_usage={"a": 0.8, "b": 1.6, "c": 2.4})
    cluster.api.create_many(manifests)
    assert cluster.wait_for_bound_pods("web", 12) == {"a": 6, "b": 4, "c": 2}


def test_terminated_pod_usage_is_subtracted_from_node_sample(cluster):
    cluster.add_nodes([build_node("a", 10), build_node("b", 10)])
    [busy_pod] = cluster.create_bound_pods(["a"], 1)
    cluster.publish_metrics(
        [build_node_metrics("a", 7), build_node_metrics("b", 4), build_pod_metrics("on-a", 6)]
    )
    cluster.delete_pod(busy_pod)
    assert cluster.schedule_pod(build_pod("new")) == "a"


def test_stale_samples_fall_back_to_requests(cluster):
    cluster.add_nodes([build_node("a"), build_node("b")], cpu_usage={"a": 1, "b": 1})
    cluster.create_bound_pods(["b"], 4)
    log_offset = len(cluster.stowage.read_log())
    cluster.publish_metrics(
        [build_node_metrics(name, cpu, timestamp=time.time() - 600) for name, cpu in (("a", 7), ("b", 0.1))]
    )
    assert cluster.schedule_pod(build_pod("new")) == "a"
    assert cluster.get_metric("stowage_placing_by_requests") == 1
    assert cluster.stowage.read_log()[log_offset:].count("scheduling by requests") == 1


@pytest.mark.parametrize("invalid_usage", ["-5000", "NaN", "Inf"])
def test_invalid_sample_is_not_treated_as_zero_usage(cluster, invalid_usage):
    cluster.add_nodes([build_node("a"), build_node("b")], cpu_usage={"a": invalid_usage, "b": 2})
    scored_pod = cluster.api.create(build_pod("scored", "1m", scheduler="nobody"))
    scores = cluster.http.post("/prioritize", json={"Pod": scored_pod, "NodeNames": ["a", "b"]}).json()
    assert scores == [{"Host": "a", "Score": 9}, {"Host": "b", "Score": 10}]
    assert cluster.schedule_pod(build_pod("new")) == "b"


def test_least_loaded_node_is_chosen_when_all_are_overloaded(cluster):
    cluster.add_nodes([build_node(name) for name in "abc"], cpu_usage={"a": 7.8, "b": 7, "c": 7.5})
    assert cluster.schedule_pod(build_pod("new")) == "b"


def test_recent_placements_count_toward_load_after_a_restart(cluster):
    nodes = [build_node(name, 16, "128Gi") for name in "ab"]
    cluster.add_nodes(nodes, cpu_usage={"a": 0, "b": 5})
    cluster.api.create_many(build_pods("first", 10))
    assert cluster.wait_for_bound_pods("first", 10) == {"a": 10}
    cluster.stowage.restart()
    cluster.api.create_many(build_pods("second", 10))
    assert cluster.wait_for_bound_pods("second", 10) == {"a": 5, "b": 5}


def test_pods_of_other_schedulers_count_toward_load(cluster):
    cluster.add_nodes([build_node("a"), build_node("b")], cpu_usage={"a": 0.5, "b": 2})
    cluster.create_bound_pods(["a"], 4)
    assert cluster.schedule_pod(build_pod("new")) == "b"


def test_soft_preferences_outweigh_load_among_500_nodes(cluster):
    names = [f"n{index:03}" for index in range(500)]
    fast_names = names[100:130]
    nodes = [
        build_node(
            name,
            32,
            "128Gi",
            zone="busy" if name == "n499" else "idle",
            labels={"fast": str(name in fast_names)},
        )
        for name in names
    ]
    cpu_usage = (
        dict.fromkeys(names, 1)
        | {name: 4 + index / 5 for index, name in enumerate(fast_names)}
        | {"n499": 20}
    )
    cluster.add_nodes(nodes, cpu_usage=cpu_usage)

    pod = build_pod("node-affinity", affinity=build_preferred_node_affinity(ZONE, "busy", weight=1))
    assert cluster.schedule_pod(pod) == "n499"
    cluster.create_bound_pods(
        ["n499"], "10m", labels={"app": "cache"}, affinity=build_preferred_pod_affinity("attracted")
    )
    pod = build_pod("pod-affinity", "10m", affinity=build_preferred_pod_affinity("cache"))
    assert cluster.schedule_pod(pod) == "n499"
    namespace_selector = {"matchLabels": {"kubernetes.io/metadata.name": "default"}}
    affinity = build_preferred_pod_affinity("cache", namespaceSelector=namespace_selector)
    assert cluster.schedule_pod(build_pod("by-namespace", "10m", affinity=affinity)) == "n499"
    assert cluster.schedule_pod(build_pod("symmetric-affinity", "10m", labels={"app": "attracted"})) == "n499"
    cluster.api.create_many(
        build_pods("spread", 4, "10m", topologySpreadConstraints=[build_soft_spread_constraint("spread")])
    )
    assert cluster.wait_for_bound_pods("spread", 4)["n499"] == 2

    cluster.api.create_many(
        build_pods("prefers-fast", 60, 1, affinity=build_preferred_node_affinity("fast", "True"))
    )
    pod_counts = cluster.wait_for_bound_pods("prefers-fast", 60)
    assert set(pod_counts) <= set(fast_names)
    counts = [pod_counts[name] for name in fast_names]
    assert counts == sorted(counts, reverse=True)
    assert counts[0] > counts[-1] + 2


def test_prefer_no_schedule_taint_outweighs_load(cluster):
    taint = {"key": "draining", "effect": "PreferNoSchedule"}
    cluster.add_nodes(
        [build_node("idle", taints=[taint]), build_node("busy")], cpu_usage={"idle": 0.1, "busy": 4}
    )
    assert cluster.schedule_pod(build_pod("intolerant")) == "busy"
    pod = build_pod("tolerates", tolerations=[{"key": "draining", "operator": "Exists"}])
    assert cluster.schedule_pod(pod) == "idle"


def test_replicas_spread_over_zones_and_hosts(cluster):
    nodes = [build_node(f"{zone}{index}", zone=zone) for zone in "abc" for index in range(50)]
    cluster.add_nodes(
        nodes,
        cpu_usage={
            node["metadata"]["name"]: 1 if node["metadata"]["labels"][ZONE] == "a" else 2 for node in nodes
        },
    )
    cluster.api.create(build_deployment("web", 30))
    pod_counts = cluster.wait_for_bound_pods("web", 30)
    assert Counter(name[0] for name in pod_counts) == {"a": 10, "b": 10, "c": 10}
