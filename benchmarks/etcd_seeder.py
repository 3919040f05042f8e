"""Writes objects directly to etcd, which is much faster than the API. The API server serves them normally."""

import time
from itertools import batched

import httpx
import msgspec

from benchmarks.realistic_objects import build_uid
from tests.support.objects import format_timestamp

_KEY_PREFIXES = frozendict(Node="minions", Pod="pods", ReplicaSet="replicasets")
_MAX_OPERATIONS_PER_TRANSACTION = 100


class EtcdSeeder:
    def __init__(self, control_plane):
        self._http = httpx.Client(base_url=f"{control_plane.etcd_url}/v3/kv", trust_env=False, timeout=300)

    def put_objects(self, manifests):
        operations = map(_build_put_operation, manifests)
        for batch in batched(operations, _MAX_OPERATIONS_PER_TRANSACTION, strict=False):
            self._post("/txn", {"success": batch})

    def delete_pods(self):
        self._post("/deleterange", {"key": b"/registry/pods/", "range_end": b"/registry/pods0"})

    def _post(self, path, body):
        # msgspec encodes bytes as base64, which etcd's JSON gateway requires.
        self._http.post(path, content=msgspec.json.encode(body)).raise_for_status()


def _build_put_operation(manifest):
    """Also sets the manifest's uid and creationTimestamp if they are missing, as the API server would."""
    metadata = manifest["metadata"]
    path = "/".join(
        filter(None, (_KEY_PREFIXES[manifest["kind"]], metadata.get("namespace"), metadata["name"]))
    )
    metadata.setdefault("uid", build_uid(path))
    metadata.setdefault("creationTimestamp", format_timestamp(time.time()))
    return {"requestPut": {"key": f"/registry/{path}".encode(), "value": msgspec.json.encode(manifest)}}
