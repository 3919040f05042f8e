"""An estimate of kube-scheduler's built-in filters, for cycles that kube-scheduler did not start.

It covers requests, DRA devices, taints, node selectors and required node affinity. It does not cover volumes,
the host ports of other workloads, required pod affinity or topology spread constraints.
"""

import numpy as np

from extender.cache.view import ClusterView
from extender.model.pod import Pod
from extender.scheduler.framework.cycle_state import CycleState
from extender.util.arrays import Mask

VOLUME_CONFLICT_DETAIL = (
    "kube-scheduler rejected every node that has capacity for this pod. Check that its volumes are "
    "accessible there, or widen or remove within."
)


def run_builtin_filters(view: ClusterView, pod: Pod) -> dict[str, Mask]:
    """Return the nodes that pass each filter, keyed by the message for the nodes that fail it."""
    labels = view.nodes.labels
    results = {
        "cordoned, or has a taint that the pod doesn't tolerate": labels.get_tolerated_mask(pod.constraints),
        "not matched by the pod's node selector or affinity": labels.get_selected_mask(pod.constraints),
    }
    if (device_mask := view.get_device_demand(pod.signature).node_mask) is not None:
        results["not where the pod's allocated devices are"] = device_mask
    for resource, amount in view.get_amounts(pod.signature):
        results[f"insufficient {resource}"] = view.get_free(resource) >= amount
    if pod.constraints.one_per_node and pod.owner and (replicas := view.count_replicas(pod.owner)).total:
        results["host port or anti-affinity conflict with a replica"] = (
            replicas.to_array(view.nodes.size) == 0
        )
    return results


def estimate_feasible_nodes(view: ClusterView, pod: Pod) -> Mask:
    mask: Mask = np.logical_and.reduce(list(run_builtin_filters(view, pod).values()))
    return mask


def has_volume_conflict(state: CycleState, node_mask: Mask) -> bool:
    """Return whether the pod has volumes, and `node_mask` has capacity for it but no candidate."""
    pending = state.pod.pending
    if not (pending and pending.volumes) or (node_mask & state.feasible.candidate_mask).any():
        return False
    return bool((node_mask & estimate_feasible_nodes(state.view, state.pod)).any())
