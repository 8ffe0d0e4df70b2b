"""`estimate_base_rate`: the fraction of matches among unlabelled pairs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from simcut.core.arguments import validate_arguments
from simcut.core.errors import InputError
from simcut.evaluation.sample import make_sample
from simcut.evaluation.validation import check_finite, to_column, to_scores

_MIN_PAIR_COUNT = 10  # per class and unlabelled; the interval uses a normal approximation
_MAX_Z_SCORE = 4  # sampling error exceeds this with probability below 1e-4


@dataclass(frozen=True)
class BaseRateEstimate:
    """The result of `estimate_base_rate`.

    Attributes
    ----------
    rate : float
        Strictly between 0 and 1, so it is valid as `base_rate`.
    low, high : float
        The confidence interval.
    """

    rate: float
    low: float
    high: float


@validate_arguments
def estimate_base_rate(
    labels: Any,
    scores: Any,
    unlabelled_scores: Any,
    *,
    confidence_level: float = 0.95,
    groups: Any = None,
    sample_weight: Any = None,
) -> BaseRateEstimate:
    """Estimate the fraction of matches among unlabelled pairs, to pass as `base_rate`.

    This is the probabilistic adjusted count, with Fieller's interval. It assumes that each class
    has the same score distribution in both sets, and that the unlabelled pairs are independent.

    Parameters
    ----------
    labels, scores : array-like of shape (n_pairs,)
        Binary labels, and similarities or distances.
    unlabelled_scores : array-like of shape (n_unlabelled_pairs,)
        Scores from the same system.
    confidence_level : float, default 0.95
    groups, sample_weight : array-like of shape (n_pairs,), optional
        As in `choose_threshold`.

    Returns
    -------
    BaseRateEstimate

    Raises
    ------
    InputError
        If no mixture of the two classes is consistent with `unlabelled_scores`.
    """
    from scipy import special

    sample = make_sample(labels, groups, sample_weight)
    scores = to_scores(scores, len(sample), "scores").astype(np.float64)
    unlabelled = to_column(unlabelled_scores, "unlabelled_scores").astype(np.float64)
    check_finite(scores, "scores")
    check_finite(unlabelled, "unlabelled_scores")
    counts = [*(int(mask.sum()) for mask in sample.class_masks), len(unlabelled)]
    if min(counts) < _MIN_PAIR_COUNT:
        raise InputError(
            f"The matches and non-matches in labels, and unlabelled_scores, each need at least "
            f"{_MIN_PAIR_COUNT} pairs; got {counts}."
        )

    def compute_class_means(values: np.ndarray) -> list[float]:
        return [np.average(values[m], weights=sample.weights[m]) for m in sample.class_masks]

    # The mean of any fixed function of the score is linear in the rate. The posterior of linear
    # discriminant analysis gives a low variance, and need not be calibrated.
    means = compute_class_means(scores)
    if means[0] == means[1]:
        raise InputError("scores have the same mean in both classes, so they determine no rate.")
    variance = np.mean(compute_class_means((scores - np.where(sample.labels, *means)) ** 2))
    separation = means[0] - means[1]
    slope = separation / max(float(variance), 1e-6 * separation**2)
    values, unlabelled = (special.expit(slope * (x - np.mean(means))) for x in (scores, unlabelled))
    positive_mean, negative_mean = compute_class_means(values)
    residuals = values - np.where(sample.labels, positive_mean, negative_mean)
    unit_errors = np.array([sample.sum_by_unit(residuals * mask) for mask in sample.class_masks])
    unit_errors /= sample.class_totals[:, None]

    limit = 0.5 / len(unlabelled)
    rate = (unlabelled.mean() - negative_mean) / (positive_mean - negative_mean)
    rate = float(np.clip(rate, limit, 1 - limit))
    rates = np.append(np.linspace(0, 1, 10_001), rate)
    mixtures = np.array([rates, 1 - rates])
    variances = np.sum(mixtures * (unit_errors @ unit_errors.T @ mixtures), axis=0)
    variances += unlabelled.var(ddof=1) / len(unlabelled) + limit**2
    z_scores = abs(unlabelled.mean() - [positive_mean, negative_mean] @ mixtures) / variances**0.5
    if z_scores[-1] > _MAX_Z_SCORE:
        raise InputError(
            "unlabelled_scores are no mixture of the labelled matches and non-matches. Label a "
            "sample of those pairs instead: sample_pairs (simcut sample)."
        )
    critical_value = special.ndtri((1 + confidence_level) / 2)
    critical_value *= sample.compute_student_t_correction(confidence_level)
    # Measuring from the clipped estimate keeps the interval non-empty at 0 and 1.
    accepted_rates = rates[z_scores**2 <= z_scores[-1] ** 2 + critical_value**2]
    return BaseRateEstimate(rate, float(accepted_rates.min()), float(accepted_rates.max()))
