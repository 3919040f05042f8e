"""Observe mode: counts the bindings to an overloaded node that Stowage would have avoided."""

from extender.cache.cluster_cache import ClusterCache
from extender.cache.view import ClusterView
from extender.model.pod import Pod
from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.node_fit import estimate_feasible_nodes
from extender.scheduler.plugins.overload import find_overloads


class BindingObserver:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self.binding_count = 0
        self.avoidable_count = 0  # to an overloaded node, while the pod fitted a node that was not
        cache.events.pod_updated.append(self._count_binding)

    def _count_binding(self, previous: Pod | None, pod: Pod, now: float) -> None:
        if (
            previous is None
            or previous.node
            or (node_index := self._cache.nodes.indexes.get(pod.node)) is None
        ):
            return
        self.binding_count += 1
        view = ClusterView(self._cache, now)
        if view.prediction.fresh[node_index]:
            state = CycleState(view, previous, estimate_feasible_nodes(view, previous))
            overloads = find_overloads(state).values()
            if any(overloaded[node_index] for overloaded in overloads):
                alternatives = state.feasible.candidate_mask & view.prediction.fresh
                for overloaded in overloads:
                    alternatives &= ~overloaded
                self.avoidable_count += bool(alternatives.any())
