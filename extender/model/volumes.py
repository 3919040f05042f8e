"""The API types and compact records of PersistentVolumes, their claims and StorageClasses."""

import sys
from collections.abc import Mapping
from weakref import WeakValueDictionary

from msgspec import Struct, field

from extender.model.api_types import (
    ApiObject,
    Metadata,
    NodeSelector,
    NodeSelectorTerm,
    PodObject,
    VolumeClaimSpec,
    to_epoch_seconds,
)
from extender.model.quantities import Quantity, parse_amount
from extender.model.selectors import Requirement, Selector, build_selector
from extender.util.interning import intern_value

# These bound the cost of a tenant's objects. What exceeds them restricts no node.
MAX_POD_VOLUMES = 32
MAX_SELECTOR_SIZE = 64
NODE_NAME_FIELD = "metadata.name"

_MAX_NAME_LENGTH = 253
_BETA_CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"
_SELECTED_NODE_ANNOTATION = "volume.kubernetes.io/selected-node"
_MIGRATED_ANNOTATION = "pv.kubernetes.io/migrated-to"
_DEFAULT_CLASS_ANNOTATIONS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_CURRENT_KEY_BY_BETA_KEY = frozendict(
    {
        f"failure-domain.beta.kubernetes.io/{name}": f"topology.kubernetes.io/{name}"
        for name in ("zone", "region")
    }
)
_ZONE_LABELS = (*_CURRENT_KEY_BY_BETA_KEY, *_CURRENT_KEY_BY_BETA_KEY.values())
_HAS_NO_ZONE_LABEL = Selector(tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS))


class ClaimReference(ApiObject, frozen=True):
    namespace: str = ""
    name: str = ""


class VolumeNodeAffinity(ApiObject, frozen=True):
    required: NodeSelector | None = None


class PersistentVolumeSpec(ApiObject, frozen=True):
    storage_class_name: str = ""
    capacity: dict[str, Quantity] = field(default_factory=dict)
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    claim_ref: ClaimReference | None = None
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()


class PersistentVolumeStatus(ApiObject, frozen=True):
    phase: str = "Available"


class PersistentVolumeObject(ApiObject, frozen=True):
    metadata: Metadata
    spec: PersistentVolumeSpec = field(default_factory=PersistentVolumeSpec)
    status: PersistentVolumeStatus = PersistentVolumeStatus()


class PersistentVolumeClaimObject(ApiObject, frozen=True):
    metadata: Metadata
    spec: VolumeClaimSpec = VolumeClaimSpec()


class TopologyRequirement(ApiObject, frozen=True):
    key: str
    values: tuple[str, ...] = ()


class TopologyTerm(ApiObject, frozen=True):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClassObject(ApiObject, frozen=True):
    metadata: Metadata
    provisioner: str = ""
    allowed_topologies: tuple[TopologyTerm, ...] = ()


type _Clause = tuple[Selector, ...]


class VolumeAffinity(Struct, frozen=True, eq=False, weakref=True):
    """The nodes that match at least one selector of every clause. Interned, so compared by identity."""

    clauses: tuple[_Clause, ...]


# Not `intern_value`, whose cache is smaller than the affinities of one local volume on each of 5,000 nodes.
_affinities = WeakValueDictionary[tuple[_Clause, ...], VolumeAffinity]()


def build_affinity(*clauses: _Clause) -> VolumeAffinity:
    return _affinities.get(clauses) or _affinities.setdefault(clauses, VolumeAffinity(clauses))


ANY_NODE = build_affinity()


class VolumeProperties(Struct, frozen=True, gc=False, cache_hash=True):
    """What a claim is matched against."""

    class_name: str
    size: int  # bytes
    volume_mode: str
    access_modes: frozenset[str]
    labels: frozendict[str, str]  # empty unless the volume is available


class VolumeRequest(Struct, frozen=True, gc=False, cache_hash=True):
    """What a claim requires of a volume."""

    class_name: str | None  # None selects the default class
    size: int  # bytes
    volume_mode: str
    access_modes: frozenset[str]
    selector: Selector | None

    def accepts_prebound(self, volume: VolumeProperties) -> bool:
        return volume.size >= self.size and volume.volume_mode == self.volume_mode

    def accepts(self, volume: VolumeProperties) -> bool:
        return (
            volume.class_name == self.class_name
            and self.accepts_prebound(volume)
            and volume.access_modes >= self.access_modes
            and (self.selector is None or self.selector.matches(volume.labels))
        )

    def implies(self, other: VolumeRequest) -> bool:
        """Return whether `other` accepts every volume that this request accepts."""
        return (
            (self.class_name, self.volume_mode) == (other.class_name, other.volume_mode)
            and self.size >= other.size
            and self.access_modes >= other.access_modes
            and other.selector in (None, self.selector)
        )


class PersistentVolume(Struct, frozen=True, gc=False):
    properties: VolumeProperties
    affinity: VolumeAffinity
    claim_key: str  # of the claim that it is bound or pre-bound to; empty if none, or if it is released
    is_available: bool  # to any claim that accepts it


class VolumeClaim(Struct, frozen=True, gc=False):
    request: VolumeRequest
    volume_name: str
    selected_node: str  # where its volume is being provisioned


class StorageClass(Struct, frozen=True, gc=False):
    provisioning_affinity: VolumeAffinity | None  # None if the class has only static volumes
    is_default: bool
    created_at: float


class PodVolume(Struct, frozen=True, gc=False, cache_hash=True):
    """A pod's reference to a claim. It omits the pod's name, so replicas have equal ones."""

    name: str  # the claim's name, without the pod's name if `is_per_pod`
    is_per_pod: bool = False
    template: VolumeRequest | None = None  # set for a generic ephemeral volume

    def get_claim_name(self, pod_name: str) -> str:
        if not self.is_per_pod:
            return self.name
        return f"{pod_name}-{self.name}" if self.template else f"{self.name}-{pod_name}"


