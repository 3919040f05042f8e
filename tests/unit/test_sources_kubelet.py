"""The kubelet source, against HTTPS servers on loopback."""

import math
import socket
import threading
from contextlib import ExitStack
from unittest.mock import ANY

import pytest
import uvloop

from extender.kube.client import Client
from extender.model.usage_samples import NodeSample, PodSample
from extender.usage_sources.kubelet import KubeletSource
from extender.util.errors import StowageError
from tests.support.in_memory_cluster import START_TIME, InMemoryCluster, convert_node
from tests.support.objects import build_node, build_pod
from tests.support.processes import reserve_port
from tests.support.usage_servers import (
    HANG,
    FakeServer,
    Response,
    build_kubelet_node,
    build_pod_stats,
    build_summary,
    build_usage_stats,
    create_certificate,
    fetch_samples,
    write_kubeconfig,
)

UNREACHABLE_TAINT = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}


class KubeletHarness:
    """Starts fake kubelets, and creates a source whose kubeconfig trusts only `trusted_certificate`."""

    def __init__(self, directory, servers):
        self.trusted_certificate = create_certificate(directory, "cluster")
        self.self_signed_certificate = create_certificate(directory, "self-signed")
        self.directory, self._servers = directory, servers

    def start_server(self, response, certificate=None, host="127.0.0.1"):
        return self._servers.enter_context(
            FakeServer(response, certificate or self.trusted_certificate, host)
        )

    def start_node(self, name, response, certificate=None, host="127.0.0.1"):
        return build_kubelet_node(name, self.start_server(response, certificate, host).port, host)

    def create_source(self, nodes, timeouts=(30, 60), kubeconfig_fields=None, user_fields=None, **settings):
        cluster_fields = {
            "server": f"https://127.0.0.1:{reserve_port()}",
            "certificate-authority": self.trusted_certificate.ca,
        }
        path = write_kubeconfig(self.directory, user_fields, **cluster_fields | (kubeconfig_fields or {}))
        self.cluster = InMemoryCluster(nodes, {"load": {"source": "kubelet", "kubelet": settings}})
        return KubeletSource(Client(path), self.cluster.cache, *timeouts)


@pytest.fixture
def kubelet(tmp_path):
    with ExitStack() as servers:
        yield KubeletHarness(tmp_path, servers)


def test_no_kubelet_is_contacted_when_the_kubeconfig_impersonates(kubelet):
    server = kubelet.start_server(build_summary(1))
    source = kubelet.create_source([build_kubelet_node("a", server.port)], user_fields={"as": "viewer"})
    with pytest.raises(StowageError, match="sets `as`, which kubelets ignore"):
        fetch_samples(source)
    assert not server.requests


def test_node_sample_has_the_usage_swap_and_timestamp_of_the_summary(kubelet):
    server = kubelet.start_server(
        build_summary(1.5, timestamp=START_TIME, nodeName="a", swap={"swapUsageBytes": 4096})
    )
    assert fetch_samples(kubelet.create_source([build_kubelet_node("a", server.port)])) == {
        "a": NodeSample("a", START_TIME, 1.5, 2**30, 4096, 10)
    }
    [request] = server.requests
    assert request.path == "/stats/summary?only_cpu_and_memory=true"
    assert request.headers["Authorization"] == "Bearer cluster-token"


def test_ipv6_node_is_scraped(kubelet):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    assert (
        fetch_samples(kubelet.create_source([kubelet.start_node("a", build_summary(2), host="::1")]))["a"].cpu
        == 2
    )


def test_missing_field_is_nan(kubelet):
    sparse_summary = {
        "node": {"cpu": {"time": None, "usageNanoCores": 10**9}, "swap": {}},
        "pods": [{}, {"cpu": None}],
    }
    sample = fetch_samples(kubelet.create_source([kubelet.start_node("a", sparse_summary)]))["a"]
    assert sample.cpu == 1
    assert math.isnan(sample.memory)
    assert math.isnan(sample.swap)


