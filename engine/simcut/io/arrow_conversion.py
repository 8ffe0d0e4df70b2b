"""Conversion of Python cells and data frame columns to Arrow arrays that Parquet stores exactly."""

import contextlib
import datetime
import io
import json
from typing import Any

import pyarrow
from pyarrow import parquet

from simcut.io.cells import convert_arrow_cells, encode_json, is_error_cell

_CONVERSION_ERRORS = pyarrow.ArrowException, ValueError, TypeError, OverflowError, RecursionError
_PRIMITIVE_TYPES = {str, bytes, bool, int, float}


class CellConversionError(Exception):
    """The arguments are the cell's row index and the message."""


def is_parquet_type(arrow_type: Any) -> bool:
    try:
        parquet.ParquetWriter(io.BytesIO(), pyarrow.schema({"column": arrow_type})).close()
    except (pyarrow.ArrowException, OSError):
        return False
    return True


def concatenate_columns(columns: list[Any]) -> Any:
    """Return one chunked array of a common type, or None if a cast would change a value."""
    tables = [pyarrow.Table.from_arrays([column], ["column"]) for column in columns]
    try:
        merged, start = pyarrow.concat_tables(tables, promote_options="permissive").column(0), 0
        for column in columns:
            section, start = merged.slice(start, len(column)), start + len(column)
            if column.type not in (merged.type, pyarrow.null()) and not _is_equal(
                convert_arrow_cells(column), convert_arrow_cells(section)
            ):
                return None
    except _CONVERSION_ERRORS:
        return None
    return merged


def convert_to_arrow(cells: list[Any]) -> Any:
    """Return a chunked array with the same values, or raise `CellConversionError`."""
    if (array := _infer_array(cells)) is not None:
        return array
    if all(cell is None or isinstance(cell, dict | list) for cell in cells):
        # Objects without a common struct type, such as {}, use Parquet's JSON type.
        texts = [None if cell is None else encode_json(cell) for cell in cells]
        with contextlib.suppress(*_CONVERSION_ERRORS):
            if cells == [text and json.loads(text) for text in texts]:
                return pyarrow.chunked_array([pyarrow.array(texts, pyarrow.json_())])
    low, high = 0, len(cells)  # bisect for the shortest prefix that cannot be converted
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _infer_array(cells[:middle]) is None else (middle, high)
    value = str(cells[low]) if is_error_cell(cells[low]) else cells[low]
    raise CellConversionError(
        low,
        f"no Parquet type holds {value!a:.60} and the column's earlier values. Give the column one "
        "type, or write a .jsonl or .csv file.",
    )


def _infer_array(cells: list[Any]) -> Any:
    """Return None unless Arrow infers an exact type: it coerces True to 1.0 and "a" to b"a"."""
    types = {*map(type, cells)} - {type(None)}
    if types == {datetime.date, datetime.datetime}:  # calamine returns midnight as a date
        midnight = datetime.time()
        cells = [
            datetime.datetime.combine(cell, midnight) if type(cell) is datetime.date else cell
            for cell in cells
        ]
    is_unsigned = types == {int} and max(filter(None, cells), default=0) >= 1 << 63
    try:
        array = pyarrow.chunked_array([cells], pyarrow.uint64() if is_unsigned else None)
        if len(types) <= 1 and types <= _PRIMITIVE_TYPES:
            return array
        is_exact = is_parquet_type(array.type) and _is_equal(cells, convert_arrow_cells(array))
    except _CONVERSION_ERRORS:
        return None
    return array if is_exact else None


def _is_equal(expected: Any, actual: Any) -> bool:
    """Compare values, where 1 equals 1.0 but not True, and a missing key equals null."""
    if hasattr(expected, "tolist"):  # NumPy
        is_temporal = expected.dtype.kind in "mM"
        return is_temporal or _is_equal(expected.tolist(), actual)
    if isinstance(expected, dict):
        return (
            isinstance(actual, dict)
            and expected.keys() <= actual.keys()
            and all(_is_equal(expected.get(key), value) for key, value in actual.items())
        )
    if isinstance(expected, list | tuple | set):
        is_sequence = isinstance(actual, list | tuple) and len(expected) == len(actual)
        return is_sequence and all(map(_is_equal, expected, actual))
    if isinstance(expected, bool) != isinstance(actual, bool):
        return False
    return bool(expected == actual or (expected != expected and actual != actual))


def convert_frame_column(column: Any) -> Any:
    """Return a typed column as a chunked array, or None if its cells are arbitrary objects."""
    if str(getattr(column, "dtype", "")).lower() == "object":
        return None
    try:
        array = column.to_arrow() if hasattr(column, "to_arrow") else column
        array = pyarrow.array(array) if hasattr(array, "isna") else array
    except _CONVERSION_ERRORS:
        return None
    return pyarrow.chunked_array([array]) if isinstance(array, pyarrow.Array) else array
