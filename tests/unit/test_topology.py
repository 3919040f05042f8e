import math

import pytest

from extender.reports.topology import build_distance_report
from extender.topology.graph import Graph, Vertex
from extender.topology.slurm import parse_slurm
from extender.topology.tree import UnknownLevelError
from extender.util.errors import InputError
from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.objects import RACK, ZONE, build_node, build_pod, build_racks


def get_tree(cluster):
    return cluster.cache.nodes.topology.tree


def get_distance(cluster, source, target):
    [entry] = build_distance_report(cluster.cache.nodes.topology, source, target, None).distances
    return entry.distance


def test_graph_distances_follow_edge_direction_and_omit_unreachable_vertices():
    a, b, isolated = (Vertex("host", name) for name in "abc")
    graph = Graph()
    graph.add_edge(a, b, 1, one_way=True)
    graph.add_edge(b, a, 2, one_way=True)
    graph.add_vertex(isolated)
    assert graph.compute_distances({a: 0}) == {a: 0, b: 1}
    assert graph.compute_distances({b: 0}) == {a: 2, b: 0}


def test_distances_filtered_by_level_include_paths_through_other_levels():
    cluster = InMemoryCluster([build_node("a"), build_node("b")], slurm="SwitchName=s Nodes=a,b")
    report = build_distance_report(cluster.cache.nodes.topology, "a", None, "host")
    assert [(entry.path, entry.distance) for entry in report.distances] == [("/s/a", 0), ("/s/b", 2)]


def test_configured_links_can_be_one_way():
    links = [
        {"from": "zone=a", "to": "zone=b", "cost": 1, "oneWay": True},
        {"from": "zone=b", "to": "zone=a", "cost": 2, "oneWay": True},
    ]
    cluster = InMemoryCluster(
        [build_node("x", zone="a"), build_node("y", zone="b")], {"topology": {"links": links}}
    )
    assert (get_distance(cluster, "zone=a", "zone=b"), get_distance(cluster, "zone=b", "zone=a")) == (1, 2)


def test_expensive_link_is_not_bypassed_through_parent_domain():
    links = [
        {"from": "zone=a", "to": f"zone={zone}", "cost": cost} for zone, cost in (("b", 200), ("c", 900))
    ]
    cluster = InMemoryCluster(
        [build_node(zone * 2, zone=zone) for zone in "abc"], {"topology": {"links": links}}
    )
    assert (get_distance(cluster, "zone=a", "zone=b"), get_distance(cluster, "zone=a", "zone=c")) == (
        200,
        900,
    )


def test_paths_list_ancestors_and_level_names_are_case_insensitive():
    cluster = InMemoryCluster(
        [build_node("n42", zone="eu-1a", rack="r7", labels={"topology.kubernetes.io/region": "eu"})]
    )
    topology, node_index = cluster.cache.nodes.topology, cluster.cache.nodes.indexes["n42"]
    assert topology.get_path(node_index) == "/eu/eu-1a/r7/n42"
    assert {
        topology.get_domain_name(get_tree(cluster).get_depth(name), node_index) for name in ("RACK", RACK)
    } == {"rack /eu/eu-1a/r7"}
    with pytest.raises(InputError, match="unknown level 'pod'"):
        get_tree(cluster).get_depth("pod")


@pytest.mark.parametrize(
    ("keys", "levels"),
    [
        (["failure-domain.beta.kubernetes.io/zone"], ["zone"]),
        (
            [f"topology.k8s.aws/network-node-layer-{suffix}" for suffix in (3, 1)] + [ZONE],
            ["zone", "network-node-layer-1", "network-node-layer-3"],
        ),
        (
            [f"cloud.google.com/gce-topology-{suffix}" for suffix in ("host", "block")],
            ["gce-topology-block", "gce-topology-host"],
        ),
        (
            [f"oci.oraclecloud.com/rdma.{suffix}_id" for suffix in ("local_block", "hpc_island")],
            ["rdma.hpc_island_id", "rdma.local_block_id"],
        ),
        (
            [f"network.topology.nvidia.com/{suffix}" for suffix in ("leaf", "spine", "core")],
            ["core", "spine", "leaf"],
        ),
        ([f"fabric.topograph.run/tier-{suffix}" for suffix in (0, 1)], ["tier-1", "tier-0"]),
        (
            ["topology.rook.io/rack", "topology.rook.io/room", "nvidia.com/gpu.clique"],
            ["room", "rack", "gpu.clique"],
        ),
        (["example.com/rack"], []),
    ],
)
def test_label_families_are_found_widest_first(keys, levels):
    assert get_tree(InMemoryCluster([build_node("n", labels=dict.fromkeys(keys, "x"))])).level_names == [
        "cluster",
        *levels,
        "host",
    ]


def test_oci_placeholder_label_value_creates_no_level():
    cluster = InMemoryCluster(
        [
            build_node(name, labels={"oci.oraclecloud.com/rdma.local_block_id": "no-imds-data"})
            for name in "ab"
        ]
    )
    assert get_tree(cluster).level_names == ["cluster", "host"]


def test_label_family_with_larger_domains_is_the_wider_level():
    nodes = [
        build_node(f"n{index}", rack=f"r{index // 2}", labels={"nvidia.com/gpu.clique": f"c{index // 4}"})
        for index in range(8)
    ]
    assert get_tree(InMemoryCluster(nodes)).level_names == ["cluster", "gpu.clique", "rack", "host"]


