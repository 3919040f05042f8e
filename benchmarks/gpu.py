"""Measures a GPU cluster near saturation, through the real kube-scheduler and Job controller.

Small pods and gangs of three priorities arrive on nodes of 8 GPUs in racks of 16. A job runs only while all
its pods are bound, and is deleted when its runtime has elapsed. A job that loses a pod to preemption is
recreated with its remaining runtime. Every contender gets the same jobs, on a new control plane.
"""

import argparse
import math
import os
import queue
import tempfile
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean

import httpx
import msgspec

from benchmarks.etcd_seeder import EtcdSeeder
from benchmarks.gpu_workload import (
    GPUS_PER_NODE,
    MIN_LARGE_GANG_SIZE,
    NAMESPACES,
    PRIORITY_VALUES,
    RACK_SIZE,
    TIME_COMPRESSION,
    JobSpec,
    generate_jobs,
)
from extender.model.settings import GroupSettings
from tests.support.api import THREAD_COUNT, ApiError, build_reference
from tests.support.control_plane import ControlPlane
from tests.support.objects import (
    GPU,
    RACK,
    build_job,
    build_pod,
    build_preferred_pod_affinity,
    build_priority_class,
    build_racks,
)

STOWAGE_CONTENDERS = ("stowage-pack", "stowage-within")
CONTENDERS = (*STOWAGE_CONTENDERS, "default", "most-allocated")
TICK_SECONDS = 0.05
# A gang has started in part if some members are bound, and no other is bound for this many seconds.
PARTIAL_START_TIMEOUT = 5.0
# The measurement starts when the initial jobs all run, or when no pod is bound for this many seconds.
INITIAL_BINDING_TIMEOUT = 15.0
# Above this many seconds from creation to first attempt, a run measures the CPU rather than the placement.
MAX_SCHEDULING_LAG = 2.0
MAX_WAIT_RATIO, MAX_RACK_RATIO = 0.5, 1.05


class _WatchExpiredError(Exception):
    pass


@dataclass
class JobState:
    spec: JobSpec
    index: int
    remaining_runtime: float
    attempt_count: int = 0
    manifest: dict | None = None
    node_names: dict[str, str] = field(default_factory=dict)  # by pod UID, for the current attempt
    last_bound_at: float = 0.0
    first_attempted_at: float | None = None
    first_started_at: float | None = None
    has_started_in_part: bool = False

    @property
    def is_running(self):
        return len(self.node_names) == self.spec.pod_count


@dataclass(frozen=True)
class Result:
    useful_gpu_fraction: float
    allocated_gpu_fraction: float
    large_gang_waits: list[float]  # sorted; a gang that never started has its wait until the end
    unstarted_count: int
    rack_ratio: float
    victim_count: int
    restart_count: int
    partial_start_count: int
    scheduling_lag: float  # the mean time from a job's arrival to its first scheduling attempt

    @property
    def p95_wait(self):
        waits = self.large_gang_waits
        return waits[math.ceil(0.95 * len(waits)) - 1] if waits else math.nan


