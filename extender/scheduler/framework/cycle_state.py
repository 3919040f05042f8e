"""The inputs of one scheduling cycle, and the values that its plugins share."""

from collections.abc import Callable, Collection
from enum import Enum, auto
from functools import cached_property
from typing import cast

import numpy as np

from extender.cache.view import ClusterView
from extender.model.placement_spec import PlacementSpec
from extender.model.pod import Pod
from extender.scheduler.framework.feasible_nodes import FeasibleNodes
from extender.scheduler.framework.gang_plan import GangPlan
from extender.scheduler.framework.status import Reason
from extender.scheduler.framework.targets import Targets, find_targets
from extender.util.arrays import Floats, Ints, Mask

_EMPTY_PLACEMENT = PlacementSpec()


class CycleMode(Enum):
    SCHEDULE = auto()
    PREEMPTION = auto()  # the candidates are kube-scheduler's preemption candidates
    DRY_RUN = auto()  # for a pod that need not exist, so no other member of its group will arrive
    REPLAN = auto()  # for a group that has started or is preempting, so every delay has passed
    RESERVE = auto()  # for a waiting gang, on capacity that running pods still occupy


class CycleState:
    def __init__(
        self,
        view: ClusterView,
        pod: Pod,
        candidate_mask: Mask,
        mode: CycleMode = CycleMode.SCHEDULE,
        first_attempt: float = 0.0,
        victim_uids: Collection[str] = (),
        previous_reason: Reason | None = None,
    ) -> None:
        """A `first_attempt` of 0 means now. `victim_uids` holds the victims of every preemption candidate."""
        self.view = view
        # Only one candidate's victims will be evicted, so their removal affects only per-node capacity.
        self.capacity_view = view.without_pods(victim_uids) if victim_uids else view
        self.nodes = view.nodes
        self.now = view.now
        self.pod = pod
        self.placement = pod.placement or _EMPTY_PLACEMENT
        self.mode = mode
        self.previous_reason = previous_reason  # of Stowage's last rejection of the pod
        self.first_attempt = first_attempt or view.now
        self.feasible = FeasibleNodes(candidate_mask, view.nodes.present)
        self.plan: GangPlan | None = None
        self.is_every_node_overloaded = False  # set by the overload filter
        self._plugin_data: dict[object, object] = {}

    @property
    def is_preemption(self) -> bool:
        return self.mode is CycleMode.PREEMPTION

    @cached_property
    def targets(self) -> Targets:
        return find_targets(self.view, self.pod, self.placement, self.feasible.candidate_mask)

    @cached_property
    def expected_usage(self) -> Floats:
        """The pod's usage as a column, shape (3, 1), to add to a load matrix."""
        cpu, memory = self.view.get_expected_usage(self.pod)
        return np.array([[cpu], [memory], [0.0]])

    @cached_property
    def load_with_pod(self) -> Floats:
        return self.view.prediction.predicted + self.expected_usage

    def get_reserved(self, resource: str, *, required_only: bool) -> Ints:
        """Return, per node, the amount that other groups have reserved against the pod."""
        is_waiting_gang = self.mode is CycleMode.RESERVE
        return self.view.get_reserved(
            self.pod, resource, required_only=required_only, is_waiting_gang=is_waiting_gang
        )

    def compute_once[Value](self, compute: Callable[[CycleState], Value]) -> Value:
        """Return `compute(self)`, cached for this cycle. A plugin's filter and scorer share data this way."""
        if compute not in self._plugin_data:
            self._plugin_data[compute] = compute(self)
        return cast(Value, self._plugin_data[compute])
