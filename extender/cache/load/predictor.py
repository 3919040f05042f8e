"""Predicted load: the node's sample, plus recent pods' unobserved usage, minus terminated pods' usage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from extender.cache.load.corrections import LoadCorrections
from extender.cache.load.estimator import OutlierLimits, UsageEstimator
from extender.cache.load.profiles import ProfileStore
from extender.cache.load.unsampled_nodes import UnsampledNodeEstimator
from extender.cache.node_table import NodeTable
from extender.cache.pod_index import PodIndex
from extender.cache.pod_info import PodChange, PodInfo
from extender.cache.pod_store import PodStore
from extender.model.node import CPU, MEMORY, RESOURCES, SWAP
from extender.model.settings import LoadSettings
from extender.model.usage_samples import NodeSample, PodSample
from extender.util.arrays import Floats, Mask, pad_array

# A node with an invalid sample is treated as neither idle nor overloaded.
_INVALID_SAMPLE_UTILIZATION = 0.5
# The uncertainty of a node without a fresh sample, as a fraction of its capacity. It covers system daemons.
_UNSAMPLED_NODE_UNCERTAINTY = 0.1
_REQUEST_UNITS = np.array([[1000.0], [1.0], [1.0]])


@dataclass(slots=True)
class Prediction:
    """Each matrix has a row for each of RESOURCES, in cores or bytes, and a column per node."""

    measured: Floats  # the latest sample, times the node's load scale
    correction: Floats  # recent placements minus terminated pods
    predicted: Floats
    uncertainty: Floats  # CPU and memory rows only: how far the real load may exceed `predicted`
    fresh: Mask
    by_requests: bool  # no node has a fresh sample


class _TerminatedPod(NamedTuple):
    ended_at: float
    cpu: float
    memory: float


class LoadPredictor:
    def __init__(self, settings: LoadSettings, nodes: NodeTable, pods: PodStore, pod_index: PodIndex) -> None:
        self._settings = settings
        self._nodes = nodes
        self.profiles = ProfileStore()
        self.estimator = UsageEstimator(settings, nodes, pod_index, self.profiles)
        self.sampled_at = np.zeros(nodes.size)  # 0 for a node with no valid sample
        self.reports_swap = np.zeros(nodes.size, np.bool_)
        self._corrections = LoadCorrections(settings.decay, nodes, self.profiles)
        self._unsampled_nodes = UnsampledNodeEstimator(nodes, pods, self.profiles)
        self._measured, self._requested, self._terminated = (
            np.zeros((len(RESOURCES), nodes.size)) for _ in range(3)
        )
        self._samples: dict[int, NodeSample] = {}
        self._terminated_pods: dict[int, list[_TerminatedPod]] = {}
        nodes.on_resize.append(self._resize)

    def predict(self, now: float, changes: Sequence[PodChange] = ()) -> Prediction:
        nodes = self._nodes
        fresh = self.sampled_at >= max(now - self._settings.max_age, math.ulp(0))
        measured = self._measured * nodes.load_scale
        correction, uncertainty = self._corrections.evaluate(now, changes)
        if self._terminated_pods or changes:
            correction -= np.minimum(self._get_terminated_usage(now, changes) * nodes.load_scale, measured)
        predicted = measured + correction
        fresh_count = np.count_nonzero(fresh)
        if not fresh_count:
            requested = self._requested.copy()
            for info, sign in changes:
                _update_requested(requested, info, sign)
            predicted = requested / _REQUEST_UNITS
        elif fresh_count < len(nodes.indexes):
            unsampled = nodes.present & ~fresh
            np.maximum(
                predicted,
                self._unsampled_nodes.estimate_usage(unsampled, changes),
                out=predicted,
                where=unsampled,
            )
            uncertainty += nodes.capacity[:SWAP] * (_UNSAMPLED_NODE_UNCERTAINTY * unsampled)
        return Prediction(measured, correction, predicted, uncertainty, fresh, by_requests=not fresh_count)

    def expire(self, now: float) -> None:
        self._corrections.expire(now)

    def add_pod(self, info: PodInfo, now: float) -> None:
        _update_requested(self._requested, info, 1)
        self.estimator.add_pod(info)
        self._corrections.add_pod(info, now)
        self._unsampled_nodes.invalidate_node(info.node_index)

    def remove_pod(self, info: PodInfo) -> None:
        _update_requested(self._requested, info, -1)
        self.estimator.remove_pod(info)
        self._corrections.remove_pod(info)
        self._unsampled_nodes.invalidate_node(info.node_index)

    def estimate_new_pod(self, info: PodInfo, replica_count: int) -> None:
        """Fill in the load fields of a hypothetical pod as `add_pod` would, without changing any total."""
        info.contribution = self.estimator.compute_initial_contribution(info, replica_count)
        self._corrections.estimate_new_pod(info)

    def subtract_terminated_usage(self, info: PodInfo, ended_at: float) -> None:
        """Subtract the pod's last usage from its node for as long as the node's sample includes it."""
        if self._is_in_node_sample(info, ended_at):
            terminated_pods = self._terminated_pods.setdefault(info.node_index, [])
            terminated_pods.append(_TerminatedPod(ended_at, info.cpu, info.memory))
            self._update_terminated_usage(info.node_index)

    def record_node_sample(self, node_index: int, sample: NodeSample, now: float) -> None:
        previous = self._samples.get(node_index)
        self._samples[node_index] = sample
        is_valid = True
        for resource, value in ((CPU, sample.cpu), (MEMORY, sample.memory)):
            if not 0 <= value < math.inf:
                is_valid = False
                substitute = self._nodes.capacity[resource, node_index] * _INVALID_SAMPLE_UTILIZATION
                value = max(self._measured[resource, node_index], substitute)
            self._measured[resource, node_index] = value
        self.estimator.record_node_sample(node_index, sample.cpu, sample.memory)
        self.reports_swap[node_index] = has_swap = 0 <= sample.swap < math.inf
        if has_swap:
            self._measured[SWAP, node_index] = sample.swap
        if not is_valid:
            self.sampled_at[node_index] = 0
        elif previous is None or previous.time != sample.time or not self.sampled_at[node_index]:
            # A node whose clock runs ahead must not stay fresh for longer.
            self.sampled_at[node_index] = min(sample.time, now)
        if node_index in self._terminated_pods:
            self._update_terminated_usage(node_index)

    def record_pod_sample(self, info: PodInfo, sample: PodSample, now: float, limits: OutlierLimits) -> None:
        time, cpu, memory, previous_time = sample.time, sample.cpu, sample.memory, info.sampled_at
        if time < previous_time:
            return
        # A source repeats a sample until it has the next one.
        if time != info.source_timestamp or cpu != info.cpu or memory != info.memory:
            info.cpu, info.memory, info.source_timestamp = cpu, memory, time
            info.sampled_at = min(time, now)
            self.estimator.record_pod_sample(info, max(info.sampled_at - previous_time, 0.0), limits)
            self._unsampled_nodes.on_profiles_changed()
        if info.correction_ends_at:
            self._corrections.update_pod(info)

    def remove_node(self, node_index: int) -> None:
        self.estimator.remove_node(node_index)
        self._samples.pop(node_index, None)
        self._terminated_pods.pop(node_index, None)
        for array in (self.sampled_at, self.reports_swap, self._measured, self._terminated):
            array[..., node_index] = 0

    def _resize(self, size: int) -> None:
        self.sampled_at = pad_array(self.sampled_at, size)
        self.reports_swap = pad_array(self.reports_swap, size)
        self._measured, self._requested, self._terminated = (
            pad_array(matrix, size) for matrix in (self._measured, self._requested, self._terminated)
        )

    def _get_terminated_usage(self, now: float, changes: Sequence[PodChange]) -> Floats:
        terminated = self._terminated.copy() if changes else self._terminated
        for info, sign in changes:
            if sign < 0 and info.sampled_at and self._is_in_node_sample(info, now):
                terminated[:SWAP, info.node_index] += info.cpu, info.memory
        return terminated

    def _is_in_node_sample(self, info: PodInfo, ended_at: float) -> bool:
        return info.node_index in self._samples and info.sampled_at >= ended_at - self._settings.max_age

    def _update_terminated_usage(self, node_index: int) -> None:
        sampled_at, window = float(self.sampled_at[node_index]), self._samples[node_index].window
        included = [
            pod
            for pod in self._terminated_pods.pop(node_index)
            if sampled_at and pod.ended_at >= sampled_at - window
        ]
        # CPU is a mean over the sample's window, and memory is instantaneous.
        cpu = sum(pod.cpu * (1 - max(sampled_at - pod.ended_at, 0) / (window or 1)) for pod in included)
        memory = sum(pod.memory for pod in included if pod.ended_at >= sampled_at)
        self._terminated[:SWAP, node_index] = cpu, memory
        if included:
            self._terminated_pods[node_index] = included


def _update_requested(requested: Floats, info: PodInfo, sign: int) -> None:
    # In whole millicores and bytes, so that removing a pod leaves no floating-point residue.
    requested[CPU, info.node_index] += sign * round(info.pod.requests.cpu * 1000)
    requested[MEMORY, info.node_index] += sign * info.pod.requests.memory
