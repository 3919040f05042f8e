"""A pod's controller, workload and group, and the rollout behaviour of each workload kind."""

import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from extender.model.api_types import Metadata, OwnerObject, OwnerReference
from extender.model.placement_spec import ANNOTATION_PREFIX, PlacementSpec
from extender.model.requests import Requests
from extender.util.interning import intern_value

# A parent of one of these creates one for each revision.
_REVISION_KINDS = ("ReplicaSet", "ReplicationController")
REPLICATED_KINDS = (*_REVISION_KINDS, "StatefulSet")
SIZED_KINDS = ("Job", *REPLICATED_KINDS)
# The label whose value ends a ReplicaSet's name, by the kind of its parent.
TEMPLATE_HASH_LABELS = frozendict(Deployment="pod-template-hash", Rollout="rollouts-pod-template-hash")
CONTROLLER_REVISION_LABEL = "controller-revision-hash"
MISPLACED_ANNOTATIONS_MESSAGE = (
    f"The {ANNOTATION_PREFIX} annotations on the {{kind}} itself have no effect. "
    "Move them to its pod template."
)
_DESIRED_REPLICAS_ANNOTATIONS = (
    "deployment.kubernetes.io/desired-replicas",
    "rollout.argoproj.io/desired-replicas",
    "kubectl.kubernetes.io/desired-replicas",
)
_INDEX_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
# A CronJob suffixes each Job's name with its scheduled time, in minutes since the epoch.
_CRON_JOB_RUN_NAME = re.compile(r"(.+)-[0-9]{8}")


class RolloutStrategy(Enum):
    """How a workload replaces its pods when its template changes."""

    NONE = auto()
    SURGE = auto()  # each revision has its own owner, and new pods start before old pods terminate
    IN_PLACE = auto()  # all revisions share one owner


class Parent(NamedTuple):
    """The controller of a pod's controller, such as a Deployment or a CronJob."""

    kind: str
    name: str


class Workload(Struct, frozen=True, gc=False, cache_hash=True):
    """Identifies pods that run the same program, across rollouts and across the runs of a CronJob."""

    namespace: str
    kind: str
    name: str
    role: Requests | None = None  # distinguishes the launchers and workers of a third-party controller
    rollout: RolloutStrategy = RolloutStrategy.NONE


class Owner(Struct, frozen=True, gc=False, cache_hash=True):
    kind: str
    name: str
    uid: str
    workload: Workload

    @property
    def has_one_template(self) -> bool:
        return self.kind in SIZED_KINDS or self.workload.role is None


class GroupKey(Struct, frozen=True, gc=False, cache_hash=True):
    namespace: str
    kind: str  # the owner's kind, or the group-by label key
    name: str
    uid: str = ""
    # Part of the key, so that pods that did not request colocation don't determine the others' domain.
    is_colocated: bool = False
    rollout: RolloutStrategy = RolloutStrategy.NONE

    @property
    def is_single_pod(self) -> bool:
        return self.kind == "Pod"

    def __str__(self) -> str:
        is_object = self.uid or self.rollout is RolloutStrategy.SURGE
        return f"{self.kind}/{self.name}" if is_object else f"{self.kind}={self.name}"


def find_controller(metadata: Metadata) -> OwnerReference | None:
    for reference in metadata.owner_references or ():
        if reference.controller:
            return reference
    return None


def parse_parent(kind: str, metadata: Metadata) -> Parent | None:
    """Return the controller of an object of `kind`, if that creates such objects as revisions or runs."""
    reference = find_controller(metadata) if kind in (*_REVISION_KINDS, "Job") else None
    return intern_value(Parent(reference.kind, reference.name)) if reference else None


def build_owner(
    namespace: str,
    controller: OwnerReference | Owner,
    labels: Mapping[str, str],
    requests: Requests,
    parent: Parent | None = None,
) -> Owner:
    """Without `parent`, it is inferred from the naming conventions of the common controllers."""
    kind, name = controller.kind, controller.name
    parent = parent or _infer_parent(kind, name, labels)
    if parent and kind in _REVISION_KINDS:
        workload = Workload(namespace, *parent, rollout=RolloutStrategy.SURGE)
    elif parent:
        workload = Workload(namespace, *parent, role=None if parent.kind == "CronJob" else requests)
    elif kind in (*_REVISION_KINDS, "Job", "DaemonSet"):
        workload = Workload(namespace, kind, name)
    elif kind == "StatefulSet" or CONTROLLER_REVISION_LABEL in labels:
        workload = Workload(namespace, kind, name, rollout=RolloutStrategy.IN_PLACE)
    else:
        workload = Workload(namespace, kind, name, role=requests)
    return intern_value(Owner(kind, name, controller.uid, workload))


def _infer_parent(kind: str, name: str, labels: Mapping[str, str]) -> Parent | None:
    if kind == "ReplicaSet":
        for parent_kind, label in TEMPLATE_HASH_LABELS.items():
            if (template_hash := labels.get(label)) and name.endswith(f"-{template_hash}"):
                return Parent(parent_kind, name[: -len(template_hash) - 1])
    elif kind == "Job" and (match := _CRON_JOB_RUN_NAME.fullmatch(name)):
        return Parent("CronJob", match[1])
    return None


def build_group_key(
    namespace: str,
    name: str,
    uid: str,
    labels: Mapping[str, str],
    owner: Owner | None,
    placement: PlacementSpec,
) -> GroupKey:
    """The first four arguments are the pod's."""
    is_colocated = placement.is_colocated
    if placement.group_by:
        return intern_value(
            GroupKey(namespace, placement.group_by, labels[placement.group_by], "", is_colocated)
        )
    if owner is None:
        return GroupKey(namespace, "Pod", name, uid, is_colocated)
    workload, rollout = owner.workload, owner.workload.rollout
    if rollout is RolloutStrategy.SURGE:
        return intern_value(GroupKey(namespace, workload.kind, workload.name, "", is_colocated, rollout))
    return intern_value(
        GroupKey(namespace, owner.kind, owner.name, owner.uid or owner.name, is_colocated, rollout)
    )


def get_desired_size(kind: str, owner: OwnerObject) -> int:
    """Return the number of pods that `owner` runs concurrently."""
    spec = owner.spec
    if kind == "Job":
        parallelism = 1 if spec.parallelism is None else spec.parallelism
        if spec.completions is None:
            return parallelism
        failed_ranges = _INDEX_RANGE.findall(owner.status.failed_indexes)
        failed_count = sum(int(last or first) - int(first) + 1 for first, last in failed_ranges)
        return max(0, min(parallelism, spec.completions - owner.status.succeeded - failed_count))
    # During a rollout, a revision is scaled up gradually to its parent's size.
    for key in _DESIRED_REPLICAS_ANNOTATIONS if kind in _REVISION_KINDS else ():
        if re.fullmatch(r"[0-9]{1,9}", desired := (owner.metadata.annotations or {}).get(key, "")):
            return int(desired)
    return spec.replicas


def has_placement_annotations(metadata: Metadata) -> bool:
    return any(key.startswith(ANNOTATION_PREFIX) for key in metadata.annotations or ())