class WorkloadDriver:
    """Creates and deletes jobs, and follows their pods through a watch."""

    def __init__(self, api, contender, specs):
        self._api = api
        self._contender = contender
        self._jobs = [JobState(spec, index, spec.runtime) for index, spec in enumerate(specs)]
        self._active_jobs = {}  # by the name of the current attempt
        self._pod_events = queue.SimpleQueue()
        self._executor = ThreadPoolExecutor(THREAD_COUNT)
        self._requests = deque()
        self._victim_uids = set()
        self._used_rack_count = self._min_rack_count = 0
        self._start_time = None

    def run_workload(self, node_count, duration):
        threading.Thread(target=self._watch_pods, daemon=True).start()
        with self._executor:
            self._start_initial_jobs()
            useful_gpu_seconds, allocated_gpu_seconds, elapsed = self._run_arrivals(duration)
        large_gangs = [
            job
            for job in self._jobs
            if job.spec.arrival_time is not None and job.spec.pod_count >= MIN_LARGE_GANG_SIZE
        ]
        end_time = self._start_time + elapsed
        total_gpu_seconds = node_count * GPUS_PER_NODE * elapsed
        return Result(
            useful_gpu_fraction=useful_gpu_seconds / total_gpu_seconds,
            allocated_gpu_fraction=allocated_gpu_seconds / total_gpu_seconds,
            large_gang_waits=sorted(
                (job.first_started_at or end_time) - self._start_time - job.spec.arrival_time
                for job in large_gangs
            ),
            unstarted_count=sum(job.first_started_at is None for job in large_gangs),
            rack_ratio=self._used_rack_count / self._min_rack_count if self._min_rack_count else math.nan,
            victim_count=len(self._victim_uids),
            restart_count=sum(max(job.attempt_count - 1, 0) for job in self._jobs),
            partial_start_count=sum(job.has_started_in_part for job in self._jobs),
            scheduling_lag=mean(
                (job.first_attempted_at or end_time) - self._start_time - job.spec.arrival_time
                for job in self._jobs
                if job.spec.arrival_time is not None
            ),
        )

    def _start_initial_jobs(self):
        initial_jobs = [job for job in self._jobs if job.spec.arrival_time is None]
        for job in initial_jobs:
            self._create_job(job)
        created_at = time.monotonic()
        while not all(job.is_running for job in initial_jobs):
            now = self._process_events()
            if now > max(created_at, *(job.last_bound_at for job in initial_jobs)) + INITIAL_BINDING_TIMEOUT:
                break
        self._victim_uids.clear()
        for job in initial_jobs:
            job.attempt_count = 1

    def _run_arrivals(self, duration):
        """Return the GPU-seconds of running jobs, those of all bound pods, and the elapsed seconds."""
        arrivals = deque(job for job in self._jobs if job.spec.arrival_time is not None)
        useful_gpu_seconds = allocated_gpu_seconds = 0.0
        now = self._start_time = time.monotonic()
        while now < self._start_time + duration:
            previous_time, now = now, self._process_events()
            interval = now - previous_time
            while arrivals and self._start_time + arrivals[0].spec.arrival_time <= now:
                self._create_job(arrivals.popleft())
            for job in list(self._active_jobs.values()):
                allocated_gpu_seconds += len(job.node_names) * job.spec.gpus_per_pod * interval
                if job.is_running:
                    useful_gpu_seconds += job.spec.gpu_count * interval
                    job.remaining_runtime -= interval
                    if job.remaining_runtime <= 0:
                        self._delete_job(job)
                elif job.node_names and now > job.last_bound_at + PARTIAL_START_TIMEOUT:
                    job.has_started_in_part = True
        return useful_gpu_seconds, allocated_gpu_seconds, now - self._start_time

    def _watch_pods(self):
        """Queue each pod event, and then None if the watch fails. The API server closes slow watches."""
        parameters = {"watch": "true", "resourceVersion": "0"}
        with suppress(httpx.HTTPError, _WatchExpiredError):
            while not self._api.http.is_closed:
                with self._api.http.stream(
                    "GET", "/api/v1/pods", params=parameters, timeout=None
                ) as response:
                    for event in map(msgspec.json.decode, response.raise_for_status().iter_lines()):
                        if event["type"] == "ERROR":
                            raise _WatchExpiredError
                        parameters["resourceVersion"] = event["object"]["metadata"]["resourceVersion"]
                        self._pod_events.put(event["object"])
        self._pod_events.put(None)

    def _process_events(self):
        """Sleep for one tick, apply the queued pod events, and return the current time."""
        time.sleep(TICK_SECONDS)
        while self._requests and self._requests[0].done():
            self._requests.popleft().result()
        now = time.monotonic()
        for _ in range(self._pod_events.qsize()):
            if (pod := self._pod_events.get()) is None:
                raise RuntimeError("the pod watch failed; the machine may be overloaded")
            self._apply_pod_event(pod, now)
        return now

    def _apply_pod_event(self, pod, now):
        uid, node_name = pod["metadata"]["uid"], pod["spec"].get("nodeName")
        job = self._active_jobs.get(pod["metadata"]["labels"]["app"])
        conditions = pod["status"].get("conditions", ())
        if job and conditions:
            job.first_attempted_at = job.first_attempted_at or now
        if any(condition.get("reason") == "PreemptionByScheduler" for condition in conditions):
            self._victim_uids.add(uid)
            if job:
                self._delete_job(job)
                self._create_job(job)
        elif job and node_name and uid not in job.node_names:
            job.node_names[uid], job.last_bound_at = node_name, now
            if job.is_running:
                self._record_start(job, now)

    def _record_start(self, job, now):
        job.first_started_at = job.first_started_at or now
        if job.spec.is_gang and self._start_time is not None:
            self._used_rack_count += len({name.rsplit("-", 1)[0] for name in job.node_names.values()})
            self._min_rack_count += math.ceil(job.spec.pod_count / RACK_SIZE)

    def _create_job(self, job):
        job.attempt_count += 1
        name = f"job-{job.index}-{os.urandom(3).hex()}"
        job.manifest, job.node_names = build_manifest(name, job.spec, self._contender), {}
        self._active_jobs[name] = job
        self._requests.append(self._executor.submit(self._api.create, job.manifest))

    def _delete_job(self, job):
        del self._active_jobs[job.manifest["metadata"]["name"]]
        self._requests.append(self._executor.submit(delete_if_present, self._api, job.manifest))


