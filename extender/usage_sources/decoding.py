"""Decoding of untrusted JSON responses."""

from datetime import datetime
from typing import Annotated

import msgspec

AwareDatetime = Annotated[datetime, msgspec.Meta(tz=True)]
MAX_SAMPLE_VALUE = 2.0**64  # low enough that no sum of samples overflows


def try_decode[Decoded](
    body: bytes | bytearray | msgspec.Raw, decoder: msgspec.json.Decoder[Decoded]
) -> Decoded | None:
    """Return None if `body` is invalid for `decoder`."""
    try:
        return decoder.decode(body)
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        return None
