"""Fails when a name that users depend on disappears.

public_interface.json lists the public names by category. Each test collects one category from the product
and asserts that every listed name is still present. To add new names to the file, run:

    .venv/bin/python -m tests.unit.test_public_interface

That command never removes a name: delete one by hand, and record the breaking change in CHANGELOG.md.
It finds a new annotation or label key only if docs/ mentions the key in backticks.
"""

import json
import re
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families
from typer.main import get_command

from extender.cli.app import app
from extender.model.api_writes import ConditionReason, EventReason
from extender.model.owner import CONTROLLER_REVISION_LABEL, TEMPLATE_HASH_LABELS
from extender.model.placement_spec import ANNOTATION_PREFIX, parse_placement_spec
from extender.model.pod import CONDITION_TYPE
from extender.model.settings import Settings
from extender.scheduler.framework.status import Rule
from tests.support.commands import run_stowage_json
from tests.support.in_memory_cluster import convert_node
from tests.support.objects import build_node
from tests.support.processes import Process, reserve_port, wait_until
from tests.support.programs import ROOT

FIXTURE_PATH = Path(__file__).with_name("public_interface.json")
# Labels for which every scrape of the two servers has all values. `rule` has its own category.
ENUMERATED_LABELS = ("kind", "of", "outcome", "resource", "task", "verb")
# A parser that reads a key gives different results for these two values.
PROBE_VALUES = ("1", "!")


def read_fixture():
    return json.loads(FIXTURE_PATH.read_text())


def collect_commands():
    root = get_command(app)
    commands = {"stowage": root} | {f"stowage {name}": command for name, command in root.commands.items()}
    for command_name, command in commands.items():
        yield command_name
        yield from (f"{command_name} {flag}" for flag in root.context_settings["help_option_names"])
        for parameter in command.params:
            if parameter.param_type_name == "option":
                choices = parameter.type_descriptor.choices or ()
                for flag in (*parameter.opts, *parameter.secondary_opts):
                    yield f"{command_name} {flag}"
                    yield from (f"{command_name} {flag}={choice}" for choice in choices)


def walk_schema(schema, path, definitions=None):
    """Yield the property paths and enum values of a JSON schema.

    With `definitions`, references are resolved in it. Otherwise they are not followed.
    """
    if not isinstance(schema, dict):
        return
    if definitions and "$ref" in schema:
        yield from walk_schema(definitions[schema["$ref"].rpartition("/")[2]], path, definitions)
    for name, child in schema.get("properties", {}).items():
        child_path = f"{path}.{name}" if path else name
        yield child_path
        yield from walk_schema(child, child_path, definitions)
    yield from (f"{path}={value}" for value in schema.get("enum", ()))
    for child in (*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")):
        yield from walk_schema(child, path, definitions)


def walk_document(value, prefix=""):
    """Yield the path of every key of a JSON document."""
    if isinstance(value, list):
        for item in value:
            yield from walk_document(item, prefix)
    elif isinstance(value, dict):
        for key, child in value.items():
            yield prefix + key
            yield from walk_document(child, f"{prefix}{key}.")


def start_server(stack, log_path, *arguments):
    """Start `stowage serve`, and return its main URL and its metrics URL."""
    ports = reserve_port(), reserve_port()
    url, metrics_url = (f"http://127.0.0.1:{port}" for port in ports)

    def is_live():
        try:
            return httpx.get(f"{metrics_url}/livez", trust_env=False).is_success
        except httpx.TransportError:
            return False

    command = [sys.executable, "-m", "extender", "serve", "--port", ports[0], "--metrics-port", ports[1]]
    stack.callback(Process([*command, *arguments], log_path, is_live).stop)
    return url, metrics_url


def write_kubeconfig(path):
    """Write a kubeconfig whose API server is a port that this process has reserved, and never listens on."""
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{reserve_port()}"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "users": [{"name": "test", "user": {}}],
        "current-context": "test",
    }
    path.write_text(json.dumps(kubeconfig))
    return path


def fetch_text(url):
    return httpx.get(url, timeout=30, trust_env=False).raise_for_status().text


def scrape_complete_samples(metrics_urls):
    """Return the samples of all servers, or None while a metric has none and so shows no label names."""
    families = [
        family
        for url in metrics_urls
        for family in text_string_to_metric_families(fetch_text(f"{url}/metrics"))
        if family.name.startswith("stowage_") and not family.name.endswith("_created")
    ]
    if {family.name for family in families} != {family.name for family in families if family.samples}:
        return None
    return [sample for family in families for sample in family.samples]


@cache
def query_servers():
    """Return /openapi.json and the metric samples.

    The demo has the metrics of decisions. Only a server with an API client has those of watches and
    background tasks, and it exports them even if the API server is unreachable.
    """
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory()))
        url, demo_metrics_url = start_server(stack, directory / "demo.log", "--demo")
        kubeconfig = write_kubeconfig(directory / "kubeconfig")
        _, observe_metrics_url = start_server(
            stack, directory / "observe.log", "--observe", "--kubeconfig", kubeconfig
        )
        samples = wait_until(
            lambda: scrape_complete_samples([demo_metrics_url, observe_metrics_url]),
            120,
            "every metric to have a sample",
        )
        return json.loads(fetch_text(f"{url}/openapi.json")), samples


