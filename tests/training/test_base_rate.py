import numpy as np
import pytest

from simcut import InputError, estimate_base_rate


def draw_scores(rng, pair_count, rate):
    """The classes differ in variance, so the estimator's posterior is miscalibrated."""
    labels = rng.random(pair_count) < rate
    return labels, np.where(labels, rng.normal(2, 0.5, pair_count), rng.normal(0, 1.2, pair_count))


@pytest.mark.parametrize(("rate", "copy_count"), [(0.1, 1), (0.8, 1), (0.3, 5)])
def test_estimate_is_unbiased_and_interval_has_nominal_coverage(rate, copy_count, rng):
    groups, estimates = np.repeat(np.arange(300), copy_count), []
    for _ in range(300):
        labels, scores = draw_scores(rng, 300, 0.5)
        unlabelled = draw_scores(rng, 2000, rate)[1]
        estimates.append(
            estimate_base_rate(labels[groups], scores[groups], unlabelled, groups=groups)
        )
    assert np.mean([estimate.rate for estimate in estimates]) == pytest.approx(rate, abs=0.01)
    assert 0.91 < np.mean([estimate.low <= rate <= estimate.high for estimate in estimates]) < 0.99


def test_weights_equal_repetition_and_distances_equal_similarities(rng):
    (labels, scores), unlabelled = draw_scores(rng, 200, 0.5), draw_scores(rng, 500, 0.3)[1]
    rows = np.repeat(np.arange(200), weights := rng.integers(1, 5, 200))
    actual = estimate_base_rate(labels, 3 - scores, 3 - unlabelled, sample_weight=weights)
    assert actual.rate == pytest.approx(
        estimate_base_rate(labels[rows], scores[rows], unlabelled).rate
    )


def test_estimate_without_matches_is_a_valid_base_rate(rng):
    labels, scores = draw_scores(rng, 400, 0.5)
    estimate = estimate_base_rate(labels, scores, scores[~labels] - 0.05)
    assert estimate.low == 0 < estimate.rate < estimate.high < 0.1


def test_invalid_scores_raise_input_error(rng):
    labels, scores = draw_scores(rng, 400, 0.5)
    for arguments, message in [
        ((scores, scores - 9), "no mixture"),
        ((scores, scores[:3]), "at least 10"),
        ((scores, [np.nan] * 20), "unlabelled_scores"),
        ((0 * scores, scores), "same mean"),
    ]:
        with pytest.raises(InputError, match=message):
            estimate_base_rate(labels, *arguments)
