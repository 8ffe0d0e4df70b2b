"""`bootstrap` and `permutation_test`: confidence intervals and paired tests for scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simcut.core.arguments import validate_arguments
from simcut.core.errors import InputError
from simcut.evaluation.metrics import CORRELATION_METRICS, RANK_METRICS
from simcut.evaluation.objective import make_objective
from simcut.evaluation.ranking import Ranking, make_ranking
from simcut.evaluation.resampling import permutation
from simcut.evaluation.resampling.intervals import ConfusionReplicates, Estimate
from simcut.evaluation.resampling.out_of_bag import OutOfBagTuning
from simcut.evaluation.resampling.rank_metrics import estimate_rank_metrics
from simcut.evaluation.resampling.resampler import Resampler
from simcut.evaluation.sample import Sample, compute_label_midpoint, make_sample, to_graded_labels


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Estimate):
    """The result of `bootstrap`.

    Attributes
    ----------
    value, low, high : float
        The estimate of `metric` and its confidence interval.
    replicates : ndarray of shape (n_resamples,)
    metric : str
    threshold : float or None
        The given or tuned threshold. None for a threshold-free metric.
    threshold_low, threshold_high : float or None
        The percentile interval of a tuned threshold.
    in_sample : float or None
        For a tuned threshold, the optimistic value on the pairs that tuned it.
    """

    metric: str
    threshold: float | None = None
    threshold_low: float | None = None
    threshold_high: float | None = None
    in_sample: float | None = None

    def __repr__(self) -> str:
        text = f"{self.metric} {Estimate.__repr__(self)}"
        if self.threshold is not None:
            text += f" at threshold {self.threshold:.4g}"
        if self.in_sample is not None:
            text += f" [{self.threshold_low:.4g}, {self.threshold_high:.4g}]"
            text += f", out of sample; in sample {self.in_sample:.3f}"
        return f"Bootstrap({text})"


@validate_arguments
def bootstrap(
    labels: Any,
    scores: Any,
    metric: str = "mcc",
    threshold: float | None = None,
    measure: str | None = None,
    groups: Any = None,
    n_resamples: int = 9999,
    confidence_level: float = 0.95,
    rng: Any = 0,
    *,
    sample_weight: Any = None,
) -> Bootstrap:
    """Estimate a metric with a bootstrap confidence interval.

    Parameters
    ----------
    labels : array-like of shape (n_pairs,)
        Booleans, 1/0 or 1/−1. Correlations also accept graded labels.
    scores : array-like of shape (n_pairs,)
    metric : str, default "mcc"
        A threshold metric, "roc_auc", "average_precision", "spearman_r" or "pearson_r".
    threshold : float, optional
        By default a threshold is tuned for `metric`, and the estimate is out of bag.
    measure : str, optional
        The direction of the scores: a measure's name, "similarity" (the default) or "distance".
    groups : array-like of shape (n_pairs,), optional
        Pairs in one group are dependent, and are resampled together.
    n_resamples : int, default 9999
    confidence_level : float, default 0.95
    rng : int or numpy.random.Generator, default 0
    sample_weight : array-like of shape (n_pairs,), optional

    Returns
    -------
    Bootstrap
        `value`, `low`, `high` and `replicates`. For a tuned threshold, also `threshold`,
        `threshold_low`, `threshold_high` and `in_sample`.

    References
    ----------
    Efron and Tibshirani (1993). An Introduction to the Bootstrap, chapters 13 and 17.
    """
    sample = _validate_sample(metric, labels, groups, sample_weight, threshold)
    ranking = _validate_scores(metric, sample, scores, measure, "scores")
    resampler = Resampler(sample, n_resamples, confidence_level, rng)
    if metric in RANK_METRICS:
        estimate = estimate_rank_metrics(ranking, resampler, [metric])[metric]
        return Bootstrap(**vars(estimate), metric=metric)
    objective = make_objective(metric)
    if threshold is not None:
        predictions = ranking.predict_matches(threshold)
        confusion = ConfusionReplicates.from_predictions(resampler, predictions)
        estimate = confusion.estimate_metric(objective)
        return Bootstrap(**vars(estimate), metric=metric, threshold=threshold)
    tuning = OutOfBagTuning(ranking, objective, resampler)
    low, high = tuning.threshold_interval
    return Bootstrap(
        **vars(tuning.estimate_confusion().estimate_metric(objective)),
        metric=metric,
        threshold=tuning.threshold,
        threshold_low=low,
        threshold_high=high,
        in_sample=tuning.in_sample,
    )


@validate_arguments
def permutation_test(
    labels: Any,
    scores_a: Any,
    scores_b: Any,
    metric: str = "mcc",
    thresholds: float | Sequence[float] | None = None,
    measures: str | Sequence[str | None] | None = None,
    groups: Any = None,
    n_resamples: int = 9999,
    rng: Any = 0,
    *,
    confidence_level: float = 0.95,
    sample_weight: Any = None,
) -> permutation.Difference:
    """Test whether two systems that scored the same pairs differ in a metric.

    Parameters
    ----------
    labels : array-like of shape (n_pairs,)
        Booleans, 1/0 or 1/−1. Correlations also accept graded labels.
    scores_a, scores_b : array-like of shape (n_pairs,)
    metric : str, default "mcc"
        As in `bootstrap`.
    thresholds : float or two floats, optional
        One for both systems, or one for each. By default predictions are cross-fitted: each pair
        is classified at thresholds tuned on other pairs.
    measures : str or two str, optional
        The direction of the scores, as in `bootstrap`. One for both systems, or one for each.
    groups : array-like of shape (n_pairs,), optional
        Pairs in one group are dependent, and are permuted together.
    n_resamples : int, default 9999
    rng : int or numpy.random.Generator, default 0
    confidence_level : float, default 0.95
        For the interval of the difference.
    sample_weight : array-like of shape (n_pairs,), optional

    Returns
    -------
    Difference
        `difference` (a − b), `low`, `high`, the two-sided `pvalue` and `replicates`.

    References
    ----------
    Yeh (2000). More accurate tests for the statistical significance of result differences. COLING.

    Chung and Romano (2013). Exact and asymptotically robust permutation tests. The Annals of
    Statistics 41(2).
    """
    sample = _validate_sample(metric, labels, groups, sample_weight, thresholds)
    measure_a, measure_b = _broadcast_to_pair(measures, "measures")
    systems = (scores_a, measure_a, "scores_a"), (scores_b, measure_b, "scores_b")
    rankings = [_validate_scores(metric, sample, *system) for system in systems]
    resampler = Resampler(sample, n_resamples, confidence_level, rng)
    if metric in RANK_METRICS:
        return permutation.make_rank_metric_test(rankings, metric, resampler).test_pair(0, 1)
    objective = make_objective(metric)
    if thresholds is None:
        tunings = [OutOfBagTuning(ranking, objective, resampler) for ranking in rankings]
        return permutation.make_tuned_threshold_test(tunings).test_pair(0, 1)
    thresholds = _broadcast_to_pair(thresholds, "thresholds")
    predictions = list(map(Ranking.predict_matches, rankings, thresholds))
    return permutation.make_prediction_test(predictions, objective, resampler).test_pair(0, 1)


def _validate_sample(metric: str, labels: Any, groups: Any, weights: Any, threshold: Any) -> Sample:
    if str(metric) not in RANK_METRICS:
        make_objective(metric)  # raises InputError for an unknown name
    elif threshold is not None:
        raise InputError(f"metric={metric!r} does not depend on a threshold; got {threshold!r}.")
    if metric not in CORRELATION_METRICS:
        return make_sample(labels, groups, weights)
    labels = to_graded_labels(labels)
    if labels.min() == labels.max():
        raise InputError(f"All labels equal {labels[0]:g}, so {metric} is not defined.")
    return make_sample(labels, groups, weights, compute_label_midpoint(labels))


def _validate_scores(metric: str, sample: Sample, scores: Any, measure: Any, name: str) -> Ranking:
    ranking = make_ranking(sample, scores, measure, name)
    if metric in CORRELATION_METRICS and np.ptp(ranking.scores) == 0:
        raise InputError(f"All of {name} equal {ranking.scores[0]:g}, so {metric} is not defined.")
    return ranking


def _broadcast_to_pair(values: Any, name: str) -> list[Any]:
    if isinstance(values, str) or not np.iterable(values):
        return [values, values]
    if len(values := list(values)) != 2:
        raise InputError(f"{name} must have one value for each of the two systems; got {values!r}.")
    return values
