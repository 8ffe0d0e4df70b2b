"""`deduplicate(out=)` returns every cell with its value and type, or names the cell."""

import bz2
import csv
import datetime
import gzip
import json
import lzma
import uuid
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas
import polars
import pyarrow
import pytest
import xlsxwriter
from pyarrow import parquet

import naive
import simcut
from simcut import InputError

TEXTS = ["my order", "my order", "the app"]
KEPT_ROWS = [0, 2]
EXTREME_TIMES = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1), None]


class UnusableModel(naive.BagOfWordsModel):
    def encode(self, *arguments, **keywords):
        raise AssertionError("the output must be rejected before embedding")


@pytest.fixture(autouse=True)
def change_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def run_dedup(corpus, out, dropped=None, **options):
    model = options.pop("model", None) or naive.BagOfWordsModel()
    return simcut.deduplicate(
        corpus, model=model, threshold=0.99, out=out, dropped=dropped, **options
    )


def assert_rejected(corpus, out, message, **options):
    with pytest.raises(InputError, match=message):
        run_dedup(corpus, out, model=UnusableModel(), **options)


def read_json_lines(path):
    with open(path, encoding="utf-8") as file:  # noqa: PTH123
        return [json.loads(line, parse_constant=pytest.fail) for line in file]


def write_json_lines(path, **columns):
    rows = zip(TEXTS, *columns.values(), strict=True)
    with open(path, "w", encoding="utf-8") as file:  # noqa: PTH123
        file.writelines(
            json.dumps(dict(zip(["text", *columns], row, strict=True))) + "\n" for row in rows
        )


def create_arrow_table():
    """One column per Arrow type that Parquet stores, with extreme values and a null."""
    pa = pyarrow
    cases = [(None, None, pa.null()), (True, False, pa.bool_())]
    for dtype in "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64":
        cases.append((np.iinfo(dtype).min, np.iinfo(dtype).max, pa.type_for_alias(dtype)))
    cases += [(0.1, float("-inf"), pa.float32()), (0.1 + 0.2, 5e-324, pa.float64())]
    cases += [(np.float16(0.5), np.float16(3), pa.float16())]
    cases += [("", "=é\r\n", t) for t in (pa.string(), pa.large_string(), pa.string_view())]
    binary_types = pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(2)
    cases += [(b"\xff\0", b"ab", t) for t in binary_types]
    decimal_types = (
        pa.decimal32(5, 2),
        pa.decimal64(12, 2),
        pa.decimal128(38, 2),
        pa.decimal256(70, 2),
    )
    cases += [(Decimal("-1.50"), Decimal("999.99"), t) for t in decimal_types]
    cases += [(2**31 - 1, -800_000, pa.date32()), (1, 86_400_000, pa.time32("ms"))]
    cases += [(1, 86_399_999_999, pa.time64(unit)) for unit in ("us", "ns")]
    for unit in "ms", "us", "ns":
        types = pa.timestamp(unit), pa.timestamp(unit, "Asia/Tokyo"), pa.duration(unit)
        cases += [(2**63 - 1, -1, t) for t in types]
    list_types = pa.list_, pa.large_list, pa.list_view, lambda item: pa.list_(item, 2)
    cases += [(["a", None], ["b", "c"], create(pa.string())) for create in list_types]
    cases += [([("k", 1)], [], pa.map_(pa.string(), pa.int8()))]
    cases += [({"at": [2**62]}, {"at": None}, pa.struct({"at": pa.list_(pa.timestamp("us"))}))]
    cases += [("b", "a", pa.dictionary(pa.int32(), pa.string())), ("{}", "[1]", pa.json_())]
    cases += [(uuid.UUID(int=1).bytes, uuid.UUID(int=2).bytes, pa.uuid())]
    columns = {str(t): pa.array([first, second, None], t) for first, second, t in cases}
    columns["invalid UTF-8"] = pa.array([b"\xff", b"\xfe", None]).view(pa.string())
    return pa.table({"text": TEXTS, **columns}, metadata={"owner": "me"})


