"""Helm and the extender must agree on which settings are valid, and on what they mean."""

import re
from functools import reduce

import pytest
import yaml

from extender.files.documents import parse_single_document
from extender.files.settings_file import read_settings, read_slurm
from extender.model.settings import parse_settings
from extender.util.errors import InputError
from tests.support import chart
from tests.support.chart import CommandError
from tests.support.programs import ROOT

URL = "http://prometheus:9090"
# Key path: (valid values, invalid values), as typed on a command line.
SCALARS = {
    "load.thresholds.cpu": (["0.7", "1", "1e-3"], ["70", "1.5", "0", "70%", "nan"]),
    "load.decay": (["0", "7m30s", "168h"], ["7min", "300", "168h1s"]),
    "load.interval": (["2.5m", "3m"], ["0", "0s", "3m1ms"]),
    "load.maxAge": (["15000ms"], ["14s"]),
    "load.kubelet.concurrency": (["256"], ["0", "257", "1.5"]),
    "load.kubelet.insecureSkipVerify": (["true", "No", "1"], ["2", "maybe"]),
    "priority.weights.cpu": (["0", "1_000"], ["-1", "-0.5", "2e9", "1e400"]),
    "priority.cpuTypes.c7i": (["-0.1"], ["fast", "-2e9"]),
    "priority.units": (["absolute"], ["cores"]),
    "topology.levels": (["auto"], ["rack"]),
    "load.prometheus.headers.X-Scope-OrgID": (["42", "a|b"], ["é"]),
}


def build_settings(path, value):
    return reduce(lambda child, key: {key: child}, reversed(path.split(".")), value)


def build_links(source, target="zone=b", **fields):
    return {"topology": {"links": [{"from": source, "to": target, "cost": 5, **fields}]}}


def build_levels(*levels):
    return {"topology": {"levels": list(levels)}}


def build_prometheus(**fields):
    return {"load": {"source": "prometheus", "prometheus": fields}}


VALID_DOCUMENTS = [
    {"load": None, "topology": {"levels": None, "links": None}, "priority": {"units": None}},
    {"load": {"interval": "10m", "maxAge": "1h", "thresholds": {"cpu": None}}},
    build_levels({"label": "a.io/rack", "name": None}, {"label": "b.io/rack", "name": "row"}),
    build_links(" rack = r[1-3, 08-09] * 2 ", "gpu[01-128]", oneWay=True, cost="0.5"),
    build_links(12345678, "n[001-10]"),
    build_levels({"label": 7}, {"label": "a.io/7", "name": 0}),
    build_links("a[1-10]b[1-10]", "c[001-100]"),
    build_prometheus(url="https://user:p@ss@[::1]:65535/prefix?a=%"),
    build_prometheus(url=f"{URL}/a@b", tokenFile="/token"),
    build_prometheus(url=URL, headers={"Authorization": "Basic YTpi"}),
]
INVALID_DOCUMENTS = [
    {"load": []},
    {"load": {"treshold": None}},
    {"load": {"source": "prometheus"}},
    {"load": {"kubelet": {"caFile": True}}},
    {"priority": {"cpuTypes": ["c7i"]}},
    build_levels({"name": "rack"}),
    build_levels({"label": "not a label"}),
    build_levels({"label": "a.io/rack"}, {"label": "b.io/Rack"}),
    build_levels({"label": "a.io/host"}),
    build_levels(*({"label": f"level-{index}"} for index in range(17))),
    *(build_links(location) for location in ("a, b", "zone=", "a*0", "a" * 254, "n[1-", "n[]", "n[4-1]")),
    build_links("n[0-10000]"),
    build_links("a[1-101]", "b[1-100]"),
    build_links("a", cost=0),
    build_links("a", cost="-0.5"),
    build_links("a", cost=None),
    *(build_prometheus(url=url) for url in (None, "prometheus:9090", "http://:9090", "http://p:65536")),
    *(build_prometheus(url=url) for url in ("http://p:http", "http://[::1", "http:///path")),
    build_prometheus(url="http://user:password@prometheus", tokenFile="/token"),
    build_prometheus(url=URL, tokenFile="/token", headers={"authorization": "Basic YTpi"}),
    build_prometheus(url=URL, headers={"Host": "prometheus"}),
    build_prometheus(url=URL, headers={"X-Tenant": "a", "x-tenant": "b"}),
]


