"""Table writers, atomic writes and output path validation."""

import csv
import json

import numpy as np
import pytest
from pyarrow import parquet

from simcut import InputError
from simcut.io.atomic_write import check_output_path, write_atomically
from simcut.io.table_writer import write_table

TEXTS = ["=SUM(A1)", "-1", 'a "b", c\nd', "é"]
BATCHES = [{"row": np.arange(4), "score": np.array([-0.1, 1 / 3, 1, 1e-30]), "text": TEXTS}] * 2


def test_json_and_parquet_round_trip_exactly(tmp_path):
    expected = [{"row": k, "score": BATCHES[0]["score"][k], "text": TEXTS[k]} for k in range(4)] * 2
    for name in "t.json", "t.jsonl", "t.parquet":
        write_table(tmp_path / name, BATCHES)
    assert json.loads((tmp_path / "t.json").read_text()) == expected
    assert list(map(json.loads, (tmp_path / "t.jsonl").read_text().splitlines())) == expected
    assert parquet.read_table(tmp_path / "t.parquet").to_pylist() == expected


@pytest.mark.parametrize(("name", "delimiter"), [("t.csv", ","), ("t.tsv", "\t")])
def test_delimited_output_escapes_formulas(tmp_path, name, delimiter):
    write_table(tmp_path / name, [batch | {"=odd,\tname": batch["row"]} for batch in BATCHES])
    with (tmp_path / name).open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter=delimiter))
    assert list(rows[0]) == ["row", "score", "text", "'=odd,\tname"]
    assert [row["text"] for row in rows] == ["'=SUM(A1)", "'-1", *TEXTS[2:]] * 2
    assert [float(row["score"]) for row in rows[:4]] == list(BATCHES[0]["score"])


def test_failed_write_preserves_target_and_removes_temporary_file(tmp_path):
    (path := tmp_path / "out.csv").write_text("old")

    def generate_interrupted_batches():
        yield BATCHES[0]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_table(path, generate_interrupted_batches())
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_overwrite_preserves_permissions(tmp_path):
    (path := tmp_path / "out.csv").touch(0o600)
    with write_atomically(path) as file:
        file.write(b"new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_invalid_output_paths_raise_input_error(tmp_path):
    (input_path := tmp_path / "in.csv").touch()
    (tmp_path / "link.csv").symlink_to(input_path)
    for path, message in (
        (tmp_path / "link.csv", "is an input"),
        (tmp_path, "is a directory"),
        (input_path / "x.csv", "Cannot write"),
    ):
        with pytest.raises(InputError, match=message):
            check_output_path(path, [input_path])
