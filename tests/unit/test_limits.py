import subprocess
import sys
import tracemalloc

import pytest

from extender.cache import pod_index
from extender.cache.node_table import MAX_ABSENT_NODES
from extender.model.placement_spec import MAX_LENGTH
from extender.model.selectors import Selector
from extender.scheduler.reservations.uncreated import MAX_UNCREATED_RESERVED
from tests.support import objects
from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.programs import ROOT
from tests.support.worst_case_inputs import CASES

NODES = objects.build_racks({"a/r1": 2, "b/r2": 2})


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
@pytest.mark.parametrize("case", CASES)
def test_worst_case_input_stays_within_memory_and_cpu_limits(case):
    process = subprocess.run(
        [sys.executable, "-m", "tests.support.worst_case_inputs", case], cwd=ROOT, capture_output=True
    )
    assert process.returncode == 0, process.stderr.decode()[-2000:]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"placement": {"prefer": "a" * (MAX_LENGTH + 1)}}, "prefer is longer than 16384 characters"),
        (
            {"placement": {"prefer": "a," * 1001}},
            "expected 1 to 1000 locations, such as db-1, rack=r7; got 1001",
        ),
        ({"placement": {"exclude": "n[0-10000]"}}, "expands to more than 10000 hosts"),
        ({"placement": {"exclude": "n[0-6000], m[0-6000]"}}, "the ranges expand to more than 10000 hosts"),
        ({"placement": {"prefer": "a*10001"}}, "must be 1 to 10000"),
        ({"placement": {"near": "a," * 33}}, "expected 1 to 32 selector requirements"),
        ({"placement": {"near": "a>1, a<5, b>1"}}, "at most 2 requirements with < or >"),
        ({"placement": {"group-size": "10001"}}, "from 1 to 10000"),
        ({"placement": {"prefer": "a", "widen-after": "25h"}}, "longer than 24h"),
        ({"placement": {"pack": "rack"}, "tolerations": [{"key": "k"}] * 129}, "over 128 tolerations"),
    ],
)
def test_pod_that_exceeds_a_limit_is_rejected_with_the_limit_in_the_message(options, message):
    cluster = InMemoryCluster(NODES)
    result = cluster.filter_nodes(cluster.create_pod(objects.build_pod("p", **options)))
    assert not result.node_names
    assert message in result.record.status.reason.text


def test_pod_with_too_many_preferred_terms_is_scored_by_kube_scheduler():
    cluster = InMemoryCluster(NODES)
    affinity = objects.build_preferred_pod_affinity(
        "a", namespaces=[f"team-{number}" for number in range(33)]
    )
    name = cluster.create_pod(objects.build_pod("p", affinity=affinity))
    assert len(cluster.filter_nodes(name).node_names) == len(NODES)


def test_preferred_terms_above_max_search_cost_are_scored_by_kube_scheduler(monkeypatch):
    cluster = InMemoryCluster(NODES)
    name = cluster.create_pod(objects.build_pod("p", affinity=objects.build_preferred_pod_affinity("a")))
    with monkeypatch.context() as patch:
        patch.setattr(pod_index, "MAX_SEARCH_COST", 1)
        assert len(cluster.filter_nodes(name).node_names) == len(NODES)
    assert len(cluster.filter_nodes(name).node_names) == 1


def test_scaled_up_group_reserves_at_most_the_namespace_limit():
    cluster = InMemoryCluster(objects.build_racks({"a/r1": 40}))
    cluster.cache.put_owner("j", 1)
    member = {"owner": ("Job", "j"), "placement": {"within": "cluster"}}
    cluster.schedule_pod(objects.build_pod("first", "1m", "1", **member))
    cluster.cache.put_owner("j", 2**31 - 1)
    assert cluster.schedule_pod(objects.build_pod("second", "1m", "1", **member))
    (reservation,) = cluster.cache.reservations.by_group.values()
    assert reservation.member_count == MAX_UNCREATED_RESERVED


def test_pods_on_absent_nodes_keep_the_node_table_bounded_and_count_once_the_node_exists():
    cluster = InMemoryCluster(NODES)
    for number in range(1000):
        cluster.create_pod(objects.build_pod(f"p{number}", 1, nodeName=f"absent-{number}"))
    assert cluster.cache.nodes.size < 2 * MAX_ABSENT_NODES
    cluster.put_node(objects.build_node("absent-999"))
    assert cluster.get_predicted_usage("absent-999") == 1


def test_deleted_large_pods_are_not_retained_by_any_cache():
    cluster = InMemoryCluster(NODES)

    def create_and_delete_pods(numbers):
        for number in numbers:
            names = [f"{number}-{index}" for index in range(300)]
            manifest = objects.build_pod(
                "p",
                labels=dict.fromkeys(map(str, range(300)), str(number)),
                placement={"near": f"app in ({','.join(names)})"},
                affinity=objects.build_preferred_node_affinity("key", *names) if number % 2 else None,
                initContainers=[{"resources": {"requests": {"cpu": f"{number}m"}}} for _ in range(50)],
            )
            assert cluster.schedule_pod(manifest)
            cluster.delete_pod("p")
            cluster.drain_writes()

    tracemalloc.start()
    try:
        create_and_delete_pods(range(60))
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained_bytes < 6 * 2**20


@pytest.fixture
def evaluated_requirements(monkeypatch):
    evaluated = []
    matches = Selector.matches

    def record_and_match(selector, labels):
        evaluated.extend(selector.requirements)
        return matches(selector, labels)

    monkeypatch.setattr(Selector, "matches", record_and_match)
    return evaluated


def test_cluster_wide_terms_of_another_tenant_need_few_evaluations_and_none_on_status_updates(
    evaluated_requirements,
):
    cluster = InMemoryCluster(objects.build_racks({"a/r1": 4}))
    for number in range(200):
        affinity = objects.build_preferred_pod_affinity("", namespaceSelector={})
        (term,) = affinity["podAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
        requirements = [{"key": f"k{number}-{index}", "operator": "Exists"} for index in range(30)]
        term["podAffinityTerm"]["labelSelector"] = {"matchExpressions": requirements}
        assert cluster.schedule_pod(
            objects.build_pod(f"p{number}", "1m", "1", namespace="other", affinity=affinity)
        )
    evaluated_requirements.clear()
    assert cluster.schedule_pod(objects.build_pod("ordinary"))
    assert len(evaluated_requirements) < 1500
    evaluated_requirements.clear()
    cluster.update_pod(
        "ordinary",
        containerStatuses=[{"state": {"running": {"startedAt": objects.format_timestamp(cluster.now)}}}],
    )
    assert not evaluated_requirements
