"""The groups report: each group's member counts, domains, reservation and avoided nodes."""

import asyncio
from itertools import chain, islice

import numpy as np

from extender.cache.cluster_cache import ClusterCache
from extender.cache.failures import FAILURE_TTL
from extender.cache.groups import Group
from extender.cache.pod_info import NO_NODE
from extender.cache.reservation_table import ReservationKind
from extender.cache.view import ClusterView
from extender.kube.batches import iterate_batches
from extender.model.owner import GroupKey
from extender.model.pod import Pod
from extender.reports.reservations import WAIT_REASONS, summarize_reservation
from extender.reports.schema import GroupsReport, GroupSummary, NamespaceTotal
from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.failed_nodes import find_avoided_nodes
from extender.scheduler.scheduler import Scheduler

DEFAULT_LIMIT = 5000
_TOTALS_BATCH_SIZE = 1000
_SUMMARY_BATCH_SIZE = 20


async def build_groups_report(
    scheduler: Scheduler, now: float, namespace: str | None, search: str = "", limit: int = DEFAULT_LIMIT
) -> GroupsReport:
    """Single-pod groups (a pod with no owner and no `group-by`) are not listed."""
    cache, search = scheduler.cache, search.lower()
    scheduler.expire(now)
    totals: dict[str, NamespaceTotal] = {}
    pending_keys: list[GroupKey] = []  # groups with waiting pods or a reservation
    placed_keys: list[GroupKey] = []
    async for keys in iterate_batches(list(cache.groups.by_key), _TOTALS_BATCH_SIZE):
        for key in keys:
            if key.is_single_pod or namespace not in (None, key.namespace):
                continue
            group = cache.groups.by_key.get(key)
            if group is None or (search and search not in f"{key.namespace}/{key}".lower()):
                continue
            if (total := totals.get(key.namespace)) is None:
                total = totals[key.namespace] = NamespaceTotal(key.namespace)
            reservation, waiting_count = cache.reservations.by_group.get(key), _count_waiting(group)
            total.group_count += 1
            total.placed_count += group.placed.total
            total.waiting_count += waiting_count
            total.failed_count += _count_recent_failures(cache, key, now)
            total.reserved_count += reservation.member_count if reservation else 0
            (pending_keys if reservation or waiting_count else placed_keys).append(key)

    topology = cache.nodes.topology
    host_vertices = topology.tree.host_vertices
    domains_by_level: dict[str, list[int]] = {}
    for depth, level in enumerate(topology.tree.levels, start=1):
        await asyncio.sleep(0)
        domains_by_level[level.name] = topology.get_domains(depth).tolist()

    def summarize_group(key: GroupKey, group: Group) -> GroupSummary:
        node_indexes = [node_index for node_index in group.placed.by_node if node_index in host_vertices]
        first_pod = next(iter(group.members.values())).pod
        domain_counts = {
            level_name: len({domains[node_index] for node_index in node_indexes})
            for level_name, domains in domains_by_level.items()
        }
        return GroupSummary(
            namespace=key.namespace,
            name=str(key),
            size=cache.owners.get_group_size(first_pod),
            placed_count=group.placed.total,
            waiting_count=_count_waiting(group),
            failed_count=_count_recent_failures(cache, key, now),
            nodes=sorted([host_vertices[node_index].name for node_index in node_indexes]),
            domain_counts=domain_counts | {"host": len(node_indexes)},
            reservation=summarize_reservation(cache, key, now),
            avoided_nodes=_list_avoided_nodes(cache, first_pod, now),
            unschedulable_reason=_find_unschedulable_reason(scheduler, key, group),
        )

    summaries: list[GroupSummary] = []
    # `placed_keys` is reversed so that `limit` drops the oldest groups.
    listed_keys = islice(chain(pending_keys, reversed(placed_keys)), limit)
    async for keys in iterate_batches(listed_keys, _SUMMARY_BATCH_SIZE):
        summaries += [summarize_group(key, group) for key in keys if (group := cache.groups.by_key.get(key))]
    summaries.sort(
        key=lambda summary: (
            not (summary.waiting_count or summary.reservation),
            summary.namespace,
            summary.name,
        )
    )
    omitted_count = max(len(pending_keys) + len(placed_keys) - limit, 0)
    return GroupsReport(summaries, omitted_count, [totals[name] for name in sorted(totals)])


def _count_waiting(group: Group) -> int:
    return len(group.members) - group.placed.total


def _count_recent_failures(cache: ClusterCache, key: GroupKey, now: float) -> int:
    failures = cache.failures.by_key.get(key)
    return sum(failure.time + FAILURE_TTL > now for failure in failures) if failures else 0


def _list_avoided_nodes(cache: ClusterCache, pod: Pod, now: float) -> list[str]:
    if not cache.failures.get_failed_nodes(pod, now):
        return []
    avoided_mask = find_avoided_nodes(CycleState(ClusterView(cache, now), pod, cache.nodes.present))
    return sorted(map(cache.nodes.get_name, np.flatnonzero(avoided_mask).tolist()))


def _find_unschedulable_reason(scheduler: Scheduler, key: GroupKey, group: Group) -> str | None:
    """Return the reason of the first member in the unschedulable queue, else that of the reservation."""
    reservation = scheduler.cache.reservations.by_group.get(key)
    if reservation and reservation.kind is ReservationKind.PREEMPTING:
        # The members' rejections precede the preemption.
        return WAIT_REASONS[reservation.kind]
    if _count_waiting(group) > 0:
        for uid, info in group.members.items():
            if info.node_index == NO_NODE and (queued := scheduler.queue.by_uid.get(uid)):
                return queued.status.reason.text
    return WAIT_REASONS.get(reservation.kind) if reservation else None
