"""Usage samples from any source. CPU is in cores, memory and swap are in bytes, and NaN means unknown."""

import math

from msgspec import Struct


class NodeSample(Struct, frozen=True, gc=False):
    node: str
    time: float  # the end of the sampling window, in seconds since the epoch
    cpu: float
    memory: float
    swap: float = math.nan
    window: float = 0.0  # the duration, in seconds, over which CPU usage was averaged


class PodSample(Struct, frozen=True, gc=False):
    namespace: str
    name: str
    time: float
    cpu: float
    memory: float

    @property
    def is_valid(self) -> bool:
        return 0 <= self.cpu < math.inf and 0 <= self.memory < math.inf
