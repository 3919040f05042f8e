import pytest

from extender.model.quantities import MIB
from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.objects import build_node, build_pod

MAUI_PRIORITY = {
    "units": "absolute",
    "weights": {"cpuSpeed": 1000, "cpu": 2000, "memory": 20, "swap": 10},
    "cpuTypes": {"ii": 10, "iii": 100},
}


def build_hardware_labels(cpu_type=None, speed_mhz=None):
    labels = {"stowage.scheduler/cpu-type": cpu_type, "stowage.scheduler/cpu-speed-mhz": speed_mhz}
    return {key: value for key, value in labels.items() if value}


@pytest.mark.parametrize(
    ("labels", "cpu_count", "memory_mib", "swap_mib", "priority"),
    [
        (build_hardware_labels(), 2, 512, 1024, 24_480),
        (build_hardware_labels("iii", "550"), 2, 512, 1024, 574_580),
        (build_hardware_labels("iii", "0550"), 2, 512, 1024, 574_580),
        (build_hardware_labels("iii", "1000"), 2, 512, 1024, 1_024_580),
        (build_hardware_labels(None, "2400"), 64, 262144, 262144, 10_392_320),
    ],
)
def test_priority_matches_maui_reference_values(labels, cpu_count, memory_mib, swap_mib, priority):
    cluster = InMemoryCluster(
        [build_node("n", cpu_count, f"{memory_mib}Mi", swap=swap_mib * MIB, labels=labels)],
        {"priority": MAUI_PRIORITY},
    )
    cluster.record_node_usage("n", 0, 0, 0)
    result = cluster.filter_nodes(cluster.create_pod(build_pod("p")))
    assert result.record.best.terms.sum() == priority


def test_cpu_speed_and_type_are_read_from_well_known_labels():
    fast = build_node("fast", labels={"karpenter.k8s.aws/instance-cpu-sustained-clock-speed-mhz": "3500"})
    model_labels = {
        f"feature.node.kubernetes.io/cpu-model.{key}": value
        for key, value in (("vendor_id", "AMD"), ("family", "25"))
    }
    nodes = [
        build_node("a"),
        fast,
        build_node("typed", labels=model_labels),
        build_node("sized", labels={"node.kubernetes.io/instance-type": "c7i.2xlarge"}),
    ]
    settings = (
        {},
        {"weights": {"cpuSpeed": 0.1}},
        {"cpuTypes": {"AMD-25": 0.1}},
        {"cpuTypes": {"c7i.2xlarge": 0.1}},
    )
    assert [
        InMemoryCluster(nodes, {"priority": priority}).schedule_pod(build_pod("p")) for priority in settings
    ] == [
        "a",
        "fast",
        "typed",
        "sized",
    ]


def test_swap_capacity_alone_does_not_raise_priority():
    cluster = InMemoryCluster([build_node("with-swap", swap=2**36), build_node("without-swap")])
    cluster.record_node_usage("with-swap", 1.1, swap=0)
    cluster.record_node_usage("without-swap", 1)
    assert cluster.schedule_pod(build_pod("p")) == "without-swap"


def test_requests_are_ignored_on_nodes_with_usage_samples():
    cluster = InMemoryCluster([build_node("requested"), build_node("empty")])
    cluster.create_pod(build_pod("old", 7, nodeName="requested"))
    cluster.advance_time(1000)
    cluster.record_node_usage("requested", 1)
    cluster.record_node_usage("empty", 1.1)
    assert cluster.schedule_pod(build_pod("p")) == "requested"
