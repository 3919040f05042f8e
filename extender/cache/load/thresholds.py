"""Compares a load matrix with `load.thresholds`. Matrices have a row per resource and a column per node."""

import numpy as np

from extender.cache.node_table import NodeTable
from extender.model.node import SWAP
from extender.util.arrays import Floats, Mask

# Below this fraction of its threshold a node is nearly idle, and any pod that fits may be placed on it.
NEARLY_IDLE = 0.2


def find_overloaded(nodes: NodeTable, load: Floats) -> Mask:
    return load > nodes.load_limits


def find_busy(nodes: NodeTable, load: Floats) -> Mask:
    """Return where the node is not nearly idle."""
    return load > nodes.load_limits * NEARLY_IDLE


def compute_threshold_ratios(nodes: NodeTable, load: Floats) -> Floats:
    """Return, per node, the maximum over resources of load / threshold."""
    limits = nodes.load_limits
    ratios: Floats = np.divide(load, limits, out=np.zeros_like(limits), where=limits > 0).max(axis=0)
    return ratios


def count_pods_below_threshold(nodes: NodeTable, load: Floats, pod_usage: Floats) -> Floats:
    """Return how many pods that each use the column `pod_usage` fit on each node without overloading it."""
    is_nearly_idle = ~find_busy(nodes, load)[:SWAP]
    limits, load, pod_usage = nodes.load_limits[:SWAP], load[:SWAP], np.maximum(pod_usage[:SWAP], 1e-3)
    counts = np.maximum((limits - load) // pod_usage, 0)
    # A pod that would overload every busy node gives no reason to prefer one of them.
    counts[(counts == 0) & (load <= limits) & (pod_usage > limits * (1 - NEARLY_IDLE))] = 1
    counts[is_nearly_idle] = np.inf
    pod_counts: Floats = counts.min(axis=0)
    return pod_counts
