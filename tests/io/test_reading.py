"""Dialect, header, column and encoding detection in read_pairs and read_corpus."""

import csv
import io
import json

import numpy as np
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from simcut import InputError, read_corpus, read_pairs

ROWS = [
    ["The café is closed, sadly", 'It said "shut" on the door', 1],
    ["NA", "Is 007 a text; or not?", 0],
    ["Wie heißt du denn?", "What's your name then?", 1],
    ["null", "Two lines\nin one cell", 0],
]
HEADER = ["sentence1", "sentence2", "label"]


def format_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="pairs.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def get_rows(pairs):
    return [list(row) for row in zip(pairs.first, pairs.second, pairs.labels, strict=True)]


VALID_CSV = format_csv([HEADER, *ROWS])
RECORDS = [dict(zip(("text_a", "text_b", "label"), row, strict=True)) for row in ROWS]
FILE_VARIANTS = {
    "standard.csv": VALID_CSV,
    "semicolons.csv": format_csv([HEADER, *ROWS], delimiter=";"),
    "tabs.txt": format_csv([HEADER, *ROWS], delimiter="\t", lineterminator="\n"),
    "all quoted.csv": format_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "cr newlines.csv": VALID_CSV.replace("\r\n", "\n").replace("\n", "\r"),
    "initial space.csv": "text_a, text_b, label\n"
    + "".join(
        format_csv([[a]]).strip() + ", " + format_csv([[b]]).strip() + f", {c}\n"
        for a, b, c in ROWS
    ),
    "utf8 bom.csv": VALID_CSV.encode("utf-8-sig"),
    "utf16.csv": VALID_CSV.encode("utf-16"),
    "windows.csv": VALID_CSV.encode("cp1252"),
    "no header.csv": format_csv(ROWS),
    "numbered.csv": format_csv([[k, *row] for k, row in enumerate(ROWS)]),
    "title and blank rows.csv": format_csv(
        [["Our pairs", "", ""], [], HEADER, *ROWS[:2], ["", "", ""], *ROWS[2:], []]
    ),
    "nonstandard names.csv": format_csv([["old", "new", "ok"], *ROWS]),
    "reordered.csv": format_csv(
        [
            [" LABEL ", "Note", "Sentence 2", "Sentence 1"],
            *([c, "a note here", b, a] for a, b, c in ROWS),
        ]
    ),
    "word labels.csv": format_csv(
        [HEADER, *([a, b, ["not duplicate", "Duplicate"][c]] for a, b, c in ROWS)]
    ),
    "booleans.csv": format_csv([HEADER, *([a, b, ["FALSE", "TRUE"][c]] for a, b, c in ROWS)]),
    "signed labels.csv": format_csv([HEADER, *([a, b, 2 * c - 1] for a, b, c in ROWS)]),
    "qqp.tsv": format_csv(
        [
            ["id", "qid1", "qid2", "question1", "question2", "is_duplicate"],
            *([0, 1, 2, a, b, float(c)] for a, b, c in ROWS),
        ],
        delimiter="\t",
    ),
    "lines.jsonl": "\n".join(map(json.dumps, RECORDS)) + "\n\n",
    "commas.tsv": VALID_CSV,
    "array.jsonl": json.dumps(RECORDS, indent=1),
    "array.json": json.dumps(RECORDS),
    "mteb.jsonl": json.dumps(
        dict(zip(("sent1", "sent2", "labels"), zip(*ROWS, strict=True), strict=True))
    ),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_all_file_variants_parse_to_the_same_rows(write_file, name):
    assert get_rows(read_pairs(write_file(FILE_VARIANTS[name], name))) == ROWS


def test_parquet_is_read_as_pairs_and_as_corpus(tmp_path):
    parquet.write_table(pyarrow.Table.from_pylist(RECORDS), tmp_path / "pairs.parquet")
    assert get_rows(read_pairs(tmp_path / "pairs.parquet")) == ROWS
    assert read_corpus(tmp_path / "pairs.parquet", column="text_b").rows == [row[1] for row in ROWS]


def test_unmatched_quote_in_tsv_is_literal(write_file):
    pairs = read_pairs(
        write_file('1\t"Yes, he said\tHe agreed\n0\tIt rains\tThe sun is out\n', "p.tsv")
    )
    assert get_rows(pairs) == [['"Yes, he said', "He agreed", 1], ["It rains", "The sun is out", 0]]


def test_tsv_quoting_is_detected_from_the_entire_file(write_file):
    unquoted_rows = "".join(f"{k}\tplain text number {k}\n" for k in range(3000))
    path = write_file(
        f'id\ttext\n0\t"Whole quote."\n{unquoted_rows}2\t"I came.\n3\tI saw.\n4\tI left."\n',
        "a.tsv",
    )
    with pytest.raises(InputError, match="line 3003: ambiguous quote"):
        read_corpus(path)
    texts = ["it's 'fine' now"] * 40 + ['say "hi" now', "two\nlines and\nmore"]
    assert (
        read_corpus(
            write_file(format_csv([("id", "text"), *enumerate(texts)], delimiter="\t"), "b.tsv")
        ).rows
        == texts
    )
    rows = [HEADER, *ROWS * 3]
    pairs = read_pairs(
        write_file(format_csv(rows, delimiter="\t") + '"cut short\n', "c.tsv"), skip_bad_rows=True
    )
    assert (get_rows(pairs), len(pairs.skipped)) == (ROWS * 3, 1)


@pytest.mark.parametrize("row", ["2,Well, I lost it,", "2,I lost\nmy card,billing"])
def test_unquoted_delimiter_or_newline_is_a_row_error(write_file, row):
    with pytest.raises(InputError, match=r"line 3: expected 3 fields, got \d"):
        read_corpus(write_file(f"id,text,note\n1,My card,a\n{row}\n3,Hello you,\n4,Good bye,b\n"))


@pytest.mark.parametrize(
    ("content", "name", "column"),
    [
        ("How are you,question\nMy card is lost,complaint\n", "c.csv", None),
        ("Exported by,Ann\nid,text\n1,How are you\nid,text\n2,My card is lost\n", "c.csv", None),
        ("id,utterance\n1,How are you\n2,My card is lost\n", "c.txt", "utterance"),
        ("How are you\nMy card is lost\n", "c.txt", "utterance"),
        (
            '{"version": 1, "data": [{"text": "How are you"}, {"text": "My card is lost"}]}',
            "c.json",
            None,
        ),
    ],
)
def test_header_and_title_rows_are_distinguished_from_data(write_file, content, name, column):
    assert read_corpus(write_file(content, name), column=column).rows == [
        "How are you",
        "My card is lost",
    ]


def test_quoting_is_detected_beyond_the_initial_sample(write_file):
    rows = [[f"plain text {k}", f"other text {k}", k % 2] for k in range(5000)] + ROWS
    assert get_rows(read_pairs(write_file(format_csv([HEADER, *rows])))) == rows


def test_graded_labels_accept_decimal_commas(write_file):
    pairs = read_pairs(
        write_file("pair_ID;sentence_A;sentence_B;relatedness_score\n1;a b;c d;4,5\n2;e f;g h;1\n")
    )
    assert list(pairs.labels) == [4.5, 1]
    assert "graded 1 to 4.5" in repr(pairs)


def test_columns_are_selected_by_name_or_position(write_file):
    path = write_file(
        format_csv(
            [
                ["x", "y", "z", "v", "w", "who"],
                ["a b", "c d", "e f", 1, 0.5, "p"],
                ["g h", "i j", "k l", 0, 0.2, "q"],
            ]
        )
    )
    with pytest.raises(InputError, match=r"'x', 'y', 'z'.*--first"):
        read_pairs(path)
    with pytest.raises(InputError, match="'v' or 'w'"):
        read_pairs(path, first="x", second=3)
    pairs = read_pairs(path, first="x", second=3, group="who", scores=["w"])
    assert get_rows(pairs) == [["a b", "e f", 1], ["g h", "k l", 0]]
    assert (pairs.groups, list(pairs.scores["w"])) == (["p", "q"], [0.5, 0.2])


field_strategy = st.text(st.sampled_from("abc é,;\"'\\\t\n|日😀0"), min_size=1, max_size=12).filter(
    str.strip
)


@given(
    st.lists(st.tuples(field_strategy, field_strategy, st.integers(0, 1)), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
)
def test_csv_writer_output_round_trips_or_raises(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.mktemp("csv") / "pairs.csv"
    path.write_bytes(format_csv([HEADER, *rows], delimiter=delimiter).encode())
    try:
        pairs = read_pairs(path)
    except InputError:
        return
    assert get_rows(pairs) == [list(row) for row in rows]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (VALID_CSV + "a b,c d,maybe\n", "p.csv", "line 7: 'label' is 'maybe'"),
        (VALID_CSV + "a b,c d\n", "p.csv", "line 7: expected 3 fields, got 2"),
        (VALID_CSV + "a b, ,1\n", "p.csv", "line 7: 'sentence2' contains no text"),
        (VALID_CSV + "a, b,c d,1\n", "p.csv", "line 7: expected 3 fields, got 4"),
        (VALID_CSV + '"never closed,c d,1\n', "p.csv", "line 7: malformed quoted field"),
        ("sentence1,sentence2,label\n", "p.csv", "no rows"),
        ("a b,c d,1\n", "p.tsv", "only one column.*tabs"),
        ("", "p.csv", "no rows"),
        (bytes(range(256)), "p.csv", "Save it as UTF-8"),
        ('{"text_a": "a", "text_b": "b"}\n{oops', "p.jsonl", "line 2: not valid JSON"),
        ('[{"a": 1}]\n[{"a": 2}]', "p.jsonl", "line 1: expected a JSON object"),
        ("a\nb\0", "p.csv", "line 2 has a NUL"),
        ("[1]", "p.jsonl", "line 1: expected a JSON object"),
        ("nonsense", "p.parquet", "not a readable Parquet"),
    ],
)
def test_malformed_file_error_states_line_and_cause(write_file, content, name, message):
    with pytest.raises(InputError, match=message):
        read_pairs(write_file(content, name))


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff"), min_size=1))
def test_utf8_is_always_detected(tmp_path_factory, text):
    (path := tmp_path_factory.mktemp("text") / "c.txt").write_bytes(text.encode())
    assert read_corpus(path).rows == [text]


def test_missing_file_raises_input_error(tmp_path):
    for reader, name in (read_pairs, "a.csv"), (read_pairs, "a.parquet"), (read_corpus, "a.npy"):
        with pytest.raises(InputError, match="Cannot read"):
            reader(tmp_path / name)


def test_plain_text_corpus_preserves_line_indices(write_file):
    lines = ['"One, two\tthree', "", "form\x0cfeed\u2028and more", "007"]
    assert read_corpus(write_file("\r\n".join(lines) + "\r\n", "c.txt")).rows == lines


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ('id,Text,category\n1,"Hello, you",greeting\n2,Good bye,parting\n', "c.csv"),
        ('ticket,queue\n"Hello, you",a\nGood bye,b\n', "c.csv"),
        ('text\n"Hello, you"\nGood bye\n', "c.csv"),
        ("text\nHello, you\nGood bye\n", "c.tsv"),
        ("Hello, you\nGood bye\n", "c.tsv"),
        ('"Hello, you"\n"Good bye"\n', "c.jsonl"),
    ],
)
def test_corpus_text_column_is_inferred(write_file, content, name):
    assert read_corpus(write_file(content, name)).rows == ["Hello, you", "Good bye"]


