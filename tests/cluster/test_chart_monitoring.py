"""The chart's alerts and dashboard, against a real Prometheus that scrapes a real extender."""

import json
import re
from collections.abc import Iterator

import httpx
import pytest
import yaml

from tests.support import chart
from tests.support.api import JsonObject
from tests.support.control_plane import ControlPlane, StowageProcess, probe_url
from tests.support.objects import build_node
from tests.support.processes import Process, reserve_port, wait_until
from tests.support.programs import get_program_path


@pytest.fixture(scope="module")
def manifests() -> list[JsonObject]:
    templates = ["--show-only=templates/alerts.yaml", "--show-only=templates/dashboard.yaml"]
    return chart.render_chart({"alerts": {"enabled": True}, "dashboard": {"enabled": True}}, *templates)


@pytest.fixture(scope="module")
def queries(manifests: list[JsonObject]) -> list[str]:
    dashboard = json.loads(chart.get_single_object(manifests, "ConfigMap")["data"]["stowage.json"])
    [group] = chart.get_single_object(manifests, "PrometheusRule")["spec"]["groups"]
    rules_and_targets = group["rules"] + [
        target for panel in dashboard["panels"] for target in panel["targets"]
    ]
    return [
        item["expr"].replace("$namespace", ".*").replace("$__rate_interval", "1m")
        for item in rules_and_targets
    ]


@pytest.fixture(scope="module")
def stowage(tmp_path_factory: pytest.TempPathFactory) -> Iterator[StowageProcess]:
    """An extender in observe mode, which exports every metric. Its only node has no usage sample."""
    with ControlPlane(tmp_path_factory.mktemp("monitoring")) as control_plane:
        control_plane.api.create(build_node("n1"))
        yield control_plane.start_stowage({"load": {"source": "none"}}, ["--observe"])


@pytest.fixture(scope="module")
def prometheus(stowage: StowageProcess, manifests: list[JsonObject]) -> Iterator[httpx.Client]:
    directory, address = stowage.log_path.parent, f"127.0.0.1:{reserve_port()}"
    target = {"targets": [f"127.0.0.1:{stowage.metrics_port}"], "labels": {"namespace": "s", "pod": "p"}}
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": ["alerts.yaml"],
        "scrape_configs": [{"job_name": "stowage", "static_configs": [target]}],
    }
    (directory / "alerts.yaml").write_text(
        yaml.safe_dump(chart.get_single_object(manifests, "PrometheusRule")["spec"])
    )
    (directory / "prometheus.yaml").write_text(yaml.safe_dump(config))
    command = [
        get_program_path("prometheus"),
        f"--config.file={directory}/prometheus.yaml",
        f"--storage.tsdb.path={directory}/tsdb",
        f"--web.listen-address={address}",
    ]
    # Prometheus exits at startup if a rule has a syntax error.
    process = Process(command, directory / "prometheus.log", lambda: probe_url(f"http://{address}/-/ready"))
    with httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False) as client:
        yield client
    process.kill()


def test_every_queried_metric_is_exported(stowage: StowageProcess, queries: list[str]) -> None:
    exposition = httpx.get(f"{stowage.metrics_url}/metrics", trust_env=False).text
    families = re.findall(r"^# TYPE (\w+) (\w+)$", exposition, re.MULTILINE)
    exported = {f"{name}_bucket" if kind == "histogram" else name for name, kind in families}
    queried = set(re.findall(r"\bstowage_\w+", " ".join(queries)))
    assert queried
    assert queried <= exported


def test_prometheus_accepts_every_query(prometheus: httpx.Client, queries: list[str]) -> None:
    responses = {query: prometheus.get("/query", params={"query": query}) for query in queries}
    assert {query: response.text for query, response in responses.items() if response.is_error} == {}


def test_healthy_extender_without_usage_samples_activates_only_that_alert(prometheus: httpx.Client) -> None:
    def get_active_alerts() -> set[str]:
        return {alert["labels"]["alertname"] for alert in prometheus.get("/alerts").json()["data"]["alerts"]}

    # Until the first scrape, the alert for a missing leader is active too.
    wait_until(
        lambda: get_active_alerts() == {"StowageLacksReadings"},
        60,
        "StowageLacksReadings to be the only active alert",
    )
    [group] = prometheus.get("/rules").json()["data"]["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
