"""The domains and nodes that a group's volumes allow."""

import tracemalloc

import numpy as np
import pytest

from extender.cache.view import ClusterView
from extender.scheduler.gang.volumes import find_volume_constraints
from tests.support.in_memory_cluster import InMemoryCluster, convert_pod
from tests.support.objects import ZONE, build_node, build_pod
from tests.support.volumes import (
    build_claim,
    build_claim_spec,
    build_claim_volumes,
    build_storage_class,
    build_volume,
    put_storage_objects,
    remove_storage_objects,
)

WITHIN_ZONE = {"within": "zone"}
NODE_NAMES = [f"{zone}{index}" for zone in "ab" for index in range(3)]
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"


def build_cluster(*storage_objects):
    """Return zones a and b of three nodes each, the class `local`, and a StatefulSet `db` of size 3."""
    cluster = InMemoryCluster([build_node(name, zone=name[0]) for name in NODE_NAMES])
    put_storage_objects(cluster, build_storage_class(), *storage_objects)
    cluster.cache.put_owner("db", 3)
    return cluster


def build_local_volumes(*node_names, prefix="disk", **options):
    return [build_volume(f"{prefix}-{index}", name, **options) for index, name in enumerate(node_names)]


def build_prebound_volumes(*node_names, first_ordinal=0):
    return [
        build_volume(f"disk-{ordinal}", name, claim=f"data-db-{ordinal}")
        for ordinal, name in enumerate(node_names, first_ordinal)
    ]


def create_member(cluster, ordinal=0, *, app="db", claims=("data",), placement=WITHIN_ZONE, **claim_options):
    """Create a StatefulSet's pod of half a node, and a claim for each of `claims`."""
    name = f"{app}-{ordinal}"
    claim_names = [f"{claim}-{name}" for claim in claims]
    put_storage_objects(cluster, *(build_claim(claim_name, **claim_options) for claim_name in claim_names))
    volumes = build_claim_volumes(*claim_names)
    return cluster.create_pod(
        build_pod(name, 4, owner=("StatefulSet", app), placement=placement, volumes=volumes)
    )


def create_job_member(cluster, name, volumes):
    cluster.cache.put_owner("job", 3)
    return cluster.create_pod(
        build_pod(name, 4, owner=("Job", "job"), placement=WITHIN_ZONE, volumes=volumes)
    )


class Query:
    """The volume constraints of a pod's group. Each node fits `fit_count` members, or as `overrides` says."""

    def __init__(self, cluster, pod_name, unplaced_count=3, fit_count=2, **overrides):
        view, pod = ClusterView(cluster.cache, cluster.now), convert_pod(cluster.pods[pod_name])
        self.nodes = view.nodes
        self.constraints = find_volume_constraints(view, pod, view.get_group(pod), unplaced_count)
        self.domains = view.nodes.labels.get_domains(ZONE)
        self.fit_counts = view.nodes.present * fit_count
        self.fit_counts[view.nodes.get_indexes(list(overrides))] = list(overrides.values())

    def get_names(self, mask):
        return {self.nodes.get_name(index) for index in np.flatnonzero(mask & self.nodes.present)}

    def find_zones(self):
        feasible = self.constraints.find_feasible_domains(self.domains, self.fit_counts)
        assert len(feasible) == self.domains.max() + 1
        return {name[0] for name in self.get_names(feasible[self.domains])}

    def find_nodes(self):
        return self.get_names(self.constraints.find_nodes_for_pod(self.domains, self.fit_counts))

    def get_max_counts(self):
        counts = self.constraints.max_counts
        return {name: counts[self.nodes.indexes[name]] for name in self.get_names(counts > 0)}

    def describe(self):
        return self.constraints.describe(
            self.domains, self.fit_counts, lambda index: f"zone {self.nodes.get_name(index)[0]}"
        )


