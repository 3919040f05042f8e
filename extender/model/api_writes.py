"""Writes to the API server: Events, and patches of a pod's placement condition.

The DomainChosen condition is a stored format: a new leader reads the assumed node from its message, which an
earlier release may have written.

    version 1 (read only): the group goes to {domain}, starting on node {node}
    version 2:             group assigned to {domain}; node={node}

The last field of version 2 is machine-readable, and must stay last.
"""

from dataclasses import dataclass
from enum import StrEnum

from extender.model.api_types import Condition
from extender.model.pod import Pod

REJECTION_PREFIX = "stowage: "
_NODE_SEPARATOR_V1 = ", starting on node "
_NODE_SEPARATOR_V2 = "; node="


class ConditionReason(StrEnum):
    """The reasons of the placement condition. The values are public."""

    DOMAIN_CHOSEN = "DomainChosen"
    LOCALITY_DELAY = "HoldingOut"
    REQUEUED = "Woken"


class EventReason(StrEnum):
    """The reasons of Stowage's Events. The values are public."""

    WAITING = "Waiting"
    LOCATION_UNAVAILABLE = "PlaceUnavailable"
    ANNOTATIONS_IGNORED = "AnnotationsIgnored"


@dataclass(frozen=True, slots=True)
class Event:
    pod: Pod
    reason: EventReason
    message: str
    is_warning: bool = True
    once: bool = False  # at most once in the pod's lifetime, even across extender restarts


@dataclass(frozen=True, slots=True)
class ConditionPatch:
    """A patch of the placement condition. Any change also makes kube-scheduler retry an unschedulable pod."""

    pod: Pod
    reason: ConditionReason
    message: str
    first_attempt: float
    nominated_node: str = ""  # if set, also written to status.nominatedNodeName
    # A second patch then clears it. kube-scheduler treats that as a pod's deletion, and retries the pods that
    # its own filters rejected, which no condition patch requeues.
    clears_nomination: bool = False


type ApiWrite = Event | ConditionPatch


def build_domain_patch(pod: Pod, domain: str, node: str, first_attempt: float) -> ConditionPatch:
    message = f"group assigned to {domain}{_NODE_SEPARATOR_V2}{node}"
    return ConditionPatch(pod, ConditionReason.DOMAIN_CHOSEN, message, first_attempt)


def parse_assumed_node(condition: Condition) -> str:
    """Return the node name in a DomainChosen condition of either version, or "" for any other condition."""
    if condition.reason == ConditionReason.DOMAIN_CHOSEN:
        for separator in (_NODE_SEPARATOR_V2, _NODE_SEPARATOR_V1):
            if separator in condition.message:
                return condition.message.rpartition(separator)[2]
    return ""
