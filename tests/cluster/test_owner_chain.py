"""Revisions of an Argo Rollout are one workload, with the real kube-scheduler and ReplicaSet controller."""

import pytest

from tests.support.objects import (
    build_custom_owner,
    build_deployment,
    build_node,
    build_node_metrics,
    build_owner_reference,
    build_pod_metrics,
    build_racks,
)


def create_revision(cluster, rollout_name, revision, replica_count, has_hash_label=False, **options):
    """Create a ReplicaSet of the Rollout, and return its pod count by node name once all pods are bound."""
    name = f"{rollout_name}-{revision}"
    labels = {"rollouts-pod-template-hash": revision} if has_hash_label else {}
    replica_set = build_deployment(name, replica_count, "200m", kind="ReplicaSet", labels=labels, **options)
    rollout = build_custom_owner("argoproj.io/v1alpha1", "Rollout", rollout_name)
    replica_set["metadata"]["ownerReferences"] = [build_owner_reference(rollout)]
    cluster.api.create(replica_set)
    return cluster.wait_for_bound_pods(name, replica_count)


# Learned usage outlives a test's pods, so each case has a Rollout name of its own.
@pytest.mark.parametrize(
    ("old_name", "new_name", "has_hash_label", "expected_cores"),
    [
        ("labelled", "labelled", True, 3),
        ("unlabelled", "unlabelled", False, 3),
        ("first", "second", False, 0.2),
    ],
    ids=["template_hash_label", "owner_reference_only", "another_rollout"],
)
def test_new_revision_inherits_the_learned_usage_of_its_rollout(
    cluster, old_name, new_name, has_hash_label, expected_cores
):
    cluster.add_nodes([build_node("old", 16), build_node("new", 16)])
    create_revision(
        cluster, old_name, "v1", 2, has_hash_label, nodeSelector={"kubernetes.io/hostname": "old"}
    )
    old_pods = cluster.list_active_pods(f"{old_name}-v1")
    cluster.publish_metrics(
        [
            build_node_metrics("old", 6),
            build_node_metrics("new", 0),
            *(build_pod_metrics(pod["metadata"]["name"], 3) for pod in old_pods),
        ]
    )
    assert create_revision(cluster, new_name, "v2", 1, has_hash_label) == {"new": 1}
    predicted_cores = {node["name"]: node["predicted"]["cpu"] for node in cluster.fetch_nodes()}
    assert predicted_cores["new"] == pytest.approx(expected_cores, rel=0.1)


@pytest.mark.parametrize(
    ("new_name", "expected_rack"),
    [("web", "a-r1"), ("other", "a-r2")],
    ids=["same_rollout", "another_rollout"],
)
def test_new_revision_joins_the_within_group_of_its_rollout(cluster, new_name, expected_rack):
    placement = {"within": "rack"}
    cluster.add_nodes(build_racks({"a/r1": 4}))
    create_revision(cluster, "web", "v1", 3, placement=placement)
    cpu_usage = {f"a-r1-{index}": 4 for index in range(4)} | {f"a-r2-{index}": 0.1 for index in range(3)}
    cluster.add_nodes(build_racks({"a/r2": 3}), cpu_usage=cpu_usage)
    node_names = create_revision(cluster, new_name, "v2", 3, placement=placement)
    assert {name.rsplit("-", 1)[0] for name in node_names} == {expected_rack}
