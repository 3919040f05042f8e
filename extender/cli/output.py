"""Output in kubectl's style: aligned columns, with color only on a terminal."""

import sys
from collections.abc import Iterable, Mapping, Sequence

import msgspec
import typer

_MAX_LISTED_NAMES = 3


def print_json(report: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(report), indent=2).decode())


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], colors: Mapping[str, str] = frozendict()
) -> None:
    """`colors` maps a cell's text to its color."""
    lines = [list(header), *([escape_unprintable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

    def format_cell(cell: str, width: int) -> str:
        return (typer.style(cell, fg=colors[cell]) if cell in colors else cell) + " " * (width - len(cell))

    heading, *body = ("   ".join(map(format_cell, line, widths, strict=True)).rstrip() for line in lines)
    typer.echo("\n".join([typer.style(heading, bold=True), *body]))


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {escape_unprintable(note)}")


def print_warning(message: str) -> None:
    print(escape_unprintable(message), file=sys.stderr)


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that tenant-supplied text cannot inject terminal escape sequences."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def format_names(names: Sequence[str]) -> str:
    unlisted_count = len(names) - _MAX_LISTED_NAMES
    return ",".join([*names[:_MAX_LISTED_NAMES], *[f"+{unlisted_count}"] * (unlisted_count > 0)]) or "-"


def format_percent(amount: float, total: float) -> str:
    return f"{amount / total:.0%}" if total else "-"


def format_cores(cores: float) -> str:
    return f"{cores * 1000:.0f}m" if abs(cores) < 1 else f"{round(cores, 2):g}"


def format_bytes(byte_count: float) -> str:
    if abs(byte_count) < 2**30:
        return f"{byte_count / 2**20:.0f}Mi"
    return f"{round(byte_count / 2**30, 1):g}Gi"


def format_score(score: float) -> str:
    return f"{score:,.0f}" if abs(score) >= 100 else f"{score:.3f}"


def format_distance(distance: float | None) -> str:
    return "unreachable" if distance is None else f"{distance:g}"
