"""Plots comparisons: a bar for each policy's mean hot node time, and a dot for each seed."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from extender.simulation.comparison import STOWAGE, Comparison
from extender.simulation.engine import CLUSTER_SATURATION_THRESHOLD, HOT_CPU_THRESHOLD
from extender.util.errors import InputError


def plot_comparisons(comparisons: Sequence[Comparison], path: Path) -> None:
    figure = Figure(figsize=(1.5 + 4 * len(comparisons), 3.2), layout="constrained")
    panels = figure.subplots(1, len(comparisons), sharey=True, squeeze=False)[0]
    for axes, comparison in zip(panels, comparisons, strict=True):
        for index, result in enumerate(comparison.results):
            mean, by_seed = result.hot_cpu.mean, result.hot_cpu.by_seed
            axes.barh(index, mean, color="#1f77b4" if result.policy == STOWAGE else "#c4c9cf")
            axes.plot(by_seed, [index] * len(by_seed), ".", color="#333333", markersize=3)
            axes.annotate(
                f"{mean:.2%}", (max(by_seed), index), (6, 0), textcoords="offset points", va="center"
            )
        axes.set_yticks(range(len(comparison.results)), [result.policy for result in comparison.results])
        axes.set_title(f"{comparison.scenario}, {comparison.cpu_usage:.0%} mean usage", parse_math=False)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
        axes.margins(x=0.2)
        axes.set_xlim(left=0)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.supxlabel(
        f"Node time above {HOT_CPU_THRESHOLD:.0%} CPU "
        f"while the cluster is below {CLUSTER_SATURATION_THRESHOLD:.0%}; one dot per seed",
        fontsize="small",
    )
    try:
        figure.savefig(path, dpi=110)
    except OSError as error:
        raise InputError(f"{path}: cannot write the file: {error.strerror}") from None
