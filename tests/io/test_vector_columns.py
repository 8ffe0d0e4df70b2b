"""Vectors stored in a table's column."""

import json

import numpy as np
import pandas
import polars
import pyarrow
import pytest
from pyarrow import parquet

import simcut
from simcut import InputError, read_corpus, read_pairs

VECTORS = np.array([[1, 0, -0.5], [0, 1, 2**-20], [1, 0, -0.5]], np.float32)
IDS = ["a1", "b2", "c3"]


@pytest.mark.parametrize(
    "format_vector",
    [
        lambda vector: json.dumps(vector.tolist()),
        lambda vector: np.array2string(
            vector, 20
        ),  # space-separated and wrapped, as pandas saves it
        lambda vector: str(list(vector)),
        lambda vector: str(tuple(vector.tolist())),
        lambda vector: "{" + ",".join(map(str, vector)) + "}",
        lambda vector: " ".join(map(str, vector)),
    ],
)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_text_cells_are_read_as_vectors(tmp_path, format_vector, delimiter):
    frame = pandas.DataFrame({"doc": IDS, "features": [*map(format_vector, VECTORS)]})
    frame.to_csv(path := tmp_path / "v.csv", sep=delimiter, index=False)
    np.testing.assert_allclose(read_corpus(path).rows, VECTORS, rtol=1e-6)


@pytest.mark.parametrize(
    "list_type", [pyarrow.list_, pyarrow.large_list, lambda item: pyarrow.list_(item, 3)]
)
def test_parquet_list_column_keeps_its_dtype(tmp_path, list_type):
    column = pyarrow.array(VECTORS.tolist(), list_type(pyarrow.float32()))
    table = pyarrow.table({"doc": IDS, "embedding": column})
    parquet.write_table(table, path := tmp_path / "v.parquet", row_group_size=2)
    np.testing.assert_array_equal(read_corpus(path).rows, VECTORS, strict=True)
    np.testing.assert_array_equal(read_corpus(table[1:]).rows, VECTORS[1:], strict=True)
    assert list(read_corpus(path).parts[0].table.columns[1]) == VECTORS.tolist()


@pytest.mark.parametrize("row_count", [1, 3])
def test_json_arrays_and_lines_are_read_as_vectors(tmp_path, row_count):
    vectors = VECTORS[:row_count].tolist()
    records = [{"id": k, "values": vector} for k, vector in enumerate(vectors)]
    for name, content in {
        "records.json": json.dumps(records),
        "records.jsonl": "\n".join(map(json.dumps, records)),
        "arrays.json": json.dumps(vectors),
        "lines.txt": "\n".join(map(json.dumps, vectors)),
    }.items():
        (tmp_path / name).write_text(content)
        assert read_corpus(tmp_path / name).rows.tolist() == vectors


@pytest.mark.parametrize(
    "frame",
    [
        pandas.DataFrame({"id": [7, 8, 9], "vector": list(VECTORS)}),
        polars.DataFrame({"id": [7, 8, 9], "vector": VECTORS}),
        [{"id": k, "vector": vector} for k, vector in enumerate(VECTORS, 7)],
    ],
)
def test_frames_with_a_vector_column_are_corpora(frame):
    assert simcut.deduplicate(frame, threshold=0.9).keep.tolist() == [True, True, False]
    assert simcut.Index.build(frame, id_column="id").search(VECTORS[1], 1).ids == 8


def test_sentences_take_precedence_and_other_numbers_stay_text():
    columns = {"title": ["red cat", "blue dog", "red cat"], "vector": VECTORS.tolist()}
    assert read_corpus(columns).rows == columns["title"]
    np.testing.assert_array_equal(read_corpus(columns, column="vector").rows, VECTORS)
    for text in "(555) 123 4567", "12 31 2020", "[1]", "1.2.3", "[1, 2] is a list":
        assert read_corpus({"text": [text] * 2}).rows == [text] * 2


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[1, 0]", "has dimension 2, but the other vectors have 3"),
        ("[1. 0. ... 0.]", "abbreviated"),
        ("[1, nan, 0]", "NaN or infinity"),
        ("[1, , 0, 0]", "expected a vector"),
        ([1, None, 0], "expected a vector"),
        (None, "is empty"),
    ],
)
def test_invalid_vector_is_a_bad_row(cell, message):
    columns = {"vector": ["[1, 0, 0]", cell, [0, 1, 0.5]]}
    with pytest.raises(InputError, match=f"row 1: 'vector' .*{message}"):
        read_corpus(columns)
    corpus = read_corpus(columns, skip_bad_rows=True)
    assert (corpus.rows.tolist(), len(corpus.skipped)) == ([[1, 0, 0], [0, 0, 0], [0, 1, 0.5]], 1)


def test_pairs_of_vectors_are_read_and_compared(tmp_path):
    first, second = np.random.default_rng(0).normal(size=(2, 40, 4))
    second[::2] = first[::2]
    labels = [1, 0] * 20
    frame = pandas.DataFrame({"u": first.tolist(), "v": second.tolist(), "label": labels})
    frame.to_csv(path := tmp_path / "p.csv", index=False)
    np.testing.assert_array_equal(read_pairs([path, frame]).second, np.tile(second, (2, 1)))
    options = {"measures": "cosine", "n_resamples": 99}
    expected = simcut.compare((first, second, labels), **options)
    assert simcut.compare(path, **options).rule == expected.rule
    with pytest.raises(InputError, match="texts, or vectors of one dimension"):
        read_pairs(frame.assign(v=first[:, :3].tolist()))


def test_skipped_vectors_match_nothing():
    corpus = read_corpus({"vector": [[0, 0.5], None, None, [0, 0.5]]}, skip_bad_rows=True)
    result = simcut.deduplicate(corpus, measure="euclidean", threshold=1)
    assert result.keep.tolist() == [True, True, True, False]
