"""Reads a usage file: CSV with the columns workload, minute, cpu and memory, optionally gzipped."""

import csv
import gzip
import io
import math
import zlib
from array import array
from collections import defaultdict
from pathlib import Path

import numpy as np

from extender.files.text import prefix_errors
from extender.model.quantities import MIB
from extender.simulation.traces import UsageSeries
from extender.util.errors import InputError, quote_value

MAX_USAGE_BYTES = 64 * MIB  # after decompression
MAX_WORKLOADS = 100_000
COLUMNS = ("workload", "minute", "cpu", "memory")
_MAX_VALUE = 1e15


def read_usage_file(path: Path) -> list[UsageSeries]:
    """Return one series per workload, sorted by name so that the result is independent of row order."""
    with prefix_errors(path):
        try:
            values_by_workload = _parse_rows(_read_text(path))
        except csv.Error as error:
            raise InputError(f"the file is not valid CSV: {error}") from None
        return [_build_series(name, values_by_workload[name]) for name in sorted(values_by_workload)]


def _read_text(path: Path) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            data: bytes = file.read(MAX_USAGE_BYTES + 1)
        if len(data) > MAX_USAGE_BYTES:
            raise InputError(
                f"the file has more than {MAX_USAGE_BYTES // MIB} MiB of uncompressed data; "
                "reduce the number of workloads or days"
            )
        return data.decode("utf-8-sig")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"truncated or invalid gzip file: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(
            "the file is not UTF-8 text; save it as UTF-8 CSV, with the suffix .gz if it is gzipped"
        ) from None


def _parse_rows(text: str) -> dict[str, array[float]]:
    """Return each workload's (minute, cpu, memory) triples, flattened."""
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    rows = (row for row in reader if "".join(row).strip())
    header = [cell.strip().lower() for cell in next(rows, [])]
    if any(header.count(column) != 1 for column in COLUMNS):
        raise InputError(
            f"header: expected the columns {','.join(COLUMNS)}, once each, "
            f"got {quote_value(','.join(header))}"
        )
    name_index, *value_indexes = map(header.index, COLUMNS)
    values_by_workload: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
    for row in rows:
        try:
            if len(row) != len(header):
                raise InputError(f"expected {len(header)} fields, as in the header, got {len(row)}")
            if not (name := row[name_index].strip()):
                raise InputError("workload is empty; set it in every row")
            values_by_workload[name].extend(
                [_parse_value(header[index], row[index]) for index in value_indexes]
            )
            if len(values_by_workload) > MAX_WORKLOADS:
                raise InputError(f"the file has more than {MAX_WORKLOADS} workloads; remove some")
        except InputError as error:
            raise InputError(f"line {reader.line_num}: {error}") from None
    if not values_by_workload:
        raise InputError("the file has no rows after the header; add rows such as web,0,0.25,0.5")
    return values_by_workload


def _parse_value(column: str, text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= _MAX_VALUE:
        raise InputError(f"{column}: expected a number from 0 to 1e15, such as 0.25, got {quote_value(text)}")
    return value


def _build_series(name: str, values: array[float]) -> UsageSeries:
    rows = np.unique(np.reshape(values, (-1, 3)), axis=0)
    if len(duplicate_minutes := rows[1:, 0][np.diff(rows[:, 0]) == 0]):
        raise InputError(
            f"workload {quote_value(name)} has conflicting rows for minute {duplicate_minutes[0]:g}; keep one"
        )
    if len(rows) < 2:
        raise InputError(
            f"workload {quote_value(name)} has only one row; add a second, or remove it if it is a total"
        )
    return UsageSeries(rows[:, 0] * 60, rows[:, 1:].T)