def build_claim_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}"


def build_node_name_affinity(node_name: str) -> VolumeAffinity:
    return build_affinity((build_selector({NODE_NAME_FIELD: node_name}),))


def parse_pod_volumes(source: PodObject) -> tuple[PodVolume, ...]:
    if not source.spec.volumes:
        return ()
    # A StatefulSet suffixes the name of each volumeClaimTemplate with the pod's name.
    suffix = f"-{source.metadata.name}"
    volumes: dict[PodVolume, None] = {}
    for volume in source.spec.volumes:
        if claim := volume.persistent_volume_claim:
            name = claim.claim_name[:_MAX_NAME_LENGTH]
            volumes[PodVolume(name.removesuffix(suffix), name.endswith(suffix))] = None
        elif volume.ephemeral:
            template = volume.ephemeral.volume_claim_template
            volumes[PodVolume(volume.name, True, _parse_request(template.metadata, template.spec))] = None
        if len(volumes) == MAX_POD_VOLUMES:
            break
    return intern_value(tuple(volumes)) if volumes else ()


def parse_volume_claim(source: PersistentVolumeClaimObject) -> VolumeClaim:
    metadata, spec = source.metadata, source.spec
    selected_node = (
        "" if spec.volume_name else (metadata.annotations or {}).get(_SELECTED_NODE_ANNOTATION, "")
    )
    return VolumeClaim(
        _parse_request(metadata, spec),
        sys.intern(spec.volume_name[:_MAX_NAME_LENGTH]),
        selected_node[:_MAX_NAME_LENGTH],
    )


def parse_persistent_volume(source: PersistentVolumeObject) -> PersistentVolume:
    metadata, spec, phase = source.metadata, source.spec, source.status.phase
    labels, annotations = metadata.labels or {}, metadata.annotations or {}
    is_available = not spec.claim_ref and phase == "Available" and not metadata.deletion_timestamp
    claim_key = ""
    if spec.claim_ref and phase not in ("Released", "Failed") and not metadata.deletion_timestamp:
        claim_key = sys.intern(build_claim_key(spec.claim_ref.namespace, spec.claim_ref.name))
    # kube-scheduler applies zone labels only to a volume that is already bound.
    clauses = _parse_zone_labels(labels) if spec.claim_ref else []
    if required := spec.node_affinity.required:
        is_migrated = _MIGRATED_ANNOTATION in annotations
        terms = (term for term in required.node_selector_terms if term.match_expressions or term.match_fields)
        clauses.append(tuple(_parse_node_term(term, is_migrated) for term in terms))
    properties = VolumeProperties(
        annotations.get(_BETA_CLASS_ANNOTATION, spec.storage_class_name),
        parse_amount("storage", spec.capacity.get("storage", 0)),
        spec.volume_mode,
        frozenset(spec.access_modes),
        frozendict(labels if is_available else {}),
    )
    return PersistentVolume(intern_value(properties), build_affinity(*clauses), claim_key, is_available)


def parse_storage_class(source: StorageClassObject) -> StorageClass:
    affinity = None if source.provisioner in ("", _NO_PROVISIONER) else ANY_NODE
    if affinity and source.allowed_topologies:
        selectors = (
            Selector(tuple(Requirement(item.key, "In", frozenset(item.values)) for item in requirements))
            for term in source.allowed_topologies
            if (requirements := term.match_label_expressions)
        )
        affinity = build_affinity(tuple(selectors))
    annotations = source.metadata.annotations or {}
    is_default = any(annotations.get(key) == "true" for key in _DEFAULT_CLASS_ANNOTATIONS)
    return StorageClass(affinity, is_default, to_epoch_seconds(source.metadata.creation_timestamp))


def _parse_request(metadata: Metadata, spec: VolumeClaimSpec) -> VolumeRequest:
    class_name = (metadata.annotations or {}).get(_BETA_CLASS_ANNOTATION, spec.storage_class_name)
    selector = spec.selector and build_selector(spec.selector.match_labels, spec.selector.match_expressions)
    request = VolumeRequest(
        class_name and class_name[:_MAX_NAME_LENGTH],
        parse_amount("storage", spec.resources.requests.get("storage", 0)) if spec.resources else 0,
        spec.volume_mode,
        frozenset(spec.access_modes),
        selector if selector and selector.size <= MAX_SELECTOR_SIZE else None,
    )
    return intern_value(request)


def _parse_node_term(term: NodeSelectorTerm, is_migrated: bool) -> Selector:
    """kube-scheduler ignores a volume's matchFields, and translates the beta keys of an in-tree volume."""
    new_keys: Mapping[str, str] = _CURRENT_KEY_BY_BETA_KEY if is_migrated else {}
    return Selector(
        tuple(
            Requirement(
                sys.intern(new_keys.get(item.key, item.key)),
                sys.intern(item.operator),
                frozenset(item.values or ()),
            )
            for item in term.match_expressions
        )
    )


def _parse_zone_labels(labels: Mapping[str, str]) -> list[_Clause]:
    """Return the clauses of kube-scheduler's VolumeZone filter, which passes a node with no zone label."""
    clauses = []
    for key in _ZONE_LABELS:
        values = frozenset(labels.get(key, "").split("__"))
        if "" in values:
            continue
        selectors = [_HAS_NO_ZONE_LABEL, Selector((Requirement(key, "In", values),))]
        if current_key := _CURRENT_KEY_BY_BETA_KEY.get(key):
            selectors.append(
                Selector((Requirement(key, "DoesNotExist"), Requirement(current_key, "In", values)))
            )
        clauses.append(tuple(selectors))
    return clauses
