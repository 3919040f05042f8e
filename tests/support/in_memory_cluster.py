"""The real cache and scheduler, driven by a virtual clock instead of Kubernetes."""

import copy
import itertools

import msgspec
import numpy as np

from extender.cache.cluster_cache import ClusterCache
from extender.cache.view import ClusterView
from extender.model.api_types import NodeObject, PodObject
from extender.model.node import RESOURCES, parse_node
from extender.model.pod import parse_pod
from extender.model.quantities import GIB
from extender.model.settings import parse_settings
from extender.model.usage_samples import NodeSample, PodSample
from extender.scheduler.framework.node_fit import estimate_feasible_nodes
from extender.scheduler.scheduler import Scheduler
from extender.topology.slurm import parse_slurm
from tests.support.objects import format_timestamp

START_TIME = 1_800_000_000.0


def convert_pod(manifest):
    return parse_pod(msgspec.convert(manifest, PodObject))


def convert_node(manifest):
    return parse_node(msgspec.convert(manifest, NodeObject))


class InMemoryCluster:
    """Methods identify a pod by name. `pods` maps names to manifests, as the API server stores them."""

    def __init__(self, nodes=(), settings=None, slurm=None):
        self.cache = ClusterCache(parse_settings(settings), slurm and parse_slurm(slurm))
        self.scheduler = Scheduler(self.cache)
        self.now = START_TIME
        self.pods = {}
        self._sequence = itertools.count(1)
        for node in nodes:
            self.put_node(node)

    def advance_time(self, seconds=0):
        """Advance the clock, run the scheduler's periodic work, and recheck the unschedulable pods."""
        self.now += seconds
        self.scheduler.tick(self.now)
        while self.scheduler.queue.recheck_next(self.now):
            pass

    def put_node(self, manifest):
        self.cache.put_node(convert_node(manifest))

    def create_pod(self, manifest):
        """Store a copy of `manifest` with a new UID, and return the pod's name."""
        manifest = copy.deepcopy(manifest)
        metadata = manifest["metadata"]
        metadata |= {"uid": f"uid-{next(self._sequence)}", "creationTimestamp": format_timestamp(self.now)}
        self.pods[metadata["name"]] = manifest
        return self.update_pod(metadata["name"])

    def update_pod(self, name, **status):
        """Merge `status` into the stored manifest, deliver the watch event, and return `name`."""
        manifest = self.pods[name]
        manifest.setdefault("status", {}).update(status)
        manifest["metadata"]["resourceVersion"] = str(next(self._sequence))
        self.cache.put_pod(convert_pod(manifest), self.now)
        return name

    def bind_pod(self, name, node_name):
        self.pods[name]["spec"]["nodeName"] = node_name
        condition = {
            "type": "PodScheduled",
            "status": "True",
            "lastTransitionTime": format_timestamp(self.now),
        }
        self.update_pod(name, conditions=[condition])

    def delete_pod(self, name):
        self.cache.remove_pod(self.pods.pop(name)["metadata"]["uid"], self.now)

    def filter_nodes(self, name, candidates=None):
        """Make one filter call. `candidates` defaults to the nodes that pass kube-scheduler's own filters."""
        pod = convert_pod(self.pods[name])
        if candidates is None:
            self.cache.assumed.register_pod(pod, self.now)
            feasible_mask = estimate_feasible_nodes(ClusterView(self.cache, self.now), pod)
            candidates = [self.cache.nodes.get_name(index) for index in np.flatnonzero(feasible_mask)]
        return self.scheduler.schedule(pod, candidates, self.now)

    def preempt(self, name, candidates):
        """Make the calls of an attempt that ends in preemption. Return the accepted victims by node name."""
        if estimate_feasible_nodes(ClusterView(self.cache, self.now), convert_pod(self.pods[name])).any():
            assert not self.filter_nodes(name).node_names
        return self.scheduler.filter_preemption_candidates(convert_pod(self.pods[name]), candidates, self.now)

    def schedule_pod(self, manifest_or_name):
        """Create a pod, or retry an existing one, and bind it. Return the node name, or None if rejected."""
        name = manifest_or_name if isinstance(manifest_or_name, str) else self.create_pod(manifest_or_name)
        node_names = self.filter_nodes(name).node_names
        if not node_names:
            return None
        self.bind_pod(name, node_names[0])
        return node_names[0]

    def record_node_usage(self, node_name, cpu, memory=1.0, swap=np.nan, age=0):
        """`cpu` is in cores, `memory` and `swap` in GiB, and `age` in seconds."""
        sample = NodeSample(node_name, self.now - age, cpu, memory * GIB, swap * GIB)
        self.cache.record_node_samples([sample], self.now)

    def record_pod_usage(self, name, cpu, memory=0.25):
        """`cpu` is in cores and `memory` in GiB."""
        sample = PodSample(self.pods[name]["metadata"]["namespace"], name, self.now, cpu, memory * GIB)
        self.cache.record_pod_samples([sample], self.now)

    def get_predicted_usage(self, node_name, resource="cpu"):
        self.cache.expire(self.now)
        predicted = self.cache.load.predict(self.now).predicted
        return predicted[RESOURCES.index(resource), self.cache.nodes.indexes[node_name]]

    def drain_writes(self):
        """Remove and return the scheduler's pending API writes."""
        writes = list(self.scheduler.pending_writes)
        self.scheduler.pending_writes.clear()
        return writes
