"""The parallel runs and the significance test of benchmarks/load_quality.py."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pytest

from benchmarks.load_quality import VARIANT_COLUMNS, compare_on_traces, print_variant
from extender.model.settings import Settings
from extender.simulation.comparison import (
    KUBE_SCHEDULER,
    POLICIES,
    STOWAGE,
    SeedResult,
    aggregate_seeds,
    compare_policies,
)
from extender.simulation.generator import generate_scenario
from extender.simulation.scenario import ScenarioConfig
from extender.simulation.traces import generate_series


def test_parallel_results_equal_sequential_results():
    config, seeds = ScenarioConfig(node_count=4, hours=0.5), range(3)
    traces = {
        name: generate_series(np.random.default_rng(0), spiky_fraction=fraction)
        for name, fraction in (("steady", 0), ("spiky", 0.6))
    }
    with ProcessPoolExecutor(2) as executor:
        comparisons = compare_on_traces(executor, traces, config, Settings(), seeds)
    assert comparisons == [
        compare_policies(name, partial(generate_scenario, config, series), seeds, Settings())
        for name, series in traces.items()
    ]


@pytest.mark.parametrize(
    ("cpu_differences", "memory_differences", "expected_verdict"),
    [
        ([0, 0, 0], [0, 0, 0], "no"),
        ([-1, -1, -1], [0.1, 1.1, 2.1], "no"),  # the standard error is 0.577
        ([-1, -1, -1], [0.2, 1.2, 2.2], "yes: memory"),
        ([0.1, 0.1, 0.1], [-2, 0, 3], "yes: CPU"),
        ([1, 1, 1], [1, 1, 1], "yes: CPU, memory"),
    ],
)
def test_variant_is_worse_when_the_paired_difference_exceeds_two_standard_errors(
    capsys, cpu_differences, memory_differences, expected_verdict
):
    seed_results = []
    # In percent. The baseline varies far more between seeds than the differences do.
    for baseline, *differences in zip([5, 20, 50], cpu_differences, memory_differences, strict=True):
        metrics = dict.fromkeys(POLICIES, (0.0,) * 5)
        metrics[KUBE_SCHEDULER] = (baseline / 100, baseline / 100, 0, 0, 0)
        metrics[STOWAGE] = (*((baseline + difference) / 100 for difference in differences), 0, 0, 0)
        seed_results.append(SeedResult((1,) * 5, metrics))
    print_variant("variant", aggregate_seeds("trace", range(3), seed_results))
    cells = dict(zip(VARIANT_COLUMNS, capsys.readouterr().out.strip("| \n").split(" | "), strict=True))
    assert cells["Worse than kube-scheduler"] == expected_verdict
    assert cells["Hot memory: Stowage / kube-scheduler / best"].endswith(" / 25.00% / 0.00%")
