from email.utils import formatdate

import pytest

from extender.kube.clock import ApiServerClock

SERVER_START_TIME = 1_900_000_000


class ClockHarness:
    def __init__(self):
        self.elapsed = 0
        self.clock = ApiServerClock(lambda: self.elapsed)
        self.receive_response(0)

    def receive_response(self, skew):
        self.clock.synchronize(formatdate(SERVER_START_TIME + self.elapsed + skew, usegmt=True), self.clock())

    def get_error(self):
        return self.clock() - SERVER_START_TIME - self.elapsed


def test_first_response_sets_the_clock_regardless_of_local_time():
    assert abs(ClockHarness().get_error()) < 1


@pytest.mark.parametrize("skews", [[300], [-300], [300, -300]])
def test_five_minute_skew_changes_durations_by_at_most_five_percent(skews):
    harness = ClockHarness()
    for step in range(700):
        started_at = harness.clock()
        harness.receive_response(skews[step % len(skews)])
        harness.elapsed += 10
        assert harness.clock() - started_at == pytest.approx(10, abs=0.501)
    assert harness.get_error() == pytest.approx(sum(skews), abs=6)


def test_large_skew_steps_the_clock():
    harness = ClockHarness()
    harness.receive_response(7200)
    assert harness.get_error() == pytest.approx(7200, abs=1)


def test_invalid_date_header_is_ignored():
    harness = ClockHarness()
    harness.clock.synchronize("yesterday", harness.clock())
    assert abs(harness.get_error()) < 1
