"""The pod state machine in `extender.cache.assumed_pods`, and the indexes that follow a pod's state."""

import pytest

from extender.cache.assumed_pods import ASSUMED_DOMAIN_TTL, ASSUMED_LOAD_TTL, FAILED_ATTEMPT_TTL
from extender.cache.pod_info import NO_NODE, PodState
from tests.support.in_memory_cluster import InMemoryCluster, convert_pod
from tests.support.objects import build_node, build_pod, build_racks, format_timestamp
from tests.support.state_checks import check_pods_by_node

PENDING, ASSUMED, ASSUMED_DOMAIN, BOUND = (
    PodState.PENDING,
    PodState.ASSUMED,
    PodState.ASSUMED_DOMAIN,
    PodState.BOUND,
)
NODE, OTHER_NODE = "a-r2-0", "a-r1-0"
MEMBER_OPTIONS = {"labels": {"app": "g"}, "placement": {"within": "rack", "group-by": "app", "group-size": 1}}
FAILED_CONDITION = {"type": "PodScheduled", "status": "False", "message": "binding rejected"}

for_both_assumed_states = pytest.mark.parametrize("state", [ASSUMED, ASSUMED_DOMAIN])


def create_cluster(state=PENDING, is_member=True):
    """Return a cluster whose only pod, "p", requests 1 core and is in `state`: on NODE, unless PENDING."""
    cluster = InMemoryCluster(build_racks({"a/r1": 2, "a/r2": 2}))
    cluster.create_pod(build_pod("p", 1, **MEMBER_OPTIONS if is_member else {}))
    if state is not PENDING:
        assert cluster.filter_nodes("p", [NODE]).node_names == [NODE]
    if state is ASSUMED_DOMAIN:
        cluster.advance_time(ASSUMED_LOAD_TTL)
    if state is BOUND:
        cluster.bind_pod("p", NODE)
    assert_state(cluster, state, None if state is PENDING else NODE)
    return cluster


def get_pod_info(cluster):
    return cluster.cache.pods.find("default", "p")


def list_pod_names(cluster, node_name):
    return sorted(
        info.pod.name for info in cluster.cache.pods.get_on_node(cluster.cache.nodes.indexes[node_name])
    )


def assert_state(cluster, state, node_name=None):
    """Assert the state and node of pod "p", and that every per-node total agrees with them."""
    cache, info = cluster.cache, get_pod_info(cluster)
    assert (info.state, info.node_index) == (state, cache.nodes.indexes[node_name] if node_name else NO_NODE)
    assert info.is_assumed == (state in (ASSUMED, ASSUMED_DOMAIN))
    if info.pod.group and not info.pod.terminating:
        assert cache.groups.get_group(info.pod).placed.by_node == ({info.node_index: 1} if node_name else {})
    for name, index in cache.nodes.indexes.items():
        cores = 1 if name == node_name and state in (ASSUMED, BOUND) else 0
        assert list_pod_names(cluster, name) == (["p"] if name == node_name else [])
        assert cache.nodes.requested["cpu"][index] == cores * 1000
        assert cluster.get_predicted_usage(name) == cores


def assert_expires_after(cluster, seconds, next_state, next_node_name=None):
    state = get_pod_info(cluster).state
    cluster.advance_time(seconds - 1)
    assert_state(cluster, state, NODE)
    cluster.advance_time(1)
    assert_state(cluster, next_state, next_node_name)


@pytest.mark.parametrize("is_member", [True, False])
def test_filter_call_assumes_a_pending_pod(is_member):
    cluster = create_cluster(PENDING, is_member)
    cluster.filter_nodes("p", [NODE])
    assert_state(cluster, ASSUMED, NODE)


@pytest.mark.parametrize("node_name", [NODE, OTHER_NODE])
@pytest.mark.parametrize("state", [PENDING, ASSUMED, ASSUMED_DOMAIN])
def test_binding_makes_a_pod_bound_and_cancels_its_expiry(state, node_name):
    cluster = create_cluster(state)
    cluster.bind_pod("p", node_name)
    assert_state(cluster, BOUND, node_name)
    cluster.advance_time(2 * ASSUMED_DOMAIN_TTL)
    assert_state(cluster, BOUND, node_name)


