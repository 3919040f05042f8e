"""Finds the devices that a selection matches."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from extender.cache.devices.table import DeviceTable
from extender.model.api_types import Taint, Toleration
from extender.model.device_cel import DeviceExpression, SelectorError
from extender.model.devices import IMPLICIT_RESOURCE_PREFIX, Device, DeviceClass, Field, parse_field
from extender.model.quantities import parse_quantity
from extender.model.resource_claims import Selection
from extender.util.arrays import Ints, Mask, pad_array
from extender.util.errors import InputError

MISSING_CLASS = "a DeviceClass that it requests doesn't exist"
INVALID_SELECTOR = "a device selector fails for some device, or uses CEL that Stowage can't evaluate"
EXPENSIVE_SELECTOR = "its device selectors are too expensive to evaluate for every device"

MAX_COST = 100_000  # in the units of DeviceExpression.cost
_ROWS_PER_COST_UNIT = 16  # of grouping the rows by their values
_MAX_CACHED_MATCHES = 256
_MAX_CACHED_EXPRESSIONS = 128
_HASH_MULTIPLIER = 1_000_003


class Match(NamedTuple):
    selected: Mask  # the rows that pass the selectors; after an error, a superset of them
    usable: Mask  # of those, the exclusive devices whose taints are tolerated
    error: str
    cost: int
    table_version: int


class DeviceMatcher:
    """Evaluates an expression once for each distinct combination of the values that it reads."""

    def __init__(self, table: DeviceTable) -> None:
        self._table = table
        self.classes: dict[str, DeviceClass] = {}
        self.class_by_resource: dict[str, str] = {}  # the extended resources that DRA backs
        self._matches: LRUCache[Selection, Match] = LRUCache(_MAX_CACHED_MATCHES)
        self._expressions: LRUCache[str, DeviceExpression] = LRUCache(_MAX_CACHED_EXPRESSIONS)
        self._fields: tuple[int, frozenset[Field]] = 0, frozenset()

    def set_class(self, name: str, device_class: DeviceClass | None) -> bool:
        """Add, replace or remove a class. Return whether it changed."""
        if self.classes.get(name) == device_class:
            return False
        if device_class:
            self.classes[name] = device_class
        else:
            del self.classes[name]
        self._matches.clear()
        self.class_by_resource = {IMPLICIT_RESOURCE_PREFIX + name: name for name in self.classes}
        # Of the classes that name one resource, the newest backs it, and then the first by name.
        for class_name, item in sorted(self.classes.items(), key=lambda pair: (-pair[1].created_at, pair[0])):
            if item.extended_resource:
                self.class_by_resource.setdefault(item.extended_resource, class_name)
        return True

    def get_match(self, selection: Selection) -> Match:
        match = self._matches.get(selection)
        if match is None or match.table_version != self._table.version:
            match = self._matches[selection] = self._compute_match(selection)
        return match

    def estimate_rows(self, selection: Selection) -> Mask:
        """Return a superset of the usable rows, without evaluating any expression of a tenant's."""
        table, match = self._table, self._matches.get(selection)
        if match and match.table_version == table.version:
            return match.usable
        rows = self.get_match(Selection(selection.class_name)).selected & table.is_exclusive
        if match:
            rows &= pad_array(match.usable, table.size) | (table.added_in_version > match.table_version)
        return rows

    def get_fields(self) -> frozenset[Field]:
        """Return the fields that some device has."""
        table = self._table
        if self._fields[0] != table.version:
            devices, _ = self._group_rows(table.is_present, ())
            self._fields = table.version, frozenset().union(*(device.schema.fields for device in devices))
        return self._fields[1]

    def find_driver_rows(self, driver: str) -> Mask:
        """Return the driver's devices that have no taint."""
        return self._filter_rows(
            self._table.is_present,
            (),
            lambda device: device.schema.driver == driver and not device.schema.taints,
        )

    def hash_values(self, fields: Iterable[Field], initial: Ints) -> Ints:
        """Return, per row, a hash of `initial` and the values of `fields`."""
        for field in fields:
            initial = initial * _HASH_MULTIPLIER + self._table.get_column(field)
        return initial

    def _filter_rows(self, rows: Mask, fields: Iterable[Field], accepts: Callable[[Device], bool]) -> Mask:
        """`accepts` may read only the device's schema and its values of `fields`."""
        devices, groups = self._group_rows(rows, fields)
        return _select_groups(rows, groups, map(accepts, devices))

    def _compute_match(self, selection: Selection) -> Match:
        table, class_selection = self._table, Selection(selection.class_name)
        expressions, cost = selection.expressions, 0
        if selection != class_selection:
            rows, _, error, _, _ = self.get_match(class_selection)
        elif device_class := self.classes.get(selection.class_name):
            rows, error, expressions = table.is_present.copy(), "", device_class.expressions
        else:
            rows, error = np.zeros(table.size, np.bool_), MISSING_CLASS
        try:
            # As in kube-scheduler, an expression sees only the devices that passed the earlier ones.
            for text in () if error else expressions:
                expression = self._expressions.get(text) or DeviceExpression(text)
                self._expressions[text] = expression
                devices, groups = self._group_rows(rows, filter(expression.can_read, self.get_fields()))
                cost += expression.cost * len(devices) + len(groups) // _ROWS_PER_COST_UNIT
                if cost > MAX_COST:
                    error = EXPENSIVE_SELECTOR
                    break
                rows = _select_groups(rows, groups, map(expression.matches, devices))
            if selection.min_capacity:
                names = {name.rpartition("/")[2] for name, _ in selection.min_capacity}
                fields = [
                    item for item in self.get_fields() if item.section == "capacity" and item.name in names
                ]
                rows = self._filter_rows(rows, fields, lambda device: _has_capacity(device, selection))
        except SelectorError, InputError:
            error = INVALID_SELECTOR
        usable = self._filter_rows(
            rows & table.is_exclusive,
            (),
            lambda device: all(_is_tolerated(taint, selection.tolerations) for taint in device.schema.taints),
        )
        return Match(rows, usable, error, cost, table.version)

    def _group_rows(self, rows: Mask, fields: Iterable[Field]) -> tuple[list[Device], Ints]:
        """Group `rows` by schema and `fields`. Return one device of each group, and each row's group."""
        indexes = np.flatnonzero(rows)
        hashes = self.hash_values(fields, self._table.schema_hashes)[indexes]
        _, first_positions, groups = np.unique(hashes, return_index=True, return_inverse=True)
        return [self._table.devices[row] for row in indexes[first_positions].tolist()], groups


def _select_groups(rows: Mask, groups: Ints, results: Iterable[bool]) -> Mask:
    selected = np.zeros_like(rows)
    selected[rows] = np.fromiter(results, np.bool_)[groups]
    return selected


def _has_capacity(device: Device, selection: Selection) -> bool:
    values = dict(zip(device.schema.fields, device.values, strict=True))
    return all(
        (field := parse_field("capacity", name, device.schema.driver)) in values
        and parse_quantity(str(values[field])) >= parse_quantity(quantity)
        for name, quantity in selection.min_capacity
    )


def _is_tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
        for toleration in tolerations
    )
