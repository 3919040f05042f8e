import pytest

from tests.support.fault_injection_cluster import FaultInjectionCluster
from tests.support.fault_workload import check_fault_recovery
from tests.support.faults import FAULTS


@pytest.fixture(scope="module")
def fault_cluster(tmp_path_factory):
    with FaultInjectionCluster(tmp_path_factory.mktemp("faults"), is_soak=True) as cluster:
        yield cluster


@pytest.mark.parametrize("fault_name", FAULTS)
def test_required_rules_hold_and_all_pods_are_scheduled_under_long_workload(fault_cluster, fault_name):
    check_fault_recovery(fault_cluster, FAULTS[fault_name])


def test_crash_looping_background_task_fails_liveness_probe(fault_cluster):
    fault_cluster.inject_exception("scheduler.tick", call_count=1000)
    liveness_url = f"{fault_cluster.stowage.metrics_url}/livez"
    fault_cluster.wait_until(
        lambda: fault_cluster.http.get(liveness_url).status_code == 503, "liveness to fail"
    )
    fault_cluster.stowage.restart()
