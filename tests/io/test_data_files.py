"""Selection of data files from directories and glob patterns."""

import gzip
import logging

import pytest

import naive
import simcut
from simcut import InputError, read_corpus

TEXTS = ["red cat", "blue dog", "red cat"]
OPTIONS = {"model": naive.BagOfWordsModel(), "threshold": 0.9}


@pytest.fixture
def data_path(tmp_path):
    (path := tmp_path / "data.csv").write_text("\n".join(["text", *TEXTS]))
    return path


@pytest.mark.parametrize("pattern", ["", "*", "**"])
def test_only_data_files_are_read(data_path, tmp_path, pattern, caplog):
    names = "README.md", "README", "license.txt", "_SUCCESS", "x.npy.json", "~$a.xlsx", "plot.png"
    (tmp_path / "_temporary").mkdir()
    for name in (*names, "data.csv.crc", "_temporary/part.csv"):
        (tmp_path / name).write_text("stray text\n")
    (tmp_path / "part-00001.gz").write_bytes(gzip.compress(b"green bird\n"))
    with caplog.at_level(logging.INFO, "simcut"):
        assert read_corpus(tmp_path / pattern).rows == [*TEXTS, "green bird"]
    assert "plot.png (not a data format)" in caplog.text


@pytest.mark.parametrize("name", ["kept.csv", "kept.jsonl.gz"])
def test_earlier_outputs_are_skipped_and_reported(data_path, tmp_path, name, caplog):
    for _ in range(2):  # the second run replaces the outputs of the first
        result = simcut.deduplicate(tmp_path, out=tmp_path / name, **OPTIONS)
        assert result.keep.tolist() == [True, True, False]
    assert f"{name} (kept rows of an earlier dedup)" in caplog.text
    for suffix in "csv", "tsv", "json", "jsonl", "parquet", "csv.gz":
        simcut.stream_matches(data_path, **OPTIONS).save(tmp_path / f"matches.{suffix}")
    simcut.embed(TEXTS, OPTIONS["model"], out=tmp_path / "vectors.npy")
    (tmp_path / "rule.json").write_text('{\n "format": "simcut.rule", "version": 1}')
    assert read_corpus(tmp_path / "*").rows == TEXTS
    assert len(read_corpus(tmp_path / "vectors*")) == 3
    data_path.unlink()  # without other data, the kept rows are the input
    assert read_corpus(tmp_path / "kept*").rows == TEXTS[:2]


def test_user_files_are_not_skipped_for_their_names(data_path, tmp_path):
    for name in "kept.csv", "kept.dropped.csv", "readme_texts.csv":
        (tmp_path / name).write_bytes(data_path.read_bytes())
    assert read_corpus(tmp_path).rows == TEXTS * 4
    for name in "a.md", "_a.txt":
        (tmp_path / name).write_text("green bird")
    assert read_corpus([tmp_path / "*.md", tmp_path / "_*"]).rows == ["green bird"] * 2


def test_input_with_the_stem_of_an_output_is_never_skipped(data_path, tmp_path):
    simcut.deduplicate(data_path, out=tmp_path / "data.jsonl", **OPTIONS)
    with pytest.raises(
        InputError, match=r"Either .*data\.csv or .*data\.jsonl holds the kept rows"
    ):
        read_corpus(tmp_path)


def test_directory_without_data_files_raises_input_error(tmp_path):
    (tmp_path / "README.md").write_text("stray text")
    with pytest.raises(InputError, match=r"no data files, only README\.md"):
        read_corpus(tmp_path)


@pytest.mark.parametrize("pattern", ["", "*.csv"])
def test_unidentifiable_kept_file_among_the_inputs_is_rejected(data_path, tmp_path, pattern):
    outputs = {"out": tmp_path / "kept.csv", "dropped": tmp_path / "removed.jsonl"}
    with pytest.raises(InputError, match="would later be read as data"):
        simcut.deduplicate(tmp_path / pattern, **outputs, **OPTIONS)
    assert simcut.deduplicate(data_path, **outputs, **OPTIONS).keep.sum() == 2


def test_file_names_in_a_list_of_strings_are_not_embedded(data_path):
    with pytest.raises(InputError, match=r"read_corpus\(corpus\)"):
        simcut.mine([str(data_path)] * 2, **OPTIONS)
    assert len(simcut.mine([str(data_path), "red cat", "red cat"], **OPTIONS)) == 1


def test_header_with_an_unnamed_index_column_is_detected(tmp_path):
    (path := tmp_path / "frame.csv").write_text(',e\n0,"[1.0, 0.5]"\n1,"[0.0, 2.0]"\n')
    assert read_corpus(path).rows.tolist() == [[1, 0.5], [0, 2]]
