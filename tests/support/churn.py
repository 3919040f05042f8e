"""Endless pod creation and deletion, with names, labels, owners, namespaces and nodes that never repeat."""

import gc
import itertools
import sys
from collections import deque

from msgspec.structs import replace

from extender.model.usage_samples import PodSample
from tests.support.in_memory_cluster import InMemoryCluster, convert_pod
from tests.support.objects import build_node, build_pod, build_preferred_pod_affinity

_NODE_COUNT = 24
_JOB_SIZE = 4
_MAX_ACTIVE_JOBS = 20
_FOREIGN_PODS_PER_JOB = 12  # pods that another scheduler binds


class ChurnGenerator:
    def __init__(self):
        self.cluster = InMemoryCluster()
        self.deleted_pod_count = self.scheduled_pod_count = 0
        self._sequence = itertools.count()
        self._node_names, self._jobs = deque(), deque()
        for _ in range(_NODE_COUNT):
            self._add_node()

    def churn_pods(self, pod_count):
        """Create and delete pods until at least `pod_count` more have been deleted."""
        target_count = self.deleted_pod_count + pod_count
        while self.deleted_pod_count < target_count:
            self._start_job(number := next(self._sequence))
            if len(self._jobs) > _MAX_ACTIVE_JOBS:
                self._delete_job(*self._jobs.popleft())
            if number % 50 == 0:
                self.cluster.cache.remove_node(self._node_names.popleft())
                self._add_node()
            self._churn_foreign_pods(number)
            self.cluster.advance_time(20)
            self.cluster.drain_writes()

    def _add_node(self):
        number = next(self._sequence)
        node = build_node(f"node-{number}", zone="a", rack=f"r{number // 200}")
        node["status"]["allocatable"][f"example.com/device-{number}"] = "1"
        self.cluster.put_node(node)
        self._node_names.append(f"node-{number}")

    def _start_job(self, number):
        cluster, job = self.cluster, f"job-{number}"
        variants = [
            {},
            {"placement": {"within": "rack"}},
            {"placement": {"near": f"app=job-{number - 1}"}},
            {"placement": {"prefer": f"absent-{number}", "within": "host"}},
            {"placement": {"prefer": f"{self._node_names[0]}*2, absent-{number}", "widen-after": "1m"}},
            {"placement": {f"typo-{number}": "1"}},
            {"affinity": build_preferred_pod_affinity(job, kind="podAntiAffinity", namespaceSelector={})},
            {"nodeName": f"absent-{number}", "scheduler": f"other-{number}", "placement": {"pack": "rack"}},
        ]
        options = variants[number % len(variants)] | {
            "namespace": f"team-{number // 7}",
            "owner": ("Job", job),
        }
        cluster.cache.put_owner(job, _JOB_SIZE)
        names = [f"{job}-{index}" for index in range(_JOB_SIZE)]
        for name in names:
            cluster.create_pod(
                build_pod(name, "100m", f"{number + 1}Ki", labels={"app": job, name: name}, **options)
            )
        for name in names if "nodeName" not in options else ():
            if number % 11 == 0:
                cluster.filter_nodes(name)  # assumed but never bound
            elif node_name := cluster.schedule_pod(name):
                self.scheduled_pod_count += 1
                cluster.record_node_usage(node_name, 1)
                cluster.record_pod_usage(name, 0.05)
        self._jobs.append((job, names))

    def _churn_foreign_pods(self, number):
        cache, now, owner = self.cluster.cache, self.cluster.now, ("ReplicaSet", f"web-{number}")
        namespace = f"shop-{number // 7}"
        options = {"namespace": namespace, "owner": owner, "scheduler": "other", "labels": {"app": owner[1]}}
        template = convert_pod(build_pod("", "10m", **options))
        names = [f"web-{number}-{index}" for index in range(_FOREIGN_PODS_PER_JOB)]
        for name, node_name in zip(names, self._node_names, strict=False):
            cache.put_pod(
                replace(template, uid=name, name=name, node=node_name, pending=None, bound_at=now), now
            )
        cache.record_pod_samples([PodSample(namespace, names[0], now, 0.01, 1)], now)
        for name in names:
            cache.remove_pod(name, now)
        self.deleted_pod_count += len(names)

    def _delete_job(self, job, names):
        for name, phase in zip(names, ("Succeeded", "Failed", "Running", "Pending"), strict=True):
            if "nodeName" in self.cluster.pods[name]["spec"]:
                self.cluster.update_pod(name, phase=phase)
            self.cluster.delete_pod(name)
        self.cluster.cache.remove_owner(job)
        self.deleted_pod_count += len(names)


def count_allocated_blocks():
    """Unlike resident memory, this count reveals a leak of one small object per pod within a short run."""
    gc.collect()
    return sys.getallocatedblocks()
