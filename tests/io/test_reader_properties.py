"""Seeded property tests: tables that independent writers save are read back cell for cell."""

import csv

import numpy as np
import pandas
import pytest

from simcut import InputError, read_pairs

TOKENS = [*"ab é,;\"'\\\t|日😀0.=", "\n", "NA", "null", "007", "  ", "\u2028"]
WRITERS = {
    "comma.csv": lambda frame, path: frame.to_csv(path, index=False),
    "excel.csv": lambda frame, path: frame.to_csv(
        path, sep=";", decimal=",", index=False, encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "unicode.txt": lambda frame, path: frame.to_csv(
        path, sep="\t", index=False, encoding="utf-16", quoting=csv.QUOTE_NONNUMERIC
    ),
    "indexed.csv.bz2": lambda frame, path: frame.to_csv(path),
    "records.jsonl.xz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "columns.json": lambda frame, path: frame.to_json(path),
    "table.parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_pandas_output_round_trips(tmp_path, name):
    rng = np.random.default_rng(0)
    for row_count in rng.integers(1, 12, size=20):
        texts = [
            "".join(rng.permutation([*rng.choice(TOKENS, rng.integers(8)), "x"]))
            for _ in range(2 * row_count)
        ]
        columns = {"text_a": texts[::2], "text_b": texts[1::2]}
        columns["label"] = rng.integers(2, size=row_count).tolist()
        columns["cosine"] = rng.uniform(-1, 1, row_count).round(3).tolist()
        WRITERS[name](pandas.DataFrame(columns), tmp_path / name)
        pairs = read_pairs(tmp_path / name, scores=["cosine"])
        actual = [pairs.first, pairs.second, pairs.labels.tolist(), pairs.scores["cosine"].tolist()]
        assert actual == [*columns.values()]


@pytest.mark.parametrize("separators", [",.", ".,", "\xa0,", "'."])
def test_localized_numbers_round_trip_or_are_reported_as_ambiguous(tmp_path, separators):
    rng, table, path = np.random.default_rng(0), str.maketrans(",.", separators), tmp_path / "p.csv"
    parsed_count = 0
    for decimals in rng.integers(5, size=40).tolist():
        expected = (rng.choice([-1, 1], 4) * 10 ** rng.uniform(-1, 7, 4)).round(decimals).tolist()
        cells = [f"{value:,.{decimals}f}".translate(table) for value in expected]
        path.write_text("id;score\n" + "".join(f"1;{cell}\n" for cell in cells), "utf-8")
        try:
            actual = read_pairs(path, scores=["score"], labelled=False).scores["score"]
        except InputError as error:
            if "is ambiguous" not in str(error):
                raise
        else:
            assert actual.tolist() == expected
            parsed_count += 1
    assert parsed_count > 25
