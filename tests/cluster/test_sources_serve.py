"""`stowage serve` with a usage source that is absent, slow, failing or returning invalid data."""

import itertools
import time
from contextlib import contextmanager

import httpx
import pytest

from tests.support.control_plane import ControlPlane
from tests.support.integration_cluster import IntegrationCluster
from tests.support.objects import build_pod
from tests.support.processes import wait_until
from tests.support.usage_servers import (
    HANG,
    FakeServer,
    Response,
    build_kubelet_node,
    build_summary,
    build_vector,
    create_certificate,
)

_pod_numbers = itertools.count()


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return create_certificate(tmp_path_factory.mktemp("certificates"), "source")


@pytest.fixture(scope="module")
def kubelets(certificate):
    with FakeServer(None, certificate) as first, FakeServer(None, certificate) as second:
        yield {"a": first, "b": second}


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory, kubelets):
    """A cluster without a metrics API. Node a has lower requests; every source reports lower usage on b."""
    with ControlPlane(tmp_path_factory.mktemp("control_plane")) as control_plane:
        control_plane.api.create_many(
            [build_kubelet_node(name, server.port) for name, server in kubelets.items()]
        )
        control_plane.api.create(build_pod("existing", 2, nodeName="b", scheduler="other"))
        yield control_plane


class WebhookClient:
    get_metric = IntegrationCluster.get_metric

    def __init__(self, stowage, http):
        self.stowage, self.http = stowage, http

    def select_node(self):
        """Return the node that /filter selects for a small pod, and check that /prioritize succeeds."""
        pod = build_pod(f"new-{next(_pod_numbers)}", "1m", "1Mi")
        pod["metadata"]["uid"] = pod["metadata"]["name"]
        filter_result, scores = (
            self.http.post(verb, json={"Pod": pod, "NodeNames": ["a", "b"]}).raise_for_status().json()
            for verb in ("/filter", "/prioritize")
        )
        assert not filter_result.get("Error")
        assert scores
        assert all(score["Score"] in range(11) for score in scores)
        [node_name] = filter_result["NodeNames"]
        return node_name

    def wait_for_polls(self):
        """Wait for two polls to finish, because only the second is certain to start after this call."""
        poll_count = self.get_metric("stowage_load_polls_total") + 2
        wait_until(lambda: self.get_metric("stowage_load_polls_total") >= poll_count, 30, "two usage polls")


@contextmanager
def run_extender(control_plane, **load):
    stowage = control_plane.start_stowage({"load": {"interval": "50ms", **load}})
    with httpx.Client(base_url=stowage.url, trust_env=False, timeout=30) as http:
        yield WebhookClient(stowage, http)
    assert stowage.stop() == 0
    assert "Traceback" not in stowage.read_log()


def assert_faults_are_tolerated(extender, server, invalid_responses):
    """Assert that b is still selected, whatever `server` reports for a."""
    extender.wait_for_polls()
    assert extender.select_node() == "b"
    for response in (Response(status=500), "<html>", b"\xff" * 2**20, *invalid_responses):
        server.response = response
        extender.wait_for_polls()
        assert extender.select_node() == "b"

    hung_requests = []
    server.response = lambda request: hung_requests.append(request) or HANG
    wait_until(lambda: hung_requests, 30, "a request to hang")
    # The poll count is unchanged, so no webhook waited for the hung poll.
    poll_count = extender.get_metric("stowage_load_polls_total")
    assert extender.select_node() == "b"
    assert extender.get_metric("stowage_load_polls_total") == poll_count


def test_without_metrics_api_pods_are_scheduled_by_requests_and_this_is_logged_once(control_plane):
    with run_extender(control_plane) as extender:
        extender.wait_for_polls()
        assert extender.select_node() == "a"
        assert extender.get_metric("stowage_placing_by_requests") == 1
    assert extender.stowage.read_log().count("scheduling by requests") == 1
    assert extender.stowage.read_log().count("there is no metrics API") == 1


def test_faulty_kubelet_never_delays_or_fails_a_webhook(control_plane, kubelets, certificate):
    kubelets["a"].response, kubelets["b"].response = build_summary(6), build_summary(1)
    with run_extender(control_plane, source="kubelet", kubelet={"caFile": certificate.ca}) as extender:
        assert_faults_are_tolerated(
            extender, kubelets["a"], [build_summary(-5000), build_summary(0, nodeName="b")]
        )


def test_faulty_prometheus_never_delays_or_fails_a_webhook_and_never_receives_the_cluster_token(
    control_plane, certificate
):
    def build_responder(node_a_cores):
        def respond(request):
            if "timestamp" in request.path:
                return build_vector(({"node": "a"}, time.time()), ({"node": "b"}, time.time()))
            return build_vector(({"node": "a"}, node_a_cores), ({"node": "b"}, 1))

        return respond

    with FakeServer(build_responder(6), certificate) as server:
        with run_extender(
            control_plane, source="prometheus", prometheus={"url": server.url, "caFile": certificate.ca}
        ) as extender:
            assert_faults_are_tolerated(
                extender, server, [build_responder(value) for value in ("NaN", -5000, "+Inf")]
            )
        assert {request.headers["Authorization"] for request in server.requests} == {None}
