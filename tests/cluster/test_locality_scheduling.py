"""`prefer`, `near`, `exclude`, `within` and `widen-after`, with the real kube-scheduler."""

from datetime import datetime

import pytest

from tests.support.objects import (
    build_deployment,
    build_job,
    build_node,
    build_pod,
    build_priority_class,
    build_racks,
)
from tests.support.processes import wait_until

TWO_ZONES = {"a/r1": 2, "a/r2": 2, "b/r3": 2}
# Load alone would choose the farthest nodes.
CPU_USAGE = {"a-r1-0": 3, "a-r1-1": 3, "a-r2-0": 2, "a-r2-1": 2, "b-r3-0": 0.1, "b-r3-1": 0.1}


def get_attempt_count(cluster):
    return cluster.get_metric("stowage_decisions_total")


def test_preferred_host_among_500_is_chosen_in_one_attempt(cluster):
    cluster.add_nodes([build_node(f"n{index}") for index in range(500)])
    for host in ("n7", "n250", "n499"):
        initial_count = get_attempt_count(cluster)
        pod = build_pod(f"for-{host}", placement={"prefer": host, "within": "host"})
        assert cluster.schedule_pod(pod) == host
        assert get_attempt_count(cluster) == initial_count + 1


def test_full_preferred_host_falls_back_to_its_rack_then_its_zone(cluster):
    cluster.add_nodes(build_racks(TWO_ZONES), cpu_usage=CPU_USAGE)
    placement = {"prefer": "a-r1-0"}
    cluster.create_bound_pods(["a-r1-0"], 8)
    assert cluster.schedule_pod(build_pod("first", placement=placement)) == "a-r1-1"
    cluster.create_bound_pods(["a-r1-1"], "7500m")
    assert cluster.schedule_pod(build_pod("second", placement=placement)).startswith("a-r2")


def test_pod_is_requeued_when_its_locality_delay_expires(cluster):
    cluster.add_nodes(build_racks(TWO_ZONES), cpu_usage=CPU_USAGE)
    cluster.create_bound_pods(["a-r1-0"], 8)
    initial_count = get_attempt_count(cluster)
    pending_pod = cluster.api.create(
        build_pod("delayed", placement={"prefer": "a-r1-0", "widen-after": "5s"})
    )
    assert "beyond the distance that widen-after currently allows" in cluster.wait_for_rejection(pending_pod)
    # The cluster is idle, so without Stowage's requeue kube-scheduler would retry only after 300 s.
    assert cluster.wait_for_binding(pending_pod) == "a-r1-1"
    conditions = cluster.api.get(pending_pod)["status"]["conditions"]
    [scheduled] = [condition for condition in conditions if condition["type"] == "PodScheduled"]
    bound_at = datetime.fromisoformat(scheduled["lastTransitionTime"])
    created_at = datetime.fromisoformat(pending_pod["metadata"]["creationTimestamp"])
    assert (bound_at - created_at).total_seconds() >= 5
    assert get_attempt_count(cluster) - initial_count <= 5
    assert len(cluster.list_events(pending_pod, "Waiting")) == 1


def test_location_counts_are_filled_first_and_refilled(cluster):
    cluster.add_nodes(
        [build_node(name, 32) for name in ("h1", "h2", "c1", "c2")],
        cpu_usage={"h1": 12, "h2": 12, "c1": 1, "c2": 1},
    )
    cluster.api.create(build_deployment("app", 5, placement={"prefer": "h1*2, h2*1"}))
    expected = {"h1": 2, "h2": 1, "c1": 1, "c2": 1}
    assert cluster.wait_for_bound_pods("app", 5) == expected
    cluster.api.delete(
        next(pod for pod in cluster.list_active_pods("app") if pod["spec"]["nodeName"] == "h1")
    )
    assert cluster.wait_for_bound_pods("app", 5) == expected


def test_nodes_without_the_rack_label_share_only_the_zone(cluster):
    nodes = [
        *build_racks({"a/r1": 2}),
        build_node("bare-0", zone="a"),
        build_node("bare-1", zone="a"),
        build_node("far", zone="b"),
    ]
    cluster.add_nodes(nodes, cpu_usage={"a-r1-0": 1, "a-r1-1": 2, "bare-0": 1, "bare-1": 3, "far": 0})
    pod = build_pod("usable", 8, placement={"prefer": "bare-0", "within": "rack"})
    assert cluster.schedule_pod(pod) == "bare-0"
    assert cluster.schedule_pod(build_pod("zone", placement={"prefer": "bare-0"})) == "a-r1-0"
    assert "outside the rack" in cluster.wait_for_rejection(
        cluster.api.create(build_pod("rack", placement={"prefer": "bare-0", "within": "rack"}))
    )


