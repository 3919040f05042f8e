"""Preemption for a whole gang, across nodes. Stowage evicts nothing itself.

1. At a member's /preempt call, choose the domain and every victim at once, and check with the required
   filters that the gang then fits.
2. Reserve that capacity.
3. Answer each member's call with one planned node and its victims, which kube-scheduler evicts.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from extender.cache.cluster_cache import ClusterCache
from extender.cache.reservation_table import ReservationKind
from extender.cache.view import ClusterView
from extender.model.owner import GroupKey
from extender.model.pod import Pod
from extender.model.quantities import format_duration
from extender.scheduler.framework.cycle_state import CycleMode, CycleState
from extender.scheduler.framework.gang_plan import GangPlan
from extender.scheduler.framework.status import EventType, Reason, Rule
from extender.scheduler.gang.capacity import GangCapacity, compute_fit_counts
from extender.scheduler.gang.victims import NodeVictims, Victims, compute_cost, select_domain_victims
from extender.scheduler.pipeline import run_required_filters
from extender.scheduler.plugins.annotations import validate_annotations
from extender.scheduler.plugins.gang import build_capacity_reason
from extender.scheduler.reservations.manager import RESERVATION_TTL, ReservationManager
from extender.util.arrays import Mask, sum_by_key
from extender.util.backoff import ExponentialBackoff

_MAX_DOMAINS_VERIFIED = 8
# Members of other signatures, and segments, can need more slots than the count of this signature.
_EXTRA_SLOT_COUNTS = (0, 1, 2, 4, 8, 16, 32, 64)
# If a node's victims are not terminating this long after a call returned them, another call may return them.
_EVICTION_TIMEOUT = 10.0
# If no member appears for this long, the others are assumed to be created only once the first ones run.
_MEMBER_CREATION_TIMEOUT = 5.0
_PREEMPTIONS_BEFORE_BACKOFF = 2
_PREEMPTION_BACKOFF = ExponentialBackoff(RESERVATION_TTL, 32 * RESERVATION_TTL)

WAITING_FOR_VICTIMS = Reason(Rule.MEMBER_WAIT, "the gang is preempting other pods", EventType.NONE)
PREEMPTION_BACKOFF = Reason(
    Rule.GANG, "other pods took the capacity that the gang preempted for", waits_for_gang_capacity=True
)


@dataclass(slots=True)
class PreemptionPlan:
    gang_plan: GangPlan
    victims: dict[int, list[Pod]]  # by node index
    requested_at: dict[int, float] = field(default_factory=dict)  # when a call last returned each node


class GangPreemption:
    def __init__(self, cache: ClusterCache, reservations: ReservationManager) -> None:
        self._cache = cache
        self._reservations = reservations
        self._plans: dict[GroupKey, PreemptionPlan] = {}
        cache.events.group_removed.append(self._remove_plan)

    def select_node(
        self, state: CycleState, candidates: Mapping[int, Victims], filtered_mask: Mask
    ) -> tuple[int, Victims] | None:
        """Return the node that this member should preempt on, or None after setting the pod's status.

        `filtered_mask` has the nodes that passed kube-scheduler's filters in this attempt without preemption.
        """
        pod, view = state.pod, state.view
        if (plan := self.get_current_plan(view, pod)) is None:
            if self._reject_during_backoff(state):
                return None
            node_mask = filtered_mask.copy()
            node_mask[list(candidates)] = True
            plan = plan_preemption(view, pod, node_mask, candidates)
            if plan is None:
                state.feasible.reject_pod(
                    build_capacity_reason(state),
                    _describe_infeasibility(state),
                    _get_creation_deadline(view, pod),
                )
                return None
            self._adopt_plan(pod, plan, view.now)
        if (node_index := _choose_node(view, pod, plan)) is None:
            detail = "The pod waits for the gang's victims to terminate. No action is needed."
            state.feasible.reject_pod(WAITING_FOR_VICTIMS, detail)
            return None
        plan.requested_at[node_index] = view.now
        # kube-scheduler expects the highest priority first.
        victims = sorted(_get_running_victims(view, plan, node_index), key=lambda victim: -victim.priority)
        candidate = candidates.get(node_index)
        uids = [victim.uid for victim in victims]
        return node_index, Victims(uids, candidate.budget_violations if candidate else 0)

    def get_current_plan(self, view: ClusterView, pod: Pod) -> PreemptionPlan | None:
        """Return the gang's plan if it is still reserved and its victims still free enough capacity."""
        reservation = view.get_reservation(pod)
        plan = self._plans.get(pod.group) if pod.group else None
        if not (pod.group and plan and reservation and reservation.kind is ReservationKind.PREEMPTING):
            return None
        node_mask = np.zeros(view.nodes.size, np.bool_)
        node_mask[reservation.node_indexes] = True
        node_mask &= view.nodes.labels.get_eligible_mask(pod.constraints)
        if gang_plan := _verify_victims(view, pod, node_mask, plan.victims):
            plan.gang_plan = gang_plan
            return plan
        self._remove_plan(pod.group)
        self._reservations.release_kind(pod.group, ReservationKind.PREEMPTING)
        return None

    def has_unrequested_nodes(self, view: ClusterView, pod: Pod) -> bool:
        plan = self._plans.get(pod.group) if pod.group else None
        return bool(plan and find_unrequested_nodes(view, plan))

    def is_backing_off(self, view: ClusterView, pod: Pod) -> bool:
        return view.now < _get_backoff_end(view, pod)

    def restore_plan(self, view: ClusterView, pod: Pod, nominated_mask: Mask) -> None:
        """After a restart or failover, plan again in the domain where the gang's members are nominated."""
        topology = view.nodes.topology
        if pod.placement and not validate_annotations(CycleState(view, pod, nominated_mask)):
            domain_mask = topology.expand_to_domains(
                nominated_mask, topology.tree.get_depth(pod.placement.within)
            )
            node_mask = domain_mask & view.nodes.labels.get_eligible_mask(pod.constraints)
            if plan := plan_preemption(view, pod, node_mask, {}):
                self._adopt_plan(pod, plan, view.now)

    def _adopt_plan(self, pod: Pod, plan: PreemptionPlan, now: float) -> None:
        if pod.group and (group := self._cache.groups.by_key.get(pod.group)):
            self._plans[pod.group] = plan
            self._reservations.on_gang_preempting(pod, plan.gang_plan, now)
            if plan.victims:
                group.preemption_count += 1
                group.preempted_at = now

    def _remove_plan(self, key: GroupKey) -> None:
        self._plans.pop(key, None)

    def _reject_during_backoff(self, state: CycleState) -> bool:
        """Other schedulers ignore reservations, so replacements of their pods can retake the capacity."""
        if state.now < (retry_at := _get_backoff_end(state.view, state.pod)):
            state.feasible.reject_pod(
                PREEMPTION_BACKOFF,
                f"The gang has preempted {state.view.get_group(state.pod).preemption_count} times, and other "
                f"pods took the capacity. It preempts nothing for {format_duration(retry_at - state.now)}. "
                "Have Stowage schedule those pods too.",
                retry_at,
            )
        return not state.feasible.count


