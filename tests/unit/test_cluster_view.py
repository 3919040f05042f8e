"""A ClusterView with hypothetical changes equals a cache in which the same changes were applied."""

import random

import numpy as np
import pytest

from extender.cache.assumed_pods import ASSUMED_LOAD_TTL
from extender.cache.pod_info import PodState
from extender.cache.view import ClusterView
from extender.model.selectors import parse_selector
from tests.support import objects
from tests.support.in_memory_cluster import InMemoryCluster, convert_pod
from tests.support.normalized_state import normalize_state
from tests.support.random_events import RandomEventGenerator

SELECTORS = [parse_selector(text) for text in ("app=a", "app!=a", "app")]
REPLICA_OPTIONS = {
    "owner": ("ReplicaSet", "web-v1"),
    "labels": {"app": "a", "pod-template-hash": "v1"},
    "affinity": objects.build_preferred_pod_affinity("b", kind="podAntiAffinity"),
}
MEMBER_OPTIONS = {"owner": ("Job", "job"), "labels": {"app": "b"}, "placement": {"pack": "rack"}, "gpus": 1}
POD_NAMES_WITH_NODE = [
    "old-0",
    "old-1",
    "recent",
    "terminating",
    "foreign",
    "member",
    "assumed",
    "domain-only",
]


def create_cluster(has_node_samples=True):
    """Return a cluster that has a pod in every state, on nodes a, b and c."""
    cluster = InMemoryCluster(objects.build_node(name, 16, rack="r1", gpus=4) for name in "abc")
    cluster.cache.put_owner("job", 4)
    for name in ("old-0", "old-1", "terminating"):
        cluster.create_pod(objects.build_pod(name, 1, nodeName="a", **REPLICA_OPTIONS))
    cluster.create_pod(objects.build_pod("foreign", 2, nodeName="b", namespace="other", labels={"app": "a"}))
    cluster.advance_time(1000)
    for cores in (0.5, 2.5, 1.0):  # varying samples give the workload a variance and a drift
        cluster.advance_time(60)
        for name in ("old-0", "old-1", "terminating"):
            cluster.record_pod_usage(name, cores)
    cluster.pods["terminating"]["metadata"]["deletionTimestamp"] = objects.format_timestamp(cluster.now)
    cluster.update_pod("terminating")
    cluster.bind_pod(cluster.create_pod(objects.build_pod("recent", 1, **REPLICA_OPTIONS)), "b")
    cluster.bind_pod(cluster.create_pod(objects.build_pod("member", 2, **MEMBER_OPTIONS)), "c")
    for name in ("domain-only", "assumed", "pending"):
        cluster.create_pod(objects.build_pod(name, 2, **MEMBER_OPTIONS))
    cluster.filter_nodes("domain-only", ["c"])
    cluster.advance_time(ASSUMED_LOAD_TTL)
    cluster.filter_nodes("assumed", ["b"])
    for name in "abc" if has_node_samples else ():
        cluster.record_node_usage(name, 4, 8)
    return cluster


def get_pod(cluster, name):
    return convert_pod(cluster.pods[name])


def list_pods(cache):
    return [info.pod for info in cache.pods.by_uid.values()]


def assume_pod(cache, pod, node_name, now):
    cache.assumed.assume_pod(cache.assumed.register_pod(pod, now), node_name, now)


def read_counts(view, pods):
    """Return every integer result of `view`, including the results for each of `pods`."""

    def read_group(group):
        counters = group.placed_signatures, group.pending_signatures, group.owners
        return set(group.members), dict(group.placed.by_node), *map(dict, counters)

    return {
        "free": {resource: view.get_free(resource).tolist() for resource in view.nodes.allocatable},
        "pods": [{info.pod.uid for info in view.get_pods_on_node(index)} for index in range(view.nodes.size)],
        "states": {pod.uid: (info.state, info.node_index) for pod in pods if (info := view.get_pod(pod.uid))},
        "replicas": {pod.owner: dict(view.count_replicas(pod.owner).by_node) for pod in pods if pod.owner},
        "revisions": {pod.owner: set(view.get_revisions(pod.owner.workload)) for pod in pods if pod.owner},
        "matches": {
            (namespace, selector): dict(view.count_matching(namespace, selector).by_node)
            for namespace in {"*", *(pod.namespace for pod in pods)}
            for selector in SELECTORS
        },
        "terms": {
            pod.uid: {term: dict(counts.by_node) for term, counts in view.find_terms_selecting(pod)}
            for pod in pods
        },
        "groups": {pod.group: read_group(view.get_group(pod)) for pod in pods},
    }


