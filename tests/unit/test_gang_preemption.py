"""A gang preempts the cheapest victim set of one domain, or nothing."""

import random
from itertools import combinations

import pytest

from tests.support.gangs import bind_job_pod, create_gang, create_gpu_cluster, get_rack, preempt_for_gang
from tests.support.objects import build_pod


def create_full_cluster(priorities_by_rack):
    """Bind a whole-node pod, named after its node, for each priority. None leaves the node free."""
    cluster = create_gpu_cluster({f"a/{rack}": len(values) for rack, values in priorities_by_rack.items()})
    for rack, priorities in priorities_by_rack.items():
        for index, priority in enumerate(priorities):
            if priority is not None:
                bind_job_pod(cluster, f"a-{rack}-{index}", f"a-{rack}-{index}", priority=priority)
    return cluster


def test_lower_victim_priority_outranks_fewer_victims():
    cluster = create_full_cluster({"r1": [None, None, 50], "r2": [1, 1, 1]})
    names = create_gang(cluster, "train", 3, priority=100)
    assert preempt_for_gang(cluster, names) == {"a-r2-0", "a-r2-1", "a-r2-2"}


def test_freed_capacity_is_reserved_against_the_victims_replacements():
    cluster = create_full_cluster({"r1": [1, 1]})
    names = create_gang(cluster, "train", 2, priority=100)
    preempt_for_gang(cluster, names)
    assert cluster.schedule_pod(build_pod("replacement", 1, gpus=8, priority=1)) is None
    assert all(map(cluster.schedule_pod, names))


def test_gang_with_preemption_policy_never_has_no_victim():
    cluster = create_full_cluster({"r1": [1, 1]})
    names = create_gang(cluster, "train", 2, priority=100, preemptionPolicy="Never")
    assert not preempt_for_gang(cluster, names)


@pytest.mark.parametrize("seed", range(40))
def test_victims_equal_an_exhaustive_search_in_cost(seed):
    generator = random.Random(seed)
    racks = {f"r{rack}": generator.choices([None, 1, 2, 3, 100, 200], k=5) for rack in range(3)}
    size = max(priorities.count(None) for priorities in racks.values()) + generator.randint(1, 3)
    costs = [
        (max(victims), len(victims))
        for priorities in racks.values()
        for victims in combinations([p for p in priorities if p and p < 100], size - priorities.count(None))
    ]
    cluster = create_full_cluster(racks)
    priorities = {name: pod["spec"]["priority"] for name, pod in cluster.pods.items()}
    names = create_gang(cluster, "train", size, priority=100)
    victims = preempt_for_gang(cluster, names)
    node_names = [cluster.schedule_pod(name) for name in names]
    if costs:
        assert (max(priorities[name] for name in victims), len(victims)) == min(costs)
        assert len(set(map(get_rack, node_names))) == 1
    else:
        assert not victims
        assert not any(node_names)
