"""Label selectors, from Kubernetes objects or from kubectl's selector syntax."""

import re
from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct

from extender.model.api_types import Expression
from extender.util.errors import InputError, quote_value

MAX_REQUIREMENTS = 32
MAX_COMPARISONS = 2

_KEY = r"(?:[a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9][-A-Za-z0-9_.]{0,62}"
_VALUE = r"(?:[A-Za-z0-9][-A-Za-z0-9_.]{0,62})?"
LABEL_KEY = re.compile(_KEY)
LABEL_VALUE = re.compile(_VALUE)
_EXISTENCE = re.compile(rf"(!?)\s*({_KEY})")
_COMPARISON = re.compile(rf"({_KEY})\s*(==|=|!=|>|<)\s*({_VALUE})")
_MEMBERSHIP = re.compile(rf"({_KEY})\s+(in|notin)\s*\(([^()]*)\)")
_OPERATOR_BY_TOKEN = frozendict(
    {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}
)
_COMPARISON_OPERATORS = ("Gt", "Lt")
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")


class Requirement(Struct, frozen=True, gc=False):
    key: str
    operator: str
    values: frozenset[str] = frozenset()

    @property
    def is_comparison(self) -> bool:
        return self.operator in _COMPARISON_OPERATORS

    def accepts(self, value: str | None) -> bool:
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        bound = min(self.values) if len(self.values) == 1 else ""
        if not (value and _INTEGER.fullmatch(value) and _INTEGER.fullmatch(bound)):
            return False
        return int(value) > int(bound) if self.operator == "Gt" else int(value) < int(bound)

    def classify(self, values: Collection[str | None]) -> tuple[bool, set[str | None]]:
        """Return the result of `accepts` for an unlisted value, and the `values` with the opposite result.

        None stands for a missing label. Only Gt and Lt iterate over `values`; the other operators make
        one membership test for each of their own values, and one for None.
        """
        if self.is_comparison:
            return False, set(filter(self.accepts, values))
        default = self.operator in ("NotIn", "Exists")
        listed_values = (None, *self.values)
        return default, {
            value for value in listed_values if value in values and self.accepts(value) != default
        }


class Selector(Struct, frozen=True, gc=False, cache_hash=True):
    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.accepts(labels.get(requirement.key)) for requirement in self.requirements)

    @property
    def size(self) -> int:
        """The memory and matching cost: a requirement counts once per value, and at least once."""
        return sum(len(requirement.values) or 1 for requirement in self.requirements) or 1

    def get_required_label(self) -> tuple[str, str] | None:
        """Return a (key, value) label that every matching object has, for use as an index key."""
        for requirement in self.requirements:
            if requirement.operator == "In" and len(requirement.values) == 1:
                return requirement.key, min(requirement.values)
        return None


MATCH_NOTHING = Selector((Requirement("", "In"),))


def build_selector(labels: Mapping[str, str], expressions: Iterable[Expression] = ()) -> Selector:
    return Selector(
        (
            *(Requirement(key, "In", frozenset([value])) for key, value in sorted(labels.items())),
            *(
                Requirement(expression.key, expression.operator, frozenset(expression.values or ()))
                for expression in expressions
            ),
        )
    )


def parse_selector(text: str) -> Selector:
    parts = split_outside_brackets(text, "()")
    if not 0 < len(parts) <= MAX_REQUIREMENTS:
        raise InputError(
            f"expected 1 to {MAX_REQUIREMENTS} selector requirements, such as app=redis; got {len(parts)}"
        )
    requirements = tuple(map(_parse_requirement, parts))
    if sum(requirement.is_comparison for requirement in requirements) > MAX_COMPARISONS:
        raise InputError(
            f"a selector may have at most {MAX_COMPARISONS} requirements with < or >; "
            "match a label value instead"
        )
    return Selector(requirements)


def _parse_requirement(text: str) -> Requirement:
    if match := _EXISTENCE.fullmatch(text):
        return Requirement(match[2], "DoesNotExist" if match[1] else "Exists")
    if match := _COMPARISON.fullmatch(text) or _MEMBERSHIP.fullmatch(text):
        operator = _OPERATOR_BY_TOKEN[match[2]]
        values = frozenset(value.strip() for value in match[3].split(","))
        value_pattern = _INTEGER if operator in _COMPARISON_OPERATORS else LABEL_VALUE
        if all(map(value_pattern.fullmatch, values)):
            return Requirement(match[1], operator, values)
    raise InputError(
        f"{quote_value(text)} is not a label selector; expected a value such as app=redis or tier in (a, b)"
    )


def split_outside_brackets(text: str, brackets: str) -> list[str]:
    """Split `text` at commas and newlines that are outside the pair `brackets`, dropping empty items."""
    opening, closing = map(re.escape, brackets)
    items = re.findall(rf"(?:{opening}[^{opening}{closing}]*{closing}|[^,\n])++", text)
    return [item for item in map(str.strip, items) if item]