def test_similar_names_are_distinct_locations(cluster):
    block_label = "cloud.google.com/gce-topology-block"
    nodes = [
        *build_racks({"z/a": 1, "z/ab": 1, "y/r1": 1, "z/r1": 1}),
        build_node("b1", labels={block_label: "b1"}),
        build_node("b2", labels={block_label: "b1"}),
    ]
    cluster.add_nodes(nodes)
    cluster.create_bound_pods(["z-a-0", "z-r1-0", "b1"], 8)
    for name, location, level in (
        ("rack", "rack=a", "rack"),
        ("same-rack-name", "z-r1-0", "rack"),
        ("host", "b1", "host"),
    ):
        assert "outside the" in cluster.wait_for_rejection(
            cluster.api.create(build_pod(name, placement={"prefer": location, "within": level}))
        )
    pod = build_pod("block", placement={"prefer": f"{block_label}=b1", "within": "host"})
    assert cluster.schedule_pod(pod) == "b2"


def test_host_is_matched_by_name_hostname_label_and_addresses(cluster):
    addresses = [("InternalIP", "192.0.2.7"), ("InternalDNS", "db.corp.example")]
    cluster.add_nodes(
        [build_node("a"), build_node("n7", labels={"kubernetes.io/hostname": "seven"}, addresses=addresses)]
    )
    for index, name in enumerate(("n7", "seven", "db.corp.example", "192.0.2.7")):
        assert cluster.schedule_pod(build_pod(f"p{index}", placement={"prefer": name})) == "n7"


def test_job_retry_avoids_the_node_where_it_failed(cluster):
    cluster.add_nodes(build_racks({"a/r1": 3}), cpu_usage={"a-r1-0": 0, "a-r1-1": 2, "a-r1-2": 3})
    # Run both Jobs concurrently, because the Job controller backs off for 10 s before a retry.
    jobs = {"plain": None, "annotated": {"pack": "rack"}}
    cluster.api.create_many(
        [build_job(name, 1, "100m", placement=placement) for name, placement in jobs.items()]
    )
    for name in jobs:
        assert cluster.wait_for_bound_pods(name, 1) == {"a-r1-0": 1}
        cluster.set_pod_phase(cluster.list_active_pods(name)[0], "Failed")
    for name in jobs:
        assert cluster.wait_for_bound_pods(name, 1) == {"a-r1-1": 1}


def test_no_pod_is_preempted_on_a_node_that_the_filter_rejects(cluster):
    cluster.ensure_object(build_priority_class("high", 1000))
    cluster.ensure_object(build_priority_class("middle", 10))
    cluster.add_nodes([build_node("a"), build_node("b")])
    # Without the extender, kube-scheduler would preempt the lower-priority pod, on node a.
    cluster.create_bound_pods(["a"], 8, labels={"app": "victim"})
    cluster.create_bound_pods(["b"], 8, labels={"app": "victim"}, priorityClassName="middle")
    for name, placement in (
        ("delayed", {"prefer": "a", "widen-after": "1h"}),
        ("invalid", {"withn": "rack"}),
    ):
        cluster.wait_for_rejection(
            cluster.api.create(build_pod(name, 4, placement=placement, priorityClassName="high")),
            "preemption",
        )
    assert cluster.count_pods_by_node("victim") == {"a": 1, "b": 1}
    pod = build_pod("urgent", 8, placement={"exclude": "a"}, priorityClassName="high")
    assert cluster.schedule_pod(pod) == "b"
    cluster.add_nodes([build_node("c")])
    pod = build_pod("soft", 4, placement={"prefer": "a"}, priorityClassName="high")
    assert cluster.schedule_pod(pod) == "c"
    assert cluster.count_pods_by_node("victim") == {"a": 1}


@pytest.mark.parametrize(
    ("placement", "expected_text"),
    [
        ({"withn": "rack"}, "withn"),
        ({"prefer": "a-r1-0", "widen-after": "soon"}, "soon"),
        ({"within": "rak"}, "rak"),
    ],
)
def test_invalid_annotation_blocks_the_pod_and_is_named_in_an_event(cluster, placement, expected_text):
    cluster.add_nodes(build_racks({"a/r1": 1}))
    invalid_pod = cluster.api.create(build_pod("invalid", placement=placement))
    assert expected_text in cluster.wait_for_rejection(invalid_pod)
    [event] = wait_until(lambda: cluster.list_events(invalid_pod, "Waiting"))
    assert event["type"] == "Warning"
    assert expected_text in event["message"]


