"""The compact, immutable representation of a pod."""

import re
import sys
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from extender.model.api_types import Condition, PodObject, PodStatus, to_epoch_seconds
from extender.model.images import parse_pod_images
from extender.model.member_rank import MemberRank, parse_member_rank
from extender.model.owner import (
    CONTROLLER_REVISION_LABEL,
    GroupKey,
    Owner,
    Parent,
    build_group_key,
    build_owner,
    find_controller,
)
from extender.model.placement_spec import ANNOTATION_PREFIX, PlacementSpec, parse_placement_spec
from extender.model.requests import Requests, compute_effective_requests
from extender.model.resource_claims import DeviceClaims, PodClaims, parse_pod_claims
from extender.model.scheduling_terms import (
    CONSTRAINT_LIMITS_DESCRIPTION,
    NO_CONSTRAINTS,
    Constraints,
    Preferences,
    parse_constraints,
    parse_preferences,
)
from extender.model.volumes import PodVolume, parse_pod_volumes
from extender.util.interning import intern_labels

CONDITION_TYPE = f"{ANNOTATION_PREFIX}Placement"
_NODE_AGENT_KINDS = ("DaemonSet", "Node")
_UNREPLICATED_KINDS = (*_NODE_AGENT_KINDS, "Job")
_MIN_CRASH_LOOP_RESTARTS = 3
_RESOURCE_VERSION = re.compile(r"[0-9]{1,40}")


class PodSignature(Struct, frozen=True, gc=False):
    """Pods with equal signatures are feasible on the same nodes."""

    requests: Requests
    constraints: Constraints
    device_claims: DeviceClaims | None = None


class PendingStatus(Struct, frozen=True, gc=False):
    """The fields that are stored only for an unbound pod."""

    version: int  # the resourceVersion; 0 if it is not numeric
    gated: bool
    nominated_node: str
    scheduled_condition: Condition | None  # PodScheduled: the result of kube-scheduler's last attempt
    placement_condition: Condition | None  # of type CONDITION_TYPE
    has_own_volumes: bool  # has PersistentVolumeClaims that the other replicas don't share
    volumes: tuple[PodVolume, ...]
    can_preempt: bool
    images: tuple[str, ...]


