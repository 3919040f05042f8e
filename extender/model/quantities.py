"""Kubernetes quantities and Go durations."""

import math
import re
from fractions import Fraction

from extender.util.errors import InputError, quote_value
from extender.util.interning import cache_by_size

Quantity = str | int | float

MIB = 2**20
GIB = 2**30

_NUMBER = r"(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})"
_QUANTITY = re.compile(rf"([+-]?{_NUMBER})(?:[eE]([+-]?\d{{1,3}})|([KMGTPE]i|[numkMGTPE]))?", re.ASCII)
_MULTIPLIERS = frozendict(
    {suffix: Fraction(1000) ** power for power, suffix in enumerate("num kMGTPE", start=-3)}
    | {f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", start=1)}
)
_FLOAT_MULTIPLIERS = frozendict({suffix: float(multiplier) for suffix, multiplier in _MULTIPLIERS.items()})
_MAX_QUANTITY = 2**63 - 1

_DURATION_PART = re.compile(rf"({_NUMBER})(ms|s|m|h)", re.ASCII)
_DURATION = re.compile(rf"(?:{_DURATION_PART.pattern}){{1,4}}|0", re.ASCII)
_SECONDS_BY_UNIT = frozendict(ms=0.001, s=1, m=60, h=3600)


def parse_quantity(quantity: Quantity) -> Fraction:
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if not match:
        raise InputError(
            f"{quote_value(quantity)} is not a quantity; expected a value such as 500m, 2 or 4Gi"
        )
    number, exponent, suffix = match.groups()
    value = Fraction(number) * (_MULTIPLIERS[suffix] if suffix else Fraction(10) ** int(exponent or 0))
    return min(value, Fraction(_MAX_QUANTITY))


@cache_by_size
def parse_amount(resource: str, quantity: Quantity) -> int:
    """Return `quantity` as kube-scheduler counts it: millicores for CPU, else whole units, rounded up."""
    try:
        value = parse_quantity(quantity)
    except InputError as error:
        raise InputError(f"{resource[:80]}: {error}") from None
    if value < 0:
        raise InputError(f"{resource[:80]}: {quote_value(quantity)} is negative; expected zero or more")
    return math.ceil(value * 1000 if resource == "cpu" else value)


def parse_usage(quantity: Quantity) -> float:
    """Return a usage value, or NaN if it is invalid. Exact fractions are too slow for the sample volume."""
    match = _QUANTITY.fullmatch(str(quantity))
    if not match:
        return math.nan
    number, _, suffix = match.groups()
    value = float(number) * _FLOAT_MULTIPLIERS[suffix] if suffix else float(match[0])
    return value if 0 <= value <= _MAX_QUANTITY else math.nan


def parse_duration(text: str) -> float:
    """Return a Go duration, such as 1h30m, in seconds."""
    if not _DURATION.fullmatch(text.strip()):
        raise InputError(f"{quote_value(text)} is not a duration; expected a value such as 30s, 5m or 1h30m")
    return sum(float(number) * _SECONDS_BY_UNIT[unit] for number, unit in _DURATION_PART.findall(text))


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    minutes, remaining_seconds = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), remaining_seconds), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count)
