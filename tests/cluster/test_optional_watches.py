"""The watches of Services and ReplicationControllers, which an installation's RBAC may not permit."""

import tracemalloc

import pytest
import uvloop

from extender.kube.client import Client
from extender.kube.event_handlers import ServiceEventHandler
from extender.kube.reflector import Reflector
from tests.support.api import build_reference
from tests.support.control_plane import ControlPlane
from tests.support.in_memory_cluster import InMemoryCluster, convert_pod
from tests.support.objects import build_deployment, build_pod, build_racks
from tests.support.processes import wait_until
from tests.support.rbac import create_service_account, grant_permissions

OPTIONAL_RESOURCES = ["services", "replicationcontrollers"]


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as control_plane:
        yield control_plane


def build_service(name, annotations=None):
    service = build_reference("v1", "Service", name)
    service["metadata"]["annotations"] = annotations
    return service | {"spec": {"selector": {"app": name}, "ports": [{"port": 80}]}}


def test_pods_are_scheduled_without_the_permissions_and_watches_start_once_granted(control_plane):
    api = control_plane.api
    user_name, token = create_service_account(api, "stowage")
    grant_permissions(
        api, "User", user_name, ["list", "watch"], ["nodes", "pods", "replicasets", "statefulsets", "jobs"]
    )
    grant_permissions(api, "User", user_name, ["patch", "create"], ["pods/status", "events"])
    api.create_many([*build_racks({"a/r1": 2}), build_service("web")])
    controller = build_deployment("legacy", 1, kind="ReplicationController") | {"apiVersion": "v1"}
    controller["spec"]["selector"] = {"app": "legacy"}
    controller = api.create(controller)

    stowage = control_plane.start_stowage(
        {"load": {"source": "none"}}, kubeconfig=control_plane.write_kubeconfig(token)
    )
    control_plane.start_scheduler(stowage.port)
    pods = [
        build_pod("behind-service", labels={"app": "web"}),
        build_pod("replica", owner=controller),
        build_pod("packed-replica", owner=controller, placement={"pack": "rack"}),
    ]
    api.create_many(pods)
    wait_until(lambda: all(api.get(pod)["spec"].get("nodeName") for pod in pods), 30, "every pod to be bound")
    for resource in OPTIONAL_RESOURCES:
        assert stowage.read_log().count(f'cannot list resource "{resource}"') == 1

    grant_permissions(api, "User", user_name, ["list", "watch"], OPTIONAL_RESOURCES)
    wait_until(
        lambda: all(f"watching {name} recovered" in stowage.read_log() for name in OPTIONAL_RESOURCES),
        30,
        "both watches to start",
    )
    assert "Traceback" not in stowage.read_log()


def test_relist_retains_no_service_metadata_and_removes_deleted_services(control_plane, monkeypatch):
    annotation_bytes, service_count = 200_000, 50
    services = [build_service(f"s{index}", {"a": "x" * annotation_bytes}) for index in range(service_count)]
    control_plane.api.create_many(services)
    cache = InMemoryCluster().cache
    monkeypatch.setattr("extender.kube.client.PAGE_SIZE", 2)

    def is_selected(app):
        return cache.services.find_selector(convert_pod(build_pod("p", labels={"app": app}))) is not None

    async def measure_relist_peak_bytes():
        async with Client(control_plane.kubeconfig) as client:
            reflector = Reflector(client, ServiceEventHandler(cache))
            await reflector.list_objects()
            assert is_selected("s0")
            control_plane.api.delete(services[0])
            tracemalloc.start()
            try:
                await reflector.list_objects()
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    assert uvloop.run(measure_relist_peak_bytes()) < annotation_bytes * service_count / 3
    assert (is_selected("s0"), is_selected("s1")) == (False, True)
