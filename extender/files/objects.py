"""Reading of Kubernetes objects from a file, for snapshots and manifests."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from extender.files.documents import parse_documents
from extender.files.text import read_text
from extender.model.owner import SIZED_KINDS
from extender.util.errors import InputError, quote_value

type JsonObject = dict[str, Any]

MAX_NAME_LENGTH = 253

_KIND_PATTERN = re.compile(r"[A-Z][A-Za-z0-9]*")
_SNAPSHOT_KINDS = ("Node", "Pod", "NodeMetrics", "PodMetrics", "Service", *SIZED_KINDS)
_WORKLOAD_KINDS = (
    *("Deployment", "DaemonSet", "CronJob", "PodTemplate", "Rollout", "CloneSet", "DeploymentConfig"),
    *("LeaderWorkerSet", "JobSet", "PyTorchJob", "MPIJob", "TFJob", "RayCluster", "RayJob", "RayService"),
)
_DEVICE_KINDS = ("DeviceClass", "ResourceSlice", "ResourceClaim", "ResourceClaimTemplate")
_GANG_KINDS = ("PodDisruptionBudget", "PersistentVolume", "PersistentVolumeClaim", "StorageClass")
_KNOWN_KINDS_BY_LOWERCASE = frozendict(
    {
        kind.lower(): kind
        for kind in (*_SNAPSHOT_KINDS, *_WORKLOAD_KINDS, *_DEVICE_KINDS, *_GANG_KINDS, "List")
    }
)


def read_objects(path: Path, max_bytes: int) -> Iterator[tuple[str, JsonObject]]:
    """Yield (kind, object) for each object in the file. Lists are flattened."""
    for document in parse_documents(read_text(path, max_bytes)):
        yield from _flatten_lists(document, "")


def describe_object(kind: str, json_object: JsonObject) -> str:
    """Return `<kind> <name>`, for error messages."""
    return f"{kind} {get_text(json_object, 'metadata', 'name')}".strip()


def get_field(value: Any, *path: str) -> Any:
    """Return None if a field on `path` is missing or its parent is not a mapping."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def get_text(json_object: JsonObject, *path: str) -> str:
    """Return the string at `path`, truncated to MAX_NAME_LENGTH; "" for any other value."""
    value = get_field(json_object, *path)
    return value[:MAX_NAME_LENGTH] if isinstance(value, str) else ""


def get_api_group(json_object: JsonObject) -> str:
    """Return "" for the core group, or if apiVersion is missing."""
    return get_text(json_object, "apiVersion").rpartition("/")[0]


def convert_object[ApiType](json_object: JsonObject, api_type: type[ApiType]) -> ApiType:
    try:
        return msgspec.convert(_remove_nulls(json_object), api_type)
    except msgspec.ValidationError as error:
        # msgspec reports the expected type only in its message.
        hint = "put the value in quotes" if str(error).startswith("Expected `str") else "correct that field"
        raise InputError(f"{error}; {hint}") from None


def _flatten_lists(document: Any, default_kind: str) -> Iterator[tuple[str, JsonObject]]:
    if isinstance(document, list):
        for item in document:
            yield from _flatten_lists(item, default_kind)
        return
    kind = document.get("kind") or default_kind if isinstance(document, dict) else None
    if not kind or not isinstance(kind, str):
        raise InputError("an object has no kind; use the output of `kubectl get -o json` or `-o yaml`")
    # Unknown kinds are skipped, so without this check a misspelled Node would be skipped silently.
    if not _KIND_PATTERN.fullmatch(kind) or kind != _KNOWN_KINDS_BY_LOWERCASE.get(kind.lower(), kind):
        raise InputError(
            f"{quote_value(kind)} is not a kind; write it as Kubernetes does, such as Node or Pod"
        )
    if kind.endswith("List"):
        # The items of a list that comes directly from the API server have no kind.
        yield from _flatten_lists(document.get("items") or [], kind.removesuffix("List"))
    else:
        yield kind, document


def _remove_nulls(value: Any) -> Any:
    """Remove null fields, which Kubernetes treats as absent, and managedFields, which is large and unused."""
    if isinstance(value, dict):
        return {
            key: _remove_nulls(child)
            for key, child in value.items()
            if child is not None and key != "managedFields"
        }
    return [_remove_nulls(child) for child in value] if isinstance(value, list) else value
