"""The default queries, in a real Prometheus that scrapes series like node-exporter's and cAdvisor's."""

import ssl
import time
from contextlib import suppress
from types import SimpleNamespace

import httpx
import pytest
import uvloop
import yaml

from extender.model.node import MEMORY
from extender.model.quantities import GIB, MIB
from extender.usage_sources.prometheus import PrometheusSource
from extender.usage_sources.queries import DEFAULT_QUERIES
from extender.util.errors import StowageError
from tests.support.control_plane import probe_url
from tests.support.in_memory_cluster import InMemoryCluster, convert_node
from tests.support.objects import build_node
from tests.support.processes import Process, reserve_port, wait_until
from tests.support.programs import get_program_path
from tests.support.usage_servers import FakeServer, Response, create_certificate, fetch_samples

# By node name: the node's address, and the target labels of its exporter.
TARGETS = {
    "by-name": ("192.0.2.1", {"instance": "by-name"}),
    "by-fqdn": ("192.0.2.2", {"instance": "by-fqdn.example.com:9100"}),
    "by-ip": ("192.0.2.3", {"instance": "192.0.2.3"}),
    "by-port": ("192.0.2.4", {"instance": "192.0.2.4:9100"}),
    "by-ipv6": ("2001:db8::5", {"instance": "[2001:db8:0::5]:9100"}),
    "by-label": ("192.0.2.6", {"instance": "198.51.100.6:9100", "node": "by-label"}),
    "stopping": ("192.0.2.7", {"instance": "stopping"}),
    "lagging": ("192.0.2.8", {"instance": "lagging"}),
    "hugepages": ("192.0.2.10", {"instance": "hugepages"}),
    "external": ("192.0.2.9", {"instance": "192.0.2.9:9100"}),
}
NODES = {
    name: build_node(name, addresses=[("InternalIP", address)]) for name, (address, _) in TARGETS.items()
}
CLUSTER_NODE_NAMES = NODES.keys() - {"external"}
LAG_SECONDS = 240
# The fraction of time in each mode. Four such CPUs use 2 cores.
CPU_MODES = {"user": 0.3, "system": 0.15, "softirq": 0.05, "idle": 0.2, "iowait": 0.2, "steal": 0.1}
MEMORY_GIB = {"MemTotal": 16, "MemAvailable": 10, "MemFree": 1, "SwapTotal": 4, "SwapFree": 3}
# 80 GiB of hugepages and 3 GiB of other memory. Like node-exporter 1.9, it has no Hugetlb series.
HUGEPAGES_MEMORY_GIB = MEMORY_GIB | {"MemTotal": 128, "MemAvailable": 45}
# Labels, cores, MiB and age. The pod uses 0.75 cores and 300 MiB.
CGROUPS = [
    ('container="app",id="/web/2"', 0.5, 200, 0),
    ('container="proxy",id="/web/3"', 0.25, 100, 10),
    ('container="",id="/web"', 0.8, 310, 0),
    ('container="POD",id="/web/0"', 0.05, 10, 0),
    ('container="init",id="/web/1"', 3, 900, 100),
    ('container="app",id="/web/crashed"', 4, 800, 100),
]


def render_node_exporter_metrics(node_name):
    age = LAG_SECONDS if node_name == "lagging" else 0
    memory_gib = HUGEPAGES_MEMORY_GIB if node_name == "hugepages" else MEMORY_GIB
    now = time.time()
    lines = [
        f'node_cpu_seconds_total{{cpu="{cpu}",mode="{mode}"}} {fraction * now}'
        for cpu in range(4)
        for mode, fraction in CPU_MODES.items()
    ]
    lines += [f"node_memory_{name}_bytes {amount * GIB}" for name, amount in memory_gib.items()]
    timestamp = f" {int((now - age) * 1000)}" if age else ""
    return "".join(f"{line}{timestamp}\n" for line in lines)


def render_cadvisor_metrics():
    now = int(time.time() * 1000)
    return "".join(
        f'container_{name}{{namespace="shop",pod="web",{labels}}} {value} {now - age * 1000}\n'
        for labels, cores, mib, age in CGROUPS
        for name, value in (
            ("cpu_usage_seconds_total", cores * now / 1000),
            ("memory_working_set_bytes", mib * MIB),
        )
    )


