"""Fake kubelets and exporters on loopback, with their certificates and response bodies."""

import json
import socket
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import trustme
import uvloop

from tests.support import objects


class CertificateFiles(NamedTuple):
    ca: str
    cert: str
    key: str


def create_certificate(directory, name, addresses=("127.0.0.1", "::1")):
    """Issue a certificate as a kubelet does: from a new CA, which is appended to the chain."""
    files = CertificateFiles(*(str(directory / f"{name}.{suffix}") for suffix in CertificateFiles._fields))
    authority = trustme.CA()
    certificate = authority.issue_cert(*addresses)
    authority.cert_pem.write_to_path(files.ca)
    certificate.cert_chain_pems[0].write_to_path(files.cert)
    authority.cert_pem.write_to_path(files.cert, append=True)
    certificate.private_key_pem.write_to_path(files.key)
    return files


class Response(NamedTuple):
    body: object = b""  # bytes or str; any other value is encoded as JSON
    status: int = 200
    headers: tuple = ()


HANG = Response(status=0)


class _RequestHandler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(OSError):  # the client is expected to abort some connections
            super().handle()

    def do_GET(self):
        self.server.requests.append(self)
        response = self.server.response(self) if callable(self.server.response) else self.server.response
        if response is HANG:
            self.server.closing.wait()
            return
        body, status, headers = response if isinstance(response, Response) else Response(response)
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for header in (("Content-Length", len(body)), *headers):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class FakeServer(ThreadingHTTPServer):
    """`response` is a Response, a body, or a function from the request to either. It can be reassigned."""

    request_queue_size = 128

    def __init__(self, response, certificate=None, host="127.0.0.1"):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), _RequestHandler)
        self.response, self.requests, self.closing = response, [], threading.Event()
        self.host, self.port = self.server_address[:2]
        self.url = f"{'https' if certificate else 'http'}://{host}:{self.port}"
        if certificate:
            tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls_context.load_cert_chain(certificate.cert, certificate.key)
            self.socket = tls_context.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def server_bind(self):
        self.socket.bind(self.server_address)  # without HTTPServer's DNS lookup
        self.server_address = self.socket.getsockname()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


def build_kubelet_node(name, port, host="127.0.0.1", **options):
    node = objects.build_node(name, addresses=[("InternalIP", host)], **options)
    node["status"]["daemonEndpoints"] = {"kubeletEndpoint": {"Port": port}}
    return node


def build_usage_stats(cores, memory=2**30, timestamp=None):
    sampled_at = objects.format_timestamp(timestamp or time.time())
    return {
        "cpu": {"time": sampled_at, "usageNanoCores": int(cores * 1e9), "usageCoreNanoSeconds": 10**12},
        "memory": {"time": sampled_at, "usageBytes": 2 * memory, "workingSetBytes": memory},
    }


def build_summary(cores, pods=(), timestamp=None, **node_fields):
    return {"node": build_usage_stats(cores, timestamp=timestamp) | node_fields, "pods": list(pods)}


def build_pod_stats(name, cores, uid="", timestamp=None):
    stats = build_usage_stats(cores, 2**20, timestamp)
    return {"podRef": {"namespace": "default", "name": name, "uid": uid}, "containers": [stats], **stats}


def build_vector(*series):
    """Return Prometheus' response to an instant query, from (labels, value) pairs."""
    result = [{"metric": labels, "value": [time.time(), str(value)]} for labels, value in series]
    return {"status": "success", "data": {"resultType": "vector", "result": result}}


def write_kubeconfig(directory, user_fields=None, **cluster_fields):
    """Write a kubeconfig whose token is `cluster-token`, and return its path."""
    config = {
        "clusters": [{"name": "test", "cluster": cluster_fields}],
        "users": [{"name": "test", "user": {"token": "cluster-token", **(user_fields or {})}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (path := directory / "kubeconfig").write_text(json.dumps(config))
    return path


def fetch_samples(source):
    """Poll `source` once, on the event loop that `stowage serve` uses. Return the samples by node name."""
    return {sample.node: sample for sample in uvloop.run(source.fetch_node_samples())}
