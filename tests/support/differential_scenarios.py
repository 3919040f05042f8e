"""Seeded clusters and workloads for the comparison with the stock kube-scheduler."""

import random
from dataclasses import dataclass

from tests.support import objects
from tests.support.objects import HOSTNAME, ZONE

CUSTOM_CONTROLLER, BEHIND_SERVICE, JOB = "CloneSet", "bare pods behind a Service", "Job"
REPLICATED_KINDS = ("ReplicaSet", "StatefulSet", "ReplicationController", CUSTOM_CONTROLLER, BEHIND_SERVICE)
NODE_AFFINITY, POD_AFFINITY = "node affinity", "pod affinity"
ANTI_AFFINITY, SOFT_SPREAD = "pod anti-affinity", "ScheduleAnyway spread"
TERM_KINDS = (NODE_AFFINITY, POD_AFFINITY, ANTI_AFFINITY, SOFT_SPREAD)
DISK_LABEL = "example.com/disk"

_SOFT_TAINT = {"key": "DeletionCandidateOfClusterAutoscaler", "effect": "PreferNoSchedule"}
_NODE_CORES = ((16,), (32,), (8, 16), (8, 16, 32), (16, 64))
_ZONE_LAYOUTS = ("even", "uneven", "none")
_GPU_NODE_CORES, _GPU_NODE_GPUS = 64, 8
_MIB_PER_CORE = 4096


@dataclass(frozen=True)
class NodeSpec:
    name: str
    cores: int
    zone: str | None
    gpus: int
    disk: str
    has_soft_taint: bool
    # Fractions of the node, for the pod that runs there before the first workload arrives.
    cpu_utilization: float
    memory_utilization: float
    requested_fraction: float

    @property
    def memory_mib(self):
        return self.cores * _MIB_PER_CORE

    def get_label(self, key):
        return {HOSTNAME: self.name, ZONE: self.zone, DISK_LABEL: self.disk}[key]

    def build_manifest(self):
        return objects.build_node(
            self.name,
            self.cores,
            f"{self.memory_mib}Mi",
            zone=self.zone,
            gpus=self.gpus,
            labels={DISK_LABEL: self.disk},
            taints=[_SOFT_TAINT] if self.has_soft_taint else [],
        )


@dataclass(frozen=True)
class SoftTerm:
    kind: str
    key: str  # a node label
    value: str  # the label's value for node affinity, otherwise the name of the selected workload
    weight: int

    def build_pod_spec(self):
        if self.kind == SOFT_SPREAD:
            return {"topologySpreadConstraints": [objects.build_soft_spread_constraint(self.value, self.key)]}
        if self.kind == NODE_AFFINITY:
            affinity = objects.build_preferred_node_affinity(self.key, self.value, weight=self.weight)
        else:
            field = "podAffinity" if self.kind == POD_AFFINITY else "podAntiAffinity"
            affinity = objects.build_preferred_pod_affinity(
                self.value, self.key, kind=field, weight=self.weight
            )
        return {"affinity": affinity}


@dataclass(frozen=True)
class WorkloadSpec:
    name: str
    kind: str
    pod_count: int
    resources: dict  # keyword arguments of `build_pod_template`
    term: SoftTerm | None = None

    def build_controller(self):
        """Return the object by which a scheduler finds the workload's other pods, or None."""
        if self.kind == CUSTOM_CONTROLLER:
            return None
        if self.kind == BEHIND_SERVICE:
            return objects.build_service(self.name)
        if self.kind == JOB:
            return objects.build_job(self.name, self.pod_count, **self.resources)
        if self.kind == "ReplicationController":
            return objects.build_replication_controller(self.name, self.pod_count, **self.resources)
        return objects.build_deployment(self.name, self.pod_count, kind=self.kind, **self.resources)

    def build_pods(self, controller, scheduler_name):
        """`controller` is the result of `build_controller` as the API server stored it."""
        if self.kind == CUSTOM_CONTROLLER:
            controller = objects.build_custom_owner("apps.kruise.io/v1alpha1", self.kind, self.name)
        return objects.build_pods(
            self.name,
            self.pod_count,
            owner=None if self.kind == BEHIND_SERVICE else controller,
            scheduler=scheduler_name,
            restartPolicy="Never" if self.kind == JOB else "Always",
            **self.resources,
            **(self.term.build_pod_spec() if self.term else {}),
        )


@dataclass(frozen=True)
class Scenario:
    seed: int
    nodes: list[NodeSpec]
    workloads: list[WorkloadSpec]  # in arrival order


def generate_scenario(seed):
    """Consecutive seeds cycle through the zone layouts, GPU nodes and soft taints, so a few cover all."""
    rng = random.Random(seed)
    nodes = _generate_nodes(rng, _ZONE_LAYOUTS[seed % 3], has_gpus=seed % 2 == 1, has_taints=seed % 4 >= 2)
    return Scenario(seed, nodes, _generate_workloads(rng, nodes) + _generate_late_jobs(rng, nodes))


