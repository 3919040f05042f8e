"""Revisions and runs are recognised as one workload through their owners' controllers."""

import pytest

from extender.model.owner import Parent
from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.objects import build_node, build_pod, build_racks


def learn_old_revision(cluster, **options):
    cluster.bind_pod(cluster.create_pod(build_pod("old", "200m", **options)), "a")
    cluster.advance_time(600)
    cluster.record_node_usage("a", 3)
    cluster.record_pod_usage("old", 3)


def get_expected_cpu(cluster, cpu="200m", **options):
    record = cluster.filter_nodes(cluster.create_pod(build_pod("new", cpu, **options))).record
    return record.best.expected_usage[0, 0]


@pytest.mark.parametrize(
    ("kind", "parent_kind"),
    [("ReplicaSet", "Rollout"), ("ReplicationController", "DeploymentConfig"), ("Job", "ScaledJob")],
)
@pytest.mark.parametrize(("new_parent_name", "expected_cpu"), [("web", 3), ("other", 0.2)])
def test_new_revision_inherits_usage_only_under_the_same_parent(
    kind, parent_kind, new_parent_name, expected_cpu
):
    cluster = InMemoryCluster([build_node("a", 16)])
    cluster.cache.set_owner_parent("first", Parent(parent_kind, "web"), cluster.now)
    cluster.cache.set_owner_parent("second", Parent(parent_kind, new_parent_name), cluster.now)
    learn_old_revision(cluster, owner=(kind, "first"))
    assert get_expected_cpu(cluster, owner=(kind, "second")) == pytest.approx(expected_cpu)


def test_argo_rollout_is_recognised_before_its_replica_sets_are_cached():
    cluster = InMemoryCluster([build_node("a", 16)])
    learn_old_revision(cluster, owner=("ReplicaSet", "web-1"), labels={"rollouts-pod-template-hash": "1"})
    assert (
        get_expected_cpu(cluster, owner=("ReplicaSet", "web-2"), labels={"rollouts-pod-template-hash": "2"})
        == 3
    )


def test_clone_set_keeps_its_usage_when_a_revision_changes_requests():
    cluster = InMemoryCluster([build_node("a", 16)])
    learn_old_revision(cluster, owner=("CloneSet", "web"), labels={"controller-revision-hash": "1"})
    assert (
        get_expected_cpu(cluster, 1, owner=("CloneSet", "web"), labels={"controller-revision-hash": "2"}) == 3
    )


def test_cached_pods_join_the_group_when_their_owner_arrives_and_leave_when_it_is_orphaned():
    cluster = InMemoryCluster(build_racks({"a/large": 6, "a/tight": 2}))
    cache, placement = cluster.cache, {"within": "rack"}
    cluster.create_pod(
        build_pod("old", 6, owner=("ReplicaSet", "first"), placement=placement, nodeName="a-large-0")
    )
    for uid in ("first", "second"):
        cache.put_owner(uid, 1)
        cache.set_owner_parent(uid, Parent("Rollout", "web"), cluster.now)
    node_name = cluster.schedule_pod(build_pod("new", 6, owner=("ReplicaSet", "second"), placement=placement))
    assert node_name.startswith("a-large")
    assert list(map(str, cache.groups.by_key)) == ["Rollout/web"]
    cache.set_owner_parent("first", None, cluster.now)
    assert sorted(map(str, cache.groups.by_key)) == ["ReplicaSet/first", "Rollout/web"]