def delete_if_present(api, manifest):
    try:
        api.delete(manifest)
    except ApiError as error:
        if error.status != httpx.codes.NOT_FOUND:
            raise


def build_placement(pod_count, contender):
    """stowage-pack prefers the fewest racks, and stowage-within requires them."""
    if contender == "stowage-pack":
        return {"within": "cluster", "pack": "rack"}
    if pod_count <= RACK_SIZE:
        return {"within": "rack"}
    return {"within": "cluster", "segment-size": RACK_SIZE, "segment-within": "rack"}


def build_manifest(name, spec, contender):
    """Return an Indexed Job for a gang, and a Pod otherwise."""
    requests = 8 * spec.gpus_per_pod, f"{64 * spec.gpus_per_pod}Gi"
    options = {"gpus": spec.gpus_per_pod, "priorityClassName": spec.priority_class}
    if not spec.is_gang:
        return build_pod(name, *requests, namespace=spec.namespace, labels={"app": name}, **options)
    if contender in STOWAGE_CONTENDERS:
        options["placement"] = build_placement(spec.pod_count, contender)
    else:
        options["affinity"] = build_preferred_pod_affinity(name, RACK, weight=100)
    manifest = build_job(name, spec.pod_count, *requests, **options)
    manifest["metadata"]["namespace"] = spec.namespace
    manifest["spec"]["completionMode"] = "Indexed"
    return manifest


def start_contender(control_plane, contender):
    if contender in STOWAGE_CONTENDERS:
        reserve_after = GroupSettings().reserve_after / TIME_COMPRESSION
        extender = control_plane.start_stowage({"groups": {"reserveAfter": f"{reserve_after:g}s"}})
        control_plane.start_scheduler(extender.port)
        return
    profile = {"schedulerName": "stowage"}
    if contender == "most-allocated":
        resources = [
            {"name": name, "weight": weight} for name, weight in (("cpu", 1), ("memory", 1), (GPU, 5))
        ]
        strategy = {"type": "MostAllocated", "resources": resources}
        profile["pluginConfig"] = [{"name": "NodeResourcesFit", "args": {"scoringStrategy": strategy}}]
    control_plane.start_scheduler(0, lambda config: config.update(extenders=[], profiles=[profile]))