def parse_settings_text(text):
    return parse_settings(parse_single_document(text))


def render_files(values, *args):
    return chart.get_config_files(chart.get_pod_template(chart.render_chart(values, *args)))


def assert_accepted(settings, values, *args):
    rendered_text = render_files(values, *args)[chart.SETTINGS_PATH]
    assert parse_settings_text(rendered_text) == parse_settings_text(yaml.safe_dump(settings))


def assert_rejected(settings, values, *args):
    """Return Helm's message, which must come from the schema or from `fail`, not from a template bug."""
    with pytest.raises(InputError):
        parse_settings_text(yaml.safe_dump(settings))
    with pytest.raises(
        CommandError, match=r"specifications of the schema|execution error at \(\S+\): settings"
    ) as error:
        render_files(values, *args)
    return str(error.value).partition("\n")[2]


def list_scalar_cases(is_valid):
    """Return each value through a values file, --set-string and, where it infers another type, --set."""
    return [
        (path, text, flag)
        for path, (valid_texts, invalid_texts) in SCALARS.items()
        for text in (valid_texts if is_valid else invalid_texts)
        for flag in ("--values", "--set", "--set-string")
        if flag == "--set" or not isinstance(yaml.safe_load(text), str)
    ]


def build_inputs(path, text, flag):
    """Return the equivalent settings document, then the values and the arguments for Helm."""
    settings = build_settings(path, yaml.safe_load(text))
    return (
        (settings, {"settings": settings})
        if flag == "--values"
        else (settings, {}, flag, f"settings.{path}={text}")
    )


@pytest.mark.parametrize(("path", "text", "flag"), list_scalar_cases(is_valid=True))
def test_valid_value_reaches_the_extender(path, text, flag):
    assert_accepted(*build_inputs(path, text, flag))


@pytest.mark.parametrize(("path", "text", "flag"), list_scalar_cases(is_valid=False))
def test_invalid_value_is_rejected_with_its_key(path, text, flag):
    assert path.rpartition(".")[2] in assert_rejected(*build_inputs(path, text, flag))


@pytest.mark.parametrize("settings", VALID_DOCUMENTS, ids=str)
def test_valid_document_reaches_the_extender(settings):
    assert_accepted(settings, {"settings": settings})


@pytest.mark.parametrize("settings", INVALID_DOCUMENTS, ids=lambda settings: str(settings)[:120])
def test_invalid_document_is_rejected(settings):
    assert_rejected(settings, {"settings": settings})


@pytest.mark.parametrize("page", ["chart", "load-sources", "settings"])
def test_documented_settings_are_accepted(page):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    examples = [
        {key: value for key, value in document.get("settings", document).items() if key != "schedulerNames"}
        for document in map(yaml.safe_load, blocks)
        if document.keys() & {"settings", "load", "topology", "priority"}
    ]
    assert examples
    for settings in examples:
        assert_accepted(settings, {"settings": settings})


@pytest.mark.parametrize(
    ("slurm_topology", "includes"),
    [
        ("SwitchName=s1 Nodes=n[1-2]\r\n", {}),
        ("# A comment.\n\n---\n- topology: t\n  tree: {switches: [{switch: s1, nodes: 'n[1-2]'}]}\n", {}),
        (
            "Include conf.d/racks.conf\n",
            {
                "conf.d/racks.conf": "Include leaves.conf\nInclude /etc/slurm/empty.conf\n",
                "conf.d/leaves.conf": "SwitchName=s1\tNodes=n[1-2]",
                "empty.conf": "",
            },
        ),
    ],
    ids=["conf", "yaml", "includes"],
)
def test_extender_reads_the_slurm_files(tmp_path, slurm_topology, includes):
    args = []
    for index, (key, text) in enumerate([("slurmTopology", slurm_topology), *includes.items()]):
        (tmp_path / str(index)).write_text(text)
        value_path = f"slurmIncludes.{key.replace('.', r'\.')}" if index else key
        args.append(f"--set-file={value_path}={tmp_path / str(index)}")
    settings_path = chart.write_config_files(render_files({}, *args), tmp_path)
    assert "s1" in repr(read_slurm(read_settings(settings_path), settings_path))
