import pytest

from tests.support.control_plane import ControlPlane
from tests.support.fault_injection_cluster import FaultInjectionCluster
from tests.support.integration_cluster import IntegrationCluster


@pytest.fixture(scope="session")
def session_cluster(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as control_plane:
        cluster = IntegrationCluster(control_plane)
        control_plane.start_controllers()
        with cluster.http:
            yield cluster


@pytest.fixture
def cluster(session_cluster):
    """An empty IntegrationCluster, with Stowage, kube-scheduler and the workload controllers running."""
    session_cluster.reset()
    log_offset = len(session_cluster.stowage.read_log())
    yield session_cluster
    assert "Traceback" not in session_cluster.stowage.read_log()[log_offset:]


@pytest.fixture(scope="module")
def fault_cluster(tmp_path_factory):
    """A separate control plane for each module that injects faults."""
    with FaultInjectionCluster(tmp_path_factory.mktemp("faults")) as cluster:
        yield cluster
