"""Which preemption candidates are accepted, on a virtual clock."""

from extender.scheduler.gang.victims import Victims
from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.objects import build_pod, build_racks, format_timestamp


def fill_nodes(cluster, *node_names, budget_violations=0, **options):
    """Bind a pod that fills each node. Return the nodes as preemption candidates."""
    names = [cluster.create_pod(build_pod(f"on-{node}", 8, nodeName=node, **options)) for node in node_names]
    uids = [cluster.pods[name]["metadata"]["uid"] for name in names]
    return {node: Victims([uid], budget_violations) for node, uid in zip(node_names, uids, strict=True)}


def create_high_priority_group(cluster, size, **placement):
    cluster.cache.put_owner("job", size)
    return [
        cluster.create_pod(
            build_pod(f"job-{index}", 8, owner=("Job", "job"), placement=placement, priority=100)
        )
        for index in range(size)
    ]


def filter_preemption_candidates(cluster, name, candidates):
    return list(cluster.preempt(name, candidates))


def test_gang_preempts_once_on_the_node_with_the_lowest_preemption_cost():
    cluster = InMemoryCluster(build_racks({"a/r1": 4}))
    candidates = fill_nodes(cluster, "a-r1-0", budget_violations=1)
    candidates |= fill_nodes(cluster, "a-r1-1", priority=20) | fill_nodes(cluster, "a-r1-2", priority=10)
    assert [
        filter_preemption_candidates(cluster, name, candidates)
        for name in create_high_priority_group(cluster, 2, within="rack")
    ] == [["a-r1-2"], []]
    assert cluster.schedule_pod(build_pod("unrelated", 8)) is None


def test_repeated_failed_preemptions_back_off_exponentially():
    cluster = InMemoryCluster(build_racks({"a/r1": 2}))
    candidates = fill_nodes(cluster, "a-r1-0")
    first, _ = create_high_priority_group(cluster, 2, within="rack")
    accepted_minutes = []
    for minute in range(15):
        if filter_preemption_candidates(cluster, first, candidates):
            accepted_minutes.append(minute)
            # Another scheduler binds the victim's replacement to the same node.
            cluster.delete_pod("on-a-r1-0")
            candidates = fill_nodes(cluster, "a-r1-0")
        cluster.advance_time(60)
    assert accepted_minutes == [0, 1, 3, 7]


def test_reservation_for_a_preempting_gang_is_restored_after_a_restart():
    cluster = InMemoryCluster(build_racks({"a/r1": 2}))
    fill_nodes(cluster, "a-r1-0")
    cluster.pods["on-a-r1-0"]["metadata"]["deletionTimestamp"] = format_timestamp(cluster.now + 30)
    cluster.update_pod("on-a-r1-0")
    cluster.update_pod(create_high_priority_group(cluster, 2, within="rack")[0], nominatedNodeName="a-r1-0")
    cluster.scheduler.on_started_leading(cluster.now)
    assert cluster.schedule_pod(build_pod("replacement", 8)) is None


def test_pod_does_not_preempt_its_last_near_target():
    cluster = InMemoryCluster(build_racks({"a/r1": 1, "a/r2": 2}))
    candidates = fill_nodes(cluster, "a-r1-0", "a-r2-0", "a-r2-1", labels={"app": "redis"})
    [name] = create_high_priority_group(cluster, 1, near="app=redis", within="rack")
    assert filter_preemption_candidates(cluster, name, candidates) == ["a-r2-0", "a-r2-1"]


def test_prefer_only_breaks_ties_between_equal_preemption_costs():
    cluster = InMemoryCluster(build_racks({"a/r1": 2, "a/r2": 1}))
    candidates = fill_nodes(cluster, "a-r1-0", priority=50) | fill_nodes(cluster, "a-r1-1", "a-r2-0")
    [name] = create_high_priority_group(cluster, 1, prefer="a-r1-0")
    assert filter_preemption_candidates(cluster, name, candidates) == ["a-r1-1"]


def test_packed_group_preempts_within_one_rack():
    cluster = InMemoryCluster(build_racks({"a/r1": 1, "a/r2": 2, "a/r3": 1}))
    candidates, selected = fill_nodes(cluster, "a-r1-0", "a-r2-0", "a-r3-0", "a-r2-1"), []
    for name in create_high_priority_group(cluster, 2, pack="rack"):
        selected += filter_preemption_candidates(cluster, name, candidates)
        del candidates[selected[-1]]
    assert selected == ["a-r2-0", "a-r2-1"]


def test_candidate_with_a_victim_on_another_node_is_dropped():
    cluster = InMemoryCluster(build_racks({"a/r1": 3}))
    candidates = fill_nodes(cluster, "a-r1-0", "a-r1-1", "a-r1-2")
    candidates["a-r1-0"] = Victims([*candidates["a-r1-0"].uids, *candidates["a-r1-1"].uids])
    name = cluster.create_pod(build_pod("urgent", 8, priority=100))
    assert filter_preemption_candidates(cluster, name, candidates) == ["a-r1-1", "a-r1-2"]
