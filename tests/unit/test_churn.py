from extender.cache import pod_store
from extender.cache.load import profiles
from extender.scheduler import decision_log
from extender.util import interning
from tests.support.churn import ChurnGenerator, count_allocated_blocks


def test_memory_is_constant_under_pod_churn(monkeypatch):
    # Smaller limits make the bounded caches fill sooner. The soak test uses the real limits.
    monkeypatch.setattr(pod_store, "MAX_REMOVED_UIDS", 100)
    monkeypatch.setattr(decision_log, "MAX_RECORDS", 100)
    monkeypatch.setattr(interning, "_MAX_CACHED_CHARACTERS", 5000)
    monkeypatch.setattr(profiles, "MAX_IDLE", 50)
    generator = ChurnGenerator()

    def measure_min_blocks():
        """Return the minimum of several samples, because the caches fill and are cleared periodically."""
        block_counts = []
        for _ in range(6):
            generator.churn_pods(400)
            block_counts.append(count_allocated_blocks())
        return min(block_counts)

    generator.churn_pods(2000)
    baseline = measure_min_blocks()
    generator.churn_pods(3000)
    # The caches vary by about 700 blocks. A leak of one object per Job pod would add 1,350.
    assert measure_min_blocks() - baseline < 1000
    assert generator.scheduled_pod_count > generator.deleted_pod_count / 12
