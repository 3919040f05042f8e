"""The demo's nodes and their background load."""

import math
import random
from dataclasses import dataclass

from extender.model.api_types import Metadata, NodeObject, NodeSpec, NodeStatus
from extender.model.node import Node, parse_node
from extender.model.quantities import GIB

ZONES = ("west-a", "west-b", "west-c")
GPU = "nvidia.com/gpu"
MAX_NODE_CORES = 32

# Name, cores, memory in GiB, GPUs and CPU speed in MHz.
_INSTANCE_TYPES = (
    ("std", 8, 32, 0, 2400),
    ("cpu", 16, 32, 0, 3500),
    ("mem", 8, 64, 0, 2400),
    ("gpu", MAX_NODE_CORES, 128, 4, 2900),
)
_MAX_RACK_UTILIZATION = 0.45
_OVERLOAD_PROBABILITY = 0.04  # per node, in a rack at _MAX_RACK_UTILIZATION
_OSCILLATION_SECONDS_PER_RADIAN = 25


@dataclass(frozen=True)
class DemoNode:
    node: Node
    rack: str
    cpu_utilization: float
    memory_utilization: float
    phase: float  # of the CPU load's oscillation, in radians

    def compute_background_usage(self, now: float) -> tuple[float, float]:
        """Return cores and bytes. The usage is deliberately independent of the pods' requests."""
        oscillation = 1 + 0.08 * math.sin(now / _OSCILLATION_SECONDS_PER_RADIAN + self.phase)
        allocatable = self.node.allocatable
        return (
            allocatable["cpu"] / 1000 * self.cpu_utilization * oscillation,
            allocatable["memory"] * self.memory_utilization,
        )


class NodePool:
    """One node is cordoned, one never reports usage, and a few are overloaded despite low requests."""

    def __init__(self, node_count: int, rng: random.Random) -> None:
        self.rack_size = (
            2 if node_count <= 18 else 4 if node_count <= 150 else 18 if node_count <= 1500 else 33
        )
        self._rack_count = math.ceil(node_count / self.rack_size)
        self._node_count = node_count
        rack_utilizations = [rng.uniform(0.08, _MAX_RACK_UTILIZATION) for _ in range(self._rack_count)]
        self.nodes: list[DemoNode] = []
        for index in range(node_count):
            mean = rack_utilizations[index // self.rack_size]
            is_overloaded = index == 2 or rng.random() < _OVERLOAD_PROBABILITY * mean / _MAX_RACK_UTILIZATION
            cpu_utilization = rng.uniform(0.87, 0.92) if is_overloaded else mean * rng.uniform(0.4, 1.5)
            memory_utilization = rng.uniform(0.1, 0.3) + mean
            phase = rng.random() * math.tau
            self.nodes.append(self._build_node(index, cpu_utilization, memory_utilization, phase))
        self.cordoned_node_name = self.nodes[-1].node.name
        self.unsampled_node_name = self.nodes[node_count // 2].node.name

    def _build_node(
        self, index: int, cpu_utilization: float, memory_utilization: float, phase: float
    ) -> DemoNode:
        instance_type, cores, memory_gib, gpu_count, speed_mhz = _INSTANCE_TYPES[index % len(_INSTANCE_TYPES)]
        rack_index = index // self.rack_size
        name = f"{instance_type}-{index + 1:0{len(str(self._node_count))}}"
        rack = f"r{rack_index + 1:0{len(str(self._rack_count))}}"
        labels = {
            "kubernetes.io/hostname": name,
            "topology.kubernetes.io/zone": ZONES[rack_index * len(ZONES) // self._rack_count],
            "topology.kubernetes.io/rack": rack,
            "node.kubernetes.io/instance-type": instance_type,
            "stowage.scheduler/cpu-speed-mhz": str(speed_mhz),
        }
        node_object = NodeObject(
            Metadata(name, labels=labels),
            NodeSpec(unschedulable=index == self._node_count - 1),
            NodeStatus(allocatable={"cpu": cores, "memory": memory_gib * GIB, "pods": 110, GPU: gpu_count}),
        )
        return DemoNode(parse_node(node_object), rack, cpu_utilization, memory_utilization, phase)