@pytest.mark.parametrize("created_count", [1, 3])
def test_zone_needs_an_available_volume_for_every_member(created_count):
    cluster = build_cluster(*build_local_volumes("a0", "b0", "b0", "b1"))
    for ordinal in range(created_count):
        create_member(cluster, ordinal)
    assert Query(cluster, "db-0").find_zones() == {"b"}
    assert Query(cluster, "db-0").get_max_counts() == {"a0": 1, "b0": 2, "b1": 1}
    assert Query(cluster, "db-0", b0=1).find_zones() == set()


def test_description_names_the_claims_the_class_and_the_closest_zone():
    cluster = build_cluster(*build_local_volumes("a0", "b0", "b1"))
    assert Query(cluster, create_member(cluster)).describe() == (
        "The claim(s) data-db-0, data-db-1, data-db-2 need 3 available volume(s) of StorageClass local "
        "(10Gi, ReadWriteOnce), and zone b has 2 on nodes that fit a member. "
        "Add PersistentVolumes there, or free capacity on the nodes that have them."
    )


@pytest.mark.parametrize(
    "change",
    [
        {"size": "9Gi"},
        {"accessModes": ["ReadOnlyMany"]},
        {"volumeMode": "Block"},
        {"class_name": "other"},
        {"labels": {"speed": "slow"}},
        {"claim": "unrelated"},
    ],
    ids=str,
)
def test_volume_that_the_claim_does_not_accept_is_not_counted(change):
    fast = {"speed": "fast"}
    cluster = build_cluster(*build_local_volumes("b0", "b1", "b2", labels=fast))
    create_member(cluster, selector={"matchLabels": fast})
    assert Query(cluster, "db-0").find_zones() == {"b"}
    put_storage_objects(cluster, build_volume("disk-2", "b2", **{"labels": fast} | change))
    assert Query(cluster, "db-0").find_zones() == set()


def test_released_volume_is_neither_available_nor_prebound():
    released = build_volume("old", "a0", claim="data-db-1") | {"status": {"phase": "Released"}}
    cluster = build_cluster(released, *build_local_volumes("a1", "a2", "b0", "b1", "b2"))
    assert Query(cluster, create_member(cluster)).find_zones() == {"b"}


def test_prebound_volumes_of_uncreated_members_choose_the_zone():
    cluster = build_cluster(
        build_volume("spare", zone="a"), *build_prebound_volumes("b1", "b2", first_ordinal=1)
    )
    create_member(cluster)
    assert Query(cluster, "db-0").find_zones() == set()
    put_storage_objects(cluster, build_volume("added", "b0"))
    assert Query(cluster, "db-0").find_zones() == {"b"}


def test_volumes_in_different_zones_are_named():
    cluster = build_cluster(*build_prebound_volumes("a0", "b0", "b1"))
    query = Query(cluster, create_member(cluster))
    assert query.find_zones() == set()
    assert "claim data-db-0 (volume disk-0) is on node a0 in zone a" in query.describe()
    assert "claim data-db-1 (volume disk-1) is on node b0 in zone b" in query.describe()


def test_members_whose_volumes_share_a_node_must_all_fit_there():
    cluster = build_cluster(*build_prebound_volumes("b0", "b0", "b0"))
    create_member(cluster)
    assert Query(cluster, "db-0", b0=3).find_zones() == {"b"}
    assert Query(cluster, "db-0").find_zones() == set()
    assert "Too few members fit on the nodes" in Query(cluster, "db-0").describe()


@pytest.mark.parametrize(("first_ordinal", "created_ordinal"), [(0, 2), (1, 1), (5, 6)])
def test_missing_ordinals_are_found_from_the_remaining_claims(first_ordinal, created_ordinal):
    ordinals = range(first_ordinal, first_ordinal + 3)
    cluster = build_cluster(*build_prebound_volumes("b0", "b1", "b2", first_ordinal=first_ordinal))
    put_storage_objects(
        cluster, *(build_claim(f"data-db-{index}", volumeName=f"disk-{index}") for index in ordinals)
    )
    assert Query(cluster, create_member(cluster, created_ordinal)).get_max_counts() == {
        "b0": 1,
        "b1": 1,
        "b2": 1,
    }


