"""A continuous workload of plain, gang and delayed pods, and the invariants that must hold after any fault.

Every schedulable pod is bound, no required rule is violated, and the cache equals a fresh list.
"""

import itertools
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import datetime

import httpx

from tests.support.api import ApiError
from tests.support.fault_injection_cluster import FULL_NODE
from tests.support.objects import build_job, build_node, build_pod, build_priority_class

_GROUP_SIZE = 3
_SEGMENT_SIZE = 2
_SEGMENTED_GROUP_SIZE = 4
_SEGMENTED_PLACEMENT = {
    "within": "zone",
    "group-by": "gang",
    "group-size": _SEGMENTED_GROUP_SIZE,
    "index-label": "rank",
    "segment-size": _SEGMENT_SIZE,
    "segment-within": "host",
}
_POOL_NODES = ("b-r1-0", "b-r1-1")
_POOL_LABELS = {"pool": "large"}
_POOL_POD_CPU = 33  # one such pod fits on a node
_BATCH_INTERVAL_SECONDS = 0.15
_MAX_BATCHES = 4
_MAX_SOAK_BATCHES = 60
_batch_numbers = itertools.count()


def build_delayed_pod(name, delay="1100ms"):
    """Return a pod that only Stowage can requeue: kube-scheduler sees no event when `delay` expires."""
    return _build_small_pod(name, "delayed", {"prefer": FULL_NODE, "widen-after": delay})


def _build_small_pod(name, role, placement=None, labels=None, **options):
    labels = {"role": role, **(labels or {})}
    return build_pod(name, "100m", "1Mi", labels=labels, placement=placement, **options)


def _build_segmented_gang(name):
    """Return the members in descending rank order."""
    return [
        _build_small_pod(
            f"{name}-{rank}",
            "segmented",
            _SEGMENTED_PLACEMENT,
            {"gang": name, "rank": str(rank)},
            priorityClassName="medium",
        )
        for rank in reversed(range(_SEGMENTED_GROUP_SIZE))
    ]


def _create_waiting_gang(cluster):
    """Create a gang that needs both nodes of a pool, and return the pod that occupies one of them.

    The gang's priority is the higher, but it does not preempt. It reserves the free node against the pod with
    the role `unschedulable`, which must therefore never be bound.
    """
    for node_name in _POOL_NODES:
        cluster.api.patch(build_node(node_name), {"metadata": {"labels": _POOL_LABELS}})
    blocker = cluster.api.create(
        build_pod("blocker", _POOL_POD_CPU, labels={"role": "blocker"}, nodeName=_POOL_NODES[0])
    )
    options = {"nodeSelector": _POOL_LABELS, "labels": {"role": "waiting"}}
    placement = {"within": "rack", "group-by": "role", "group-size": len(_POOL_NODES)}
    cluster.api.create_many(
        build_pod(
            f"waiting-{index}",
            _POOL_POD_CPU,
            placement=placement,
            priorityClassName="non-preempting",
            **options,
        )
        for index in range(len(_POOL_NODES))
    )
    cluster.wait_until(lambda: cluster.get_metric("stowage_holds"), "the waiting gang's reservation")
    options["labels"] = {"role": "unschedulable"}
    cluster.api.create(build_pod("lower-priority", _POOL_POD_CPU, **options))
    return blocker


def check_fault_recovery(cluster, *faults):
    """Run the workload while `faults` are active, then assert the invariants.

    The workload stops before the faults end, so that no later pod's event can mask a lost requeue.
    """
    cluster.delete_workloads()
    log_offset = len(cluster.stowage.read_log())
    cluster.ensure_object(build_priority_class("medium", 500))
    cluster.ensure_object(build_priority_class("non-preempting", 1000) | {"preemptionPolicy": "Never"})
    blocker = _create_waiting_gang(cluster)
    workload = _Workload(cluster)
    batch_count = 15 if cluster.is_soak else 1
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(workload.create_batches)
        try:
            workload.wait_for_batches(batch_count, future)
            with ExitStack() as stack:
                for fault in faults:
                    stack.enter_context(fault(cluster))
                workload.wait_for_batches(batch_count + 1, future)
                workload.stopped.set()
                future.result()
        finally:
            workload.stopped.set()
    cluster.api.delete(blocker)
    _check_schedulable_pods_are_bound(cluster)
    _check_required_rules(cluster)
    cluster.assert_state_matches_fresh_list()
    cluster.wait_until(lambda: cluster.get_metric("stowage_holds") == 0, "every reservation to be released")
    log = cluster.stowage.read_log()[log_offset:]
    assert "Traceback" not in log or "injected" in log


