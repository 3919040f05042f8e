"""The compact, immutable representations of ResourceSlices and DeviceClasses."""

import re
import sys
from enum import Enum
from typing import NamedTuple

from msgspec import Struct

from extender.model.accelerators import is_accelerator
from extender.model.api_types import Taint, to_epoch_seconds
from extender.model.device_api_types import (
    DeviceAttribute,
    DeviceClassObject,
    DeviceObject,
    ResourceSliceObject,
    ResourceSliceSpec,
)
from extender.util.interning import intern_value

# Every class also backs the extended resource of this prefix and its own name.
IMPLICIT_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"
_ORDINARY_DRIVER = re.compile(r"(?<![a-z])(?:(?:dra)?net|nic|efa|cpu|mem)|rdma|sriov|compute-domain")

type DeviceId = tuple[str, str, str]  # driver, pool and device name


class Version(Struct, frozen=True, gc=False):
    text: str


type FieldValue = str | int | bool | Version  # a capacity is the text of its quantity


class Field(NamedTuple):
    """The name of an attribute or of a capacity."""

    section: str  # "attributes" or "capacity"
    domain: str
    name: str


class DeviceKind(Enum):
    EXCLUSIVE = 1  # on one node, for one claim, and independent of other devices: the only countable kind
    PARTITIONABLE = 2
    SHARED = 3
    MULTI_NODE = 4


class DeviceSchema(Struct, frozen=True, gc=False, cache_hash=True):
    """The part of a device that the devices of one model have in common."""

    driver: str
    fields: tuple[Field, ...]
    kind: DeviceKind
    allows_multiple_allocations: bool
    taints: tuple[Taint, ...]


class Device(Struct, frozen=True, gc=False):
    name: str
    node: str  # empty if several nodes can use it
    schema: DeviceSchema
    values: tuple[FieldValue, ...]  # aligned with `schema.fields`


class ResourceSlice(Struct, frozen=True, gc=False):
    driver: str
    pool: str
    generation: int
    slice_count: int  # of its pool
    devices: tuple[Device, ...]


class DeviceClass(Struct, frozen=True, gc=False):
    expressions: tuple[str, ...]
    extended_resource: str
    created_at: float


def parse_resource_slice(source: ResourceSliceObject) -> ResourceSlice:
    spec = source.spec
    return ResourceSlice(
        driver=sys.intern(spec.driver),
        pool=sys.intern(spec.pool.name),
        generation=spec.pool.generation,
        slice_count=spec.pool.resource_slice_count,
        devices=tuple(_parse_device(device, spec) for device in spec.devices or ()),
    )


def parse_device_class(source: DeviceClassObject) -> DeviceClass:
    return DeviceClass(
        expressions=tuple(selector.cel.expression for selector in source.spec.selectors),
        extended_resource=source.spec.extended_resource_name,
        created_at=to_epoch_seconds(source.metadata.creation_timestamp),
    )


def parse_field(section: str, qualified_name: str, driver: str) -> Field:
    """A name without a domain is in the driver's."""
    domain, _, name = qualified_name.rpartition("/")
    return Field(section, domain or driver, name)


def is_accelerator_driver(driver: str, node_fraction: float) -> bool:
    """`node_fraction` is the fraction of nodes that have its devices. It decides for an unknown vendor."""
    return is_accelerator(f"{driver}/", 1.0 if _ORDINARY_DRIVER.search(driver) else node_fraction)


def _parse_device(source: DeviceObject, spec: ResourceSliceSpec) -> Device:
    values: dict[Field, FieldValue] = {
        parse_field("attributes", name, spec.driver): value
        for name, attribute in source.attributes.items()
        if (value := _parse_attribute(attribute)) is not None
    }
    for name, capacity in source.capacity.items():
        values[parse_field("capacity", name, spec.driver)] = sys.intern(str(capacity.value))
    node = sys.intern(spec.node_name or source.node_name)
    if not node:
        kind = DeviceKind.MULTI_NODE
    elif source.consumes_counters:
        kind = DeviceKind.PARTITIONABLE
    else:
        kind = DeviceKind.SHARED if source.allow_multiple_allocations else DeviceKind.EXCLUSIVE
    taints = tuple(taint for taint in source.taints if taint.effect in ("NoSchedule", "NoExecute"))
    schema = DeviceSchema(spec.driver, tuple(values), kind, source.allow_multiple_allocations, taints)
    return Device(sys.intern(source.name), node, intern_value(schema), tuple(values.values()))


def _parse_attribute(attribute: DeviceAttribute) -> FieldValue | None:
    if attribute.string is not None:
        return sys.intern(attribute.string)
    if attribute.version is not None:
        return intern_value(Version(attribute.version))
    return attribute.bool if attribute.int is None else attribute.int
