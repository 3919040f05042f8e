"""The table of reservations that `groups` and `explain` print."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from extender.cli.output import format_bytes, format_names, print_table
from extender.model.quantities import format_duration
from extender.reports.schema import ReservationSummary

_HEADER = ("RESERVED FOR", "KIND", "PODS", "RESOURCES", "NODES", "BLOCKS", "UNTIL")
_BYTE_RESOURCE_PREFIXES = ("memory", "ephemeral-storage", "hugepages-")


def print_reservations(reservations: Iterable[ReservationSummary]) -> None:
    print_table(_HEADER, map(_build_row, reservations))


def _build_row(reservation: ReservationSummary) -> Sequence[object]:
    pod_count = str(reservation.pod_count)
    if reservation.uncreated_count:
        pod_count += f" ({reservation.uncreated_count} not created)"
    operator = "<=" if reservation.blocks_equal_priority else "<"
    expiry_time = datetime.fromtimestamp(reservation.expires_at).astimezone()
    return [
        f"{reservation.namespace}/{reservation.group}",
        reservation.kind,
        pod_count,
        ",".join(_format_resource(name, amount) for name, amount in reservation.resources.items()) or "-",
        format_names(reservation.nodes),
        f"priority {operator} {reservation.priority}" if reservation.is_required else "-",
        f"{expiry_time:%X %Z} (in {format_duration(max(reservation.ttl_seconds, 0))})",
    ]


def _format_resource(name: str, amount: float) -> str:
    return f"{name}={format_bytes(amount) if name.startswith(_BYTE_RESOURCE_PREFIXES) else f'{amount:.12g}'}"
