"""The handlers of PersistentVolumes, their claims and StorageClasses. Scheduling continues without them."""

import sys
from collections.abc import Iterable
from typing import Any

from extender.cache.cluster_cache import ClusterCache
from extender.kube.event_handlers import EventHandler
from extender.model.volumes import (
    PersistentVolume,
    PersistentVolumeClaimObject,
    PersistentVolumeObject,
    StorageClass,
    StorageClassObject,
    VolumeClaim,
    build_claim_key,
    parse_persistent_volume,
    parse_storage_class,
    parse_volume_claim,
)


class VolumeEventHandler(EventHandler[PersistentVolume]):
    kind, path = "PersistentVolume", "/api/v1/persistentvolumes"
    api_type, is_required = PersistentVolumeObject, False

    def get_key(self, name: str, uid: str) -> str:
        return name

    def convert(self, api_object: PersistentVolumeObject) -> tuple[str, PersistentVolume]:
        return sys.intern(api_object.metadata.name), parse_persistent_volume(api_object)

    def put(self, key: str, record: PersistentVolume, now: float) -> None:
        self.cache.volumes.set_volume(key, record)

    def remove(self, key: str, final_record: PersistentVolume | None, now: float) -> None:
        self.cache.volumes.set_volume(key, None)

    def get_known_keys(self) -> Iterable[str]:
        return self.cache.volumes.volumes

    def on_listed(self) -> None:
        self.cache.volumes.mark_volumes_listed()


class VolumeClaimEventHandler(EventHandler[VolumeClaim]):
    kind, path = "PersistentVolumeClaim", "/api/v1/persistentvolumeclaims"
    api_type, is_required = PersistentVolumeClaimObject, False

    def convert(self, api_object: PersistentVolumeClaimObject) -> tuple[str, VolumeClaim]:
        metadata = api_object.metadata
        return sys.intern(build_claim_key(metadata.namespace, metadata.name)), parse_volume_claim(api_object)

    def put(self, key: str, record: VolumeClaim, now: float) -> None:
        self.cache.volumes.set_claim(key, record)

    def remove(self, key: str, final_record: VolumeClaim | None, now: float) -> None:
        self.cache.volumes.set_claim(key, None)

    def get_known_keys(self) -> Iterable[str]:
        return self.cache.volumes.claims


class StorageClassEventHandler(EventHandler[StorageClass]):
    kind, path = "StorageClass", "/apis/storage.k8s.io/v1/storageclasses"
    api_type, is_required = StorageClassObject, False

    def get_key(self, name: str, uid: str) -> str:
        return name

    def convert(self, api_object: StorageClassObject) -> tuple[str, StorageClass]:
        return api_object.metadata.name, parse_storage_class(api_object)

    def put(self, key: str, record: StorageClass, now: float) -> None:
        self.cache.volumes.set_class(key, record)

    def remove(self, key: str, final_record: StorageClass | None, now: float) -> None:
        self.cache.volumes.set_class(key, None)

    def get_known_keys(self) -> Iterable[str]:
        return self.cache.volumes.classes


def build_volume_handlers(cache: ClusterCache) -> list[EventHandler[Any]]:
    return [StorageClassEventHandler(cache), VolumeEventHandler(cache), VolumeClaimEventHandler(cache)]
