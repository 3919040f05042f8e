"""The cache's record of one pod."""

import math
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from extender.cache.load.profiles import Profile
from extender.model.pod import Pod

NO_NODE = -1

# A pod's contribution to its node's CPU drift, memory drift, CPU variance and memory variance.
type Contribution = tuple[float, float, float, float]
NO_CONTRIBUTION: Contribution = 0.0, 0.0, 0.0, 0.0
# Before decay: the expected cores and bytes that a pod's samples do not show yet, then their uncertainty.
type Correction = tuple[float, float, float, float]
NO_CORRECTION: Correction = 0.0, 0.0, 0.0, 0.0


class PodState(Enum):
    """The transitions are drawn in `assumed_pods.py`."""

    PENDING = auto()
    ASSUMED = auto()  # Stowage returned a node, and the watch has not shown a binding
    ASSUMED_DOMAIN = auto()  # as ASSUMED, but it counts only as a group member and a replica on that node
    BOUND = auto()


class PodInfo(Struct, eq=False, gc=False):
    # Only PodAccounting writes these four.
    pod: Pod
    state: PodState = PodState.PENDING
    node_index: int = NO_NODE
    placed_at: float = 0.0  # when it was assumed or bound, or when it started if that was later
    # Only AssumedPods writes these two.
    is_watched: bool = True  # False while it is known only from a webhook call
    first_attempt: float = 0.0
    # The latest usage sample.
    cpu: float = math.nan
    memory: float = math.nan
    sampled_at: float = 0.0
    source_timestamp: float = 0.0  # `sampled_at` by the source's clock, which may run ahead
    # Estimates from its samples.
    mean_cpu: float = 0.0
    mean_memory: float = 0.0
    mean_weight: float = 0.0
    profile: Profile | None = None  # the workload's, or a bare pod's own
    contribution: Contribution = NO_CONTRIBUTION
    correction: Correction = NO_CORRECTION
    correction_ends_at: float = 0.0

    @property
    def is_assumed(self) -> bool:
        return self.state is PodState.ASSUMED or self.state is PodState.ASSUMED_DOMAIN

    @property
    def counts_toward_load(self) -> bool:
        """Whether its requests and usage are included in its node's totals."""
        return self.state is PodState.BOUND or self.state is PodState.ASSUMED


class PodChange(NamedTuple):
    """A hypothetical change in a ClusterView."""

    info: PodInfo
    sign: int  # 1 adds the pod, and -1 removes it
