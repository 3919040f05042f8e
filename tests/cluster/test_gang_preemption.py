"""Preemption and reservations for whole gangs, with the real kube-scheduler and workload controllers."""

from pathlib import Path

import pytest
import yaml

from tests.support.api import build_reference
from tests.support.objects import build_job, build_pod, build_pods, build_priority_class, build_racks
from tests.support.processes import wait_until

WITHIN_RACK = {"within": "rack"}
RESERVED = "reserved for another group"
GRACEFUL = {"terminationGracePeriodSeconds": 600}


@pytest.fixture(autouse=True)
def priority_classes(cluster):
    for name, value in (("medium", 500), ("high", 1000), ("highest", 2000)):
        cluster.ensure_object(build_priority_class(name, value))
    cluster.ensure_object(build_priority_class("non-preempting", 1000) | {"preemptionPolicy": "Never"})
    yield
    cluster.api.delete_all("policy/v1", "PodDisruptionBudget")


@pytest.fixture
def short_reserve_after(cluster):
    command = cluster.stowage.command
    path = Path(command[command.index("--config") + 1])
    original = path.read_text()
    path.write_text(yaml.safe_dump(yaml.safe_load(original) | {"groups": {"reserveAfter": "2s"}}))
    cluster.stowage.restart()
    yield
    path.write_text(original)
    cluster.stowage.restart()


def add_racks(cluster, node_counts):
    """Return the node names of each rack, in the order of `node_counts`."""
    cluster.add_nodes(build_racks(node_counts))
    return [
        [f"{path.replace('/', '-')}-{index}" for index in range(count)] for path, count in node_counts.items()
    ]


def create_gang(cluster, pod_count, cpu=8, *, name="train", priority="high", placement=WITHIN_RACK):
    options = {"priorityClassName": priority} if priority else {}
    cluster.api.create(build_job(name, pod_count, cpu, placement=placement, **options))


def list_victims(cluster):
    return [pod for pod in cluster.api.list("v1", "Pod") if "deletionTimestamp" in pod["metadata"]]


def wait_for_victims(cluster, victim_count):
    return wait_until(
        lambda: len(victims := list_victims(cluster)) >= victim_count and victims,
        30,
        f"{victim_count} victims",
    )


def complete_preemption(cluster, victim_count, member_count):
    """Remove the victims once all are terminating. Return their sorted node names when the gang is bound."""
    victims = wait_for_victims(cluster, victim_count)
    for victim in victims:
        cluster.api.delete(victim)
    cluster.wait_for_bound_pods("train", member_count)
    assert list_victims(cluster) == []
    return sorted(victim["spec"]["nodeName"] for victim in victims)


def wait_for_member_rejections(cluster, pod_count, containing, app="train"):
    pods = wait_until(lambda: len(active_pods := cluster.list_active_pods(app)) == pod_count and active_pods)
    for pod in pods:
        cluster.wait_for_rejection(pod, containing)


def wait_for_reservation(cluster):
    wait_until(lambda: cluster.get_metric("stowage_holds") == 1, 30, "the gang's reservation")


def test_gang_preempts_one_victim_per_member_in_one_rack(cluster):
    racks = add_racks(cluster, {"a/r1": 4, "a/r2": 4, "a/r3": 3})
    cluster.create_bound_pods([*rack for rack in racks], 8, **GRACEFUL)
    create_gang(cluster, 4)
    assert complete_preemption(cluster, 4, 4) in racks[:2]


def test_gang_preempts_in_the_rack_with_the_fewest_victims(cluster):
    first, second, third = add_racks(cluster, {"a/r1": 4, "a/r2": 4, "a/r3": 4})
    cluster.create_bound_pods(first + second[:2] + third[:3], 8, **GRACEFUL)
    create_gang(cluster, 4)
    assert complete_preemption(cluster, 2, 4) == second[:2]


def test_gang_prefers_victims_of_lower_priority_to_fewer_victims(cluster):
    first, second = add_racks(cluster, {"a/r1": 3, "a/r2": 3})
    cluster.create_bound_pods(first[:1], 8, priorityClassName="medium", **GRACEFUL)
    cluster.create_bound_pods(second, 8, **GRACEFUL)
    create_gang(cluster, 3)
    assert complete_preemption(cluster, 3, 3) == second


