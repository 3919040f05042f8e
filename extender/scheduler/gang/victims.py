"""Selects the cheapest victims that free a number of slots in one domain.

Costs compare as in kube-scheduler: disruption budget violations, then the highest priority, then the count.
"""

import heapq
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from extender.cache.view import ClusterView
from extender.model.disruption_budget import DisruptionBudget
from extender.model.pod import Pod
from extender.model.requests import ResourceAmounts

type _Disruptions = Counter[DisruptionBudget]


class Victims(NamedTuple):
    uids: Sequence[str]
    budget_violations: int = 0


class PreemptionCost(NamedTuple):
    budget_violations: int
    max_priority: float
    victim_count: int


@dataclass
class NodeVictims:
    """The ways to make slots on one node."""

    view: ClusterView
    node_index: int
    amounts: ResourceAmounts  # of one member
    free: dict[str, int]  # counting terminating pods as gone
    max_count: int
    max_priority: int  # victims have a lower one
    # kube-scheduler's victims for one member. They may resolve conflicts that Stowage cannot see.
    required: Victims | None = None
    _required_pods: list[Pod] = field(init=False)

    def __post_init__(self) -> None:
        infos = map(self.view.get_pod, self.required.uids if self.required else ())
        self._required_pods = [info.pod for info in infos if info and not info.pod.terminating]

    def count_slots(self, victims: Collection[Pod]) -> int:
        if any(pod not in victims for pod in self._required_pods):
            return 0
        free = self._compute_free(victims)
        return max(min(self.max_count, *(free[resource] // amount for resource, amount in self.amounts)), 0)

    def select_victims(self, slot_count: int, disruptions: _Disruptions) -> list[Pod] | None:
        """Return victims that leave `slot_count` slots, given the disruptions elsewhere; None if none do."""
        victims = list(self._required_pods)
        if self.count_slots(victims) >= slot_count:
            return victims
        if slot_count > self.max_count:
            return None
        used = disruptions.copy()
        violating = {pod.uid for pod in self._evictable_pods if count_violations(self.view, [pod], used)}
        optional = sorted(self._evictable_pods, key=lambda pod: pod.uid in violating)
        free = self._compute_free(victims + optional)
        if any(free[resource] < slot_count * amount for resource, amount in self.amounts):
            return None
        # As kube-scheduler does, spare each pod that still fits, starting from the most important.
        for pod in reversed(optional):
            requests = dict(pod.requests.amounts)
            if all(
                free[name] - requests.get(name, 0) >= slot_count * amount for name, amount in self.amounts
            ):
                free = {name: value - requests.get(name, 0) for name, value in free.items()}
            else:
                victims.append(pod)
        return victims

    @cached_property
    def _evictable_pods(self) -> list[Pod]:
        """Least important first."""
        pods = (info.pod for info in self.view.get_pods_on_node(self.node_index))
        evictable = [
            pod
            for pod in pods
            if pod.node
            and pod.priority < self.max_priority
            and not pod.terminating
            and pod not in self._required_pods
        ]
        return sorted(evictable, key=lambda pod: (pod.priority, -max(pod.started_at, pod.bound_at), pod.uid))

    def _compute_free(self, victims: Iterable[Pod]) -> dict[str, int]:
        free = self.free.copy()
        for pod in victims:
            for resource, amount in pod.requests.amounts:
                if resource in free:
                    free[resource] += amount
        return free


def count_violations(view: ClusterView, victims: Iterable[Pod], disruptions: _Disruptions) -> int:
    """Return how many of the victims exceed a disruption budget, and add them to `disruptions`."""
    violation_count = 0
    for pod in victims:
        budgets = view.find_budgets(pod)
        disruptions.update(budgets)
        violation_count += any(disruptions[budget] > budget.disruptions_allowed for budget in budgets)
    return violation_count


def compute_cost(
    view: ClusterView, nodes: Sequence[NodeVictims], victims: Mapping[int, list[Pod]]
) -> PreemptionCost:
    pods = [*node_victims for node_victims in victims.values()]
    # kube-scheduler's own counts stand in if the budgets are not cached.
    reported = sum(
        node.required.budget_violations for node in nodes if node.required and node.node_index in victims
    )
    violation_count = max(count_violations(view, pods, Counter()), reported)
    return PreemptionCost(violation_count, max((pod.priority for pod in pods), default=-math.inf), len(pods))


def select_domain_victims(
    view: ClusterView, nodes: Sequence[NodeVictims], slot_count: int
) -> dict[int, list[Pod]] | None:
    """Return the victims by node index that leave `slot_count` slots on `nodes`. Ties go to earlier nodes."""
    victims = _select_greedily(view, nodes, slot_count, -math.inf)
    if not victims:
        return victims
    # Once some victim must have a high priority, other victims up to that priority cost only their number.
    cost = compute_cost(view, nodes, victims)
    if any(pod.priority < cost.max_priority for pods in victims.values() for pod in pods):
        fewer = _select_greedily(view, nodes, slot_count, cost.max_priority)
        if fewer and compute_cost(view, nodes, fewer) < cost:
            return fewer
    return victims


def _select_greedily(
    view: ClusterView, nodes: Sequence[NodeVictims], slot_count: int, free_priority: float
) -> dict[int, list[Pod]] | None:
    victims: dict[int, list[Pod]] = {}
    slot_counts = [node.count_slots(()) for node in nodes]
    missing_count = slot_count - sum(slot_counts)
    disruptions: _Disruptions = Counter()

    def find_next_step(position: int) -> tuple[tuple[float, ...], int, list[Pod]] | None:
        node = nodes[position]
        current = victims.get(node.node_index, [])
        elsewhere = disruptions - Counter(budget for pod in current for budget in view.find_budgets(pod))
        if (pods := node.select_victims(slot_counts[position] + 1, elsewhere)) is None:
            return None
        violation_count = count_violations(view, pods, elsewhere.copy()) - count_violations(
            view, current, elsewhere
        )
        if node.required and not current:
            violation_count = max(violation_count, node.required.budget_violations)
        gain = min(node.count_slots(pods) - slot_counts[position], missing_count)
        priority = max((pod.priority for pod in pods), default=free_priority)
        return (
            (violation_count, max(priority, free_priority), (len(pods) - len(current)) / gain),
            position,
            pods,
        )

    steps = list(filter(None, map(find_next_step, range(len(nodes))))) if missing_count > 0 else []
    heapq.heapify(steps)
    while missing_count > 0:
        if not steps:
            return None
        cost, position, _ = heapq.heappop(steps)
        # Earlier steps may have used up a budget.
        step = find_next_step(position)
        if step and step[0] <= cost:
            node, pods = nodes[position], step[2]
            disruptions.subtract(
                budget for pod in victims.get(node.node_index, ()) for budget in view.find_budgets(pod)
            )
            count_violations(view, pods, disruptions)
            victims[node.node_index] = pods
            missing_count -= node.count_slots(pods) - slot_counts[position]
            slot_counts[position] = node.count_slots(pods)
            step = find_next_step(position) if missing_count > 0 else None
        if step:
            heapq.heappush(steps, step)
    return victims
