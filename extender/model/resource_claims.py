"""The compact, immutable representations of ResourceClaims, their templates, and pods' references to them."""

import sys

from msgspec import Struct

from extender.model.api_types import NodeSelector, PodObject, Toleration
from extender.model.device_api_types import (
    DeviceRequest,
    ExactDeviceRequest,
    ResourceClaimObject,
    ResourceClaimSpec,
)
from extender.model.devices import DeviceId
from extender.model.owner import find_controller
from extender.util.interning import intern_value

ALL_DEVICES = 0  # the count of a request with `allocationMode: All`
# Stands for the name in spec.resourceClaims of the claim that kube-scheduler creates for extended resources.
EXTENDED_RESOURCE_CLAIM = "(extended resources)"
MAX_CLAIMS_PER_POD = 32
# Of a claim's distinct selectors, tolerations and capacity requests. Kubernetes allows over a megabyte.
MAX_SELECTION_CHARACTERS = 4096
_MAX_DEVICE_COUNT = 1024  # Kubernetes allocates at most 32 devices to a claim

COMPLEX_CLAIMS = "its ResourceClaims have too many requests or too long selectors"
UNSUPPORTED_CONSTRAINTS = "its ResourceClaims have constraints that Stowage can't verify"
UNSUPPORTED_REQUEST = "its ResourceClaims have a type of request that Stowage doesn't know"


class ClaimSource(Struct, frozen=True, gc=False):
    """An item of a pod's spec.resourceClaims."""

    name: str  # within the pod
    object_name: str  # of the ResourceClaimTemplate or the ResourceClaim
    is_template: bool


class DeviceClaims(Struct, frozen=True, gc=False, cache_hash=True):
    """What a pod requests. Equal for the pods of one template."""

    namespace: str
    sources: tuple[ClaimSource, ...]  # more than MAX_CLAIMS_PER_POD means that the list is truncated


class PodClaims(Struct, frozen=True, gc=False):
    requested: DeviceClaims | None
    # From the pod's status: each source's name and its generated claim's, which is empty if it needs none.
    generated_names: tuple[tuple[str, str], ...] = ()


