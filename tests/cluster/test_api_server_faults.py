"""Compatible faults are injected together to save time. tests/soak injects each one separately."""

import pytest

from tests.support.fault_workload import check_fault_recovery
from tests.support.faults import FAULTS


@pytest.mark.parametrize(
    "fault_names",
    [
        ["usage_source_hangs", "node_churn", "watches_stalled"],
        ["usage_source_returns_500", "pod_status_patch_forbidden", "bindings_denied"],
        ["usage_source_returns_invalid_samples", "background_tasks_crash"],
        ["api_server_clock_ahead", "requests_throttled"],
        ["token_rotated"],
    ],
    ids="+".join,
)
def test_required_rules_hold_and_all_pods_are_scheduled_after_api_faults(fault_cluster, fault_names):
    check_fault_recovery(fault_cluster, *(FAULTS[name] for name in fault_names))
