"""Parser for delimited text, and construction of a table from rows of strings."""

import contextlib
import csv
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from simcut.core.display import format_count
from simcut.core.errors import InputError
from simcut.io import dialect
from simcut.io.arrow_readers import MIN_ARROW_BYTES, read_csv_with_arrow
from simcut.io.decoding import normalize_newlines, split_lines
from simcut.io.inference import find_header
from simcut.io.source import TSV, Source
from simcut.io.table import Table

_HEADER_SAMPLE_ROWS, _HEADER_SAMPLE_BYTES = 400, 1 << 18
_QUOTE_ERROR = 'malformed quoted field. Close the quote, and escape quotes inside the field as "".'


def read_delimited(source: Source, column_names: list[str]) -> Table:
    """Parse with Arrow if the file is large and well formed, otherwise with the `csv` module."""
    raw = source.read_bytes()
    delimiters = ["\t"] if source.format == TSV else dialect.DELIMITERS
    if len(raw) > MIN_ARROW_BYTES and not source.options.get("encoding"):
        with contextlib.suppress(UnicodeError):
            sample = dialect.extract_sample(raw, b'"', b"\n").decode("utf-8-sig")
            delimiter = dialect.detect_delimiter(normalize_newlines(sample), delimiters)
            is_valid = dialect.has_valid_quoting(raw, delimiter)
            is_quoted = is_valid or dialect.is_mostly_quoted(raw, delimiter)
            text = _decode_head(raw)
            is_supported = is_valid == is_quoted and "\0" not in text
            if is_supported and not dialect.has_initial_space(text, delimiter, column_names):
                head = _read_with_csv(source, text, delimiter, is_quoted, column_names)
                use_arrow = min(head.row_errors, default=math.inf) > head.row_numbers[:1].sum()
                if use_arrow and (table := read_csv_with_arrow(raw, head, delimiter, is_quoted)):
                    return table
    text = source.read_text(raw)
    delimiter = dialect.detect_delimiter(dialect.extract_sample(text, '"', "\n"), delimiters)
    raw = text.encode(errors="replace") if '"' in text else b""
    is_valid = dialect.has_valid_quoting(raw, delimiter)
    is_quoted = is_valid or dialect.is_mostly_quoted(raw, delimiter)
    return _read_with_csv(source, text, delimiter, is_quoted, column_names)


def _decode_head(raw: bytes) -> str:
    """Decode enough complete lines for header detection."""
    lines = raw[: raw.find(b"\n", _HEADER_SAMPLE_BYTES) + 1].splitlines(keepends=True)
    return normalize_newlines(b"".join(lines[: 2 * _HEADER_SAMPLE_ROWS]).decode("utf-8-sig"))


def _read_with_csv(
    source: Source, text: str, delimiter: str, is_quoted: bool, column_names: list[str]
) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    lines, skip_space = split_lines(text), dialect.has_initial_space(text, delimiter, column_names)
    rows, last_lines, row_errors = _parse_rows(lines, delimiter, is_quoted, skip_space)
    table = build_table(source, rows, last_lines, column_names, row_errors, delimiter)
    if delimiter == "\t":
        # Multi-line rows are ambiguous if each of their lines is also a complete row.
        multiline_rows = np.flatnonzero(table.last_lines > table.row_numbers).tolist()
        line_slices = (slice(*table.get_line_range(row)) for row in multiline_rows)
        field_counts = {line.count("\t") + 1 for span in line_slices for line in lines[span]}
        if field_counts == {len(table.columns)} != {1}:
            raise InputError(
                f"{table.format_location(multiline_rows[0])}: ambiguous quote, which either opens a "
                "multi-line field or is literal text. Save the file as CSV, JSON Lines or Parquet."
            )
    return table


def _parse_rows(
    lines: list[str], delimiter: str, is_quoted: bool, skip_space: bool
) -> tuple[list[Sequence[str]], list[int], dict[int, str]]:
    """Return the rows, the last line number of each, and error messages by line number.

    A line that opens a malformed quoted field yields an empty row; parsing resumes after it.
    """
    rows: list[Sequence[str]] = []
    last_lines: list[int] = []
    row_errors = {}
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    while (start := last_lines[-1] if last_lines else 0) < len(lines):
        remaining_lines = map(lines.__getitem__, range(start, len(lines)))
        stream = map(operator.add, remaining_lines, itertools.repeat("\n"))
        reader = csv.reader(
            stream, delimiter=delimiter, quoting=quoting, skipinitialspace=skip_space, strict=True
        )
        try:
            for row in reader:
                rows.append(tuple(row))  # the garbage collector untracks tuples, but not lists
                last_lines.append(start + reader.line_num)
        except csv.Error:
            rows.append(())
            last_lines.append(last_lines[-1] + 1 if last_lines else 1)
            row_errors[last_lines[-1]] = _QUOTE_ERROR
    return rows, last_lines, row_errors


def build_table(
    source: Source,
    rows: list[Sequence[str]],
    last_line_numbers: Sequence[int],
    column_names: list[str],
    row_errors: dict[int, str],
    delimiter: str | None = None,
) -> Table:
    """Detect the header, drop title and blank rows, and record field count errors."""
    last_lines = np.array(last_line_numbers, np.int64)
    first_lines = np.append(0, last_lines)[:-1] + 1
    keep = np.array(
        [bool(row) and (bool(row[0].strip()) or any(map(str.strip, row))) for row in rows], bool
    )
    head, header = np.flatnonzero(keep)[:_HEADER_SAMPLE_ROWS], None
    has_header = source.options.get("header")
    index = None if has_header is False else find_header([[*rows[k]] for k in head], column_names)
    if index is not None or (has_header and len(head)):
        header_row = rows[head[index or 0]]
        header = [name.strip() for name in header_row]
        keep[: head[index or 0] + 1] = False
        # Concatenated files repeat the header.
        keep[[k for k, row in enumerate(rows) if row == header_row and len(row) > 1]] = False

    # An unquoted delimiter or newline shifts all later fields. Tabs rarely occur in text, so
    # tab-separated rows without a header may be ragged, as in the STS benchmark.
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    histogram = np.bincount(lengths[keep], minlength=1)
    allow_ragged = delimiter in (None, "\t") and not header
    modal_length = len(histogram) - 1 if allow_ragged else int(histogram.argmax())
    column_count = len(header) if header else modal_length
    if column_count < len(histogram) and histogram[column_count] == histogram.max():
        modal_length = column_count
    for k in np.flatnonzero(keep & (lengths != column_count)).tolist():
        is_too_long = lengths[k] > column_count and (
            lengths[k] != modal_length or any(map(str.strip, rows[k][column_count:]))
        )
        if is_too_long or (lengths[k] < column_count == modal_length and not allow_ragged):
            row_errors[int(first_lines[k])] = (
                f"expected {format_count(column_count, 'field')}, got {lengths[k]}. "
                "Quote any field that contains the delimiter or a newline."
            )
        rows[k] = (*rows[k], *[None] * (column_count - lengths[k]))  # type: ignore[arg-type]
    for k in np.searchsorted(first_lines, list(row_errors)).tolist():  # bad rows keep their index
        keep[k], rows[k] = True, (None,) * column_count  # type: ignore[assignment]
    rows = list(itertools.compress(rows, keep.tolist()))
    columns: list[Any] = [list(map(operator.itemgetter(k), rows)) for k in range(column_count)]
    row_numbers, last_lines = first_lines[keep], last_lines[keep]
    return Table(
        source.name, header, columns, row_numbers, "line", last_lines, row_errors, delimiter
    )