def assert_same_rows(actual, expected, rows):
    for name in expected.column_names:
        assert actual[name].type == expected[name].type, name
        assert len(actual) == len(rows)
        for index, row in enumerate(rows):
            assert actual[name].slice(index, 1).equals(expected[name].slice(row, 1)), name


@pytest.mark.parametrize("is_file", [True, False])
def test_every_arrow_type_round_trips_through_parquet(is_file):
    parquet.write_table(table := create_arrow_table(), "t.parquet")
    run_dedup("t.parquet" if is_file else table, "k.parquet", "d.parquet")
    expected, kept = parquet.read_table("t.parquet"), parquet.read_table("k.parquet")
    assert kept.schema.metadata == {b"owner": b"me"}
    assert_same_rows(kept, expected, KEPT_ROWS)
    assert_same_rows(parquet.read_table("d.parquet"), expected.drop_columns("text"), [1])


def test_every_arrow_type_has_an_exact_text_form():
    parquet.write_table(create_arrow_table(), "t.parquet")
    run_dedup("t.parquet", "k.jsonl")
    run_dedup("t.parquet", "k.xlsx")
    first, last = read_json_lines("k.jsonl")
    assert set(last.values()) == {"the app", None}
    expected = {
        "uint64": 0,
        "int64": -(2**63),
        "double": 0.30000000000000004,
        "binary": "/wA=",
        "decimal128(38, 2)": "-1.50",
        "date32[day]": "5881580-07-11",
        "time64[ns]": "00:00:00.000000001",
        "timestamp[ns]": "2262-04-11 23:47:16.854775807",
        "timestamp[us, tz=Asia/Tokyo]": "294247-01-10T04:00:54.775807Z",
        "map<string, int8>": [["k", 1]],
        "extension<arrow.uuid>": str(uuid.UUID(int=1)),
    }
    assert {name: first[name] for name in expected} == expected
    cells = dict(zip(*[*openpyxl.load_workbook("k.xlsx").active.values][:2], strict=True))
    assert (cells["int64"], cells["double"]) == (str(-(2**63)), 0.30000000000000004)
    assert cells["timestamp[ns]"] == expected["timestamp[ns]"]
    with open("k.dropped.csv", newline="", encoding="utf-8") as file:  # noqa: PTH123
        (dropped,) = csv.DictReader(file)
    assert (dropped["duplicate_int8"], dropped["float"], dropped["string"]) == (
        "-128",
        "-inf",
        "'=é\r\n",
    )
    assert dropped["time32[ms]"] == "24:00:00.000000000"


def test_int96_timestamps_keep_their_dates_and_nanoseconds():
    table = pyarrow.table(
        {
            "text": TEXTS,
            "valid_to": EXTREME_TIMES,
            "history": [EXTREME_TIMES, None, []],
            "precise": pyarrow.array([1_700_000_000_123_456_789, -1, None], "timestamp[ns]"),
        }
    )
    parquet.write_table(table, "t.parquet", flavor="spark")
    run_dedup("t.parquet", "k.parquet", "d.jsonl")
    assert parquet.read_table("k.parquet").to_pylist() == table.take(KEPT_ROWS).to_pylist()
    (dropped,) = read_json_lines("d.jsonl")
    assert dropped["valid_to"] == "0001-01-01 00:00:00"
    assert dropped["duplicate_valid_to"] == "9999-12-31 00:00:00"


def create_pandas_frame():
    return pandas.DataFrame(
        {
            "text": TEXTS,
            "count": pandas.array([2**60 + 1, 1, None], "Int64"),
            "small": np.array([1, 2, 3], np.int8),
            "ratio": np.array([np.nan, 1, np.inf], np.float32),
            "kind": pandas.Categorical(["b", "a", None], ["b", "a", "c"], ordered=True),
            "at": pandas.to_datetime([1, 2, None], utc=True).tz_convert("Europe/Paris"),
            "month": pandas.period_range("2024-01", periods=3, freq="M"),
            "price": [Decimal("1.50"), None, Decimal("2.25")],
        },
        index=pandas.RangeIndex(10, 13, name="ticket"),
    )


