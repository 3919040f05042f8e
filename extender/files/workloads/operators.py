"""Operators whose pods get an owner or labels that the manifest's structure does not reveal."""

from collections.abc import Iterator

from msgspec import field
from msgspec.structs import replace

from extender.files.objects import JsonObject, convert_object, get_api_group, get_text
from extender.files.rank_request import DRY_RUN_UID
from extender.files.text import prefix_errors
from extender.files.workloads.controllers import (
    Controller,
    PodTemplate,
    build_dry_run_id,
    build_job,
    build_replica_set,
    build_stateful_set,
)
from extender.model.api_types import ApiObject, Int32, Metadata, Name, OwnerObject, OwnerSpec, PodObject
from extender.model.owner import Parent, get_desired_size


class _Object[Spec](ApiObject, frozen=True):
    spec: Spec
    metadata: Metadata = Metadata()


def find_operator_templates(kind: str, workload: JsonObject) -> Iterator[PodTemplate] | None:
    """Return None if `workload` belongs to none of these operators."""
    if kind == "LeaderWorkerSet":
        return _list_leader_worker_templates(convert_object(workload, _Object[_LeaderWorkerSetSpec]))
    if kind == "JobSet":
        return _list_job_set_templates(convert_object(workload, _Object[_JobSetSpec]))
    if kind == "RayCluster":
        cluster = convert_object(workload, _Object[_RayClusterSpec])
        return _list_ray_cluster_templates(cluster.spec, cluster.metadata.name, cluster.metadata.uid)
    if kind in ("RayJob", "RayService"):
        return _list_ray_parent_templates(kind, convert_object(workload, _Object[_RayParentSpec]))
    if kind in ("Service", "Configuration") and get_api_group(workload) == "serving.knative.dev":
        return _list_knative_templates(kind, convert_object(workload, _Object[_KnativeSpec]))
    spec = workload.get("spec")
    if kind.endswith("Job") and isinstance(spec, dict):
        for key in spec:
            if isinstance(key, str) and key.endswith("ReplicaSpecs"):
                return _list_kubeflow_templates(kind, workload, key)
    return None


class _LeaderWorkerTemplate(ApiObject, frozen=True):
    worker_template: PodObject
    leader_template: PodObject | None = None
    size: Int32 = 1


class _LeaderWorkerSetSpec(ApiObject, frozen=True):
    leader_worker_template: _LeaderWorkerTemplate
    replicas: Int32 = 1


def _list_leader_worker_templates(workload: _Object[_LeaderWorkerSetSpec]) -> Iterator[PodTemplate]:
    """One StatefulSet owns all leaders, and each leader has a StatefulSet of workers. The group is new."""
    name, group = workload.metadata.name, workload.spec.leader_worker_template

    def add_group_labels(controller: Controller, worker_index: int) -> Controller:
        labels = {
            "name": name,
            "group-key": build_dry_run_id(name),
            "group-index": "0",
            "worker-index": str(worker_index),
            "template-revision-hash": DRY_RUN_UID,
        }
        return controller.add_labels(_prefix_keys("leaderworkerset.sigs.k8s.io/", labels))

    leaders = add_group_labels(build_stateful_set(name, "", workload.spec.replicas), 0)
    workers = add_group_labels(build_stateful_set(f"{name}-0", DRY_RUN_UID, group.size - 1, ordinal=1), 1)
    if group.leader_template:
        yield PodTemplate("leader", group.leader_template, leaders, 1)
        yield PodTemplate("worker", group.worker_template, workers, workers.pod_count)
    else:
        # The leaders use workerTemplate too.
        yield PodTemplate("worker", group.worker_template, workers if group.size > 1 else leaders, group.size)


class _JobSpec(OwnerSpec, frozen=True, kw_only=True):
    template: PodObject


class _ReplicatedJob(ApiObject, frozen=True):
    name: Name
    template: _Object[_JobSpec]
    replicas: Int32 = 1


class _JobSetSpec(ApiObject, frozen=True):
    replicated_jobs: tuple[_ReplicatedJob, ...]


def _list_job_set_templates(workload: _Object[_JobSetSpec]) -> Iterator[PodTemplate]:
    name = workload.metadata.name
    for replicated_job in workload.spec.replicated_jobs:
        spec, job_name = replicated_job.template.spec, f"{name}-{replicated_job.name}-0"
        labels = {
            "jobset-name": name,
            "jobset-uid": workload.metadata.uid or build_dry_run_id(name),
            "replicatedjob-name": replicated_job.name,
            "job-index": "0",
            "job-key": build_dry_run_id(job_name),
        }
        pod_count = get_desired_size("Job", OwnerObject(Metadata(), spec))
        job = build_job(job_name, pod_count, Parent("JobSet", name))
        job = job.add_labels(_prefix_keys("jobset.sigs.k8s.io/", labels))
        yield PodTemplate(replicated_job.name, spec.template, job, pod_count * replicated_job.replicas)


class _KubeflowReplicaSpec(ApiObject, frozen=True):
    template: PodObject
    replicas: Int32 = 1
    restart_policy: str = "Never"  # OnFailure for some kinds, which the scheduler treats the same


