"""Kubernetes' own workloads, and any other object that embeds pod templates."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from extender.files.objects import MAX_NAME_LENGTH, JsonObject, convert_object, get_api_group, get_text
from extender.files.rank_request import DRY_RUN_UID
from extender.files.workloads.controllers import (
    Controller,
    PodTemplate,
    build_dry_run_id,
    build_job,
    build_replica_set,
    build_stateful_set,
)
from extender.model.api_types import Metadata, OwnerObject, PodObject, Volume, VolumeClaimSource
from extender.model.owner import (
    CONTROLLER_REVISION_LABEL,
    SIZED_KINDS,
    TEMPLATE_HASH_LABELS,
    Parent,
    get_desired_size,
    parse_parent,
)
from extender.util.errors import InputError

# These contain schemas, patterns, patches or past revisions of pod templates, and create no pod from them.
_NON_WORKLOAD_KINDS = frozenset(
    {"CustomResourceDefinition", "ControllerRevision", "ClusterPolicy", "Policy", "Kustomization"}
)
# One of these without a template is an error, because skipping it would hide a typo.
_REQUIRED_TEMPLATE_PATHS = frozendict(
    dict.fromkeys((*SIZED_KINDS, *TEMPLATE_HASH_LABELS, "DaemonSet", "CloneSet"), "spec.template"),
    CronJob="spec.jobTemplate.spec.template",
    PodTemplate="template",
)
# Other API groups use the same kind names for unrelated objects.
_WORKLOAD_GROUPS = ("", "apps", "batch", "argoproj.io", "apps.kruise.io")
_IGNORED_KEYS = ("metadata", "status")
_UNINFORMATIVE_KEYS = ("spec", "template")


class _EmbeddedTemplate(NamedTuple):
    path: tuple[str, ...]
    template: JsonObject
    enclosing_spec: JsonObject


def list_embedded_templates(kind: str, workload: JsonObject) -> Iterator[PodTemplate]:
    if kind in _NON_WORKLOAD_KINDS:
        return
    has_template = False
    for path, template, enclosing_spec in _find_templates(workload, ()):
        has_template = True
        name = ".".join(key for key in path if key not in _UNINFORMATIVE_KEYS) or "template"
        pod = convert_object(template, PodObject)
        if kind == "PodTemplate":
            yield PodTemplate(name, pod, None, 1)
            continue
        owner = convert_object(
            {"metadata": workload.get("metadata", {}), "spec": enclosing_spec}, OwnerObject
        )
        controller = _build_controller(kind, owner, enclosing_spec)
        if enclosing_spec.get("volumeClaimTemplates"):
            pod = _add_volume_claim(pod, owner.metadata)
        yield PodTemplate(name, pod, controller, controller.pod_count)
    if not has_template and kind in _REQUIRED_TEMPLATE_PATHS and get_api_group(workload) in _WORKLOAD_GROUPS:
        raise InputError(
            f"{_REQUIRED_TEMPLATE_PATHS[kind]}.spec.containers is missing; check its indentation"
        )


def _find_templates(parent: JsonObject, path: tuple[str, ...]) -> Iterator[_EmbeddedTemplate]:
    """Yield, at any depth, each value with spec.containers whose key is `template` or ends in `Template`."""
    for key, value in parent.items():
        if not isinstance(key, str) or key in _IGNORED_KEYS:
            continue
        if isinstance(value, list):
            for index, item in enumerate(value):
                if isinstance(item, dict):
                    name = get_text(item, "name") or f"{key[:MAX_NAME_LENGTH]}[{index}]"
                    yield from _find_templates(item, (*path, name))
        elif isinstance(value, dict):
            is_template_key = key == "template" or key.endswith("Template")
            if is_template_key and isinstance(value.get("spec"), dict) and "containers" in value["spec"]:
                yield _EmbeddedTemplate((*path, key), value, parent)
            else:
                yield from _find_templates(value, (*path, key))


def _build_controller(kind: str, owner: OwnerObject, spec: JsonObject) -> Controller:
    name, uid = owner.metadata.name, owner.metadata.uid
    pod_count = get_desired_size("Job" if kind == "CronJob" else kind, owner)
    parent = parse_parent(kind, owner.metadata)
    match kind:
        case _ if kind in TEMPLATE_HASH_LABELS:
            return build_replica_set(Parent(kind, name), pod_count)
        case "DeploymentConfig":
            revision_name = build_dry_run_id(name)
            labels = {"deploymentconfig": name, "deployment": revision_name}
            return Controller(
                "ReplicationController", revision_name, DRY_RUN_UID, pod_count, labels, Parent(kind, name)
            )
        case "StatefulSet":
            return build_stateful_set(name, uid, pod_count)
        case "CronJob":
            return _add_completion_index(build_job(f"{name}-00000000", pod_count, Parent(kind, name)), spec)
        case "Job":
            return _add_completion_index(build_job(name, pod_count, parent, uid), spec)
        case "CloneSet" | "DaemonSet":
            return Controller(kind, name, uid, pod_count, {CONTROLLER_REVISION_LABEL: build_dry_run_id(name)})
        case _:
            return Controller(kind, name, uid, pod_count, parent=parent)


def _add_completion_index(job: Controller, spec: JsonObject) -> Controller:
    is_indexed = spec.get("completionMode") == "Indexed"
    return job.add_labels({"batch.kubernetes.io/job-completion-index": "0"}) if is_indexed else job


def _add_volume_claim(pod: PodObject, owner_metadata: Metadata) -> PodObject:
    """One volume stands for all volumeClaimTemplates, because the scheduler reads no claim's contents."""
    volume = Volume(VolumeClaimSource(f"{DRY_RUN_UID}-{owner_metadata.name}"))
    return replace(pod, spec=replace(pod.spec, volumes=(*pod.spec.volumes, volume)))
