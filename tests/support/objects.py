"""Builders of Kubernetes manifests, as plain dicts."""

import time
from datetime import UTC, datetime

ZONE = "topology.kubernetes.io/zone"
RACK = "topology.kubernetes.io/rack"
HOSTNAME = "kubernetes.io/hostname"
GPU = "nvidia.com/gpu"


def format_timestamp(epoch_seconds):
    return datetime.fromtimestamp(epoch_seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def build_node(
    name,
    cpu=8,
    memory="32Gi",
    *,
    zone=None,
    rack=None,
    labels=None,
    annotations=None,
    taints=(),
    gpus=0,
    swap=0,
    addresses=(),
    images=None,
):
    """`images` maps the names of the images that the node has pulled to their sizes in bytes."""
    resources = {"cpu": str(cpu), "memory": memory, "pods": "110", **({GPU: str(gpus)} if gpus else {})}
    topology_labels = {key: value for key, value in ((ZONE, zone), (RACK, rack)) if value}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {HOSTNAME: name, **topology_labels, **(labels or {})},
            "annotations": annotations or {},
        },
        "spec": {"taints": list(taints)},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "addresses": [{"type": kind, "address": address} for kind, address in addresses],
            "nodeInfo": {"swap": {"capacity": swap}} if swap else {},
            "images": [{"names": [image], "sizeBytes": size} for image, size in (images or {}).items()],
        },
    }


def build_racks(node_counts, **options):
    """Return nodes by "zone/rack" path: `{"a/r1": 2}` yields a-r1-0 and a-r1-1, in rack r1 of zone a."""
    return [
        build_node(
            f"{path.replace('/', '-')}-{index}", zone=path.split("/")[0], rack=path.split("/")[1], **options
        )
        for path, count in node_counts.items()
        for index in range(count)
    ]


def build_pod_template(
    cpu="500m",
    memory="256Mi",
    *,
    gpus=0,
    limits=None,
    image="example.com/app",
    labels=None,
    placement=None,
    scheduler="stowage",
    **spec,
):
    """`placement` holds Stowage's annotations, without the key prefix. `spec` extends the PodSpec.

    A `cpu` or `memory` of None omits that request.
    """
    requests = {key: str(value) for key, value in (("cpu", cpu), ("memory", memory)) if value is not None}
    resources = {"requests": requests, "limits": {**(limits or {}), **({GPU: str(gpus)} if gpus else {})}}
    annotations = {f"stowage.scheduler/{key}": str(value) for key, value in (placement or {}).items()}
    return {
        "metadata": {"labels": dict(labels or {}), "annotations": annotations},
        "spec": {
            "schedulerName": scheduler,
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "main", "image": image, "resources": resources}],
            **spec,
        },
    }


def build_pod(name, *args, namespace="default", owner=None, **options):
    """`owner` is a manifest that has a UID, or a (kind, name) pair."""
    manifest = {"apiVersion": "v1", "kind": "Pod", **build_pod_template(*args, **options)}
    manifest["metadata"] |= {"name": name, "namespace": namespace}
    if owner:
        if isinstance(owner, tuple):
            owner = build_custom_owner("apps/v1", *owner)
        manifest["metadata"]["ownerReferences"] = [build_owner_reference(owner)]
    return manifest


def build_pods(app, pod_count, *args, labels=None, **options):
    """Return pods named `<app>-<index>` and labelled `app=<app>`."""
    labels = {"app": app, **(labels or {})}
    return [build_pod(f"{app}-{index}", *args, labels=labels, **options) for index in range(pod_count)]


def build_custom_owner(api_version, kind, name):
    """Return an owner that is never created. The garbage collector ignores one of an unserved kind."""
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "uid": name}}


def build_owner_reference(owner):
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True, **identity}


def build_deployment(name, replicas, *args, kind="Deployment", strategy=None, labels=None, **options):
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": {"app": name}},
        "template": build_pod_template(*args, labels={"app": name, **(labels or {})}, **options),
        **({"strategy": strategy} if strategy else {}),
    }
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": "default"},
        "spec": spec,
    }


def build_replication_controller(name, replicas, *args, **options):
    manifest = build_deployment(name, replicas, *args, kind="ReplicationController", **options)
    manifest["spec"]["selector"] = {"app": name}
    return manifest | {"apiVersion": "v1"}


def build_service(app):
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": app, "namespace": "default"},
        "spec": {"clusterIP": "None", "selector": {"app": app}},
    }


def build_job(name, pod_count, *args, **options):
    template = build_pod_template(*args, labels={"app": name}, restartPolicy="Never", **options)
    spec = {"parallelism": pod_count, "completions": pod_count, "backoffLimit": 100, "template": template}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "namespace": "default"},
        "spec": spec,
    }


def build_node_metrics(name, cpu, memory="1Gi", timestamp=None):
    return {
        "apiVersion": "metrics.k8s.io/v1beta1",
        "kind": "NodeMetrics",
        "metadata": {"name": name},
        "timestamp": format_timestamp(timestamp or time.time()),
        "window": "20s",
        "usage": {"cpu": str(cpu), "memory": str(memory)},
    }


def build_pod_metrics(name, cpu, memory="256Mi", timestamp=None, namespace="default"):
    return {
        "apiVersion": "metrics.k8s.io/v1beta1",
        "kind": "PodMetrics",
        "metadata": {"name": name, "namespace": namespace},
        "timestamp": format_timestamp(timestamp or time.time()),
        "window": "20s",
        "containers": [{"name": "main", "usage": {"cpu": str(cpu), "memory": str(memory)}}],
    }


def build_preferred_node_affinity(key, *values, weight=50):
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}
    return {
        "nodeAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": weight, "preference": term}]
        }
    }


def build_preferred_pod_affinity(app, key=HOSTNAME, *, kind="podAffinity", weight=50, **term):
    term |= {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}
    return {
        kind: {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": weight, "podAffinityTerm": term}]
        }
    }


def build_soft_spread_constraint(app, key=ZONE):
    selector = {"matchLabels": {"app": app}}
    return {
        "maxSkew": 1,
        "topologyKey": key,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": selector,
    }


def build_priority_class(name, value):
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": value,
    }
