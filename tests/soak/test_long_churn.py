import resource

import pytest

from extender.cache.load.profiles import MAX_IDLE
from tests.support.churn import ChurnGenerator, count_allocated_blocks
from tests.support.state_checks import check_random_events


def test_memory_is_constant_over_500_000_pod_lifetimes():
    generator = ChurnGenerator()
    min_blocks, max_rss_mib = [], []
    for _ in range(4):
        block_counts = []
        for _ in range(25):
            generator.churn_pods(5000)
            block_counts.append(count_allocated_blocks())
        min_blocks.append(min(block_counts))  # the caches fill and are cleared periodically
        max_rss_mib.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
        print(f"{generator.deleted_pod_count} pods: {min_blocks[-1]} blocks, {max_rss_mib[-1]:.1f} MiB RSS")
        if len(min_blocks) == 2:
            profile_count = len(generator.cluster.cache.load.profiles.by_workload)
            assert profile_count >= MAX_IDLE, "every bounded cache must be full by the middle of the run"
    assert min_blocks[3] - min_blocks[2] < 20_000
    assert max_rss_mib[3] - max_rss_mib[1] < 5


@pytest.mark.parametrize("seed", range(100, 200))
def test_cache_equals_a_fresh_cache_after_many_random_events(seed):
    check_random_events(seed, round_count=20)
