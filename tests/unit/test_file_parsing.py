"""Encoding variants of a file parse identically, and an invalid file raises an error with cause and fix."""

import json

import pytest
import yaml

from extender.cache.cluster_cache import ClusterCache
from extender.files.manifest import read_manifest
from extender.files.settings_file import read_settings, read_slurm
from extender.files.snapshot import load_snapshot
from extender.model.settings import Settings, parse_settings
from extender.util.errors import InputError
from tests.support import objects
from tests.support.normalized_state import normalize_state

POD = objects.build_pod("p", placement={"prefer": "n, rack=r1"})
SNAPSHOT = {
    "kind": "List",
    "items": [objects.build_node("n", rack="r1"), objects.build_pod("old", nodeName="n")],
}


def read_snapshot_state(path):
    load_snapshot(cache := ClusterCache(Settings()), [path])
    return normalize_state(cache)


def read_slurm_file(path):
    return read_slurm(parse_settings({"topology": {"slurmFile": str(path)}}), None)


def read_pod(path):
    return read_manifest(path, None)


FILES = {
    "settings": (read_settings, "load:\n  decay: 1m\n  thresholds: {cpu: 0.5}\n"),
    "a pod in YAML": (read_pod, yaml.safe_dump(POD)),
    "a pod in JSON": (read_pod, json.dumps(POD, indent=1)),
    "a snapshot in YAML": (read_snapshot_state, yaml.safe_dump(SNAPSHOT)),
    "a snapshot in JSON": (read_snapshot_state, json.dumps(SNAPSHOT, indent=1)),
    "Slurm's topology": (read_slurm_file, "SwitchName=s Nodes=n[1-2],\\\nm\nSwitchName=top Switches=s\n"),
}
ENCODERS = {
    "Windows line endings": lambda text: text.replace("\n", "\r\n").encode(),
    "a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "PowerShell's UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "blank lines": lambda text: f"\n\n{text}\n \n".encode(),
}


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize("kind", FILES)
def test_result_is_independent_of_encoding_and_whitespace(tmp_path, kind, encoding):
    read_file, text = FILES[kind]
    (plain_path := tmp_path / "plain").write_text(text)
    (encoded_path := tmp_path / "encoded").write_bytes(ENCODERS[encoding](text))
    assert read_file(encoded_path) == read_file(plain_path)


def test_number_in_a_text_setting_stays_as_written(tmp_path):
    (path := tmp_path / "settings").write_text(
        "schedulerNames: [0123, 1.10, 12:30]\nload: {thresholds: {cpu: .5}}"
    )
    settings = read_settings(path)
    assert (settings.scheduler_names, settings.load.thresholds.cpu) == (["0123", "1.10", "12:30"], 0.5)


@pytest.mark.parametrize(
    ("read_file", "text", "message"),
    [
        (read_settings, "load:\n\tdecay: 1m", "use spaces instead of the tab on line 2"),
        (read_settings, "load:\n  decay:\xa01m\n  maxAge: 1m", "the no-break space on line 2"),
        (read_settings, "```yaml\nload: {}\n```", "remove the code fence"),
        (read_settings, "load: {}\nload: {}", "line 2: duplicate key 'load'"),
        (read_settings, "load: {decai: 1m}", "load.decai: unknown key; did you mean decay"),
        (read_settings, "load: {decay: 5}", "load.decay: '5' is not a duration; expected a value such as"),
        (read_pod, "kind: 2027-13-01", "line 1: month must be in 1..12"),
        (read_settings, "load: {decay: !!bool x}", "is not supported; remove it"),
        (
            read_settings,
            "load:\n  thresholds:\n    cpu: 0,8",
            "load.thresholds.cpu: Input should be a valid number",
        ),
        (
            read_settings,
            "topology: {links: [{from: a, to: b}]}",
            "links.0.cost: required key is missing; add it",
        ),
        (
            read_settings,
            "topology: {levels: [{label: a b}]}",
            "'a b' is not valid; expected a value such as example",
        ),
        (read_settings, "topology: {links: [{from: 'a[0-100]', to: 'b[0-100]', cost: 1}]}", "10000 pairs"),
        (read_pod, "kind: Service\nmetadata: {name: s}", "got 'Service s'"),
        (read_snapshot_state, "kind: NODE", "'NODE' is not a kind; write it as Kubernetes does"),
        (read_pod, "kind: MPIJOB", "'MPIJOB' is not a kind"),
        (read_snapshot_state, "kind: 'Node '", "'Node ' is not a kind"),
        (read_pod, "kind: Pod\nmetadata: {labels: {a: 1}}", "labels[...]`; put the value in quotes"),
        (read_pod, '{"kind": "Pod",}', "line 1: invalid JSON"),
        (read_pod, '{"kind": "\\ud800"}', "unpaired surrogate"),
        (read_snapshot_state, "kind: List\nitems: []", "holds no Node; save one with"),
        (read_snapshot_state, "NAME STATUS\nn Ready", "use the output of `kubectl get -o json`"),
        (
            read_snapshot_state,
            json.dumps(objects.build_node("n", "lots")),
            "Node n: cpu: 'lots' is not a quantity",
        ),
        (read_slurm_file, "SwitchName=s Nodes=a;b", "line 1: 'a;b' is not a name or a range"),
    ],
)
def test_error_for_an_invalid_file_states_the_cause_and_fix(tmp_path, read_file, text, message):
    (path := tmp_path / "file").write_text(text, encoding="utf-8")
    with pytest.raises(InputError) as error:
        read_file(path)
    assert message in str(error.value)
