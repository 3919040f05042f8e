"""The contents of a ClusterCache, in a form that is independent of the order of its events.

History is omitted: usage samples, usage profiles, failures and placement times.
"""

from collections import Counter

import msgspec
import numpy as np

from extender.model.selectors import parse_selector

_SELECTORS = [parse_selector(text) for text in ("app=a", "app!=b", "app")]
_FAR_FUTURE = 4e9  # every usage sample has expired by then, so predicted load equals requests


def normalize_state(cache):
    """Return the state of `cache` as plain JSON values."""
    nodes = cache.nodes
    requested = cache.load.predict(_FAR_FUTURE).predicted

    def count_by_node_name(pod_counts):
        counts = Counter()
        for index in np.flatnonzero(array := pod_counts.to_array(nodes.size)):
            counts[nodes.get_name(index) if nodes.present[index] else "absent"] += int(array[index])
        assert counts.total() == pod_counts.total
        return counts

    def sort_signatures(counts):
        return sorted([_encode_json(signature), count] for signature, count in counts.items())

    pods = [info.pod for info in cache.pods.by_uid.values()]
    state = {
        "resources": sorted(nodes.allocatable),
        "nodes": {
            name: {
                "node": _encode_json(nodes.by_index[index]),
                "path": nodes.topology.get_path(index),
                "capacity": nodes.capacity[:, index].tolist(),
                "free": {resource: int(nodes.get_free(resource)[index]) for resource in nodes.allocatable},
                "load": requested[:, index].round(3).tolist(),
                "pods": cache.count_pods_on(name),
                "pod_uids": sorted(info.pod.uid for info in cache.pods.get_on_node(index)),
            }
            for name, index in nodes.indexes.items()
        },
        "pods": {pod.uid: _encode_json(pod) for pod in pods},
        "names": {pod.uid: cache.pods.find(pod.namespace, pod.name).pod.uid for pod in pods},
        "owners": cache.owners.sizes,
        "groups": {
            _encode_json(key): [
                sorted(group.members),
                group.owners,
                count_by_node_name(group.placed),
                sort_signatures(group.placed_signatures),
                sort_signatures(group.pending_signatures),
            ]
            for key, group in cache.groups.by_key.items()
        },
        "replicas": {
            _encode_json(owner): count_by_node_name(replicas.counts)
            for workload in {pod.owner.workload for pod in pods if pod.owner}
            for owner, replicas in cache.pod_index.get_revisions(workload).items()
        },
        "matches": {
            namespace: [
                count_by_node_name(cache.pod_index.count_matching(namespace, selector))
                for selector in _SELECTORS
            ]
            for namespace in ("*", *cache.pods.by_namespace)
        },
        "terms": {
            pod.uid: {
                _encode_json(term): count_by_node_name(counts)
                for term, counts in cache.pod_index.find_terms_selecting(pod)
            }
            for pod in pods
        },
    }
    return msgspec.json.decode(msgspec.json.encode(state))


def _encode_json(value):
    return msgspec.json.encode(value, order="sorted").decode()
