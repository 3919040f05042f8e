"""Measures how much unschedulable pods delay the binding of schedulable ones.

kube-scheduler retries rejected pods on cluster events. Schedulable pods are created and deleted sequentially,
so those events occur continuously. Latency is measured from pod creation to the watch event of the binding.
"""

import argparse
import tempfile
import time
from statistics import median

from benchmarks.fake_metrics_server import serve_metrics
from benchmarks.measurement import format_milliseconds, get_metric
from benchmarks.realistic_objects import build_node, build_pending_pod
from tests.support.control_plane import ControlPlane
from tests.support.processes import wait_until


def time_bindings(api, seconds):
    latencies, deadline = [], time.monotonic() + seconds
    params = {"watch": "true", "fieldSelector": "spec.nodeName!=", "resourceVersion": "0"}
    with api.http.stream("GET", "/api/v1/pods", params=params) as watch:
        bindings = (line for line in watch.iter_lines() if line.startswith('{"type":"ADDED"'))
        while time.monotonic() < deadline:
            started_at = time.perf_counter()
            pod = api.create(build_pending_pod("bare", len(latencies)))
            next(bindings)
            latencies.append(time.perf_counter() - started_at)
            api.delete(pod)
            time.sleep(0.1)
    return latencies


def create_unschedulable_pods(api, stowage, pod_count):
    api.create_many(build_pending_pod("rejected", index) for index in range(pod_count))
    wait_until(
        lambda: get_metric(stowage, 'stowage_decisions_total{outcome="refused"}') >= pod_count,
        120,
        "Stowage to reject the pods",
    )


def get_filter_totals(stowage):
    """Return the cumulative duration in seconds and the cumulative count of filter calls."""
    return [
        get_metric(stowage, f'stowage_call_duration_seconds_{suffix}{{verb="filter"}}')
        for suffix in ("sum", "count")
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--pods", type=int, default=1000, help="the number of unschedulable pods")
    parser.add_argument("--seconds", type=int, default=20, help="the duration of each measurement")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, ControlPlane(directory) as control_plane:
        control_plane.api.create_many(map(build_node, range(options.nodes)))
        with serve_metrics(control_plane, options.nodes):
            stowage = control_plane.start_stowage()
            control_plane.start_scheduler(stowage.port)
            for pod_count in (0, options.pods):
                if pod_count:
                    create_unschedulable_pods(control_plane.api, stowage, pod_count)
                initial_seconds, initial_count = get_filter_totals(stowage)
                latencies = time_bindings(control_plane.api, options.seconds)
                final_seconds, final_count = get_filter_totals(stowage)
                call_count = final_count - initial_count
                print(
                    f"{pod_count:>5} unschedulable: median {format_milliseconds(median(latencies))}, "
                    f"max {format_milliseconds(max(latencies))}; "
                    f"{call_count / options.seconds:.0f} filter calls per second, "
                    f"{format_milliseconds((final_seconds - initial_seconds) / call_count)} each in Stowage"
                )


if __name__ == "__main__":
    main()