def build_prometheus_config(port):
    """Scrape every target from two jobs, as happens when two charts are installed."""
    label_sets = [{"__metrics_path__": f"/{name}", **labels} for name, (_, labels) in TARGETS.items()]
    targets = [
        {"targets": [f"127.0.0.1:{port}"], "labels": labels}
        for labels in [*label_sets, {"__metrics_path__": "/cadvisor"}]
    ]
    jobs = [{"job_name": name, "static_configs": targets} for name in ("first", "second")]
    return {"global": {"scrape_interval": "500ms"}, "scrape_configs": jobs}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    directory, port, stopped_exporters = tmp_path_factory.mktemp("prometheus"), reserve_port(), set()
    certificate, url = create_certificate(directory, "prometheus"), f"https://127.0.0.1:{port}"

    def serve_metrics(request):
        name = request.path[1:]
        if name in stopped_exporters:
            return Response(status=503)
        text = render_cadvisor_metrics() if name == "cadvisor" else render_node_exporter_metrics(name)
        return Response(text, headers=[("Content-Type", "text/plain; version=0.0.4")])

    def create_source(**settings):
        load = {"prometheus": {"url": url, "caFile": certificate.ca, **settings}}
        cache = InMemoryCluster([NODES[name] for name in CLUSTER_NODE_NAMES], {"load": load}).cache
        return PrometheusSource(cache.settings.load.prometheus, cache.nodes), cache

    def is_scraped():
        with suppress(StowageError):
            return fetch_samples(create_source()[0]).keys() == CLUSTER_NODE_NAMES and uvloop.run(
                create_source()[0].fetch_pod_samples()
            )

    tls_context = ssl.create_default_context(cafile=certificate.ca)
    with (
        FakeServer(serve_metrics) as exporters,
        httpx.Client(base_url=url, verify=tls_context, trust_env=False) as http,
    ):
        web = {"tls_server_config": {"cert_file": certificate.cert, "key_file": certificate.key}}
        (directory / "web.yaml").write_text(yaml.safe_dump(web))
        (directory / "config.yaml").write_text(yaml.safe_dump(build_prometheus_config(exporters.port)))
        command = [
            get_program_path("prometheus"),
            f"--config.file={directory / 'config.yaml'}",
            f"--web.config.file={directory / 'web.yaml'}",
            f"--web.listen-address=127.0.0.1:{port}",
            f"--storage.tsdb.path={directory / 'data'}",
        ]
        process = Process(command, directory / "prometheus.log", lambda: probe_url(f"{url}/-/ready"))
        try:
            wait_until(is_scraped, 60, "two scrapes of every exporter")
            yield SimpleNamespace(
                create_source=create_source,
                stopped_exporters=stopped_exporters,
                http=http,
                certificate=certificate,
            )
        finally:
            process.kill()


def test_node_usage_is_in_cores_and_bytes_and_deduplicated(prometheus):
    source, _ = prometheus.create_source()
    # This exporter sets explicit timestamps, so its rate is exact however late it is scraped.
    sample = fetch_samples(source)["lagging"]
    assert (sample.cpu, sample.memory, sample.swap) == (pytest.approx(2, rel=0.02), 6 * GIB, GIB)
    wait_until(
        lambda: fetch_samples(source)["by-port"].cpu == pytest.approx(2, rel=0.1), 30, "a rate of 2 cores"
    )


def create_hugepages_source(prometheus, pools, **settings):
    source, cache = prometheus.create_source(**settings)
    node = build_node("hugepages", memory="48Gi")
    node["status"]["allocatable"] |= {f"hugepages-{page_size}": size for page_size, size in pools.items()}
    cache.put_node(convert_node(node))
    return source, cache


@pytest.mark.parametrize(
    ("pools", "expected_gib"),
    [
        ({"2Mi": "80Gi", "1Gi": "0"}, 3),
        ({"2Mi": "0", "1Gi": "80Gi"}, 3),
        ({"64Ki": "1Gi", "2Mi": "7Gi", "32Mi": "8Gi", "1Gi": "64Gi"}, 3),
        ({"2Mi": "0"}, 83),
        ({"1Gi": "100Gi"}, 0),
    ],
    ids=["default size", "other size", "several sizes", "pool unknown to the kubelet", "pool has shrunk"],
)
def test_default_memory_excludes_the_hugepages_that_allocatable_excludes(prometheus, pools, expected_gib):
    samples = fetch_samples(create_hugepages_source(prometheus, pools)[0])
    assert (samples["hugepages"].memory, samples["by-name"].memory) == (expected_gib * GIB, 6 * GIB)


def test_idle_node_with_hugepages_has_low_memory_utilization(prometheus):
    source, cache = create_hugepages_source(prometheus, {"1Gi": "80Gi"})
    cache.record_node_samples(fetch_samples(source).values(), time.time())
    utilization = cache.load.predict(time.time()).predicted * cache.nodes.inverse_capacity
    assert utilization[MEMORY, cache.nodes.indexes["hugepages"]] == pytest.approx(3 / 48)


@pytest.mark.parametrize(
    ("queries", "expected_gib"),
    [({"nodeMemory": "node_memory_MemTotal_bytes"}, 128), ({"nodeCpu": "node_memory_MemFree_bytes"}, 3)],
)
def test_only_a_memory_override_disables_hugepage_subtraction(prometheus, queries, expected_gib):
    source, _ = create_hugepages_source(prometheus, {"1Gi": "80Gi"}, queries=queries)
    assert fetch_samples(source)["hugepages"].memory == expected_gib * GIB


def test_pod_usage_is_the_sum_of_its_running_containers(prometheus):
    [sample] = uvloop.run(prometheus.create_source()[0].fetch_pod_samples())
    assert (sample.namespace, sample.name, sample.memory) == ("shop", "web", 300 * MIB)
    assert sample.cpu == pytest.approx(0.75, rel=0.02)


