"""Time series of workloads' CPU and memory usage."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from extender.simulation.scenario import HOUR, TICK_SECONDS
from extender.util.arrays import Floats

# Multiples of a series' mean. A pod's thread count bounds its CPU usage, and its limit bounds its memory.
_MAX_USAGE_FACTORS = np.array([4.0, 2.0])[:, None]
_GENERATED_SERIES_COUNT = 400
_GENERATED_STEP_SECONDS = 300.0
_DAY = 24 * HOUR


@dataclass(frozen=True)
class UsageSeries:
    times: Floats  # seconds, strictly increasing; at least two
    usage: Floats  # CPU and memory in any unit, shape (2, len(times))

    def interpolate_factors(self, times: Floats) -> Floats:
        """Return usage / mean usage at `times`, shape (2, len(times)). The series is treated as periodic."""
        means = self.usage.mean(axis=1, keepdims=True)
        factors = np.divide(self.usage, means, out=np.ones_like(self.usage), where=means > 0)
        period = self.times[-1] - self.times[0] + np.median(np.diff(self.times))
        return np.array(
            [
                np.interp(times, self.times, row, period=period)
                for row in np.minimum(factors, _MAX_USAGE_FACTORS)
            ]
        )


class TraceSampler:
    """Draws a random series for each workload. All share one time offset, which preserves correlations."""

    def __init__(self, rng: np.random.Generator, series: Sequence[UsageSeries], end_time: float) -> None:
        self._rng, self._series = rng, series
        self._times = np.arange(0, end_time, TICK_SECONDS) + rng.choice(series[0].times)

    def draw_usage_factors(self) -> Floats:
        """Return multiples of mean usage, shape (2, tick_count)."""
        return self._series[int(self._rng.integers(len(self._series)))].interpolate_factors(self._times)


def generate_series(rng: np.random.Generator, *, spiky_fraction: float) -> list[UsageSeries]:
    """Combine a daily cycle with AR(1) drift. `spiky_fraction` of the series also have 2-8x CPU bursts."""
    times = np.arange(0, _DAY, _GENERATED_STEP_SECONDS)
    series_count = _GENERATED_SERIES_COUNT
    drift = np.empty((len(times), 2, series_count))
    is_bursting = np.zeros((len(times), series_count), np.bool_)
    drift[0] = rng.normal(size=(2, series_count))
    is_spiky = rng.random(series_count) < spiky_fraction
    for step in range(1, len(times)):
        drift[step] = 0.9 * drift[step - 1] + rng.normal(0, np.sqrt(1 - 0.9**2), (2, series_count))
        burst_probabilities = np.where(is_bursting[step - 1], 0.75, 0.04)
        is_bursting[step] = is_spiky & (rng.random(series_count) < burst_probabilities)
    usages = np.exp(drift * rng.uniform(0.2, 1, series_count) * [[0.25], [0.08]])
    phase = times[:, None] / _DAY + rng.normal(0, 0.15, series_count)
    usages[:, 0] *= 1 + rng.uniform(0, 0.3, series_count) * np.sin(2 * np.pi * phase)
    usages[:, 0] *= np.where(is_bursting, rng.uniform(2, 8, series_count), 1)
    return [UsageSeries(times, usage) for usage in usages.T]
