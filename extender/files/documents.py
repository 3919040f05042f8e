"""Parsing of JSON and YAML documents, with limits on nesting, aliases and number length."""

import json
import re
from collections.abc import Hashable, Iterator
from typing import Any

import yaml

from extender.files.text import NESTING_ERROR_MESSAGE
from extender.util.errors import InputError, quote_value

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000
MAX_DIGITS = 100

_JSON_START = re.compile(r'\s*(?:\{\s*"|\[\s*\{\s*")')
_DOCUMENT_SEPARATOR = re.compile(r"\s*+(?:---\s*+)*+")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
# Common copy-and-paste errors, which PyYAML's messages do not identify.
_SYNTAX_HINTS = (
    (re.compile(r"^ *\t"), "use spaces instead of the tab"),
    (re.compile("\xa0"), "use a plain space instead of the no-break space"),
    (re.compile(r"^(?:```|//)"), "remove the code fence or // comment"),
)
_YAML_TAG_PREFIX = "tag:yaml.org,2002:"
_NUMBER_TAGS = (f"{_YAML_TAG_PREFIX}int", f"{_YAML_TAG_PREFIX}float")
# kubectl writes str and binary. For other tags, PyYAML raises arbitrary exceptions on a mismatched value.
_SUPPORTED_TAGS = (None, "!", f"{_YAML_TAG_PREFIX}str", f"{_YAML_TAG_PREFIX}binary")


def parse_single_document(text: str) -> Any:
    """Return the one document of a configuration file, or None if it has none.

    YAML's numbers and dates stay strings, for the schema to convert: the name 010 must not be read as 8.
    """
    documents = parse_documents(text, numbers_as_text=True)
    if len(documents) > 1:
        raise InputError(f"expected one document, got {len(documents)}; merge them into one")
    return documents[0] if documents else None


def parse_documents(text: str, *, numbers_as_text: bool = False) -> list[Any]:
    """Return the non-empty JSON or YAML documents in `text`."""
    loader = _TextNumberLoader if numbers_as_text else _StrictLoader
    try:
        documents = _parse_json(text) if _JSON_START.match(text) else _parse_yaml(text, loader)
        return [document for document in documents if document is not None]
    except json.JSONDecodeError as error:
        raise InputError(
            f"line {error.lineno}: invalid JSON: {error.msg}; check commas, quotes and brackets"
        ) from None
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = _get_syntax_hint(text, line_number)
        raise InputError(f"line {line_number}: invalid YAML: {error.problem}; {hint}") from None
    except RecursionError:
        raise InputError(NESTING_ERROR_MESSAGE) from None
    except UnicodeEncodeError:
        raise InputError("a string contains an unpaired surrogate (\\uD800 to \\uDFFF); remove it") from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(" ".join(str(error).split())) from None


def _get_syntax_hint(text: str, error_line_number: int) -> str:
    """Search the line of the error and the two before it, last line first."""
    lines = text.split("\n", error_line_number)[:error_line_number]
    for line_number, line in reversed(list(enumerate(lines, start=1))[-3:]):
        for pattern, hint in _SYNTAX_HINTS:
            if pattern.search(line):
                return f"{hint} on line {line_number}"
    return "check indentation and quotes"


def _parse_json(text: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(), 0
    while (separator := _DOCUMENT_SEPARATOR.match(text, position)) and separator.end() < len(text):
        document, position = decoder.raw_decode(text, separator.end())
        if _SURROGATE_ESCAPE.search(text, separator.end(), position):
            # An unpaired surrogate can be parsed but never printed or sent. This raises UnicodeEncodeError.
            json.dumps(document, ensure_ascii=False).encode()
        yield document


class _StrictLoader(yaml.CSafeLoader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if node.tag in _NUMBER_TAGS and len(node.value) > MAX_DIGITS:
            raise InputError(f"line {node.start_mark.line + 1}: the number is too long; put it in quotes")
        try:
            return super().construct_object(node, deep)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"line {node.start_mark.line + 1}: {error}; put the value in quotes") from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen_keys:
                    raise InputError(
                        f"line {key.start_mark.line + 1}: duplicate key {quote_value(key.value)}; "
                        "remove one, or put --- between objects"
                    )
                seen_keys.add(key.value)
        return super().construct_mapping(node, deep)


class _TextNumberLoader(_StrictLoader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if node.tag in (*_NUMBER_TAGS, f"{_YAML_TAG_PREFIX}timestamp"):
            return node.value
        return super().construct_object(node, deep)


def _parse_yaml(text: str, loader: type[_StrictLoader]) -> Iterator[Any]:
    _check_yaml_limits(text)
    return yaml.load_all(text, loader)


def _check_yaml_limits(text: str) -> None:
    """Check the flat event stream before loading: libyaml recurses, and aliases expand exponentially."""
    sizes_by_anchor: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []  # the anchor, and the expanded size at its start
    aliased_count = 0
    for event_count, event in enumerate(yaml.parse(text, _StrictLoader)):
        if getattr(event, "tag", None) not in _SUPPORTED_TAGS:
            assert event.start_mark
            # The tag is not quoted, because it may be an unquoted secret that starts with `!`.
            raise InputError(
                f"line {event.start_mark.line + 1}: the YAML tag is not supported; "
                "remove it, or put a value that starts with ! in quotes"
            )
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, event_count + aliased_count))
            # Over the limit until the collection ends, which rejects a recursive alias.
            sizes_by_anchor[event.anchor] = MAX_ALIASED_VALUES + 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes_by_anchor[anchor] = event_count + aliased_count - start
        elif isinstance(event, yaml.AliasEvent):
            aliased_count += sizes_by_anchor.get(event.anchor, 1)
        if len(open_collections) > MAX_DEPTH or aliased_count > MAX_ALIASED_VALUES:
            raise InputError(
                f"the document is nested deeper than {MAX_DEPTH} levels, "
                f"or its aliases expand to more than {MAX_ALIASED_VALUES} values"
            )