def test_pod_stats_are_accepted_only_for_pods_bound_to_the_node(kubelet):
    server = kubelet.start_server(None)
    source = kubelet.create_source([build_kubelet_node("a", server.port), build_node("b")])
    for name, node_name in (
        ("local", "a"),
        ("static", "a"),
        ("recreated", "a"),
        ("remote", "b"),
        ("pending", ""),
    ):
        kubelet.cluster.create_pod(build_pod(name, nodeName=node_name))
    uids = {name: pod["metadata"]["uid"] for name, pod in kubelet.cluster.pods.items()}
    uids |= {"static": "5f1c0e", "recreated": "an-earlier-pod", "unknown": ""}
    server.response = build_summary(
        1, [build_pod_stats(name, 0.25, uid, START_TIME) for name, uid in uids.items()]
    )
    fetch_samples(source)
    assert list(uvloop.run(source.fetch_pod_samples())) == [
        PodSample("default", name, START_TIME, 0.25, 2**20) for name in ("local", "static")
    ]


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [
        (Response(status=401), "authentication.webhook"),
        (Response(status=403), "`get` on nodes/stats"),
        (Response(status=500), "status 500"),
        (Response(status=302, headers=[("Location", "/elsewhere")]), "status 302"),
        (build_summary(0, nodeName="good"), "summary is for another node"),
        ({}, "no CPU or memory usage"),
        ("<html>", "not a summary"),
        ({"node": build_usage_stats(1e30)}, "not a summary"),
        (b'{"node": {"nodeName": "\xff"}}', "not a summary"),
        ('{"x":' + "[" * 100_000, "not a summary"),
        (build_summary(1, [{}] * 5001), "not a summary"),
        (b" " * (4 * 2**20 + 1), "exceeds 4 MiB"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_faulty_kubelet_loses_only_its_own_sample_and_is_logged_once(
    kubelet, caplog, response, expected_message
):
    faulty_server = kubelet.start_server(response)
    source = kubelet.create_source(
        [build_kubelet_node("bad", faulty_server.port), kubelet.start_node("good", build_summary(3))]
    )
    for _ in range(2):
        assert {name: sample.cpu for name, sample in fetch_samples(source).items()} == {"good": 3}
    [line] = caplog.messages
    assert "kubelet of bad" in line
    assert expected_message in line
    assert len(faulty_server.requests) == 2  # so no redirect was followed


@pytest.mark.parametrize(
    "kubeconfig_fields", [{}, {"insecure-skip-tls-verify": True}], ids=["default", "insecure kubeconfig"]
)
def test_self_signed_kubelet_receives_no_token_and_the_error_names_the_fixes(kubelet, kubeconfig_fields):
    server = kubelet.start_server(build_summary(1), kubelet.self_signed_certificate)
    with pytest.raises(
        StowageError, match=r"not trusted \(self.signed.*serverTLSBootstrap.*caFile.*insecureSkipVerify"
    ):
        fetch_samples(
            kubelet.create_source([build_kubelet_node("a", server.port)], kubeconfig_fields=kubeconfig_fields)
        )
    assert not server.requests


def test_certificate_for_another_address_is_rejected(kubelet):
    other_certificate = create_certificate(kubelet.directory, "other", ["127.0.0.9"])
    with pytest.raises(StowageError, match=r"\(IP address mismatch\)"):
        fetch_samples(
            kubelet.create_source(
                [kubelet.start_node("a", build_summary(1), other_certificate)], caFile=other_certificate.ca
            )
        )


def test_ca_file_or_insecure_skip_verify_accepts_a_self_signed_kubelet(kubelet):
    nodes = [kubelet.start_node("a", build_summary(1), kubelet.self_signed_certificate)]
    assert fetch_samples(kubelet.create_source(nodes, caFile=kubelet.self_signed_certificate.ca)) == {
        "a": ANY
    }
    assert fetch_samples(kubelet.create_source(nodes, insecureSkipVerify=True)) == {"a": ANY}


def test_error_names_a_missing_ca_file(kubelet):
    with pytest.raises(StowageError, match=r"absent\.pem.*load\.kubelet\.caFile"):
        fetch_samples(kubelet.create_source([], caFile=str(kubelet.directory / "absent.pem")))


@pytest.mark.parametrize("addresses", [[], [("InternalIP", "")], [("Hostname", "127.0.0.1/pods?")]])
def test_node_without_a_usable_address_is_not_scraped(kubelet, addresses):
    with pytest.raises(StowageError, match="no usable address"):
        fetch_samples(kubelet.create_source([build_node("a", addresses=addresses)]))


def test_recovery_is_logged_when_the_failing_node_is_deleted(kubelet, caplog):
    caplog.set_level("INFO")
    source = kubelet.create_source(
        [kubelet.start_node("a", build_summary(1)), build_kubelet_node("down", reserve_port())]
    )
    fetch_samples(source)
    kubelet.cluster.cache.remove_node("down")
    fetch_samples(source)
    failure_message, recovery_message = caplog.messages
    assert "down: the connection failed; check that the node is up" in failure_message
    assert recovery_message == "every kubelet returns samples again"


def test_concurrent_request_count_equals_the_concurrency_setting(kubelet):
    barrier, active_requests, active_counts = threading.Barrier(3, timeout=20), set(), []

    def respond(request):
        active_requests.add(request)
        barrier.wait()
        active_counts.append(len(active_requests))
        barrier.wait()
        active_requests.remove(request)
        return build_summary(1)

    port = kubelet.start_server(respond).port
    assert (
        len(
            fetch_samples(
                kubelet.create_source(
                    [build_kubelet_node(f"n{index}", port) for index in range(12)], concurrency=3
                )
            )
        )
        == 12
    )
    assert max(active_counts) == 3


def test_unreachable_nodes_do_not_delay_healthy_nodes_and_are_retried_in_rotation(kubelet):
    hung_server, healthy_server = kubelet.start_server(HANG), kubelet.start_server(build_summary(1))
    dead_nodes = [
        build_kubelet_node(f"dead-{index}", hung_server.port, taints=[UNREACHABLE_TAINT])
        for index in range(4996)
    ]
    live_nodes = [build_kubelet_node(f"live-{index}", healthy_server.port) for index in range(4)]
    source = kubelet.create_source(dead_nodes + live_nodes, timeouts=(1, 60), concurrency=4)
    assert set(fetch_samples(source)) == {f"live-{index}" for index in range(4)}
    assert 0 < len(hung_server.requests) <= 4
    kubelet.cluster.cache.put_node(
        convert_node(build_kubelet_node("dead-4", healthy_server.port, taints=[UNREACHABLE_TAINT]))
    )
    assert any("dead-4" in fetch_samples(source) for _ in range(5))


def test_nodes_skipped_by_the_poll_timeout_are_scraped_first_in_the_next_poll(kubelet):
    hung_server = kubelet.start_server(HANG)
    nodes = [build_kubelet_node("dead", hung_server.port), kubelet.start_node("live", build_summary(1))]
    source = kubelet.create_source(nodes, timeouts=(1, 0.5), concurrency=1)
    with pytest.raises(StowageError, match="the request timed out"):
        fetch_samples(source)
    hung_server.response = Response(status=500)
    assert fetch_samples(source) == {"live": ANY}
