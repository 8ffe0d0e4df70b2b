"""Writer for a subset of a corpus's rows. Output in the input's format is not reformatted."""

import itertools
import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from simcut.core.errors import InputError
from simcut.io import source as formats
from simcut.io.atomic_write import write_atomically
from simcut.io.corpus import Corpus, CorpusPart
from simcut.io.data_files import strip_compression_suffix
from simcut.io.decoding import decode_bytes
from simcut.io.input_table import InputTable
from simcut.io.parquet import write_parquet
from simcut.io.source import get_path_format
from simcut.io.table_writer import ColumnBatch, get_table_format, write_table
from simcut.io.workbooks import (
    check_sheet_size,
    convert_to_sheet_cell,
    read_typed_sheet,
    write_sheet,
)

SubsetWriter = Callable[[np.ndarray], None]  # takes a boolean mask of the rows to keep
_NON_FINITE_NUMBER = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*+"?)|NaN|-?Infinity')  # or a string


def _can_preserve_format(corpus: Corpus, path: Path) -> bool:
    """Return whether the input files can be filtered and concatenated without conversion."""
    sources = [part.source for part in corpus.parts if part.source]
    is_nested = any(part.table and part.table.row_unit == "item" for part in corpus.parts)
    if is_nested or len(sources) < len(corpus.parts):
        return False
    output_format = get_path_format(path) or formats.LINES
    if len(sources) > 1:
        return {output_format, *(source.format for source in sources)} == {formats.JSON_LINES}
    if sources[0].format == formats.WORKBOOK:
        return path.suffix.lower() == ".xlsx"
    suffix, input_suffix = (
        strip_compression_suffix(x).suffix.lower() for x in (path, sources[0].path)
    )
    return sources[0].format == output_format or suffix == input_suffix


def prepare_subset_writer(table: InputTable, path: Path) -> SubsetWriter:
    """Return a function that writes rows of `table` to `path`, which is not a .npy file.

    Raise InputError now, before the join, if the format cannot hold the rows or one of the cells.
    """
    corpus, output_format = table.corpus, get_path_format(path)
    has_table = any(part.table for part in corpus.parts)
    if output_format == formats.VECTORS or any(
        part.table is None and not isinstance(part.rows, list) for part in corpus.parts
    ):
        raise InputError(
            f"Cannot write {corpus.name} to {path}: a .npy input requires an uncompressed .npy "
            "output, and texts require another format."
        )
    if _can_preserve_format(corpus, path):
        source = corpus.parts[0].source
        assert source is not None
        if source.format == formats.WORKBOOK:
            return _prepare_sheet_copy(corpus.parts[0], path)
        if source.format == formats.PARQUET:
            return _prepare_parquet_writer(table, path)
        return partial(_copy_parts, corpus, path)
    if output_format in (formats.LINES, None) and not has_table:
        return partial(_write_lines, corpus, path)
    output_format = get_table_format(path)
    check_no_skipped_rows(corpus, path)
    if output_format == formats.PARQUET:
        return _prepare_parquet_writer(table, path)
    if output_format == formats.WORKBOOK:
        check_sheet_size(path, len(corpus) + 1)
    table.check_readable()
    columns = table.merge_columns(output_format)
    if output_format == formats.WORKBOOK:
        check_sheet_size(path, 1, len(columns))
        for name, column in columns.items():
            table.check_cells(name, column.tolist(), convert_to_sheet_cell)
    # Conversion to CSV must escape text that was not a formula in the input format.
    input_formats = {part.source and part.source.format for part in corpus.parts}
    is_delimited = input_formats <= {formats.DELIMITED, formats.TSV}

    def write_rows(keep: np.ndarray) -> None:
        rows = np.flatnonzero(keep)
        batch: ColumnBatch = {name: column.take_rows(rows) for name, column in columns.items()}
        write_table(path, [batch], is_delimited)

    return write_rows


def check_no_skipped_rows(corpus: Corpus, path: Path) -> None:
    if corpus.skipped:
        raise InputError(
            f"A bad row cannot be converted for {path} and would be lost. Fix it, or use a single "
            f"input file and the same output format. {corpus.skipped[0]}"
        )


