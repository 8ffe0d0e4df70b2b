import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import distance

import naive
import simcut
from simcut import InputError, score_matrix, score_pairs
from simcut.scoring import vectors
from simcut.scoring.measures import MEASURES

pytestmark = pytest.mark.usefixtures("each_scoring_path")
parametrize_measures = pytest.mark.parametrize("measure", naive.MEASURES)


def assert_pairs_and_matrix_match_reference(a, b, measure, tolerance=1e-5):
    scores = score_pairs(a, b, measure)[measure]
    naive.assert_scores_close(scores, naive.score_pairs(a, b, measure), a, b, measure, tolerance)
    expected = naive.score_matrix(a, b[:-1], measure)
    naive.assert_scores_close(
        score_matrix(a, b[:-1], measure), expected, a, b[:-1], measure, tolerance
    )


def test_every_measure_has_a_reference_with_the_same_sign():
    table_names = [name for name in naive.MEASURES if ":" not in name]
    assert list(score_pairs([1, 2], [3, 4])) == list(MEASURES) == table_names
    assert all(measure.sign == naive.get_sign(name) for name, measure in MEASURES.items())


@parametrize_measures
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("f8", 1e-13)])
def test_scores_match_the_reference_at_any_dimension(rng, measure, dtype, tolerance):
    for dimension in 1, 2, 7, 16, 17, 100, 769, 4096, 5000:
        a, b = rng.standard_normal((2, 7, dimension)).astype(dtype)
        assert_pairs_and_matrix_match_reference(a, b, measure, tolerance)


ILL_CONDITIONED = {
    "large offset": lambda x: x + 1e4,
    "offset that dominates the variance": lambda x: x + 1e7,
    "non-negative": abs,
    "binary values": lambda x: np.where(x > 0, 0.3, 0.1),
    "near duplicates": lambda x: x[0] + 1e-4 * x,
    "huge": lambda x: x * 1e30,
    "tiny": lambda x: x * 1e-30,
    "wide range of norms": lambda x: x * 10.0 ** np.linspace(-20, 20, x.shape[1])[:, None],
    "outlier column": lambda x: x + 1e3 * (np.arange(x.shape[2]) == 0),
    "sparse with zero rows": lambda x: x * (abs(x) > 2) * (np.arange(x.shape[1]) % 3)[:, None],
    "constant rows": lambda x: x[..., :1] + 0 * x,
}


@parametrize_measures
@pytest.mark.parametrize("kind", ILL_CONDITIONED)
def test_float32_is_accurate_on_ill_conditioned_input(rng, measure, kind):
    for dimension in 50, 768, 4096:
        a, b = ILL_CONDITIONED[kind](rng.standard_normal((2, 6, dimension))).astype("f4")
        assert_pairs_and_matrix_match_reference(a, b, measure)


@pytest.mark.parametrize("dtype", ["f2", "?", "u1", "i1", "i8", ">f4", "g"])
def test_accepts_any_real_dtype(rng, dtype):
    a, b = (abs(rng.standard_normal((2, 5, 37))) * 30 * (rng.random((2, 5, 37)) > 0.3)).astype(
        dtype
    )
    for measure, scores in score_pairs(a, b).items():
        naive.assert_scores_close(scores, naive.score_pairs(a, b, measure), a, b, measure)
    for measure in "cosine", "manhattan":
        naive.assert_scores_close(
            score_matrix(a, b, measure), naive.score_matrix(a, b, measure), a, b, measure
        )


def test_float16_scores_do_not_depend_on_hardware_conversion(rng, monkeypatch):
    a, b = (rng.standard_normal((2, 40, 70)) * 10.0 ** rng.integers(-7, 4, (2, 40, 1))).astype("f2")
    expected = score_pairs(a, b)
    monkeypatch.setattr(vectors, "HAS_FLOAT16_LOAD", False)
    np.testing.assert_equal(score_pairs(a, b), expected)
    np.testing.assert_equal(score_pairs(a.astype("f4"), b.astype("f4")), expected)


