"""The coarse quantizer, the recall interval, and IVF joins at a target recall."""

import numpy as np
import pytest
from scipy.stats import binomtest

import naive
import simcut
from brute_force import DISTRIBUTIONS, compute_score_matrix, generate_clustered_vectors
from simcut.embedding.inputs import resolve_corpus
from simcut.neighbors import progress
from simcut.neighbors.filters import planning
from simcut.neighbors.ivf import coarse_quantizer, ivf_join
from simcut.neighbors.ivf import planning as ivf_planning
from simcut.neighbors.ivf.recall import estimate_recall
from simcut.neighbors.join import SimilarityJoin
from simcut.neighbors.mining import PairMiner
from simcut.scoring.measures import find_measure
from simcut.scoring.rule import RuleSpec
from simcut_kernels.byte_tiles import BYTE_REDUCTIONS

UNAVAILABLE_REDUCTIONS = [spec._replace(is_available=False) for spec in BYTE_REDUCTIONS]


@pytest.fixture(autouse=True)
def _enable_ivf_for_small_joins(monkeypatch):
    monkeypatch.setattr(ivf_planning, "_should_use_ivf", lambda *_: True)
    monkeypatch.setattr(ivf_planning, "_MAX_COMPARED_FRACTION", 99)


@pytest.fixture(scope="module")
def corpus():
    return generate_clustered_vectors(np.random.default_rng(0), 6000, 70).astype("f4")


def to_score_dict(matches):
    return dict(zip(zip(matches.left, matches.right, strict=True), matches.scores, strict=True))


def compute_reference_threshold(corpus, measure):
    """Return the median score of a row's fourth-nearest neighbour."""
    return float(np.median(simcut.search(corpus[:50], corpus, 5, measure=measure).scores[:, -1]))


@pytest.mark.parametrize("portable", [False, True])
def test_list_assignment_follows_residual(portable, rng, monkeypatch):
    if portable:
        monkeypatch.setattr(coarse_quantizer, "BYTE_REDUCTIONS", UNAVAILABLE_REDUCTIONS)
    centroids, points = np.split(rng.standard_normal((128 + 301, 64), "f4"), [128])
    centroids /= np.linalg.norm(centroids, axis=1, keepdims=True)
    quantizer = coarse_quantizer.CoarseQuantizer(centroids)
    list_ids, residuals, rows = (
        quantizer.assign_lists(points, 3, 0.8),
        points.copy(),
        np.arange(301),
    )
    for step in range(3):
        scores = residuals @ centroids.T
        np.put_along_axis(scores, list_ids[:, :step], -np.inf, 1)
        assigned_scores = scores[rows, list_ids[:, step]]
        np.testing.assert_allclose(
            assigned_scores, scores.max(axis=1), atol=1e-4 if portable else 0.08
        )
        residuals -= 0.8 * assigned_scores[:, None] * centroids[list_ids[:, step]]
    nearest_scores = np.sort(
        np.take_along_axis(points @ centroids.T, quantizer.find_nearest_lists(points, 9), 1)
    )
    np.testing.assert_allclose(nearest_scores, np.sort(points @ centroids.T)[:, -9:], atol=0.08)


def test_independent_pairs_give_wilson_interval():
    is_retrieved = np.arange(500) >= 7
    expected = binomtest(493, 500).proportion_ci(method="wilson")
    assert estimate_recall(is_retrieved, np.ones(500)) == pytest.approx(
        (0.986, *expected), abs=1e-5
    )


@pytest.mark.parametrize("hard_row_fraction", [0.02, 0.1, 1])
def test_interval_coverage_with_correlated_misses(hard_row_fraction, rng):
    def is_covered():
        miss_counts = rng.binomial(
            10, (rng.random(1000) < hard_row_fraction) * 0.01 / hard_row_fraction
        )
        _, low, high = estimate_recall(10 - miss_counts, np.full(1000, 10))
        return low <= 0.99 <= high

    assert np.mean([is_covered() for _ in range(600)]) > 0.92


