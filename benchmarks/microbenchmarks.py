"""Measures, without a control plane, the overhead of a decision record and the duration of two commands."""

import random
import time
from statistics import median

import msgspec

from benchmarks.measurement import format_milliseconds, time_call, time_command
from benchmarks.realistic_objects import build_node, build_pending_pod
from extender.cache.view import ClusterView
from extender.scheduler.decision_log import build_record
from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.pipeline import run_pipeline
from extender.server.protocol import parse_extender_args
from tests.support.in_memory_cluster import InMemoryCluster


def measure_record_overhead(node_count):
    cluster, rng = InMemoryCluster(map(build_node, range(node_count))), random.Random(0)
    node_names = list(cluster.cache.nodes.indexes)
    for name in node_names:
        cluster.record_node_usage(name, rng.uniform(6, 30), rng.uniform(30, 120))
    decision_durations, record_durations = [], []
    for index in range(300):
        body = msgspec.json.encode({"Pod": build_pending_pod("owned", index), "NodeNames": node_names})
        started_at = time.perf_counter()
        args = parse_extender_args(body)
        cluster.scheduler.schedule(args.pod, args.node_names, cluster.now)
        decision_durations.append(time.perf_counter() - started_at)
        view = ClusterView(cluster.cache, cluster.now)
        state = CycleState(view, args.pod, cluster.cache.nodes.build_mask(node_names))
        ranking = run_pipeline(state)
        record_durations.append(time_call(build_record, state, ranking, node_names[0]))
    decision_seconds, record_seconds = median(decision_durations), median(record_durations)
    print(
        f"{node_count} nodes: a decision takes {format_milliseconds(decision_seconds)} without HTTP, "
        f"and its record adds {record_seconds / (decision_seconds - record_seconds):.1%}"
    )


def main():
    for node_count in (500, 5000):
        measure_record_overhead(node_count)
    for argument in ("--version", "simulate"):
        print(f"stowage {argument}: {time_command(argument):.2f} s")


if __name__ == "__main__":
    main()
