"""`stowage simulate`"""

from enum import StrEnum
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from typer import Option
lazy import numpy as np
lazy from rich.console import Console
lazy from rich.progress import Progress

from extender.cli.options import (
    ExtraSnapshotsArgument,
    OutputFormat,
    OutputOption,
    SettingsOption,
    SnapshotOption,
    merge_snapshot_paths,
)
from extender.cli.output import escape_unprintable, print_json, print_table
from extender.util.errors import InputError
lazy from extender.files.settings_file import create_cache, read_settings
lazy from extender.files.snapshot import load_snapshot
lazy from extender.simulation.comparison import POLICIES, Comparison, compare_policies
lazy from extender.simulation.engine import (
    CLUSTER_SATURATION_THRESHOLD,
    HOT_CPU_THRESHOLD,
    HOT_MEMORY_THRESHOLD,
)
lazy from extender.simulation.generator import generate_scenario
lazy from extender.simulation.plot import plot_comparisons
lazy from extender.simulation.scenario import ScenarioConfig
lazy from extender.simulation.snapshot import build_snapshot_scenario
lazy from extender.simulation.traces import generate_series
lazy from extender.simulation.usage_file import read_usage_file

_MIN_UNSATURATED_FRACTION = 0.5  # of the measured time; below it, the output recommends more nodes
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


class BuiltinScenario(StrEnum):
    STEADY = "steady"
    MIXED = "mixed"
    SPIKY = "spiky"


class RequestProfile(StrEnum):
    MIXED = "mixed"
    ACCURATE = "accurate"
    HIGH = "high"
    LOW = "low"
    MINIMAL = "minimal"


_SPIKY_FRACTIONS = frozendict(
    {BuiltinScenario.STEADY: 0.0, BuiltinScenario.MIXED: 0.2, BuiltinScenario.SPIKY: 0.6}
)


def run_simulation(
    extra_snapshots: ExtraSnapshotsArgument = None,
    scenario: Annotated[
        BuiltinScenario | None, Option(help="The variability of generated usage. Default: mixed.")
    ] = None,
    usage_path: Annotated[
        Path | None,
        Option("--usage", help="Replay recorded usage: CSV with workload,minute,cpu,memory, up to 64 MiB."),
    ] = None,
    snapshots: SnapshotOption = None,
    settings_path: SettingsOption = None,
    node_count: Annotated[
        int | None, Option("--nodes", min=2, max=1000, help="The number of nodes. Default: 60.")
    ] = None,
    cpu_usage: Annotated[
        float | None, Option("--use", min=0.05, max=0.95, help="The mean CPU utilization. Default: 0.55.")
    ] = None,
    request_profile: Annotated[
        RequestProfile | None,
        Option("--requests", help="How requests and limits relate to usage. Default: mixed."),
    ] = None,
    cpu_requested: Annotated[
        float | None, Option("--full", min=0.05, max=1, help="The mean fraction of CPU that is requested.")
    ] = None,
    hours: Annotated[
        float, Option(min=0.5, max=24, help="The hours to measure, after a warm-up of half that duration.")
    ] = 4,
    first_seed: Annotated[int, Option("--seed", min=0, max=2**32, help="The first seed.")] = 0,
    seed_count: Annotated[int, Option("--seeds", min=1, max=1000, help="The number of seeds to run.")] = 3,
    plot_path: Annotated[
        Path | None, Option("--plot", help="Plot the result to this .png, .svg or .pdf file.")
    ] = None,
    output_format: OutputOption = OutputFormat.TABLE,
) -> None:
    """Compare scheduling policies on a simulated scenario."""
    snapshot_paths = merge_snapshot_paths(snapshots, extra_snapshots)
    overrides: dict[str, Any] = {}
    for flag, field_name, value in (
        ("--nodes", "node_count", node_count),
        ("--use", "cpu_usage", cpu_usage),
        ("--requests", "request_profile", request_profile),
        ("--full", "cpu_requested", cpu_requested),
    ):
        if value is not None:
            if snapshot_paths:
                raise InputError(f"--snapshot defines the nodes and pods; remove {flag}")
            overrides[field_name] = value
    if usage_path and scenario:
        raise InputError("--usage replaces the generated usage; remove --scenario")
    if plot_path:
        # Before the simulation, which can take a long time.
        _validate_plot_path(plot_path)
    config, scenario = ScenarioConfig(hours=hours, **overrides), scenario or BuiltinScenario.MIXED
    series = (
        read_usage_file(usage_path)
        if usage_path
        else generate_series(np.random.default_rng(0), spiky_fraction=_SPIKY_FRACTIONS[scenario])
    )
    if snapshot_paths:
        cache = create_cache(settings_path)
        load_snapshot(cache, snapshot_paths)
        name, settings = snapshot_paths[0].name, cache.settings
        build_scenario = partial(build_snapshot_scenario, cache, config, series)
    else:
        name, settings = usage_path.name if usage_path else scenario.value, read_settings(settings_path)
        build_scenario = partial(generate_scenario, config, series)
    seeds = range(first_seed, first_seed + seed_count)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task_id = progress.add_task("Simulating", total=seed_count * len(POLICIES))
        comparison = compare_policies(
            escape_unprintable(name), build_scenario, seeds, settings, lambda: progress.advance(task_id)
        )
    if output_format == OutputFormat.JSON:
        print_json(comparison)
    else:
        _print_comparison(comparison)
    if plot_path:
        plot_comparisons([comparison], plot_path)


def _print_comparison(comparison: Comparison) -> None:
    print(
        f"{comparison.scenario}: {comparison.node_count} nodes, {comparison.pod_count:,} pods per run, "
        f"{comparison.cpu_usage:.0%} of CPU used and {comparison.cpu_requested:.0%} requested.\n"
    )
    rows = ([result.policy, *result.format_cells()] for result in comparison.results)
    print_table(["POLICY", "HOT CPU", "HOT MEMORY", "PODS WAITING", "NODE SKEW", "ZONE SKEW"], rows)
    print(
        f"\nHot: node time above {HOT_CPU_THRESHOLD:.0%} CPU or {HOT_MEMORY_THRESHOLD:.0%} memory, "
        f"while cluster utilization is below {CLUSTER_SATURATION_THRESHOLD:.0%}.\n"
        "Skew: the mean fraction of a workload's replicas on its fullest node, or in its fullest zone.\n"
        f"Mean ± standard deviation over {len(comparison.seeds)} seed(s). "
        "The other policies are re-implementations."
    )
    if comparison.unsaturated_fraction < _MIN_UNSATURATED_FRACTION:
        print(
            f"With Stowage, cluster utilization was below {CLUSTER_SATURATION_THRESHOLD:.0%} for only "
            f"{comparison.unsaturated_fraction:.0%} of the time. The cluster needs more nodes."
        )


def _validate_plot_path(path: Path) -> None:
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise InputError(
            f"--plot {path}: expected a file name that ends in one of {', '.join(_PLOT_SUFFIXES)}"
        )
    if not path.parent.is_dir():
        raise InputError(f"--plot {path}: the directory {path.parent} does not exist; create it")
    if not find_spec("matplotlib"):
        raise InputError(
            "--plot requires matplotlib; install it with `pip install 'stowage-scheduler[plot]'`"
        )
