"""The HTTPS_PROXY and NO_PROXY environment variables."""

import os
import subprocess
import sys

import pytest

from tests.support.objects import build_node
from tests.support.processes import reserve_port


@pytest.mark.parametrize(
    ("scheme", "no_proxy", "expected_output"),
    [
        ("http", "localhost,127.0.0.0/8", "only-node"),
        ("http", "example.com", "Cannot connect"),
        ("socks5", "example.com", "SOCKS proxies are not supported"),
    ],
)
def test_proxy_is_used_unless_no_proxy_matches_the_api_server(cluster, scheme, no_proxy, expected_output):
    cluster.add_nodes([build_node("only-node")])
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment |= {"HTTPS_PROXY": f"{scheme}://127.0.0.1:{reserve_port()}", "NO_PROXY": no_proxy}
    command = [sys.executable, "-m", "extender", "nodes", "--kubeconfig", cluster.control_plane.kubeconfig]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert expected_output in result.stdout + result.stderr
