"""The nodes that have each large container image."""

from collections.abc import Iterable

from extender.cache.node_pod_counts import NodePodCounts
from extender.model.images import NodeImages
from extender.util.arrays import Ints


class ImageIndex:
    def __init__(self) -> None:
        self._megabytes_by_name: dict[str, NodePodCounts] = {}

    def update(self, node_index: int, previous: NodeImages, current: NodeImages) -> None:
        for sign, images in ((-1, {*previous} - {*current}), (1, {*current} - {*previous})):
            for name, megabytes in images:
                sizes = self._megabytes_by_name.get(name) or self._megabytes_by_name.setdefault(
                    name, NodePodCounts()
                )
                sizes.add(node_index, sign * megabytes)
                if not sizes.total:
                    del self._megabytes_by_name[name]

    def sum_megabytes(self, names: Iterable[str], size: int) -> Ints | None:
        """Return, per node, the total size of those images that it has; None if no node has any."""
        arrays = [sizes.to_array(size) for sizes in map(self._megabytes_by_name.get, names) if sizes]
        return sum(arrays[1:], arrays[0]) if arrays else None