def measure_contender(contender, directory, options):
    rack_sizes = {f"z{rack % 4}/r{rack}": RACK_SIZE for rack in range(options.nodes // RACK_SIZE)}
    with ControlPlane(directory) as control_plane:
        api = control_plane.api
        EtcdSeeder(control_plane).put_objects(
            build_racks(rack_sizes, cpu=96, memory="1Ti", gpus=GPUS_PER_NODE)
        )
        api.create_many(build_reference("v1", "Namespace", name) for name in NAMESPACES)
        api.create_many(build_priority_class(name, value) for name, value in PRIORITY_VALUES.items())
        control_plane.start_controllers()
        start_contender(control_plane, contender)
        specs = generate_jobs(options.nodes, options.duration, options.seed)
        return WorkloadDriver(api, contender, specs).run_workload(options.nodes, options.duration)


def print_result(contender, result):
    unstarted = f"{result.unstarted_count}/{len(result.large_gang_waits)}"
    print(
        f"{contender:<15} {result.useful_gpu_fraction:>6.1%} {result.allocated_gpu_fraction:>9.1%} "
        f"{result.p95_wait:>7.1f}s {unstarted:>9} {result.rack_ratio:>12.3f} {result.victim_count:>7} "
        f"{result.restart_count:>8} {result.partial_start_count:>7} {result.scheduling_lag:>5.1f}s "
        f"{os.getloadavg()[0]:>7.1f}",
        flush=True,
    )
    if result.scheduling_lag > MAX_SCHEDULING_LAG:
        print(f"  not comparable: LAG exceeds {MAX_SCHEDULING_LAG:g} s; free some CPU or lower --nodes")


def print_targets(stowage, baselines):
    wait_ratio = stowage.p95_wait / min(result.p95_wait for result in baselines)
    gpu_ratio = stowage.useful_gpu_fraction / max(result.useful_gpu_fraction for result in baselines)
    for description, value, is_met in (
        (f"p95 wait / best baseline's <= {MAX_WAIT_RATIO}", wait_ratio, wait_ratio <= MAX_WAIT_RATIO),
        ("useful GPUs / best baseline's >= 1", gpu_ratio, gpu_ratio >= 1),
        (f"racks / fewest <= {MAX_RACK_RATIO}", stowage.rack_ratio, stowage.rack_ratio <= MAX_RACK_RATIO),
        ("gangs started in part = 0", stowage.partial_start_count, not stowage.partial_start_count),
    ):
        print(f"{'met' if is_met else 'MISSED':<7} {description}: {value:.3g}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=512, help=f"a multiple of {RACK_SIZE}")
    parser.add_argument("--duration", type=float, default=100, help="seconds of arrivals per contender")
    parser.add_argument("--seed", type=int, default=4127)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--log-directory", type=Path, help="a new directory in which to keep the logs")
    options = parser.parse_args()
    if options.nodes <= 0 or options.nodes % RACK_SIZE:
        parser.error(f"--nodes must be a positive multiple of {RACK_SIZE}, got {options.nodes}")
    if options.duration <= 0:
        parser.error(f"--duration must be positive, got {options.duration}")
    print(
        f"{'SCHEDULER':<15} USEFUL ALLOCATED P95 WAIT UNSTARTED RACKS/FEWEST VICTIMS RESTARTS PARTIAL "
        "   LAG LOADAVG"
    )
    results = {}
    for contender in options.contenders:
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(options.log_directory or temporary_directory) / contender
            results[contender] = measure_contender(contender, directory, options)
        print_result(contender, results[contender])
    baselines = [result for contender, result in results.items() if contender not in STOWAGE_CONTENDERS]
    for contender in STOWAGE_CONTENDERS:
        if baselines and contender in results:
            print(f"\nTargets for {contender}:")
            print_targets(results[contender], baselines)


if __name__ == "__main__":
    main()
