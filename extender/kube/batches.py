"""Batched iteration, so that a long loop does not block the webhooks on the same event loop."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from itertools import batched


async def iterate_batches[Item](items: Iterable[Item], size: int = 100) -> AsyncIterator[tuple[Item, ...]]:
    """Yield `items` in batches of at most `size`, and let other tasks run after each batch."""
    for batch in batched(items, size, strict=False):
        yield batch
        await asyncio.sleep(0)


async def collect[Item](items: Iterable[Item]) -> list[Item]:
    """Return `list(items)` without blocking the event loop."""
    return [*batch async for batch in iterate_batches(items, 200)]
