"""Reading of a manifest as one pod for each of its pod templates, for a dry run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from extender.files.objects import (
    MAX_NAME_LENGTH,
    JsonObject,
    convert_object,
    describe_object,
    get_text,
    read_objects,
)
from extender.files.rank_request import MAX_TEMPLATES, GroupMembers, RankRequest
from extender.files.text import prefix_errors
from extender.files.workloads.controllers import PodTemplate
from extender.files.workloads.generic import list_embedded_templates
from extender.files.workloads.operators import find_operator_templates
from extender.files.workloads.references import resolve_workload_references
from extender.model.api_types import OwnerObject, OwnerReference, PodObject
from extender.model.owner import (
    MISPLACED_ANNOTATIONS_MESSAGE,
    SIZED_KINDS,
    GroupKey,
    has_placement_annotations,
)
from extender.model.placement_spec import MAX_GROUP_SIZE
from extender.model.pod import Pod, parse_pod
from extender.model.quantities import MIB
from extender.util.errors import InputError, quote_value

MAX_MANIFEST_BYTES = 8 * MIB
_MAX_LISTED_OBJECTS = 5


@dataclass
class ManifestPod:
    kind: str  # this and `name` identify the object in the file
    name: str
    template_name: str | None  # None if that object has only one template
    pod: RankRequest
    owner_size: int | None  # the owner's desired pod count, if the scheduler reads it for that kind
    pod_count: int  # the pods that are created from the template, within one group
    notes: list[str]


class Manifest(NamedTuple):
    pods: list[ManifestPod]  # in file order; never empty
    warnings: list[str]  # about workloads that can't be ranked


def read_manifest(path: Path, namespace: str | None, default_namespace: str = "default") -> Manifest:
    """Return each Pod in the file, and the next pod of each pod template in it.

    A pod's namespace is `namespace`, else its object's, else `default_namespace`.
    """
    with prefix_errors(path):
        objects = list(read_objects(path, MAX_MANIFEST_BYTES))
        resolved_objects, warnings = resolve_workload_references(objects, namespace, default_namespace)
        pods: list[ManifestPod] = []
        parsed_pods: list[Pod] = []
        for kind, json_object in resolved_objects:
            with prefix_errors(describe_object(kind, json_object)):
                templates = list(islice(_list_templates(kind, json_object), MAX_TEMPLATES + 1))
                for template in templates:
                    name = template.name if len(templates) > 1 else None
                    pods.append(_build_pod(kind, json_object, template, name, namespace, default_namespace))
                    parsed_pods.append(parse_pod(pods[-1].pod))  # validates it while errors name the object
            if len(pods) > MAX_TEMPLATES:
                raise InputError(
                    f"the file has more than {MAX_TEMPLATES} Pods and pod templates; "
                    "split it, or select part of it, as with `helm template --show-only`"
                )
        if not pods:
            raise InputError(warnings[0] if warnings else _describe_missing_workload(objects))
    _add_group_members(pods, parsed_pods)
    return Manifest(pods, warnings)


def _list_templates(kind: str, json_object: JsonObject) -> Iterable[PodTemplate]:
    if kind == "Pod":
        return [PodTemplate("", convert_object(json_object, PodObject), None, 1)]
    return find_operator_templates(kind, json_object) or list_embedded_templates(kind, json_object)


def _build_pod(
    kind: str,
    json_object: JsonObject,
    template: PodTemplate,
    template_name: str | None,
    namespace: str | None,
    default_namespace: str,
) -> ManifestPod:
    object_metadata = convert_object({"metadata": json_object.get("metadata") or {}}, OwnerObject).metadata
    if not template.pod.spec.containers:
        subject = f"template {quote_value(template_name)}: " if template_name else ""
        raise InputError(f"{subject}spec.containers is missing; check its indentation")
    name = object_metadata.name or get_text(json_object, "metadata", "generateName")
    pod_name = f"{name.removesuffix('-')}-{template_name}" if template_name else object_metadata.name
    metadata = replace(
        template.pod.metadata,
        name=pod_name[:MAX_NAME_LENGTH],
        namespace=namespace or get_text(json_object, "metadata", "namespace") or default_namespace,
    )
    owner_size = parent = None
    if controller := template.controller:
        labels = {**(metadata.labels or {}), **controller.labels}
        metadata = replace(metadata, labels=labels, owner_references=(controller.build_reference(),))
        owner_size = max(controller.pod_count, 0) if controller.kind in SIZED_KINDS else None
        parent = OwnerReference(*controller.parent) if controller.parent else None
    # A dry run schedules the pod as if it were unbound.
    pod = RankRequest(metadata, replace(template.pod.spec, node_name=""), parent=parent)
    is_misplaced = has_placement_annotations(object_metadata) and not has_placement_annotations(metadata)
    notes = [MISPLACED_ANNOTATIONS_MESSAGE.format(kind=kind)] if is_misplaced else []
    return ManifestPod(kind, name, template_name, pod, owner_size, template.pod_count, notes)


def _add_group_members(pods: Sequence[ManifestPod], parsed_pods: Sequence[Pod]) -> None:
    """List the members of each colocated group that spans templates, so that its plan fits all of them."""
    groups: defaultdict[GroupKey, list[tuple[ManifestPod, Pod]]] = defaultdict(list)
    for manifest_pod, pod in zip(pods, parsed_pods, strict=True):
        if pod.group and pod.group.is_colocated:
            groups[pod.group].append((manifest_pod, pod))
    for group in groups.values():
        if len(group) == 1:
            continue
        examples = {pod.signature: manifest_pod.pod for manifest_pod, pod in group}
        counts = Counter(dict.fromkeys(examples, 0))
        for manifest_pod, pod in group:
            counts[pod.signature] += manifest_pod.pod_count
        members = tuple(
            GroupMembers(examples[signature], min(count, MAX_GROUP_SIZE))
            for signature, count in counts.items()
            if count > 0
        )
        for manifest_pod, _ in group:
            manifest_pod.pod = replace(manifest_pod.pod, group_members=members)


def _describe_missing_workload(objects: Sequence[tuple[str, JsonObject]]) -> str:
    descriptions = ", ".join(
        quote_value(describe_object(kind, json_object)) for kind, json_object in objects[:_MAX_LISTED_OBJECTS]
    )
    return f"expected a Pod or a workload with a pod template, got {descriptions or 'nothing'}"
