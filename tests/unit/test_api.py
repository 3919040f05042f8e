"""The HTTP API: Host and Origin checks, parameter validation, OpenAPI schemas and the page's headers."""

import json
import re

import pytest

from tests.support import objects
from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.in_process_server import InProcessServer


@pytest.fixture
def server():
    cluster = InMemoryCluster(objects.build_racks({"a/r1": 2}))
    cluster.create_pod(objects.build_pod("p"))
    return InProcessServer(cluster)


@pytest.mark.parametrize(
    ("host", "expected_status"),
    [
        ("127.0.0.1:8888", 200),
        ("LOCALHOST:41234", 200),
        ("[::1]:8888", 200),
        ("[::1]", 200),
        ("rebound.example:8888", 403),
        ("localhost.example", 403),
        ("127.0.0.1.example:8888", 403),
        ("", 403),
    ],
)
@pytest.mark.parametrize("path", ["/", "/api/nodes"])
def test_loopback_listener_accepts_only_loopback_host_headers(server, path, host, expected_status):
    assert server.request("GET", path, headers={"Host": host}).status_code == expected_status


@pytest.mark.parametrize(
    ("origin", "expected_status"),
    [
        ("http://127.0.0.1:8888", 200),
        ("https://other.example", 403),
        ("http://127.0.0.1:3000", 403),
        ("null", 403),
    ],
)
def test_cross_origin_webhook_request_is_rejected(server, origin, expected_status):
    body = {"Pod": server.cluster.pods["p"], "NodeNames": ["a-r1-0"]}
    assert (
        server.request("POST", "/filter", json=body, headers={"Origin": origin}).status_code
        == expected_status
    )
    assert bool(server.cluster.scheduler.decision_log.by_uid) == (expected_status == 200)


def test_non_loopback_listener_accepts_any_host_but_rejects_cross_origin():
    server, host = InProcessServer(InMemoryCluster(), loopback_host=None), {"Host": "stowage.example:8888"}
    assert server.request("GET", "/api/nodes", headers=host).status_code == 200
    assert (
        server.request("GET", "/api/nodes", headers=host | {"Origin": "http://x.example"}).status_code == 403
    )


@pytest.mark.parametrize(
    ("target", "expected_message"),
    [
        ("nodes?state=hot", "state: Input should be 'ok'"),
        ("nodes?places=shelf%3D3", "unknown level 'shelf'"),
        ("nodes?selector=a%3D%3D%3Db", "not a label selector"),
        ("decisions?limit=0", "limit: Input should be greater"),
        ("explain", "pod: Field required"),
        ("distances?source=nowhere", "no node matches the location 'nowhere'"),
    ],
)
def test_invalid_parameter_returns_400_with_its_name(server, target, expected_message):
    response = server.request("GET", f"/api/{target}")
    assert response.status_code == 400
    assert expected_message in response.json()["detail"]


def test_reports_return_503_before_the_cache_has_synced(server):
    server.service.is_ready = False
    assert server.request("GET", "/api/nodes").status_code == 503


def test_openapi_schemas_match_the_report_fields(server):
    server.call_filter("p", ["a-r1-0"])
    document = server.request("GET", "/openapi.json").json()
    schemas = document["components"]["schemas"]
    assert set(re.findall(r'#/components/schemas/([^"]+)"', json.dumps(document))) <= set(schemas)
    assert len(document["paths"]) == 8
    for path, operations in document["paths"].items():
        [(method, operation)] = operations.items()
        name = operation["responses"]["200"]["content"]["application/json"]["schema"]["$ref"].split("/")[-1]
        response = server.request(method, f"{path}?pod=p&source=rack%3Dr1", json=objects.build_pod("dry-run"))
        assert set(response.raise_for_status().json()) == set(schemas[name]["properties"]), path


def test_page_and_assets_have_a_strict_content_security_policy(server):
    page = server.request("GET", "/")
    asset_paths = re.findall(r'(?:src|href)="([^"]+)"', page.text)
    assert asset_paths
    for response in (page, *(server.request("GET", f"/{path}") for path in asset_paths)):
        policy = response.raise_for_status().headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy


@pytest.mark.parametrize("path", ["/", "/api/nodes", "/filter", "/openapi.json"])
def test_metrics_port_does_not_serve_main_routes(server, path):
    assert server.request("GET", path, server.metrics_app).status_code == 404
