"""Kubeconfig impersonation and merging, compared with kubectl on a real API server with RBAC."""

import json
import os
import ssl
import subprocess
from types import SimpleNamespace

import httpx
import pytest
import uvloop
import yaml
from aiohttp import web

from extender.cli.completion import complete_node
from extender.cli.extender_client import create_port_forward_client
from extender.kube.client import ApiError, Client
from extender.kube.discovery import ExtenderUnreachableError, Replica
from extender.kube.port_forward import EXTENDER_PORT, open_tunnel
from extender.util.errors import StowageError
from tests.support.commands import run_stowage_json
from tests.support.control_plane import ControlPlane
from tests.support.objects import build_pod
from tests.support.processes import reserve_port, wait_until
from tests.support.programs import get_program_path
from tests.support.rbac import create_service_account, grant_permissions
from tests.support.usage_servers import build_kubelet_node, create_certificate

REPLICA = Replica("default/stowage", "default", "leader")
KUBELET_PORT = reserve_port()
# Each permission comes from a different group, so none of the groups can be dropped.
READER = {"as": "reader", "as-groups": ["node-readers", "pod-readers", "forwarders"]}


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as control_plane:
        api = control_plane.api
        api.create(build_kubelet_node("only-node", KUBELET_PORT))
        api.create(build_pod(REPLICA.pod_name, nodeName="only-node"))
        grant_permissions(api, "Group", "node-readers", ["list", "watch"], ["nodes"])
        grant_permissions(api, "Group", "pod-readers", ["list", "watch"], ["pods"])
        grant_permissions(api, "Group", "forwarders", ["get", "create"], ["pods/portforward"])
        yield control_plane


@pytest.fixture(scope="module")
def impersonator_token(control_plane):
    """The token of a user whose only permission is to impersonate."""
    user_name, token = create_service_account(control_plane.api, "impersonator")
    grant_permissions(control_plane.api, "User", user_name, ["impersonate"], ["users", "groups"])
    return token


@pytest.fixture
def write_kubeconfig(control_plane, tmp_path):
    def write(user_fields, name="test", **top_level_fields):
        """The file, its context and its user are all called `name`. The base user defaults to admin."""
        config = yaml.safe_load(control_plane.kubeconfig.read_text())
        config |= {
            "users": [{"name": name, "user": config["users"][0]["user"] | user_fields}],
            "contexts": [{"name": name, "context": {"cluster": "test", "user": name}}],
            "current-context": name,
        }
        (path := tmp_path / name).write_text(yaml.safe_dump(config | top_level_fields))
        return path

    return write


@pytest.fixture(autouse=True)
def isolate_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


def run_kubectl_whoami(*args):
    command = [get_program_path("kubectl"), "auth", "whoami", "-o=json", *args]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)


async def fetch_user_info(client):
    body = await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body={})
    return json.loads(body)["status"]["userInfo"]


def assert_identity_matches_kubectl(expected_name, kubeconfig=None, context=None):
    async def fetch_identity():
        async with Client(kubeconfig, context) as client:
            return await fetch_user_info(client)

    result = run_kubectl_whoami(f"--kubeconfig={kubeconfig or ''}", f"--context={context or ''}")
    assert result.returncode == 0, result.stderr
    user_info = uvloop.run(fetch_identity())
    assert user_info == json.loads(result.stdout)["status"]["userInfo"]
    assert user_info["username"] == expected_name


@pytest.mark.parametrize(
    "user_fields",
    [
        {"as": "system:serviceaccount:shop:web"},
        {"as": "zoë", "as-uid": "1234", "as-groups": ["b", "a", "CN=ops, O=例"]},
        {"as": "jo", "as-user-extra": {"example.com/Scopes": ["b", "a"], "100% é": ["x"], "none": None}},
        {"as": "", "as-groups": None, "as-user-extra": {}},
    ],
    ids=["service account", "uid and groups", "extra", "empty fields"],
)
def test_identity_matches_kubectl(write_kubeconfig, user_fields):
    assert_identity_matches_kubectl(user_fields["as"] or "admin", write_kubeconfig(user_fields))


@pytest.mark.parametrize(
    ("user_fields", "error"),
    [
        ({"as-groups": ["a"]}, "require `as`"),
        ({"as-uid": "1"}, "require `as`"),
        ({"as-user-extra": {"a": ["b"]}}, "require `as`"),
        ({"as": 1234}, r"got `int` - at `\$.as`"),
        ({"as": "jo", "as-groups": "a"}, r"got `str` - at `\$.as-groups`"),
        ({"as": "jo\nX-Other: 1"}, "control character"),
    ],
)
def test_impersonation_that_kubectl_rejects_is_rejected(write_kubeconfig, user_fields, error):
    kubeconfig = write_kubeconfig(user_fields)
    assert run_kubectl_whoami(f"--kubeconfig={kubeconfig}").returncode
    with pytest.raises(StowageError, match=error):
        Client(kubeconfig)


def test_blank_user_name_is_rejected(write_kubeconfig):
    with pytest.raises(StowageError, match="`as` is blank"):
        Client(write_kubeconfig({"as": " "}))


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"current-context": ""}, "current-context is not set"),
        ({"current-context": "other"}, "there is no context 'other'"),
        ({"contexts": None}, "has no contexts"),
        ({"users": {"name": "test"}}, "users: expected a list of mappings"),
    ],
)
def test_error_names_the_invalid_part_of_the_kubeconfig(write_kubeconfig, fields, error):
    with pytest.raises(StowageError, match=error):
        Client(write_kubeconfig({}, **fields))


