"""Argo Rollouts that take their pod template from another object, with `spec.workloadRef`."""

from collections.abc import Sequence

from extender.files.objects import (
    JsonObject,
    convert_object,
    describe_object,
    get_api_group,
    get_field,
    get_text,
)
from extender.files.text import prefix_errors
from extender.model.api_types import OwnerReference
from extender.util.errors import quote_value

type KindAndObject = tuple[str, JsonObject]


def resolve_workload_references(
    objects: Sequence[KindAndObject], namespace: str | None, default_namespace: str
) -> tuple[list[KindAndObject], list[str]]:
    """Move each referenced template into its Rollout.

    Return the objects without the referenced ones and without the Rollouts whose reference is not among
    `objects`, and a message for each such Rollout.
    """

    def get_namespace(json_object: JsonObject) -> str:
        return namespace or get_text(json_object, "metadata", "namespace") or default_namespace

    indexes = {
        (get_namespace(json_object), describe_object(kind, json_object)): index
        for index, (kind, json_object) in enumerate(objects)
    }
    resolved = dict(enumerate(objects))
    messages = []
    for index, (kind, rollout) in enumerate(objects):
        # OpenKruise's Rollout has a workloadRef too, but the referenced workload keeps its pods.
        is_argo_rollout = kind == "Rollout" and get_api_group(rollout) in ("argoproj.io", "")
        if not (is_argo_rollout and (json_reference := get_field(rollout, "spec", "workloadRef"))):
            continue
        with prefix_errors(f"{describe_object(kind, rollout)}: spec.workloadRef"):
            reference = convert_object(json_reference, OwnerReference)
        target = f"{reference.kind} {reference.name}"
        target_index = indexes.get((get_namespace(rollout), target))
        if target_index is None or target_index == index:
            del resolved[index]
            messages.append(
                f"{quote_value(describe_object(kind, rollout))} takes its pod template from "
                f"{quote_value(target)}, which is not in the file; add it"
            )
            continue
        path = ("template",) if reference.kind == "PodTemplate" else ("spec", "template")
        if template := get_field(objects[target_index][1], *path):
            resolved[index] = kind, rollout | {"spec": rollout["spec"] | {"template": template}}
            resolved.pop(target_index, None)
    return list(resolved.values()), messages
