import msgspec
import pytest

from extender.model.api_types import Condition, PodObject
from extender.model.api_writes import ConditionReason, EventReason, build_domain_patch, parse_assumed_node
from extender.model.pod import CONDITION_TYPE, parse_pod

# As stored by releases that write version 1. Do not derive it from the current code.
VERSION_1_CONDITION = {
    "type": "stowage.scheduler/Placement",
    "status": "True",
    "reason": "DomainChosen",
    "message": "the group goes to rack /eu-1a/r7, starting on node gpu-01.example.com",
    "lastTransitionTime": "2027-01-15T08:00:00Z",
}


def read_stored_condition(condition):
    manifest = msgspec.json.encode({"status": {"conditions": [condition]}})
    return parse_pod(msgspec.json.decode(manifest, type=PodObject)).pending.placement_condition


def test_version_1_condition_yields_assumed_node():
    assert parse_assumed_node(read_stored_condition(VERSION_1_CONDITION)) == "gpu-01.example.com"


@pytest.mark.parametrize("domain", ["rack /eu-1a/r7", "the cluster", "switch /s;node=other"])
def test_version_2_condition_round_trips(domain):
    patch = build_domain_patch(parse_pod(PodObject()), domain, "gpu-01.example.com", 1.0)
    condition = read_stored_condition(
        {"type": CONDITION_TYPE, "reason": patch.reason, "message": patch.message}
    )
    assert condition.reason == "DomainChosen"
    assert condition.message == f"group assigned to {domain}; node=gpu-01.example.com"
    assert parse_assumed_node(condition) == "gpu-01.example.com"


@pytest.mark.parametrize(
    ("reason", "message"),
    [
        ("Woken", "group assigned to rack /r7; node=n1"),
        ("HoldingOut", "the group goes to rack /r7, starting on node n1"),
        ("DomainChosen", "group assigned to rack /r7"),
        ("DomainChosen", ""),
    ],
)
def test_other_reason_or_missing_node_field_yields_no_assumed_node(reason, message):
    assert parse_assumed_node(Condition(CONDITION_TYPE, reason=reason, message=message)) == ""


def test_reasons_keep_their_public_values():
    assert ConditionReason.DOMAIN_CHOSEN == "DomainChosen"
    assert ConditionReason.LOCALITY_DELAY == "HoldingOut"
    assert ConditionReason.REQUEUED == "Woken"
    assert EventReason.WAITING == "Waiting"
    assert EventReason.LOCATION_UNAVAILABLE == "PlaceUnavailable"
    assert EventReason.ANNOTATIONS_IGNORED == "AnnotationsIgnored"