def test_vectors_are_memory_mapped_and_never_unpickled(tmp_path):
    np.save(tmp_path / "v.npy", np.eye(3))
    assert isinstance(read_corpus(tmp_path / "v.npy").rows, np.memmap)
    np.save(tmp_path / "objects.npy", np.array([{}]))
    (tmp_path / "truncated.npy").write_bytes((tmp_path / "v.npy").read_bytes()[:-8])
    for name in "objects.npy", "truncated.npy":
        with pytest.raises(InputError, match="not a valid numeric"):
            read_corpus(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "pair_count", "match_count"),
    [
        ("mrpc/msr_paraphrase_train.txt", 4076, 2753),
        ("mrpc/msr_paraphrase_test.txt", 1725, 1147),
        ("paws/dev.tsv", 8000, 3539),
        ("stsb/sts-train.csv", 5749, None),
        ("stsb/sts-dev.csv", 1500, None),
        ("stsb/sts-test.csv", 1379, None),
        ("stsb/stsb-de-test.csv", 1379, None),
    ],
)
def test_public_pair_datasets_have_expected_counts(data_directory, name, pair_count, match_count):
    pairs = read_pairs(data_directory / name)
    assert len(pairs) == len(pairs.second) == pair_count
    assert (
        pairs.labels.sum() == match_count
        if match_count
        else (pairs.labels.min(), pairs.labels.max()) == (0, 5)
    )


