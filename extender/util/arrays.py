"""Type aliases and helpers for NumPy arrays whose last axis is the node index."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

type Mask = NDArray[np.bool_]
type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.signedinteger[Any]]


def sum_by_key(keys: Ints, values: Floats | Ints | Mask) -> Floats:
    """Return an array whose element k is the sum of the `values` with key k, such as a sum per domain ID."""
    return cast(Floats, np.bincount(keys, values))


def pad_array[Array: NDArray[Any]](array: Array, size: int) -> Array:
    """Return a copy of `array` whose last axis is extended with zeros to length `size`."""
    padding = [(0, 0)] * (array.ndim - 1) + [(0, size - array.shape[-1])]
    return cast(Array, np.pad(array, padding))