def read_load(view, pods):
    """Return copies of the load matrices of `view`, with only their CPU and memory rows."""
    matrices = {
        "predicted": view.prediction.predicted,
        "correction": view.prediction.correction,
        "drift": view.compute_drift(),
        "variance": view.get_variance(),
        **{f"variance added by {pod.uid}": view.compute_added_variance(pod) for pod in pods},
    }
    return {name: matrix[:2].copy() for name, matrix in matrices.items()}


def assert_view_equals_cache(view, cache, pods):
    expected_view = ClusterView(cache, view.now)
    assert read_counts(view, pods) == read_counts(expected_view, pods)
    actual_load = read_load(view, pods)
    for name, expected in read_load(expected_view, pods).items():
        # The cache stores a correction as intercept - slope * time, which rounds at about 1e-9 of its size.
        assert actual_load[name][0] == pytest.approx(expected[0], abs=1e-6), f"{name}, cores"
        assert actual_load[name][1] == pytest.approx(expected[1], abs=100), f"{name}, bytes"


@pytest.mark.parametrize("has_node_samples", [True, False], ids=["by samples", "by requests"])
@pytest.mark.parametrize(
    "names", [*([name] for name in POD_NAMES_WITH_NODE), POD_NAMES_WITH_NODE], ids=",".join
)
def test_view_without_pods_equals_a_cache_that_removed_them(names, has_node_samples):
    cluster, expected = create_cluster(has_node_samples), create_cluster(has_node_samples)
    view = ClusterView(cluster.cache, cluster.now).without_pods(get_pod(cluster, name).uid for name in names)
    for name in names:
        expected.delete_pod(name)
    assert_view_equals_cache(view, expected.cache, list_pods(cluster.cache))


@pytest.mark.parametrize("has_node_samples", [True, False], ids=["by samples", "by requests"])
@pytest.mark.parametrize("node_name", "abc")
@pytest.mark.parametrize(
    "options",
    [{}, REPLICA_OPTIONS, MEMBER_OPTIONS, MEMBER_OPTIONS | {"owner": ("Job", "new-job")}],
    ids=["bare pod", "replica", "group member", "first group member"],
)
def test_view_with_a_new_pod_equals_a_cache_that_assumed_it(options, node_name, has_node_samples):
    cluster, expected = create_cluster(has_node_samples), create_cluster(has_node_samples)
    pod = get_pod(expected, expected.create_pod(objects.build_pod("new", 3, **options)))
    view = ClusterView(cluster.cache, cluster.now).with_pod(pod, cluster.cache.nodes.indexes[node_name])
    assume_pod(expected.cache, pod, node_name, expected.now)
    assert_view_equals_cache(view, expected.cache, list_pods(expected.cache))


@pytest.mark.parametrize("name", ["pending", "assumed", "domain-only"])
def test_view_with_a_cached_pod_counts_it_only_on_the_new_node(name):
    cluster, expected = create_cluster(), create_cluster()
    pod = get_pod(cluster, name)
    view = ClusterView(cluster.cache, cluster.now).with_pod(pod, cluster.cache.nodes.indexes["a"])
    assume_pod(expected.cache, pod, "a", expected.now)
    assert_view_equals_cache(view, expected.cache, list_pods(cluster.cache))


def test_view_that_moves_a_bound_pod_equals_a_cache_that_replaced_it():
    cluster, expected = create_cluster(), create_cluster()
    expected.delete_pod("old-0")
    replacement = get_pod(expected, expected.create_pod(objects.build_pod("new", 1, **REPLICA_OPTIONS)))
    assume_pod(expected.cache, replacement, "b", expected.now)
    view = ClusterView(cluster.cache, cluster.now).without_pods([get_pod(cluster, "old-0").uid])
    view = view.with_pod(replacement, cluster.cache.nodes.indexes["b"])
    assert_view_equals_cache(view, expected.cache, [*list_pods(cluster.cache), replacement])


