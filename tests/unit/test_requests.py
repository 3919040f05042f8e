from fractions import Fraction

import pytest

from extender.model.quantities import MIB, parse_amount, parse_duration, parse_quantity
from extender.util.errors import InputError
from tests.support.in_memory_cluster import convert_pod


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("250m", Fraction(1, 4)),
        ("123456789n", Fraction(123456789, 10**9)),
        ("7u", Fraction(7, 10**6)),
        (".5", Fraction(1, 2)),
        ("1E", 10**18),
        ("1E3", 1000),
        ("12e-1", Fraction(6, 5)),
        ("1.5Gi", 3 * 2**29),
        ("9007199254740993", 2**53 + 1),
        (2, 2),
    ],
)
def test_quantities_are_parsed_exactly(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize(
    ("resource", "text", "amount"), [("cpu", "0.0001", 1), ("cpu", 0.1, 100), ("memory", "1500m", 2)]
)
def test_amounts_round_up_as_in_kube_scheduler(resource, text, amount):
    assert parse_amount(resource, text) == amount


@pytest.mark.parametrize("text", ["", "1GB", "1 Gi", "Mi", "1K", "NaN", "-1"])
def test_invalid_amount_error_names_resource_and_value(text):
    with pytest.raises(InputError, match=f"memory: '{text}'"):
        parse_amount("memory", text)


@pytest.mark.parametrize(("text", "seconds"), [("7m30s", 450), ("0", 0), ("1.5h", 5400), ("250ms", 0.25)])
def test_durations_use_go_syntax(text, seconds):
    assert parse_duration(text) == seconds


def build_container(cpu=None, *, limit=None, sidecar=False):
    resources = {"requests": {"cpu": cpu} if cpu else {}, "limits": {"cpu": limit} if limit else {}}
    return {"name": "c", "resources": resources, **({"restartPolicy": "Always"} if sidecar else {})}


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        pytest.param(
            {"containers": [build_container("1"), build_container("500m")]}, 1500, id="containers are summed"
        ),
        pytest.param(
            {"containers": [build_container("1")], "initContainers": [build_container("3")]},
            3000,
            id="larger init container",
        ),
        pytest.param(
            {"containers": [build_container("1")], "initContainers": [build_container("2", sidecar=True)]},
            3000,
            id="sidecar is added",
        ),
        pytest.param(
            {
                "containers": [build_container("1")],
                "initContainers": [
                    build_container("1", sidecar=True),
                    build_container("4"),
                    build_container("2", sidecar=True),
                ],
            },
            5000,
            id="init container is summed with preceding sidecars only",
        ),
        pytest.param(
            {
                "containers": [build_container("1")],
                "resources": {"requests": {"cpu": "2"}},
                "overhead": {"cpu": "250m"},
            },
            2250,
            id="pod-level requests plus overhead",
        ),
        pytest.param(
            {"containers": [build_container(limit="2")]}, 2000, id="missing request defaults to limit"
        ),
        pytest.param({"containers": [build_container("1", limit="2")]}, 1000, id="request overrides limit"),
    ],
)
def test_effective_requests_match_kube_scheduler(spec, millicores):
    assert dict(convert_pod({"spec": spec}).requests.amounts) == {"cpu": millicores, "pods": 1}


@pytest.mark.parametrize(("spec_cpu", "status_cpu"), [("1", "3"), ("3", "1")])
def test_resize_uses_maximum_of_spec_and_status_requests(spec_cpu, status_cpu):
    status = {"containerStatuses": [{"name": "c", "resources": {"requests": {"cpu": status_cpu}}}]}
    assert (
        convert_pod({"spec": {"containers": [build_container(spec_cpu)]}, "status": status}).requests.cpu == 3
    )


def test_missing_requests_count_for_scoring_but_not_for_fit():
    requests = convert_pod({"spec": {"containers": [build_container(), build_container("0")]}}).requests
    assert (requests.amounts, requests.cpu, requests.memory) == ((("pods", 1),), 0.1, 400 * MIB)


@pytest.mark.parametrize(("reason", "millicores"), [("Deferred", 64_000), ("Infeasible", 2000)])
@pytest.mark.parametrize("is_pod_level", [False, True])
def test_infeasible_resize_counts_only_the_status(is_pod_level, reason, millicores):
    resources = {"resources": {"requests": {"cpu": 64}}}
    actual = {"resources": {"requests": {"cpu": 1}}, "allocatedResources": {"cpu": 2}}
    spec, status = (
        {"containers": [{"name": "main", **resources}]},
        {"containerStatuses": [{"name": "main", **actual}]},
    )
    if is_pod_level:
        spec, status = {"containers": [{"name": "main"}], **resources}, actual
    conditions = [{"type": "PodResizePending", "status": "True", "reason": reason}]
    pod = convert_pod({"spec": spec, "status": {**status, "conditions": conditions}})
    assert dict(pod.requests.amounts)["cpu"] == millicores


def test_pod_level_status_replaces_only_the_resources_in_the_pod_level_spec():
    spec = {"containers": [{"resources": {"requests": {"memory": 5}}}], "resources": {"requests": {"cpu": 1}}}
    pod = convert_pod({"spec": spec, "status": {"resources": {"requests": {"cpu": 3, "memory": 9}}}})
    assert dict(pod.requests.amounts) == {"cpu": 3000, "memory": 5, "pods": 1}
