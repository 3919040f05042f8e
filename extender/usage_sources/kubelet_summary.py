"""Parsing of a kubelet's /stats/summary response. Every field is optional."""

import math
from typing import Annotated

import msgspec

from extender.model.api_types import ApiObject
from extender.model.usage_samples import NodeSample, PodSample
from extender.usage_sources.decoding import MAX_SAMPLE_VALUE, AwareDatetime, try_decode
from extender.util.errors import StowageError

_CPU_WINDOW_SECONDS = 10.0  # the kubelet's housekeeping interval
_MAX_PODS = 5000

_OptionalValue = Annotated[float, msgspec.Meta(le=MAX_SAMPLE_VALUE)] | None


class _ResourceStats(ApiObject, frozen=True):
    time: AwareDatetime | None = None
    usage_nano_cores: _OptionalValue = None
    working_set_bytes: _OptionalValue = None
    swap_usage_bytes: _OptionalValue = None


class _UsageStats(ApiObject, frozen=True):
    cpu: _ResourceStats | None = None
    memory: _ResourceStats | None = None

    def get_usage(self, now: float) -> tuple[float, float, float]:
        """Return (timestamp, CPU cores, memory bytes). The timestamp is the older of the two, or `now`."""
        cpu, memory = self.cpu or _ResourceStats(), self.memory or _ResourceStats()
        timestamp = min((stats.time.timestamp() for stats in (cpu, memory) if stats.time), default=now)
        return (
            timestamp,
            _default_to_nan(cpu.usage_nano_cores) / 1e9,
            _default_to_nan(memory.working_set_bytes),
        )


class _NodeStats(_UsageStats, frozen=True):
    node_name: str = ""
    swap: _ResourceStats | None = None


class _PodReference(ApiObject, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class PodStats(_UsageStats, frozen=True):
    pod_ref: _PodReference = _PodReference()

    def to_sample(self, now: float) -> PodSample:
        return PodSample(self.pod_ref.namespace, self.pod_ref.name, *self.get_usage(now))


class _Summary(ApiObject, frozen=True):
    node: _NodeStats | None = None
    pods: Annotated[tuple[PodStats, ...], msgspec.Meta(max_length=_MAX_PODS)] | None = None


_SUMMARY_DECODER = msgspec.json.Decoder(_Summary)


def parse_summary(body: bytearray, node_name: str, now: float) -> tuple[NodeSample, tuple[PodStats, ...]]:
    if (summary := try_decode(body, _SUMMARY_DECODER)) is None:
        raise StowageError("the response is not a summary; check that a kubelet listens on the node's port")
    stats = summary.node or _NodeStats()
    if stats.node_name not in ("", node_name):
        raise StowageError("the summary is for another node; check the node's addresses")
    timestamp, cpu, memory = stats.get_usage(now)
    if math.isnan(cpu) and math.isnan(memory):
        raise StowageError("the summary has no CPU or memory usage; if this persists, see the kubelet's log")
    swap = _default_to_nan(stats.swap.swap_usage_bytes if stats.swap else None)
    return NodeSample(node_name, timestamp, cpu, memory, swap, _CPU_WINDOW_SECONDS), summary.pods or ()


def _default_to_nan(value: float | None) -> float:
    return math.nan if value is None else value
