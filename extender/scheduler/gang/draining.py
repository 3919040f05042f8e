"""Chooses the nodes that a waiting gang should reserve: those that are likely to drain first."""

from collections.abc import Iterator

import numpy as np

from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.gang.capacity import GangCapacity, compute_fit_counts
from extender.scheduler.gang.first_fit import fill_within_domains
from extender.util.arrays import Floats, Ints, Mask, sum_by_key

_MAX_DOMAINS_TRIED = 4
# Members of other signatures, segments and volumes can need more nodes than the largest members' count.
_SLOT_MULTIPLIERS = (1.0, 1.25, 2.0, 4.0, np.inf)
# A reservation moves only to nodes that are clearly better, since moving gives up the drained capacity.
_RESERVED_COST_FACTOR = 0.5


def iterate_drain_candidates(state: CycleState, capacity: GangCapacity) -> Iterator[Mask]:
    """Yield sets of nodes that could hold the gang once their pods have ended, most promising first."""
    topology, placement = state.nodes.topology, state.placement
    member_count = capacity.needed[capacity.largest]
    potential_counts, slot_costs = _estimate_slots(state, capacity)
    domains = topology.get_domains(topology.tree.get_depth(placement.within))
    if capacity.placed_count:
        potential_counts = potential_counts * (domains == sum_by_key(domains, capacity.placed).argmax())
    units = topology.get_domains(
        topology.tree.get_depth(placement.pack or placement.segment_within or placement.within)
    )
    # Whole units are taken in turn: first those that hold the gang alone, then the larger, then the cheaper.
    unit_counts = fill_within_domains(units, potential_counts, -slot_costs, member_count)
    unit_sizes = sum_by_key(units, unit_counts)
    unit_costs = sum_by_key(units, unit_counts * slot_costs) / np.maximum(unit_sizes, 1)
    order = np.lexsort((state.nodes.name_rank, slot_costs, units, unit_costs[units], -unit_sizes[units]))
    scores = np.empty(len(order), np.int64)
    scores[order] = -np.arange(len(order))
    selected = fill_within_domains(domains, potential_counts, scores, member_count)
    fitting = np.flatnonzero(sum_by_key(domains, selected) >= member_count)
    costs = sum_by_key(domains, selected * slot_costs)[fitting]
    for domain in fitting[costs.argsort(kind="stable")][:_MAX_DOMAINS_TRIED].tolist():
        node_indexes = order[(domains[order] == domain) & (potential_counts[order] > 0)]
        cumulative = potential_counts[node_indexes].cumsum()
        lengths = np.searchsorted(cumulative, np.multiply(_SLOT_MULTIPLIERS, member_count)) + 1
        for length in dict.fromkeys(np.minimum(lengths, len(node_indexes)).tolist()):
            node_mask = np.zeros(state.nodes.size, np.bool_)
            node_mask[node_indexes[:length]] = True
            yield node_mask


def _estimate_slots(state: CycleState, capacity: GangCapacity) -> tuple[Ints, Floats]:
    """Return, per node, how many of the largest members it could hold, and the cost of waiting for each."""
    view, largest = state.view, capacity.largest
    amounts, max_counts = capacity.amounts[largest], capacity.max_counts[largest]
    unreserved = {
        name: view.get_capacity(name) - state.get_reserved(name, required_only=True) for name, _ in amounts
    }
    reclaimable = view.get_reclaimable(np.minimum(compute_fit_counts(unreserved, amounts), max_counts) > 0)
    drained = {name: values - reclaimable.get_permanent_requests(name) for name, values in unreserved.items()}
    potential_counts = np.minimum(compute_fit_counts(drained, amounts), max_counts)
    # Runtimes are unknown, but a node drains sooner if fewer pods or groups must end, and they hold less.
    held_fraction = np.max(
        [1 - capacity.free[name] / np.maximum(drained[name], 1) for name, _ in amounts], axis=0
    )
    missing_counts = np.maximum(potential_counts - capacity.node_fit_counts, 0)
    node_costs = (np.log2(1 + reclaimable.workload_counts) + np.clip(held_fraction, 0, 1)) * missing_counts
    slot_costs: Floats = node_costs / np.maximum(potential_counts, 1)
    if reservation := view.get_reservation(state.pod):
        slot_costs[reservation.node_indexes] *= _RESERVED_COST_FACTOR
    return potential_counts, slot_costs