@pytest.mark.parametrize(
    ("labels", "expected_zones"),
    [({ZONE: "b"}, {"b"}), ({BETA_ZONE: "b"}, {"b"}), ({ZONE: "a__b"}, {"a", "b"}), ({ZONE: "c"}, set())],
)
def test_shared_claim_is_restricted_by_its_volumes_zone_label(labels, expected_zones):
    cluster = build_cluster(
        build_volume("disk", claim="data", labels=labels), build_claim("data", volumeName="disk")
    )
    assert (
        Query(cluster, create_job_member(cluster, "one", build_claim_volumes("data"))).find_zones()
        == expected_zones
    )


def test_unbound_shared_claim_needs_one_volume_whose_nodes_fit_every_member():
    cluster = build_cluster(build_claim("data"), *build_local_volumes("a0", "a1", "b0", "b1"))
    create_job_member(cluster, "one", build_claim_volumes("data"))
    assert Query(cluster, "one").find_zones() == set()
    assert "3 members share the claim data" in Query(cluster, "one").describe()
    assert Query(cluster, "one", b1=3).find_zones() == {"b"}
    assert Query(cluster, "one", b1=3).find_nodes() == {"b1"}
    put_storage_objects(cluster, build_volume("zonal", zone="a"))
    assert Query(cluster, "one").find_zones() == {"a"}


def test_shared_read_write_once_pod_claim_rules_out_every_zone():
    claim = build_claim("data", volumeName="disk", accessModes=["ReadWriteOncePod"])
    cluster = build_cluster(claim, build_volume("disk", claim="data"))
    query = Query(cluster, create_job_member(cluster, "one", build_claim_volumes("data")))
    assert query.find_zones() == set()
    assert "ReadWriteOncePod" in query.describe()


def test_ephemeral_volumes_count_before_their_claims_exist():
    cluster = build_cluster(*build_local_volumes("a0", "a1", "b0", "b1", "b2"))
    volumes = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": build_claim_spec()}}}]
    assert Query(cluster, create_job_member(cluster, "one", volumes)).find_zones() == {"b"}


def test_member_with_two_claims_needs_two_volumes_on_one_node():
    cluster = build_cluster(*build_local_volumes(*["a0"] * 3, *["a1"] * 3, *["b0"] * 4, *["b1"] * 2))
    query = Query(cluster, create_member(cluster, claims=("data", "log")))
    assert query.find_zones() == {"b"}
    assert query.get_max_counts() == {"a0": 1, "a1": 1, "b0": 2, "b1": 1}


def test_claims_of_different_sizes_compete_for_the_large_volumes():
    large = build_local_volumes("a0", "a1", "a2", "b0", "b1", "b2", prefix="large", size="100Gi")
    cluster = build_cluster(*large, *build_local_volumes("a0", "a1", "b0", "b1", "b2"))
    create_member(cluster, claims=("data", "log"))
    put_storage_objects(cluster, build_claim("data-db-0", size="100Gi"))
    assert Query(cluster, "db-0").find_zones() == {"b"}


def test_member_leaves_the_volume_that_a_pinned_member_needs():
    cluster = build_cluster(build_volume("kept", "b0", claim="data-db-1"))
    put_storage_objects(cluster, *build_local_volumes("b0", "b0", "b1", "b1", "b2", "b2"))
    assert Query(cluster, create_member(cluster, claims=("data", "log"))).find_nodes() == {"b1", "b2"}


def test_zonal_volume_is_counted_once_for_all_its_nodes():
    zones = "aabbb"
    cluster = build_cluster(*(build_volume(f"disk-{index}", zone=zone) for index, zone in enumerate(zones)))
    assert Query(cluster, create_member(cluster)).find_zones() == {"b"}


