"""The cost of the "features" verifier, against the same jobs without it."""

import os
from pathlib import Path

import numpy as np
import pytest

import simcut
from harness import LowerBound, Runner, Variant, define_job
from simcut.core.pairs import ScoredPairs
from simcut.verification.verifiers import load_verifier
from workspace import CommandWorkspace

MRPC_PATHS = [
    Path(os.environ.get("SIMCUT_DATA", ""), f"mrpc/msr_paraphrase_{split}.txt").resolve()
    for split in ("train", "test")
]
UNVERIFIED = "without a verifier"
pytestmark = pytest.mark.skipif(not MRPC_PATHS[0].exists(), reason="SIMCUT_DATA has no mrpc/")


def fit_rule():
    return simcut.compare(MRPC_PATHS[0], measures="cosine", n_resamples=999).rule


@define_job(
    "verify 200,000 sentence pairs",
    np.testing.assert_array_equal,
    {"`str.split` of every text": None, "with the texts tokenized": None},
    is_quick=True,
)
def test_features():
    pairs, rows = simcut.read_pairs(MRPC_PATHS[1]), np.arange(200_000)
    first, second = (
        [side[row % len(side)] for row in rows] for side in (pairs.first, pairs.second)
    )
    scores = simcut.score_texts(pairs.first, pairs.second, measure="cosine").scores["cosine"]
    candidates = ScoredPairs(rows, rows, np.resize(scores, len(rows)))
    verifier = load_verifier(fit_rule().verifier, {})
    score_pairs = verifier.bind_texts(first, second)
    return {
        "simcut": Runner(
            lambda: verifier.bind_texts(first, second)(candidates), np.asarray, rounds=3
        ),
        "`str.split` of every text": Variant(
            lambda: sum(len(text.lower().split()) for text in first + second), rounds=2
        ),
        "with the texts tokenized": Variant(lambda: score_pairs(candidates), np.asarray, rounds=3),
    }


@define_job("`compare`, MRPC, cached", None, {UNVERIFIED: 1 / 2})
def test_compare():
    def compare(**options):
        return simcut.compare(MRPC_PATHS[0], test=MRPC_PATHS[1], **options)

    return {
        "simcut": Runner(compare, rounds=3),
        UNVERIFIED: LowerBound(lambda: compare(verifiers=[]), rounds=3),
    }


def create_deduplication_benchmark(is_cached):
    @define_job(
        f"`deduplicate`, 100,000 texts, {'cached' if is_cached else 'empty cache'}",
        None,
        {UNVERIFIED: None if is_cached else 1 / 1.3},
    )
    def test():
        from corpus import load_dictionary_texts

        texts, rule, workspace = load_dictionary_texts()[:100_000], fit_rule(), CommandWorkspace()

        def deduplicate(**options):
            cache = is_cached or workspace.create_subdirectory()
            return simcut.deduplicate(texts, rule=rule, cache=cache, **options)

        rounds = 2 if is_cached else 1
        return {
            "simcut": Runner(deduplicate, rounds=rounds),
            UNVERIFIED: LowerBound(lambda: deduplicate(verifier=False), rounds=rounds),
        }

    reason = "SIMCUT_VECTORS is not set; see bench/corpus.py"
    return pytest.mark.skipif("SIMCUT_VECTORS" not in os.environ, reason=reason)(test)


test_deduplicate = create_deduplication_benchmark(is_cached=False)
test_deduplicate_cached = create_deduplication_benchmark(is_cached=True)
