"""`stowage explain`"""

from datetime import datetime
from typing import Annotated
lazy import asyncio

from typer import Argument, Option

from extender.cli.completion import complete_node, complete_pod
from extender.cli.extender_client import ReportRequest, create_port_forward_client, create_url_client
from extender.cli.options import ConnectionOptions, NamespaceOption, OutputFormat, OutputOption
from extender.cli.output import escape_unprintable, print_json, print_notes, print_table
from extender.cli.reservation_table import print_reservations
from extender.cli.score_table import build_score_cells, build_score_header, format_expected_usage
from extender.model.quantities import format_duration
from extender.reports.schema import Decision, Explanation
from extender.util.errors import InputError, StowageError, quote_value
lazy from extender.cli.diagnosis import QueryResult, diagnose_pod
lazy from extender.kube.client import Client
lazy from extender.kube.discovery import NotRunningError, find_leader
lazy from extender.kube.lease import build_lease_path
lazy from extender.kube.pod_diagnostics import fetch_pod_diagnostics


def explain_pod(
    pod: Annotated[str, Argument(help="The pod's name.", autocompletion=complete_pod)],
    *,
    node_name: Annotated[
        str | None,
        Option("--node", help="Also explain the result for this node.", autocompletion=complete_node),
    ] = None,
    namespace: NamespaceOption = None,
    options: ConnectionOptions,
    output_format: OutputOption = OutputFormat.TABLE,
) -> None:
    """Explain why a pod was scheduled on its node, or why it is pending."""
    pod_name = pod.removeprefix("pod/").removeprefix("pods/")
    if not pod_name.strip(".") or "/" in pod_name:
        raise InputError(
            f"expected a pod name, got {quote_value(pod)}; pass the name alone, and its namespace with -n"
        )
    namespace = namespace or options.get_default_namespace()
    report = asyncio.run(_fetch_explanation(options, namespace, pod_name, node_name))
    if output_format == OutputFormat.JSON:
        print_json(report)
    else:
        _print_explanation(report)


async def _fetch_explanation(
    options: ConnectionOptions, namespace: str, pod_name: str, node_name: str | None
) -> Explanation:
    """Combine the extender's decision record with the Pod and its Events. Either may be unavailable."""
    params = {"namespace": namespace, "pod": pod_name, "node": node_name}
    extender_client = create_url_client(options.url) if options.url else None
    if extender_client and not options.uses_kubeconfig:
        return await extender_client.fetch_report(ReportRequest("explain", Explanation, params))

    if lease := options.lease:
        # A malformed --lease must fail the command. Below, it would only become a note.
        build_lease_path(lease)
    async with Client(options.kubeconfig, options.context) as kube_client:
        if pod := await fetch_pod_diagnostics(kube_client, namespace, pod_name):
            params |= {"uid": pod.metadata.uid, "bound": pod.node_name or None}
        try:
            if extender_client is None:
                leader = await find_leader(kube_client, lease, pod.scheduler_name if pod else None)
                extender_client, lease = create_port_forward_client(kube_client, leader), leader.lease
            explanation = await extender_client.fetch_report(ReportRequest("explain", Explanation, params))
            query = QueryResult(explanation, lease=lease)
        except StowageError as error:
            if isinstance(error, NotRunningError):
                lease = error.lease
            query = QueryResult(error=error, lease=lease)
        if pod:
            return diagnose_pod(pod, query, node_name, kube_client.clock())
    # The pod does not exist, but the decision record of a deleted pod is retained for a time.
    if query.explanation is None:
        raise InputError(f"no pod {quote_value(pod_name)} in namespace {quote_value(namespace)}; check -n")
    return query.explanation


def _print_explanation(report: Explanation) -> None:
    print(escape_unprintable(f"{report.pod}: {report.summary}"))
    if report.hint:
        print(escape_unprintable(report.hint))
    if report.retry_at and report.retry_at > report.time:
        retry_time = datetime.fromtimestamp(report.retry_at).astimezone()
        delay = format_duration(report.retry_at - report.time)
        print(f"The next scheduling attempt is at {retry_time:%X %Z}, in {delay}.")
    if node := report.node_explanation:
        print("\n" + escape_unprintable(f"Node {node.name}: {node.reason}."))
    if report.reservation:
        print("\nReserved for the pod's group:\n")
        print_reservations([report.reservation])
    if report.blocking_reservations:
        print("\nReserved for other groups, on nodes that the pod could use:\n")
        print_reservations(report.blocking_reservations)
    if report.decision:
        _print_decision(report.decision, report.time)
    if report.events:
        print()
        print_table(["EVENT", "MESSAGE"], ([event.reason, event.message] for event in report.events))
    if report.notes:
        print()
    print_notes(report.notes)


def _print_decision(decision: Decision, now: float) -> None:
    print(f"\nStowage's last decision, {format_duration(max(now - decision.time, 0))} ago:\n")
    filter_rows: list[list[object]] = [
        [decision.node_count, "", "in the cluster"],
        *([-rejection.node_count, rejection.rule, rejection.reason] for rejection in decision.rejections),
        [decision.feasible_count, "", "feasible"],
    ]
    print_table(["NODES", "RULE", "REASON"], filter_rows)
    if decision.shortlist_size > 1:
        node_count = decision.shortlist_size
        print(f"\nStowage returned {node_count} nodes, and left the final choice to kube-scheduler.")
    if decision.domain:
        print("\n" + escape_unprintable(f"This decision assigned the pod's group to {decision.domain}."))
    if decision.expected_usage:
        summary = format_expected_usage(decision.expected_usage)
        if decision.by_requests:
            summary += " No node had a fresh usage sample, so all nodes were scored by requests."
        print(f"\n{summary}\n")
        header = build_score_header(decision.top_nodes)
        score_rows = ([node.name, *build_score_cells(node, header)] for node in decision.top_nodes)
        print_table(["NODE", *header], score_rows, {decision.chosen or "": "green"})
