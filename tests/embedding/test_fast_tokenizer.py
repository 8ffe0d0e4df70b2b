"""The fast tokenizer returns the same token ids and text status as the model's tokenizer."""

import numpy as np
import pytest
import transformers

from simcut import read_corpus
from simcut.embedding.fast_tokenizer import _CODE_POINT_RANGES
from simcut.embedding.tokenization import TextTokenizer

EDGE_CASES = [
    *["", " ", "\t\n", "a", "🦩", "ok 🦩", "今日は", "e\u0301", "\x00a\x01", "a\u200bb", "ＡＢ"],  # noqa: RUF001
    *[
        "[UNK]",
        "a[unk]",
        "a [SEP] b [PAD]",
        "<s>x</s> <unk> <mask>",
        "İstanbul ΟΔΟΣ ẞ ǅ",
        "don\u2019t – “so”",
    ],
    *[
        "a" * 32,
        "a" * 100,
        "b" * 101,
        "ǆ" * 32,
        "x\t" + "y" * 120,
        "so " * 62,
        "so " * 63,
        "so " * 900,
    ],
]


def generate_texts(rng, count):
    alphabet = [chr(point) for bounds in _CODE_POINT_RANGES for point in range(*bounds)]
    weights = np.array([300 if c == " " else 30 if c.isascii() else 0.3 for c in alphabet])
    return [
        "".join(rng.choice(alphabet, n, p=weights / weights.sum()))
        for n in rng.integers(1, 60, count)
    ]


def load_tokenizers(name):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except OSError as error:
        pytest.skip(str(error))
    reference, fast = TextTokenizer(tokenizer, 64), TextTokenizer(tokenizer, 64)
    fast.enable_fast_tokenizer()
    return reference, fast


def assert_same_tokenization(actual, expected):
    for field in "lengths", "token_ids", "text_status":
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field))


@pytest.mark.parametrize(
    "name",
    [
        None,
        "all-MiniLM-L6-v2",
        "all-mpnet-base-v2",
        "all-distilroberta-v1",
        "paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_fast_tokenizer_matches_reference(name, tiny_model, examples, rng):
    reference, fast = load_tokenizers(f"sentence-transformers/{name}" if name else tiny_model)
    sentences = read_corpus(examples / "corpus.txt").rows
    texts = [*sentences, *EDGE_CASES, *generate_texts(rng, 3000)]
    for prompt in "", "query: ":
        for batch in texts, sentences[:3], ["🦩"]:
            assert_same_tokenization(
                fast.tokenize_texts(batch, prompt), reference.tokenize_texts(batch, prompt)
            )
    if name:  # the tiny vocabulary has no pieces for single letters, so no word is safe
        assert len(fast.fast_tokenizer.tokenize_safe_texts(texts, 64)[0]) > len(texts) / 3


def test_mismatch_disables_fast_tokenizer(minilm, monkeypatch):
    reference, fast = load_tokenizers(f"sentence-transformers/{minilm}")
    monkeypatch.setattr(fast.fast_tokenizer, "_prefix", [7])
    assert_same_tokenization(
        fast.tokenize_texts(["my card"], ""), reference.tokenize_texts(["my card"], "")
    )
    assert fast.fast_tokenizer is None
