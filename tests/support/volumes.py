"""Builders of volume manifests, and their delivery to an InMemoryCluster."""

import msgspec

from extender.kube.volume_handlers import build_volume_handlers
from tests.support.objects import HOSTNAME, ZONE, build_deployment


def build_storage_class(name="local", provisioner="kubernetes.io/no-provisioner", zones=(), is_default=False):
    annotations = {"storageclass.kubernetes.io/is-default-class": "true"} if is_default else {}
    return {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": name, "annotations": annotations},
        "provisioner": provisioner,
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowedTopologies": [{"matchLabelExpressions": [{"key": ZONE, "values": [zone]}]} for zone in zones],
    }


def build_volume(name, *nodes, zone=None, class_name="local", size="10Gi", claim=None, labels=None, **spec):
    """The volume is accessible from `nodes`, else from `zone`, else from any node. `claim` pre-binds it."""
    if nodes or zone:
        requirement = {"key": HOSTNAME if nodes else ZONE, "operator": "In", "values": list(nodes) or [zone]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [requirement]}]}}
    if claim:
        spec["claimRef"] = {"namespace": "default", "name": claim}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": {
            "storageClassName": class_name,
            "capacity": {"storage": size},
            "accessModes": ["ReadWriteOnce"],
            "csi": {"driver": "example.com", "volumeHandle": name},
            **spec,
        },
    }


def build_claim_spec(class_name="local", size="10Gi", **spec):
    return {
        "storageClassName": class_name,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": size}},
        **spec,
    }


def build_claim(name, *args, annotations=None, **options):
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": "default", "annotations": annotations or {}},
        "spec": build_claim_spec(*args, **options),
    }


def build_claim_volumes(*claim_names):
    """Return a pod's spec.volumes."""
    return [
        {"name": f"volume-{index}", "persistentVolumeClaim": {"claimName": name}}
        for index, name in enumerate(claim_names)
    ]


def build_statefulset(name, replicas, *args, policy, class_name, **options):
    """Each pod has the claim `data-<pod name>`."""
    manifest = build_deployment(name, replicas, *args, kind="StatefulSet", **options)
    claim_template = {"metadata": {"name": "data"}, "spec": build_claim_spec(class_name)}
    manifest["spec"] |= {"podManagementPolicy": policy, "volumeClaimTemplates": [claim_template]}
    return manifest


def put_storage_objects(cluster, *manifests):
    for manifest in manifests:
        handler, key, record = _convert_manifest(cluster, manifest)
        handler.put(key, record, cluster.now)


def remove_storage_objects(cluster, *manifests):
    for manifest in manifests:
        handler, key, record = _convert_manifest(cluster, manifest)
        handler.remove(key, record, cluster.now)


def _convert_manifest(cluster, manifest):
    [handler] = (item for item in build_volume_handlers(cluster.cache) if item.kind == manifest["kind"])
    return handler, *handler.convert(msgspec.convert(manifest, handler.api_type))
