"""Reading well-formed files, compared with pandas."""

import functools
import tempfile
from pathlib import Path

import pandas

import simcut
from harness import Job, Runner, create_benchmark
from texts import generate_short_texts

PANDAS, PANDAS_TO_LIST = "pandas", "pandas + `tolist`"
# File extension: pandas reader, name of the DataFrame's writer method, writer options.
FORMATS = {
    "csv": (pandas.read_csv, "to_csv", {"index": False}),
    "tsv": (functools.partial(pandas.read_csv, sep="\t"), "to_csv", {"index": False, "sep": "\t"}),
    "jsonl": (
        functools.partial(pandas.read_json, lines=True, engine="pyarrow"),
        "to_json",
        {"lines": True, "orient": "records"},
    ),
    "parquet": (pandas.read_parquet, "to_parquet", {}),
    "xlsx": (
        functools.partial(pandas.read_excel, engine="calamine"),
        "to_excel",
        {"index": False, "engine": "xlsxwriter"},
    ),
}


def assert_equal(expected, actual):
    assert actual == expected


def create_read_job(function_name, extension, row_count, max_words=99):
    """PANDAS_TO_LIST returns what simcut returns and a tokenizer requires: lists of strings."""

    def prepare_runners():
        directory = tempfile.TemporaryDirectory()
        read_frame, writer_name, options = FORMATS[extension]
        texts = [" ".join(text.split()[:max_words]) for text in generate_short_texts(2 * row_count)]
        columns = {
            "sentence1": texts[::2],
            "sentence2": texts[1::2],
            "label": [0, 1] * (row_count // 2),
        }
        if function_name == "read_corpus":
            columns = {"id": range(row_count), "sentence": texts[:row_count]}

        def get_path():  # the closure keeps `directory` from being deleted
            return Path(directory.name, f"rows.{extension}")

        def read_lists():
            text_columns = read_frame(get_path()).filter(like="sentence")
            return [column.tolist() for _, column in text_columns.items()][-1]

        getattr(pandas.DataFrame(columns), writer_name)(get_path(), **options)
        return {
            "simcut": Runner(
                lambda: getattr(simcut, function_name)(get_path()),
                lambda table: table.rows if function_name == "read_corpus" else table.second,
            ),
            PANDAS_TO_LIST: Runner(read_lists, list),
            PANDAS: Runner(
                lambda: read_frame(get_path()),
                lambda frame: frame.filter(like="sentence").iloc[:, -1].tolist(),
            ),
        }

    suffix = " of four-word texts" if max_words == 4 else ""
    title = f"`{function_name}`, {row_count:,} rows{suffix}, {extension}"
    targets = {PANDAS_TO_LIST: None} | ({PANDAS: 1 / 2} if row_count == 1_000_000 else {})
    is_quick = (row_count, extension) == (10_000, "csv")
    return Job(title, prepare_runners, assert_equal, targets, is_quick)


ROW_COUNTS = 100, 10_000, 100_000
test_read = create_benchmark(
    *(create_read_job("read_pairs", name, count) for name in FORMATS for count in ROW_COUNTS),
    *(create_read_job("read_corpus", "csv", count) for count in ROW_COUNTS),
    create_read_job("read_pairs", "csv", 1_000_000),
    create_read_job("read_pairs", "tsv", 1_000_000, max_words=4),
)
