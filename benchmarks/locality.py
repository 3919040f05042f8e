"""Measures how tightly Jobs are packed, through the real kube-scheduler and Job controller.

Jobs of 2-32 pods, each pod requesting a whole node, arrive sequentially on 512 nodes in racks of 16 and four
zones. Running Jobs are deleted at random to keep occupancy near 70%. Every variant gets the same sequence.
"""

import argparse
import math
import random
import tempfile
from itertools import combinations
from statistics import mean

from benchmarks.etcd_seeder import EtcdSeeder
from benchmarks.scheduler_variants import run_variant
from tests.support.control_plane import ControlPlane
from tests.support.objects import RACK, build_job, build_preferred_pod_affinity, build_racks
from tests.support.processes import wait_until

RACK_COUNT, RACK_SIZE, TARGET_OCCUPANCY = 32, 16, 0.7
NODE_COUNT = RACK_COUNT * RACK_SIZE
# By title: the scheduler variant, and a function from a Job's name to its pod template's options.
CONFIGURATIONS = frozendict(
    {
        "Stowage, pack: rack": ("stowage", lambda _: {"placement": {"pack": "rack"}}),
        "default scheduler, pod affinity": (
            "default-scheduler",
            lambda name: {"affinity": build_preferred_pod_affinity(name, RACK, weight=100)},
        ),
        "default scheduler": ("default-scheduler", lambda _: {}),
    }
)


def count_hops(first_name, second_name):
    """Return 2 within a rack, 4 within a zone and 6 across zones. Node names are ZONE-RACK-NUMBER."""
    first_parts, second_parts = first_name.split("-"), second_name.split("-")
    if first_parts[:2] == second_parts[:2]:
        return 2
    return 4 if first_parts[0] == second_parts[0] else 6


def count_pods(jobs):
    return sum(job["spec"]["parallelism"] for job in jobs)


def list_job_pods(api, job):
    return api.list(
        "v1", "Pod", "default", labelSelector=f"app={job['metadata']['name']}", resourceVersion="0"
    )


def schedule_job(api, job):
    """Create `job`, and return its pods' node names once all are bound."""

    def get_node_names():
        node_names = [pod["spec"]["nodeName"] for pod in list_job_pods(api, job) if "nodeName" in pod["spec"]]
        return len(node_names) == job["spec"]["parallelism"] and node_names

    api.create(job)
    return wait_until(get_node_names, 120, "all of a Job's pods to be bound")


def delete_job(api, job):
    api.delete(job)
    wait_until(lambda: not list_job_pods(api, job), 120, "a Job's pods to be deleted")


def measure_locality(api, build_options, job_count, seed):
    """Return (racks used / minimum racks, mean hops between a Job's pods, mean occupancy)."""
    rng = random.Random(seed)
    running_jobs, placements, occupancies = [], [], []
    for index in range(job_count):
        name, size = f"job-{index}", rng.randint(2, 32)
        while count_pods(running_jobs) + size > TARGET_OCCUPANCY * NODE_COUNT + RACK_SIZE:
            delete_job(api, running_jobs.pop(rng.randrange(len(running_jobs))))
        running_jobs.append(build_job(name, size, 8, **build_options(name)))
        placements.append(schedule_job(api, running_jobs[-1]))
        occupancies.append(count_pods(running_jobs) / NODE_COUNT)
    for job in running_jobs:
        delete_job(api, job)
    used_rack_count = sum(len({name.rsplit("-", 1)[0] for name in names}) for names in placements)
    min_rack_count = sum(math.ceil(len(names) / RACK_SIZE) for names in placements)
    mean_hops = mean(mean(count_hops(*pair) for pair in combinations(names, 2)) for names in placements)
    return used_rack_count / min_rack_count, mean_hops, mean(occupancies[len(occupancies) // 5 :])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, ControlPlane(directory) as control_plane:
        nodes = build_racks({f"z{rack % 4}/r{rack}": RACK_SIZE for rack in range(RACK_COUNT)})
        EtcdSeeder(control_plane).put_objects(nodes)
        control_plane.start_controllers()
        print(f"{'SCHEDULER':<32} {'RACKS/FEWEST':>12} {'MEAN HOPS':>10} {'FULL':>5}")
        for title, (variant, build_options) in CONFIGURATIONS.items():
            with run_variant(variant, control_plane, 0) as start_scheduler:
                start_scheduler()
                rack_ratio, mean_hops, occupancy = measure_locality(
                    control_plane.api, build_options, options.jobs, options.seed
                )
            print(f"{title:<32} {rack_ratio:>12.3f} {mean_hops:>10.2f} {occupancy:>5.0%}", flush=True)


if __name__ == "__main__":
    main()