def test_accepts_any_layout_without_modifying_the_input(rng, tmp_path):
    import pandas
    import torch

    a, b = rng.standard_normal((2, 30, 20)).astype("f4")
    np.save(tmp_path / "a.npy", a)
    layouts = [
        np.load(tmp_path / "a.npy", mmap_mode="r"),
        np.asfortranarray(a),
        np.repeat(a, 2, axis=0)[::2],
        np.repeat(a, 2, axis=1)[:, ::2],
        a[::-1].copy()[::-1],
        np.hstack([a, a + np.nan])[:, :20],
        torch.tensor(a, requires_grad=True),
        pandas.DataFrame(a),
        pandas.Series(list(a)),
    ]
    before = a.copy(), b.copy()
    for layout in layouts:
        np.testing.assert_equal(score_pairs(layout, b, "cosine"), score_pairs(a, b, "cosine"))
        np.testing.assert_allclose(score_matrix(layout, b), score_matrix(a, b), atol=1e-6)
    np.testing.assert_allclose(score_pairs(a.tolist(), b)["dot"], (a * b).sum(1), atol=1e-5)
    bfloat16 = torch.tensor(a).bfloat16()
    np.testing.assert_equal(score_pairs(bfloat16, b), score_pairs(bfloat16.float().numpy(), b))
    np.testing.assert_equal((a, b), before)


@given(st.integers(1, 80), st.integers(0, 2**32), st.sampled_from(list(MEASURES)))
def test_score_is_symmetric_and_unchanged_by_fusion(dimension, seed, measure):
    a, b = np.random.default_rng(seed).normal(seed % 4, size=(2, 9, dimension)).astype("f4")
    expected_scores = score_pairs(a, b, [measure])[measure]
    np.testing.assert_array_equal(expected_scores, score_pairs(a, b)[measure])
    np.testing.assert_array_equal(expected_scores, score_pairs(b, a, [measure])[measure])


def test_large_input_does_not_depend_on_the_thread_count(rng, set_thread_count):
    a, b = rng.standard_normal((2, 40_000, 24)).astype("f4")
    results = []
    for count in 1, 5:
        set_thread_count(count)
        results.append([score_pairs(a, b), score_matrix(a[:1700], b[:900], "euclidean")])
    np.testing.assert_equal(*results)
    np.testing.assert_allclose(results[0][0]["manhattan"], abs(a - b).sum(1), rtol=1e-5)
    np.testing.assert_allclose(results[0][1], distance.cdist(a[:1700], b[:900]), rtol=1e-5)


def test_dtype_conversion_uses_bounded_memory(set_thread_count):
    set_thread_count(2)
    a = np.ones((100_000, 256), np.int8)
    score_pairs(a[:2], a[:2], "dot")
    tracemalloc.start()
    assert (score_pairs(a, a, "dot")["dot"] == 256).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes / 2


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_identical_rows_score_exactly_one_or_zero(rng, dtype):
    a = (rng.standard_normal((50, 384)) * rng.lognormal(size=(50, 1))).astype(dtype)
    for measure in "cosine", "pearson", "dice", "jaccard", "euclidean":
        identity_score = float(naive.get_sign(measure) > 0)
        assert (score_pairs(a, a.copy())[measure] == identity_score).all()
        assert (score_matrix(a, a.copy(), measure).diagonal() == identity_score).all()


def test_scores_equal_known_values():
    scores = score_pairs([0.5, -0.2, 0.1], [0.4, -0.3, -0.1])
    assert scores["hamming"] == 1 / 3
    assert scores["jaccard"] == pytest.approx(0.6)
    assert scores["dice"] == pytest.approx(0.8929, abs=5e-5)
    assert score_pairs([0, 0], [1, 0])["cosine"] == score_matrix([0, 0], [1, 0]) == 0
    assert score_pairs(np.uint8([1]), np.uint8([2]))["manhattan"] == 1
    distances = np.arange(1.0, 200)[:, None]
    np.testing.assert_array_equal(
        score_pairs(distances, 0 * distances)["minkowski"], distances[:, 0]
    )
    assert score_pairs([1e9, 0], [0, 1e9], "minkowski:400")["minkowski:400"] == pytest.approx(
        1e9 * 2**0.0025
    )


