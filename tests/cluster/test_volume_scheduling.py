"""Gangs with volumes, with the real kube-scheduler and the StatefulSet and PersistentVolume controllers."""

import itertools

import pytest

from tests.support import control_plane
from tests.support.api import build_reference
from tests.support.commands import run_stowage
from tests.support.objects import build_racks
from tests.support.processes import wait_until
from tests.support.volumes import build_statefulset, build_storage_class, build_volume

VOLUME_CONTROLLERS = (
    "persistentvolume-binder",
    "persistentvolume-protection",
    "persistentvolumeclaim-protection",
)
POLICIES = ["OrderedReady", "Parallel"]
_sequence = itertools.count()


@pytest.fixture(scope="module")
def volume_controllers(session_cluster):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(control_plane, "CONTROLLERS", VOLUME_CONTROLLERS)
        process = session_cluster.control_plane.start_controllers()
    yield
    process.stop()


class Database:
    """A `within: zone` StatefulSet of three, with its own StorageClass."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.name = f"store{next(_sequence)}"
        self.first_pod = build_reference("v1", "Pod", f"{self.name}-0")
        cluster.api.create(build_storage_class(self.name))

    def add_volume(self, node_name, ordinal=None):
        """Create a local volume, pre-bound to the claim of `ordinal` if that is given. Return its name."""
        name = f"disk{next(_sequence)}"
        claim = None if ordinal is None else f"data-{self.name}-{ordinal}"
        volume = self.cluster.api.create(build_volume(name, node_name, class_name=self.name, claim=claim))
        wait_until(
            lambda: self.cluster.api.get(volume)["status"]["phase"] == "Available",
            30,
            f"{name} to be Available",
        )
        return name

    def create(self, policy):
        self.cluster.api.create(
            build_statefulset(
                self.name, 3, 2, policy=policy, class_name=self.name, placement={"within": "zone"}
            )
        )
        wait_until(lambda: self.cluster.list_active_pods(self.name), 30, "the first pod to be created")

    def wait_until_running(self):
        """Mark each bound pod Ready, as its kubelet would. Return the nodes in the order of the ordinals."""

        def start_bound_pods():
            pods = [pod for pod in self.cluster.list_active_pods(self.name) if "nodeName" in pod["spec"]]
            for pod in pods:
                self.cluster.set_pod_phase(pod, "Running")
            return len(pods) == 3 and [pod["spec"]["nodeName"] for pod in pods]

        return wait_until(start_bound_pods, 60, f"3 pods of {self.name} to be bound")

    def assert_rejected(self, *expected_texts):
        """Assert that no pod is bound, and that an Event and `explain` each contain `expected_texts`."""
        cluster = self.cluster

        def has_texts(message):
            return all(text in " ".join(message.split()) for text in expected_texts)

        cluster.wait_for_rejection(self.first_pod, "volumes")
        selector = f"involvedObject.name={self.name}-0"
        wait_until(
            lambda: any(
                has_texts(event["message"])
                for event in cluster.api.list("v1", "Event", fieldSelector=selector)
            ),
            30,
            f"an Event that contains {expected_texts}",
        )
        options = ["--kubeconfig", cluster.control_plane.kubeconfig, "--url", cluster.stowage.url]
        explanation = run_stowage("explain", f"{self.name}-0", *options).stdout
        assert has_texts(explanation), explanation
        assert "no room" not in explanation
        assert not cluster.count_pods_by_node(self.name)


@pytest.fixture
def database(cluster, volume_controllers):
    # Zone a is the tighter fit by requests.
    cluster.add_nodes(build_racks({"a/r1": 2, "b/r2": 3}))
    yield Database(cluster)
    cluster.reset()
    for kind in (
        ("v1", "PersistentVolumeClaim"),
        ("v1", "PersistentVolume"),
        ("storage.k8s.io/v1", "StorageClass"),
    ):
        cluster.api.delete_all(*kind)


@pytest.mark.parametrize("policy", POLICIES)
def test_gang_starts_in_the_zone_that_has_a_volume_for_every_member(database, policy):
    for node_name in ("a-r1-0", "b-r2-0", "b-r2-1", "b-r2-2"):
        database.add_volume(node_name)
    database.create(policy)
    assert sorted(database.wait_until_running()) == ["b-r2-0", "b-r2-1", "b-r2-2"]


@pytest.mark.parametrize("policy", POLICIES)
def test_first_member_follows_the_prebound_volumes_of_later_members(database, policy):
    for node_name, ordinal in (("a-r1-0", None), ("b-r2-0", None), ("b-r2-2", 1), ("b-r2-1", 2)):
        database.add_volume(node_name, ordinal)
    database.create(policy)
    assert database.wait_until_running() == ["b-r2-0", "b-r2-2", "b-r2-1"]


@pytest.mark.parametrize("policy", POLICIES)
def test_gang_waits_for_its_last_volume_and_names_its_claims(database, policy):
    for node_name in ("a-r1-0", "b-r2-0", "b-r2-1"):
        database.add_volume(node_name)
    database.create(policy)
    database.assert_rejected(f"data-{database.name}-2", f"StorageClass {database.name}", "has 2")
    database.add_volume("b-r2-2")
    assert sorted(database.wait_until_running()) == ["b-r2-0", "b-r2-1", "b-r2-2"]


@pytest.mark.parametrize("policy", POLICIES)
def test_no_member_binds_when_prebound_volumes_are_in_different_zones(database, policy):
    volume_names = [
        database.add_volume(name, ordinal) for ordinal, name in enumerate(("a-r1-0", "b-r2-0", "b-r2-1"))
    ]
    database.create(policy)
    database.assert_rejected(*(f"volume {name})" for name in volume_names))
