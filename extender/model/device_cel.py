"""Device selectors: Kubernetes' dialect of CEL, evaluated by the `common-expression-language` library.

The library can't interrupt an evaluation, so an expression's cost is estimated from its tokens beforehand.
"""

import math
import re
from collections import Counter
from itertools import pairwise
from typing import Any

from extender.model.device_cel_functions import FUNCTIONS, build_quantity, build_semver
from extender.model.devices import Device, Field, FieldValue, Version
from extender.util.errors import InputError

_MAX_LENGTH = 10 * 1024  # Kubernetes' limit
# A unit of cost is one token's evaluation, about half a microsecond.
_EVALUATION_COST = 100
_CALLBACK_COST = 30
_REGEX_COST_PER_CHARACTER = 20
_REGEX_CLASS_COST = 1000  # of \w or \pL, which the library expands to all of Unicode
_MAX_FIELDS_PER_DEVICE = 32
_MAX_ATTRIBUTE_LENGTH = 64

_TOKEN = re.compile(
    r"""//[^\n]*|[bB]?(?:[rR](?:"{3}.*?"{3}|'{3}.*?'{3}|"[^"]*"|'[^']*')"""
    r"""|"{3}(?:\\.|[^\\])*?"{3}|'{3}(?:\\.|[^\\])*?'{3}|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
    r"|[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?\w*|\w+|&&|\|\||[<>=!]=|\S",
    re.DOTALL,
)
_PLAIN_STRING = re.compile(r"""["'][-\w./]*["']""")
_COMPREHENSIONS = frozenset({"all", "exists", "exists_one", "existsOne", "map", "filter"})
_SECTIONS = ("attributes", "capacity")
# Indexing a section by an unknown domain gives an empty map, while `in` doesn't find that domain.
_PADDED_SUFFIX = "WithEmptyDomains"


class SelectorError(Exception):
    """The expression is invalid, unsupported or too expensive, or it fails for a device."""


class DeviceExpression:
    def __init__(self, text: str) -> None:
        if len(text) > _MAX_LENGTH:
            raise SelectorError
        tokens = [token for token in _TOKEN.findall(text) if not token.startswith("//")]
        self.cost = _estimate_cost(tokens)  # of one evaluation
        self._tokens = tokens
        self._words = frozenset(token.strip("\"'") for token in tokens)
        self._domains = [index.strip("\"'") for bracket, index in pairwise(tokens) if bracket == "["]
        self._has_computed_index = _has_computed_index(tokens)
        self._program: Any = None
        self._context: Any = None

    def can_read(self, field: Field) -> bool:
        """Return whether the result may depend on the field's value."""
        return self._has_computed_index or field.name in self._words

    def matches(self, device: Device) -> bool:
        try:
            if self._program is None:
                self._compile()
            self._context.add_variable("device", self._build_variable(device))
            result = self._program.execute(self._context)
        except Exception as error:  # the library raises many built-in types
            raise SelectorError from error
        if not isinstance(result, bool):
            raise SelectorError
        return result

    def _compile(self) -> None:
        import cel  # 20 MB, which a cluster without DRA never needs

        self._program = cel.compile(" ".join(_rewrite_tokens(self._tokens)))
        self._context = cel.Context(
            functions={name: FUNCTIONS[name] for name in self._program.functions() if name in FUNCTIONS}
        )

    def _build_variable(self, device: Device) -> dict[str, Any]:
        schema = device.schema
        variable: dict[str, Any] = {section: {} for section in _SECTIONS}
        for field, value in zip(schema.fields, device.values, strict=True):
            fields = variable[field.section].setdefault(field.domain, {})
            fields[field.name] = _convert_value(field, value) if self.can_read(field) else ""
        for section in _SECTIONS:
            variable[section + _PADDED_SUFFIX] = {domain: {} for domain in self._domains} | variable[section]
        return variable | {
            "driver": schema.driver,
            "allowMultipleAllocations": schema.allows_multiple_allocations,
        }


def _convert_value(field: Field, value: FieldValue) -> object:
    if isinstance(value, Version):
        return build_semver(value.text)
    try:
        return build_quantity(str(value)) if field.section == "capacity" else value
    except InputError as error:
        raise SelectorError from error


def _is_operand_end(token: str) -> bool:
    return token in (")", "]", "}") or (token.isidentifier() and token != "in")


def _has_computed_index(tokens: list[str]) -> bool:
    return any(
        bracket == "["
        and _is_operand_end(previous)
        and not (closing == "]" and (index.isdigit() or _PLAIN_STRING.fullmatch(index)))
        for previous, bracket, index, closing in zip(tokens, tokens[1:], tokens[2:], tokens[3:], strict=False)
    )


def _rewrite_tokens(tokens: list[str]) -> list[str]:
    """Replace the syntax that the library lacks.

    cel.bind(x, value, body)  ->  [value].map(x, body)[0]
    m.?key.orValue(default)   ->  m.getFieldOrValue("key", default)
    m.?key.hasValue()         ->  m.hasField("key")
    """
    output: list[str] = []
    # For each open bracket: the replacements of its next comma and of its closing bracket.
    brackets: list[dict[str, str]] = [{}]
    index = 0
    while index < len(tokens):
        token, length = tokens[index], 1
        match tokens[index : index + 6]:
            case ["cel", ".", "bind", "(", variable, ","]:
                token, length = "[", 6
                brackets.append({",": f"].map({variable},", ")": ")[0]"})
            case [".", "?", key, ".", "orValue" | "hasValue" as method, "("]:
                token = f'.getFieldOrValue("{key}",' if method == "orValue" else f'.hasField("{key}"'
                length = 6
                brackets.append({})
            case [".", "attributes" | "capacity" as section, "[", *_]:
                token, length = f".{section}{_PADDED_SUFFIX}", 2
            case ["(" | "[" | "{", *_]:
                brackets.append({})
            case [",", *_]:
                token = brackets[-1].pop(",", ",")
            case [")" | "]" | "}", *_]:
                token = brackets.pop().get(token, token)
        output.append(token)
        index += length
    return output


def _estimate_cost(tokens: list[str]) -> int:
    """Return an upper bound that treats every comprehension as nested in the previous one."""
    counts = Counter(tokens)
    cost = sum(_CALLBACK_COST if token in FUNCTIONS else 1 + len(token) // 32 for token in tokens)
    longest_list = max(_MAX_FIELDS_PER_DEVICE, counts[","] + 1)
    if "split" in counts:
        longest_list = max(longest_list, _MAX_ATTRIBUTE_LENGTH, *map(len, tokens))
    can_grow = "+" in counts or any(
        token in ("[", "{") and not _is_operand_end(previous) for previous, token in pairwise(["", *tokens])
    )
    factor = 1
    for index, (name, bracket) in enumerate(pairwise(tokens)):
        if bracket != "(":
            continue
        if name == "matches":
            cost += _estimate_regex_cost(tokens[index - 1 : index + 4])
        elif name == "bind" or name in _COMPREHENSIONS:
            # Each use of a variable can copy its value into a larger one.
            growth = max(counts["".join(tokens[index + 2 : index + 3])] - 1, 1) if can_grow else 1
            factor *= growth if name == "bind" else growth * longest_list * (counts["+"] + 1)
    return _EVALUATION_COST + cost * factor


def _estimate_regex_cost(call: list[str]) -> int:
    match call:
        case [".", "matches", "(", pattern, ")"] if pattern[-1] in "\"'":
            # An escape sequence could hide a repetition count.
            if not re.search(r"(?<!\\)(?:\\\\)*\\[xXuU0-7]|\(\?\w*x", pattern):
                counts = re.findall(r"([0-9]+)[\s,]*\}", pattern)
                class_count = len(re.findall(r"\\[pPwWdDbB]", pattern))
                size = len(pattern) * _REGEX_COST_PER_CHARACTER + class_count * _REGEX_CLASS_COST
                return size * math.prod(max(int(count.lstrip("0")[:9] or 1), 1) for count in counts)
    raise SelectorError