class _Workload:
    def __init__(self, cluster):
        self._cluster = cluster
        self._batch_count = 0
        self._batches_requested = threading.Event()
        self.stopped = threading.Event()

    def wait_for_batches(self, count, future):
        target_count = self._batch_count + count
        self._batches_requested.set()
        self._cluster.wait_until(
            lambda: self._batch_count >= target_count or future.done(), f"{count} more batches of pods"
        )
        self._batches_requested.clear()

    def create_batches(self):
        """Unrequested batches are capped, so that the nodes don't fill while a fault is slow to start."""
        max_batches = _MAX_SOAK_BATCHES if self._cluster.is_soak else _MAX_BATCHES
        while not self.stopped.wait(_BATCH_INTERVAL_SECONDS):
            if self._batches_requested.is_set() or self._batch_count < max_batches:
                self._create_batch(next(_batch_numbers))
                self._batch_count += 1

    def _create_batch(self, number):
        job = self._create_object(build_job(f"job-{number}", _GROUP_SIZE))
        members = [
            _build_small_pod(f"job-{number}-{index}", "member", {"within": "rack"}, owner=job)
            for index in range(_GROUP_SIZE)
        ]
        for pod in (
            members[0],
            _build_small_pod(f"plain-{number}", "plain"),
            members[1],
            _build_small_pod(f"excluding-{number}", "excluding", {"exclude": "zone=a"}),
            members[2],
            _build_small_pod(f"restricted-{number}", "restricted", {"prefer": "b-r2-0", "within": "rack"}),
            _build_small_pod(
                f"unschedulable-{number}", "unschedulable", {"prefer": FULL_NODE, "within": "host"}
            ),
            *_build_segmented_gang(f"segmented-{number}"),
            build_delayed_pod(f"delayed-{number}"),
        ):
            self._create_object(pod)
        with suppress(ApiError, httpx.TransportError):
            self._cluster.api.delete_all(
                "v1", "Pod", "default", labelSelector="role=plain", fieldSelector="spec.nodeName!="
            )

    def _create_object(self, manifest):
        def try_create():
            with suppress(ApiError, httpx.TransportError):
                self._cluster.ensure_object(manifest)
                return self._cluster.api.get(manifest)

        return self._cluster.wait_until(
            try_create, f"the API server to create {manifest['metadata']['name']}"
        )


def _check_schedulable_pods_are_bound(cluster):
    def list_pending_pods():
        pods = cluster.api.list(
            "v1", "Pod", labelSelector="role!=unschedulable", fieldSelector="spec.nodeName="
        )
        return {pod["metadata"]["name"]: pod["status"].get("conditions") for pod in pods}

    with suppress(TimeoutError):
        cluster.wait_until(lambda: not list_pending_pods(), "every pod to be bound")
    assert not list_pending_pods()


def _check_required_rules(cluster):
    """Node names have the form ZONE-RACK-INDEX."""
    node_names = {node["metadata"]["name"] for node in cluster.api.list("v1", "Node")}
    racks_by_job, zones_by_gang, nodes_by_segment = defaultdict(set), defaultdict(set), defaultdict(set)
    for pod in cluster.api.list("v1", "Pod"):
        metadata, node_name = pod["metadata"], pod["spec"].get("nodeName", "")
        match metadata["labels"]["role"]:
            case "member" if node_name in node_names:
                racks_by_job[metadata["ownerReferences"][0]["name"]].add(node_name.rpartition("-")[0])
            case "segmented" if node_name in node_names:
                gang_name, rank = metadata["labels"]["gang"], int(metadata["labels"]["rank"])
                zones_by_gang[gang_name].add(node_name.partition("-")[0])
                nodes_by_segment[gang_name, rank // _SEGMENT_SIZE].add(node_name)
            case "excluding":
                assert not node_name.startswith("a-")
            case "restricted":
                assert node_name.startswith("b-r2-")
            case "unschedulable":
                assert not node_name
            case "delayed":
                (bound_at,) = (
                    datetime.fromisoformat(condition["lastTransitionTime"])
                    for condition in pod["status"]["conditions"]
                    if condition["type"] == "PodScheduled"
                )
                assert bound_at > datetime.fromisoformat(metadata["creationTimestamp"])
    assert {len(racks) for racks in racks_by_job.values()} == {1}
    assert {len(zones) for zones in zones_by_gang.values()} == {1}
    assert {len(nodes) for nodes in nodes_by_segment.values()} == {1}
