import pytest

from extender.util.backoff import ExponentialBackoff


@pytest.mark.parametrize(
    ("failure_count", "expected_delay"), [(0, 0.5), (1, 1), (5, 16), (6, 30), (5000, 30), (10**30, 30)]
)
def test_delay_doubles_until_maximum_without_overflow(failure_count, expected_delay):
    assert ExponentialBackoff(initial_seconds=0.5, max_seconds=30).get_delay(failure_count) == expected_delay
