"""Indexed GPU gangs on an in-memory cluster, and kube-scheduler's part in their preemption."""

from extender.scheduler.gang.victims import Victims
from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.objects import build_pod, build_racks

INDEX_LABEL = "batch.kubernetes.io/job-completion-index"
_UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


def create_gpu_cluster(node_counts, settings=None):
    cluster = InMemoryCluster(build_racks(node_counts, cpu=64, memory="512Gi", gpus=8), settings)
    cluster.scheduler.on_started_leading(cluster.now)
    return cluster


def build_member(job, index, placement, gpus=8, **options):
    labels = {INDEX_LABEL: str(index)}
    return build_pod(
        f"{job}-{index}", 1, gpus=gpus, owner=("Job", job), placement=placement, labels=labels, **options
    )


def create_gang(cluster, job, size, placement=None, **options):
    cluster.cache.put_owner(job, size)
    placement = placement or {"within": "rack"}
    return [cluster.create_pod(build_member(job, index, placement, **options)) for index in range(size)]


def bind_job_pod(cluster, name, node_name, gpus=8, **options):
    return cluster.create_pod(
        build_pod(name, 1, gpus=gpus, owner=("Job", name), nodeName=node_name, **options)
    )


def mark_unschedulable(cluster, names):
    for name in names:
        cluster.update_pod(name, conditions=[_UNSCHEDULABLE])
    cluster.advance_time()


def get_rack(node_name):
    return node_name.rpartition("-")[0]


def find_preemption_candidates(cluster, name):
    """Return each node whose whole-node pod has a lower priority than the pod `name`."""
    priority = cluster.pods[name]["spec"].get("priority", 0)
    return {
        pod["spec"]["nodeName"]: Victims([pod["metadata"]["uid"]])
        for pod in cluster.pods.values()
        if pod["spec"].get("nodeName") and pod["spec"].get("priority", 0) < priority
    }


def preempt_for_gang(cluster, names):
    """Make one attempt for each member, then delete the victims. Return the victims' names."""
    uids = set()
    for name in names:
        for victims in cluster.preempt(name, find_preemption_candidates(cluster, name)).values():
            uids.update(victims.uids)
    victim_names = {name for name, pod in cluster.pods.items() if pod["metadata"]["uid"] in uids}
    for name in victim_names:
        cluster.delete_pod(name)
    return victim_names
