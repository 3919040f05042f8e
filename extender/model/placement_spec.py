"""Parsing and validation of a pod's stowage.scheduler/ annotations."""

import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from msgspec import Struct

from extender.model.locations import LocationSelector, parse_locations
from extender.model.quantities import parse_duration
from extender.model.selectors import LABEL_KEY, Selector, parse_selector
from extender.util.errors import InputError, quote_value

ANNOTATION_PREFIX = "stowage.scheduler/"
MAX_LENGTH = 16_384  # characters in one annotation value
MAX_GROUP_SIZE = 10_000
MAX_WIDEN_AFTER = 24 * 3600

_KUEUE_TOPOLOGY_ANNOTATIONS = (
    "kueue.x-k8s.io/podset-required-topology",
    "kueue.x-k8s.io/podset-preferred-topology",
)

type _AnnotationItems = tuple[tuple[str, str], ...]  # (key without ANNOTATION_PREFIX, value) pairs


class PlacementSpec(Struct, frozen=True, cache_hash=True, weakref=True):
    prefer: tuple[LocationSelector, ...] = ()
    near: Selector | None = None
    near_namespace: str = ""
    near_level: str = ""
    pack: str = ""
    within: str = ""
    widen_after: float = 0.0
    exclude: tuple[LocationSelector, ...] = ()
    group_by: str = ""
    group_size: int = 0
    segment_size: int = 0
    segment_within: str = ""
    index_label: str = ""
    validation_error: str = ""  # if set, every other field has its default

    @property
    def has_targets(self) -> bool:
        return bool(self.prefer or self.near)

    @property
    def is_gang(self) -> bool:
        """Whether the whole group must share one domain, with no member scheduled until all members fit."""
        return bool(self.within and (self.pack or not self.has_targets))

    @property
    def is_colocated(self) -> bool:
        return bool(self.pack) or self.is_gang


# An entry lives exactly as long as a pod references it. Watch events therefore never parse the same
# annotations again, and one tenant cannot evict another's entries.
_spec_cache: WeakValueDictionary[_AnnotationItems, PlacementSpec] = WeakValueDictionary()


def parse_placement_spec(annotations: Mapping[str, str], labels: Mapping[str, str]) -> PlacementSpec | None:
    """Return None if no key has ANNOTATION_PREFIX. Invalid annotations set `validation_error`."""
    items = [
        (key.removeprefix(ANNOTATION_PREFIX), value)
        for key, value in annotations.items()
        if key.startswith(ANNOTATION_PREFIX)
    ]
    if not items:
        return None
    for key, value in items:
        if key not in _FIELD_BY_ANNOTATION:
            return PlacementSpec(validation_error=_describe_unknown_key(key))
        if len(value) > MAX_LENGTH:
            message = f"{ANNOTATION_PREFIX}{key} is longer than {MAX_LENGTH} characters; shorten it"
            return PlacementSpec(validation_error=message)
    cache_key = tuple(items)
    placement = _spec_cache.get(cache_key) or _spec_cache.setdefault(cache_key, _parse_items(cache_key))
    if placement.group_by and placement.group_by not in labels:
        return PlacementSpec(
            validation_error=f"{ANNOTATION_PREFIX}group-by: the pod has no label "
            f"{quote_value(placement.group_by)}; add that label, or set group-by to a label that the pod has"
        )
    if placement.is_colocated and any(key in annotations for key in _KUEUE_TOPOLOGY_ANNOTATIONS):
        return PlacementSpec(
            validation_error=f"{ANNOTATION_PREFIX}pack and within conflict with Kueue's topology "
            "annotations; remove either Stowage's or Kueue's"
        )
    return placement


def _describe_unknown_key(key: str) -> str:
    suggestions = get_close_matches(key[:63].lower(), _FIELD_BY_ANNOTATION, n=1)
    if suggestions:
        hint = f"did you mean {suggestions[0]}?"
    else:
        hint = f"expected one of {', '.join(_FIELD_BY_ANNOTATION)}"
    return f"unknown annotation {quote_value(ANNOTATION_PREFIX + key, 90)}; {hint}"


