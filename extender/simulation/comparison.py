"""Runs every policy on the same scenarios and aggregates the results.

The structs here define the output of `stowage simulate -o json`, so their encoded field names are public.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from extender.model.node import CPU, MEMORY
from extender.model.settings import Settings
from extender.simulation.baselines import DefaultScheduler, GridEngine, Koordinator, Trimaran, Volcano
from extender.simulation.engine import CLUSTER_SATURATION_THRESHOLD, Engine, RunResult
from extender.simulation.policy import Policy
from extender.simulation.scenario import Inventory, Scenario
from extender.simulation.stowage_policy import StowagePolicy

STOWAGE, KUBE_SCHEDULER = "Stowage", "kube-scheduler"
BASELINES: Mapping[str, Callable[[Inventory, int], Policy]] = frozendict(
    {
        KUBE_SCHEDULER: DefaultScheduler,
        "Koordinator": Koordinator,
        "Trimaran": Trimaran,
        "Volcano": Volcano,
        "Grid Engine": GridEngine,
    }
)
POLICIES = (STOWAGE, *BASELINES)


class Statistic(Struct, rename="camel"):
    mean: float
    deviation: float  # the sample standard deviation between seeds
    by_seed: list[float]

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}} ± {self.deviation:{spec}}"


class PolicyResult(Struct, rename="camel"):
    policy: str
    hot_cpu: Statistic  # a fraction of node time
    hot_memory: Statistic  # a fraction of node time
    pending_count: Statistic = field(name="waiting")  # the time-averaged number of pending pods
    # The mean fraction of a workload's replicas on its fullest node, and in its fullest zone.
    node_skew: Statistic
    zone_skew: Statistic

    def format_cells(self) -> list[str]:
        return [
            f"{self.hot_cpu:.2%}",
            f"{self.hot_memory:.2%}",
            f"{self.pending_count:.2f}",
            f"{self.node_skew:.1%}",
            f"{self.zone_skew:.1%}",
        ]


class Comparison(Struct, rename="camel"):
    scenario: str
    seeds: list[int]
    node_count: int = field(name="nodes")
    pod_count: int = field(name="pods")  # the mean per run
    # Mean fractions of the cluster's CPU, under Stowage.
    cpu_usage: float = field(name="cpuUse")
    cpu_requested: float
    # The fraction of ticks with cluster CPU below CLUSTER_SATURATION_THRESHOLD. Only those count in hot_cpu.
    unsaturated_fraction: float = field(name="calm")
    results: list[PolicyResult]  # in the order of POLICIES, so Stowage's is first

    def get_result(self, policy_name: str) -> PolicyResult:
        return next(result for result in self.results if result.policy == policy_name)

    @property
    def best_baseline(self) -> PolicyResult:
        return min(self.results[1:], key=lambda result: result.hot_cpu.mean)


class SeedResult(NamedTuple):
    scenario_metrics: tuple[float, ...]  # Comparison's fields from node_count to unsaturated_fraction
    policy_metrics: dict[str, tuple[float, ...]]  # by policy name: PolicyResult's statistics, in order


def compare_policies(
    name: str,
    build_scenario: Callable[[int], Scenario],
    seeds: Sequence[int],
    settings: Settings,
    on_run: Callable[[], object] = lambda: None,
) -> Comparison:
    """Run each of POLICIES on `build_scenario(seed)` for each seed, calling `on_run` after every run."""
    return aggregate_seeds(name, seeds, [run_seed(build_scenario, seed, settings, on_run) for seed in seeds])


def run_seed(
    build_scenario: Callable[[int], Scenario],
    seed: int,
    settings: Settings,
    on_run: Callable[[], object] = lambda: None,
) -> SeedResult:
    """The result depends only on the arguments, so seeds can run in any order and in separate processes."""
    scenario = build_scenario(seed)
    scenario_metrics: tuple[float, ...] = ()
    policy_metrics: dict[str, tuple[float, ...]] = {}
    for policy_name in POLICIES:
        run = run_policy(scenario, policy_name, settings, seed)
        hot_fractions = run.compute_hot_fraction(CPU), run.compute_hot_fraction(MEMORY)
        policy_metrics[policy_name] = (*hot_fractions, run.mean_pending_count, run.node_skew, run.zone_skew)
        if policy_name == STOWAGE:
            counts = len(scenario.inventory.nodes), len(scenario.inventory.pods)
            utilization = run.cluster_utilization[:, CPU]
            is_unsaturated = utilization < CLUSTER_SATURATION_THRESHOLD
            scenario_metrics = (*counts, float(utilization.mean()), run.cpu_requested, is_unsaturated.mean())
        on_run()
    return SeedResult(scenario_metrics, policy_metrics)


def aggregate_seeds(name: str, seeds: Sequence[int], seed_results: Sequence[SeedResult]) -> Comparison:
    """`seed_results` is in the order of `seeds`."""
    policy_metrics = {
        policy: [result.policy_metrics[policy] for result in seed_results] for policy in POLICIES
    }
    node_count, pod_count, cpu_usage, cpu_requested, unsaturated_fraction = (
        np.array([result.scenario_metrics for result in seed_results]).mean(axis=0).tolist()
    )
    return Comparison(
        scenario=name,
        seeds=list(seeds),
        node_count=round(node_count),
        pod_count=round(pod_count),
        cpu_usage=cpu_usage,
        cpu_requested=cpu_requested,
        unsaturated_fraction=unsaturated_fraction,
        results=[
            PolicyResult(policy_name, *map(_compute_statistic, zip(*metrics, strict=True)))
            for policy_name, metrics in policy_metrics.items()
        ],
    )


def run_policy(scenario: Scenario, policy_name: str, settings: Settings, seed: int) -> RunResult:
    """Run one of POLICIES. Only Stowage reads `settings`; only the baselines use `seed`, to break ties."""
    if policy_name == STOWAGE:
        return Engine(scenario, StowagePolicy(scenario.inventory, settings)).run()
    return Engine(scenario, BASELINES[policy_name](scenario.inventory, seed)).run()


def _compute_statistic(values: Sequence[float]) -> Statistic:
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else 0.0
    return Statistic(float(np.mean(values)), deviation, list(values))
