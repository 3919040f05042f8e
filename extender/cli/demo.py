"""`stowage serve --demo`"""

import asyncio
import socket
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import aiohttp

from extender.cache.cluster_cache import ClusterCache
from extender.cli.output import format_percent, print_table
from extender.controller.service import TICK_SECONDS, Service
from extender.demo.backend import DEMO_SETTINGS, DemoCluster
from extender.files.settings_file import create_cache
from extender.model.node import CPU, MEMORY
from extender.model.settings import parse_settings
from extender.scheduler.scheduler import Scheduler
from extender.server.run import serve

_TOP_NODE_COUNT = 8
_BOTTOM_NODE_COUNT = 3


async def serve_demo(
    settings_path: Path | None, node_count: int, main_listener: socket.socket, metrics_listener: socket.socket
) -> None:
    cache = create_cache(settings_path) if settings_path else ClusterCache(parse_settings(DEMO_SETTINGS))
    scheduler = Scheduler(cache)
    demo = DemoCluster(scheduler, node_count)
    service = Service(scheduler, demo)
    url = _get_listener_url(main_listener)

    async def run_workload() -> None:
        while not service.is_ready:
            await asyncio.sleep(TICK_SECONDS)
        async with aiohttp.ClientSession(url) as session:
            # A webhook call can be in flight when a signal stops the server.
            with suppress(aiohttp.ClientConnectionError):
                await _print_example_ranking(demo, cache, session, url)
                await demo.run_workload(session)

    async with asyncio.TaskGroup() as tasks:
        workload_task = tasks.create_task(run_workload())
        await serve(service, main_listener, metrics_listener)
        workload_task.cancel()


async def _print_example_ranking(
    demo: DemoCluster, cache: ClusterCache, session: aiohttp.ClientSession, url: str
) -> None:
    pod, nodes = demo.workloads.build_pod("default", "hello", 1, 2), cache.nodes
    # The table shows the nodes as they were before the pod was scheduled.
    prediction = cache.load.predict(demo.clock())
    requested_cores = nodes.requested["cpu"] / 1000
    demo.create_pod(pod, demo.clock())
    priorities = await demo.call_webhook(session, "prioritize", pod)
    selected_node = await demo.schedule_pod(session, pod)

    def build_row(node_name: str, score: int) -> list[object]:
        node_index = nodes.indexes[node_name]
        cpu_capacity, memory_capacity = nodes.capacity[[CPU, MEMORY], node_index]
        usage_cells = (
            format_percent(prediction.measured[CPU, node_index], cpu_capacity),
            format_percent(prediction.measured[MEMORY, node_index], memory_capacity),
        )
        return [
            score,
            nodes.topology.get_path(node_index),
            f"{cpu_capacity:g}",
            format_percent(requested_cores[node_index], cpu_capacity),
            *(usage_cells if prediction.fresh[node_index] else ("?", "?")),
        ]

    listed_priorities = sorted(priorities, key=lambda priority: -priority["Score"])
    del listed_priorities[_TOP_NODE_COUNT:-_BOTTOM_NODE_COUNT]
    print(
        f"\nA built-in cluster of {len(nodes.indexes)} nodes. POST /prioritize, for a pod of 1 CPU and 2Gi:\n"
    )
    print_table(
        ["SCORE", "NODE", "CORES", "CPU REQUESTED", "CPU USED", "MEMORY USED"],
        (build_row(priority["Host"], priority["Score"]) for priority in listed_priorities),
    )
    print(f"\nThe highest and lowest of {len(priorities)} scores. POST /filter chose {selected_node}.\n")
    print(f"Pods are created continuously. Watch them in the web UI: {url}/")
    # `make demo` runs the command from a virtual environment that is not on the PATH.
    command = sys.argv[0] if sys.argv[0].endswith("stowage") else "stowage"
    print(f"Explain a decision: {command} explain {pod.metadata.name} --url {url}")
    print("Ctrl-C stops the demo.\n", flush=True)


def _get_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    address = ip_address(host)
    if address.version == 6:
        return f"http://[{'::1' if address.is_unspecified else host}]:{port}"
    return f"http://{'127.0.0.1' if address.is_unspecified else host}:{port}"
