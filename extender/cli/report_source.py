"""Selects the source of a report: a running extender, a snapshot, or the API server."""

from collections.abc import Awaitable, Callable, Sequence
lazy import asyncio

from extender.cli.extender_client import (
    ExtenderUnavailableError,
    ReportRequest,
    create_port_forward_client,
    create_url_client,
)
from extender.cli.options import ReportOptions
from extender.cli.output import print_warning
lazy from extender.controller.live_cluster import LiveCluster
lazy from extender.files.settings_file import create_cache
lazy from extender.files.snapshot import load_snapshot
lazy from extender.kube.client import Client
lazy from extender.kube.discovery import ExtenderUnreachableError, NotInstalledError, find_leader
lazy from extender.scheduler.scheduler import Scheduler

type ReportBuilder[Report] = Callable[[Scheduler, float], Awaitable[Report]]


def load_report[Report](
    options: ReportOptions, request: ReportRequest[Report], build_report: ReportBuilder[Report]
) -> Report:
    """Return the extender's response to `request`, or without an extender `build_report(scheduler, now)`."""

    async def build_reports(scheduler: Scheduler, now: float) -> list[Report]:
        return [await build_report(scheduler, now)]

    return load_reports(options, [request], build_reports)[0]


def load_reports[Report](
    options: ReportOptions,
    requests: Sequence[ReportRequest[Report]],
    build_reports: ReportBuilder[list[Report]],
) -> list[Report]:
    """Like `load_report`, with one connection or one read of the cluster for all of `requests`."""
    if options.url:
        return asyncio.run(create_url_client(options.url).fetch_reports(requests))
    if options.snapshots:
        return asyncio.run(_load_from_snapshot(options, build_reports))
    return asyncio.run(_load_from_cluster(options, requests, build_reports))


async def _load_from_snapshot[Report](options: ReportOptions, build_report: ReportBuilder[Report]) -> Report:
    cache = create_cache(options.settings_path)
    snapshot_time = load_snapshot(cache, options.get_snapshot_paths())
    return await build_report(Scheduler(cache), snapshot_time)


async def _load_from_cluster[Report](
    options: ReportOptions,
    requests: Sequence[ReportRequest[Report]],
    build_reports: ReportBuilder[list[Report]],
) -> list[Report]:
    async with Client(options.kubeconfig, options.context) as kube_client:
        try:
            if not options.settings_path:
                leader = await find_leader(kube_client, options.lease)
                return await create_port_forward_client(kube_client, leader).fetch_reports(requests)
        except NotInstalledError:
            pass
        except (ExtenderUnreachableError, ExtenderUnavailableError) as error:
            if options.lease:
                raise
            print_warning(
                f"Warning: {error}. Reading the cluster directly, with default settings and no history."
            )
        scheduler = Scheduler(create_cache(options.settings_path))
        await LiveCluster(kube_client, scheduler, None, observe=True).sync_once()
        return await build_reports(scheduler, kube_client.clock())
