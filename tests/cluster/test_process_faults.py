import pytest

from tests.support.fault_workload import check_fault_recovery
from tests.support.faults import FAULTS


@pytest.mark.parametrize(
    "fault_name", ["extender_killed", "scheduler_killed", "etcd_compacted", "leader_failover"]
)
def test_required_rules_hold_and_all_pods_are_scheduled_after_process_fault(fault_cluster, fault_name):
    check_fault_recovery(fault_cluster, FAULTS[fault_name])
