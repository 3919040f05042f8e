"""Discovery and nesting of vendors' topology labels."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.objects import RACK, build_node, build_pod

CLIQUE = "nvidia.com/gpu.clique"
FABRIC, SUPERPOD, LEAFGROUP = (
    f"backend.coreweave.cloud/{name}" for name in ("fabric", "superpod", "leafgroup")
)
COREWEAVE_RACK = "node.coreweave.cloud/rack"
NVLINK_DOMAIN = "ds.coreweave.com/nvlink.domain"
ULTRASERVER = "topology.k8s.aws/ultraserver-id"
AWS_LAYER = "topology.k8s.aws/network-node-layer-"
NEBIUS = "topology.nebius.com/"
TOPOGRAPH_TIER = "fabric.topograph.run/tier-"
ACCELERATOR = "accelerator.topograph.run/"


def build_cluster(values_by_key):
    """Each value has one character per node: that node's label value, or `.` if it has no such label."""
    columns = zip(*values_by_key.values(), strict=True)
    return InMemoryCluster(
        build_node(f"n{index}", labels={k: v for k, v in zip(values_by_key, column, strict=True) if v != "."})
        for index, column in enumerate(columns)
    )


def get_level_names(cluster):
    return cluster.cache.nodes.topology.tree.level_names[1:-1]


def get_domains(cluster, level):
    """Return one letter per node, equal for the nodes of one domain."""
    nodes = cluster.cache.nodes
    domain_ids = nodes.topology.get_domains(nodes.topology.tree.get_depth(level))[list(nodes.by_index)]
    letters = {}
    return "".join(letters.setdefault(domain_id, chr(ord("a") + len(letters))) for domain_id in domain_ids)


@pytest.mark.parametrize(
    "values_by_key",
    [
        pytest.param(
            dict.fromkeys([FABRIC, SUPERPOD, LEAFGROUP, COREWEAVE_RACK, NVLINK_DOMAIN, CLIQUE], "a"),
            id="CoreWeave",
        ),
        pytest.param(
            {f"ib.coreweave.cloud/{name}": "a" for name in ("fabric", "superpod", "leafgroup")},
            id="CoreWeave InfiniBand",
        ),
        pytest.param(
            {NEBIUS + name: "a" for name in ("gpu-cluster-id", "tier-2", "tier-1", "tier-0")} | {CLIQUE: "a"},
            id="Nebius",
        ),
        pytest.param(
            {AWS_LAYER + "2": "aaaaaa", AWS_LAYER + "3": "aabbcd", ULTRASERVER: "aabb..", CLIQUE: "aabb.."},
            id="UltraServers beside other instances",
        ),
        pytest.param(
            {
                TOPOGRAPH_TIER + "1": "aaaaaaaa",
                ACCELERATOR + "domain": "aaaabbbb",
                ACCELERATOR + "sub-domain": "aabbccdd",
                TOPOGRAPH_TIER + "0": "abcdefgh",
            },
            id="NVLink domain over several leaf switches",
        ),
        pytest.param(
            {FABRIC: "aaaaaaaa", LEAFGROUP: "aaaabbbb", RACK: "aabbccdd", NVLINK_DOMAIN: "abcdefgh"},
            id="one family inside another",
        ),
        pytest.param({RACK: "aaaabcde", CLIQUE: "aabb...."}, id="small racks without NVLink"),
        pytest.param({COREWEAVE_RACK: "aaaabbcc", CLIQUE: "aaaa...."}, id="CoreWeave racks without NVLink"),
    ],
)
def test_levels_are_nested_in_the_order_listed_and_keep_their_domains(values_by_key):
    cluster = build_cluster(dict(reversed(values_by_key.items())))
    assert get_level_names(cluster) == [key.rpartition("/")[2] for key in values_by_key]
    for key, values in values_by_key.items():
        assert get_domains(cluster, key) == get_domains(build_cluster({key: values}), key)
    assert cluster.cache.nodes.topology.tree.warnings == []


def test_coreweave_backend_and_infiniband_keys_are_one_level():
    cluster = build_cluster({FABRIC: "aa.b", "ib.coreweave.cloud/fabric": ".aa."})
    assert get_level_names(cluster) == ["fabric"]
    assert get_domains(cluster, "ib.coreweave.cloud/fabric") == "aaab"


@pytest.mark.parametrize(
    ("primary_key", "secondary_key"), [(RACK, COREWEAVE_RACK), (TOPOGRAPH_TIER + "1", NEBIUS + "tier-1")]
)
def test_colliding_name_belongs_to_the_primary_level_even_with_fewer_nodes(primary_key, secondary_key):
    cluster = build_cluster({primary_key: "x..", secondary_key: "yxz"})
    for level, expected_node in ((primary_key.rpartition("/")[2], "n0"), (secondary_key, "n1")):
        pod = build_pod(f"on-{expected_node}", placement={"prefer": f"{level}=x"})
        assert cluster.schedule_pod(pod) == expected_node


def test_node_without_a_fabric_label_stays_in_its_rack():
    cluster = build_cluster({LEAFGROUP: "a.aabbbb", RACK: "aabbccdd"})
    assert (get_domains(cluster, "leafgroup"), get_domains(cluster, "rack")) == ("aaaabbbb", "aabbccdd")


def test_level_that_would_split_a_rack_is_nested_inside_it_with_a_warning():
    cluster = build_cluster({FABRIC: "aaaaaa", LEAFGROUP: "aaabbb", RACK: "aabbcc"})
    assert get_level_names(cluster) == ["fabric", "rack", "leafgroup"]
    [warning] = cluster.cache.nodes.topology.tree.warnings
    assert f"{LEAFGROUP} is nested inside {RACK}" in warning


def generate_labels(keys, alphabet):
    return st.dictionaries(st.sampled_from(keys), st.text(alphabet, min_size=6, max_size=6), min_size=1)


@given(
    generate_labels([AWS_LAYER + "1", AWS_LAYER + "2", RACK, CLIQUE], "abc."),
    generate_labels([FABRIC, LEAFGROUP, COREWEAVE_RACK, NEBIUS + "tier-1", ULTRASERVER], "ab."),
)
def test_secondary_labels_never_change_the_domains_of_labelled_nodes(primary_labels, secondary_labels):
    before, after = build_cluster(primary_labels), build_cluster(primary_labels | secondary_labels)
    for level in before.cache.nodes.topology.tree.levels:
        is_labelled = [index in level.values for index in before.cache.nodes.by_index]
        pairs = zip(get_domains(before, level.name), get_domains(after, level.name), strict=True)
        pairs = {pair for pair, labelled in zip(pairs, is_labelled, strict=True) if labelled}
        assert len(pairs) == len({pair[0] for pair in pairs}) == len({pair[1] for pair in pairs})
