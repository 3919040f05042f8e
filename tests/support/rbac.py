"""Grants cluster-wide permissions on a real API server."""

import uuid

from tests.support.api import build_reference
from tests.support.processes import wait_until

_API_GROUP = "rbac.authorization.k8s.io"


def grant_permissions(api, subject_kind, subject_name, verbs, resources):
    """Allow a User or Group `verbs` on `resources` of any API group, and wait until that takes effect."""
    name = str(uuid.uuid4())
    rules = [{"apiGroups": ["*"], "resources": resources, "verbs": verbs}]
    api.create(build_reference(f"{_API_GROUP}/v1", "ClusterRole", name) | {"rules": rules})
    binding = {
        "subjects": [{"apiGroup": _API_GROUP, "kind": subject_kind, "name": subject_name}],
        "roleRef": {"apiGroup": _API_GROUP, "kind": "ClusterRole", "name": name},
    }
    api.create(build_reference(f"{_API_GROUP}/v1", "ClusterRoleBinding", name) | binding)
    resource, _, subresource = resources[0].partition("/")
    attributes = {"verb": verbs[0], "resource": resource, "subresource": subresource}
    subject = {"user": subject_name} if subject_kind == "User" else {"groups": [subject_name]}
    review = build_reference("authorization.k8s.io/v1", "SubjectAccessReview") | {
        "spec": {"resourceAttributes": attributes, **subject}
    }
    wait_until(lambda: api.create(review)["status"]["allowed"], 30, "the role binding to take effect")


def create_service_account(api, name):
    """Return the user name and a token of a new service account that has no permissions."""
    account = api.create(build_reference("v1", "ServiceAccount", name))
    token_request = api.request("POST", f"{api.get_path(account)}/token", {"spec": {}})
    return f"system:serviceaccount:default:{name}", token_request["status"]["token"]
