import pytest

from extender.cache import node_table
from tests.support.state_checks import check_random_events


@pytest.mark.parametrize("seed", range(6))
def test_cache_equals_a_fresh_cache_after_random_events_and_calls(seed, monkeypatch):
    # With a lower limit, even a short run has pods that share the overflow index for absent nodes.
    monkeypatch.setattr(node_table, "MAX_ABSENT_NODES", 2 if seed % 2 else node_table.MAX_ABSENT_NODES)
    check_random_events(seed, round_count=10)
