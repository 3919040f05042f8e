"""The subset of the resource.k8s.io/v1 API (Dynamic Resource Allocation) that the extender reads."""

from typing import Annotated

from msgspec import Meta, field

from extender.model.api_types import ApiObject, Metadata, Name, NodeSelector, Taint, Toleration
from extender.model.quantities import Quantity

type _Integer = int
type _Boolean = bool


class DeviceAttribute(ApiObject, frozen=True):
    string: str | None = None
    version: str | None = None
    int: _Integer | None = None
    bool: _Boolean | None = None


class DeviceCapacity(ApiObject, frozen=True):
    value: Quantity = 0


class DeviceObject(ApiObject, frozen=True):
    name: Name
    attributes: dict[str, DeviceAttribute] = field(default_factory=dict)
    capacity: dict[str, DeviceCapacity] = field(default_factory=dict)
    consumes_counters: tuple[ApiObject, ...] = ()
    allow_multiple_allocations: bool = False
    node_name: Name = ""
    taints: tuple[Taint, ...] = ()


class ResourcePool(ApiObject, frozen=True):
    name: Name
    generation: int = 0
    resource_slice_count: int = 1


class ResourceSliceSpec(ApiObject, frozen=True):
    driver: Name
    pool: ResourcePool
    node_name: Name = ""
    devices: tuple[DeviceObject, ...] | None = None


class ResourceSliceObject(ApiObject, frozen=True):
    metadata: Metadata
    # A watch bookmark has an empty spec.
    spec: ResourceSliceSpec = ResourceSliceSpec("", ResourcePool(""))


class CelSelector(ApiObject, frozen=True):
    expression: str = ""


class DeviceSelector(ApiObject, frozen=True):
    cel: CelSelector = CelSelector()


class DeviceClassSpec(ApiObject, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""


class DeviceClassObject(ApiObject, frozen=True):
    metadata: Metadata
    spec: DeviceClassSpec = DeviceClassSpec()


class CapacityRequirements(ApiObject, frozen=True):
    requests: dict[str, Quantity] = field(default_factory=dict)


class ExactDeviceRequest(ApiObject, frozen=True):
    """The field `exactly`, or an item of `firstAvailable`."""

    device_class_name: Name
    name: Name = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: Annotated[int, Meta(ge=0)] = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequirements | None = None


class DeviceRequest(ApiObject, frozen=True):
    name: Name = ""
    exactly: ExactDeviceRequest | None = None
    first_available: tuple[ExactDeviceRequest, ...] = ()


class DeviceConstraint(ApiObject, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: Name = ""


class DeviceClaim(ApiObject, frozen=True):
    requests: tuple[DeviceRequest, ...] | None = None
    constraints: tuple[DeviceConstraint, ...] = ()


class ResourceClaimSpec(ApiObject, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class AllocatedDevice(ApiObject, frozen=True):
    driver: Name
    pool: Name
    device: Name
    admin_access: bool | None = None


class AllocatedDevices(ApiObject, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()


class AllocationResult(ApiObject, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None


class ClaimConsumer(ApiObject, frozen=True):
    uid: Name = ""


class ResourceClaimStatus(ApiObject, frozen=True):
    allocation: AllocationResult | None = None
    reserved_for: tuple[ClaimConsumer, ...] = ()


class ResourceClaimObject(ApiObject, frozen=True):
    metadata: Metadata
    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()


class ResourceClaimTemplateSpec(ApiObject, frozen=True):
    spec: ResourceClaimSpec = ResourceClaimSpec()


class ResourceClaimTemplateObject(ApiObject, frozen=True):
    metadata: Metadata
    spec: ResourceClaimTemplateSpec = ResourceClaimTemplateSpec()