class Selection(Struct, frozen=True, gc=False, cache_hash=True):
    """The conditions that a device must meet for a request."""

    class_name: str
    expressions: tuple[str, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    min_capacity: tuple[tuple[str, str], ...] = ()


class Alternative(Struct, frozen=True, gc=False):
    selection: Selection
    count: int  # or ALL_DEVICES


type Request = tuple[Alternative, ...]  # several for firstAvailable


class Bundle(Struct, frozen=True, gc=False, cache_hash=True):
    """Requests that must be counted together, because a constraint links them or they compete for devices."""

    requests: tuple[Request, ...]
    match_attributes: tuple[str, ...] = ()  # all the devices must have equal values of these

    @property
    def selections(self) -> list[Selection]:
        return list(dict.fromkeys(option.selection for request in self.requests for option in request))


class ClaimSpec(Struct, frozen=True, gc=False, cache_hash=True):
    bundles: tuple[Bundle, ...]
    admin_requests: tuple[Alternative, ...] = ()  # these need devices to exist, and take none
    uncountable_reason: str = ""


class ResourceClaim(Struct, frozen=True, gc=False):
    spec: ClaimSpec
    generated_for: tuple[str, str] | None  # the pod's UID, and the source's name or EXTENDED_RESOURCE_CLAIM
    is_allocated: bool
    devices: tuple[DeviceId, ...]
    node_selector: NodeSelector | None  # where the allocated devices are available; None means everywhere
    sole_consumer: str  # the UID of the only pod that it is reserved for, or empty


def parse_pod_claims(source: PodObject) -> PodClaims | None:
    if not source.spec.resource_claims:
        return None
    sources = tuple(
        ClaimSource(
            claim.name,
            claim.resource_claim_template_name or claim.resource_claim_name or "",
            bool(claim.resource_claim_template_name),
        )
        for claim in source.spec.resource_claims[: MAX_CLAIMS_PER_POD + 1]
    )
    statuses = source.status.resource_claim_statuses[:MAX_CLAIMS_PER_POD]
    return PodClaims(
        intern_value(DeviceClaims(source.metadata.namespace, sources)),
        tuple((sys.intern(status.name), status.resource_claim_name or "") for status in statuses),
    )


def parse_resource_claim(source: ResourceClaimObject) -> ResourceClaim:
    annotations, allocation = source.metadata.annotations or {}, source.status.allocation
    source_name = annotations.get("resource.kubernetes.io/pod-claim-name", "")[:253]
    if "resource.kubernetes.io/extended-resource-claim" in annotations:
        source_name = EXTENDED_RESOURCE_CLAIM
    owner = find_controller(source.metadata)
    consumers = source.status.reserved_for
    return ResourceClaim(
        spec=parse_claim_spec(source.spec),
        generated_for=(owner.uid, sys.intern(source_name)) if owner and source_name else None,
        is_allocated=allocation is not None,
        devices=tuple(
            (sys.intern(result.driver), sys.intern(result.pool), sys.intern(result.device))
            for result in (allocation.devices.results if allocation else ())
            if not result.admin_access
        ),
        node_selector=intern_value(allocation.node_selector) if allocation else None,
        sole_consumer=consumers[0].uid if len(consumers) == 1 else "",
    )


def parse_claim_spec(source: ResourceClaimSpec) -> ClaimSpec:
    reason = ""
    requests: dict[str, Request] = {}
    admin_requests: list[Alternative] = []
    for index, request in enumerate(source.devices.requests or ()):
        options = _get_options(request)
        if not options or any(option.allocation_mode not in ("ExactCount", "All") for option in options):
            reason = UNSUPPORTED_REQUEST
        elif options[0].admin_access:
            admin_requests.append(_parse_alternative(options[0]))
        else:
            requests[request.name or str(index)] = tuple(map(_parse_alternative, options))
    selections = {option.selection for request in (*requests.values(), admin_requests) for option in request}
    if sum(map(count_selection_characters, selections)) > MAX_SELECTION_CHARACTERS:
        # The counts are kept, so that such a pod's devices can still be assumed.
        bundles = (
            Bundle(
                (tuple(Alternative(Selection(item.selection.class_name), item.count) for item in request),)
            )
            for request in requests.values()
        )
        return intern_value(ClaimSpec(tuple(bundles), (), COMPLEX_CLAIMS))

    attributes_by_scope: dict[frozenset[str], set[str]] = {}
    for constraint in source.devices.constraints:
        scope = frozenset(constraint.requests or requests)
        is_supported = (
            constraint.match_attribute
            and not (admin_requests and not constraint.requests)
            and scope <= requests.keys()
            and all(scope == other or scope.isdisjoint(other) for other in attributes_by_scope)
            and all(option.count != ALL_DEVICES for name in scope for option in requests[name])
        )
        if not is_supported:
            reason = UNSUPPORTED_CONSTRAINTS
        elif scope:
            attributes_by_scope.setdefault(scope, set()).add(constraint.match_attribute)
    constrained = [
        Bundle(tuple(requests.pop(name) for name in list(requests) if name in scope), tuple(sorted(names)))
        for scope, names in attributes_by_scope.items()
    ]
    independent = [Bundle((request,)) for request in requests.values()]
    return intern_value(ClaimSpec((*constrained, *independent), tuple(admin_requests), reason))


def count_selection_characters(selection: Selection) -> int:
    return (
        sum(map(len, selection.expressions))
        + sum(len(toleration.key) + len(toleration.value) + 16 for toleration in selection.tolerations)
        + sum(len(name) + len(quantity) for name, quantity in selection.min_capacity)
    )


def _get_options(request: DeviceRequest) -> tuple[ExactDeviceRequest, ...]:
    return (request.exactly,) if request.exactly else request.first_available


def _parse_alternative(source: ExactDeviceRequest) -> Alternative:
    capacity = source.capacity.requests if source.capacity else {}
    selection = Selection(
        source.device_class_name,
        tuple(selector.cel.expression for selector in source.selectors),
        source.tolerations,
        tuple(sorted((name, str(quantity)) for name, quantity in capacity.items())),
    )
    count = ALL_DEVICES if source.allocation_mode == "All" else min(source.count or 1, _MAX_DEVICE_COUNT)
    return Alternative(intern_value(selection), count)
