import numpy as np
import pytest
from scipy.spatial.distance import cdist

import simcut
from simcut.neighbors import sampling


@pytest.fixture
def corpus(rng):
    topics = rng.integers(150, size=1000)
    return rng.standard_normal((150, 24))[topics] + 0.7 * rng.standard_normal((1000, 24)), topics


@pytest.mark.parametrize("measure", ["cosine", "dot", "manhattan"])
def test_sampled_pairs_are_distinct_stratified_and_weighted(corpus, measure):
    vectors, _ = corpus
    sample = simcut.sample_pairs(vectors, 240, measure=measure)
    assert len(set(zip(sample.left, sample.right, strict=True))) == 240
    assert (sample.left < sample.right).all()
    assert sample.weights.sum() == pytest.approx(1000 * 999 / 2)
    np.testing.assert_equal(
        sample.scores, simcut.score_pairs(vectors[sample.left], vectors[sample.right])[measure]
    )
    assert sample.weights.max() > 1000 * sample.weights.min()


def test_small_corpus_returns_all_pairs(rng):
    sample = simcut.sample_pairs(rng.standard_normal((5, 3)))
    assert (len(sample), set(sample.weights)) == (10, {1})


@pytest.mark.parametrize("max_pairs", [1e9, 3e5])
def test_weighted_sample_estimates_corpus_precision(corpus, monkeypatch, max_pairs):
    monkeypatch.setattr(sampling, "_MAX_SCORED_PAIRS", max_pairs)
    vectors, topics = corpus
    matches = simcut.mine(vectors, threshold=0.5)
    true_precision = np.mean(topics[matches.left] == topics[matches.right])
    estimates, unweighted_estimates = [], []
    for seed in range(30):
        sample = simcut.sample_pairs(vectors, rng=seed)
        labels = topics[sample.left] == topics[sample.right]
        options = {"sample_weight": sample.weights, "n_resamples": 499}
        estimates.append(simcut.bootstrap(labels, sample.scores, "precision", 0.5, **options))
        unweighted_estimates.append(labels[sample.scores >= 0.5].mean())
    assert np.mean([estimate.value for estimate in estimates]) == pytest.approx(
        true_precision, abs=0.03
    )
    assert sum(estimate.low <= true_precision <= estimate.high for estimate in estimates) >= 27
    assert np.mean(unweighted_estimates) > true_precision + 0.15


@pytest.mark.parametrize("measure", ["cosine", "manhattan"])
def test_nearest_option_pairs_random_rows_with_nearest_neighbors(corpus, measure):
    vectors, _ = corpus
    sample = simcut.sample_pairs(vectors, 300, nearest=True, measure=measure)
    distances = cdist(vectors, vectors, measure.replace("manhattan", "cityblock"))
    np.fill_diagonal(distances, np.inf)
    np.testing.assert_equal(sample.right, distances.argmin(axis=1)[sample.left])
    assert len(set(sample.left)) == 300
    assert abs(sample.left.mean() - 500) < 50
    assert sample.weights.sum() == pytest.approx(1000)