def test_annotations_on_a_pod_of_another_scheduler_emit_one_warning(cluster):
    foreign_pod = cluster.api.create(
        build_pod("foreign", placement={"pack": "rack"}, scheduler="default-scheduler")
    )
    wait_until(lambda: cluster.list_events(foreign_pod, "AnnotationsIgnored"))
    [event] = cluster.list_events(foreign_pod, "AnnotationsIgnored")
    assert (event["type"], "have no effect" in event["message"]) == ("Warning", True)


def test_unmatched_location_emits_one_warning(cluster):
    cluster.add_nodes([build_node("a")])
    unmatched_pod = build_pod("unmatched", placement={"prefer": "db-9", "within": "host"})
    cluster.wait_for_rejection(cluster.api.create(unmatched_pod))
    cluster.add_nodes([build_node("db-9")])
    assert cluster.wait_for_binding(unmatched_pod) == "db-9"
    [event] = wait_until(lambda: cluster.list_events(unmatched_pod, "PlaceUnavailable"))
    assert "db-9" in event["message"]


def test_distances_are_updated_when_a_node_is_relabelled(cluster):
    cluster.add_nodes(build_racks({"a/r1": 1, "a/r2": 1}))
    cluster.create_bound_pods(["a-r1-0"], 8)
    pending_pod = cluster.api.create(build_pod("waiting", placement={"prefer": "a-r1-0", "within": "rack"}))
    cluster.wait_for_rejection(pending_pod)
    cluster.api.patch(build_node("a-r2-0"), {"metadata": {"labels": {"topology.kubernetes.io/rack": "r1"}}})
    assert cluster.wait_for_binding(pending_pod) == "a-r2-0"


def test_link_costs_determine_the_nearest_zone(cluster):
    cluster.add_nodes(
        [build_node(f"in-{zone}", zone=zone) for zone in "abc"], cpu_usage={"in-a": 1, "in-b": 4, "in-c": 0}
    )
    cluster.create_bound_pods(["in-a"], 8)
    links = [{"from": "zone=a", "to": "zone=b", "cost": 2}, {"from": "zone=a", "to": "zone=c", "cost": 20}]
    extender = cluster.control_plane.start_stowage(
        {"topology": {"links": links}, "schedulerNames": ["linked"]}
    )
    scheduler = cluster.control_plane.start_scheduler(
        extender.port, lambda config: config["profiles"][0].update(schedulerName="linked")
    )
    try:
        pod = build_pod("new", placement={"prefer": "zone=a"}, scheduler="linked")
        assert cluster.schedule_pod(pod) == "in-b"
    finally:
        scheduler.kill()
        extender.kill()


def test_near_spreads_replicas_over_the_hosts_of_the_selected_pods_zone(cluster):
    cluster.ensure_namespace("data")
    nodes = build_racks({"a/r1": 4, "a/r2": 4, "b/r3": 8})
    node_names = [node["metadata"]["name"] for node in nodes]
    cluster.add_nodes(nodes, cpu_usage={name: 2 * name.startswith("a") for name in node_names})
    cluster.create_bound_pods(["a-r1-0"], 1, namespace="data", labels={"app": "redis"})
    cluster.create_bound_pods(["b-r3-0"], 1, labels={"app": "redis"})
    cluster.api.create(
        build_deployment(
            "web", 6, placement={"near": "app=redis", "near-namespace": "data", "near-level": "zone"}
        )
    )
    pod_counts = cluster.wait_for_bound_pods("web", 6)
    assert len(pod_counts) == 6
    assert {name[0] for name in pod_counts} == {"a"}


def test_pod_may_exceed_the_threshold_on_an_idle_preferred_host(cluster):
    cluster.add_nodes(
        [build_node("small", 8), build_node("large", 64)], cpu_usage={"small": 0.2, "large": 0.2}
    )
    assert cluster.schedule_pod(build_pod("big", 7, placement={"prefer": "small"})) == "small"


def test_annotations_on_a_job_instead_of_its_template_emit_a_warning(cluster):
    cluster.add_nodes(build_racks({"a/r1": 1}))
    job = build_job("misplaced", 1)
    job["metadata"]["annotations"] = {"stowage.scheduler/pack": "rack"}
    cluster.api.create(job)
    cluster.wait_for_bound_pods("misplaced", 1)
    [event] = wait_until(
        lambda: cluster.list_events(cluster.list_active_pods("misplaced")[0], "AnnotationsIgnored")
    )
    assert "Move them to its pod template" in event["message"]
