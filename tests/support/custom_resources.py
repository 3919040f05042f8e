"""CRDs that replace APIs whose servers the tests don't run. Paths and RBAC match the real APIs."""

from tests.support.api import ApiClient
from tests.support.processes import wait_until


def define_custom_resource(api: ApiClient, api_version: str, plural: str, kind: str, scope: str) -> None:
    """Create a schemaless CRD for `kind`, and wait until the API server serves it."""
    group, version = api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    api.create(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {
                "name": f"{plural}.{group}",
                "annotations": {"api-approved.kubernetes.io": "unapproved"},
            },
            "spec": {
                "group": group,
                "scope": scope,
                "names": {"plural": plural, "kind": kind},
                "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
            },
        }
    )

    def is_served() -> bool:
        is_discovered = f'"{plural}"' in api.http.get(f"/apis/{api_version}").text
        return is_discovered and api.http.get(f"/apis/{api_version}/{plural}").is_success

    wait_until(is_served, 30, f"{kind} to be served")
