"""The commands that find the leader by its lease and port-forward to it."""

# ruff: noqa: F811

import json
from pathlib import Path

import httpx

from tests.e2e.kind_cluster import KindCluster, build_runnable_pod
from tests.e2e.release import Release
from tests.e2e.test_installed import R1, R2, R3, WORKERS, cluster, release  # noqa: F401
from tests.support import objects
from tests.support.commands import start_page_command
from tests.support.processes import wait_until


def test_explain_shows_the_decision_for_a_bound_pod(release: Release, cluster: KindCluster) -> None:
    release.wait_until_ready()
    pod = cluster.api.create(build_runnable_pod("preferring", {"prefer": "rack=r2", "exclude": "zone=b"}))
    assert cluster.wait_for_binding(pod) == R2
    explanation = cluster.get_report("explain", "preferring", "--node", R3)
    assert explanation["cause"] == "chosen"
    assert explanation["decision"]["chosen"] == R2
    assert explanation["notes"] == []
    assert explanation["whyNot"]["reason"] == "excluded by the pod's exclude annotation"


def test_other_reports_are_served_by_the_extender(cluster: KindCluster, tmp_path: Path) -> None:
    placement = {"within": "rack", "group-by": "app", "group-size": "2"}
    member = build_runnable_pod("member", placement)
    member["metadata"]["labels"] = {"app": "pair"}
    cluster.wait_for_binding(cluster.api.create(member))
    [group] = cluster.get_report("groups")["groups"]
    assert (group["name"], group["placed"], group["hold"]["pods"]) == ("app=pair", 1, 1)

    # Only the extender's settings enable the kubelet usage source.
    assert {node["name"] for node in cluster.get_report("nodes")["nodes"] if node["measured"]} >= set(WORKERS)
    levels = cluster.get_report("topology", "--lease=stowage/stowage")["levels"]
    assert [level["name"] for level in levels] == ["zone", "rack"]
    manifest_path = tmp_path / "pod.json"
    manifest_path.write_text(json.dumps(objects.build_pod("dry-run", "1m", placement={"prefer": R1})))
    ranking = cluster.get_report("rank", str(manifest_path))
    assert (ranking["chosen"], ranking["byRequests"]) == (R1, False)


def test_ui_serves_the_page_and_follows_a_failover(
    release: Release, cluster: KindCluster, tmp_path: Path
) -> None:
    leader, _ = release.wait_until_ready()
    ui = start_page_command(tmp_path / "ui.log", "ui", "--no-browser", "--kubeconfig", cluster.kubeconfig)
    try:
        with httpx.Client(base_url=ui.url, trust_env=False, timeout=60) as http:
            assert "<title>Stowage</title>" in http.get("/").text
            assert http.get("/static/main.js").headers["Content-Type"].startswith("text/javascript")
            assert set(http.get("/api/load").json()["names"]) >= set(WORKERS)
            cluster.api.delete(leader, grace_seconds=5)
            wait_until(
                lambda: not release.get_lease_holder().startswith(leader["metadata"]["name"]),
                90,
                "a failover",
            )
            node = cluster.wait_for_binding(cluster.api.create(build_runnable_pod("after-failover")))
            wait_until(
                lambda: http.get("/api/explain?pod=after-failover").json().get("cause") == "chosen",
                90,
                "the page to reach the new leader",
            )
        assert cluster.get_report("explain", "after-failover")["decision"]["chosen"] == node
    finally:
        ui.stop()
    assert "Traceback" not in ui.read_log()