def test_removing_a_recent_pod_subtracts_its_request_and_its_decayed_correction():
    cluster = InMemoryCluster([objects.build_node("n", 8)], {"load": {"decay": "100s"}})
    cluster.schedule_pod(objects.build_pod("p", 2))
    cluster.advance_time(25)
    cluster.record_node_usage("n", 1)
    index, view = cluster.cache.nodes.indexes["n"], ClusterView(cluster.cache, cluster.now)
    without_pod = view.without_pods([get_pod(cluster, "p").uid])
    assert (view.get_free("cpu")[index], without_pod.get_free("cpu")[index]) == (6000, 8000)
    assert view.prediction.predicted[0, index] == pytest.approx(1 + 2 * 0.75)
    assert without_pod.prediction.predicted[0, index] == pytest.approx(1)


def test_removing_an_added_pod_restores_the_original_results():
    cluster, other = create_cluster(), create_cluster()
    pod = get_pod(other, other.create_pod(objects.build_pod("new", 3, **REPLICA_OPTIONS)))
    view = ClusterView(cluster.cache, cluster.now).with_pod(pod, cluster.cache.nodes.indexes["a"])
    assert_view_equals_cache(view.without_pods([pod.uid]), cluster.cache, list_pods(other.cache))


def test_without_pods_ignores_pending_unknown_and_repeated_uids():
    cluster, expected = create_cluster(), create_cluster()
    uid, pending_uid = get_pod(cluster, "recent").uid, get_pod(cluster, "pending").uid
    view = ClusterView(cluster.cache, cluster.now).without_pods([uid, uid, pending_uid, "unknown"])
    expected.delete_pod("recent")
    assert_view_equals_cache(view.without_pods([uid]), expected.cache, list_pods(cluster.cache))


def test_with_owner_size_applies_only_to_an_unknown_owner():
    cluster = create_cluster()
    pod = convert_pod(objects.build_pod("new", **MEMBER_OPTIONS | {"owner": ("Job", "new-job")}))
    view = ClusterView(cluster.cache, cluster.now)
    with_sizes = view.with_owner_size("new-job", 7).with_owner_size("job", 9).without_pods([])
    assert (with_sizes.get_group_size(pod), with_sizes.is_owner_missing(pod)) == (7, False)
    assert with_sizes.get_group_size(get_pod(cluster, "member")) == 4
    assert (view.get_group_size(pod), view.is_owner_missing(pod)) == (None, True)


def test_derived_views_leave_the_cache_and_the_parent_view_unchanged():
    cluster = create_cluster()
    cache, pods = cluster.cache, list_pods(cluster.cache)
    assert {info.state for info in cache.pods.by_uid.values()} == set(PodState)
    parent = ClusterView(cache, cluster.now)
    state, version = normalize_state(cache), cache.version
    counts, load = read_counts(parent, pods), read_load(parent, pods)

    for view in (
        parent.without_pods(cache.pods.by_uid),
        parent.with_pod(get_pod(cluster, "pending"), cache.nodes.indexes["a"]),
        parent.with_pod(get_pod(cluster, "old-0"), cache.nodes.indexes["c"]).with_owner_size("new-job", 7),
    ):
        assert read_counts(view, pods) != counts
        assert (read_load(view, pods)["predicted"] != load["predicted"]).any()

    assert (normalize_state(cache), cache.version) == (state, version)
    for view in (parent, ClusterView(cache, cluster.now)):
        assert read_counts(view, pods) == counts
        np.testing.assert_equal(read_load(view, pods), load)


def run_random_events(seed):
    generator = RandomEventGenerator(seed)
    for _ in range(500):
        generator.run_step()
    generator.deliver_events(len(generator.undelivered_events))
    generator.cache.expire(generator.now)
    return generator.cache, generator.now


@pytest.mark.parametrize("seed", range(8))
def test_view_equals_the_cache_after_random_removals_and_additions(seed):
    (cache, now), (expected_cache, _) = run_random_events(seed), run_random_events(seed)
    rng, view, pods = random.Random(seed), ClusterView(cache, now), list_pods(cache)
    assert pods
    for pod in rng.sample(pods, len(pods)):
        if not pod.node and not pod.terminating:
            node_name = rng.choice(list(cache.nodes.indexes))
            view = view.with_pod(pod, cache.nodes.indexes[node_name])
            assume_pod(expected_cache, pod, node_name, now)
        elif pod.node and rng.random() < 0.7:
            view = view.without_pods([pod.uid])
            expected_cache.remove_pod(pod.uid, now)
        assert_view_equals_cache(view, expected_cache, pods)