def test_jaccard_and_dice_match_scipy_on_boolean_vectors(rng):
    a, b = rng.random((2, 20, 40)) > 0.5
    scores = score_pairs(a, b)
    np.testing.assert_allclose(scores["jaccard"], 1 - distance.cdist(a, b, "jaccard").diagonal())
    np.testing.assert_allclose(scores["dice"], 1 - distance.cdist(a, b, "dice").diagonal())


@parametrize_measures
@pytest.mark.parametrize("non_finite", [np.nan, np.inf])
def test_non_finite_input_is_an_error_naming_the_first_row(measure, non_finite):
    a, b = np.ones((2, 9, 20), "f4")
    b[[4, 7], 19] = non_finite
    for score in score_pairs, score_matrix:
        with pytest.raises(InputError, match="b has NaN or infinity in row 4"):
            score(a, b, measure)


@pytest.mark.parametrize(
    ("a", "b", "measures", "message"),
    [
        ([[1, 2]], [[1, 2, 3]], None, "width 2 and b of width 3"),
        ([[1, 2]], [[1, 2]] * 2, None, "score_matrix"),
        ([[1, 2], [1]], [[1, 2]] * 2, None, "differ in length"),
        (["one"], ["two"], None, "got text"),
        ([1j], [1], None, "complex"),
        ([], [], None, "shape"),
        (np.ma.masked_equal([1, 2], 2), [1, 2], None, "masked"),
        ([1e200], [1], None, "Rescale"),
        ([1], [1], "cosin", "Did you mean 'cosine'"),
        ([1], [1], "minkowski:0", "number >= 1"),
        ([1], [1], [], "measures is empty"),
    ],
)
def test_invalid_input_raises_a_descriptive_error(a, b, measures, message):
    with pytest.raises(InputError, match=message):
        score_pairs(a, b, measures)


def test_empty_input_returns_empty_scores():
    assert score_pairs(np.empty((0, 3)), np.empty((0, 3)))["dot"].shape == (0,)
    assert score_matrix(np.empty((0, 3)), np.ones((2, 3))).shape == (0, 2)
    assert issubclass(simcut.InputError, ValueError)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_fast_path_is_bit_identical_to_the_batch_path(rng, dtype):
    a, b = rng.standard_normal((2, 600, 37)).astype(dtype)
    a[1] *= 1e20
    batch_scores = score_pairs(a, b)
    for rows in 0, slice(0, 1), slice(0, 3), slice(8, 2, -2):
        np.testing.assert_equal(
            score_pairs(a[rows], b[rows]),
            {m: np.atleast_1d(s[rows]) for m, s in batch_scores.items()},
        )
        assert all(
            np.all(score_pairs(a[rows], b[rows], m)[m] == batch_scores[m][rows])
            for m in batch_scores
        )


@pytest.mark.parametrize("dimension", [15, 16, 17, 100])
def test_float16_conversion_is_exact(rng, dimension):
    float16_rows = (
        rng.standard_normal((30, dimension)) * 10.0 ** rng.integers(-8, 4, dimension)
    ).astype("f2")
    block = vectors.Vectors(float16_rows[::2], "a").load_block(np.array([3, 1]), vectors.FLOAT32)
    np.testing.assert_array_equal(block, float16_rows[[6, 2]].astype("f4"), strict=True)


def test_matrix_preserves_scores_that_underflow_float32():
    rows = np.array([[1, 0], [2.0**-100, 0]], "f4")
    assert score_matrix(rows, rows, "dot")[1, 1] == 2.0**-200
