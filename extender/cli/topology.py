"""`stowage topology`"""

from collections.abc import Iterator
from typing import Annotated

from typer import Option

from extender.cli.extender_client import ReportRequest
from extender.cli.options import OutputFormat, ReportOptions
from extender.cli.output import escape_unprintable, format_distance, print_json, print_notes, print_table
from extender.cli.report_source import load_report
from extender.reports.schema import DistanceReport, Domain, TopologyReport
from extender.util.errors import InputError
lazy from extender.reports.topology import build_distance_report, build_topology_report
lazy from extender.scheduler.scheduler import Scheduler


def show_topology(
    *,
    source: Annotated[
        str | None, Option("--from", metavar="LOCATION", help="Print distances from this location.")
    ] = None,
    target: Annotated[
        str | None, Option("--to", metavar="LOCATION", help="Print the distance to this location.")
    ] = None,
    level: Annotated[
        str | None, Option(help="Print distances to every domain of this level. Default: that of --from.")
    ] = None,
    options: ReportOptions,
) -> None:
    """Show the topology tree, or distances in it."""
    if ((target or level) and not source) or (target and level):
        raise InputError("for distances, pass --from with either --to or --level")

    async def build_report(scheduler: Scheduler, _now: float) -> TopologyReport | DistanceReport:
        topology = scheduler.cache.nodes.topology
        if source:
            return build_distance_report(topology, source, target, level)
        return build_topology_report(topology.tree)

    request: ReportRequest[TopologyReport | DistanceReport] = (
        ReportRequest("distances", DistanceReport, {"source": source, "target": target, "level": level})
        if source
        else ReportRequest("topology", TopologyReport)
    )
    report = load_report(options, request, build_report)
    if options.output_format == OutputFormat.JSON:
        print_json(report)
    elif isinstance(report, DistanceReport):
        rows = ((domain.level, domain.path, format_distance(domain.distance)) for domain in report.distances)
        print_table(["LEVEL", "PATH", "DISTANCE"], rows)
    else:
        print(f"Levels: {', '.join([*(level_info.name for level_info in report.levels), 'host'])}\n")
        print("\n".join(map(escape_unprintable, _format_subtree(report.root, "", ""))))
        print_notes(report.notes)


def _format_subtree(domain: Domain, prefix: str, indent: str) -> Iterator[str]:
    """Yield the line of `domain` after `prefix`, then the lines of its descendants after `indent`."""
    node_count = _count_nodes(domain)
    label = f"{domain.level}={domain.name}" if domain.name else domain.level
    yield f"{prefix}{label} ({node_count} node{'s' * (node_count != 1)})"
    children: list[Domain | str] = [*domain.children, *domain.nodes]
    for child in children:
        connector, child_indent = ("└── ", "    ") if child is children[-1] else ("├── ", "│   ")
        if isinstance(child, Domain):
            yield from _format_subtree(child, indent + connector, indent + child_indent)
        else:
            yield indent + connector + child


def _count_nodes(domain: Domain) -> int:
    return len(domain.nodes) + sum(map(_count_nodes, domain.children))
