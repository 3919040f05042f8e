"""Measures hot node time on recorded usage, and prints the tables of docs/simulation.md.

python -m benchmarks.load_quality FILE... [--plot docs/hot-nodes.png] [--jobs N]
"""

import argparse
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from math import prod, sqrt
from pathlib import Path
from statistics import fmean, stdev

from extender.model.settings import Settings, parse_settings
from extender.simulation.comparison import (
    KUBE_SCHEDULER,
    STOWAGE,
    Comparison,
    Statistic,
    aggregate_seeds,
    run_seed,
)
from extender.simulation.generator import generate_scenario
from extender.simulation.plot import plot_comparisons
from extender.simulation.scenario import ScenarioConfig
from extender.simulation.traces import UsageSeries
from extender.simulation.usage_file import read_usage_file

# The default settings were tuned on seeds from 100 up, so these seeds are held out.
MAIN_SEEDS = range(20)
VARIANT_SEEDS = range(10)
build_small_config = partial(ScenarioConfig, node_count=30)
VARIANTS = frozendict(
    {
        "40% usage": (build_small_config(cpu_usage=0.4), Settings()),
        "70% usage": (build_small_config(cpu_usage=0.7), Settings()),
        "accurate requests": (build_small_config(request_profile="accurate"), Settings()),
        "requests too high": (build_small_config(request_profile="high"), Settings()),
        "requests too low": (build_small_config(request_profile="low"), Settings()),
        "minimal requests": (build_small_config(request_profile="minimal"), Settings()),
        "`--full 0.9`": (build_small_config(cpu_requested=0.9), Settings()),
        "`--full 1`": (build_small_config(cpu_requested=1.0), Settings()),
        "Stowage without usage samples": (build_small_config(), parse_settings({"load": {"source": "none"}})),
    }
)
VARIANT_COLUMNS = (
    "Variant",
    "Trace",
    "Requested",
    "Hot CPU: Stowage",
    "Best baseline",
    KUBE_SCHEDULER,
    f"Hot memory: Stowage / {KUBE_SCHEDULER} / best",
    f"Waiting: Stowage / {KUBE_SCHEDULER}",
    f"Node skew: Stowage / {KUBE_SCHEDULER}",
    f"Zone skew: Stowage / {KUBE_SCHEDULER}",
    f"Worse than {KUBE_SCHEDULER}",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="usage files")
    parser.add_argument("--plot", type=Path, help="the output file for a plot of the main results")
    parser.add_argument("--jobs", type=int, help="the number of worker processes; default: one per core")
    arguments = parser.parse_args()
    if arguments.jobs is not None and arguments.jobs < 1:
        parser.error(f"--jobs: expected at least 1, got {arguments.jobs}")
    traces = {path.name.partition(".")[0]: read_usage_file(path) for path in arguments.files}
    with ProcessPoolExecutor(arguments.jobs) as executor:
        main_comparisons = compare_on_traces(executor, traces, ScenarioConfig(), Settings(), MAIN_SEEDS)
        print_main_results(main_comparisons)
        if arguments.plot:
            plot_comparisons(main_comparisons, arguments.plot)
        print_header(*VARIANT_COLUMNS)
        for title, (config, settings) in VARIANTS.items():
            for comparison in compare_on_traces(executor, traces, config, settings, VARIANT_SEEDS):
                print_variant(title, comparison)


def compare_on_traces(
    executor: Executor,
    traces: Mapping[str, Sequence[UsageSeries]],
    config: ScenarioConfig,
    settings: Settings,
    seeds: Sequence[int],
) -> list[Comparison]:
    """Run one task per trace and seed. Results are read in seed order, whichever task finishes first."""
    futures_by_trace = {
        name: [
            executor.submit(run_seed, partial(generate_scenario, config, series), seed, settings)
            for seed in seeds
        ]
        for name, series in traces.items()
    }
    return [
        aggregate_seeds(name, seeds, [future.result() for future in futures])
        for name, futures in futures_by_trace.items()
    ]


def print_main_results(comparisons: list[Comparison]) -> None:
    print_header("Trace", "Policy", "Hot CPU", "Hot memory", "Pods waiting", "Node skew", "Zone skew")
    for comparison in comparisons:
        for result in comparison.results:
            print_row(comparison.scenario, result.policy, *result.format_cells())
    print()
    for title, baselines in (
        ("the best baseline", [comparison.best_baseline for comparison in comparisons]),
        (KUBE_SCHEDULER, [comparison.get_result(KUBE_SCHEDULER) for comparison in comparisons]),
    ):
        if not all(baseline.hot_cpu.mean for baseline in baselines):
            print(f"Stowage / {title}: undefined, because its hot CPU time is 0 on a trace\n")
            continue
        ratios = [
            comparison.get_result(STOWAGE).hot_cpu.mean / baseline.hot_cpu.mean
            for comparison, baseline in zip(comparisons, baselines, strict=True)
        ]
        ratio_list = ", ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"Stowage / {title}: {ratio_list}; geometric mean {prod(ratios) ** (1 / len(ratios)):.2f}\n")


def print_variant(title: str, comparison: Comparison) -> None:
    stowage, default = comparison.get_result(STOWAGE), comparison.get_result(KUBE_SCHEDULER)
    best = comparison.best_baseline
    min_hot_memory = min(result.hot_memory.mean for result in comparison.results[1:])
    print_row(
        title,
        comparison.scenario,
        f"{comparison.cpu_requested:.0%}",
        f"{stowage.hot_cpu:.2%}",
        f"{best.hot_cpu:.2%} ({best.policy}, {best.pending_count.mean:.1f} waiting)",
        f"{default.hot_cpu:.2%}",
        f"{stowage.hot_memory.mean:.2%} / {default.hot_memory.mean:.2%} / {min_hot_memory:.2%}",
        f"{stowage.pending_count.mean:.2f} / {default.pending_count.mean:.2f}",
        f"{stowage.node_skew.mean:.1%} / {default.node_skew.mean:.1%}",
        f"{stowage.zone_skew.mean:.1%} / {default.zone_skew.mean:.1%}",
        format_regressions(comparison),
    )


def format_regressions(comparison: Comparison) -> str:
    """Name the resources on which Stowage's hot time exceeds kube-scheduler's beyond noise."""
    stowage, default = comparison.get_result(STOWAGE), comparison.get_result(KUBE_SCHEDULER)
    pairs = {"CPU": (stowage.hot_cpu, default.hot_cpu), "memory": (stowage.hot_memory, default.hot_memory)}
    resources = [resource for resource, pair in pairs.items() if is_significantly_higher(*pair)]
    return f"yes: {', '.join(resources)}" if resources else "no"


def is_significantly_higher(statistic: Statistic, baseline: Statistic) -> bool:
    """Return whether the mean paired difference over seeds exceeds two standard errors."""
    differences = [
        value - baseline_value
        for value, baseline_value in zip(statistic.by_seed, baseline.by_seed, strict=True)
    ]
    return fmean(differences) > 2 * stdev(differences) / sqrt(len(differences))


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
