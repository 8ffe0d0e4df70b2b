"""Parquet files as tables."""

import json
import re
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from simcut.core.errors import InputError
from simcut.io.arrow_readers import convert_typed_column
from simcut.io.source import Source
from simcut.io.table import Table

# Arrow reads these logical types as plain bytes, so a copy would have another type.
_UNSUPPORTED_FIELD = re.compile(r"field_id=\S+ (.*) \((Interval|Variant|Geometry|Geography)\b")


class ParquetContent(NamedTuple):
    table: Any
    error: str | None  # set if a copy of `table` would alter a column
    has_utc_times: bool  # a property of TIME columns that Arrow's types do not record


def _read_file(source: Source, int96_unit: str) -> tuple[Any, Any, str | None]:
    """Return the Arrow table, the Parquet schema, and any error in the stored Arrow schema."""
    import pyarrow
    from pyarrow import parquet

    def parse_content(raw: bytes) -> tuple[Any, Any]:
        file = parquet.ParquetFile(
            pyarrow.BufferReader(raw), coerce_int96_timestamp_unit=int96_unit
        )
        return file.read(), file.schema

    raw = source.read_bytes()
    try:
        try:
            return *parse_content(raw), None
        except pyarrow.ArrowNotImplementedError as error:
            # Polars records types that Arrow lacks, such as Int128. Use the Parquet types instead.
            return *parse_content(b"ARROW:ignore".join(raw.rsplit(b"ARROW:schema", 1))), str(error)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{source.name} is not a readable Parquet file: {error}") from None


def read_parquet(source: Source) -> Table:
    # At Arrow's default of nanoseconds, INT96 timestamps outside 1677 to 2262 overflow.
    table = _read_file(source, "us")[0]
    columns = [*map(convert_typed_column, table.columns)]
    return Table(source.name, table.column_names, columns, range(1, len(table) + 1), "row")


def read_exact_parquet(source: Source) -> ParquetContent:
    """Read every column at full precision, to copy it to an output."""
    table, schema, arrow_error = _read_file(source, "us")
    error, description = None, str(schema)
    if match := _UNSUPPORTED_FIELD.search(description):
        error = f"column {match[1]!r}: the Parquet type {match[2].upper()} cannot be copied"
    elif arrow_error:
        names = [field.name for field in table.schema if "fixed_size_binary[16]" in str(field.type)]
        error = f"column {' or '.join(map(repr, names))}: the type cannot be copied ({arrow_error})"
    if any(column.physical_type == "INT96" for column in schema):
        for index, wrapped in enumerate(_read_file(source, "ns")[0].columns):
            column, field = table.column(index), table.field(index)
            # An unsafe cast overflows as the nanosecond read does, so only real nanoseconds differ.
            if column.type == wrapped.type or column.cast(wrapped.type, safe=False) == wrapped:
                continue
            try:
                column.cast(wrapped.type)
            except ValueError:
                error = (
                    f"column {field.name!r}: nanosecond timestamps only span the years 1677 to 2262"
                )
            table = table.set_column(index, field.with_type(wrapped.type), wrapped)
    error = error and f"{source.name}, {error}. Convert or drop the column."
    has_utc_times = (
        "Time(isAdjustedToUTC=true" in description
        and "Time(isAdjustedToUTC=false" not in description
    )
    return ParquetContent(_materialize_range_index(table), error, has_utc_times)


def _materialize_range_index(table: Any) -> Any:
    """pandas stores consecutive index values as metadata, which is wrong for a subset of the rows."""
    import pyarrow

    try:
        metadata = table.schema.pandas_metadata
        (index,) = metadata["index_columns"]
        name, bounds = index["name"], (index["start"], index["stop"], index["step"])
        if name is None or name in table.column_names or len(range(*bounds)) != len(table):
            return table
        entry = {
            "name": name,
            "field_name": str(name),
            "pandas_type": "int64",
            "numpy_type": "int64",
        }
        metadata["columns"].append(entry | {"metadata": None})
    except (TypeError, ValueError, LookupError, AttributeError):  # no range index
        return table
    metadata["index_columns"] = [str(name)]
    table = table.append_column(str(name), pyarrow.array(np.arange(*bounds, dtype=np.int64)))
    return table.replace_schema_metadata(table.schema.metadata | {b"pandas": json.dumps(metadata)})


def write_parquet(file: BinaryIO, arrays: list[Any], schema: Any, has_utc_times: bool) -> None:
    import pyarrow
    from pyarrow import parquet

    table = pyarrow.Table.from_arrays(arrays, schema=schema).combine_chunks()
    parquet.write_table(table, file, write_time_adjusted_to_utc=has_utc_times)
