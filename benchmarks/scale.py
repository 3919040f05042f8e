"""Measures every interface of `stowage serve` against a real API server with realistic nodes and pods."""

import argparse
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median, quantiles

import httpx
import yaml

from benchmarks.etcd_seeder import EtcdSeeder
from benchmarks.fake_metrics_server import serve_metrics
from benchmarks.measurement import format_milliseconds, get_metric, time_call, time_command
from benchmarks.realistic_objects import build_node, build_pending_pod, build_running_pod, get_running_pod_key
from benchmarks.webhook_client import WebhookClient
from tests.support.control_plane import ControlPlane, probe_url
from tests.support.processes import wait_until

EVENTS_PER_SECOND = 500
PODS_PER_NODE = 30
POD_KINDS = ("owned", "spread", "affinity", "prefer", "near", "grouped", "rejected")


def print_result(label, value):
    print(f"  {label:<46} {value}", flush=True)


def print_median_latency(label, latencies):
    print_result(label, format_milliseconds(median(latencies)))


def format_peak_memory(stowage):
    kibibytes = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{stowage.pid}/status").read_text())[1]
    return f"{int(kibibytes) * 1024 / 1e6:.0f} MB"


def download_lists(api):
    """Page through the node and pod lists without parsing them: the lower bound for start-up time."""
    for path in ("/api/v1/nodes", "/api/v1/pods"):
        token = ""
        while token is not None:
            page = api.http.get(
                path, params={"limit": 500, "continue": token}, headers={"Accept-Encoding": "identity"}
            )
            match = re.search(rb'"continue":"([^"]+)"', page.raise_for_status().content[:1000])
            token = match and match[1].decode()


def measure_startup(control_plane):
    """Start Stowage, and return its process once it is ready."""
    download_seconds = time_call(download_lists, control_plane.api)
    started_at = time.perf_counter()
    stowage = control_plane.start_stowage(wait=False)
    wait_until(lambda: probe_url(f"{stowage.metrics_url}/readyz"), 600, "Stowage to be ready")
    startup_seconds = time.perf_counter() - started_at
    ratio = startup_seconds / download_seconds
    print_result(
        "ready", f"{startup_seconds:.1f} s, {ratio:.2f} x the {download_seconds:.1f} s to download the lists"
    )
    return stowage


def measure_idle_cpu(stowage, seconds):
    initial_cpu_seconds = get_metric(stowage, "process_cpu_seconds_total")
    time.sleep(seconds)
    cpu_seconds = get_metric(stowage, "process_cpu_seconds_total") - initial_cpu_seconds
    print_result("idle, with usage polls", f"{cpu_seconds / seconds:.1%} of a core")


def measure_webhooks(client):
    bare_latency = median(client.time_calls_with_node_names("filter", "bare", 300))
    print_result("filter, bare pod", format_milliseconds(bare_latency))
    for kind in POD_KINDS:
        latency = median(client.time_calls_with_node_names("filter", kind, 160))
        print_result(
            f"filter, {kind}", f"{format_milliseconds(latency)}, {latency / bare_latency:.2f} x bare"
        )
    print_median_latency(
        "prioritize without a preceding filter call",
        client.time_calls_with_node_names("prioritize", "bare", 30),
    )
    print_median_latency("preempt, every node a candidate", client.time_preempt_calls(5))


def write_pod_events(control_plane, node_count, pod_count, seconds):
    """Restart pods at EVENTS_PER_SECOND, so that every event changes Stowage's cache."""
    seeder, started_at, batch_size = EtcdSeeder(control_plane), time.monotonic(), EVENTS_PER_SECOND // 20
    for first_index in range(0, seconds * EVENTS_PER_SECOND, batch_size):
        time.sleep(max(started_at + first_index / EVENTS_PER_SECOND - time.monotonic(), 0))
        seeder.put_objects(
            build_running_pod(index % pod_count, node_count, time.time())
            for index in range(first_index, first_index + batch_size)
        )


