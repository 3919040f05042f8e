"""Adds the msgspec structs' JSON schemas to /openapi.json. FastAPI generates schemas only for pydantic."""

from typing import Any

import msgspec
from fastapi import FastAPI

from extender.model import api_types
from extender.reports import schema

_REFERENCE_PREFIX = "#/components/schemas/"
# Schema names are public. These classes are published under a name other than their Python name.
_PUBLISHED_NAMES = frozendict(
    {
        api_types.ApiObject.__name__: "Wire",
        api_types.VolumeClaimSource.__name__: "Claim",
        schema.DecisionSummary.__name__: "DecisionLine",
        schema.FilterRejection.__name__: "Removal",
        schema.GroupSummary.__name__: "GroupLine",
        schema.NodeExplanation.__name__: "NodeAnswer",
        schema.NodeSummary.__name__: "NodeLine",
        schema.ReservationSummary.__name__: "HeldRoom",
        schema.ResourceUsage.__name__: "Use",
        schema.Utilization.__name__: "Shares",
    }
)


class Problem(msgspec.Struct):
    """The body of an error response."""

    detail: str


class SchemaRegistry:
    """Collects the structs that the routes refer to, and overrides `app.openapi` to include their schemas."""

    def __init__(self, app: FastAPI) -> None:
        self._struct_types: list[type] = [Problem]
        self._build_base_document = app.openapi
        app.openapi = self._build_document  # type: ignore[method-assign]

    def describe_content(self, struct_type: type) -> dict[str, Any]:
        self._struct_types.append(struct_type)
        return {"content": {"application/json": {"schema": {"$ref": _build_reference(struct_type.__name__)}}}}

    def describe_responses(self, report_type: type) -> dict[int | str, dict[str, Any]]:
        error_content = self.describe_content(Problem)
        return {
            200: self.describe_content(report_type),
            "4XX": {"description": "Invalid input, or pod not found", **error_content},
            503: {"description": "The cluster cache has not synced", **error_content},
        }

    def _build_document(self) -> dict[str, Any]:
        _, components = msgspec.json.schema_components(
            dict.fromkeys(self._struct_types), ref_template="{name}"
        )
        schemas = {}
        for class_name, component in components.items():
            name = _PUBLISHED_NAMES.get(class_name, class_name)
            schemas[name] = _resolve_references(component) | {"title": name}
        return self._build_base_document() | {"components": {"schemas": schemas}}


def _build_reference(class_name: str) -> str:
    return _REFERENCE_PREFIX + _PUBLISHED_NAMES.get(class_name, class_name)


def _resolve_references(value: Any) -> Any:
    """Return a copy of the JSON `value` with the class name in each `$ref` replaced by its reference."""
    if isinstance(value, list):
        return [_resolve_references(item) for item in value]
    if isinstance(value, dict):
        return {
            key: _build_reference(item) if key == "$ref" else _resolve_references(item)
            for key, item in value.items()
        }
    return value
