"""The demo's pods: the initial ones, and an endless sequence of arrivals."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from msgspec.structs import replace

from extender.demo.nodes import MAX_NODE_CORES, NodePool
from extender.model.api_types import Container, Metadata, OwnerReference, PodObject, PodSpec, Resources
from extender.model.placement_spec import ANNOTATION_PREFIX

_INITIAL_POD_CREATION_TIME = datetime(2020, 1, 1, tzinfo=UTC)
_NAME_SUFFIX_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"


class WorkloadGenerator:
    def __init__(self, pool: NodePool, rng: random.Random) -> None:
        self._pool = pool
        self._rng = rng
        self._uid_counter = itertools.count(1)

    def generate_initial_pods(self) -> Iterator[PodObject]:
        """Yield running pods, so that requests vary between nodes and the `near` selector has a match."""
        demo_nodes = self._pool.nodes
        for demo_node in demo_nodes:
            node = demo_node.node
            is_unsampled = node.name == self._pool.unsampled_node_name
            requested_fraction = 0.5 if is_unsampled else self._rng.choice((0.125, 0.25, 0.375))
            cores = node.allocatable["cpu"] / 1000 * requested_fraction
            yield _bind_initial_pod(self.build_pod("legacy", "service", cores, cores * 2), node.name)
        yield _bind_initial_pod(self.build_pod("shop", "cache", 0.25, 1), demo_nodes[1].node.name)

    def build_unschedulable_pod(self) -> PodObject:
        """Return the first pod of a gang that fits in no rack, so that one pod is always waiting."""
        group_size = self._pool.rack_size * MAX_NODE_CORES // 4
        placement = {"within": "rack", "group-size": group_size}
        return self.build_pod("research", "big-model", 4, 8, "Job", placement)

    def generate_arrivals(self) -> Iterator[list[PodObject]]:
        """Yield lists of pods that are created together, forever."""
        group_size = min(self._pool.rack_size + 1, 8)
        for job_number in itertools.count(1):
            job_rack, scan_rack = (demo_node.rack for demo_node in self._rng.sample(self._pool.nodes, 2))
            job_placement = {"pack": "rack", "prefer": f"rack={job_rack}", "group-size": group_size}
            checkout_placement = {"near": "app=cache", "near-level": "rack"}
            backup_placement = {"prefer": self._pool.cordoned_node_name, "widen-after": "10s"}
            yield [self.build_pod("shop", "web", 1, 1, "ReplicaSet")]
            yield [
                self.build_pod("research", f"train-{job_number}", 1, 2, "Job", job_placement)
                for _ in range(group_size)
            ]
            yield [self.build_pod("default", "report", 2, 4)]
            yield [self.build_pod("shop", "checkout", 0.5, 1, "ReplicaSet", checkout_placement)]
            yield [self.build_pod("shop", "web", 1, 1, "ReplicaSet")]
            yield [self.build_pod("data", "scan", 1.5, 3, placement={"prefer": f"rack={scan_rack}"})]
            yield [self.build_pod("default", "build", 2, 2)]
            yield [self.build_pod("data", "backup", 0.5, 1, placement=backup_placement)]

    def build_pod(
        self,
        namespace: str,
        app: str,
        cores: float,
        memory_gib: float,
        owner_kind: str = "",
        placement: Mapping[str, object] = frozendict(),
    ) -> PodObject:
        """`placement` maps annotation keys, without their prefix, to values."""
        metadata = Metadata(
            name=f"{app}-{''.join(self._rng.choices(_NAME_SUFFIX_ALPHABET, k=5))}",
            namespace=namespace,
            uid=f"demo-{next(self._uid_counter)}",
            labels={"app": app},
            annotations={ANNOTATION_PREFIX + key: str(value) for key, value in placement.items()},
            owner_references=(OwnerReference(owner_kind, app, app, controller=True),) if owner_kind else None,
            creation_timestamp=datetime.now(UTC),
        )
        resources = Resources({"cpu": cores, "memory": f"{math.ceil(memory_gib * 1024)}Mi"})
        return PodObject(metadata, PodSpec((Container("main", resources),), scheduler_name="stowage"))


def bind_pod(pod: PodObject, node_name: str) -> PodObject:
    return replace(pod, spec=replace(pod.spec, node_name=node_name))


def _bind_initial_pod(pod: PodObject, node_name: str) -> PodObject:
    metadata = replace(pod.metadata, creation_timestamp=_INITIAL_POD_CREATION_TIME)
    return bind_pod(replace(pod, metadata=metadata), node_name)
