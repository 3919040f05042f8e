"""The accelerators that a pod needs, and the nodes whose free accelerators it could strand."""

import numpy as np

from extender.cache.view import ClusterView
from extender.model.pod import PodSignature
from extender.scheduler.framework.cycle_state import CycleState
from extender.util.arrays import Mask


def find_accelerator_resources(view: ClusterView, signature: PodSignature) -> list[str]:
    """Return the accelerators and DRA devices among the signature's resources."""
    return [resource for resource, _ in view.get_amounts(signature) if view.is_accelerator(resource)]


def get_accelerator_resources(state: CycleState) -> list[str]:
    return find_accelerator_resources(state.view, state.pod.signature)


def find_free_accelerator_nodes(state: CycleState) -> Mask | None:
    """Return None if the pod needs an accelerator or a DRA device itself, or the cluster has none."""
    view = state.view
    free_counts = [view.get_free(resource) for resource in view.nodes.accelerators]
    if (free_devices := view.count_free_accelerator_devices()) is not None:
        free_counts.append(free_devices)
    if not free_counts or state.pod.signature.device_claims or state.compute_once(get_accelerator_resources):
        return None
    has_free: Mask = np.logical_or.reduce([counts > 0 for counts in free_counts])
    return has_free
