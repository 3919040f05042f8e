"""The subset of Kubernetes API fields that the extender reads. msgspec skips the others when decoding."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct, field

from extender.model.quantities import Quantity

# Kubernetes' validation limits, for objects that come from a file or a request instead of an API server.
Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
Timestamp = Annotated[datetime, Meta(tz=True)]
Name = Annotated[str, Meta(max_length=253)]
LabelText = Annotated[str, Meta(max_length=317)]


class ApiObject(Struct, rename="camel", frozen=True, gc=False):
    pass


class OwnerReference(ApiObject, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class Metadata(ApiObject, frozen=True):
    name: Name = ""
    namespace: Name = "default"
    uid: Name = ""
    resource_version: str = ""
    labels: dict[LabelText, LabelText] | None = None
    annotations: dict[str, str] | None = None
    owner_references: tuple[OwnerReference, ...] | None = None
    creation_timestamp: Timestamp | None = None
    deletion_timestamp: Timestamp | None = None


class Expression(ApiObject, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] | None = None


class LabelSelector(ApiObject, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeSelectorTerm(ApiObject, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(ApiObject, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class PreferredNodeTerm(ApiObject, frozen=True):
    weight: Int32
    preference: NodeSelectorTerm


class NodeAffinity(ApiObject, frozen=True):
    required: NodeSelector | None = field(name="requiredDuringSchedulingIgnoredDuringExecution", default=None)
    preferred: tuple[PreferredNodeTerm, ...] = field(
        name="preferredDuringSchedulingIgnoredDuringExecution", default=()
    )


class PodAffinityTerm(ApiObject, frozen=True):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class PreferredPodTerm(ApiObject, frozen=True):
    weight: Int32
    pod_affinity_term: PodAffinityTerm


class PodAffinity(ApiObject, frozen=True):
    required: tuple[PodAffinityTerm, ...] = field(
        name="requiredDuringSchedulingIgnoredDuringExecution", default=()
    )
    preferred: tuple[PreferredPodTerm, ...] = field(
        name="preferredDuringSchedulingIgnoredDuringExecution", default=()
    )


class Affinity(ApiObject, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(ApiObject, frozen=True):
    topology_key: str
    when_unsatisfiable: str = "DoNotSchedule"
    max_skew: Int32 = 1
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class Taint(ApiObject, frozen=True):
    key: str
    effect: str
    value: str = ""


class Toleration(ApiObject, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Resources(ApiObject, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class Port(ApiObject, frozen=True):
    host_port: int = 0


class Container(ApiObject, frozen=True):
    name: str = ""
    resources: Resources | None = None
    image: str = ""
    restart_policy: str = ""
    ports: tuple[Port, ...] = ()


class VolumeClaimSource(ApiObject, frozen=True):
    claim_name: str = ""


class VolumeClaimResources(ApiObject, frozen=True):
    requests: dict[str, Quantity] = {}


class VolumeClaimSpec(ApiObject, frozen=True):
    storage_class_name: str | None = None
    volume_name: str = ""
    volume_mode: str = "Filesystem"
    access_modes: tuple[str, ...] = ()
    selector: LabelSelector | None = None
    resources: VolumeClaimResources | None = None


class VolumeClaimTemplate(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: VolumeClaimSpec = VolumeClaimSpec()


class EphemeralVolumeSource(ApiObject, frozen=True):
    volume_claim_template: VolumeClaimTemplate = VolumeClaimTemplate()


class ImageVolumeSource(ApiObject, frozen=True):
    reference: str = ""


class Volume(ApiObject, frozen=True):
    persistent_volume_claim: VolumeClaimSource | None = None
    ephemeral: EphemeralVolumeSource | None = None
    image: ImageVolumeSource | None = None
    name: str = ""


class PodResourceClaim(ApiObject, frozen=True):
    """An item of spec.resourceClaims or of status.resourceClaimStatuses."""

    name: str = ""
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class ExtendedResourceClaimStatus(ApiObject, frozen=True):
    resource_claim_name: str = ""


class PodSpec(ApiObject, frozen=True):
    containers: tuple[Container, ...] | None = None
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] | None = None
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    preemption_policy: str = "PreemptLowerPriority"
    restart_policy: str = "Always"
    node_name: Name = ""
    scheduler_name: Name = "default-scheduler"
    scheduling_gates: tuple[ApiObject, ...] = ()
    priority: Int32 = 0
    host_network: bool = False
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()


class Condition(ApiObject, frozen=True):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_probe_time: Timestamp | None = None
    last_transition_time: Timestamp | None = None


class ContainerPhase(ApiObject, frozen=True):
    reason: str = ""
    started_at: Timestamp | None = None
    finished_at: Timestamp | None = None


class ContainerState(ApiObject, frozen=True):
    waiting: ContainerPhase | None = None
    running: ContainerPhase | None = None
    terminated: ContainerPhase | None = None


class ContainerStatus(ApiObject, frozen=True):
    name: str = ""
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()
    restart_count: int = 0
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] | None = None


class PodStatus(ApiObject, frozen=True):
    phase: str = "Pending"
    nominated_node_name: str = ""
    start_time: Timestamp | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] | None = None
    resource_claim_statuses: tuple[PodResourceClaim, ...] = ()
    extended_resource_claim_status: ExtendedResourceClaimStatus | None = None


class PodObject(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class NodeSpec(ApiObject, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class Address(ApiObject, frozen=True):
    type: str
    address: str


class Swap(ApiObject, frozen=True):
    capacity: int = 0


class NodeInfo(ApiObject, frozen=True):
    swap: Swap = Swap()


class Endpoint(ApiObject, frozen=True):
    port: int = field(name="Port", default=0)


class DaemonEndpoints(ApiObject, frozen=True):
    kubelet_endpoint: Endpoint = Endpoint()


class ContainerImage(ApiObject, frozen=True):
    names: tuple[str, ...] | None = None
    size_bytes: int = 0


class NodeStatus(ApiObject, frozen=True):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    addresses: tuple[Address, ...] = ()
    node_info: NodeInfo = NodeInfo()
    images: tuple[ContainerImage, ...] = ()
    daemon_endpoints: DaemonEndpoints = DaemonEndpoints()


class NodeObject(ApiObject, frozen=True):
    metadata: Metadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = field(default_factory=NodeStatus)


class OwnerSpec(ApiObject, frozen=True):
    replicas: Int32 = 1
    parallelism: Int32 | None = None
    completions: Int32 | None = None


class OwnerStatus(ApiObject, frozen=True):
    succeeded: Int32 = 0
    failed_indexes: str = ""  # such as 1,3-5


class OwnerObject(ApiObject, frozen=True):
    """A Job, a ReplicaSet, a ReplicationController or a StatefulSet."""

    metadata: Metadata
    spec: OwnerSpec = OwnerSpec()
    status: OwnerStatus = OwnerStatus()


class ServiceSpec(ApiObject, frozen=True):
    selector: dict[LabelText, LabelText] = {}


class ServiceObject(ApiObject, frozen=True):
    metadata: Metadata
    spec: ServiceSpec = field(default_factory=ServiceSpec)


def to_epoch_seconds(timestamp: datetime | None) -> float:
    """Return `timestamp` in seconds since the epoch, or 0 for None."""
    return timestamp.timestamp() if timestamp else 0.0