@pytest.mark.parametrize("measure", naive.MEASURES)
def test_mine_reaches_reported_recall(measure, corpus):
    options = {"measure": measure, "threshold": compute_reference_threshold(corpus, measure)}
    expected, actual = (
        to_score_dict(simcut.mine(corpus, **options)),
        simcut.mine(corpus, recall=0.9, **options),
    )
    assert list(to_score_dict(actual)) == sorted(to_score_dict(actual))
    assert len(to_score_dict(actual)) == len(actual)
    assert to_score_dict(actual).items() <= expected.items()
    low, high = actual.recall_interval
    assert 0.9 <= low < 1
    assert low - 0.01 <= len(actual) / len(expected) <= high + 0.01


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("is_cross_join", [False, True])
@pytest.mark.parametrize("measure", ["cosine", "manhattan", "hamming"])
def test_ivf_join_returns_exactly_the_matches_sharing_a_list(
    measure, is_cross_join, portable, corpus, monkeypatch
):
    if portable:
        monkeypatch.setattr(planning, "BYTE_REDUCTIONS", UNAVAILABLE_REDUCTIONS)
    monkeypatch.setattr("simcut.neighbors.mining._MAX_BATCH_PAIRS", 3000)
    sides = (corpus[:2000], corpus[2000:]) if is_cross_join else (corpus, None)
    threshold = compute_reference_threshold(corpus, measure)
    corpora = [resolve_corpus(side, "corpus") for side in sides if side is not None]
    join = SimilarityJoin.from_corpora(corpora, RuleSpec(find_measure(measure), threshold))
    miner = PairMiner(join, 0.95)
    actual, assignments = miner.collect_pairs(), miner.ivf_join.assignments
    exact = simcut.mine(*sides, measure=measure, threshold=threshold)
    shares_list = (
        assignments[0][exact.left][:, :, None] == assignments[-1][exact.right][:, None]
    ).any(axis=(1, 2))
    np.testing.assert_equal(
        tuple(actual),
        (exact.left[shares_list], exact.right[shares_list], exact.scores[shares_list]),
    )


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("measure", ["cosine", "euclidean"])
def test_recall_on_ill_conditioned_vectors(distribution, measure, corpus):
    vectors = DISTRIBUTIONS[distribution](corpus[:1500]).astype("f4")
    options = {"measure": measure, "threshold": compute_reference_threshold(vectors, measure)}
    expected, actual = simcut.mine(vectors, **options), simcut.mine(vectors, recall=0.95, **options)
    assert len(expected) >= len(actual) >= 0.94 * len(expected)


def test_recall_of_rare_matches_is_estimated_from_nearest_non_matches(corpus):
    vectors = np.vstack([corpus, corpus[:5] * 1.01])
    matches = simcut.mine(vectors, threshold=0.9999, recall=0.95)
    assert list(to_score_dict(matches)) == [(k, 6000 + k) for k in range(5)]
    assert 0.95 <= matches.recall_interval[0] < 1


def test_unreachable_recall_falls_back_to_exact_join(rng, monkeypatch):
    monkeypatch.setattr(ivf_planning, "_MAX_COMPARED_FRACTION", 0.25)
    noise = rng.standard_normal((3000, 200), "f4")
    matches = simcut.mine(noise, threshold=0.25, recall=0.99)
    assert matches.recall_interval == (1, 1)
    assert to_score_dict(matches) == to_score_dict(simcut.mine(noise, threshold=0.25))


