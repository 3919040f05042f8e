"""What Kubernetes' own controllers add to a pod template. Operators create their pods through these."""

from collections.abc import Mapping
from typing import NamedTuple

from extender.files.rank_request import DRY_RUN_UID
from extender.model.api_types import OwnerReference, PodObject
from extender.model.owner import CONTROLLER_REVISION_LABEL, TEMPLATE_HASH_LABELS, Parent


class Controller(NamedTuple):
    """A pod's direct owner."""

    kind: str
    name: str
    uid: str  # if empty, the owner of the same name in the cluster, because `kubectl apply` would update it
    pod_count: int  # the pods that it runs concurrently
    labels: Mapping[str, str] = frozendict()  # added to each pod
    parent: Parent | None = None

    def add_labels(self, labels: Mapping[str, str]) -> Controller:
        return self._replace(labels={**self.labels, **labels})

    def build_reference(self) -> OwnerReference:
        return OwnerReference(self.kind, self.name, self.uid, controller=True)


class PodTemplate(NamedTuple):
    name: str  # distinguishes the templates of one workload
    pod: PodObject
    controller: Controller | None
    pod_count: int  # over all owners that use the template within one group


def build_dry_run_id(name: str) -> str:
    """Return a stand-in for a generated name, hash or UID, which differs between workloads."""
    return f"{name}-{DRY_RUN_UID}"


def build_replica_set(parent: Parent, pod_count: int) -> Controller:
    """Return a new revision of a Deployment or a Rollout."""
    labels = {TEMPLATE_HASH_LABELS[parent.kind]: DRY_RUN_UID}
    return Controller("ReplicaSet", build_dry_run_id(parent.name), DRY_RUN_UID, pod_count, labels, parent)


def build_stateful_set(name: str, uid: str, pod_count: int, ordinal: int = 0) -> Controller:
    labels = {
        CONTROLLER_REVISION_LABEL: build_dry_run_id(name),
        "statefulset.kubernetes.io/pod-name": f"{name}-{ordinal}",
        "apps.kubernetes.io/pod-index": str(ordinal),
    }
    return Controller("StatefulSet", name, uid, pod_count, labels)


def build_job(name: str, pod_count: int, parent: Parent | None, uid: str = "") -> Controller:
    """Without `uid` the Job is new, because a Job's template is immutable."""
    uid = uid or build_dry_run_id(name)
    labels = {
        prefix + key: value
        for prefix in ("batch.kubernetes.io/", "")
        for key, value in (("job-name", name), ("controller-uid", uid))
    }
    return Controller("Job", name, uid, pod_count, labels, parent)
