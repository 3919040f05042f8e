"""`stowage nodes`"""

from typing import Annotated, Literal

from typer import Option

from extender.cli.extender_client import ReportRequest
from extender.cli.options import OutputFormat, ReportOptions
from extender.cli.output import (
    format_bytes,
    format_cores,
    format_percent,
    print_json,
    print_table,
    print_warning,
)
from extender.cli.report_source import load_report
from extender.model.quantities import format_duration
from extender.reports.schema import NodesReport, NodeState, NodeSummary
lazy from extender.reports.nodes import build_nodes_report
lazy from extender.scheduler.scheduler import Scheduler

_STATE_COLORS = frozendict(
    ok="green", overloaded="red", down="red", stale="yellow", unread="yellow", cordoned="yellow"
)
_UTILIZATION_COLUMNS = ("REQ", "READ", "CORR", "PRED")


def list_nodes(
    *,
    locations: Annotated[
        str | None,
        Option("--in", metavar="LOCATIONS", help="List only nodes in these locations, such as rack=r7."),
    ] = None,
    selector: Annotated[
        str | None, Option("--selector", "-l", help="List only nodes that match this label selector.")
    ] = None,
    state: Annotated[NodeState | None, Option(help="List only nodes in this state.")] = None,
    sort_by: Annotated[
        Literal["path", "name", "cpu", "memory"],
        Option(help="The sort key. cpu and memory sort by descending predicted utilization."),
    ] = "path",
    options: ReportOptions,
) -> None:
    """List each node's capacity, requests, measured usage, correction and predicted usage."""

    async def build_report(scheduler: Scheduler, now: float) -> NodesReport:
        return await build_nodes_report(scheduler.cache, now, locations, selector, state)

    params = {"places": locations, "selector": selector, "state": state}
    report = load_report(options, ReportRequest("nodes", NodesReport, params), build_report)
    if sort_by in ("cpu", "memory"):
        report.nodes.sort(
            key=lambda node: -getattr(node.predicted, sort_by) / (getattr(node.capacity, sort_by) or 1)
        )
    elif sort_by == "path":
        report.nodes.sort(key=lambda node: node.path)
    if options.output_format == OutputFormat.JSON:
        print_json(report)
        return
    if report.nodes:
        _print_nodes(report.nodes)
    else:
        print_warning("No nodes found.")
    for note in report.notes:
        print_warning(f"Note: {note}")


def _print_nodes(nodes: list[NodeSummary]) -> None:
    has_swap = any(node.capacity.swap for node in nodes)
    header = [
        "NAME",
        "PATH",
        "STATE",
        "PODS",
        "CPU",
        *(f"CPU-{column}" for column in _UTILIZATION_COLUMNS),
        "MEMORY",
        *(f"MEM-{column}" for column in _UTILIZATION_COLUMNS),
        *(["SWAP", "SWAP-READ"] if has_swap else ()),
        "AGE",
    ]
    rows = (
        [
            node.name,
            node.path.rpartition("/")[0] or "/",
            node.state,
            node.pod_count,
            format_cores(node.capacity.cpu),
            *_format_utilization(node, "cpu"),
            format_bytes(node.capacity.memory),
            *_format_utilization(node, "memory"),
            *([format_bytes(node.capacity.swap), _format_utilization(node, "swap")[1]] if has_swap else ()),
            "-" if node.sample_age is None else format_duration(max(round(node.sample_age), 0)),
        ]
        for node in nodes
    )
    print_table(header, rows, _STATE_COLORS)


def _format_utilization(node: NodeSummary, resource: str) -> list[str]:
    """Return one cell for each of `_UTILIZATION_COLUMNS`, as a percentage of the node's capacity."""
    capacity = getattr(node.capacity, resource)
    requested, measured, correction, predicted = (
        format_percent(getattr(usage, resource), capacity) if usage else "-"
        for usage in (node.requested, node.measured, node.correction, node.predicted)
    )
    if correction in ("0%", "-0%"):
        correction = "0%"
    elif not correction.startswith("-"):
        correction = f"+{correction}"
    return [requested, measured, correction, predicted]