def _list_kubeflow_templates(kind: str, workload: JsonObject, specs_key: str) -> Iterator[PodTemplate]:
    """PyTorchJob, MPIJob, TFJob and the others have one field, `specs_key`, with a spec per replica type."""
    job = convert_object(
        {"metadata": workload.get("metadata"), "spec": workload["spec"][specs_key]},
        _Object[dict[Name, JsonObject]],
    )
    name = job.metadata.name
    for replica_type, json_spec in job.spec.items():
        with prefix_errors(f"spec.{specs_key}.{replica_type}"):
            spec = convert_object(json_spec, _KubeflowReplicaSpec)
        role = replica_type.lower()
        labels = {"job-name": name, "replica-type": role, "replica-index": "0"}
        controller = Controller(kind, name, job.metadata.uid, spec.replicas)
        if kind == "MPIJob" and get_text(workload, "apiVersion").startswith("kubeflow.org/v2"):
            labels["job-role"] = role
            if role == "launcher":
                controller = build_job(f"{name}-launcher", 1, Parent(kind, name))
        elif role in ("master", "chief", "launcher"):
            labels["job-role"] = "master"
        # The operator overwrites the template's restartPolicy, which determines whether replicas are spread.
        pod = replace(spec.template, spec=replace(spec.template.spec, restart_policy=spec.restart_policy))
        controller = controller.add_labels(_prefix_keys("training.kubeflow.org/", labels))
        yield PodTemplate(role, pod, controller, spec.replicas)


class _RayHeadGroup(ApiObject, frozen=True):
    template: PodObject


class _RayWorkerGroup(ApiObject, frozen=True):
    group_name: Name
    template: PodObject
    replicas: Int32 = 0
    min_replicas: Int32 = 0
    max_replicas: Int32 = 2**31 - 1
    host_count: Int32 = field(name="numOfHosts", default=1)


class _RayClusterSpec(ApiObject, frozen=True):
    head_group_spec: _RayHeadGroup
    worker_group_specs: tuple[_RayWorkerGroup, ...] = ()


class _RayParentSpec(ApiObject, frozen=True):
    ray_cluster_spec: _RayClusterSpec | None = None  # a RayJob's, unless it selects an existing cluster
    ray_cluster_config: _RayClusterSpec | None = None  # a RayService's
    submitter_pod_template: PodObject | None = None


def _list_ray_cluster_templates(spec: _RayClusterSpec, name: str, uid: str) -> Iterator[PodTemplate]:
    def build_controller(node_type: str, group_name: str, pod_count: int) -> Controller:
        labels = {"cluster": name, "node-type": node_type, "group": group_name, "is-ray-node": "yes"}
        return Controller("RayCluster", name, uid, pod_count, _prefix_keys("ray.io/", labels))

    yield PodTemplate("head", spec.head_group_spec.template, build_controller("head", "headgroup", 1), 1)
    for group in spec.worker_group_specs:
        pod_count = min(max(group.replicas, group.min_replicas), group.max_replicas) * group.host_count
        controller = build_controller("worker", group.group_name, pod_count)
        yield PodTemplate(group.group_name, group.template, controller, pod_count)


def _list_ray_parent_templates(kind: str, workload: _Object[_RayParentSpec]) -> Iterator[PodTemplate]:
    """A RayJob or a RayService creates a RayCluster with a generated name."""
    name, spec = workload.metadata.name, workload.spec
    if cluster_spec := spec.ray_cluster_spec or spec.ray_cluster_config:
        yield from _list_ray_cluster_templates(cluster_spec, build_dry_run_id(name), DRY_RUN_UID)
    if spec.submitter_pod_template:
        yield PodTemplate("submitter", spec.submitter_pod_template, build_job(name, 1, Parent(kind, name)), 1)


class _KnativeSpec(ApiObject, frozen=True):
    template: PodObject


def _list_knative_templates(kind: str, workload: _Object[_KnativeSpec]) -> Iterator[PodTemplate]:
    """Each Revision has its own Deployment, so a new one has no learned usage."""
    name, template = workload.metadata.name, workload.spec.template
    revision = template.metadata.name or build_dry_run_id(name)
    labels = {"configuration": name, "revision": revision} | ({"service": name} if kind == "Service" else {})
    annotations = template.metadata.annotations or {}
    scales = (
        annotations.get(f"autoscaling.knative.dev/{key}", "")
        for key in ("min-scale", "minScale", "initial-scale", "initialScale")
    )
    pod_count = max([1, *(int(scale) for scale in scales if scale.isdecimal() and len(scale) < 10)])
    controller = build_replica_set(Parent("Deployment", f"{revision}-deployment"), pod_count)
    controller = controller.add_labels(_prefix_keys("serving.knative.dev/", labels))
    yield PodTemplate("template", template, controller, pod_count)


def _prefix_keys(prefix: str, labels: dict[str, str]) -> dict[str, str]:
    return {prefix + key: value for key, value in labels.items()}