def test_merged_files_select_the_same_user_as_kubectl(write_kubeconfig, tmp_path, monkeypatch):
    (empty_file := tmp_path / "empty").touch()
    paths = [
        tmp_path / "missing",
        empty_file,
        write_kubeconfig({}, "no-context", **{"current-context": ""}),
        write_kubeconfig({"as": "first"}, "first"),
        write_kubeconfig({}, "duplicate", users=[{"name": "first", "user": {"as": "x", "as-groups": ["x"]}}]),
        write_kubeconfig({"as": "last"}, "last"),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
    assert_identity_matches_kubectl("first")
    assert_identity_matches_kubectl("last", context="last")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_written_by_powershell_is_read(write_kubeconfig, encoding):
    kubeconfig = write_kubeconfig({"as": "jo"})
    kubeconfig.write_text(kubeconfig.read_text(), encoding, newline="\r\n")
    assert_identity_matches_kubectl("jo", kubeconfig)


def test_default_file_takes_precedence_over_the_service_account(write_kubeconfig, tmp_path, monkeypatch):
    (tmp_path / ".kube").mkdir()
    write_kubeconfig({"as": "jo"}).rename(tmp_path / ".kube/config")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert_identity_matches_kubectl("jo")


async def fetch_user_name_after_reload(kubeconfig, replace_kubeconfig):
    async with Client(kubeconfig) as client:
        replace_kubeconfig()
        with pytest.raises(ApiError, match="401"):
            await fetch_user_info(client)
        return (await fetch_user_info(client))["username"]


def test_reload_keeps_the_context_and_its_impersonation(write_kubeconfig, monkeypatch, caplog):
    paths = write_kubeconfig({"as": "jo", "token": "expired"}), write_kubeconfig({}, "admin")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))

    def rotate_token_and_switch_context():
        write_kubeconfig({"as": "jo"}, **{"current-context": "admin"})

    assert uvloop.run(fetch_user_name_after_reload(None, rotate_token_and_switch_context)) == "jo"
    assert not caplog.messages


def test_reload_that_removes_impersonation_is_logged(write_kubeconfig, caplog):
    kubeconfig = write_kubeconfig({"as": "jo", "token": "expired"})
    assert uvloop.run(fetch_user_name_after_reload(kubeconfig, lambda: write_kubeconfig({}))) == "admin"
    assert "requests now run as the base user" in caplog.text


def test_report_and_completion_have_the_impersonated_permissions(write_kubeconfig, impersonator_token):
    def complete_node_names(kubeconfig):
        return complete_node(SimpleNamespace(params={"kubeconfig": str(kubeconfig)}), "")

    allowed = write_kubeconfig(READER | {"token": impersonator_token}, "allowed")
    assert complete_node_names(allowed) == ["only-node"]
    assert "only-node" in str(run_stowage_json("nodes", "--kubeconfig", allowed))
    forbidden = write_kubeconfig({"as": "nobody"}, "forbidden")
    assert complete_node_names(forbidden) == []
    with pytest.raises(StowageError, match='User "nobody" cannot list'):
        run_stowage_json("nodes", "--kubeconfig", forbidden)


def test_watch_runs_as_the_impersonated_user(control_plane, write_kubeconfig, impersonator_token):
    kubeconfig = write_kubeconfig(READER | {"token": impersonator_token})
    stowage = control_plane.start_stowage({"load": {"source": "none"}}, ["--observe"], kubeconfig=kubeconfig)
    control_plane.api.create(build_pod("new", nodeName="only-node"))
    wait_until(
        lambda: "\nstowage_pods 2" in httpx.get(f"{stowage.metrics_url}/metrics", trust_env=False).text,
        30,
        "the watch to deliver the pod",
    )
    assert stowage.stop() == 0
    assert "watching pods failed" not in stowage.read_log()


async def serve_port_forward(request):
    """Respond to one HTTP request over the kubelet's WebSocket protocol. Channel 0 is data, 1 is errors."""
    connection = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
    await connection.prepare(request)
    for channel in (b"\0", b"\1"):
        await connection.send_bytes(channel + EXTENDER_PORT.to_bytes(2, "little"))
    await connection.receive()
    await connection.send_bytes(b"\0HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
    await connection.receive()
    return connection


def test_port_forward_succeeds_with_the_impersonated_permissions(
    write_kubeconfig, impersonator_token, tmp_path
):
    certificate = create_certificate(tmp_path, "kubelet")
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(certificate.cert, certificate.key)

    async def fetch_through_tunnel():
        kubelet = web.ServerRunner(web.Server(serve_port_forward))
        await kubelet.setup()
        await web.TCPSite(kubelet, "127.0.0.1", KUBELET_PORT, ssl_context=tls_context).start()
        async with Client(write_kubeconfig(READER | {"token": impersonator_token})) as client:
            extender = create_port_forward_client(client, REPLICA)
            try:
                return await extender.send_request("/")
            finally:
                extender.close()
                await kubelet.cleanup()

    assert uvloop.run(fetch_through_tunnel()).body == b"ok"


def test_forbidden_port_forward_names_the_missing_permission(control_plane, write_kubeconfig):
    async def connect(user_fields):
        async with Client(write_kubeconfig(user_fields)) as client:
            await open_tunnel(client, REPLICA)

    with pytest.raises(ExtenderUnreachableError, match="ask for `get` and `create` on pods/portforward"):
        uvloop.run(connect({"as": "nobody"}))
    _, token = create_service_account(control_plane.api, "unprivileged")
    with pytest.raises(ExtenderUnreachableError, match="cannot impersonate"):
        uvloop.run(connect(READER | {"token": token}))
