"""Vectorized lookup of node names in an undecoded JSON array.

Decoding 5,000 strings and looking up each one takes longer than the rest of a scheduling cycle.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from extender.util.arrays import Ints

_MAX_NAME_BYTES = 253
_PADDED_NAME_BYTES = 256
_WORD_BYTES = 8
_MAX_WORD_COUNT = _PADDED_NAME_BYTES // _WORD_BYTES
# Row n is a bit mask that keeps the first n bytes of a name's words and zeroes the bytes after the name.
_LENGTH_MASKS = (np.tri(_PADDED_NAME_BYTES + 1, _PADDED_NAME_BYTES, -1, np.uint8) * np.uint8(255)).view(
    np.uint64
)
_HASH_MULTIPLIERS = np.cumprod(np.full(_MAX_WORD_COUNT, 0x9E3779B97F4A7C15, np.uint64))
_BUCKETS_PER_NAME = 32  # a low load factor keeps collisions rare


class PackedNames(Sequence[str]):
    def __init__(self, padded_json: bytes, offsets: Ints, lengths: Ints) -> None:
        self._padded_json, self._offsets, self._lengths = padded_json, offsets, lengths

    @classmethod
    def parse(cls, array: bytes | msgspec.Raw) -> Self | None:
        """Index `array`, which must be valid JSON.

        Return None unless it is a list of unescaped ASCII names without whitespace, as Go encodes it.
        """
        padded_json = b"".join((array, bytes(_PADDED_NAME_BYTES)))
        if not (padded_json.startswith(b'["') and padded_json.isascii()) or b"\\" in padded_json:
            return None
        quote_offsets = (np.frombuffer(padded_json, np.uint8) == ord('"')).nonzero()[0]
        starts, ends = quote_offsets[::2] + 1, quote_offsets[1::2]
        lengths = ends - starts
        # Two quotes and a comma per name, and the brackets, must account for all remaining bytes.
        is_compact = lengths.sum() + 3 * len(lengths) + 1 == len(array)
        return cls(padded_json, starts, lengths) if is_compact and lengths.max() <= _MAX_NAME_BYTES else None

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: Any) -> Any:
        return self._decoded_names[index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._decoded_names)

    def decode_names(self, positions: list[int]) -> list[str]:
        """Decode only the names at `positions`."""
        spans = zip(self._offsets[positions].tolist(), self._lengths[positions].tolist(), strict=True)
        return [self._padded_json[offset : offset + length].decode() for offset, length in spans]

    def build_word_matrix(self, word_count: int) -> NDArray[np.uint64]:
        """Return each name's first `word_count` words, zero-padded, with shape (len(self), word_count)."""
        width = word_count * _WORD_BYTES
        windows = np.ndarray(len(self._padded_json) - width + 1, f"V{width}", self._padded_json, strides=(1,))
        words: NDArray[np.uint64] = windows[self._offsets].view(np.uint64).reshape(-1, word_count)
        words &= np.ascontiguousarray(_LENGTH_MASKS[:, :word_count]).take(self._lengths, axis=0)
        return words

    @cached_property
    def _decoded_names(self) -> list[str]:
        return msgspec.json.decode(self._padded_json[:-_PADDED_NAME_BYTES], type=list[str])


class PackedLookup:
    """A hash table in NumPy arrays, one name per bucket. Colliding and unknown names fall back to a dict."""

    def __init__(self, indexes: Mapping[str, int], default_index: int) -> None:
        self._indexes, self._default_index = indexes, default_index
        names = [name.encode() for name in indexes]
        # Wider than every known name, so that a longer name with a known prefix does not match.
        self._word_count = min(max(map(len, names), default=0) // _WORD_BYTES + 1, _MAX_WORD_COUNT)
        encoded_names = np.array([b"", *names], f"S{self._word_count * _WORD_BYTES}")
        self._words = encoded_names.view(np.uint64).reshape(-1, self._word_count)
        self._index_by_entry = np.array([default_index, *indexes.values()])
        hash_bits = (len(self._words) * _BUCKETS_PER_NAME).bit_length()
        self._hash_shift = np.uint64(64 - hash_bits)
        self._entry_by_bucket = np.zeros(2**hash_bits, np.int32)
        self._entry_by_bucket[self._compute_buckets(self._words)] = np.arange(len(self._words))

    def get_indexes(self, names: PackedNames) -> Ints:
        """Return the node index of each of `names`, or `default_index` for an unknown name."""
        words = names.build_word_matrix(self._word_count)
        entries = self._entry_by_bucket.take(self._compute_buckets(words))
        indexes: Ints = self._index_by_entry.take(entries)
        mismatched_words = (self._words.take(entries, axis=0) != words).ravel().nonzero()[0]
        if misses := list({*(mismatched_words // self._word_count).tolist()}):
            indexes[misses] = [
                self._indexes.get(name, self._default_index) for name in names.decode_names(misses)
            ]
        return indexes

    def _compute_buckets(self, words: NDArray[np.uint64]) -> Ints:
        # Multiplication propagates differences only to higher bits, so the high bits are XORed down first.
        hashes = (words ^ (words >> np.uint64(29))) @ _HASH_MULTIPLIERS[: self._word_count]
        buckets: Ints = (hashes >> self._hash_shift).view(np.int64)
        return buckets
