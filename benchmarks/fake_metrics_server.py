"""Serves synthetic usage samples through the API server's aggregation layer, as metrics-server does."""

import random
import ssl
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from benchmarks.realistic_objects import format_node_name
from tests.support.objects import build_node_metrics, build_pod_metrics, format_timestamp
from tests.support.processes import wait_until

GROUP_VERSION = "metrics.k8s.io/v1beta1"
_SERVICE_NAME = "fake-metrics-server"


@contextmanager
def serve_metrics(control_plane, node_count, pod_keys=()):
    """Serve samples for `node_count` nodes and for `pod_keys`, which are (namespace, name) pairs."""
    created_at = time.time()
    bodies = _encode_responses(node_count, pod_keys, created_at)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = bodies.get(self.path.partition("?")[0].rpartition("/")[2], b"")
            body = body.replace(format_timestamp(created_at).encode(), format_timestamp(time.time()).encode())
            self.send_response(200 if body else 404)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate_directory = control_plane.directory / "certs"
    tls_context.load_cert_chain(
        certificate_directory / "apiserver.crt", certificate_directory / "apiserver.key"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # a client may be killed during a response
        server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        _register_api_service(control_plane.api, server.server_port)
        yield
        server.shutdown()


def _encode_responses(node_count, pod_keys, timestamp):
    """Return the response bodies, keyed by the last segment of the request path."""
    rng = random.Random(0)
    node_metrics = [
        build_node_metrics(
            format_node_name(index),
            f"{rng.randrange(6 * 10**9, 30 * 10**9)}n",
            f"{rng.randrange(2**25, 2**27)}Ki",
            timestamp,
        )
        for index in range(node_count)
    ]
    pod_metrics = [
        build_pod_metrics(name, f"{rng.randrange(10**8)}n", f"{rng.randrange(2**17)}Ki", timestamp, namespace)
        for namespace, name in pod_keys
    ]
    discovery = {
        "kind": "APIResourceList",
        "apiVersion": "v1",
        "groupVersion": GROUP_VERSION,
        "resources": [],
    }
    return {
        "nodes": msgspec.json.encode({"items": node_metrics}),
        "pods": msgspec.json.encode({"items": pod_metrics}),
        "v1beta1": msgspec.json.encode(discovery),
    }


def _register_api_service(api, port):
    api.create(
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": _SERVICE_NAME},
            "spec": {"type": "ExternalName", "externalName": "localhost"},
        }
    )
    spec = {
        "service": {"namespace": "default", "name": _SERVICE_NAME, "port": port},
        "group": "metrics.k8s.io",
        "version": "v1beta1",
        "insecureSkipTLSVerify": True,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
    }
    api.create(
        {
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": "v1beta1.metrics.k8s.io"},
            "spec": spec,
        }
    )
    wait_until(
        lambda: api.http.get(f"/apis/{GROUP_VERSION}/nodes").is_success, 60, "the metrics API to be available"
    )
