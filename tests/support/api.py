"""A minimal Kubernetes API client for tests. Objects are plain dicts."""

import builtins
import json
import ssl
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx

type JsonObject = dict[str, Any]

THREAD_COUNT = 8
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_MERGE_PATCH = "application/strategic-merge-patch+json"


class ApiError(Exception):
    def __init__(self, response: httpx.Response) -> None:
        request = response.request
        super().__init__(f"{request.method} {request.url.path}: {response.status_code} {response.text}")
        self.status = response.status_code


def build_reference(
    api_version: str, kind: str, name: str | None = None, namespace: str | None = None
) -> JsonObject:
    """Return the fields that identify an object to `get`, `patch` and `delete`."""
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}}


class ApiClient:
    """`get`, `patch` and `delete` take an object or a reference. Its namespace defaults to `default`.

    `list` and `delete_all` take an apiVersion and a kind, and cover all namespaces if `namespace` is None.
    """

    def __init__(self, url: str, token: str, tls: ssl.SSLContext) -> None:
        self.http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            verify=tls,
            timeout=120,
            trust_env=False,
        )
        self._resources: dict[tuple[str, str], JsonObject] = {}

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = "application/json",
        **params: Any,
    ) -> JsonObject:
        response = self.http.request(
            method,
            path,
            content=None if body is None else json.dumps(body),
            headers={"Content-Type": content_type, "Accept-Encoding": "identity"},
            params=params,
        )
        if response.is_error:
            raise ApiError(response)
        return response.json()

    def create(self, obj: JsonObject, **params: Any) -> JsonObject:
        """The API server stores a new Node's `status` but discards a new Pod's: use `patch_status`."""
        return self.request("POST", self._get_collection_path(obj), obj, **params)

    def create_many(self, objects: Iterable[JsonObject]) -> builtins.list[JsonObject]:
        """Create `objects` concurrently, in no fixed order. Return the results in input order."""
        with ThreadPoolExecutor(THREAD_COUNT) as pool:
            return list(pool.map(self.create, objects))

    def get(self, obj: JsonObject) -> JsonObject:
        return self.request("GET", self.get_path(obj))

    def list(
        self, api_version: str, kind: str, namespace: str | None = None, **params: Any
    ) -> builtins.list[JsonObject]:
        """`params` are query parameters, such as `labelSelector="app=web"`."""
        path = self._build_collection_path(api_version, kind, namespace)
        items = self.request("GET", path, **params)["items"]
        return [{"apiVersion": api_version, "kind": kind, **item} for item in items]

    def patch(self, obj: JsonObject, patch: JsonObject, content_type: str = MERGE_PATCH) -> JsonObject:
        return self.request("PATCH", self.get_path(obj), patch, content_type)

    def patch_status(
        self, obj: JsonObject, status: JsonObject, content_type: str = MERGE_PATCH
    ) -> JsonObject:
        """STRATEGIC_MERGE_PATCH merges `status.conditions` by type; MERGE_PATCH replaces the list."""
        return self.request("PATCH", f"{self.get_path(obj)}/status", {"status": status}, content_type)

    def delete(self, obj: JsonObject, grace_seconds: int = 0) -> None:
        """`grace_seconds` defaults to 0 because no kubelet runs to confirm that a pod has stopped."""
        self.request("DELETE", self.get_path(obj), _build_delete_options(grace_seconds))

    def delete_all(self, api_version: str, kind: str, namespace: str | None = None, **params: Any) -> None:
        namespaces = {namespace}
        if namespace is None and self._discover_resource(api_version, kind)["namespaced"]:
            namespaces = {item["metadata"]["namespace"] for item in self.list(api_version, kind, **params)}
        for name in namespaces:
            path = self._build_collection_path(api_version, kind, name)
            self.request("DELETE", path, _build_delete_options(0), **params)

    def get_path(self, obj: JsonObject) -> str:
        return f"{self._get_collection_path(obj)}/{obj['metadata']['name']}"

    def _get_collection_path(self, obj: JsonObject) -> str:
        return self._build_collection_path(
            obj["apiVersion"], obj["kind"], obj["metadata"].get("namespace") or "default"
        )

    def _build_collection_path(self, api_version: str, kind: str, namespace: str | None) -> str:
        resource = self._discover_resource(api_version, kind)
        scope = f"/namespaces/{namespace}" if namespace and resource["namespaced"] else ""
        return f"{_build_group_path(api_version)}{scope}/{resource['name']}"

    def _discover_resource(self, api_version: str, kind: str) -> JsonObject:
        if (api_version, kind) not in self._resources:
            for resource in self.request("GET", _build_group_path(api_version))["resources"]:
                if "/" not in resource["name"]:
                    self._resources[api_version, resource["kind"]] = resource
        return self._resources[api_version, kind]


def _build_group_path(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _build_delete_options(grace_seconds: int) -> JsonObject:
    # Jobs orphan their pods by default, and then remain until the garbage collector has run.
    return {"gracePeriodSeconds": grace_seconds, "propagationPolicy": "Background"}
