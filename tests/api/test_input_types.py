"""Sparse matrices, packed bits and memory-mapped arrays, through every call that takes vectors."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import simcut
from simcut import InputError

_RNG = np.random.default_rng(0)
COORDINATES = _RNG.standard_normal((40, 128))
BITS = (COORDINATES > 0).astype(np.uint8)
PACKED = np.packbits(BITS, axis=1)
LABELS = np.arange(40) % 2
OPTIONS = {"measure": "hamming", "threshold": 0.45}


def add_to_index(vectors):
    (index := simcut.Index.build([], measure="hamming")).add(vectors)
    return index.search(vectors, 3).scores


def compare_vectors(vectors):
    pairs = vectors, vectors[np.roll(np.arange(40), 2)] if hasattr(vectors, "shape") else vectors
    return simcut.compare((*pairs, LABELS), measures="hamming", n_resamples=9).rule.threshold


CALLS = {
    "score_pairs": lambda x: simcut.score_pairs(x, x, "hamming")["hamming"],
    "score_matrix": lambda x: simcut.score_matrix(x, x, "hamming"),
    "score_texts": lambda x: simcut.score_texts(x, x, **OPTIONS).is_match,
    "predict": lambda x: simcut.Rule(**OPTIONS).predict(x, x),
    "mine": lambda x: simcut.mine(x, **OPTIONS).scores,
    "mine_other": lambda x: simcut.mine(x, x, **OPTIONS).scores,
    "deduplicate": lambda x: simcut.deduplicate(x, **OPTIONS).keep,
    "search": lambda x: simcut.search(x, x, 3, measure="hamming").scores,
    "sample_pairs": lambda x: simcut.sample_pairs(x, 9, measure="hamming").scores,
    "index_build": lambda x: simcut.Index.build(x, measure="hamming").search(x, 3).scores,
    "index_add": add_to_index,
    "compare": compare_vectors,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_sparse_input_gives_the_dense_result(call):
    expected = call(BITS)
    for convert in sparse.csr_array, sparse.csc_matrix, sparse.dok_array:
        np.testing.assert_equal(call(convert(BITS)), expected)


def test_sparse_input_beyond_the_memory_limit_is_rejected():
    with pytest.raises(InputError, match=r"dense form of corpus.* of memory"):
        simcut.Index.build(sparse.coo_array((10**10, 60_000)))


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_packed_bits_are_rejected_under_hamming(call):
    signed = (PACKED.astype(int) - 128).astype(np.int8)  # sentence-transformers' "binary"
    for packed in PACKED, signed, PACKED.view(np.uint64), PACKED.tolist():
        with pytest.raises(InputError, match=r"np\.unpackbits"):
            call(packed)


def test_unpacked_integers_are_scored_by_sign():
    quantized = np.clip(COORDINATES * 40, -128, 127).astype(np.int8)
    signs = np.where(BITS, 127, -128).astype(np.int8)
    for vectors in BITS, BITS.astype(bool), quantized, signs, _RNG.poisson(2, (40, 128)):
        expected = cdist(vectors > 0, vectors > 0, "hamming")
        np.testing.assert_allclose(simcut.score_matrix(vectors, vectors, "hamming"), expected)


def test_default_measures_report_no_hamming_distance_for_packed_bits():
    scores = simcut.score_pairs(np.uint8([240, 170]), np.uint8([15, 85]))
    assert np.isnan(scores["hamming"][0])
    assert scores["manhattan"] == 310
    counts = np.uint8([[1, 2], [0, 2]]), np.uint8([[2, 1], [2, 1]])
    np.testing.assert_equal(simcut.score_pairs(*counts)["hamming"], [np.nan, 0.5])
    comparison = simcut.compare((PACKED, np.roll(PACKED, 2, 0), LABELS), n_resamples=9)
    assert {system.measure for system in comparison.systems} == scores.keys() - {"hamming"}


@pytest.mark.filterwarnings("ignore:The model")
@pytest.mark.parametrize("trust_truncated", [False, True])
def test_compare_applies_the_text_status_of_mapped_arrays(
    trust_truncated, tiny_model, examples, tmp_path
):
    pairs, prefix = simcut.read_pairs(examples / "pairs.tsv"), "my " * 30
    texts = [*pairs.first, prefix + "card", ""], [*pairs.second, prefix + "app", " "]
    first, second = (simcut.embed(texts[k], tiny_model, out=tmp_path / f"{k}.npy") for k in (0, 1))
    options = {"trust_truncated": trust_truncated}
    comparison = simcut.compare(
        (first, second, [*pairs.labels, 1, 1]), measures="cosine", n_resamples=9, **options
    )
    actual = comparison.predict_matches(comparison.chosen)
    assert actual[-2:].tolist() == [trust_truncated, False]
    np.testing.assert_equal(actual, comparison.rule.predict(first, second, **options))
