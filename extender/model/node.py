"""The compact, immutable representation of a node."""

import re
import sys
from collections.abc import Mapping

from msgspec import Struct

from extender.model.api_types import Address, NodeObject, Taint
from extender.model.images import NodeImages, parse_node_images
from extender.model.placement_spec import ANNOTATION_PREFIX
from extender.model.quantities import parse_amount
from extender.model.requests import MAX_AMOUNT
from extender.util.errors import quote_value

RESOURCES = ("cpu", "memory", "swap")  # the rows of every load matrix
CPU, MEMORY, SWAP = range(3)

_LOAD_SCALE_ANNOTATION = f"{ANNOTATION_PREFIX}load-scale"
_CPU_SPEED_LABELS = (
    f"{ANNOTATION_PREFIX}cpu-speed-mhz",
    "karpenter.k8s.aws/instance-cpu-sustained-clock-speed-mhz",
)
_CPU_MODEL_LABELS = tuple(
    f"feature.node.kubernetes.io/cpu-model.{suffix}" for suffix in ("vendor_id", "family", "id")
)
_NUMBER = re.compile(r"[0-9]{1,6}(?:\.[0-9]{1,9})?|\.[0-9]{1,9}")
_UNSCHEDULABLE_TAINT = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_DEFAULT_KUBELET_PORT = 10250


class Node(Struct, frozen=True, gc=False):
    name: str
    labels: Mapping[str, str]
    addresses: tuple[Address, ...]
    kubelet_port: int
    taints: tuple[Taint, ...]
    allocatable: Mapping[str, int]  # CPU in millicores
    swap: int  # bytes
    load_scale: tuple[float, ...]  # indexed like RESOURCES
    cpu_speed_mhz: float  # 0 if unknown
    cpu_types: tuple[str, ...]  # keys to look up in `priority.cpuTypes`, most specific first
    images: NodeImages
    validation_error: str  # of the load-scale annotation or the CPU speed label, which is then ignored


def parse_node(source: NodeObject) -> Node:
    metadata, spec, status = source.metadata, source.spec, source.status
    labels = {sys.intern(key): sys.intern(value) for key, value in (metadata.labels or {}).items()}
    annotations = metadata.annotations or {}
    load_scale, validation_error = _parse_load_scale(annotations.get(_LOAD_SCALE_ANNOTATION, ""))
    cpu_speed = next((labels[key] for key in _CPU_SPEED_LABELS if key in labels), "0")
    if not _NUMBER.fullmatch(cpu_speed):
        validation_error = (
            f"the CPU speed label is {quote_value(cpu_speed)}; expected a number of MHz, such as 2400"
        )
        cpu_speed = "0"
    return Node(
        name=sys.intern(metadata.name),
        labels=labels,
        addresses=status.addresses,
        kubelet_port=status.daemon_endpoints.kubelet_endpoint.port or _DEFAULT_KUBELET_PORT,
        taints=(*spec.taints, _UNSCHEDULABLE_TAINT) if spec.unschedulable else spec.taints,
        allocatable={
            sys.intern(resource): min(parse_amount(resource, quantity), MAX_AMOUNT)
            for resource, quantity in (status.allocatable or status.capacity).items()
        },
        swap=min(max(status.node_info.swap.capacity, 0), MAX_AMOUNT),
        load_scale=load_scale,
        cpu_speed_mhz=float(cpu_speed),
        cpu_types=_get_cpu_types(labels),
        images=parse_node_images(status.images),
        validation_error=validation_error,
    )


def _parse_load_scale(text: str) -> tuple[tuple[float, ...], str]:
    """Return the factor for each of RESOURCES, and a validation error. After an error, every factor is 1."""
    factors = dict.fromkeys(RESOURCES, 1.0)
    for item in filter(None, map(str.strip, text.split(","))):
        resource, _, factor = map(str.strip, item.lower().partition("="))
        if resource not in factors or not _NUMBER.fullmatch(factor) or not float(factor):
            validation_error = (
                f"{_LOAD_SCALE_ANNOTATION}: {quote_value(item)} is invalid; "
                "expected a value such as cpu=1.2, memory=1"
            )
            return (1.0,) * len(RESOURCES), validation_error
        factors[resource] = float(factor)
    return tuple(factors.values()), ""


def _get_cpu_types(labels: Mapping[str, str]) -> tuple[str, ...]:
    model_parts = [labels[key] for key in _CPU_MODEL_LABELS if key in labels]
    cpu_types = (
        labels.get(f"{ANNOTATION_PREFIX}cpu-type"),
        labels.get("node.kubernetes.io/instance-type"),
        *("-".join(model_parts[:length]) for length in range(len(model_parts), 0, -1)),
    )
    return tuple(filter(None, cpu_types))
