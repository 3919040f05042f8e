"""Builders of resource.k8s.io manifests, as plain dicts."""

import msgspec

from extender.kube.device_handlers import build_device_handlers
from tests.support.api import build_reference

API_VERSION = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"
NIC_DRIVER = "nic.example.com"


def build_device(name, memory=None, fields=None, **attributes):
    """An attribute's value is a str, an int, a bool or a DeviceAttribute. `fields` extends the Device."""
    type_names = {str: "string", int: "int", bool: "bool"}
    return {
        "name": name,
        "attributes": {
            key: value if isinstance(value, dict) else {type_names[type(value)]: value}
            for key, value in attributes.items()
        },
        "capacity": {"memory": {"value": memory}} if memory else {},
        **(fields or {}),
    }


def build_slice(node_name, devices, *, driver=DRIVER, name=None, generation=1, slice_count=1):
    """`devices` is a list or a count. With `node_name=None`, every node can use them."""
    if isinstance(devices, int):
        devices = [build_device(f"device-{index}") for index in range(devices)]
    pool = node_name or "fabric"
    spec = {
        "driver": driver,
        "pool": {"name": pool, "generation": generation, "resourceSliceCount": slice_count},
        "devices": devices,
        **({"nodeName": node_name} if node_name else {"allNodes": True}),
    }
    return build_reference(API_VERSION, "ResourceSlice", name or f"{pool}-{driver}") | {"spec": spec}


def build_device_class(driver=DRIVER, *, name=None, **spec):
    spec["selectors"] = [{"cel": {"expression": f'device.driver == "{driver}"'}}]
    return build_reference(API_VERSION, "DeviceClass", name or driver) | {"spec": spec}


def build_request(count=1, *expressions, class_name=DRIVER, **fields):
    """`count` is a number or "All"."""
    return {
        "deviceClassName": class_name,
        "selectors": [{"cel": {"expression": expression}} for expression in expressions],
        **({"allocationMode": "All"} if count == "All" else {"count": count}),
        **fields,
    }


def build_claim_spec(*requests, constraints=()):
    """A list among `requests` is a firstAvailable. The requests are named r0, r1 and so on."""
    items = [
        {"firstAvailable": [{"name": f"a{index}", **option} for index, option in enumerate(request)]}
        if isinstance(request, list)
        else {"exactly": request}
        for request in requests or [build_request()]
    ]
    named_items = [{"name": f"r{index}", **item} for index, item in enumerate(items)]
    return {"devices": {"requests": named_items, "constraints": list(constraints)}}


def build_claim_template(name, *requests, **options):
    template = build_reference(API_VERSION, "ResourceClaimTemplate", name, "default")
    return template | {"spec": {"spec": build_claim_spec(*requests, **options)}}


def build_claim(name, *requests, **options):
    claim = build_reference(API_VERSION, "ResourceClaim", name, "default")
    return claim | {"spec": build_claim_spec(*requests, **options)}


def build_generated_claim(pod, *requests, annotations=None):
    """Return the claim that kube-controller-manager creates for `pod`, which must have a UID."""
    metadata = pod["metadata"]
    claim = build_claim(f"{metadata['name']}-devices-x", *requests)
    claim["metadata"] |= {
        "annotations": annotations or {"resource.kubernetes.io/pod-claim-name": "devices"},
        "ownerReferences": [
            {"kind": "Pod", "name": metadata["name"], "uid": metadata["uid"], "controller": True}
        ],
    }
    return claim


def build_allocated_claim(claim, node_name, device_names, *, driver=DRIVER, consumers=(), **result_fields):
    results = [
        {"driver": driver, "pool": node_name, "device": name, **result_fields} for name in device_names
    ]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name]}]}
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}}
    return claim | {"status": {"allocation": allocation, "reservedFor": [{"uid": uid} for uid in consumers]}}


def build_template_references(name):
    """Return a pod's spec.resourceClaims."""
    return [{"name": "devices", "resourceClaimTemplateName": name}]


def build_claim_references(name):
    """Return a pod's spec.resourceClaims."""
    return [{"name": "devices", "resourceClaimName": name}]


def put_device_objects(cache, *manifests):
    """Deliver a watch event for each manifest."""
    for manifest in manifests:
        handler, key, record = _convert_manifest(cache, manifest)
        handler.put(key, record, 0.0)


def remove_device_objects(cache, *manifests):
    for manifest in manifests:
        handler, key, record = _convert_manifest(cache, manifest)
        handler.remove(key, record, 0.0)


def _convert_manifest(cache, manifest):
    handler = next(handler for handler in build_device_handlers(cache) if handler.kind == manifest["kind"])
    metadata = {key: value for key, value in manifest["metadata"].items() if value is not None}
    return handler, *handler.convert(msgspec.convert(manifest | {"metadata": metadata}, handler.api_type))
