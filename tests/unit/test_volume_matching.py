"""The matching of members to the nodes that can access their volumes."""

import itertools
import random

import numpy as np
import pytest

from extender.scheduler.gang.volume_matching import MemberClass, MemberMatching


@pytest.mark.parametrize("seed", range(60))
def test_matching_agrees_with_exhaustive_search(seed):
    rng = random.Random(seed)
    domains = np.array([0, 0, 0, 0, 1, 1, 1])
    fit_counts = np.array([rng.randint(0, 2) for _ in domains])
    classes = []
    for index in range(rng.randint(1, 7)):
        node_indexes = np.array(sorted(rng.sample(range(len(domains)), rng.randint(1, 4))))
        limits = np.array([rng.randint(1, 2) for _ in node_indexes])
        classes.append(MemberClass(node_indexes, limits, 2 if index == 0 else 1))
    members = [item for item in classes for _ in range(item.member_count)]

    def count_unmatched(domain):
        choices = [[None, *item.node_indexes[domains[item.node_indexes] == domain]] for item in members]
        first = classes[0]
        first_limits = dict(zip(first.node_indexes, first.limits, strict=True))
        return min(
            nodes.count(None)
            for nodes in itertools.product(*choices)
            if all(nodes.count(node) <= fit_counts[node] for node in set(nodes) - {None})
            and (nodes[0] is None or nodes[0] != nodes[1] or first_limits[nodes[0]] == 2)
        )

    unmatched_counts = MemberMatching(classes, len(domains)).count_unmatched(
        domains, fit_counts, len(members)
    )
    assert unmatched_counts.tolist() == [count_unmatched(0), count_unmatched(1)]


def test_node_is_spare_unless_the_members_need_its_last_slot():
    zonal_members = MemberClass(np.array([0, 1]), np.array([2, 2]), 2)
    matching, domains = MemberMatching([zonal_members], 3), np.zeros(3, np.int64)
    assert matching.find_spare_nodes(domains, np.array([1, 1, 1])).tolist() == [False, False, True]
    assert matching.find_spare_nodes(domains, np.array([2, 1, 0])).tolist() == [True, True, False]
