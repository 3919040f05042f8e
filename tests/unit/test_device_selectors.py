import subprocess
import sys

import pytest

from extender.cache.devices.matcher import EXPENSIVE_SELECTOR, INVALID_SELECTOR
from extender.model.device_cel import DeviceExpression
from extender.model.resource_claims import Selection
from tests.support.device_selectors import ATTRIBUTES, DEVICE, RESULTS_BY_SELECTOR
from tests.support.devices import DRIVER, build_device, build_device_class, build_slice, put_device_objects
from tests.support.in_memory_cluster import InMemoryCluster


def match_devices(devices, *expressions):
    cache = InMemoryCluster().cache
    put_device_objects(cache, build_device_class(), build_slice("node", devices))
    return cache.devices.matcher.get_match(Selection(DRIVER, expressions))


@pytest.fixture
def evaluated_devices(monkeypatch):
    """The device of each evaluation, including the one for the class's selector."""
    devices, matches = [], DeviceExpression.matches
    monkeypatch.setattr(DeviceExpression, "matches", lambda *args: devices.append(args[1]) or matches(*args))
    return devices


@pytest.mark.parametrize(("expression", "expected"), RESULTS_BY_SELECTOR.items())
def test_selector_has_the_same_result_as_in_kubernetes(expression, expected):
    match = match_devices([DEVICE], expression)
    assert (match.error, match.usable.sum()) == ("", expected)


@pytest.mark.parametrize(
    "expression",
    [
        "",
        "))",
        "(" * 2000 + "true" + ")" * 2000,
        "1",
        "unknown(1)",
        f"{ATTRIBUTES}.missing == 1",
        'quantity("many").isInteger()',
        '{"quantity": "1e999999999"}.isInteger()',
        f"{ATTRIBUTES}.model.matches({ATTRIBUTES}.model)",
    ],
    ids=lambda text: text[:40],
)
def test_invalid_selector_is_reported(expression):
    assert match_devices([DEVICE], expression).error == INVALID_SELECTOR


@pytest.mark.parametrize(
    "expression",
    [
        "[0, 1, 2, 3].all(x, " * 12 + "true" + ")" * 12,
        'cel.bind(s, "text", ' + "cel.bind(s, s + s, " * 40 + 's == ""' + ")" * 41,
        "cel.bind(s, [1], " + "cel.bind(s, [s, s], " * 40 + "s == []" + ")" * 41,
        '["text"]' + ".map(s, s + s)" * 40 + " == []",
        r'device.driver.matches(r"(\w{100}){100}")',
    ],
    ids=["loops", "bound strings", "bound lists", "mapped strings", "regex"],
)
def test_expensive_selector_is_never_evaluated(expression, evaluated_devices):
    assert match_devices([DEVICE], expression).error == EXPENSIVE_SELECTOR
    assert len(evaluated_devices) == 1


def test_selector_is_evaluated_once_for_each_value_that_it_reads(evaluated_devices):
    devices = [build_device(f"d{index}", uuid=f"u{index}", model=f"m{index % 2}") for index in range(2000)]
    assert match_devices(devices, f'{ATTRIBUTES}.model == "m1"').usable.sum() == 1000
    assert len(evaluated_devices) == 1 + 2
    assert match_devices(devices, f'{ATTRIBUTES}.uuid == "u1"').error == EXPENSIVE_SELECTOR


def test_selector_sees_only_the_devices_that_passed_the_earlier_ones():
    devices = [build_device("a", model="x"), build_device("b")]
    match = match_devices(devices, f"has({ATTRIBUTES}.model)", f'{ATTRIBUTES}.model == "x"')
    assert (match.error, match.usable.sum()) == ("", 1)


def test_cel_library_is_not_imported_until_a_selector_is_evaluated():
    code = "import sys, extender.kube.device_handlers; sys.exit('cel' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
