"""Interning of labels, requests and terms. Replicas have equal ones, so 150,000 pods need few copies."""

import sys
from collections.abc import Callable, Hashable, Mapping
from typing import cast

_MAX_CACHED_CHARACTERS = 2**19


def cache_by_size[*Arguments, Value](
    compute: Callable[[*Arguments], Value],
) -> Callable[[*Arguments], Value]:
    """Memoize `compute`, bounding the total length of the cached arguments' reprs.

    The arguments are tenant input, so a bound on the entry count alone would let large ones exhaust memory.
    """
    cache: dict[tuple[*Arguments], Value] = {}
    character_count = 0

    def get_or_compute(*arguments: *Arguments) -> Value:
        nonlocal character_count
        if (value := cache.get(arguments)) is None:
            value, size = compute(*arguments), len(repr(arguments))
            if size <= _MAX_CACHED_CHARACTERS:
                if character_count + size > _MAX_CACHED_CHARACTERS:
                    cache.clear()
                    character_count = 0
                cache[arguments] = value
                character_count += size
        return value

    return get_or_compute


@cache_by_size
def _get_canonical_instance(value: Hashable) -> Hashable:
    return value


def intern_value[Value](value: Value) -> Value:
    """Return the cached instance that equals the hashable `value`, or else cache and return `value`."""
    return cast(Value, _get_canonical_instance(value))


@cache_by_size
def intern_labels(items: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return {sys.intern(key): sys.intern(value) for key, value in items}
