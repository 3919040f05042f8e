"""Measures the placements of both schedulers, and states how much worse than stock Stowage may be."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.support.differential_scenarios import ANTI_AFFINITY, JOB, NODE_AFFINITY, POD_AFFINITY
from tests.support.objects import HOSTNAME, ZONE

NODE_LOSS = "replicas lost with one node"
ZONE_LOSS = "replicas lost with one zone"
MAJORITY_LOSS = "majorities lost with one node or zone"
PENDING = "pods left Pending"
UNMET_PREFERENCES = "soft preferences not met"
METRICS = (NODE_LOSS, ZONE_LOSS, MAJORITY_LOSS, PENDING, UNMET_PREFERENCES)

# Tolerances. Stowage's total may exceed stock's by ABSOLUTE_TOLERANCE plus a fraction of a base: stock's
# total or, for soft preferences, the number of pods that have the preference. That must hold for each metric,
# separately for clusters with and without GPU nodes, both overall and in each category (a kind of owner or
# of soft term), so that a gain in one category cannot hide a loss in another.
#
# Stock breaks ties at random, so it runs more than once, and a scenario counts its worst run.
#
# Stowage keeps pods off a node that they would overload, which stock cannot see. One such node moves about
# two pods of a workload, however few scenarios are run.
ABSOLUTE_TOLERANCE = 2
# The same cause over many scenarios. Also, where a soft taint conflicts with an affinity term, the two
# schedulers may satisfy different ones.
RELATIVE_TOLERANCE = 0.05
# Stowage also keeps CPU-only pods off free GPUs, so they share fewer nodes and leave less room on each. GPU
# nodes are about a fifth of the nodes of those clusters, and 1 / (1 - 1/5) = 1.25. That justifies no lost
# majority and no unmet preference, because both take precedence over it.
RELATIVE_TOLERANCE_WITH_GPUS = {NODE_LOSS: 0.25, ZONE_LOSS: 0.25, PENDING: 0.25}

_OVERALL = "overall"


class Measurement(NamedTuple):
    metric: str
    category: str
    value: int  # lower is better
    preference_count: int = 0  # the pods that have the preference


@dataclass
class Comparison:
    metric: str
    has_gpus: bool
    category: str
    stowage_total: int = 0
    stock_total: int = 0
    preference_count: int = 0
    worse_seeds: list[int] = field(default_factory=list)

    @property
    def limit(self):
        overrides = RELATIVE_TOLERANCE_WITH_GPUS if self.has_gpus else {}
        tolerance = overrides.get(self.metric, RELATIVE_TOLERANCE)
        base = self.preference_count if self.metric == UNMET_PREFERENCES else self.stock_total
        return self.stock_total + ABSOLUTE_TOLERANCE + math.floor(tolerance * base)


def compare_schedulers(results):
    """Return the Comparisons of a list of ScenarioResults, sorted by metric, GPUs and category."""
    comparisons = {}
    for scenario, stowage, stock_runs in results:
        has_gpus = any(node.gpus for node in scenario.nodes)
        stock_sums = [_sum_measurements(scenario, placement)[0] for placement in stock_runs]
        stowage_sums, preference_counts = _sum_measurements(scenario, stowage)
        for (metric, category), stowage_sum in stowage_sums.items():
            key = metric, has_gpus, category
            comparison = comparisons.setdefault(key, Comparison(*key))
            stock_sum = max(sums[metric, category] for sums in stock_sums)
            comparison.stowage_total += stowage_sum
            comparison.stock_total += stock_sum
            comparison.preference_count += preference_counts[metric, category]
            if stowage_sum > stock_sum:
                comparison.worse_seeds.append(scenario.seed)
    return [comparisons[key] for key in sorted(comparisons)]


def assert_within_tolerance(comparisons, metric):
    selected = [comparison for comparison in comparisons if comparison.metric == metric]
    assert selected, f"no scenario measures {metric}"
    violations = [comparison for comparison in selected if comparison.stowage_total > comparison.limit]
    assert not violations, f"Stowage is worse than stock:\n{format_comparisons(violations)}"


def format_comparisons(comparisons):
    row_format = "{:38} {:4} {:27} {:>7} {:>5} {:>5}  {}"
    lines = [row_format.format("metric", "GPUs", "category", "Stowage", "stock", "limit", "worse in seeds")]
    lines += [
        row_format.format(
            comparison.metric,
            "yes" if comparison.has_gpus else "no",
            comparison.category,
            comparison.stowage_total,
            comparison.stock_total,
            comparison.limit,
            " ".join(map(str, comparison.worse_seeds)),
        )
        for comparison in comparisons
    ]
    return "\n".join(lines)


def _sum_measurements(scenario, placement):
    """Return the sums of the values and of the preference counts, each by (metric, category)."""
    sums, preference_counts = Counter(), Counter()
    for metric, category, value, preference_count in _measure_placement(scenario, placement):
        for summed_category in {category, _OVERALL}:
            sums[metric, summed_category] += value
            preference_counts[metric, summed_category] += preference_count
    return sums, preference_counts


def _measure_placement(scenario, placement):
    nodes_by_name = {node.name: node for node in scenario.nodes}
    bound_nodes = {
        workload_name: [nodes_by_name[name] for name in node_names if name]
        for workload_name, node_names in placement.items()
    }
    for workload in scenario.workloads:
        term, nodes = workload.term, bound_nodes[workload.name]
        pending_count = workload.pod_count - len(nodes)
        # No categories: capacity that one pod takes is lost to another, whatever their kinds.
        yield Measurement(PENDING, _OVERALL, pending_count)
        # A Pending pod meets no preference. Otherwise not binding a pod would improve the result.
        if any(node.has_soft_taint for node in scenario.nodes):
            unmet_count = pending_count + sum(node.has_soft_taint for node in nodes)
            yield Measurement(UNMET_PREFERENCES, "PreferNoSchedule taint", unmet_count, workload.pod_count)
        if term:
            unmet_count = pending_count + _count_unmet(term, nodes, scenario.nodes, bound_nodes)
            yield Measurement(UNMET_PREFERENCES, term.kind, unmet_count, workload.pod_count)
        if workload.kind == JOB:
            continue
        category = term.kind if term else workload.kind
        for metric, key in ((NODE_LOSS, HOSTNAME), (ZONE_LOSS, ZONE)):
            if scenario.nodes[0].get_label(key):
                lost_count = max(_count_by_domain(nodes, key).values(), default=0)
                yield Measurement(metric, category, lost_count)
                yield Measurement(MAJORITY_LOSS, category, int(2 * lost_count > len(nodes)))


def _count_by_domain(nodes, key):
    return Counter(node.get_label(key) for node in nodes)


def _count_unmet(term, nodes, all_nodes, bound_nodes):
    """Return how many of the pods, one on each of `nodes`, would have to move to satisfy `term`."""
    counts = _count_by_domain(nodes, term.key)
    if term.kind == NODE_AFFINITY:
        return len(nodes) - counts[term.value]
    if term.kind == POD_AFFINITY:
        selected_domains = _count_by_domain(bound_nodes[term.value], term.key)
        return sum(count for domain, count in counts.items() if domain not in selected_domains)
    if term.kind == ANTI_AFFINITY:
        return len(nodes) - len(counts)
    domains = _count_by_domain(all_nodes, term.key)
    even_count = len(nodes) / len(domains)
    surplus = sum(max(counts[domain] - math.ceil(even_count), 0) for domain in domains)
    deficit = sum(max(math.floor(even_count) - counts[domain], 0) for domain in domains)
    return max(surplus, deficit)
