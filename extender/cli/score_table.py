"""The score columns that `stowage rank` and `stowage explain` share."""

from collections.abc import Sequence

from extender.cli.output import format_bytes, format_cores, format_distance, format_percent, format_score
from extender.reports.schema import ResourceUsage, ScoredNode

_TERM_HEADINGS = frozendict(
    cpu="CPU", memory="MEMORY", swap="SWAP", cpuSpeed="SPEED", cpuType="TYPE", images="IMAGES"
)


def build_score_header(scores: Sequence[ScoredNode]) -> list[str]:
    terms = [
        heading for term, heading in _TERM_HEADINGS.items() if term != "images" or _has_image_term(scores)
    ]
    header = ["PRIORITY", *terms, "CPU READ>PREDICTED", "MEM READ>PREDICTED"]
    return [*header, "TIER", "DISTANCE"] if any(score.tier is not None for score in scores) else header


def build_score_cells(score: ScoredNode, header: Sequence[str]) -> list[object]:
    """Return one cell for each column of `header`, which is a result of `build_score_header`."""
    cells: list[object] = [
        format_score(score.priority),
        *(format_score(score.terms[term]) for term in _TERM_HEADINGS if term in score.terms),
        _format_utilization(score, "cpu"),
        _format_utilization(score, "memory"),
        score.tier,
        format_distance(score.distance),
    ]
    return cells[: len(header)]


def format_expected_usage(usage: ResourceUsage) -> str:
    return f"Expected usage: {format_cores(usage.cpu)} CPU, {format_bytes(usage.memory)} memory."


def _has_image_term(scores: Sequence[ScoredNode]) -> bool:
    return any("images" in score.terms for score in scores)


def _format_utilization(score: ScoredNode, resource: str) -> str:
    capacity = getattr(score.capacity, resource)
    measured = format_percent(getattr(score.measured, resource), capacity) if score.measured else "?"
    return f"{measured} > {format_percent(getattr(score.predicted, resource), capacity)}"
