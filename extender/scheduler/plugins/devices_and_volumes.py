"""Lets kube-scheduler score DRA `firstAvailable` and storage capacity, which returning one node bypasses."""

from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.plugin import KeepTies


def defer_to_device_scorer(state: CycleState) -> KeepTies | None:
    if state.pod.claims is None:
        return None
    demand = state.view.get_device_demand(state.pod.signature)
    return KeepTies() if demand.has_alternatives or demand.uncountable_reason else None


def defer_to_storage_scorer(state: CycleState) -> KeepTies | None:
    pod = state.pod
    return (
        KeepTies()
        if pod.pending and pod.pending.volumes and state.view.volumes.has_unbound_claim(pod)
        else None
    )