def test_public_corpus_has_expected_row_counts(data_directory):
    assert [
        len(read_corpus(data_directory / f"banking77/{part}.csv")) for part in ("train", "test")
    ] == [
        10_003,
        3080,
    ]


def test_category_equal_to_a_standard_column_name_is_not_a_header(write_file):
    texts = ["How do I reset my password?", "My card was stolen", "Where is my parcel?"]
    path = write_file(format_csv(zip(texts, ["question", "complaint", "question"], strict=True)))
    assert read_corpus(path).rows == texts
    assert read_corpus(write_file("Hello\nMy card was stolen\n")).rows == [
        "Hello",
        "My card was stolen",
    ]
    assert read_corpus(write_file("text,2023\nMy card,4\n"), column="text").rows == ["My card"]


def test_sentences_with_commas_and_no_header_are_ambiguous(write_file):
    with pytest.raises(InputError, match="plain text with commas"):
        read_corpus(write_file("Hello, where is my card\nHi, I lost it\n"))


@pytest.mark.parametrize("array", [np.array(["a"]), np.ones(3), np.ones((0, 3)), np.array(1.0)])
def test_npy_file_requires_a_non_empty_numeric_matrix(tmp_path, array):
    np.save(tmp_path / "v.npy", array)
    with pytest.raises(InputError, match="non-empty 2-D numeric array"):
        read_corpus(tmp_path / "v.npy")
