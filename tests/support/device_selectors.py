"""Selectors with their result for one device. kube-scheduler and Stowage are both tested against them."""

from tests.support.devices import DRIVER, build_device

DEVICE = build_device(
    "device-0",
    "80Gi",
    model="H100 SXM",
    index=3,
    ecc=True,
    firmware={"version": "1.10.0-rc.2"},
    **{"topology.example.com/numa": 1},
)
ATTRIBUTES = f'device.attributes["{DRIVER}"]'
MEMORY = f'device.capacity["{DRIVER}"].memory'

RESULTS_BY_SELECTOR = {
    f"device.driver == '{DRIVER}' // a comment with ) and \"": True,
    f'{ATTRIBUTES}.model == "A100"': False,
    f'{ATTRIBUTES}["model"].startsWith("H100") && {ATTRIBUTES}.ecc': True,
    f'{ATTRIBUTES}["mo" + "del"] == "H100 SXM"': True,
    f'{ATTRIBUTES}.model.lowerAscii().matches("^.*h[0-9]{{3}}.*$")': True,
    f'{ATTRIBUTES}.model.split(" ")[1] == "SXM"': True,
    f"{ATTRIBUTES}.index in [1, 3] && {ATTRIBUTES}.index % 2 == 1": True,
    f'{ATTRIBUTES}.index == "3"': False,
    'device.attributes["topology.example.com"].numa == 1': True,
    f"has({ATTRIBUTES}.model) && !has({ATTRIBUTES}.numa)": True,
    'has(device.attributes["other.example.com"].model)': False,
    '"other.example.com" in device.attributes && device.attributes["other.example.com"].x': False,
    f'"ecc" in {ATTRIBUTES}': True,
    f"{ATTRIBUTES}.missing == 1 || true": True,
    f"{ATTRIBUTES}.?missing.orValue(false)": False,
    f"{ATTRIBUTES}.?ecc.orValue(false) && {ATTRIBUTES}.?model.hasValue()": True,
    f"cel.bind(a, {ATTRIBUTES}, cel.bind(b, [3, 4], a.ecc && a.index == b[0]))": True,
    f'["A100", "H100"].exists(name, {ATTRIBUTES}.model.contains(name))': True,
    f'{MEMORY}.compareTo(quantity("80G")) > 0': True,
    f'{MEMORY} == quantity("81920Mi")': True,
    f'{MEMORY}.isGreaterThan(quantity("80Gi"))': False,
    f'{MEMORY}.sub(quantity("79Gi")).add(1).asInteger() == 1073741825': True,
    f'{ATTRIBUTES}.firmware.isGreaterThan(semver("1.9.0"))': True,
    f'{ATTRIBUTES}.firmware.isLessThan(semver("1.10.0"))': True,
    f'{ATTRIBUTES}.firmware.compareTo(semver("1.10.0-rc.10")) >= 0': False,
    f'{ATTRIBUTES}.firmware == semver("1.10.0-rc.2+build") && {ATTRIBUTES}.firmware.minor() == 10': True,
}