def collect_api_operations():
    document, _ = query_servers()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield route
            yield f"{route} operationId={operation['operationId']}"
            for parameter in operation.get("parameters", ()):
                yield f"{route}?{parameter['name']}"
                yield from walk_schema(parameter["schema"], f"{route}?{parameter['name']}")


def collect_api_schemas():
    document, _ = query_servers()
    for name, schema in document["components"]["schemas"].items():
        yield name
        yield from walk_schema(schema, name)


def collect_metrics():
    _, samples = query_servers()
    for sample in samples:
        yield sample.name
        for label, value in sample.labels.items():
            yield f"{sample.name}{{{label}}}"
            if label in ENUMERATED_LABELS:
                yield f"{sample.name}{{{label}={value}}}"


def collect_simulation_fields():
    return walk_document(run_stowage_json("simulate", "--nodes=2", "--hours=0.5", "--seeds=1"))


def collect_settings():
    schema = Settings.model_json_schema()
    return walk_schema(schema, "", schema["$defs"])


def collect_chart_values():
    """Helm rejects a key that is not in this schema."""
    return walk_schema(json.loads((ROOT / "charts/stowage/values.schema.json").read_text()), "")


@cache
def list_candidate_keys():
    """Return the annotation and label keys to probe the parsers with: those in the fixture or in docs/."""
    documentation = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    keys = set(re.findall(r"`([a-z][\w./-]*)[`:=]", documentation))
    keys |= {ANNOTATION_PREFIX + key for key in keys if "/" not in key}
    fixture = read_fixture()
    return keys.union(*(fixture[name] for name in ("pod annotations", "node annotations", "node labels")))


def collect_pod_annotations():
    # Kueue's annotations are read only if the pod also has `pack` or `within`.
    base = {f"{ANNOTATION_PREFIX}pack": "rack"}
    for key in list_candidate_keys():
        first, second = (parse_placement_spec(base | {key: value}, {}) for value in PROBE_VALUES)
        # An unknown key with our prefix is an error that doesn't depend on the value. Others are ignored.
        if first != (second if key.startswith(ANNOTATION_PREFIX) else parse_placement_spec(base, {})):
            yield key


def probe_node_metadata(field_name):
    """Yield the keys of a Node's `labels` or `annotations` whose value changes the parsed node."""

    def parse(key, value):
        manifest = build_node("node")
        manifest["metadata"][field_name] = {key: value}
        return replace(convert_node(manifest), labels={})

    for key in list_candidate_keys():
        first, second = (parse(key, value) for value in PROBE_VALUES)
        if first != second:
            yield key


def collect_node_labels():
    yield from probe_node_metadata("labels")
    manifest = build_node("node")
    manifest["metadata"]["labels"] = dict.fromkeys(list_candidate_keys(), "1")
    with TemporaryDirectory() as directory:
        (snapshot := Path(directory, "node.json")).write_text(json.dumps(manifest))
        for level in run_stowage_json("topology", "--snapshot", snapshot)["levels"]:
            yield from level["labels"]


COLLECTORS = frozendict(
    {
        "API operations": collect_api_operations,
        "API schemas": collect_api_schemas,
        "chart values": collect_chart_values,
        "commands": collect_commands,
        "condition reasons": lambda: [f"{CONDITION_TYPE}={reason}" for reason in ConditionReason],
        "event reasons": lambda: list(EventReason),
        "metrics": collect_metrics,
        "node annotations": lambda: probe_node_metadata("annotations"),
        "node labels": collect_node_labels,
        "pod annotations": collect_pod_annotations,
        "pod labels": lambda: [CONTROLLER_REVISION_LABEL, *TEMPLATE_HASH_LABELS.values()],
        "rule label values": lambda: list(Rule),
        "settings": collect_settings,
        "simulation fields": collect_simulation_fields,
    }
)


def test_fixture_has_names_for_exactly_the_collected_categories():
    assert {category for category, names in read_fixture().items() if names} == set(COLLECTORS)


@pytest.mark.parametrize("category", COLLECTORS)
def test_no_public_name_is_removed(category):
    missing_names = sorted(set(read_fixture()[category]) - set(COLLECTORS[category]()))
    assert not missing_names, f"public {category} no longer exist: {missing_names}"


def update_fixture():
    fixture = read_fixture()
    for category, collect in COLLECTORS.items():
        fixture[category] = sorted({*fixture.get(category, ()), *collect()})
    FIXTURE_PATH.write_text(json.dumps(fixture, indent=2, sort_keys=True) + "\n")


if __name__ == "__main__":
    update_fixture()
