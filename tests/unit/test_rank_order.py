"""Consecutive indexes are adjacent, segments stay whole, and accelerators are bin-packed."""

import random
from collections import Counter
from itertools import batched, groupby

import pytest

from tests.support.gangs import bind_job_pod, create_gang, create_gpu_cluster, get_rack
from tests.support.objects import build_pod


def schedule_shuffled(cluster, names, generator):
    node_names = {name: cluster.schedule_pod(name) for name in generator.sample(names, len(names))}
    return [node_names[name] for name in names]


def is_contiguous(values):
    return len(list(groupby(values))) == len(set(values))


@pytest.mark.parametrize("seed", range(20))
def test_each_rack_and_node_has_consecutive_indexes_in_any_arrival_order(seed):
    generator = random.Random(seed)
    node_counts = {f"a/r{rack}": generator.randint(1, 4) for rack in range(4)}
    cluster = create_gpu_cluster(node_counts)
    size = generator.randint(2, 2 * sum(node_counts.values()))
    names = create_gang(cluster, "train", size, {"within": "zone", "pack": "rack"}, gpus=4)
    node_names = schedule_shuffled(cluster, names, generator)
    assert is_contiguous(node_names)
    assert is_contiguous(list(map(get_rack, node_names)))


@pytest.mark.parametrize("seed", range(30))
def test_segmented_gang_starts_whole_if_and_only_if_its_segments_fit(seed):
    generator = random.Random(seed)
    node_counts = {f"a/r{rack}": generator.randint(1, 7) for rack in range(4)}
    segment_size, segment_count = generator.randint(2, 4), generator.randint(1, 5)
    cluster = create_gpu_cluster(node_counts)
    placement = {"within": "zone", "segment-size": segment_size, "segment-within": "rack"}
    names = create_gang(cluster, "train", segment_size * segment_count, placement)
    node_names = schedule_shuffled(cluster, names, generator)
    if sum(count // segment_size for count in node_counts.values()) < segment_count:
        assert not any(node_names)
    else:
        for segment in batched(node_names, segment_size, strict=True):
            assert len(set(map(get_rack, segment))) == 1


@pytest.mark.parametrize(
    ("placement", "expected_text"),
    [({"segment-size": 3}, "segment-size"), ({"segment-size": 2, "index-label": "shard"}, "shard")],
)
def test_unworkable_segments_hold_the_pods_and_name_the_cause(placement, expected_text):
    cluster = create_gpu_cluster({"a/r1": 8})
    names = create_gang(cluster, "train", 4, {"within": "zone", "segment-within": "rack", **placement})
    result = cluster.filter_nodes(names[0])
    assert not result.node_names
    assert expected_text in result.record.reasons[-1].message


def test_single_gpu_pods_fill_whole_nodes_of_one_rack():
    cluster = create_gpu_cluster({f"a/r{rack}": 8 for rack in range(4)})
    counts = Counter(cluster.schedule_pod(build_pod(f"p{index}", 1, gpus=1)) for index in range(40))
    assert list(counts.values()) == [8] * 5
    assert len(set(map(get_rack, counts))) == 1


def test_gpu_pod_takes_the_tightest_node_that_fits():
    cluster = create_gpu_cluster({"a/r1": 4})
    for index, gpus in enumerate((2, 7, 5)):
        bind_job_pod(cluster, f"running-{index}", f"a-r1-{index}", gpus)
    assert cluster.schedule_pod(build_pod("new", 1, gpus=2)) == "a-r1-2"
