"""In any order of calls and events, no required rule is violated and no preference rejects a pod.

The rules are verified from the node labels, independently of the topology package.
"""

import random

import pytest

from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.objects import (
    RACK,
    ZONE,
    build_node,
    build_pod,
    build_preferred_node_affinity,
    build_soft_spread_constraint,
)

LABELS_BY_LEVEL = frozendict(zone=(ZONE,), rack=(ZONE, RACK))


class RandomScenario:
    def __init__(self, seed, has_required_rules):
        self.rng = rng = random.Random(seed)
        self.has_required_rules = has_required_rules
        self.nodes = {}
        self.cluster = InMemoryCluster()
        # This node guarantees that both levels exist.
        self.add_node("n0", "a", "r1")
        for index in range(1, rng.randint(4, 16)):
            self.add_node(f"n{index}", rng.choice("ab"), rng.choice(["r1", "r2", "r3", None]))
        self.jobs = {f"job{index}": self.generate_job(f"job{index}") for index in range(6)}
        self.assumed_nodes = {}  # by pod name: filter results that kube-scheduler has not bound yet

    def add_node(self, name, zone, rack):
        self.nodes[name] = build_node(name, self.rng.choice([4, 8]), zone=zone, rack=rack)
        self.cluster.put_node(self.nodes[name])

    def generate_job(self, name):
        """Register a Job, and return its size and the `build_pod` options of its pods."""
        rng, placement = self.rng, {}
        if rng.random() < 0.5:
            placement["pack"] = "rack"
        if rng.random() < 0.5:
            placement["prefer"] = rng.choice([*self.nodes, "absent"]) + (
                "*2" if "pack" not in placement and rng.random() < 0.4 else ""
            )
        elif rng.random() < 0.2 and not self.has_required_rules:
            placement["near"] = "app=job0"
        if self.has_required_rules and rng.random() < 0.7:
            placement["within"] = rng.choice(list(LABELS_BY_LEVEL))
        if self.has_required_rules and rng.random() < 0.4:
            placement["exclude"] = rng.choice(["rack=r2", "zone=b", "n[1-2]"])
        spec = rng.choice(
            [
                {},
                {},
                {"affinity": build_preferred_node_affinity(ZONE, "b")},
                {"topologySpreadConstraints": [build_soft_spread_constraint(name)]},
            ]
        )
        size = rng.randint(1, 6)
        self.cluster.cache.put_owner(name, size)
        return size, {
            "cpu": rng.choice([1, 2, 4]),
            "placement": placement,
            "priority": rng.choice([0, 0, 5]),
            **spec,
        }

    def list_members(self, job):
        return [name for name in self.cluster.pods if name.startswith(f"{job}-")]

    def get_node_name(self, pod_name):
        return self.cluster.pods[pod_name]["spec"].get("nodeName") or self.assumed_nodes.get(pod_name)

    def get_cpu_request(self, pod_name):
        return int(self.cluster.pods[pod_name]["spec"]["containers"][0]["resources"]["requests"]["cpu"])

    def find_nodes_with_capacity(self, pod_name):
        free_cores = {name: int(node["status"]["allocatable"]["cpu"]) for name, node in self.nodes.items()}
        for other_pod in self.cluster.pods:
            if (node_name := self.get_node_name(other_pod)) in free_cores:
                free_cores[node_name] -= self.get_cpu_request(other_pod)
        return [name for name, cores in free_cores.items() if cores >= self.get_cpu_request(pod_name)]

    def get_domain(self, node_name, level):
        labels = self.nodes[node_name]["metadata"]["labels"]
        return tuple(labels.get(key, node_name) for key in LABELS_BY_LEVEL[level])

    def run_step(self, step_index):
        rng, cluster = self.rng, self.cluster
        actions = ["create", "filter", "bind", "delete", "advance", "add node", "sample"]
        action = rng.choices(actions, [5, 8, 4, 2, 1, 0.3, 1])[0]
        pending = [name for name, manifest in cluster.pods.items() if "nodeName" not in manifest["spec"]]
        if action == "create":
            job, (size, options) = rng.choice(list(self.jobs.items()))
            if len(self.list_members(job)) < size:
                cluster.create_pod(
                    build_pod(f"{job}-{step_index}", owner=("Job", job), labels={"app": job}, **options)
                )
        elif action == "filter" and pending:
            self.call_filter(rng.choice(pending))
        elif action == "bind" and self.assumed_nodes:
            name = rng.choice(list(self.assumed_nodes))
            cluster.bind_pod(name, self.assumed_nodes.pop(name))
        elif action == "delete" and cluster.pods:
            name = rng.choice(list(cluster.pods))
            if name not in pending and rng.random() < 0.5:
                cluster.update_pod(name, phase="Failed")
            self.assumed_nodes.pop(name, None)
            cluster.delete_pod(name)
        elif action == "advance":
            # Every binding completes before its assumed pod expires.
            for name in list(self.assumed_nodes):
                cluster.bind_pod(name, self.assumed_nodes.pop(name))
            cluster.advance_time(rng.choice([0.1, 3, 70, 700]))
        elif action == "add node":
            self.add_node(f"late{step_index}", rng.choice("ab"), rng.choice(["r1", "r4"]))
        elif action == "sample":
            cluster.record_node_usage(rng.choice(list(self.nodes)), rng.choice([0, 3, 9, -1]))

    def call_filter(self, pod_name):
        self.assumed_nodes.pop(pod_name, None)
        candidates = [name for name in self.find_nodes_with_capacity(pod_name) if self.rng.random() < 0.9]
        if not candidates:
            cache = self.cluster.cache
            cache.assumed.forget_pod(cache.pods.find("default", pod_name), self.cluster.now)
            return
        node_names = self.cluster.filter_nodes(pod_name, candidates).node_names
        assert set(node_names) <= set(candidates)
        assert node_names or self.has_required_rules
        for node_name in node_names:
            self.check_required_rules(pod_name, node_name)
        if node_names:
            self.assumed_nodes[pod_name] = self.rng.choice(node_names)

    def check_required_rules(self, pod_name, node_name):
        job = pod_name.split("-")[0]
        size, options = self.jobs[job]
        placement, labels = options["placement"], self.nodes[node_name]["metadata"]["labels"]
        is_excluded_by = {
            "rack=r2": labels.get(RACK) == "r2",
            "zone=b": labels[ZONE] == "b",
            "n[1-2]": node_name in ("n1", "n2"),
        }
        assert not is_excluded_by.get(placement.get("exclude"))
        if not (level := placement.get("within")):
            return
        domain = self.get_domain(node_name, level)
        if "prefer" in placement:
            assert domain == self.get_domain(placement["prefer"].split("*")[0], level)
        if "pack" in placement or "prefer" not in placement:
            member_domains = {
                self.get_domain(member_node, level)
                for member in self.list_members(job)
                if (member_node := self.get_node_name(member))
            }
            assert member_domains <= {domain}
            if not member_domains:
                assert self.count_fitting_pods(domain, level, options["cpu"]) >= size

    def count_fitting_pods(self, domain, level, cpu):
        nodes = self.cluster.cache.nodes
        free_millicores = nodes.get_free("cpu")
        indexes = [nodes.indexes[name] for name in self.nodes if self.get_domain(name, level) == domain]
        # Add 1 for the member that was just assumed, whose request is already subtracted.
        return sum(max(free_millicores[index], 0) // (cpu * 1000) for index in indexes) + 1


@pytest.mark.parametrize("has_required_rules", [True, False], ids=["required rules", "preferences only"])
@pytest.mark.parametrize("first_seed", range(0, 60, 20))
def test_required_rules_are_enforced_and_preferences_never_reject(has_required_rules, first_seed):
    assumed_count = 0
    for seed in range(first_seed, first_seed + 20):
        scenario = RandomScenario(seed, has_required_rules)
        for step_index in range(300):
            scenario.run_step(step_index)
            assumed_count += len(scenario.assumed_nodes)
    assert assumed_count