def test_default_class_provisions_only_in_its_allowed_topologies():
    storage_class = build_storage_class("cloud", "example.com", zones=["b"], is_default=True)
    cluster = build_cluster(storage_class, *build_local_volumes("a0", "a1", class_name="cloud"))
    create_member(cluster, class_name=None)
    assert Query(cluster, "db-0").find_zones() == {"b"}
    put_storage_objects(cluster, build_volume("third", "a2", class_name="cloud"))
    assert Query(cluster, "db-0").find_zones() == {"a", "b"}


def test_selected_node_pins_its_member_and_other_members_leave_its_slot_free():
    cluster = build_cluster(build_storage_class("cloud", "example.com"))
    create_member(cluster, 0, class_name="cloud")
    create_member(cluster, 1, class_name="cloud", annotations={"volume.kubernetes.io/selected-node": "b1"})
    assert Query(cluster, "db-0").find_zones() == {"b"}
    assert "b1" in Query(cluster, "db-0").find_nodes()
    assert Query(cluster, "db-0", fit_count=1).find_nodes() == set(NODE_NAMES) - {"b1"}


def test_volume_that_an_assumed_pod_is_about_to_bind_is_not_available():
    cluster = build_cluster(*build_local_volumes("b0", "b1", "b2"), build_claim("other"))
    create_member(cluster)
    cluster.create_pod(build_pod("other", volumes=build_claim_volumes("other")))
    assert cluster.filter_nodes("other", ["b2"]).node_names == ["b2"]
    assert Query(cluster, "db-0").get_max_counts() == {"b0": 1, "b1": 1}
    # The watch shows the volume's claimRef before the claim's volumeName. It is not subtracted twice.
    put_storage_objects(cluster, build_volume("disk-2", "b2", claim="other"), build_volume("added", "b2"))
    assert Query(cluster, "db-0").find_zones() == {"b"}


def test_assumed_pod_with_a_small_claim_takes_the_small_volume():
    small = build_volume("small", "b2", size="1Gi")
    cluster = build_cluster(*build_local_volumes("b0", "b1", "b2"), small, build_claim("other", size="1Gi"))
    create_member(cluster)
    cluster.create_pod(build_pod("other", volumes=build_claim_volumes("other")))
    cluster.filter_nodes("other", ["b2"])
    assert Query(cluster, "db-0").find_zones() == {"b"}
    remove_storage_objects(cluster, small)
    assert Query(cluster, "db-0").find_zones() == set()


def test_second_gang_does_not_start_on_volumes_that_the_first_still_needs():
    cluster = build_cluster(*build_local_volumes("b0", "b0", "b1", "b1", "b2"))
    cluster.cache.put_owner("second", 3)
    assert cluster.filter_nodes(create_member(cluster)).node_names
    second = create_member(cluster, app="second")
    assert not cluster.filter_nodes(second).node_names
    put_storage_objects(cluster, build_volume("added", "b2"))
    assert cluster.filter_nodes(second).node_names


def test_gang_can_start_without_a_surplus_member_whose_volume_is_elsewhere():
    cluster = build_cluster(*build_prebound_volumes("b0", "a0", "b1"))
    for ordinal in range(3):
        create_member(cluster, ordinal)
    assert Query(cluster, "db-0", unplaced_count=2).find_zones() == {"b"}


def test_launchers_claim_does_not_restrict_the_workers():
    cluster = build_cluster(build_volume("disk", "b0", claim="home"), build_claim("home", volumeName="disk"))
    options = {"labels": {"app": "train"}, "placement": WITHIN_ZONE | {"group-by": "app", "group-size": 4}}
    cluster.create_pod(build_pod("launcher", 1, volumes=build_claim_volumes("home"), **options))
    assert Query(cluster, "launcher", unplaced_count=4, fit_count=1).find_zones() == {"b"}
    cluster.create_pod(build_pod("worker", 8, **options))
    assert Query(cluster, "worker", unplaced_count=4, b0=0).find_zones() == {"b"}


