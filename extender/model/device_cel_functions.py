"""The functions that Kubernetes adds to CEL for device selectors.

The CEL library has no custom types. So a quantity or a semantic version is a map with one key and a
canonical value, which also makes `==` correct. A function raises an exception for an invalid argument.
"""

import math
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

from extender.model.quantities import parse_quantity
from extender.util.errors import InputError

type _Value = dict[str, str]

_NUMBER = r"(0|[1-9][0-9]{0,18})"
_SEMVER = re.compile(rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-([-0-9A-Za-z.]+))?)(?:\+[-0-9A-Za-z.]+)?")
_LOOSE_SEMVER = re.compile(r"v?([0-9]{1,19})(?:\.([0-9]{1,19}))?(?:\.([0-9]{1,19})(.*))?")


def build_quantity(text: str) -> _Value:
    return {"quantity": str(parse_quantity(text))}


def build_semver(text: str, normalize: bool = False) -> _Value:
    if normalize and (parts := _LOOSE_SEMVER.fullmatch(text)):
        text = ".".join(str(int(part or 0)) for part in parts.groups()[:3]) + (parts[4] or "")
    return {"semver": _match_semver(text)[1]}


def _match_semver(text: str) -> re.Match[str]:
    if match := _SEMVER.fullmatch(text):
        return match
    raise InputError("expected a semantic version, such as 1.2.3")


def _get_number(value: _Value | int) -> Fraction:
    # Matched first, because Fraction would expand an exponent such as 1e999999999 in a forged map.
    text = str(value) if isinstance(value, int) else value["quantity"]
    if not re.fullmatch(r"-?[0-9]+(/[0-9]+)?", text):
        raise InputError("expected a quantity")
    return Fraction(text)


def _get_precedence(value: _Value) -> tuple[Any, ...]:
    _, major, minor, patch, prerelease = _match_semver(value["semver"]).groups()
    identifiers = [
        (0, int(part), "") if part.isdigit() else (1, 0, part) for part in (prerelease or "").split(".")
    ]
    return int(major), int(minor), int(patch), prerelease is None, identifiers


def _compare(left: _Value, right: _Value) -> int:
    get_key: Callable[[_Value], Any] = _get_precedence if "semver" in left else _get_number
    left_key, right_key = get_key(left), get_key(right)
    return int(left_key > right_key) - int(left_key < right_key)


def _convert_to_integer(value: _Value) -> int:
    if (number := _get_number(value)).denominator != 1:
        raise InputError("the quantity is not an integer")
    return math.trunc(number)


def _is_valid(build: Callable[..., _Value], *arguments: Any) -> bool:
    try:
        build(*arguments)
    except InputError:
        return False
    return True


FUNCTIONS: Mapping[str, Callable[..., Any]] = frozendict(
    quantity=build_quantity,
    isQuantity=lambda text: _is_valid(build_quantity, text),
    semver=build_semver,
    isSemver=lambda *arguments: _is_valid(build_semver, *arguments),
    compareTo=_compare,
    isGreaterThan=lambda left, right: _compare(left, right) > 0,
    isLessThan=lambda left, right: _compare(left, right) < 0,
    add=lambda left, right: {"quantity": str(_get_number(left) + _get_number(right))},
    sub=lambda left, right: {"quantity": str(_get_number(left) - _get_number(right))},
    sign=lambda value: _compare(value, {"quantity": "0"}),
    isInteger=lambda value: _get_number(value).denominator == 1,
    asInteger=_convert_to_integer,
    asApproximateFloat=lambda value: float(_get_number(value)),
    major=lambda value: _get_precedence(value)[0],
    minor=lambda value: _get_precedence(value)[1],
    patch=lambda value: _get_precedence(value)[2],
    lowerAscii=lambda text: text.encode().lower().decode(),
    upperAscii=lambda text: text.encode().upper().decode(),
    trim=str.strip,
    split=lambda text, separator: text.split(separator) if separator else list(text),
    indexOf=lambda text, part: text.find(part),
    substring=lambda text, start, end=None: text[start:end],
    # The library doesn't parse optional field selection, which is rewritten to these two.
    getFieldOrValue=lambda fields, name, default: fields.get(name, default),
    hasField=lambda fields, name: name in fields,
)
