"""The interface between the simulation engine and a placement policy."""

from dataclasses import dataclass
from typing import Protocol

from extender.util.arrays import Floats, Ints, Mask


@dataclass(frozen=True)
class ClusterSample:
    """The result of one metrics poll. Row 0 of each usage matrix is in cores, and row 1 in bytes."""

    time: float
    node_usage: Floats  # shape (2, node_count)
    pod_indexes: Ints  # the pods that have run for long enough to be sampled
    pod_usage: Floats  # shape (2, len(pod_indexes))


class Policy(Protocol):
    """Pod and node indexes refer to the Inventory that the policy was built from."""

    def select_node(self, pod_index: int, candidate_mask: Mask, now: float) -> int | None:
        """Return a node index from `candidate_mask`, or None to leave the pod pending."""

    def bind_pod(self, pod_index: int, node_index: int, now: float) -> None: ...

    def remove_pod(self, pod_index: int, node_index: int, now: float) -> None: ...

    def record_sample(self, sample: ClusterSample, now: float) -> None: ...