def test_configured_level_resolves_by_name_label_key_and_last_segment():
    cluster = InMemoryCluster(
        [build_node("n", labels={"example.com/cab": "1"})],
        {"topology": {"levels": [{"name": "rack", "label": "example.com/cab"}]}},
    )
    assert {get_tree(cluster).get_depth(name) for name in ("rack", "cab", "example.com/cab")} == {1}


def test_missing_label_does_not_reduce_distance():
    cluster = InMemoryCluster(
        [
            *build_racks({"a/r1": 1, "a/r2": 1}),
            build_node("unlabelled-0", zone="a"),
            build_node("unlabelled-1", zone="a"),
        ]
    )
    assert (
        get_distance(cluster, "unlabelled-0", "unlabelled-1")
        == get_distance(cluster, "unlabelled-0", "a-r1-0")
        == get_distance(cluster, "a-r2-0", "a-r1-0")
    )


SLURM_TREE = """
# Two leaves under one spine
switchname=s0 NODES=n[0-2]   # n2 has two uplinks
SwitchName=s1 Nodes=n[2-3] LinkSpeed=100
SwitchName=top \\
    Switches=s[0-1]
"""


def test_slurm_levels_are_numbered_from_leaf_switches():
    cluster = InMemoryCluster([build_node(f"n{index}.hpc.example") for index in range(4)], slurm=SLURM_TREE)
    assert get_tree(cluster).level_names == ["cluster", "switch-2", "switch", "host"]
    assert get_distance(cluster, "n0", "n1") < get_distance(cluster, "n0", "n3")


def test_multihomed_node_is_adjacent_to_both_switches_without_transit():
    cluster = InMemoryCluster([build_node(f"n{index}") for index in range(4)], slurm=SLURM_TREE)
    assert (
        get_distance(cluster, "n2", "n0")
        == get_distance(cluster, "n2", "n3")
        == get_distance(cluster, "n3", "n2")
        == 2
    )
    assert get_distance(cluster, "n0", "n3") == 6
    placement = {"prefer": "switch=s1", "within": "switch"}
    assert [cluster.schedule_pod(build_pod(f"p{index}", 8, placement=placement)) for index in range(3)] == [
        "n2",
        "n3",
        None,
    ]


def test_disconnected_fabric_ranks_last_and_fails_within():
    cluster = InMemoryCluster(
        [build_node(name) for name in ("a0", "a1", "b0")],
        slurm="SwitchName=a Nodes=a[0-1]\nSwitchName=b Nodes=b0",
    )
    assert get_distance(cluster, "a0", "b0") is None
    assert [
        cluster.schedule_pod(build_pod(f"p{index}", 8, placement={"prefer": "a0"})) for index in range(2)
    ] == [
        "a0",
        "a1",
    ]
    assert (
        cluster.schedule_pod(build_pod("required", 8, placement={"prefer": "a0", "within": "cluster"}))
        is None
    )
    assert cluster.schedule_pod(build_pod("preferred", 8, placement={"prefer": "a0"})) == "b0"


def test_slurm_blocks_are_domains():
    slurm = "BlockName=b1 Nodes=b[1-2]\nBlockName=b2 Nodes=b3\nBlockSizes=2,4"
    cluster = InMemoryCluster([build_node(f"b{index}") for index in (1, 2, 3)], slurm=slurm)
    assert get_distance(cluster, "b1", "b2") < get_distance(cluster, "b1", "b3") < math.inf
    assert cluster.schedule_pod(build_pod("p", placement={"prefer": "block=b2"})) == "b3"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("SwitchName=a Nodes=n1\nSwitchName=a Nodes=n2", "line 2.*twice"),
        ("SwitchName=a Switches=b", "switch b is a child of 'a' but is not defined"),
        ("SwitchName=a Switches=b\nSwitchName=b Switches=a", "cycle"),
        ("SwitchName=a Hosts=n1", "line 1.*hosts"),
        ("SwitchName=leaf 1 Nodes=n1", "line 1: switch name 'leaf 1' .* no spaces"),
        ("# nothing", "no switch"),
    ],
)
def test_invalid_slurm_file_error_names_cause(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_slurm(text)


def test_unknown_level_error_summary_omits_level_names():
    with pytest.raises(UnknownLevelError) as raised:
        get_tree(InMemoryCluster(build_racks({"a/r1": 1}))).get_depth("rak")
    assert raised.value.summary == "unknown level 'rak'"
    assert str(raised.value) == "unknown level 'rak'; this cluster has cluster, zone, rack, host"


def test_vertex_distances_equal_node_distances():
    nodes = [build_node(f"n{index}") for index in range(5)]
    node_table = InMemoryCluster(nodes, slurm=SLURM_TREE + "SwitchName=isolated Nodes=n4").cache.nodes
    topology = node_table.topology
    hosts = topology.tree.host_vertices
    for source in hosts.values():
        by_node = topology.get_distances(node_table.build_mask([source.name])).by_node
        distances = topology.get_vertex_distances([source], list(hosts.values()))
        assert distances == by_node[list(hosts)].tolist()
        assert math.inf in distances
