"""Size-limited reading of text files, and error messages that name their source."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from extender.model.quantities import MIB
from extender.util.errors import InputError

NESTING_ERROR_MESSAGE = "the document is nested too deeply; remove the deepest part"


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Prefix the message of any InputError with `source`, the name of a file or an object."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    except RecursionError:
        raise InputError(f"{source}: {NESTING_ERROR_MESSAGE}") from None


def read_text(path: Path, max_bytes: int) -> str:
    """Read `path`, or standard input if it is `-`. UTF-8, UTF-16 and UTF-32 are detected."""
    size_error = InputError(
        f"the file is larger than {max_bytes // MIB} MiB; check that it is the right file"
    )
    if "\0" in str(path):
        raise InputError("the path contains a NUL character; remove it")
    try:
        if path.is_file() and path.stat().st_size > max_bytes:
            raise size_error
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            data = bytearray()
            while chunk := file.read(MIB):
                data += chunk
                if len(data) > max_bytes:
                    raise size_error
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputError(f"can't be read: {error.strerror}; check the path") from None
    except UnicodeDecodeError as error:
        raise InputError(f"invalid text encoding at byte {error.start}; save the file as UTF-8") from None
