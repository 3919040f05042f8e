"""Simulates the API server, the kubelets and kube-scheduler, and calls the webhooks over HTTP."""

import asyncio
import math
import random
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec
import numpy as np

from extender.cache.view import ClusterView
from extender.controller.leadership import Leadership
from extender.controller.supervisor import TaskFunction
from extender.controller.usage_poller import UsagePoller
from extender.demo.nodes import NodePool
from extender.demo.workloads import WorkloadGenerator, bind_pod
from extender.kube.reflector import Reflector
from extender.kube.task_health import TaskHealth
from extender.model.api_types import PodObject
from extender.model.api_writes import ConditionPatch
from extender.model.pod import Pod, parse_pod
from extender.model.usage_samples import NodeSample, PodSample
from extender.scheduler.framework.node_fit import estimate_feasible_nodes
from extender.scheduler.scheduler import Scheduler

# Shorter than the defaults, so that a correction's decay is visible on the page.
DEMO_SETTINGS = {"load": {"interval": "2s", "decay": "30s"}}

_ARRIVAL_INTERVAL_SECONDS = 1.5
_RAMP_UP_SECONDS = 25.0
_POD_LIFETIME_SECONDS = 70.0
_USAGE_TO_REQUEST_RATIO = 0.7
_NODES_PER_ARRIVAL = 36
_MAX_ARRIVALS_PER_INTERVAL = 8


@dataclass
class _DemoPod:
    pod_object: PodObject
    pod: Pod
    ends_at: float
    started_at: float = 0.0  # 0 while pending

    def compute_usage(self, now: float) -> tuple[float, float]:
        """Return cores and bytes."""
        ratio = _USAGE_TO_REQUEST_RATIO * min((now - self.started_at) / _RAMP_UP_SECONDS, 1)
        return self.pod.requests.cpu * ratio, self.pod.requests.memory * ratio


class DemoCluster:
    """Implements Backend and UsageSource. Every arriving pod has a finite lifetime, so memory is bounded."""

    reflectors: tuple[Reflector[Any], ...] = ()
    task_healths: tuple[TaskHealth, ...] = ()

    def __init__(self, scheduler: Scheduler, node_count: int) -> None:
        self.clock = time.time
        self.leadership = Leadership(scheduler, self.clock, is_leading=True)
        self.poller = UsagePoller(self, scheduler.cache, self.clock)
        self._scheduler = scheduler
        self._cache = scheduler.cache
        self._pods: dict[str, _DemoPod] = {}  # by UID
        self._queued_uids: set[str] = set()  # the pods to schedule in the next interval
        rng = random.Random(7)
        self._pool = NodePool(node_count, rng)
        self.workloads = WorkloadGenerator(self._pool, rng)
        self._arrivals = self.workloads.generate_arrivals()
        for demo_node in self._pool.nodes:
            self._cache.put_node(demo_node.node)
        for pod_object in self.workloads.generate_initial_pods():
            self._cache.put_pod(parse_pod(pod_object), self.clock())

    def get_tasks(self) -> dict[str, TaskFunction]:
        return {"polling usage": self.poller.run}

    async def wait_until_ready(self) -> None:
        await self.poller.first_poll_done.wait()

    def flush_writes(self) -> None:
        """Requeue each pod whose condition is patched, as kube-scheduler does on a pod update."""
        writes = self._scheduler.pending_writes
        self._queued_uids.update(write.pod.uid for write in writes if isinstance(write, ConditionPatch))
        writes.clear()

    async def fetch_node_samples(self) -> list[NodeSample]:
        now = self.clock()
        pod_cpu: dict[str, float] = defaultdict(float)
        pod_memory: dict[str, float] = defaultdict(float)
        for demo_pod in self._list_running_pods():
            cpu, memory = demo_pod.compute_usage(now)
            pod_cpu[demo_pod.pod.node] += cpu
            pod_memory[demo_pod.pod.node] += memory
        return [
            NodeSample(name, now, cpu + pod_cpu[name], memory + pod_memory[name])
            for demo_node in self._pool.nodes
            if (name := demo_node.node.name) != self._pool.unsampled_node_name
            for cpu, memory in [demo_node.compute_background_usage(now)]
        ]

    async def fetch_pod_samples(self) -> list[PodSample]:
        now = self.clock()
        return [
            PodSample(demo_pod.pod.namespace, demo_pod.pod.name, now, *demo_pod.compute_usage(now))
            for demo_pod in self._list_running_pods()
        ]

    async def run_workload(self, session: aiohttp.ClientSession) -> None:
        """Create, schedule and delete pods until cancelled."""
        self.create_pod(self.workloads.build_unschedulable_pod(), self.clock(), lifetime=math.inf)
        while True:
            self.churn_pods(self.clock())
            queued_uids, self._queued_uids = self._queued_uids, set()
            pending = [
                demo_pod.pod_object
                for uid, demo_pod in self._pods.items()
                if uid in queued_uids and not demo_pod.started_at
            ]
            for pod_object in pending:
                await self.schedule_pod(session, pod_object)
            await asyncio.sleep(_ARRIVAL_INTERVAL_SECONDS)

    def churn_pods(self, now: float) -> None:
        """Delete the pods whose lifetime has ended, and create one interval's arrivals."""
        for uid in [uid for uid, demo_pod in self._pods.items() if demo_pod.ends_at <= now]:
            del self._pods[uid]
            self._cache.remove_pod(uid, now)
        arrival_count = min(max(len(self._pool.nodes) // _NODES_PER_ARRIVAL, 1), _MAX_ARRIVALS_PER_INTERVAL)
        for _ in range(arrival_count):
            for pod_object in next(self._arrivals):
                self.create_pod(pod_object, now)

    def create_pod(self, pod_object: PodObject, now: float, lifetime: float | None = None) -> None:
        pod = parse_pod(pod_object)
        # Below _NODES_PER_ARRIVAL nodes the arrival rate is constant, so the lifetime scales down instead.
        default_lifetime = _POD_LIFETIME_SECONDS * min(len(self._pool.nodes) / _NODES_PER_ARRIVAL, 1)
        self._pods[pod.uid] = _DemoPod(pod_object, pod, now + (lifetime or default_lifetime))
        self._queued_uids.add(pod.uid)
        self._cache.put_pod(pod, now)

    async def schedule_pod(self, session: aiohttp.ClientSession, pod_object: PodObject) -> str | None:
        """Bind the pod to the first node that /filter returns. Return its name, or None if there is none."""
        if not (node_names := (await self.call_webhook(session, "filter", pod_object))["NodeNames"]):
            return None
        demo_pod = self._pods[pod_object.metadata.uid]
        demo_pod.pod, demo_pod.started_at = parse_pod(bind_pod(pod_object, node_names[0])), self.clock()
        self._cache.put_pod(demo_pod.pod, demo_pod.started_at)
        return demo_pod.pod.node

    async def call_webhook(self, session: aiohttp.ClientSession, verb: str, pod_object: PodObject) -> Any:
        mask = estimate_feasible_nodes(ClusterView(self._cache, self.clock()), parse_pod(pod_object))
        node_names = list(map(self._cache.nodes.get_name, np.flatnonzero(mask).tolist()))
        body = msgspec.json.encode({"Pod": pod_object, "NodeNames": node_names})
        async with session.post(f"/{verb}", data=body, raise_for_status=True) as response:
            return await response.json()

    def _list_running_pods(self) -> list[_DemoPod]:
        return [demo_pod for demo_pod in self._pods.values() if demo_pod.started_at]
