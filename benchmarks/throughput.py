"""Measures pods per second through the real kube-scheduler, from the first binding to the last.

The pods are created before the scheduler starts, so that the creation rate is not a bottleneck. Each round
runs every variant once, in rotating order. A reported ratio is the median of the per-round ratios.
"""

import argparse
import os
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks.etcd_seeder import EtcdSeeder
from benchmarks.fake_metrics_server import serve_metrics
from benchmarks.realistic_objects import build_node, build_pending_pod
from benchmarks.scheduler_variants import BASELINE_VARIANTS, run_variant
from tests.support.control_plane import ControlPlane
from tests.support.processes import wait_until

_COMPONENTS = ("api", "scheduler", "extender")
_COMPONENT_BY_PROCESS = frozendict({"etcd": "api", "kube-apiserver": "api", "kube-scheduler": "scheduler"})
_METADATA_ONLY_HEADERS = frozendict(Accept="application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1")


def read_cpu_seconds():
    """Return the CPU time of this process's children, summed by component."""
    cpu_seconds = Counter()
    for pid in Path(f"/proc/self/task/{os.getpid()}/children").read_text().split():
        name, _, fields = Path(f"/proc/{pid}/stat").read_text().partition("(")[2].partition(") ")
        user_ticks, system_ticks = map(int, fields.split()[11:13])
        component = _COMPONENT_BY_PROCESS.get(name, "extender")
        cpu_seconds[component] += (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")
    return cpu_seconds


def watch_bindings(api, pod_count):
    """Wait for `pod_count` bindings. Return pods per second, and each component's CPU seconds per pod."""
    params = {
        "watch": "true",
        "fieldSelector": "spec.nodeName!=",
        "resourceVersion": "0",
        "timeoutSeconds": 300,
    }
    with api.http.stream("GET", "/api/v1/pods", params=params, headers=_METADATA_ONLY_HEADERS) as watch:
        bindings = (line for line in watch.iter_lines() if line.startswith('{"type":"ADDED"'))
        next(bindings)
        started_at, initial_cpu_seconds = time.perf_counter(), read_cpu_seconds()
        if (timed_count := len(list(islice(bindings, pod_count - 1)))) < pod_count - 1:
            raise TimeoutError(f"only {timed_count + 1} of {pod_count} pods were bound")
        rate = timed_count / (time.perf_counter() - started_at)
        cpu_seconds = read_cpu_seconds() - initial_cpu_seconds
    return rate, {component: cpu_seconds[component] / timed_count for component in _COMPONENTS}


def measure_throughput(control_plane, variant, pod_kind, node_count, pod_count):
    api = control_plane.api
    api.create_many(build_pending_pod(pod_kind, index) for index in range(pod_count))
    with run_variant(variant, control_plane, node_count) as start_scheduler, ThreadPoolExecutor() as pool:
        watch_future = pool.submit(watch_bindings, api, pod_count)
        start_scheduler()
        result = watch_future.result()
    EtcdSeeder(control_plane).delete_pods()
    wait_until(lambda: not api.list("v1", "Pod", resourceVersion="0"), 60, "the pods to be deleted")
    return result


def compare_variants(control_plane, variants, pod_kind, node_count, pod_count, round_count):
    results_by_variant = {variant: [] for variant in variants}
    for round_index in range(round_count):
        offset = round_index % len(variants)
        for variant in variants[offset:] + variants[:offset]:
            result = measure_throughput(control_plane, variant, pod_kind, node_count, pod_count)
            results_by_variant[variant].append(result)
    stowage_rates = [rate for rate, _ in results_by_variant["stowage"]]
    for variant, results in results_by_variant.items():
        rates = [rate for rate, _ in results]
        ratio = median(stowage_rate / rate for stowage_rate, rate in zip(stowage_rates, rates, strict=True))
        rate_range = f"({min(rates):.0f}-{max(rates):.0f})"
        cpu_cells = " ".join(
            f"{1000 * median(cpu_seconds[component] for _, cpu_seconds in results):>6.2f}"
            for component in _COMPONENTS
        )
        print(
            f"{node_count:>6} {pod_kind:<9} {variant:<17} {median(rates):>6.0f} {rate_range:<11} "
            f"{ratio:>12.2f} {cpu_cells}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--pods", type=int, default=800)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--kinds", nargs="+", default=["bare", "owned", "spread", "affinity", "grouped"])
    parser.add_argument("--baselines", nargs="+", default=BASELINE_VARIANTS, choices=BASELINE_VARIANTS)
    options = parser.parse_args()
    variants = ["stowage", *options.baselines]
    with tempfile.TemporaryDirectory() as directory, ControlPlane(directory) as control_plane:
        control_plane.api.create_many(map(build_node, range(options.nodes)))
        with serve_metrics(control_plane, options.nodes):
            print(
                f"{'NODES':>6} {'PODS':<9} {'SCHEDULER':<17} {'PODS/S':>6} {'(RANGE)':<11} STOWAGE/THIS "
                "CPU MS A POD: API SERVER AND ETCD, SCHEDULER, EXTENDER"
            )
            for pod_kind in options.kinds:
                compare_variants(
                    control_plane, variants, pod_kind, options.nodes, options.pods, options.rounds
                )


if __name__ == "__main__":
    main()
