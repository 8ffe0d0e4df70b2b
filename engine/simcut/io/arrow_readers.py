"""Fast paths that parse large, well-formed files with Arrow.

Arrow accepts some malformed input and reports no line numbers. These readers therefore return
None for any irregular input, and the caller falls back to the standard library's parser.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from simcut.io.cells import convert_arrow_cells
from simcut.io.table import NonBlankTexts, Table, VectorColumn

MIN_ARROW_BYTES = 1 << 19  # the file size that amortizes importing pyarrow
_NUMERIC_LIST_TYPE = re.compile(
    r"\w*list<\w+: (halffloat|float|double|u?int\d+)( not null)?>(\[\d+])?"
)
_LF, _CR = b"\n\r"


def read_csv_with_arrow(raw: bytes, head: Table, delimiter: str, is_quoted: bool) -> Table | None:
    """Parse UTF-8 data with valid quoting. `head` is the table parsed from its first lines."""
    import pyarrow
    from pyarrow import csv

    if not len(head) or delimiter == "\0":
        return None
    names, first_line = [str(k) for k in range(len(head.columns))], int(head.row_numbers[0])
    tail = raw[-4096:]
    trailing_newline_bytes = len(tail) - len(tail.rstrip(b"\r\n"))
    try:
        arrow_table = csv.read_csv(
            pyarrow.BufferReader(memoryview(raw)[: len(raw) - trailing_newline_bytes]),
            csv.ReadOptions(column_names=names, skip_rows=first_line - 1, block_size=1 << 20),
            csv.ParseOptions(
                delimiter=delimiter,
                quote_char='"' if is_quoted else False,
                newlines_in_values=is_quoted,
                ignore_empty_lines=False,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string())),
        )
    except pyarrow.ArrowInvalid:
        return None

    line_counts = np.ones(len(arrow_table), np.int64)
    for column in arrow_table.columns:
        first_row = 0
        for chunk in column.chunks:  # read the buffers directly: to_numpy imports pandas
            end_offsets = np.frombuffer(chunk.buffers()[1], np.int32, len(chunk) + 1)[1:]
            data = np.frombuffer(chunk.buffers()[2] or b"", np.uint8)
            if data.min(initial=255) <= _CR:
                control_offsets = np.flatnonzero(data <= _CR)
                if np.isin(data[control_offsets], (0, _CR)).any():
                    return None
                lf_offsets = control_offsets[data[control_offsets] == _LF]
                np.add.at(line_counts, first_row + end_offsets.searchsorted(lf_offsets, "right"), 1)
            first_row += len(chunk)
    columns = [convert_arrow_column(column) for column in arrow_table.columns]
    if (
        not any(isinstance(column, NonBlankTexts) for column in columns)  # a row may be blank
        or (head.header and head.header[0] in columns[0])  # the header may be repeated
        or (delimiter == "\t" and (line_counts > 1).any())
    ):
        return None
    last_lines = np.cumsum(line_counts) + first_line - 1
    first_lines = last_lines - line_counts + 1
    return Table(head.name, head.header, columns, first_lines, "line", last_lines, {}, delimiter)


def read_jsonl_with_arrow(raw: bytes, name: str) -> Table | None:
    """Parse UTF-8 JSON Lines whose records all conform to the first record's scalar fields."""
    import pyarrow
    from pyarrow import json as arrow_json

    if not raw.startswith(b"{"):
        return None
    # Require `{...}` on each line: Arrow accepts multi-line records and can crash on a bare null.
    data = np.frombuffer(raw, np.uint8)[: len(raw) - raw.endswith(b"\n")]
    line_ends = np.append(np.flatnonzero(data == _LF), len(data)) - 1
    first_bytes = data.take(line_ends[:-1] + 2, mode="clip")
    last_bytes = data[line_ends - (data[line_ends] == _CR)]
    if (first_bytes != ord("{")).any() or (last_bytes != ord("}")).any():
        return None
    arrow_types = {str: "string", int: "int64", bool: "bool"}  # no float: it converts 1 to 1.0
    try:
        first_record = json.loads(raw[: raw.find(b"\n")])
        fields = [(key, arrow_types[type(value)]) for key, value in first_record.items()]
        options = arrow_json.ParseOptions(pyarrow.schema(fields), False, "error")
        arrow_table = arrow_json.read_json(pyarrow.BufferReader(raw), parse_options=options)
        columns = [convert_arrow_column(column) for column in arrow_table.columns]
    except (ValueError, LookupError, AttributeError, RecursionError, pyarrow.ArrowException):
        return None
    if len(line_ends) != len(arrow_table):
        return None
    return Table(name, arrow_table.column_names, columns, range(1, len(arrow_table) + 1))


def convert_arrow_column(column: Any) -> Sequence[Any]:
    """Convert to a list, of type `NonBlankTexts` if every cell is a non-blank string.

    Numeric lists of one length become a `VectorColumn`.
    """
    if _NUMERIC_LIST_TYPE.fullmatch(str(column.type)) and (vectors := _convert_lists(column)):
        return vectors
    cells = column.to_pylist()
    if str(column.type).endswith("string") and all(cells) and not any(map(str.isspace, cells)):
        return NonBlankTexts(cells)
    return cells


def convert_typed_column(column: Any) -> Sequence[Any]:
    """Convert a column of any type. It may hold values that Python lacks, such as the year 10000."""
    try:
        return convert_arrow_column(column)
    except (OverflowError, ValueError, KeyError):
        return convert_arrow_cells(column)


def _convert_lists(column: Any) -> VectorColumn | None:
    from pyarrow import compute

    lengths = compute.min_max(compute.list_value_length(column)).as_py()
    values = compute.list_flatten(column)
    if (
        column.null_count
        or values.null_count
        or not lengths["min"] == lengths["max"] not in (0, None)
    ):
        return None
    return VectorColumn(np.asarray(values).reshape(len(column), -1))