def plan_preemption(
    view: ClusterView, pod: Pod, node_mask: Mask, candidates: Mapping[int, Victims]
) -> PreemptionPlan | None:
    """Return the cheapest victims on the nodes in `node_mask` after whose eviction the whole gang fits."""
    state = CycleState(view, pod, node_mask, CycleMode.REPLAN)
    members = [info.pod for info in view.get_group(pod).members.values()] or [pod]
    if not all(member.pending.can_preempt for member in members if member.pending):
        return None
    run_required_filters(state)  # for `allowed_mask`
    capacity = GangCapacity(state, relaxed=True)
    max_priority = min(member.priority for member in members)
    options = [
        (cost, position, nodes, victims)
        for position, nodes in enumerate(_iterate_domains(state, capacity, candidates, max_priority))
        if (victims := select_domain_victims(view, nodes, _count_target_slots(capacity, nodes))) is not None
        for cost in [compute_cost(view, nodes, victims)]
    ]
    for _, _, nodes, _ in sorted(options, key=lambda option: option[:2])[:_MAX_DOMAINS_VERIFIED]:
        plan = _find_sufficient_victims(view, pod, nodes, _count_target_slots(capacity, nodes))
        # A ResourceQuota bounds the pods that exist, but not the others.
        if plan and (not capacity.uncreated_count or len(plan.victims) <= 1):
            return plan
        # The cheapest victims become available once the other pods exist.
        if plan and _get_creation_deadline(view, pod):
            return None
    return None


def find_unrequested_nodes(view: ClusterView, plan: PreemptionPlan) -> list[int]:
    """Return the planned nodes whose victims kube-scheduler has not been asked to evict."""
    return [
        node_index
        for node_index in plan.victims
        if view.now >= plan.requested_at.get(node_index, -np.inf) + _EVICTION_TIMEOUT
        and _get_running_victims(view, plan, node_index)
    ]


def _iterate_domains(
    state: CycleState, capacity: GangCapacity, candidates: Mapping[int, Victims], max_priority: int
) -> Iterator[list[NodeVictims]]:
    """Yield the nodes of each domain that is large enough, nearest to the pod's targets first."""
    view, topology, signature = state.view, state.nodes.topology, capacity.signature
    amounts, max_counts = capacity.amounts[signature], capacity.max_counts[signature]
    totals = {name: view.get_capacity(name) for name, _ in amounts}
    upper_bounds = np.minimum(compute_fit_counts(totals, amounts), max_counts)
    domains = topology.get_domains(topology.tree.get_depth(state.placement.within))
    is_possible = sum_by_key(domains, upper_bounds) >= capacity.needed[signature]
    if signature != capacity.largest:
        # Otherwise a call for one of the largest members must make the plan.
        is_possible &= (
            sum_by_key(domains, capacity.fit_counts[capacity.largest]) >= capacity.needed[capacity.largest]
        )
    units = topology.get_domains(topology.tree.get_depth(state.placement.pack or state.placement.within))
    distances = state.targets.distances.by_node if state.targets.distances else np.zeros(state.nodes.size)
    order = np.lexsort((state.nodes.name_rank, units, -sum_by_key(units, upper_bounds)[units], distances))
    nodes_by_domain: dict[int, list[NodeVictims]] = {}
    nominated_mask = capacity.find_nominated_nodes()
    for node_index in order[(is_possible[domains] & (upper_bounds > 0))[order]].tolist():
        free = {name: int(capacity.free[name][node_index]) for name, _ in amounts}
        for info in view.get_pods_on_node(node_index):
            for name, amount in info.pod.requests.amounts if info.pod.terminating else ():
                if name in free:
                    free[name] += amount
        # Beside a nominated member, kube-scheduler's victims are those for a second slot.
        required = None if nominated_mask[node_index] else candidates.get(node_index)
        node = NodeVictims(
            view, node_index, amounts, free, int(upper_bounds[node_index]), max_priority, required
        )
        nodes_by_domain.setdefault(int(domains[node_index]), []).append(node)
    yield from nodes_by_domain.values()


