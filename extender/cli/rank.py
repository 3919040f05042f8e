"""`stowage rank`"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from msgspec.structs import asdict
from typer import Argument

from extender.cli.extender_client import ReportRequest
from extender.cli.options import NamespaceOption, OutputFormat, ReportOptions
from extender.cli.output import escape_unprintable, print_json, print_notes, print_table, print_warning
from extender.cli.report_source import load_reports
from extender.cli.score_table import build_score_cells, build_score_header, format_expected_usage
from extender.reports.schema import ManifestRankReport, RankedNode, RankReport, TemplateRankReport
lazy from extender.files.manifest import read_manifest
lazy from extender.reports.rank import build_rank_report
lazy from extender.scheduler.scheduler import Scheduler

_VERDICT_COLORS = frozendict({"chosen": "green", "passed over": "yellow", "rejected": "red"})
_UNSCHEDULABLE = "(unschedulable)"


def rank_nodes(
    pod_file: Annotated[
        Path, Argument(help="Pods, or workloads with pod templates. `-` reads standard input.")
    ],
    *,
    namespace: NamespaceOption = None,
    options: ReportOptions,
) -> None:
    """Rank the nodes for each Pod and pod template in a file, without scheduling any."""
    pods, warnings = read_manifest(pod_file, namespace, options.get_default_namespace())
    for warning in warnings:
        print_warning(f"Warning: {warning}.")

    async def build_reports(scheduler: Scheduler, now: float) -> list[RankReport]:
        return [await build_rank_report(scheduler, pod.pod, pod.owner_size, now) for pod in pods]

    requests = [ReportRequest("rank", RankReport, {"size": pod.owner_size}, pod.pod) for pod in pods]
    reports = load_reports(options, requests, build_reports)
    is_json = options.output_format == OutputFormat.JSON
    for pod, report in zip(pods, reports, strict=True):
        report.notes += pod.notes
    if len(reports) == 1:
        (print_json if is_json else _print_ranking)(reports[0])
        return
    template_reports = [
        TemplateRankReport(
            namespace=pod.pod.metadata.namespace,
            kind=pod.kind,
            name=pod.name,
            template=pod.template_name,
            **asdict(report),
        )
        for pod, report in zip(pods, reports, strict=True)
    ]
    if is_json:
        print_json(ManifestRankReport(template_reports))
    else:
        _print_rankings(template_reports)


def _print_rankings(reports: Sequence[TemplateRankReport]) -> None:
    """Print a summary with the notes that all reports share, then each report under a heading."""
    rows = (
        [
            report.namespace,
            f"{report.kind}/{report.name}",
            report.template or "-",
            report.chosen or _UNSCHEDULABLE,
        ]
        for report in reports
    )
    print_table(["NAMESPACE", "WORKLOAD", "TEMPLATE", "NODE"], rows, {_UNSCHEDULABLE: "red"})
    shared_notes = [note for note in reports[0].notes if all(note in report.notes for report in reports)]
    print()
    print_notes(["Each template is ranked against the current cluster, without the others' load."])
    print_notes(shared_notes)
    for report in reports:
        suffix = f", template {report.template}" if report.template else ""
        print("\n" + escape_unprintable(f"== {report.kind}/{report.name}{suffix} =="))
        _print_ranking(report, shared_notes)


def _print_ranking(report: RankReport, omitted_notes: Sequence[str] = ()) -> None:
    if report.chosen:
        print(escape_unprintable(f"{report.pod} would be scheduled on {report.chosen}."))
    else:
        print(escape_unprintable(f"{report.pod} would be unschedulable. {report.unschedulable_reason}"))
    print(f"{format_expected_usage(report.expected_usage)}\n")
    _print_nodes(report.nodes)
    if notes := [note for note in report.notes if note not in omitted_notes]:
        print()
        print_notes(notes)


def _print_nodes(nodes: Sequence[RankedNode]) -> None:
    header = build_score_header([node.score for node in nodes if node.score])
    rows = (
        [
            node.name,
            node.verdict,
            *(build_score_cells(node.score, header) if node.score else ["-"] * len(header)),
            node.reason,
        ]
        for node in nodes
    )
    print_table(["NODE", "VERDICT", *header, "REASON"], rows, _VERDICT_COLORS)
