"""Texts to embed: MRPC sentences if SIMCUT_DATA has them, else random words of the example corpus."""

import functools
import os
from pathlib import Path

import numpy as np

import simcut


@functools.cache
def _load_sentences():
    if (path := Path(os.environ.get("SIMCUT_DATA", ""), "mrpc/msr_paraphrase_train.txt")).exists():
        pairs = simcut.read_pairs(path)
        return list(dict.fromkeys([*pairs.first, *pairs.second]))
    words = (Path(__file__).parents[1] / "examples/corpus.txt").read_text().split()
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(words, rng.integers(10, 32))) for _ in range(8000)]


def generate_short_texts(text_count):
    """Return unique sentences. Repetitions of a source sentence get a numeric prefix."""
    sentences = _load_sentences()
    return [
        f"{i // len(sentences) or ''} {sentences[i % len(sentences)]}".lstrip()
        for i in range(text_count)
    ]


def generate_mixed_length_texts(text_count):
    """Return texts of 2 to 170 words, with log-normal lengths of median 35."""
    words, rng = " ".join(_load_sentences()).split(), np.random.default_rng(0)
    lengths = np.clip(rng.lognormal(np.log(35), 0.9, text_count).astype(int), 2, 170)
    starts = rng.choice(len(words) - 170, text_count, replace=False)
    return [" ".join(words[start:][:length]) for start, length in zip(starts, lengths, strict=True)]
