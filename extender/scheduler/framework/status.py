"""Why a node is filtered out, and why a pod is unschedulable."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from extender.model.api_writes import REJECTION_PREFIX


class Rule(StrEnum):
    """The public values of the `rule` metric label and JSON field. No behaviour depends on them."""

    KUBE_SCHEDULER = "kube-scheduler"
    ANNOTATIONS = "annotations"
    UNKNOWN_NODE = "unseen"
    EXCLUDE = "exclude"
    WITHIN = "within"
    LOCALITY_DELAY = "widen-after"
    RESERVATION = "held-room"
    MEMBER_WAIT = "gathering"
    GANG = "group"
    FAILURES = "failures"
    PACK = "pack"
    OVERLOAD = "overload"
    LOCALITY = "locality"
    PREFERENCES = "preferences"
    ACCELERATORS = "accelerators"
    REPLICA_SPREAD = "replicas"


class EventType(Enum):
    NONE = auto()
    NORMAL = auto()
    WARNING = auto()


@dataclass(frozen=True, slots=True)
class Reason:
    rule: Rule
    # Describes a node. It must be constant: it goes into the pod's status, and any change requeues the pod.
    text: str
    # The rest applies when the reason makes a pod unschedulable.
    event_type: EventType = EventType.WARNING
    persists_first_attempt: bool = False  # the wait is timed from the first attempt, across restarts
    waits_for_gang_capacity: bool = False  # such gangs get freed capacity in priority and age order

    @property
    def message(self) -> str:
        return REJECTION_PREFIX + self.text


@dataclass(frozen=True, slots=True)
class Unschedulable:
    reason: Reason
    detail: str  # current numbers and the fix
    retry_at: float | None = None  # when the pod may become schedulable with no change in the cluster


NOT_CANDIDATE = Reason(Rule.KUBE_SCHEDULER, "rejected by kube-scheduler's built-in filters")
