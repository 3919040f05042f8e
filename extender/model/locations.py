"""Location selectors: a host name, a host range or `level=value`."""

import math
import re
from itertools import product

from msgspec import Struct

from extender.model.selectors import split_outside_brackets
from extender.util.errors import InputError, quote_value

MAX_LOCATIONS = 1000
MAX_HOSTS = 10_000
MAX_COUNT = 10_000

_MAX_NAME_LENGTH = 253
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_INTERVAL = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_NAME = re.compile(r"[A-Za-z0-9_.:-]+")
_LOCATION = re.compile(r"(?:([A-Za-z0-9_./-]++)\s*+=\s*+)?([^*=]++)(?:\*\s*+([0-9]{1,9}))?")


class LocationSelector(Struct, frozen=True, gc=False):
    name: str  # may contain ranges
    level: str = "host"
    count: int = 0  # the number of group members to schedule at this location; 0 means any number

    def __str__(self) -> str:
        return self.name if self.level == "host" else f"{self.level}={self.name}"


def parse_locations(text: str) -> tuple[LocationSelector, ...]:
    items = split_outside_brackets(text, "[]")
    if not 0 < len(items) <= MAX_LOCATIONS:
        raise InputError(f"expected 1 to {MAX_LOCATIONS} locations, such as db-1, rack=r7; got {len(items)}")
    locations = tuple(map(parse_location, items))
    if sum(count_range(location.name) for location in locations) > MAX_HOSTS:
        raise InputError(f"the ranges expand to more than {MAX_HOSTS} hosts; use level=value instead")
    return locations


def parse_location(text: str) -> LocationSelector:
    match = _LOCATION.fullmatch(text.strip())
    if not match:
        raise InputError(
            f"{quote_value(text)} is not a location; "
            "expected a value such as db-1, db-1*2, gpu[01-04] or rack=r7"
        )
    level, name, count = match.groups()
    if count and not 0 < int(count) <= MAX_COUNT:
        raise InputError(f"the count in {quote_value(text)} must be 1 to {MAX_COUNT}")
    count_range(name.strip())
    return LocationSelector(name.strip(), (level or "host").lower(), int(count or 0))


def count_range(pattern: str) -> int:
    """Validate `pattern` and return the number of names in it, without expanding it."""
    sample_name = _BRACKETS.sub("0", pattern)
    if not _NAME.fullmatch(sample_name) or len(sample_name) > _MAX_NAME_LENGTH:
        raise InputError(
            f"{quote_value(pattern)} is not a name or a range; expected a value such as db-1 or gpu[01-04], "
            "with commas between locations"
        )
    name_count = math.prod(
        sum(len(_parse_interval(interval, pattern)[0]) for interval in intervals.split(","))
        for intervals in _BRACKETS.findall(pattern)
    )
    if name_count > MAX_HOSTS:
        raise InputError(
            f"{quote_value(pattern)} expands to more than {MAX_HOSTS} hosts; use a smaller range"
        )
    return name_count


def _parse_interval(interval: str, pattern: str) -> tuple[range, int]:
    """Return the numbers and their zero-padded width which, as in Slurm, is that of the lower bound."""
    match = _INTERVAL.fullmatch(interval.strip())
    if match and (numbers := range(int(match[1]), int(match[2] or match[1]) + 1)):
        return numbers, len(match[1])
    raise InputError(
        f"{quote_value(pattern)} has an invalid range; expected a range such as [1-4], [01-12] or [1,3,5-8]"
    )


def expand_range(pattern: str) -> list[str]:
    """Return the distinct names in `pattern`, in the order written."""
    if "[" not in pattern:
        return [pattern]
    count_range(pattern)
    choices = [
        _expand_intervals(part, pattern) if index % 2 else [part]
        for index, part in enumerate(_BRACKETS.split(pattern))
    ]
    return list(dict.fromkeys(map("".join, product(*choices))))


def _expand_intervals(intervals: str, pattern: str) -> list[str]:
    parsed = (_parse_interval(interval, pattern) for interval in intervals.split(","))
    return [str(number).zfill(width) for numbers, width in parsed for number in numbers]