def _count_target_slots(capacity: GangCapacity, nodes: list[NodeVictims]) -> int:
    return max(capacity.needed[capacity.signature], sum(node.count_slots(()) for node in nodes))


def _find_sufficient_victims(
    view: ClusterView, pod: Pod, nodes: list[NodeVictims], slot_count: int
) -> PreemptionPlan | None:
    for extra_count in _EXTRA_SLOT_COUNTS:
        if (victims := select_domain_victims(view, nodes, slot_count + extra_count)) is None:
            return None
        node_mask = np.zeros(view.nodes.size, np.bool_)
        node_mask[
            [node.node_index for node in nodes if node.count_slots(victims.get(node.node_index, ()))]
        ] = True
        if gang_plan := _verify_victims(view, pod, node_mask, victims):
            used = gang_plan.node_indexes[np.sum(list(gang_plan.member_counts.values()), axis=0) > 0].tolist()
            return PreemptionPlan(gang_plan, {index: victims[index] for index in used if victims.get(index)})
    return None


def _verify_victims(
    view: ClusterView, pod: Pod, node_mask: Mask, victims: Mapping[int, list[Pod]]
) -> GangPlan | None:
    uids = [victim.uid for pods in victims.values() for victim in pods]
    for node_index in np.flatnonzero(node_mask).tolist():
        uids += [info.pod.uid for info in view.get_pods_on_node(node_index) if info.pod.terminating]
    state = CycleState(view, pod, node_mask, CycleMode.REPLAN, victim_uids=uids)
    return state.plan if run_required_filters(state) else None


def _choose_node(view: ClusterView, pod: Pod, plan: PreemptionPlan) -> int | None:
    gang_plan = plan.gang_plan
    own_nodes = {*gang_plan.node_indexes[gang_plan.member_counts[gang_plan.signature] > 0].tolist()}
    node_indexes = [index for index in find_unrequested_nodes(view, plan) if index in own_nodes]
    if gang_plan.ranked_node in node_indexes:
        return gang_plan.ranked_node
    # kube-scheduler is about to try the members that it has not tried yet, which take their ranked nodes.
    others = (info for info in view.get_group(pod).members.values() if info.pod.uid != pod.uid)
    if gang_plan.ranked_node is not None and any(
        info.pod.pending and not (info.first_attempt or info.pod.pending.scheduled_condition)
        for info in others
    ):
        return None
    return next(iter(node_indexes), None)


def _get_running_victims(view: ClusterView, plan: PreemptionPlan, node_index: int) -> list[Pod]:
    infos = (view.get_pod(victim.uid) for victim in plan.victims[node_index])
    return [info.pod for info in infos if info and not info.pod.terminating]


def _get_creation_deadline(view: ClusterView, pod: Pod) -> float | None:
    """Return when to stop waiting for uncreated members, or None if none is expected soon."""
    members = view.get_group(pod).members.values()
    deadline = max((info.first_attempt for info in members), default=0.0) + _MEMBER_CREATION_TIMEOUT
    return deadline if view.now < deadline and len(members) < (view.get_group_size(pod) or 0) else None


def _get_backoff_end(view: ClusterView, pod: Pod) -> float:
    group = view.get_group(pod)
    failed_count = group.preemption_count - _PREEMPTIONS_BEFORE_BACKOFF
    return group.preempted_at + _PREEMPTION_BACKOFF.get_delay(failed_count) if failed_count >= 0 else 0.0


def _describe_infeasibility(state: CycleState) -> str:
    capacity = GangCapacity(state, relaxed=True)
    cause = "even after preempting every pod of lower priority, so Stowage lets it preempt none"
    if capacity.uncreated_count:
        cause = (
            f"and it preempts on several nodes only once its {capacity.uncreated_count} other pod(s) exist"
        )
    elif not all(
        info.pod.pending.can_preempt for info in capacity.group.members.values() if info.pod.pending
    ):
        cause = "and it preempts nothing, because a member has preemptionPolicy: Never"
    return (
        f"No {state.placement.within} fits the {sum(capacity.needed.values())} pod(s) of the gang "
        f"{state.pod.group}, {cause}. Free capacity, shrink the gang, or use pack instead of within."
    )