def measure_filter_during_events(control_plane, client, node_count, pod_count, seconds):
    writer = multiprocessing.get_context("fork").Process(
        target=write_pod_events, args=(control_plane, node_count, pod_count, seconds)
    )
    started_at = time.perf_counter()
    writer.start()
    latencies = client.time_filter_calls_until(lambda: not writer.is_alive())
    event_rate = seconds * EVENTS_PER_SECOND / (time.perf_counter() - started_at)
    statistics = {"median": median(latencies), "p99": quantiles(latencies, n=100)[-1], "max": max(latencies)}
    print_result(
        f"filter under {event_rate:.0f} events/s and usage polls",
        ", ".join(f"{name} {format_milliseconds(latency)}" for name, latency in statistics.items()),
    )


def measure_filter_during_relist(control_plane, stowage, client):
    series_name = 'stowage_watch_lists_total{kind="Pod"}'
    initial_list_count = get_metric(stowage, series_name)
    control_plane.stop_api_server()
    control_plane.compact_etcd()
    latencies = []
    with ThreadPoolExecutor() as pool:
        restart_future = pool.submit(control_plane.restart_api_server)
        while get_metric(stowage, series_name) == initial_list_count:
            deadline = time.monotonic() + 2
            latencies += client.time_filter_calls_until(
                lambda deadline=deadline: time.monotonic() > deadline, interval=0.02
            )
        restart_future.result()
    print_result("max filter latency during a relist", format_milliseconds(max(latencies)))


def measure_commands(control_plane, stowage, client):
    manifest_path = control_plane.directory / "pod.yaml"
    manifest_path.write_text(yaml.safe_dump(build_pending_pod("bare", 0)))
    # `explain` needs a pod that exists and has a decision record.
    pod = control_plane.api.create(build_pending_pod("bare", 0))
    client.post("filter", {"Pod": pod, "NodeNames": client.node_names})
    connection_options = ["--url", stowage.url, "--kubeconfig", control_plane.kubeconfig]
    for arguments in (
        ["nodes"],
        ["groups", "-A"],
        ["topology"],
        ["rank", manifest_path],
        ["explain", "bare-0"],
    ):
        duration = median(time_command(*arguments, *connection_options) for _ in range(3))
        print_result(f"stowage {arguments[0]}", f"{duration:.2f} s")


def measure_json_api(stowage):
    with httpx.Client(base_url=stowage.url, trust_env=False) as http:
        for path, methods in http.get("/openapi.json").json()["paths"].items():
            if "get" in methods and "{" not in path and http.get(path).is_success:
                print_median_latency(f"GET {path}", [time_call(http.get, path) for _ in range(3)])


def run_benchmark(node_count, pod_count, seconds):
    print(f"{node_count} nodes, {pod_count} pods", flush=True)
    with tempfile.TemporaryDirectory() as directory, ControlPlane(directory) as control_plane:
        control_plane.stop_api_server()
        seeder, one_day_ago = EtcdSeeder(control_plane), time.time() - 86400
        seeder.put_objects(map(build_node, range(node_count)))
        seeder.put_objects(build_running_pod(index, node_count, one_day_ago) for index in range(pod_count))
        control_plane.restart_api_server()
        with serve_metrics(control_plane, node_count, map(get_running_pod_key, range(pod_count))):
            stowage = measure_startup(control_plane)
            measure_idle_cpu(stowage, seconds)
            client = WebhookClient(stowage.port, node_count)
            measure_webhooks(client)
            measure_filter_during_events(control_plane, client, node_count, pod_count, seconds)
            measure_commands(control_plane, stowage, client)
            measure_json_api(stowage)
            measure_filter_during_relist(control_plane, stowage, client)
            print_result("peak memory, relist included", format_peak_memory(stowage))
            for verb in ("filter", "prioritize"):
                print_median_latency(
                    f"{verb} with full Node objects", client.time_calls_with_node_objects(verb, 3)
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--nodes",
        type=int,
        nargs="+",
        default=[100, 500],
        help=f"node counts, at {PODS_PER_NODE} pods per node",
    )
    parser.add_argument("--seconds", type=int, default=30, help="the duration of the idle and event phases")
    options = parser.parse_args()
    for node_count in options.nodes:
        run_benchmark(node_count, node_count * PODS_PER_NODE, options.seconds)


if __name__ == "__main__":
    main()
