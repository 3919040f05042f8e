"""A sparse count of pods for each node."""

import numpy as np
from numpy.typing import NDArray

# With fewer nodes than this, the dense array is cheap to rebuild and not worth its memory.
_MIN_NODES_TO_CACHE_ARRAY = 64


class NodePodCounts:
    __slots__ = ("_array", "by_node", "total")

    def __init__(self) -> None:
        self.by_node: dict[int, int] = {}
        self.total = 0
        self._array: NDArray[np.int32] | None = None

    def add(self, node_index: int, delta: int) -> None:
        self.total += delta
        count = self.by_node[node_index] = self.by_node.get(node_index, 0) + delta
        if not count:
            del self.by_node[node_index]
        if self._array is not None:
            if node_index < len(self._array):
                self._array[node_index] = count
            else:
                self._array = None

    def copy(self) -> NodePodCounts:
        counts = NodePodCounts()
        counts.by_node, counts.total = self.by_node.copy(), self.total
        return counts

    def to_array(self, size: int) -> NDArray[np.int32]:
        """Return the counts by node index. Callers must not modify the array."""
        if self._array is not None and len(self._array) == size:
            return self._array
        array = np.zeros(size, np.int32)
        array[list(self.by_node)] = list(self.by_node.values())
        self._array = array if len(self.by_node) >= _MIN_NODES_TO_CACHE_ARRAY else None
        return array