def test_gang_avoids_victims_that_together_exceed_a_disruption_budget(cluster):
    first, second = add_racks(cluster, {"a/r1": 3, "a/r2": 3})
    budget = build_reference("policy/v1", "PodDisruptionBudget", "web", "default")
    cluster.api.create(budget | {"spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}}})
    cluster.api.patch_status(budget, {"disruptionsAllowed": 1, "observedGeneration": 1})
    cluster.create_bound_pods(first, 8, labels={"app": "web"}, **GRACEFUL)
    cluster.create_bound_pods(second, 8, priorityClassName="medium", **GRACEFUL)
    create_gang(cluster, 3)
    assert complete_preemption(cluster, 3, 3) == second


def test_gang_with_several_members_per_node_preempts(cluster):
    [rack] = add_racks(cluster, {"a/r1": 2})
    cluster.create_bound_pods(rack, 8, **GRACEFUL)
    create_gang(cluster, 4, 4)
    assert complete_preemption(cluster, 2, 4) == rack


def test_gang_preempts_nothing_until_it_would_fit(cluster):
    first, second = add_racks(cluster, {"a/r1": 3, "a/r2": 3})
    cluster.create_bound_pods(first[1:] + second[1:], 8, **GRACEFUL)
    blockers = cluster.create_bound_pods([first[0], second[0]], 8, priorityClassName="highest")
    create_gang(cluster, 3)
    wait_for_member_rejections(cluster, 3, "preemption:")
    assert list_victims(cluster) == []
    cluster.api.delete(blockers[1])
    assert complete_preemption(cluster, 2, 3) == second[1:]


def test_non_preempting_gang_evicts_nothing_and_reserves_freed_capacity(cluster):
    [rack] = add_racks(cluster, {"a/r1": 3})
    running_pods = cluster.create_bound_pods(rack, 8, **GRACEFUL)
    create_gang(cluster, 3, priority="non-preempting")
    wait_for_member_rejections(cluster, 3, "preemptionPolicy=Never")
    wait_for_reservation(cluster)
    cluster.delete_pod(running_pods[0])
    cluster.wait_for_rejection(cluster.api.create(build_pod("small", 2)), RESERVED)
    assert list_victims(cluster) == []
    for pod in running_pods[1:]:
        cluster.api.delete(pod)
    cluster.wait_for_bound_pods("train", 3)


@pytest.mark.parametrize("process_name", ["stowage", "scheduler"])
def test_preemption_continues_in_the_same_rack_after_a_restart(cluster, process_name):
    racks = add_racks(cluster, {"a/r1": 4, "a/r2": 4})
    cluster.create_bound_pods([*rack for rack in racks], 8, **GRACEFUL)
    create_gang(cluster, 4)
    first_victim, *_ = wait_for_victims(cluster, 1)
    process = getattr(cluster, process_name)
    process.kill()
    cluster.api.delete(first_victim)
    process.start()
    cluster.wait_for_rejection(cluster.api.create(build_pod("replacement", 8)), "nodes are available")
    assert sorted([first_victim["spec"]["nodeName"], *complete_preemption(cluster, 3, 4)]) in racks


def test_gang_created_during_an_outage_preempts_when_stowage_starts(cluster):
    [rack] = add_racks(cluster, {"a/r1": 3})
    cluster.create_bound_pods(rack, 8, **GRACEFUL)
    cluster.stowage.kill()
    try:
        create_gang(cluster, 3)
        wait_for_member_rejections(cluster, 3, "connection refused")
    finally:
        cluster.stowage.start()
    assert complete_preemption(cluster, 3, 3) == rack


def test_members_that_were_vetoed_before_the_last_one_existed_preempt_with_it(cluster):
    [rack] = add_racks(cluster, {"a/r1": 3})
    cluster.create_bound_pods(rack, 8, **GRACEFUL)
    placement = WITHIN_RACK | {"group-by": "app", "group-size": 3}
    *early_members, last_member = build_pods("train", 3, 8, placement=placement, priorityClassName="high")
    for member in early_members:
        cluster.wait_for_rejection(cluster.api.create(member), "no candidate node for preemption")
    assert list_victims(cluster) == []
    cluster.api.create(last_member)
    assert complete_preemption(cluster, 3, 3) == rack


def test_vetoed_pod_preempts_when_its_locality_delay_ends(cluster):
    [rack] = add_racks(cluster, {"a/r1": 2})
    cluster.create_bound_pods(rack[:1], 8, priorityClassName="highest")
    cluster.create_bound_pods(rack[1:], 8, **GRACEFUL)
    placement = {"prefer": rack[0], "widen-after": "1s"}
    cluster.api.create_many(build_pods("train", 1, 8, placement=placement, priorityClassName="high"))
    assert complete_preemption(cluster, 1, 1) == rack[1:]


def test_gang_of_a_launcher_and_workers_preempts_for_both(cluster):
    first, second = add_racks(cluster, {"a/r1": 3, "a/r2": 4})
    cluster.create_bound_pods(first + second, 8, **GRACEFUL)
    options = {"placement": WITHIN_RACK | {"group-by": "app", "group-size": 4}, "priorityClassName": "high"}
    cluster.api.create(build_pod("launcher", 1, labels={"app": "train"}, **options))
    cluster.api.create_many(build_pods("train", 3, 8, **options))
    assert complete_preemption(cluster, 4, 4) == second


def test_preempting_gang_keeps_its_segments_and_rank_order(cluster):
    racks = add_racks(cluster, {"a/r1": 3, "a/r2": 3, "a/r3": 1})
    cluster.create_bound_pods([*rack for rack in racks], 8, **GRACEFUL)
    placement = {"within": "zone", "segment-size": 2, "segment-within": "rack"}
    job = build_job("train", 4, 8, placement=placement, priorityClassName="high")
    job["spec"]["completionMode"] = "Indexed"
    cluster.api.create(job)
    complete_preemption(cluster, 4, 4)
    pods = sorted(cluster.list_active_pods("train"), key=lambda pod: pod["metadata"]["name"])
    rack_names = [pod["spec"]["nodeName"].split("-")[1] for pod in pods]
    assert rack_names in (["r1", "r1", "r2", "r2"], ["r2", "r2", "r1", "r1"])


def test_gang_preempts_small_pods_that_leave_slots_on_every_node(cluster):
    [rack] = add_racks(cluster, {"a/r1": 3})
    cluster.create_bound_pods(rack, 1, **GRACEFUL)
    create_gang(cluster, 12, 2)
    assert complete_preemption(cluster, 3, 12) == rack


def test_gang_starts_when_its_victims_terminate_one_at_a_time(cluster):
    [rack] = add_racks(cluster, {"a/r1": 3})
    cluster.create_bound_pods(rack, 8, **GRACEFUL)
    create_gang(cluster, 3)
    *early_victims, last_victim = wait_for_victims(cluster, 3)
    for index, victim in enumerate(early_victims):
        cluster.delete_pod(victim)
        cluster.wait_for_rejection(cluster.api.create(build_pod(f"small-{index}", 2)), "nodes are available")
        assert not cluster.count_pods_by_node("train")
    cluster.api.delete(last_victim)
    assert sorted(cluster.wait_for_bound_pods("train", 3)) == rack


def test_two_gangs_preempt_in_different_racks(cluster):
    first, second = add_racks(cluster, {"a/r1": 3, "a/r2": 3})
    cluster.create_bound_pods(first + second, 8, **GRACEFUL)
    create_gang(cluster, 3)
    create_gang(cluster, 3, name="tune")
    assert complete_preemption(cluster, 6, 3) == first + second
    assert sorted(cluster.wait_for_bound_pods("tune", 3)) in (first, second)


def test_gang_starts_although_its_victims_are_replaced(cluster):
    [rack] = add_racks(cluster, {"a/r1": 4})
    cluster.api.create(build_job("batch", 16, 2))
    cluster.wait_for_bound_pods("batch", 16)
    create_gang(cluster, 4)
    assert sorted(cluster.wait_for_bound_pods("train", 4)) == rack


@pytest.mark.usefixtures("short_reserve_after")
def test_waiting_gang_starts_while_small_pods_of_equal_priority_keep_arriving(cluster):
    [rack] = add_racks(cluster, {"a/r1": 4})
    running_pods = cluster.create_bound_pods(rack, 2)
    create_gang(cluster, 4, priority=None)
    wait_for_member_rejections(cluster, 4, "nodes are available")

    def is_small_pod_rejected():
        pod = cluster.api.create(build_pod("small", 2))
        [condition] = wait_until(lambda: cluster.api.get(pod)["status"].get("conditions"))
        cluster.api.delete(pod)
        return RESERVED in condition.get("message", "")

    wait_until(is_small_pod_rejected, 30, "the reservation to block a pod of equal priority")
    for index, pod in enumerate(running_pods):
        cluster.wait_for_rejection(cluster.api.create(build_pod(f"small-{index}", 2)), RESERVED)
        cluster.api.delete(pod)
    cluster.wait_for_bound_pods("train", 4)


def test_waiting_gang_blocks_only_lower_priority_before_reserve_after(cluster):
    [rack] = add_racks(cluster, {"a/r1": 2})
    cluster.create_bound_pods(rack, 2, priorityClassName="high")
    create_gang(cluster, 2)
    wait_for_reservation(cluster)
    cluster.wait_for_rejection(cluster.api.create(build_pod("lower", 2)), RESERVED)
    assert cluster.schedule_pod(build_pod("equal", 2, priorityClassName="high"))
