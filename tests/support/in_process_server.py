"""Stowage's ASGI applications over an InMemoryCluster, called without a socket."""

import asyncio

import httpx
from prometheus_client.parser import text_string_to_metric_families

from extender.controller.leadership import Leadership
from extender.controller.service import Service
from extender.controller.usage_poller import UsagePoller
from extender.server.app import create_main_app, create_metrics_app
from extender.server.metrics import Metrics
from extender.server.webhooks import create_webhook_endpoints


class _InMemoryBackend:
    reflectors = task_healths = ()

    def __init__(self, cluster):
        self.clock = lambda: cluster.now
        self.leadership = Leadership(cluster.scheduler, self.clock, is_leading=True)
        self.poller = UsagePoller(None, cluster.cache, self.clock)


class InProcessServer:
    def __init__(self, cluster, loopback_host="127.0.0.1", observe=False):
        self.cluster = cluster
        self.service = Service(cluster.scheduler, _InMemoryBackend(cluster), observe=observe)
        self.service.is_ready = True
        metrics = Metrics(self.service)
        endpoints = create_webhook_endpoints(self.service, metrics)
        self.app = create_main_app(self.service, endpoints, loopback_host)
        self.metrics_app = create_metrics_app(self.service, metrics)

    def request(self, method, path, app=None, **options):
        async def send_request():
            transport = httpx.ASGITransport(app or self.app)
            async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1:8888") as client:
                return await client.request(method, path, **options)

        return asyncio.run(send_request())

    def get_report(self, path, **params):
        return self.request("GET", f"/api/{path}", params=params).raise_for_status().json()

    def call_filter(self, pod_name, node_names):
        body = {"Pod": self.cluster.pods[pod_name], "NodeNames": node_names}
        return self.request("POST", "/filter", json=body).raise_for_status().json()["NodeNames"]

    def get_metric_samples(self):
        """Return {sample name: {comma-separated label values: value}}."""
        samples = {}
        for family in text_string_to_metric_families(self.request("GET", "/metrics", self.metrics_app).text):
            for sample in family.samples:
                samples.setdefault(sample.name, {})[",".join(sample.labels.values())] = sample.value
        return samples