@pytest.mark.parametrize("is_file", [True, False])
def test_pandas_dtypes_and_named_index_round_trip(is_file):
    (frame := create_pandas_frame()).to_parquet("t.parquet")
    run_dedup("t.parquet" if is_file else frame, "k.parquet")
    pandas.testing.assert_frame_equal(pandas.read_parquet("k.parquet"), frame.iloc[KEPT_ROWS])


@pytest.mark.parametrize("source", ["file", "frame", "lazy frame"])
def test_polars_dtypes_round_trip(source):
    frame = polars.DataFrame(
        [
            polars.Series("text", TEXTS),
            polars.Series("at", [1, 2, None]).cast(polars.Datetime("ns", "UTC")),
            polars.Series("time", [1, 2, None]).cast(polars.Time),
            polars.Series("kind", ["b", "a", None], polars.Enum(["b", "a"])),
            polars.Series("pair", [[1, 2], [3, 4], None], polars.Array(polars.UInt8, 2)),
            polars.Series("nested", [{"tags": ["a"]}, None, {"tags": []}]),
        ]
    )
    frame.write_parquet("t.parquet")
    run_dedup(
        {"file": "t.parquet", "frame": frame, "lazy frame": frame.lazy()}[source], "k.parquet"
    )
    kept = polars.read_parquet("k.parquet")
    assert kept.schema == frame.schema
    assert kept.equals(frame[KEPT_ROWS])


def test_duckdb_types_round_trip_or_are_named():
    duckdb = pytest.importorskip("duckdb")
    columns = """uuid() u, '{"a": 1}'::json j, 'infinity'::date d, 'infinity'::timestamp t, now() n,
        '12:00:00+02'::timetz z, map {'a': 1} m, 1.5::decimal(4, 1) p, '\\xff'::blob b"""
    with duckdb.connect(config={"threads": 1}) as database:
        database.sql(f"copy (select unnest({TEXTS}) as text, {columns}) to 't.parquet'")
        run_dedup("t.parquet", "k.parquet")
        source, kept = database.sql("from 't.parquet'"), database.sql("from 'k.parquet'")
        assert kept.types == source.types
        expected, actual = (x.select("columns(*)::varchar").fetchall() for x in (source, kept))
        assert actual == [expected[row] for row in KEPT_ROWS]
        database.sql("copy (select 'my order' as text, interval 3 month as term) to 'i.parquet'")
    assert simcut.read_corpus("i.parquet").rows == ["my order"]
    assert_rejected("i.parquet", "k.parquet", "column 'term': the Parquet type INTERVAL")


@pytest.mark.parametrize(
    ("source", "out"), [("gz", "zst"), ("zst", "bz2"), ("bz2", "xz"), ("xz", "")]
)
def test_compression_follows_the_name_of_the_output(tmp_path, source, out):
    zstd = SimpleNamespace(
        compress=lambda raw: pyarrow.compress(raw, "zstd", asbytes=True),
        decompress=lambda raw: pyarrow.input_stream(pyarrow.py_buffer(raw), "zstd").read(),
    )
    codecs = {"gz": gzip, "zst": zstd, "bz2": bz2, "xz": lzma}
    (tmp_path / f"t.csv.{source}").write_bytes(
        codecs[source].compress(b"text;n\r\na b;1\r\na b;2\r\n")
    )
    run_dedup(f"t.csv.{source}", name := f"k.csv.{out}".rstrip("."))
    raw = (tmp_path / name).read_bytes()
    assert (codecs[out].decompress(raw) if out else raw) == b"text;n\r\na b;1\r\n"
    assert (tmp_path / "k.dropped.csv").exists()
    run_dedup(f"t.csv.{source}", f"k.jsonl.{source}")  # an equal last suffix is not an equal format
    raw = codecs[source].decompress((tmp_path / f"k.jsonl.{source}").read_bytes())
    assert json.loads(raw) == {"text": "a b", "n": "1"}


