"""The device table: each published device has a row, and each property is an array over those rows."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from extender.cache.node_table import UNKNOWN_NODE, NodeTable
from extender.model.devices import Device, DeviceId, DeviceKind, Field, ResourceSlice
from extender.util.arrays import Ints, Mask, pad_array

type _PoolKey = tuple[str, str]  # driver and pool name


class DeviceTable:
    """Holds the devices of each pool's newest generation, once all of its slices are known."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self.slices: dict[str, ResourceSlice] = {}
        self.devices: dict[int, Device] = {}  # by row
        self.version = 0  # increases when a row is added or removed
        self.size = 0
        self.is_present = np.zeros(0, np.bool_)
        self.is_exclusive = np.zeros(0, np.bool_)
        self.is_allocated = np.zeros(0, np.bool_)
        self.node_indexes = np.zeros(0, np.int64)  # UNKNOWN_NODE if the device has no present node
        self.added_in_version = np.zeros(0, np.int64)
        self.schema_hashes = np.zeros(0, np.int64)
        self._columns: dict[Field, Ints] = {}
        self._slices_by_pool: dict[_PoolKey, dict[str, ResourceSlice]] = {}
        self._rows_by_pool: dict[_PoolKey, dict[str, int]] = {}  # then by device name
        self._rows_by_node: dict[str, set[int]] = {}
        self._free_rows: list[int] = []
        self._allocation_counts: Counter[DeviceId] = Counter()

    def set_slice(self, name: str, resource_slice: ResourceSlice | None) -> bool:
        """Add, replace or remove a slice. Return whether it changed."""
        previous = self.slices.get(name)
        if previous == resource_slice:
            return False
        if previous:
            del self.slices[name], self._slices_by_pool[previous.driver, previous.pool][name]
        if resource_slice:
            self.slices[name] = resource_slice
            pool_key = resource_slice.driver, resource_slice.pool
            self._slices_by_pool.setdefault(pool_key, {})[name] = resource_slice
        self.version += 1
        for pool_key in {(item.driver, item.pool) for item in (previous, resource_slice) if item}:
            self._rebuild_pool(pool_key)
        return True

    def set_node_index(self, node_name: str, node_index: int) -> None:
        if rows := self._rows_by_node.get(node_name):
            self.node_indexes[list(rows)] = node_index

    def update_allocations(self, device_ids: Iterable[DeviceId], sign: int) -> None:
        for device_id in device_ids:
            self._allocation_counts[device_id] += sign
            if not self._allocation_counts[device_id]:
                del self._allocation_counts[device_id]
            self.is_allocated[self.find_rows([device_id])] = device_id in self._allocation_counts

    def find_rows(self, device_ids: Iterable[DeviceId]) -> list[int]:
        rows = (self._rows_by_pool.get((driver, pool), {}).get(name) for driver, pool, name in device_ids)
        return [row for row in rows if row is not None]

    def get_column(self, field: Field) -> Ints:
        """Return each row's hash of the field's value, or 0 if it has none. Some device must have `field`."""
        if field not in self._columns:
            column = self._columns[field] = np.zeros(self.size, np.int64)
            column[list(self.devices)] = [_hash_field(device, field) for device in self.devices.values()]
        return self._columns[field]

    def count_by_node(self, rows: Mask) -> Ints:
        counts = np.bincount(self.node_indexes[rows], minlength=self._nodes.size)
        counts[UNKNOWN_NODE] = 0
        return counts

    def _rebuild_pool(self, pool_key: _PoolKey) -> None:
        slices = self._slices_by_pool[pool_key].values()
        generation = max((item.generation for item in slices), default=0)
        newest = [item for item in slices if item.generation == generation]
        devices = {device.name: device for item in newest for device in item.devices}
        is_complete = all(item.slice_count == len(newest) for item in newest)
        # kube-scheduler allocates nothing from a pool that lists a device twice.
        if not is_complete or len(devices) != sum(len(item.devices) for item in newest):
            devices = {}
        rows = self._rows_by_pool.setdefault(pool_key, {})
        for name in [name for name, row in rows.items() if self.devices[row] != devices.get(name)]:
            self._remove_row(rows.pop(name))
        for name, device in devices.items():
            if name not in rows:
                rows[name] = self._add_row(device, (*pool_key, name))
        if not slices:
            del self._slices_by_pool[pool_key], self._rows_by_pool[pool_key]

    def _add_row(self, device: Device, device_id: DeviceId) -> int:
        if not self._free_rows:
            self._grow()
        row = self._free_rows.pop()
        self.devices[row] = device
        self.is_present[row] = True
        self.is_exclusive[row] = device.schema.kind is DeviceKind.EXCLUSIVE
        self.is_allocated[row] = device_id in self._allocation_counts
        self.node_indexes[row] = self._nodes.indexes.get(device.node, UNKNOWN_NODE)
        self.added_in_version[row] = self.version
        self.schema_hashes[row] = hash(device.schema)
        for field, column in self._columns.items():
            column[row] = _hash_field(device, field)
        self._rows_by_node.setdefault(device.node, set()).add(row)
        return row

    def _remove_row(self, row: int) -> None:
        node_name = self.devices.pop(row).node
        self._rows_by_node[node_name].remove(row)
        if not self._rows_by_node[node_name]:
            del self._rows_by_node[node_name]
        self.is_present[row] = self.is_exclusive[row] = False
        self._free_rows.append(row)

    def _grow(self) -> None:
        size = self.size + max(64, self.size // 8)
        self._free_rows += reversed(range(self.size, size))
        self.size = size
        self.is_present = pad_array(self.is_present, size)
        self.is_exclusive = pad_array(self.is_exclusive, size)
        self.is_allocated = pad_array(self.is_allocated, size)
        self.node_indexes = pad_array(self.node_indexes, size)
        self.added_in_version = pad_array(self.added_in_version, size)
        self.schema_hashes = pad_array(self.schema_hashes, size)
        self._columns = {field: pad_array(column, size) for field, column in self._columns.items()}


def _hash_field(device: Device, field: Field) -> int:
    if field not in device.schema.fields:
        return 0
    # Of the repr, because 1 and True, and -1 and -2, have equal hashes.
    return hash(repr(device.values[device.schema.fields.index(field)]))
