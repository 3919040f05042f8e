"""The decaying load correction of recently placed pods, summed per node."""

from collections.abc import Sequence

import numpy as np

from extender.cache.load.profiles import ProfileStore
from extender.cache.node_table import NodeTable
from extender.cache.pod_info import NO_CORRECTION, Correction, PodChange, PodInfo
from extender.model.node import CPU, MEMORY, RESOURCES
from extender.util.arrays import Floats, pad_array
from extender.util.deadline_queue import DeadlineQueue

# The matrix row of each item of a Correction: the rows of RESOURCES, then two rows of uncertainty.
_ROWS = CPU, MEMORY, len(RESOURCES) + CPU, len(RESOURCES) + MEMORY


class LoadCorrections:
    """A sum of linear decays is linear, so each node stores only a slope and an intercept."""

    def __init__(self, decay: float, nodes: NodeTable, profiles: ProfileStore) -> None:
        self._decay = decay
        self._profiles = profiles
        self._intercept, self._slope = (np.zeros((max(_ROWS) + 1, nodes.size)) for _ in range(2))
        self._expiry: DeadlineQueue[PodInfo] = DeadlineQueue()
        self._pod_counts: dict[int, int] = {}  # by node index
        nodes.on_resize.append(self._resize)

    def evaluate(self, now: float, changes: Sequence[PodChange]) -> tuple[Floats, Floats]:
        """Return the unobserved usage (a row for each of RESOURCES) and its CPU and memory uncertainty."""
        values = self._intercept - self._slope * now
        for info, sign in changes:
            if info.correction_ends_at > now:
                factor = sign * (info.correction_ends_at - now) / self._decay
                values[_ROWS, info.node_index] += np.multiply(info.correction, factor)
        np.maximum(values, 0, out=values)
        return values[: len(RESOURCES)], values[len(RESOURCES) :]

    def add_pod(self, info: PodInfo, now: float) -> None:
        ends_at = info.placed_at + self._decay
        if self._decay and ends_at > now:
            info.correction_ends_at = ends_at
            self.update_pod(info)
            self._expiry.set(info, ends_at)
            self._pod_counts[info.node_index] = self._pod_counts.get(info.node_index, 0) + 1

    def update_pod(self, info: PodInfo) -> None:
        """Recompute the correction of a pod that has one, from its latest sample and its profile."""
        self._set_correction(info, self._compute_correction(info))

    def remove_pod(self, info: PodInfo) -> None:
        if info.correction_ends_at:
            self._set_correction(info, NO_CORRECTION)
            self._expiry.cancel(info)
            info.correction_ends_at, node_index = 0.0, info.node_index
            self._pod_counts[node_index] -= 1
            if not self._pod_counts[node_index]:
                del self._pod_counts[node_index]
                self._intercept[:, node_index] = self._slope[:, node_index] = 0

    def estimate_new_pod(self, info: PodInfo) -> None:
        """Set the fields of a hypothetical pod as `add_pod` would, without changing any sum."""
        if self._decay:
            info.correction_ends_at, info.correction = (
                info.placed_at + self._decay,
                self._compute_correction(info),
            )

    def expire(self, now: float) -> None:
        for info in self._expiry.pop_expired(now):
            self.remove_pod(info)

    def _resize(self, size: int) -> None:
        self._intercept, self._slope = pad_array(self._intercept, size), pad_array(self._slope, size)

    def _compute_correction(self, info: PodInfo) -> Correction:
        cpu, memory = self._profiles.get_expected_usage(info.pod)
        peak_cpu, peak_memory = self._profiles.get_plausible_usage(info.pod, info.profile)
        observed_cpu, observed_memory = (info.cpu, info.memory) if info.sampled_at else (0.0, 0.0)
        return (
            max(cpu - observed_cpu, 0.0),
            max(memory - observed_memory, 0.0),
            max(peak_cpu - max(cpu, observed_cpu), 0.0),
            max(peak_memory - max(memory, observed_memory), 0.0),
        )

    def _set_correction(self, info: PodInfo, correction: Correction) -> None:
        for row, old, new in zip(_ROWS, info.correction, correction, strict=True):
            if new != old:
                slope = (new - old) / self._decay
                self._slope[row, info.node_index] += slope
                self._intercept[row, info.node_index] += slope * info.correction_ends_at
        info.correction = correction