@pytest.mark.parametrize("source", ["t.parquet", "t.jsonl", "records", "frame"])
def test_rows_with_a_vector_column_are_written_as_table_rows(source):
    vectors = [[1.0, 0.0], [1.0, 0.0], [0.0, 1.0]]
    write_json_lines("t.jsonl", v=vectors)
    records = read_json_lines("t.jsonl")
    parquet.write_table(pyarrow.Table.from_pylist(records), "t.parquet")
    corpus = {"records": records, "frame": pandas.DataFrame(records)}.get(source, source)
    simcut.deduplicate(corpus, column="v", threshold=0.9, out="k.parquet", dropped="d.jsonl")
    assert parquet.read_table("k.parquet").to_pylist() == records[::2]
    assert read_json_lines("d.jsonl")[0].items() >= records[1].items()
    simcut.deduplicate(corpus, column="v", threshold=0.9, out="k.npy")
    assert np.load("k.npy").tolist() == vectors[::2]


def test_unused_int128_column_is_readable_but_not_copied():
    polars.DataFrame(
        {"text": TEXTS, "hash": polars.Series([1, 2, 3], dtype=polars.Int128)}
    ).write_parquet("t.parquet")
    assert simcut.read_corpus("t.parquet").rows == TEXTS
    assert_rejected("t.parquet", "k.csv", "column 'hash'")


def test_parquet_files_with_different_schemas_are_merged_exactly(tmp_path):
    parquet.write_table(
        pyarrow.table({"text": TEXTS[:2], "n": pyarrow.array([1, 2], "int8")}), "a.pq"
    )
    parquet.write_table(pyarrow.table({"text": TEXTS[2:], "n": [2**60], "x": [b"x"]}), "b.pq")
    run_dedup(tmp_path / "[ab].pq", "k.parquet")
    expected = {"text": TEXTS[1:], "n": [1, 2**60], "x": [None, b"x"]}
    assert parquet.read_table("k.parquet").to_pydict() == expected
    parquet.write_table(pyarrow.table({"text": ["a box"], "x": ["x"]}), "c.pq")
    assert_rejected(tmp_path / "[bc].pq", "k.parquet", r"c\.pq, row 1, column 'x'")


@pytest.mark.parametrize("source", ["t.jsonl", "t.parquet"])
def test_non_finite_numbers_are_null_in_json(source):
    columns = {"x": [np.nan, np.inf, -np.inf], "y": [{"z": [np.nan]}] * 3, "s": ['"NaN\\'] * 3}
    write_json_lines("t.jsonl", **columns)
    parquet.write_table(pyarrow.table({"text": TEXTS, **columns}), "t.parquet")
    run_dedup(source, "k.jsonl", "d.jsonl")
    for record in *read_json_lines("k.jsonl"), *read_json_lines("d.jsonl"):
        assert (record["x"], record["y"], record["s"]) == (None, {"z": [None]}, '"NaN\\')


def test_objects_without_a_struct_type_use_the_parquet_json_type():
    columns = {"meta": [{}] * 3, "mixed": [{"a": 1}, None, {"a": [True]}]}
    write_json_lines("t.jsonl", **columns, big=[2**64 - 1, 0, None], number=[1, 2, 2.5])
    run_dedup("t.jsonl", "k.parquet", "d.parquet")
    kept = parquet.read_table("k.parquet")
    for name, cells in columns.items():
        assert kept[name].type == pyarrow.json_()
        assert [*map(json.loads, kept[name].to_pylist())] == cells[::2]
    assert (kept["big"].to_pylist(), kept["number"].to_pylist()) == ([2**64 - 1, None], [1, 2.5])


@pytest.mark.parametrize(
    "cells", [[1, 2, "3"], [1.5, 2, True], [0.5, 1, 2**53 + 1], [1, 2, 2**64], ["a", "b", "\ud83d"]]
)
def test_cell_without_a_parquet_type_is_named(cells):
    write_json_lines("t.jsonl", x=cells)
    assert_rejected("t.jsonl", "k.parquet", "t.jsonl, line 3, column 'x'")
    assert_rejected("t.jsonl", "k.jsonl", "t.jsonl, line 3, column 'x'", dropped="d.parquet")


