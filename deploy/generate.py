"""Generates the chart's schema and the manifests. `make manifests` runs it; a test detects stale output."""

import json
from collections.abc import Iterator
from pathlib import Path

import yaml

from deploy.settings_schema import build_range_tree
from deploy.values_schema import build_values_schema
from tests.support import chart
from tests.support.api import JsonObject
from tests.support.programs import ROOT

DEPLOY_DIRECTORY = ROOT / "deploy"
HEADER = (
    f"# Generated from the chart for Kubernetes {chart.KUBERNETES_VERSION} by `make manifests`. Don't edit.\n"
)
NAMESPACE_MANIFEST = """\
apiVersion: v1
kind: Namespace
metadata:
  name: stowage
  labels: {pod-security.kubernetes.io/enforce: restricted}
"""


def generate_files() -> Iterator[tuple[Path, str]]:
    # The schema must be written first, because Helm refuses to render values that a stale schema rejects.
    yield chart.CHART_DIRECTORY / "values.schema.json", json.dumps(build_values_schema(), indent=2) + "\n"
    yield (
        chart.CHART_DIRECTORY / "files/settings-ranges.json",
        json.dumps(build_range_tree(), indent=2) + "\n",
    )
    manifests = chart.render_chart_text()
    objects = [document for document in yaml.safe_load_all(manifests) if document]
    config = chart.get_config_files(chart.get_pod_template(objects))[chart.SCHEDULER_CONFIG_PATH]
    texts = {
        "stowage.yaml": NAMESPACE_MANIFEST + manifests,
        "scheduler-config.yaml": config,
        "attached/scheduler-config.yaml": yaml.safe_dump(
            _build_attached_config(yaml.safe_load(config)), sort_keys=False
        ),
        "attached/rbac.yaml": yaml.safe_dump_all(_build_attached_rbac(objects), sort_keys=False),
    }
    for name, text in texts.items():
        yield DEPLOY_DIRECTORY / name, HEADER + text


def _build_attached_config(config: JsonObject) -> JsonObject:
    """Keep the default scorers and mark the extender ignorable, so that scheduling survives its failure."""
    return {
        "apiVersion": config["apiVersion"],
        "kind": config["kind"],
        "clientConnection": config["clientConnection"] | {"kubeconfig": "/etc/kubernetes/scheduler.conf"},
        "percentageOfNodesToScore": config["percentageOfNodesToScore"],
        "profiles": [
            {"schedulerName": "default-scheduler", "pluginConfig": _get_preemption_plugin_config(config)}
        ],
        "extenders": [config["extenders"][0] | {"ignorable": True}],
    }


def _get_preemption_plugin_config(config: JsonObject) -> list[JsonObject]:
    return [
        plugin for plugin in config["profiles"][0]["pluginConfig"] if plugin["name"] == "DefaultPreemption"
    ]


def _build_attached_rbac(objects: list[JsonObject]) -> list[JsonObject]:
    """A static pod cannot use a service account, so bind the role to the default scheduler's user."""
    group, name = "rbac.authorization.k8s.io", "stowage-attached"
    rules = chart.get_single_object(objects, "ClusterRole")["rules"]
    return [
        {"apiVersion": f"{group}/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules},
        {
            "apiVersion": f"{group}/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": name},
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": name},
            "subjects": [{"apiGroup": group, "kind": "User", "name": "system:kube-scheduler"}],
        },
    ]


if __name__ == "__main__":
    for path, text in generate_files():
        path.write_text(text)