def _generate_nodes(rng, zone_layout, has_gpus, has_taints):
    core_counts = rng.choice(_NODE_CORES)
    cpu_node_count = rng.randint(3, 12)
    node_count = cpu_node_count + has_gpus * rng.randint(1, 2)
    zone_names = "abc"[: rng.choice((2, 3, 3))]
    zones = {
        "even": [zone_names[index % len(zone_names)] for index in range(node_count)],
        "uneven": [*zone_names, *rng.choices(zone_names, (6, 2, 1)[: len(zone_names)], k=node_count)],
        "none": [None] * node_count,
    }[zone_layout]
    tainted_indexes = rng.sample(range(cpu_node_count), has_taints * max(cpu_node_count // 4, 1))
    ssd_indexes = rng.sample(range(cpu_node_count), max(cpu_node_count // 2, 2))
    nodes = []
    for index in range(node_count):
        is_gpu_node = index >= cpu_node_count
        utilization = rng.uniform(0.01, 0.05) if is_gpu_node else rng.uniform(0.05, 0.45)
        nodes.append(
            NodeSpec(
                name=f"node-{index:02}",
                cores=_GPU_NODE_CORES if is_gpu_node else rng.choice(core_counts),
                zone=zones[index],
                gpus=_GPU_NODE_GPUS * is_gpu_node,
                disk="ssd" if index in ssd_indexes else "hdd",
                has_soft_taint=index in tainted_indexes,
                cpu_utilization=utilization,
                memory_utilization=utilization * rng.uniform(0.6, 1.2),
                requested_fraction=utilization * rng.uniform(0.6, 1.4),
            )
        )
    return nodes


def _generate_workloads(rng, nodes):
    """Return a workload of every kind with no soft term, and one with each kind of term."""
    shapes = [(kind, None) for kind in (*REPLICATED_KINDS, JOB)]
    shapes += [(rng.choice(REPLICATED_KINDS), term_kind) for term_kind in TERM_KINDS]
    rng.shuffle(shapes)
    shapes.insert(0, ("ReplicaSet", None))  # so that pod affinity always has an earlier workload to select
    pod_counts = [
        rng.choice((2, 3, rng.randint(2, len(nodes)), rng.randint(len(nodes) + 1, 2 * len(nodes))))
        for _ in shapes
    ]
    cpu_node_cores = sum(node.cores for node in nodes if not node.gpus)
    mean_cores = rng.uniform(0.1, 0.4) * cpu_node_cores / sum(pod_counts)
    workloads = []
    for index, ((kind, term_kind), pod_count) in enumerate(zip(shapes, pod_counts, strict=True)):
        name = f"app-{index:02}"
        term = _generate_term(rng, term_kind, name, nodes, workloads) if term_kind else None
        workloads.append(WorkloadSpec(name, kind, pod_count, _generate_resources(rng, mean_cores), term))
    return workloads


def _generate_resources(rng, mean_cores):
    millicores = max(round(1000 * mean_cores * rng.uniform(0.3, 1.7)), 10)
    memory_mib = round(millicores / 1000 * _MIB_PER_CORE * rng.uniform(0.25, 1.5))
    requests = {"cpu": f"{millicores}m", "memory": f"{memory_mib}Mi"}
    limits = {"cpu": f"{2 * millicores}m", "memory": f"{2 * memory_mib}Mi"}
    return rng.choice(
        (
            requests | {"limits": requests},  # Guaranteed
            requests,  # Burstable
            requests | {"limits": limits},
            {"cpu": "10m", "memory": "32Mi", "limits": limits},
            {"cpu": None, "memory": None},  # BestEffort
        )
    )


def _generate_term(rng, kind, workload_name, nodes, earlier_workloads):
    key = rng.choice((HOSTNAME, ZONE)) if nodes[0].zone else HOSTNAME
    if kind == NODE_AFFINITY:
        key, value = (ZONE, rng.choice(nodes).zone) if key == ZONE else (DISK_LABEL, "ssd")
    else:
        value = rng.choice(earlier_workloads).name if kind == POD_AFFINITY else workload_name
    return SoftTerm(kind, key, value, rng.choice((1, 50, 100)))


def _generate_late_jobs(rng, nodes):
    """Return pods that fit only if the earlier ones left a large part of some node free."""
    cpu_nodes = [node for node in nodes if not node.gpus]
    max_cores = max(node.cores for node in cpu_nodes)
    large_node_count = sum(node.cores == max_cores for node in cpu_nodes)
    jobs = []
    if gpu_node_count := len(nodes) - len(cpu_nodes):
        gpus = rng.choice((2, 4, _GPU_NODE_GPUS))
        resources = _build_requests(rng.uniform(0.7, 0.9) * _GPU_NODE_CORES * gpus / _GPU_NODE_GPUS)
        pod_count = gpu_node_count * _GPU_NODE_GPUS // gpus
        jobs.append(WorkloadSpec("late-gpu", JOB, pod_count, resources | {"gpus": gpus}))
    resources = _build_requests(rng.uniform(0.35, 0.65) * max_cores)
    return [*jobs, WorkloadSpec("late-large", JOB, rng.randint(1, large_node_count), resources)]


def _build_requests(cores):
    return {"cpu": f"{round(1000 * cores)}m", "memory": f"{round(cores * _MIB_PER_CORE / 2)}Mi"}
