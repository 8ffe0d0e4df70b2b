"""Random tables, written by `write_table` and read back by independent libraries."""

import csv
import datetime
import json
import re

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings, strategies
from pyarrow import parquet

from simcut.io.arrow_conversion import CellConversionError, convert_to_arrow
from simcut.io.cells import InputColumn
from simcut.io.table_writer import write_table

seeded = settings(max_examples=15, derandomize=True, deadline=None, database=None)
FRAGMENTS = [
    *"a1 ,;\"'\t\r\n=+-@<&\\é猫👍\x01\u2028",
    "_x0041_",
    "<r>",
    "</r>",
    "NaN",
    "http://a.b",
]
texts = strategies.lists(strategies.sampled_from(FRAGMENTS), max_size=4).map("".join)
floats = strategies.floats(allow_nan=False, allow_infinity=False)
scalars = strategies.none() | strategies.booleans() | strategies.integers() | floats | texts
json_values = strategies.recursive(
    scalars,
    lambda items: (
        strategies.lists(items, max_size=2) | strategies.dictionaries(texts, items, max_size=2)
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@seeded
@given(rows=strategies.lists(strategies.tuples(texts, floats), max_size=5), name=texts)
def test_result_tables_round_trip(directory, rows, name):
    columns = {name: [row[0] for row in rows], "score": [row[1] for row in rows]}
    batches = [
        {name: columns[name][section], "score": np.array(columns["score"][section])}
        for section in (slice(2), slice(2, None))
    ]
    for suffix in "parquet", "json", "csv", "tsv":
        write_table(directory / f"t.{suffix}", batches)
    assert parquet.read_table(directory / "t.parquet").to_pydict() == columns
    records = json.loads((directory / "t.json").read_text())
    assert records == [dict(zip(columns, row, strict=True)) for row in rows]
    expected_texts = [re.sub(r"^(?=[-=+@\t\r])", "'", text) for text in (name, *columns[name])]
    for suffix, delimiter in ("csv", ","), ("tsv", "\t"):
        with (directory / f"t.{suffix}").open(newline="", encoding="utf-8") as file:
            actual_texts, (_, *scores) = zip(*csv.reader(file, delimiter=delimiter), strict=True)
        assert ([*actual_texts], [*map(float, scores)]) == (expected_texts, columns["score"])


@seeded
@given(cells=strategies.lists(json_values, max_size=4))
def test_json_cells_round_trip_with_their_types(directory, cells):
    write_table(directory / "t.jsonl", [{"x": InputColumn(cells)}])
    lines = (directory / "t.jsonl").read_bytes().splitlines()
    assert repr([json.loads(line)["x"] for line in lines]) == repr(cells)


def normalize_value(value):
    """Remove the differences that Parquet may introduce: null fields, and 1.0 for 1."""
    if isinstance(value, dict):
        return {key: normalize_value(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [*map(normalize_value, value)]
    return ("bool", value) if isinstance(value, bool) else value


@settings(seeded, max_examples=50)
@given(cells=strategies.lists(json_values, min_size=1, max_size=3))
def test_parquet_cells_round_trip_or_are_rejected(directory, cells):
    try:
        array = convert_to_arrow(cells)
    except CellConversionError:
        assert len(cells) > 1 or not -(2**63) <= cells[0] < 2**64
        return
    write_table(directory / "t.parquet", [{"x": InputColumn(array)}])
    actual = parquet.read_table(directory / "t.parquet")["x"].to_pylist()
    if "json" in str(array.type):
        actual = [text and json.loads(text) for text in actual]
    assert normalize_value(actual) == normalize_value(cells)


@settings(seeded, max_examples=10)
@given(cells=strategies.lists(scalars | strategies.datetimes(), min_size=20, max_size=20))
def test_workbook_cells_round_trip_as_values_or_exact_text(directory, cells):
    cells = [*cells, *(x.replace(microsecond=0) for x in cells if isinstance(x, datetime.datetime))]
    write_table(directory / "t.xlsx", [{"row": np.arange(len(cells)), "x": InputColumn(cells)}])
    _, *rows = openpyxl.load_workbook(directory / "t.xlsx").active.rows
    for cell, (_, actual) in zip(cells, rows, strict=True):
        if isinstance(cell, str) and cell:
            assert actual.data_type == "s"
            # openpyxl removes the escape of a literal `_x`, and leaves those of control characters.
            assert re.sub("_x000([1D])_", lambda m: chr(int(m[1], 16)), actual.value) == cell
        elif type(cell) is int and abs(cell) >= 10**15:
            assert actual.value == str(cell)
        elif isinstance(cell, datetime.datetime):
            is_exact = cell >= datetime.datetime(1900, 3, 1) and not cell.microsecond % 1000
            assert actual.value == (cell if is_exact else str(cell))
        else:
            assert actual.value == (None if cell == "" else cell)
            assert isinstance(actual.value, bool) == isinstance(cell, bool)