@for_both_assumed_states
def test_forget_pod_returns_an_assumed_pod_to_pending(state):
    cluster = create_cluster(state)
    cluster.cache.assumed.forget_pod(get_pod_info(cluster), cluster.now)
    assert_state(cluster, PENDING)


@pytest.mark.parametrize(("state", "node_name"), [(PENDING, None), (BOUND, NODE)])
def test_forget_pod_does_not_change_a_pod_that_is_not_assumed(state, node_name):
    cluster = create_cluster(state)
    cluster.cache.assumed.forget_pod(get_pod_info(cluster), cluster.now)
    assert_state(cluster, state, node_name)


def test_assumed_pod_without_a_group_becomes_pending_after_the_load_ttl():
    assert_expires_after(create_cluster(ASSUMED, is_member=False), ASSUMED_LOAD_TTL, PENDING)


def test_assumed_pod_without_a_group_becomes_pending_when_the_attempt_fails():
    cluster = create_cluster(ASSUMED, is_member=False)
    cluster.update_pod("p", conditions=[FAILED_CONDITION])
    assert_state(cluster, PENDING)


def test_assumed_member_keeps_only_its_domain_between_the_load_ttl_and_the_domain_ttl():
    cluster = create_cluster(ASSUMED)
    assert_expires_after(cluster, ASSUMED_LOAD_TTL, ASSUMED_DOMAIN, NODE)
    assert_expires_after(cluster, ASSUMED_DOMAIN_TTL - ASSUMED_LOAD_TTL, PENDING)


def test_assumed_member_becomes_pending_when_both_ttls_pass_between_ticks():
    cluster = create_cluster(ASSUMED)
    cluster.advance_time(ASSUMED_DOMAIN_TTL)
    assert_state(cluster, PENDING)


@for_both_assumed_states
def test_member_keeps_its_domain_for_the_failed_attempt_ttl_after_a_failure(state):
    cluster = create_cluster(state)
    cluster.update_pod("p", conditions=[FAILED_CONDITION])
    assert_state(cluster, ASSUMED_DOMAIN, NODE)
    assert_expires_after(cluster, FAILED_ATTEMPT_TTL, PENDING)


@for_both_assumed_states
@pytest.mark.parametrize(
    "conditions",
    [[], [FAILED_CONDITION | {"message": "stowage: rejected"}]],
    ids=["no condition", "rejection"],
)
def test_status_update_without_a_failure_keeps_the_state(state, conditions):
    cluster = create_cluster(state)
    cluster.update_pod("p", conditions=conditions)
    assert_state(cluster, state, NODE)


@for_both_assumed_states
def test_new_filter_call_replaces_the_assumed_node(state):
    cluster = create_cluster(state)
    cluster.filter_nodes("p", [OTHER_NODE])
    assert_state(cluster, ASSUMED, OTHER_NODE)


@for_both_assumed_states
def test_new_filter_call_that_rejects_the_pod_leaves_it_pending(state):
    cluster = create_cluster(state)
    assert not cluster.filter_nodes("p", ["unknown"]).node_names
    assert_state(cluster, PENDING)


def test_late_filter_call_does_not_change_a_bound_pod():
    cluster = create_cluster(ASSUMED)
    pending_version = convert_pod(cluster.pods["p"])
    cluster.bind_pod("p", NODE)
    cluster.scheduler.schedule(pending_version, [OTHER_NODE], cluster.now)
    assert_state(cluster, BOUND, NODE)


@for_both_assumed_states
@pytest.mark.parametrize(
    "metadata",
    [{"labels": {"app": "other"}}, {"deletionTimestamp": "2027-01-15T08:00:00Z"}],
    ids=["group change", "deletion"],
)
def test_group_change_or_start_of_deletion_forgets_an_assumed_pod(state, metadata):
    cluster = create_cluster(state)
    previous_group = get_pod_info(cluster).pod.group
    cluster.pods["p"]["metadata"] |= metadata
    cluster.update_pod("p")
    assert_state(cluster, PENDING)
    assert previous_group not in cluster.cache.groups.by_key


@for_both_assumed_states
def test_losing_leadership_forgets_assumed_pods(state):
    cluster = create_cluster(state)
    cluster.scheduler.on_stopped_leading(cluster.now)
    assert_state(cluster, PENDING)