class Pod(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    labels: Mapping[str, str]
    scheduler: str
    priority: int
    requests: Requests
    claims: PodClaims | None
    constraints: Constraints
    preferences: Preferences
    owner: Owner | None
    is_replica: bool  # long-running, and its controller does not choose its node
    placement: PlacementSpec | None
    group: GroupKey | None
    rank: MemberRank | None  # only for a member of a colocated group
    node: str
    pending: PendingStatus | None
    terminating: bool
    finished: bool
    failed: bool  # failed or crash-looping, which the node may have caused
    # Seconds since the epoch; 0 if the transition has not happened or its time is unknown.
    created_at: float
    bound_at: float
    started_at: float
    ended_at: float

    @property
    def signature(self) -> PodSignature:
        return PodSignature(self.requests, self.constraints, self.claims.requested if self.claims else None)

    @property
    def is_permanent(self) -> bool:
        """Whether the pod is expected to keep its node indefinitely."""
        is_node_agent = self.owner is not None and self.owner.kind in _NODE_AGENT_KINDS
        return (self.is_replica or is_node_agent) and not self.terminating

    @property
    def revision(self) -> tuple[Owner | None, str | None]:
        """Equal for the pods of one revision of a workload, under either rollout strategy."""
        return self.owner, self.labels.get(CONTROLLER_REVISION_LABEL)


def parse_pod(source: PodObject) -> Pod:
    metadata, spec, status = source.metadata, source.spec, source.status
    namespace = sys.intern(metadata.namespace)
    uid = metadata.uid or f"{namespace}/{metadata.name}"
    labels = intern_labels(tuple(metadata.labels.items()) if metadata.labels else ())
    requests = compute_effective_requests(source)
    controller = find_controller(metadata)
    owner = build_owner(namespace, controller, labels, requests) if controller else None
    placement = parse_placement_spec(metadata.annotations, labels) if metadata.annotations else None
    constraints = (
        NO_CONSTRAINTS if spec.node_name and not placement else parse_constraints(spec, namespace, labels)
    )
    if placement and placement.is_colocated and constraints.exceeds_limits:
        placement = PlacementSpec(
            validation_error=f"{ANNOTATION_PREFIX}pack and within do not support a pod with "
            f"{CONSTRAINT_LIMITS_DESCRIPTION}; use fewer"
        )
    group = rank = None
    if placement and placement.is_colocated:
        rank = parse_member_rank(
            labels, placement.index_label, owner.name if owner and placement.group_by else ""
        )
    if placement and not placement.validation_error:
        group = build_group_key(namespace, metadata.name, uid, labels, owner, placement)
    conditions = {condition.type: condition for condition in status.conditions}
    created_at = to_epoch_seconds(metadata.creation_timestamp)
    terminating = metadata.deletion_timestamp is not None
    started_at, ended_at, is_crash_looping = _summarize_containers(status)
    pending = None
    bound_at = 0.0
    if spec.node_name:
        scheduled_condition = conditions.get("PodScheduled")
        bind_time = scheduled_condition.last_transition_time if scheduled_condition else status.start_time
        bound_at = to_epoch_seconds(bind_time) or created_at
    else:
        pending = _parse_pending_status(source, conditions)
    return Pod(
        uid=uid,
        namespace=namespace,
        name=metadata.name,
        labels=labels,
        scheduler=sys.intern(spec.scheduler_name),
        priority=spec.priority,
        requests=requests,
        claims=parse_pod_claims(source),
        constraints=constraints,
        preferences=parse_preferences(spec, namespace, labels),
        owner=owner,
        is_replica=bool(owner and owner.kind not in _UNREPLICATED_KINDS and spec.restart_policy == "Always"),
        placement=placement,
        group=group,
        rank=rank,
        node=sys.intern(spec.node_name),
        pending=pending,
        terminating=terminating,
        finished=status.phase in ("Succeeded", "Failed"),
        # A deleted pod also ends in phase Failed, which does not indicate a node problem.
        failed=(status.phase == "Failed" or is_crash_looping) and not terminating,
        created_at=created_at,
        bound_at=bound_at,
        started_at=started_at,
        ended_at=ended_at,
    )


def apply_parent(pod: Pod, parent: Parent | None) -> Pod:
    """Return the pod with the workload and group that follow from its owner's controller."""
    if pod.owner is None:
        return pod
    owner = build_owner(pod.namespace, pod.owner, pod.labels, pod.requests, parent)
    if owner == pod.owner:
        return pod
    group = None
    if pod.group and pod.placement:
        group = build_group_key(pod.namespace, pod.name, pod.uid, pod.labels, owner, pod.placement)
    return replace(pod, owner=owner, group=group)


def _parse_pending_status(source: PodObject, conditions: Mapping[str, Condition]) -> PendingStatus:
    metadata, spec = source.metadata, source.spec
    version = metadata.resource_version
    claims = filter(None, (volume.persistent_volume_claim for volume in spec.volumes))
    return PendingStatus(
        version=int(version) if _RESOURCE_VERSION.fullmatch(version) else 0,
        gated=bool(spec.scheduling_gates),
        nominated_node=source.status.nominated_node_name,
        scheduled_condition=conditions.get("PodScheduled"),
        placement_condition=conditions.get(CONDITION_TYPE),
        # A StatefulSet suffixes each PersistentVolumeClaim's name with the pod's name.
        has_own_volumes=any(claim.claim_name.endswith(f"-{metadata.name}") for claim in claims),
        volumes=parse_pod_volumes(source),
        can_preempt=spec.preemption_policy != "Never",
        images=parse_pod_images(spec),
    )


def _summarize_containers(status: PodStatus) -> tuple[float, float, bool]:
    """Return the latest container start time, the latest end time, and whether any is crash-looping."""
    started_at = ended_at = 0.0
    is_crash_looping = False
    for container in status.container_statuses:
        state = container.state
        if state.running:
            started_at = max(started_at, to_epoch_seconds(state.running.started_at))
        elif terminated := state.terminated or container.last_state.terminated:
            ended_at = max(ended_at, to_epoch_seconds(terminated.finished_at))
        if state.waiting and state.waiting.reason == "CrashLoopBackOff":
            is_crash_looping |= container.restart_count >= _MIN_CRASH_LOOP_RESTARTS
    return started_at, ended_at, is_crash_looping
