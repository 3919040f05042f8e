"""Parses the requests and builds the responses of kube-scheduler's extender protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from extender.model.api_types import Name, PodObject
from extender.model.packed_names import PackedNames
from extender.model.pod import Pod, parse_pod
from extender.model.quantities import MIB
from extender.scheduler.gang.victims import Victims
from extender.util.errors import InputError

MAX_SCORE = 10
MAX_NODES = 50_000
# Decoded, small items take many times their JSON size. The API server itself limits a pod to 3 MiB.
_MAX_FIELD_BYTES = frozendict(Pod=8 * MIB, NodeNames=8 * MIB, NodeNameToMetaVictims=16 * MIB)
# The sizes of NodeNames, in bytes, for which PackedNames is faster than decoding to a list.
_PACKED_NAMES_SIZES = range(64_000, _MAX_FIELD_BYTES["NodeNames"])


class _ObjectMeta(Struct, gc=False):
    name: str = ""
    uid: str = ""


class _PartialObject(Struct, gc=False):
    metadata: _ObjectMeta


class _NodeList(Struct):
    items: Annotated[list[Raw], Meta(max_length=MAX_NODES)] | None = None


@dataclass(slots=True)
class ExtenderArgs:
    pod: Pod
    node_names: Sequence[str]
    node_objects: list[Raw] | None  # the full Node objects, sent when nodeCacheCapable is false


_OBJECT_DECODER = msgspec.json.Decoder(dict[str, Raw] | None)
_ARRAY_DECODER = msgspec.json.Decoder(list[Raw] | None)
_STRING_DECODER = msgspec.json.Decoder(str)
_INTEGER_DECODER = msgspec.json.Decoder(int)
_POD_DECODER = msgspec.json.Decoder(PodObject | None)
_NODE_NAMES_DECODER: msgspec.json.Decoder[list[str] | None] = msgspec.json.Decoder(
    Annotated[list[Name], Meta(max_length=MAX_NODES)] | None
)
_NODE_LIST_DECODER = msgspec.json.Decoder(_NodeList | None)
_PARTIAL_OBJECT_DECODER = msgspec.json.Decoder(_PartialObject)
_OBJECT_META_DECODER = msgspec.json.Decoder(_ObjectMeta)


def parse_extender_args(body: bytes) -> ExtenderArgs:
    fields = _decode_object(body, "the request")
    pod = _get_pod(fields)
    raw_names = fields.get("nodenames", b"")
    if (
        len(raw_names) in _PACKED_NAMES_SIZES
        and (packed_names := PackedNames.parse(raw_names))
        and len(packed_names) <= MAX_NODES
    ):
        return ExtenderArgs(pod, packed_names, None)
    if (names := _decode_field(fields, "NodeNames", _NODE_NAMES_DECODER)) is not None:
        return ExtenderArgs(pod, names, None)
    if (node_list := _decode_field(fields, "Nodes", _NODE_LIST_DECODER)) is None:
        raise InputError("NodeNames and Nodes are both missing; send one of them")
    node_objects = node_list.items or []
    names = [_decode_json(raw, "Nodes.items", _PARTIAL_OBJECT_DECODER).metadata.name for raw in node_objects]
    if not all(names):
        raise InputError("Nodes.items: metadata.name is missing; give every node a name")
    return ExtenderArgs(pod, names, node_objects)


def parse_preemption_args(body: bytes) -> tuple[Pod, dict[str, Victims]]:
    """Return the preemptor, and the victims by candidate node name."""
    fields = _decode_object(body, "the request")
    pod = _get_pod(fields)
    for field_name in ("NodeNameToMetaVictims", "NodeNameToVictims"):
        if (candidates := _decode_field(fields, field_name, _OBJECT_DECODER)) is not None:
            return pod, {
                node_name: _parse_victims(_decode_object(raw, field_name))
                for node_name, raw in candidates.items()
            }
    raise InputError("NodeNameToMetaVictims and NodeNameToVictims are both missing; send one of them")


def build_filter_result(
    args: ExtenderArgs, feasible_names: Sequence[str], failed_nodes: Mapping[str, str]
) -> dict[str, Any]:
    """A node in neither argument is filtered out without a reason, which is cheapest for kube-scheduler."""
    if args.node_objects is None:
        return {"NodeNames": feasible_names, "FailedAndUnresolvableNodes": failed_nodes}
    objects_by_name = dict(zip(args.node_names, args.node_objects, strict=True))
    items = [objects_by_name[name] for name in feasible_names]
    return {"Nodes": {"items": items}, "FailedAndUnresolvableNodes": failed_nodes}


def build_priority_list(candidate_names: Sequence[str], ranked_names: Sequence[str]) -> list[dict[str, Any]]:
    """Score by rank, since priorities rounded to 0-10 lose too much precision. Only the first gets 10."""
    step_count = max(len(ranked_names) - 2, 1)
    scores = {
        name: (MAX_SCORE - 1) * (step_count - index) // step_count
        for index, name in enumerate(ranked_names[1:])
    }
    scores |= dict.fromkeys(ranked_names[:1], MAX_SCORE)
    return [{"Host": name, "Score": scores.get(name, 0)} for name in candidate_names]


def build_preemption_result(candidates: Mapping[str, Victims]) -> dict[str, Any]:
    return {
        "NodeNameToMetaVictims": {
            node_name: {
                "Pods": [{"UID": uid} for uid in victims.uids],
                "NumPDBViolations": victims.budget_violations,
            }
            for node_name, victims in candidates.items()
            if victims.uids
        }
    }


def _parse_victims(fields: dict[str, Raw]) -> Victims:
    pods = [_decode_object(raw, "Pods") for raw in _decode_field(fields, "Pods", _ARRAY_DECODER) or ()]
    uids = [
        _decode_field(pod, "UID", _STRING_DECODER)
        or (_decode_field(pod, "metadata", _OBJECT_META_DECODER) or _ObjectMeta()).uid
        for pod in pods
    ]
    if not all(uids):
        raise InputError("Pods: a victim has no UID; set UID or metadata.uid on every victim")
    return Victims(uids, _decode_field(fields, "NumPDBViolations", _INTEGER_DECODER) or 0)


def _get_pod(fields: dict[str, Raw]) -> Pod:
    return _decode_pod(bytes(fields.get("pod", b"null")))


@lru_cache(maxsize=1)  # a prioritize request has the same pod as the preceding filter request
def _decode_pod(raw: bytes) -> Pod:
    pod_object = _decode_field({"pod": raw}, "Pod", _POD_DECODER)
    if pod_object is None or not (pod_object.metadata.name or pod_object.metadata.uid):
        raise InputError("Pod is missing, or has no metadata.name; send the pod that is being scheduled")
    try:
        return parse_pod(pod_object)
    except InputError as error:
        raise InputError(f"Pod: requests: {error}") from None


def _decode_object(raw: bytes | Raw, error_prefix: str) -> dict[str, Raw]:
    """Return the fields by lowercase key. Go ignores the case of keys, and many examples rely on that."""
    fields = _decode_json(raw, error_prefix, _OBJECT_DECODER) or {}
    return {key.lower(): value for key, value in fields.items()}


def _decode_field[T](
    fields: Mapping[str, bytes | Raw], name: str, decoder: msgspec.json.Decoder[T]
) -> T | None:
    raw = fields.get(name.lower())
    if raw is not None and name in _MAX_FIELD_BYTES and len(raw) > _MAX_FIELD_BYTES[name]:
        raise InputError(f"{name} exceeds {_MAX_FIELD_BYTES[name] // MIB} MiB; send a smaller one")
    return None if raw is None else _decode_json(raw, name, decoder)


def _decode_json[T](raw: bytes | Raw, error_prefix: str, decoder: msgspec.json.Decoder[T]) -> T:
    try:
        return decoder.decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{error_prefix}: {error}; send JSON as kube-scheduler does") from None
