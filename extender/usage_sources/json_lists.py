"""Incremental decoding of a large JSON list. Decoding 100 MB in one call would block the webhooks."""

import re
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from itertools import chain

import msgspec

from extender.kube.batches import iterate_batches
from extender.usage_sources.decoding import try_decode
from extender.util.errors import StowageError

_MIN_CHUNK_BYTES = 2**15
_MAX_CHUNK_BYTES = 2**18
_LIST_DECODER = msgspec.json.Decoder(list[msgspec.Raw])


class MalformedListError(StowageError):
    def __init__(self) -> None:
        super().__init__("the response is not the expected JSON list")


async def iterate_elements[Document](
    body: bytearray,
    field: str,
    decoder: msgspec.json.Decoder[Document],
    get_list: Callable[[Document], Sequence[msgspec.Raw]],
) -> AsyncIterator[msgspec.Raw]:
    """Yield the objects of the list named `field` in `body`, and let other tasks run between batches.

    `decoder` decodes the whole document, and `get_list` returns that list from the result.
    """
    chunks = _split_list(body, field, decoder, get_list)
    async for batch in iterate_batches(chain.from_iterable(chunks), 200):
        for element in batch:
            yield element


def _split_list[Document](
    body: bytearray,
    field: str,
    decoder: msgspec.json.Decoder[Document],
    get_list: Callable[[Document], Sequence[msgspec.Raw]],
) -> Iterator[Sequence[msgspec.Raw]]:
    """Split before objects that start with the same key as the first element.

    Every chunk is parsed, so a split inside an element raises MalformedListError.
    """
    prefix, start = bytearray(), 0
    if first := re.search(rb'"%s"\s*:\s*\[\s*(\{\s*"\w+")' % field.encode(), body[:_MIN_CHUNK_BYTES]):
        prefix, start = body[: first.start(1)], first.start(1)
        boundary_pattern = re.compile(rb"(\})\s*,\s*(%s)" % re.escape(first[1]))
        while boundary := boundary_pattern.search(body, start + _MIN_CHUNK_BYTES, start + _MAX_CHUNK_BYTES):
            if (chunk := try_decode(b"[%s]" % body[start : boundary.end(1)], _LIST_DECODER)) is None:
                raise MalformedListError
            yield chunk
            start = boundary.start(2)
    # The prefix and the remainder form the document with only its last elements.
    if (
        len(body) - start > _MAX_CHUNK_BYTES
        or (document := try_decode(prefix + body[start:], decoder)) is None
    ):
        raise MalformedListError
    yield get_list(document)
