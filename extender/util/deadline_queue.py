"""A priority queue of deadlines that can be updated or cancelled, in bounded memory."""

import heapq
from collections.abc import Hashable, Iterator
from itertools import count

type _HeapEntry = tuple[float, int]  # the deadline, and a sequence number that orders equal deadlines


class DeadlineQueue[Key: Hashable]:
    def __init__(self) -> None:
        self._entry_by_key: dict[Key, _HeapEntry] = {}
        self._key_by_entry: dict[_HeapEntry, Key] = {}
        # A cancelled entry stays in the heap until it is popped or compacted, but does not reference its key.
        self._heap: list[_HeapEntry] = []
        self._sequence = count()

    def __contains__(self, key: Key) -> bool:
        return key in self._entry_by_key

    def set(self, key: Key, deadline: float) -> None:
        self.cancel(key)
        entry = self._entry_by_key[key] = deadline, next(self._sequence)
        self._key_by_entry[entry] = key
        heapq.heappush(self._heap, entry)
        if len(self._heap) > 2 * len(self._entry_by_key) + 1000:
            self._heap = sorted(self._key_by_entry)

    def set_if_earlier(self, key: Key, deadline: float) -> None:
        if key not in self or deadline < self._entry_by_key[key][0]:
            self.set(key, deadline)

    def cancel(self, key: Key) -> None:
        if key in self._entry_by_key:
            del self._key_by_entry[self._entry_by_key.pop(key)]

    def pop_expired(self, now: float) -> Iterator[Key]:
        """Remove and yield each key whose deadline is at or before `now`, earliest first."""
        while self._heap and self._heap[0][0] <= now:
            if (entry := heapq.heappop(self._heap)) in self._key_by_entry:
                key = self._key_by_entry.pop(entry)
                del self._entry_by_key[key]
                yield key
