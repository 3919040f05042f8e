"""Generated workloads go through a stock kube-scheduler and through Stowage. tests/soak has a long run."""

import pytest

from tests.support.differential_cluster import run_scenarios
from tests.support.differential_metrics import METRICS, assert_within_tolerance, compare_schedulers


@pytest.fixture(scope="module")
def comparisons(tmp_path_factory):
    return compare_schedulers(run_scenarios(tmp_path_factory.mktemp("differential"), seeds=range(2, 8)))


@pytest.mark.parametrize("metric", METRICS)
def test_stowage_is_no_worse_than_the_stock_scheduler(comparisons, metric):
    assert_within_tolerance(comparisons, metric)