def _parse_items(items: _AnnotationItems) -> PlacementSpec:
    field_values = {}
    for key, value in items:
        field = _FIELD_BY_ANNOTATION[key]
        try:
            field_values[field.name] = field.parse(value.strip())
        except InputError as error:
            return PlacementSpec(validation_error=f"{ANNOTATION_PREFIX}{key}: {error}")
    placement = PlacementSpec(**field_values)
    conflict = _find_conflict(placement)
    return PlacementSpec(validation_error=ANNOTATION_PREFIX + conflict) if conflict else placement


def _find_conflict(placement: PlacementSpec) -> str:
    """Describe the first invalid combination of annotations, starting with a key; "" if there is none."""
    if (placement.near_namespace or placement.near_level) and not placement.near:
        key = "near-level" if placement.near_level else "near-namespace"
        return f"{key} requires near; add near or remove {key}"
    if placement.widen_after and not (placement.has_targets or placement.pack):
        return "widen-after requires prefer, near or pack; within never widens"
    if bool(placement.segment_size) != bool(placement.segment_within):
        given, missing = ("size", "within") if placement.segment_size else ("within", "size")
        return f"segment-{given} requires segment-{missing}; add it or remove segment-{given}"
    if (placement.segment_size or placement.index_label) and not placement.is_colocated:
        key = "segment-size" if placement.segment_size else "index-label"
        return f"{key} requires pack, or within without prefer and near; add one or remove {key}"
    if any(location.count for location in placement.exclude):
        return "exclude does not accept counts; remove the *N"
    if placement.pack and any(location.count for location in placement.prefer):
        return "pack conflicts with the counts in prefer; remove pack or the *N"
    if overlap := {*map(str, placement.prefer)} & {*map(str, placement.exclude)}:
        return f"prefer and exclude both list {quote_value(min(overlap))}; remove it from one of them"
    return ""


def _build_pattern_parser(pattern: re.Pattern[str], description: str) -> Callable[[str], str]:
    def parse_text(text: str) -> str:
        if not pattern.fullmatch(text):
            raise InputError(f"{quote_value(text)} is not {description}")
        return text

    return parse_text


def _parse_widen_after(text: str) -> float:
    if (delay := parse_duration(text)) > MAX_WIDEN_AFTER:
        raise InputError(f"{quote_value(text)} is longer than 24h; to wait indefinitely, use within")
    return delay


def _parse_group_size(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not 0 < int(text) <= MAX_GROUP_SIZE:
        raise InputError(f"{quote_value(text)} is not an integer from 1 to {MAX_GROUP_SIZE}")
    return int(text)


_parse_level = _build_pattern_parser(
    re.compile(LABEL_KEY.pattern, re.IGNORECASE | re.ASCII), "a level, such as rack or zone"
)
_parse_namespace = _build_pattern_parser(re.compile(r"[a-z0-9][-a-z0-9]{0,62}"), "the name of one namespace")
_parse_label_key = _build_pattern_parser(LABEL_KEY, "a label key, such as ray.io/cluster")


class _SpecField(NamedTuple):
    name: str  # of the PlacementSpec field
    parse: Callable[[str], Any]


# The keys are public.
_FIELD_BY_ANNOTATION = frozendict(
    {
        "prefer": _SpecField("prefer", parse_locations),
        "near": _SpecField("near", parse_selector),
        "near-namespace": _SpecField("near_namespace", _parse_namespace),
        "near-level": _SpecField("near_level", _parse_level),
        "pack": _SpecField("pack", _parse_level),
        "within": _SpecField("within", _parse_level),
        "widen-after": _SpecField("widen_after", _parse_widen_after),
        "exclude": _SpecField("exclude", parse_locations),
        "group-by": _SpecField("group_by", _parse_label_key),
        "group-size": _SpecField("group_size", _parse_group_size),
        "segment-size": _SpecField("segment_size", _parse_group_size),
        "segment-within": _SpecField("segment_within", _parse_level),
        "index-label": _SpecField("index_label", _parse_label_key),
    }
)
