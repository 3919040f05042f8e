"""Merges families of topology levels into one hierarchy.

A family is a list of levels whose order is known, such as one vendor's labels. The order between families is
inferred from the nodes, widest first: of two levels, the one with fewer domains on the nodes that have both
is the wider.

A domain is identified by its whole path, so a level splits every narrower domain that it crosses. A secondary
level never splits a domain of a primary level: it is nested inside any that it crosses, and a node that lacks
it takes the value of the other nodes of its primary domain.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations


@dataclass(frozen=True)
class Level:
    name: str
    keys: tuple[str, ...]  # node label keys; empty for a Slurm level
    values: Mapping[int, str]  # domain name by node index, for the nodes that have one
    tie_order: int = 0  # of two levels with the same domains, the lower goes outside
    is_secondary: bool = False


@dataclass(frozen=True, eq=False)
class _Partition:
    """A level's domains as its own family defines them."""

    level: Level
    domain_ids: Mapping[int, int]  # by node index
    mean_size: float


def nest_families(
    top_levels: Sequence[Level], families: Sequence[Sequence[Level]]
) -> tuple[list[Level], list[str]]:
    """Return the levels below `top_levels`, and a warning for each that is inside a smaller level."""
    families = [family for family in families if family]
    primary_levels, _ = _merge_families(top_levels, [f for f in families if not f[0].is_secondary])
    return _merge_families(top_levels, [primary_levels, *(f for f in families if f[0].is_secondary)])


def _merge_families(
    top_levels: Sequence[Level], families: Sequence[Sequence[Level]]
) -> tuple[list[Level], list[str]]:
    if sum(map(bool, families)) < 2:
        return [*family for family in families], []
    queues = [_build_partitions(top_levels, family) for family in families]
    # Nodes that have the same domains are interchangeable, so comparisons visit one node of each such set.
    partitions = [*queue for queue in queues]
    node_indexes = {*partition.domain_ids for partition in partitions}
    samples = {tuple([p.domain_ids.get(index) for p in partitions]): index for index in node_indexes}.values()

    @cache
    def count_domains(first: _Partition, second: _Partition) -> tuple[int, int, int]:
        """On the nodes that have both levels, count the domains of each, and their intersections."""
        first_ids, second_ids = first.domain_ids, second.domain_ids
        pairs = {(first_ids[i], second_ids[i]) for i in samples if i in first_ids and i in second_ids}
        return len({pair[0] for pair in pairs}), len({pair[1] for pair in pairs}), len(pairs)

    def splits_primary(outer: _Partition, inner: _Partition) -> bool:
        _, inner_count, intersection_count = count_domains(outer, inner)
        return outer.level.is_secondary and not inner.level.is_secondary and intersection_count > inner_count

    def is_wider(first: _Partition, second: _Partition) -> bool:
        first_count, second_count, intersection_count = count_domains(first, second)
        first_key = first_count, -len(first.domain_ids), first.level.tie_order
        second_key = second_count, -len(second.domain_ids), second.level.tie_order
        return intersection_count > 0 and first_key < second_key and not splits_primary(first, second)

    def get_sort_key(queue: list[_Partition]) -> tuple[float, ...]:
        head, others = queue[0], [*other for other in queues if other is not queue]
        return (
            any(splits_primary(head, other) for other in others),
            any(is_wider(other, head) for other in others),
            # The remaining keys order levels that have no node in common.
            not head.level.is_secondary,
            -head.mean_size,
            head.level.tie_order,
        )

    ordered = []
    while queues := [queue for queue in queues if queue]:
        ordered.append(min(queues, key=get_sort_key).pop(0))
    warnings = {
        inner: f"The level {_get_full_name(inner.level)} is nested inside {_get_full_name(outer.level)}, "
        "although it is larger, because their domains cross. To choose the order, set topology.levels."
        for outer, inner in combinations(ordered, 2)
        if splits_primary(inner, outer) and count_domains(inner, outer)[0] < count_domains(inner, outer)[1]
    }
    levels = [_fill_missing_values(outer.level, ordered[index + 1 :]) for index, outer in enumerate(ordered)]
    return levels, list(warnings.values())


def _build_partitions(top_levels: Sequence[Level], family: Sequence[Level]) -> list[_Partition]:
    partitions = []
    for index, level in enumerate(family):
        path_values = [ancestor.values for ancestor in (*top_levels, *family[: index + 1])]
        ids_by_path: dict[tuple[str | None, ...], int] = {}
        domain_ids = {
            node_index: ids_by_path.setdefault(
                tuple([values.get(node_index) for values in path_values]), len(ids_by_path)
            )
            for node_index in level.values
        }
        partitions.append(_Partition(level, domain_ids, len(domain_ids) / max(len(ids_by_path), 1)))
    return partitions


def _fill_missing_values(level: Level, narrower: Sequence[_Partition]) -> Level:
    """Give all the nodes of each narrower primary domain the same value of a secondary `level`."""
    if not level.is_secondary:
        return level
    values = dict(level.values)
    for domain_ids in (partition.domain_ids for partition in narrower if not partition.level.is_secondary):
        by_domain = {domain: values[index] for index, domain in domain_ids.items() if index in values}
        values |= {index: by_domain[domain] for index, domain in domain_ids.items() if domain in by_domain}
    return replace(level, values=values)


def _get_full_name(level: Level) -> str:
    return level.keys[0] if level.keys else level.name