def write_subset(corpus: Corpus, keep: np.ndarray, path: Path) -> None:
    """Write the rows of `corpus` that the boolean mask `keep` selects."""
    prepare_subset_writer(InputTable(corpus), path)(keep)


def _prepare_parquet_writer(table: InputTable, path: Path) -> SubsetWriter:
    table.check_readable()
    columns = table.merge_columns(formats.PARQUET).values()
    schema, has_utc_times = table.get_schema(), table.has_utc_times

    def write_rows(keep: np.ndarray) -> None:
        arrays = [column.take_rows(np.flatnonzero(keep)).values for column in columns]
        with write_atomically(path) as file:
            write_parquet(file, arrays, schema, has_utc_times)

    return write_rows


def _prepare_sheet_copy(part: CorpusPart, path: Path) -> SubsetWriter:
    source, table = part.source, part.table
    assert source is not None
    assert table is not None
    rows, error = read_typed_sheet(source)
    if error:
        raise InputError(error)

    def write_rows(keep: np.ndarray) -> None:
        dropped_numbers = set(table.row_numbers[~keep].tolist())
        kept_rows = (row for number, row in enumerate(rows, 1) if number not in dropped_numbers)
        with write_atomically(path) as file:
            write_sheet(file, kept_rows, path)

    return write_rows


def _write_lines(corpus: Corpus, path: Path, keep: np.ndarray) -> None:
    with write_atomically(path) as file:
        file.writelines(f"{text}\n".encode() for text in itertools.compress(corpus.rows, keep))


def _copy_parts(corpus: Corpus, path: Path, keep: np.ndarray) -> None:
    with write_atomically(path) as file:
        part_ends = np.cumsum([len(part.rows) for part in corpus.parts])
        for part, part_mask in zip(corpus.parts, np.split(keep, part_ends[:-1]), strict=True):
            _copy_kept_rows(part, part_mask, file, is_only_part=len(corpus.parts) == 1)


def _copy_kept_rows(part: CorpusPart, keep: np.ndarray, file: Any, is_only_part: bool) -> None:
    """Re-read the part's file and write it to `file` without the dropped rows."""
    source, table = part.source, part.table
    assert source is not None
    text, encode = decode_bytes(source.read_bytes(), source.name, source.options.get("encoding"))
    if table and table.row_unit == "record":
        text = _filter_json_array(text, keep)
    else:
        lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)
        for row in np.flatnonzero(~keep).tolist():
            start, stop = table.get_line_range(row) if table else (row, row + 1)
            lines[start:stop] = [""] * (stop - start)
        text = "".join(lines)
    if source.format in (formats.JSON, formats.JSON_LINES) and (
        "NaN" in text or "Infinity" in text
    ):
        text = "\n".join(map(_replace_non_finite_numbers, text.split("\n")))
    if not is_only_part:  # concatenated parts are UTF-8 and end with a newline
        text, encode = text.removesuffix("\n") + "\n" * bool(text), str.encode
    file.write(encode(text))


def _replace_non_finite_numbers(line: str) -> str:
    """Python's `json` module reads and writes NaN and Infinity, but they are not valid JSON."""
    if "NaN" not in line and "Infinity" not in line:
        return line
    return _NON_FINITE_NUMBER.sub(lambda match: match[1] or "null", line)


def _filter_json_array(text: str, keep: np.ndarray) -> str:
    """Remove records by slicing the source text, which preserves numbers and escape sequences."""
    if not text.lstrip().startswith("["):  # a single record
        return text if keep[0] else "[]\n"
    start = prefix_length = text.index("[") + 1
    records, decoder, whitespace = [], json.JSONDecoder(), re.compile(r"\s*")
    for _ in keep:
        stop = decoder.raw_decode(text, whitespace.match(text, start).end())[1]  # type: ignore[union-attr]
        records.append(text[start:stop])
        start = whitespace.match(text, stop).end() + 1  # type: ignore[union-attr]
    return text[:prefix_length] + ",".join(itertools.compress(records, keep)) + text[stop:]
