"""Loading of a snapshot, which is saved `kubectl get` output, into a ClusterCache."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from extender.cache.cluster_cache import ClusterCache
from extender.files.objects import convert_object, describe_object, read_objects
from extender.files.text import prefix_errors
from extender.kube.watched_kinds import build_all_handlers
from extender.model.quantities import GIB
from extender.model.usage_samples import NodeSample, PodSample
from extender.usage_sources.metrics_server import NodeMetrics, PodMetrics
from extender.util.errors import InputError

MAX_SNAPSHOT_BYTES = 2 * GIB
SAVE_COMMAND = (
    "kubectl get nodes,pods,services,jobs,replicasets,replicationcontrollers,statefulsets,"
    "nodes.metrics.k8s.io,pods.metrics.k8s.io -A -o json"
)


def load_snapshot(cache: ClusterCache, paths: Sequence[Path]) -> float:
    """Return the time of the snapshot: its latest node sample, else its latest pod binding or start."""
    handlers = {handler.kind: handler for handler in build_all_handlers(cache)}
    records: dict[str, list[tuple[str, Any]]] = {kind: [] for kind in handlers}
    node_samples: list[NodeSample] = []
    pod_samples: list[PodSample] = []
    for path in paths:
        with prefix_errors(path):
            for kind, json_object in read_objects(path, MAX_SNAPSHOT_BYTES):
                with prefix_errors(describe_object(kind, json_object)):
                    if kind in handlers:
                        api_object = convert_object(json_object, handlers[kind].api_type)
                        if not api_object.metadata.name:
                            raise InputError("metadata.name is missing; add it")
                        records[kind].append(handlers[kind].convert(api_object))
                    elif kind == "NodeMetrics":
                        node_samples.append(convert_object(json_object, NodeMetrics).to_sample())
                    elif kind == "PodMetrics":
                        pod_samples.append(convert_object(json_object, PodMetrics).to_sample())
    if not records["Node"]:
        raise InputError(f"the snapshot holds no Node; save one with `{SAVE_COMMAND}`")
    timestamps = [sample.time for sample in node_samples] or [
        max(pod.bound_at, pod.started_at) for _, pod in records["Pod"]
    ]
    now = max([*timestamps, 1.0])
    for kind, handler in handlers.items():
        for key, record in records[kind]:
            handler.put(key, record, now)
        if records[kind]:  # otherwise the kind may not have been saved
            handler.on_listed()
    cache.record_node_samples(node_samples, now)
    cache.record_pod_samples(pod_samples, now)
    return now
