"""`stowage serve --demo` as a subprocess, the commands run against it, and its memory bound."""

import json
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import httpx
import pytest

from extender.cache.cluster_cache import ClusterCache
from extender.cli.serve import METRICS_PORT, WEBHOOK_PORT
from extender.demo.backend import DEMO_SETTINGS, DemoCluster
from extender.model.settings import parse_settings
from extender.scheduler.scheduler import Scheduler
from extender.util.errors import StowageError
from tests.support import objects
from tests.support.commands import run_stowage, run_stowage_json, start_page_command
from tests.support.processes import reserve_port, wait_until


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Start the demo with no options, while both default ports are in use."""
    with ExitStack() as listeners:
        for port in (WEBHOOK_PORT, METRICS_PORT):
            with suppress(OSError):
                listeners.enter_context(socket.create_server(("127.0.0.1", port)))
        demo = start_page_command(tmp_path_factory.mktemp("demo") / "demo.log", "serve", "--demo")
    yield demo
    assert demo.stop() == 0
    assert "Traceback" not in demo.read_log()


def test_printed_ranking_matches_the_recorded_decision(demo):
    assert not demo.url.endswith(f":{WEBHOOK_PORT}")
    wait_until(lambda: "Ctrl-C" in demo.read_log(), 30, "the introduction")
    top_node = re.search(r"^10 +/\S+/(\S+)", demo.read_log(), re.MULTILINE)[1]
    pod = re.search(r"stowage explain (\S+)", demo.read_log())[1]
    text = run_stowage("explain", f"pod/{pod}", "--url", demo.url, "--node", "mem-03").stdout
    assert f"The pod is bound to {top_node}. Stowage chose that node." in text
    assert "\nNode mem-03: over the CPU threshold" in text
    assert "\x1b" not in text


def test_one_group_is_packed_and_one_is_unschedulable(demo):
    def get_groups_once_placed():
        groups = run_stowage_json("groups", "-n", "research", "--url", demo.url)["groups"]
        return groups if any(group["placed"] == group["size"] for group in groups) else None

    waiting, packed, *_ = wait_until(get_groups_once_placed, 60, "a group to be placed")
    assert (waiting["placed"], waiting["waiting"], packed["spans"]["rack"]) == (0, 1, 1)
    assert re.search(
        r"^research +Job/big-model +\d+ +0 +1 ", run_stowage("groups", "-A", "--url", demo.url).stdout, re.M
    )


def test_nodes_topology_and_rank_commands_query_the_extender(demo, tmp_path):
    header, first_row, *_ = run_stowage(
        "nodes", "--sort-by=cpu", "--in=rack=r1", "--url", demo.url
    ).stdout.splitlines()
    assert (header.split()[:3], first_row.split()[:3]) == (
        ["NAME", "PATH", "STATE"],
        ["mem-03", "/west-a/r1", "overloaded"],
    )
    assert "zone=west-a (12 nodes)" in run_stowage("topology", "--url", demo.url).stdout
    (pod_path := tmp_path / "pod.json").write_text(
        json.dumps(objects.build_pod("dry-run", placement={"prefer": "cpu-14"}))
    )
    assert run_stowage_json("rank", pod_path, "--url", demo.url)["chosen"] == "cpu-14"


@pytest.mark.parametrize(
    ("args", "expected_message"),
    [
        (["explain", "missing"], "no pod 'missing' in namespace 'default'"),
        (["explain", "shop/web"], "its namespace with -n"),
        (["nodes", "--in", "shelf=1"], "unknown level 'shelf'"),
        (["nodes", "--lease", "a/b"], "remove one"),
        (["groups", "--config", "x.yaml"], "has its own cluster and settings"),
    ],
)
def test_invalid_arguments_raise_an_error_with_a_hint(demo, args, expected_message):
    with pytest.raises(StowageError, match=expected_message):
        run_stowage(*args, "--url", demo.url)


def test_url_that_is_not_an_extender_raises_an_error(demo):
    metrics_port = re.search(r"metrics on port (\d+)", demo.read_log())[1]
    for url, expected_message in [
        (f"127.0.0.1:{metrics_port}", "expected a report from .* check --url"),
        (f"127.0.0.1:{reserve_port()}", "no response from .* check --url"),
        ("ftp://127.0.0.1", "expected a URL such as"),
        ("127.0.0.1:port", "expected a URL such as"),
    ]:
        with pytest.raises(StowageError, match=expected_message):
            run_stowage("nodes", "--url", url)


def test_ui_proxies_the_page_and_rejects_post_and_unknown_host(demo, tmp_path):
    ui = start_page_command(tmp_path / "ui.log", "ui", "--no-browser", "--url", demo.url)
    try:
        with httpx.Client(base_url=ui.url, trust_env=False, timeout=30) as client:
            assert "default-src 'none'" in client.get("/").headers["Content-Security-Policy"]
            assert len(client.get("/api/nodes?places=rack%3Dr1").json()["nodes"]) == 4
            assert client.post("/filter", json={}).status_code == 405
            assert client.get("/api/nodes", headers={"Host": "rebound.example"}).status_code == 403
    finally:
        ui.stop()


def test_pod_count_stays_bounded():
    cache = ClusterCache(parse_settings(DEMO_SETTINGS))
    demo, counts = DemoCluster(Scheduler(cache), 12), []
    for second in range(0, 2000, 2):
        demo.churn_pods(2e9 + second)
        counts.append(len(cache.pods.by_uid) + len(cache.groups.by_key))
    assert counts[0] < max(counts[500:]) <= max(counts[:500])


def test_cli_startup_does_not_import_slow_dependencies():
    script = "import sys, extender.cli.app, extender.cli.extender_client; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert not {"numpy", "kubernetes", "aiohttp", "fastapi", "pydantic", "networkx"} & set(modules.split())
