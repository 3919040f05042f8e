"""The handlers of the resource.k8s.io kinds (Dynamic Resource Allocation)."""

from collections.abc import Callable, Iterable
from typing import Any

from extender.cache.cluster_cache import ClusterCache
from extender.kube.event_handlers import EventHandler
from extender.model.device_api_types import (
    DeviceClassObject,
    ResourceClaimObject,
    ResourceClaimTemplateObject,
    ResourceSliceObject,
)
from extender.model.devices import parse_device_class, parse_resource_slice
from extender.model.resource_claims import parse_claim_spec, parse_resource_claim

_API_PATH = "/apis/resource.k8s.io/v1"


class DeviceEventHandler[Record](EventHandler[Record]):
    is_required, is_api_optional = False, True

    def __init__(
        self,
        cache: ClusterCache,
        kind: str,
        api_type: Any,
        parse: Callable[[Any], Record],
        set_record: Callable[[str, Record | None], None],
    ) -> None:
        super().__init__(cache)
        self.kind, self.api_type = kind, api_type
        self.path = f"{_API_PATH}/{kind.lower()}{'es' if kind.endswith('s') else 's'}"
        self._parse, self._set_record = parse, set_record
        self._keys: set[str] = set()

    def convert(self, api_object: Any) -> tuple[str, Record]:
        metadata = api_object.metadata
        is_namespaced = self.kind.startswith("ResourceClaim")
        key = f"{metadata.namespace}/{metadata.name}" if is_namespaced else metadata.name
        return key, self._parse(api_object)

    def put(self, key: str, record: Record, now: float) -> None:
        self._keys.add(key)
        self._set_record(key, record)

    def remove(self, key: str, final_record: Record | None, now: float) -> None:
        self._keys.discard(key)
        self._set_record(key, None)

    def get_known_keys(self) -> Iterable[str]:
        return self._keys


def build_device_handlers(cache: ClusterCache) -> list[EventHandler[Any]]:
    devices = cache.devices
    return [
        DeviceEventHandler(cache, "DeviceClass", DeviceClassObject, parse_device_class, devices.set_class),
        DeviceEventHandler(
            cache, "ResourceSlice", ResourceSliceObject, parse_resource_slice, devices.set_slice
        ),
        DeviceEventHandler(
            cache,
            "ResourceClaimTemplate",
            ResourceClaimTemplateObject,
            lambda template: parse_claim_spec(template.spec.spec),
            devices.set_template,
        ),
        DeviceEventHandler(
            cache, "ResourceClaim", ResourceClaimObject, parse_resource_claim, devices.set_claim
        ),
    ]