def test_frame_arrays_are_written_whole_and_other_objects_are_named():
    frame = pandas.DataFrame({"text": TEXTS, "x": [np.arange(2000)] * 3})
    run_dedup(frame, "k.csv")
    assert json.loads(pandas.read_csv("k.csv")["x"][0]) == [*range(2000)]
    assert_rejected(frame.assign(x=[1, object(), 3]), "k.csv", "row 1, column 'x'")


def test_negative_numbers_are_not_escaped_in_csv(tmp_path):
    (tmp_path / "t.csv").write_text("text,x,y\nmy order,1,a\nmy order,-2.5,-2+3\n")
    run_dedup("t.csv", "k.csv")
    assert pandas.read_csv("k.dropped.csv").loc[0, ["x", "y"]].tolist() == [-2.5, "'-2+3"]


def write_workbook(**columns):
    workbook = openpyxl.Workbook()
    for row in ["text", *columns], *zip(TEXTS, *columns.values(), strict=True):
        workbook.active.append(row)
    workbook.save("t.xlsx")


def test_workbook_cells_keep_their_types_in_every_format():
    columns = {
        "id": [1, 2, 3],
        "code": ["007", "008", None],
        "flag": [True, False, False],
        "at": [datetime.datetime(2024, 5, 1), None, datetime.datetime(9999, 12, 31, 9, 30)],
        "duration": [datetime.timedelta(hours=30), None, datetime.timedelta(minutes=1)],
    }
    write_workbook(**columns)
    expected = {name: cells[::2] for name, cells in ({"text": TEXTS} | columns).items()}
    run_dedup("t.xlsx", "k.parquet", "d.jsonl")
    assert repr(parquet.read_table("k.parquet").to_pydict()) == repr(expected)
    assert read_json_lines("d.jsonl")[0].items() >= {"id": 2, "flag": False, "at": None}.items()
    run_dedup("t.xlsx", "k.xlsx")
    actual = {
        name: cells
        for name, *cells in zip(*openpyxl.load_workbook("k.xlsx").active.values, strict=True)
    }
    assert repr(actual) == repr(expected)


def test_workbook_error_cells_are_carried_over():
    write_workbook(x=["#DIV/0!", "#N/A", 1])
    run_dedup("t.xlsx", "k.xlsx")
    cell = openpyxl.load_workbook("k.xlsx").active["B2"]
    assert (cell.value, cell.data_type) == ("#DIV/0!", "e")
    assert pandas.read_csv("k.dropped.csv", keep_default_na=False)["x"].tolist() == ["#N/A"]
    assert_rejected("t.xlsx", "k.parquet", "row 2, column 'x'.*#DIV/0!")


@pytest.mark.parametrize("out", ["k.xlsx", "k.csv"])
@pytest.mark.parametrize("cell", ["=1+1", datetime.date(1850, 1, 1)])
def test_workbook_cell_without_a_readable_value_is_named(cell, out):
    write_workbook(x=[None, None, cell])
    assert simcut.read_corpus("t.xlsx").rows == TEXTS
    assert_rejected("t.xlsx", out, "t.xlsx, cell B4")


def test_saved_formula_value_is_copied_and_a_placeholder_is_rejected():
    for name, value in ("saved.xlsx", 2), ("placeholder.xlsx", 0):
        with xlsxwriter.Workbook(name) as workbook:
            workbook.add_worksheet("Empty")
            sheet = workbook.add_worksheet()
            sheet.write_column(0, 0, ["text", *TEXTS])
            sheet.write(0, 1, "x")
            sheet.write_formula(1, 1, "=1+1", None, value)
    run_dedup("saved.xlsx", "k.xlsx")
    assert openpyxl.load_workbook("k.xlsx").active["B2"].value == 2
    assert_rejected("placeholder.xlsx", "k.xlsx", r"cell B2: the formula =1\+1")


def test_workbook_limits_are_checked_before_embedding(tmp_path):
    (tmp_path / "t.txt").write_text("a\n" * (1 << 20))
    assert_rejected("t.txt", "k.xlsx", "1,048,577 rows to k.xlsx")
    write_json_lines("t.jsonl", x=["", "", "a" * 32_768])
    assert_rejected("t.jsonl", "k.xlsx", "line 3, column 'x': 32,768 characters")
