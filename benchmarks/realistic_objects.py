"""Nodes and pods about as large as those of a managed cluster: 8 KB and 6 KB of JSON."""

import hashlib
import time

from tests.support import objects


def compute_digest(value):
    return hashlib.sha256(str(value).encode()).hexdigest()


def build_uid(seed):
    digest = compute_digest(seed)
    return "-".join((digest[:8], digest[8:12], digest[12:16], digest[16:20], digest[20:32]))


def format_node_name(index):
    return f"ip-10-{index // 250}-{index % 250}-17.eu-west-1.compute.internal"


def build_node(index):
    """Nodes are grouped into racks of 16, and racks rotate through three zones."""
    name, rack = format_node_name(index), index // 16
    labels = {f"example.com/attribute-{number}": f"value-{index % (number + 2)}" for number in range(15)}
    manifest = objects.build_node(
        name,
        64,
        "256Gi",
        zone=f"zone-{rack % 3}",
        rack=f"r{rack}",
        labels=labels,
        addresses=[("InternalDNS", name)],
    )
    now = objects.format_timestamp(time.time())
    manifest["status"]["conditions"] = [
        {
            "type": kind,
            "status": str(kind == "Ready"),
            "reason": f"Kubelet{kind}",
            "message": f"kubelet reports on {kind}",
            "lastHeartbeatTime": now,
            "lastTransitionTime": now,
        }
        for kind in ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
    ]
    manifest["status"]["images"] = [
        {
            "names": [
                f"example.com/team/image-{number}@sha256:{compute_digest(number)}",
                f"example.com/team/image-{number}:v1.2.3",
            ],
            "sizeBytes": 10**8,
        }
        for number in range(30)
    ]
    return manifest


def build_pod(name, app, **options):
    labels = {
        "app": app,
        "app.kubernetes.io/part-of": "shop",
        "team": "platform",
        "pod-template-hash": "7d9f8",
    }
    manifest = objects.build_pod(name, "100m", "128Mi", labels=labels, **options)
    probe = {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10}
    manifest["spec"]["containers"][0] |= {
        "env": [{"name": f"SETTING_{number}", "value": compute_digest(number)} for number in range(16)],
        "ports": [{"name": "http", "containerPort": 8080}],
        "livenessProbe": probe,
        "readinessProbe": probe,
        "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}],
    }
    manifest["spec"]["volumes"] = [{"name": "config", "configMap": {"name": app}}]
    return manifest


def get_running_pod_key(index):
    """Return (namespace, name)."""
    return f"team-{index // 1500}", f"app-{index // 30}-7d9f8-{index}"


def build_running_pod(index, node_count, started_at):
    """Include the status and managed fields that the API server stores. Each Deployment has 30 pods."""
    app, timestamp = f"app-{index // 30}", objects.format_timestamp(started_at)
    namespace, name = get_running_pod_key(index)
    manifest = build_pod(
        name,
        app,
        namespace=namespace,
        owner=("ReplicaSet", f"{app}-7d9f8"),
        nodeName=format_node_name(index % node_count),
    )
    fields = {
        f'k:{{"name":"SETTING_{number}"}}': {".": {}, "f:name": {}, "f:value": {}} for number in range(36)
    }
    managed_fields_entry = {
        "manager": "kube-controller-manager",
        "operation": "Update",
        "apiVersion": "v1",
        "fieldsType": "FieldsV1",
    }
    manifest["metadata"] |= {
        "uid": build_uid(index),
        "creationTimestamp": timestamp,
        "managedFields": [managed_fields_entry | {"fieldsV1": {"f:spec": fields}}],
    }
    resources = manifest["spec"]["containers"][0]["resources"]
    container_status = {
        "name": "main",
        "ready": True,
        "restartCount": 0,
        "image": "example.com/app",
        "imageID": compute_digest(app),
        "containerID": compute_digest(index),
    }
    manifest["status"] = {
        "phase": "Running",
        "startTime": timestamp,
        "conditions": [
            {"type": kind, "status": "True", "lastTransitionTime": timestamp}
            for kind in (
                "PodReadyToStartContainers",
                "Initialized",
                "Ready",
                "ContainersReady",
                "PodScheduled",
            )
        ],
        "containerStatuses": [
            container_status
            | {
                "state": {"running": {"startedAt": timestamp}},
                "resources": resources,
                "allocatedResources": resources["requests"],
            }
        ],
    }
    return manifest


def build_pending_pod(kind, index):
    """`kind` selects the scheduling features that the pod uses; see the keys of `options`."""
    app = f"{kind}-{index // (16 if kind == 'grouped' else 100)}"
    owner = ("ReplicaSet", f"{app}-7d9f8")
    options = {
        "bare": {},
        "owned": {"owner": owner},
        "spread": {"owner": owner, "topologySpreadConstraints": [objects.build_soft_spread_constraint(app)]},
        "affinity": {
            "owner": owner,
            "affinity": objects.build_preferred_pod_affinity(app, kind="podAntiAffinity")
            | objects.build_preferred_node_affinity(objects.ZONE, "zone-1"),
        },
        "prefer": {"owner": owner, "placement": {"prefer": format_node_name(index // 100)}},
        "near": {
            "owner": owner,
            "placement": {"near": f"app=app-{index // 100}", "near-namespace": "team-0"},
        },
        "grouped": {"placement": {"pack": "rack", "group-by": "app", "group-size": 16}},
        "rejected": {"placement": {"prefer": "missing-node", "within": "host"}},
    }[kind]
    return build_pod(f"{kind}-{index}", app, **options)
