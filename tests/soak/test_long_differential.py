import pytest

from tests.support.differential_cluster import run_scenarios
from tests.support.differential_metrics import (
    METRICS,
    assert_within_tolerance,
    compare_schedulers,
    format_comparisons,
)


@pytest.fixture(scope="module")
def comparisons(tmp_path_factory):
    results = run_scenarios(tmp_path_factory.mktemp("differential"), seeds=range(100, 160))
    comparisons = compare_schedulers(results)
    print(f"\n{format_comparisons(comparisons)}")
    return comparisons


@pytest.mark.parametrize("metric", METRICS)
def test_stowage_is_no_worse_than_the_stock_scheduler_in_many_scenarios(comparisons, metric):
    assert_within_tolerance(comparisons, metric)
