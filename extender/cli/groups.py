"""`stowage groups`"""

from typing import Annotated

from typer import Option

from extender.cli.extender_client import ReportRequest
from extender.cli.options import NamespaceOption, OutputFormat, ReportOptions
from extender.cli.output import format_names, print_json, print_table, print_warning
from extender.cli.report_source import load_report
from extender.cli.reservation_table import print_reservations
from extender.model.quantities import format_duration
from extender.reports.schema import GroupsReport, GroupSummary, NamespaceTotal
lazy from extender.reports.groups import build_groups_report
lazy from extender.scheduler.scheduler import Scheduler

_GROUP_HEADER = ("NAME", "SIZE", "PLACED", "WAITING", "FAILED", "SPANS", "HOLD", "AVOIDS", "WAITS FOR")
_TOTAL_HEADER = ("NAMESPACE", "GROUPS", "PLACED", "WAITING", "FAILED", "HELD FOR")


def list_groups(
    *,
    namespace: NamespaceOption = None,
    all_namespaces: Annotated[
        bool, Option("--all-namespaces", "-A", help="List groups in all namespaces, with namespace totals.")
    ] = False,
    search: Annotated[str, Option(metavar="TEXT", help="List only groups whose name contains this.")] = "",
    options: ReportOptions,
) -> None:
    """List groups of annotated pods, with their pod counts, domains, reservations and avoided nodes."""
    namespace = None if all_namespaces else namespace or options.get_default_namespace()

    async def build_report(scheduler: Scheduler, now: float) -> GroupsReport:
        return await build_groups_report(scheduler, now, namespace, search)

    request = ReportRequest("groups", GroupsReport, {"namespace": namespace, "search": search})
    report = load_report(options, request, build_report)
    if options.output_format == OutputFormat.JSON:
        print_json(report)
    elif not report.groups:
        print_warning(
            f"No groups found in namespace {namespace}. Try -A." if namespace else "No groups found."
        )
    else:
        _print_groups(report, all_namespaces)
    if report.omitted_count:
        print_warning(f"Note: {report.omitted_count} more groups are omitted. Filter with -n or --search.")


def _print_groups(report: GroupsReport, all_namespaces: bool) -> None:
    if all_namespaces:
        rows = ([group.namespace, *_build_group_row(group)] for group in report.groups)
        print_table(["NAMESPACE", *_GROUP_HEADER], rows)
        print()
        print_table(_TOTAL_HEADER, map(_build_total_row, report.namespaces))
    else:
        print_table(_GROUP_HEADER, map(_build_group_row, report.groups))
    # An older extender omits `group` and the other fields of that table.
    reservations = [group.reservation for group in report.groups if group.reservation]
    if reservations and reservations[0].group:
        print()
        print_reservations(reservations)


def _build_group_row(group: GroupSummary) -> list[object]:
    reservation = group.reservation
    return [
        group.name,
        "?" if group.size is None else group.size,
        group.placed_count,
        group.waiting_count,
        group.failed_count,
        ",".join(f"{level}={count}" for level, count in group.domain_counts.items() if count) or "-",
        f"{reservation.pod_count} pod(s) for {format_duration(reservation.ttl_seconds)}"
        if reservation
        else "-",
        format_names(group.avoided_nodes),
        group.unschedulable_reason or "-",
    ]


def _build_total_row(total: NamespaceTotal) -> list[object]:
    return [
        total.namespace,
        total.group_count,
        total.placed_count,
        total.waiting_count,
        total.failed_count,
        total.reserved_count,
    ]
