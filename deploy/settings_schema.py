"""The part of the chart's schema that validates `settings`, derived from the Settings model.

The model's own schema describes parsed values. This one describes the input, which is wider: a duration is
a string, `--set` passes 0.7 as a string, and null selects the default. JSON Schema can't compare the value
of a string with a bound, so `templates/_validation.tpl` does that, with the output of `build_range_tree`.
"""

import re

from extender.model.settings import Settings
from tests.support.api import JsonObject

_DIGITS = r"\d+(_\d+)*"
# A longer positive exponent can overflow, which Helm's `float64` function reports as 0.
_NUMBER_PATTERN = rf"^\s*[+-]?({_DIGITS}(\.({_DIGITS})?)?|\.{_DIGITS})([eE](-\d+|\+?\d\d?))?\s*$"
_INTEGER_PATTERN = rf"^\s*[+-]?{_DIGITS}(\.0+)?\s*$"
_DURATION_PATTERN = r"^\s*(0|((\d+\.?\d*|\.\d+)(ms|s|m|h)){1,4})\s*$"
_BOOLEAN_PATTERN = re.sub(
    "[a-z]", lambda letter: f"[{letter[0].upper()}{letter[0]}]", "^(true|false|yes|no|on|off|t|f|y|n|0|1)$"
)
_KEYWORD_BY_CONSTRAINT = frozendict(gt="exclusiveMinimum", ge="minimum", le="maximum")
_BOUND_KEYWORDS = tuple(_KEYWORD_BY_CONSTRAINT.values())
_ANNOTATION_KEYWORDS = ("title", "description", "default", "$defs")


def build_settings_schema() -> JsonObject:
    schema = _build_input_schema(_build_model_schema())
    del schema["properties"]["schedulerNames"]  # the chart sets it from schedulerName
    schema["type"] = ["object", "null"]
    levels = schema["properties"]["topology"]["properties"]["levels"]
    levels |= {"type": [*levels["type"], "string"], "pattern": "^auto$"}
    prometheus = {"type": "object", "required": ["url"], "properties": {"url": {"type": "string"}}}
    schema["properties"]["load"] |= {
        "if": {"properties": {"source": {"const": "prometheus"}}, "required": ["source"]},
        "then": {"properties": {"prometheus": prometheus}, "required": ["prometheus"]},
    }
    return schema


def build_range_tree() -> JsonObject:
    """Return the model's schema, reduced to the type, bounds and default of each number and duration."""
    return _extract_ranges(_build_model_schema())


def _build_model_schema() -> JsonObject:
    schema = Settings.model_json_schema()
    return _normalize_schema(schema, schema["$defs"])


def _normalize_schema(schema: JsonObject, definitions: JsonObject) -> JsonObject:
    """Inline references, unwrap `X | None`, and give durations the type `duration`."""
    if "anyOf" in schema:
        [variant] = [variant for variant in schema["anyOf"] if variant != {"type": "null"}]
        return _normalize_schema(variant, definitions)
    if "$ref" in schema:
        return _normalize_schema(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    result = {_KEYWORD_BY_CONSTRAINT.get(keyword, keyword): value for keyword, value in schema.items()}
    # Pydantic doesn't translate the constraints that follow a BeforeValidator. Only `Seconds` has those.
    if "le" in schema:
        result["type"] = "duration"
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            result[keyword] = _normalize_schema(schema[keyword], definitions)
    if "properties" in schema:
        result["properties"] = {
            key: _normalize_schema(child, definitions) for key, child in schema["properties"].items()
        }
    return result


def _build_input_schema(schema: JsonObject) -> JsonObject:
    result = {keyword: value for keyword, value in schema.items() if keyword not in _ANNOTATION_KEYWORDS}
    match schema["type"]:
        case "duration":  # only 0 needs no unit
            unit_rule = {"if": {"type": "integer", "not": {"const": 0}}, "then": {"type": "string"}}
            return {"type": ["string", "integer"], "pattern": _DURATION_PATTERN, **unit_rule}
        case "boolean":
            types = ["boolean", "string", "integer"]
            return {"type": types, "pattern": _BOOLEAN_PATTERN, "minimum": 0, "maximum": 1}
        case "number":
            return result | {"type": ["number", "string", "boolean"], "pattern": _NUMBER_PATTERN}
        case "integer":
            return result | {"type": ["integer", "string", "boolean"], "pattern": _INTEGER_PATTERN}
        case "string" if "enum" not in schema and re.search(schema.get("pattern", ""), "1"):
            # The extender reads a name such as 7 as text. Helm would change a fraction, such as 1.10.
            return result | {"type": ["string", "integer"], "minimum": 0}
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            result[keyword] = _build_input_schema(schema[keyword])
    if "properties" in schema:
        result["properties"] = {
            key: _build_input_schema(child) for key, child in schema["properties"].items()
        }
        for key in schema["properties"].keys() - schema.get("required", ()):
            _allow_null(result["properties"][key])
    return result


def _allow_null(schema: JsonObject) -> None:
    types = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    schema["type"] = [*types, "null"]
    if "enum" in schema:
        schema["enum"] = [*schema["enum"], None]


def _extract_ranges(schema: JsonObject) -> JsonObject:
    if schema["type"] in ("number", "integer", "duration"):
        keywords = ("type", *_BOUND_KEYWORDS, "default")
        return {keyword: schema[keyword] for keyword in keywords if keyword in schema}
    children = schema.get("properties", {}) | {"*": schema.get("items") or schema.get("additionalProperties")}
    ranges = {
        key: subtree for key, child in children.items() if child and (subtree := _extract_ranges(child))
    }
    return {"children": ranges} if ranges else {}