@pytest.mark.parametrize(
    "storage_objects",
    [
        pytest.param([build_volume("disk", "a0")], id="claim_is_unknown"),
        pytest.param([build_claim("data")], id="volumes_are_not_listed"),
        pytest.param([build_claim("data", "other"), build_volume("disk", "a0")], id="class_is_unknown"),
        pytest.param(
            [build_claim("data", volumeName="new"), build_volume("disk", "a0")], id="volume_is_unknown"
        ),
        pytest.param(
            [build_claim("data", volumeName="nfs"), build_volume("nfs", claim="data")], id="no_affinity"
        ),
        pytest.param(
            [build_claim("data"), build_storage_class("local", "example.com"), build_volume("disk", "a0")],
            id="provisioned_anywhere",
        ),
    ],
)
def test_unknown_or_unrestricted_volumes_give_no_constraints(storage_objects):
    cluster = build_cluster(*storage_objects)
    assert Query(cluster, create_job_member(cluster, "one", build_claim_volumes("data"))).constraints is None


def test_empty_list_of_volumes_rules_out_every_zone():
    cluster = build_cluster()
    cluster.cache.volumes.mark_volumes_listed()
    assert Query(cluster, create_member(cluster)).find_zones() == set()


def test_constraints_follow_changes_to_volumes_and_nodes():
    volumes = build_local_volumes("b0", "b1", "b3")
    cluster = build_cluster(*volumes)
    create_member(cluster)
    assert Query(cluster, "db-0").find_zones() == set()
    cluster.put_node(build_node("b3", zone="b"))
    assert Query(cluster, "db-0").find_zones() == {"b"}
    version = cluster.cache.version
    put_storage_objects(cluster, *volumes)
    assert cluster.cache.version == version
    remove_storage_objects(cluster, volumes[0])
    assert Query(cluster, "db-0").find_zones() == set()
    assert cluster.cache.version > version


def test_claim_is_unbound_until_it_is_known_to_have_a_volume():
    cluster = build_cluster()
    pod = convert_pod(build_pod("one", volumes=build_claim_volumes("data")))
    assert cluster.cache.volumes.has_unbound_claim(pod)
    put_storage_objects(cluster, build_claim("data"))
    assert cluster.cache.volumes.has_unbound_claim(pod)
    put_storage_objects(cluster, build_claim("data", volumeName="disk"))
    assert not cluster.cache.volumes.has_unbound_claim(pod)


def test_bound_claim_and_its_volume_take_under_500_bytes():
    cluster, claim_count = build_cluster(), 5000
    tracemalloc.start()
    try:
        for index in range(claim_count):
            claim_name, volume_name = f"data-database-{index}", f"pvc-{index:036}"
            volume = build_volume(volume_name, NODE_NAMES[index % 6], claim=claim_name)
            put_storage_objects(cluster, volume, build_claim(claim_name, volumeName=volume_name))
        sizes = [trace.size for trace in tracemalloc.take_snapshot().traces]
    finally:
        tracemalloc.stop()
    # The largest block may be the interpreter's table of interned strings, which earlier tests have filled.
    assert (sum(sizes) - max(sizes)) / claim_count < 500


@pytest.mark.parametrize("pinned_nodes", [("b0", "b0"), ("b1", "b1"), ("b2", "b2")], ids=str)
def test_scheduler_keeps_a_member_off_the_slots_of_pinned_members(pinned_nodes):
    cluster = build_cluster(build_volume("zonal", zone="b", claim="data-db-0"))
    put_storage_objects(cluster, *build_prebound_volumes(*pinned_nodes, first_ordinal=1))
    [node_name] = cluster.filter_nodes(create_member(cluster), ["b0", "b1", "b2"]).node_names[:1]
    assert [node_name, *pinned_nodes].count(node_name) <= 2