@pytest.mark.parametrize("state", PodState)
def test_pod_can_be_removed_in_any_state(state):
    cluster = create_cluster(state)
    cache = cluster.cache
    cluster.delete_pod("p")
    assert not cache.pods.by_uid
    assert not cache.groups.by_key
    assert not cache.reservations.by_group
    assert not cache.nodes.requested["cpu"].any()
    assert list_pod_names(cluster, NODE) == []
    cluster.advance_time(2 * ASSUMED_DOMAIN_TTL)  # raises KeyError if the pod's expiry was not cancelled


def test_pods_by_node_index_includes_terminating_pods_and_excludes_finished_ones():
    cluster = InMemoryCluster([build_node("a"), build_node("b")])
    for name in ("running", "terminating", "finished"):
        cluster.create_pod(build_pod(name, nodeName="a"))
    cluster.create_pod(build_pod("pending"))
    cluster.filter_nodes(cluster.create_pod(build_pod("assumed")), ["b"])
    cluster.pods["terminating"]["metadata"]["deletionTimestamp"] = format_timestamp(cluster.now)
    cluster.update_pod("terminating")
    cluster.update_pod("finished", phase="Succeeded")
    assert [list_pod_names(cluster, name) for name in "ab"] == [["running", "terminating"], ["assumed"]]
    assert [cluster.cache.count_pods_on(name) for name in ("a", "b", "unknown")] == [2, 1, 0]


def test_pods_by_node_index_follows_a_node_that_is_removed_and_added_again():
    cluster = create_cluster(BOUND)
    cluster.cache.remove_node(NODE)
    cluster.put_node(build_node("new"))
    assert list_pod_names(cluster, "new") == []
    assert cluster.cache.count_pods_on(NODE) == 1
    cluster.put_node(build_node(NODE))
    assert_state(cluster, BOUND, NODE)


def test_pods_by_node_index_moves_pods_off_the_overflow_index_when_their_node_is_added(monkeypatch):
    monkeypatch.setattr("extender.cache.node_table.MAX_ABSENT_NODES", 2)
    cluster, names = InMemoryCluster(), [f"n{index}" for index in range(6)]
    for name in names:
        cluster.create_pod(build_pod(f"on-{name}", nodeName=name))
    assert len({info.node_index for info in cluster.cache.pods.by_uid.values()}) < len(names)
    for name in reversed(names):
        cluster.put_node(build_node(name))
        assert list_pod_names(cluster, name) == [f"on-{name}"]
        check_pods_by_node(cluster.cache)


def restart_with_domain_condition(message, age):
    """Return a new leader's cluster, in which pod "p" has a DomainChosen condition from `age` seconds ago."""
    cluster = create_cluster(PENDING)
    condition = {
        "type": "stowage.scheduler/Placement",
        "status": "True",
        "reason": "DomainChosen",
        "message": message,
        "lastTransitionTime": format_timestamp(cluster.now - age),
    }
    cluster.update_pod("p", conditions=[condition])
    cluster.scheduler.on_started_leading(cluster.now)
    cluster.advance_time(0)
    return cluster


# The messages are a stored format, so they are literals here and must not follow changes to the source.
for_both_condition_versions = pytest.mark.parametrize(
    "message",
    [f"the group goes to rack a/r2, starting on node {NODE}", f"group assigned to rack a/r2; node={NODE}"],
    ids=["version 1", "version 2"],
)


@for_both_condition_versions
@pytest.mark.parametrize(("age", "state"), [(5, ASSUMED), (ASSUMED_LOAD_TTL + 5, ASSUMED_DOMAIN)])
def test_new_leader_restores_the_group_domain_from_the_pod_condition(message, age, state):
    cluster = restart_with_domain_condition(message, age)
    assert_state(cluster, state, NODE)
    assert cluster.schedule_pod(build_pod("second", 1, **MEMBER_OPTIONS)).startswith("a-r2-")


@for_both_condition_versions
def test_new_leader_ignores_a_pod_condition_older_than_the_domain_ttl(message):
    cluster = restart_with_domain_condition(message, ASSUMED_DOMAIN_TTL)
    assert_state(cluster, PENDING)
    assert cluster.schedule_pod(build_pod("second", 1, **MEMBER_OPTIONS)).startswith("a-r1-")