def test_every_instance_format_matches_and_unmatched_series_are_logged_once_per_change(prometheus, caplog):
    source, cache = prometheus.create_source()
    for _ in range(2):
        assert fetch_samples(source).keys() >= CLUSTER_NODE_NAMES - {"stopping"}
    cache.put_node(convert_node(NODES["external"]))
    cache.remove_node("by-ip")
    for _ in range(2):
        assert "external" in fetch_samples(source)
    first_warning, second_warning = caplog.messages
    assert "ignored: '192.0.2.9:9100';" in first_warning
    assert "ignored: '192.0.2.3';" in second_warning


@pytest.mark.parametrize(
    "queries",
    [
        {},
        {"nodeMemory": "node_memory_MemFree_bytes"},
        {"nodeMemory": "2 * node_memory_MemFree_bytes", "nodeTime": "timestamp(node_memory_MemFree_bytes)"},
    ],
    ids=["default", "a plain series", "an expression with its time"],
)
def test_sample_has_the_timestamp_of_its_series(prometheus, queries):
    source, cache = prometheus.create_source(queries=queries)
    samples = fetch_samples(source)
    now = time.time()
    assert samples["lagging"].time <= now - LAG_SECONDS
    cache.record_node_samples(samples.values(), now)
    fresh = cache.load.predict(now).fresh
    assert fresh[cache.nodes.indexes["by-name"]]
    assert not fresh[cache.nodes.indexes["lagging"]]


def test_stopped_exporter_has_no_sample_while_its_rate_is_still_returned(prometheus):
    source, _ = prometheus.create_source()
    prometheus.stopped_exporters.add("stopping")
    wait_until(lambda: "stopping" not in fetch_samples(source), 30, "the sample to disappear")
    assert (
        '"stopping"' in prometheus.http.get("/api/v1/query", params={"query": DEFAULT_QUERIES.node_cpu}).text
    )


def test_queries_can_be_overridden(prometheus):
    queries = {
        "nodeCpu": 'count by (instance) (node_cpu_seconds_total{mode="idle",job="first"})',
        "nodeMemory": "node_memory_MemFree_bytes # a comment",
        "nodeSwap": "node_memory_SwapTotal_bytes",
        "podCpu": 'irate(container_cpu_usage_seconds_total{container="POD"}[5m])',
        "podMemory": 'container_memory_working_set_bytes{container=""}',
    }
    source, _ = prometheus.create_source(queries=queries)
    node, [pod] = fetch_samples(source)["by-name"], uvloop.run(source.fetch_pod_samples())
    assert (node.cpu, node.memory, node.swap) == (4, GIB, 4 * GIB)
    assert (pod.cpu, pod.memory) == (pytest.approx(0.05, rel=0.02), 310 * MIB)


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"queries": {"nodeCpu": "sum("}}, r"parse error.*queries\.nodeCpu"),
        ({"queries": {"nodeCpu": "node_memory_MemFree_bytes[5s]"}}, r"queries\.nodeCpu returns one series"),
        ({"queries": {"nodeCpu": "no_such_metric"}}, r"no series for any node.*queries\.nodeCpu"),
        ({"caFile": None}, r"not trusted.*load\.prometheus\.caFile"),
    ],
    ids=["bad PromQL", "a range", "no series", "no CA"],
)
def test_configuration_error_names_its_setting(prometheus, settings, error):
    with pytest.raises(StowageError, match=error):
        fetch_samples(prometheus.create_source(**settings)[0])


def test_tenant_header_is_sent_with_every_query(prometheus):
    def check_tenant(request):
        """Mimir rejects a query that has no tenant."""
        if request.headers["X-Scope-OrgID"] != "1234":
            return Response("no org id", 401)
        return prometheus.http.get(request.path).content

    with FakeServer(check_tenant, prometheus.certificate) as proxy:
        source, _ = prometheus.create_source(url=proxy.url, headers={"X-Scope-OrgID": 1234})
        assert "by-name" in fetch_samples(source)
        assert uvloop.run(source.fetch_pod_samples())
        with pytest.raises(StowageError, match=r"401; .* X-Scope-OrgID in load\.prometheus\.headers"):
            fetch_samples(prometheus.create_source(url=proxy.url)[0])


def test_token_file_is_reloaded_after_rotation(prometheus, tmp_path):
    def check_token(request):
        """Prometheus does not check tokens, so it is deployed behind a proxy that does."""
        if request.headers["Authorization"] != f"Bearer {valid_token}":
            return Response(status=401)
        return prometheus.http.get(request.path).content

    token_file, valid_token = tmp_path / "token", "old"
    token_file.write_text("old\n")
    with FakeServer(check_token, prometheus.certificate) as proxy:
        source, _ = prometheus.create_source(url=proxy.url, tokenFile=str(token_file))
        assert "by-name" in fetch_samples(source)
        valid_token = "new"
        with pytest.raises(StowageError, match=r"401; set load\.prometheus\.tokenFile"):
            fetch_samples(source)
        token_file.write_text("new\n")
        assert "by-name" in fetch_samples(source)