@pytest.mark.parametrize("duplicate_count", [0, 3000])
def test_deduplicate_has_no_false_positives_and_reaches_recall(duplicate_count, corpus, rng):
    vectors = rng.permutation(np.vstack([corpus, corpus[:1].repeat(duplicate_count, 0)]))
    result = simcut.deduplicate(vectors, threshold=0.9, recall=0.95)
    dropped = np.flatnonzero(~result.keep)
    duplicate_of = result.duplicate_of[dropped]
    scores = simcut.score_pairs(vectors[dropped], vectors[duplicate_of], "cosine")["cosine"]
    np.testing.assert_array_equal(result.scores[dropped], scores)
    assert (scores >= 0.9).all()
    assert (result.keep[duplicate_of] & (duplicate_of < dropped)).all()
    assert len(simcut.mine(vectors[result.keep], threshold=0.9)) < 0.05 * (
        len(dropped) - duplicate_count
    )
    assert 0.95 <= result.recall_interval[0] < 1


def test_consecutive_duplicates_keep_batch_size_bounded(corpus, monkeypatch):
    batch_sizes, original_method = [], ivf_join.IvfJoin.find_matches

    def record_batch_size(*arguments, **options):
        batch_sizes.append(len((pairs := original_method(*arguments, **options))[0].left))
        return pairs

    monkeypatch.setattr(ivf_join.IvfJoin, "find_matches", record_batch_size)
    monkeypatch.setattr("simcut.neighbors.mining._MAX_BATCH_PAIRS", 10_000)
    monkeypatch.setattr("simcut.neighbors.deduplication._MAX_BLOCK_PAIRS", 10_000)
    vectors = np.insert(corpus, 4000, corpus[4000:4001].repeat(599, 0), 0)
    assert len(simcut.mine(vectors, threshold=0.9999, recall=0.9)) == 600 * 599 // 2
    assert max(batch_sizes) < 40_000
    batch_sizes.clear()
    assert simcut.deduplicate(vectors, threshold=0.9999, recall=0.9).keep.sum() == 6000
    assert sum(batch_sizes) < 40_000


def test_deduplicate_against_reference_corpus(corpus):
    result = simcut.deduplicate(corpus[:300], corpus[300:], threshold=0.9, recall=0.95)
    scores = compute_score_matrix(corpus[:300], corpus[300:], "cosine")
    expected = np.where(scores.max(axis=1) >= 0.9, scores.argmax(axis=1), -1)
    assert np.mean(result.duplicate_of == expected) > 0.95
    assert result.keep[expected < 0].all()


def test_slow_exact_join_warns_with_duration_and_recall_hint(corpus, monkeypatch):
    monkeypatch.setattr(progress, "_MIN_ELAPSED_SECONDS", 0)
    monkeypatch.setattr(progress, "_LONG_JOB_SECONDS", 0)
    for run_join in simcut.mine, simcut.deduplicate:
        with pytest.warns(
            UserWarning, match=r"will take about \d+ minutes?\. recall=0.99"
        ) as warning_records:
            run_join(corpus, threshold=0.9)
        assert len(warning_records) == 1


@pytest.mark.parametrize("recall", [0, 99, "high", True, float("nan")])
def test_invalid_recall_raises_input_error(recall):
    with pytest.raises(simcut.InputError, match="recall must be"):
        simcut.mine(np.eye(3), threshold=0.5, recall=recall)


def test_brute_force_filter_selected_for_ivf_is_not_replaced(corpus, monkeypatch):
    select_filter, threshold = (
        planning.FilterPlanner.select_filter,
        compute_reference_threshold(corpus, "cosine"),
    )
    expected = to_score_dict(simcut.mine(corpus, threshold=threshold))
    monkeypatch.setattr(planning.FilterPlanner, "is_small", lambda _: False)
    monkeypatch.setattr(
        planning.FilterPlanner,
        "select_filter",
        lambda self, *arguments, gather_columns=False: (
            self.brute_force if gather_columns else select_filter(self, *arguments)
        ),
    )
    actual = simcut.mine(corpus, threshold=threshold, recall=0.9)
    assert actual.recall_interval[0] < 1
    assert (
        len(to_score_dict(actual).items() & expected.items()) == len(actual) >= 0.9 * len(expected)
    )
