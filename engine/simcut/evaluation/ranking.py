"""One system's scores on a sample, sorted once for tuning, certification and resampling."""

from typing import Any

import numpy as np

from simcut.core.lazy import cached_property
from simcut.evaluation.cumulative_counts import compute_cumulative_counts
from simcut.evaluation.objective import Objective
from simcut.evaluation.sample import Sample
from simcut.evaluation.sweep import Sweep, check_direction
from simcut.evaluation.validation import check_finite, to_scores
from simcut.scoring.measures import apply_threshold, get_measure_sign
from simcut_kernels.sweep import sum_area_increments

_ROUNDING_TOLERANCE = 2e-6  # the error of float32 sums, relative to the scale of the scores


class Ranking:
    """Scores on `sample`. `sign` is 1 for similarities and −1 for distances.

    Pairs where `is_comparable` is False count in the class totals but match at no threshold. At
    least one pair must be comparable. Threshold-free metrics use `unmasked`.
    """

    def __init__(
        self, sample: Sample, scores: np.ndarray, sign: int, is_comparable: np.ndarray | None = None
    ) -> None:
        self.sample, self.scores, self.sign = sample, scores, sign
        self.is_comparable = is_comparable
        self.comparable_count = len(scores) if is_comparable is None else int(is_comparable.sum())
        self._unmasked = None if is_comparable is None else Ranking(sample, scores, sign)

    @property
    def unmasked(self) -> "Ranking":
        """The ranking of all pairs by their raw scores."""
        return self._unmasked or self

    @cached_property
    def order(self) -> np.ndarray:
        """The indices of the comparable pairs, closest first, followed by those of the others."""
        if self.is_comparable is None:
            return np.argsort(-self.sign * self.scores, kind="stable")
        order = self.unmasked.order
        return order[np.argsort(~self.is_comparable[order], kind="stable")]

    @property
    def sorted_signed_scores(self) -> np.ndarray:
        """`sign * scores[order]`, with −inf for incomparable pairs."""
        signed_scores = self.sign * self.scores[self.order].astype(np.float64)
        signed_scores[self.comparable_count :] = -np.inf
        return signed_scores

    def predict_matches(self, threshold: float) -> np.ndarray:
        predictions = apply_threshold(self.scores, threshold, self.sign)
        return predictions if self.is_comparable is None else predictions & self.is_comparable

    def select_subset(self, mask: np.ndarray, sample: Sample) -> "Ranking":
        is_comparable = None if self.is_comparable is None else self.is_comparable[mask]
        return Ranking(sample, self.scores[mask], self.sign, is_comparable)

    def compute_sweep(self, positive_class_weight: float = 1.0) -> Sweep:
        """Return weighted counts at each distinct comparable score, and the areas of `unmasked`."""
        scores = self.scores[self.order[: self.comparable_count]]
        labels, weights = self.sample.labels[self.order], self.sample.weights[self.order]
        tp, fp = positive_class_weight * np.cumsum(weights * labels), np.cumsum(weights * ~labels)
        ends, positives, negatives = find_tie_ends(scores), tp[-1], fp[-1]
        thresholds, tp, fp = scores[ends], tp[ends], fp[ends]
        if self._unmasked:
            unmasked_sweep = self._unmasked.compute_sweep(positive_class_weight)
            areas = unmasked_sweep.roc_auc, unmasked_sweep.average_precision
        else:
            roc_sum, precision_sum = sum_area_increments(tp, fp, (0, 0))
            areas = roc_sum / (positives * negatives), precision_sum / positives
        return Sweep(thresholds, tp, fp, positives, negatives, *areas, self.sign)

    def tune_threshold(self, objective: Objective) -> float:
        """Return the weighted mean of the best in-sample thresholds of the objective's metrics."""
        sweep = self.compute_sweep(objective.compute_class_weight(*self.sample.class_totals))
        return sum(weight * sweep.best(metric.name).threshold for metric, weight in objective.terms)


def is_rank_equivalent(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two arrays of signed scores order the pairs identically, up to rounding."""
    return not any(  # a prefix decides most cases without a full sort
        _has_rank_conflict(a, b, prefix_length)
        for prefix_length in (1000, len(first))
        for a, b in ((first, second), (second, first))
    )


def _has_rank_conflict(a: np.ndarray, b: np.ndarray, prefix_length: int) -> bool:
    """Return whether `b` reverses an order, or breaks a tie, of `a` by more than rounding error."""
    order = np.argsort(a[:prefix_length])
    a, b = a[order], b[order]
    # An outlier or a sentinel inflates the tolerances below, but not the rank differences.
    if abs(sum_weights_below(a) - sum_weights_below(b)).mean() > 0.02 * len(a):
        return True
    a_error, b_error = (_ROUNDING_TOLERANCE * np.maximum(abs(x), _compute_scale(x)) for x in (a, b))
    prefix_max = np.concatenate([[-np.inf], np.maximum.accumulate(b)])
    is_reversed = prefix_max[np.searchsorted(a, a - a_error)] > b + b_error
    breaks_tie = prefix_max[np.searchsorted(a, a, side="right")] > b + 1e-3 * _compute_scale(b)
    return bool(is_reversed.any() or breaks_tie.any())


def sum_weights_below(
    values: np.ndarray, weights: np.ndarray | None = None, tie_fraction: float = 0.5
) -> np.ndarray:
    """For each value, sum the `weights` of lower values and `tie_fraction` of those of equal ones."""
    dense_ranks = np.unique(values, return_inverse=True)[1]
    tied_weights = np.bincount(dense_ranks, weights)
    return (np.cumsum(tied_weights) - (1 - tie_fraction) * tied_weights)[dense_ranks]


def _compute_scale(values: np.ndarray) -> float:
    return float(np.quantile(abs(values), 0.75))


def find_tie_ends(sorted_scores: np.ndarray) -> np.ndarray:
    """Return the last index of each run of equal scores."""
    return np.flatnonzero(np.append(sorted_scores[1:] != sorted_scores[:-1], True))


def make_ranking(
    sample: Sample, scores: Any, measure: str | None, name: str = "scores", mask: Any = None
) -> Ranking:
    """Validate `scores` and rank them. `mask` becomes `Ranking.is_comparable`."""
    scores = to_scores(scores, len(sample), name)
    check_finite(scores, name)
    sign = get_measure_sign(measure)
    if measure is None:
        counts = compute_cumulative_counts(sample.labels, scores, sign, name)
        check_direction(counts.roc_auc, int(counts.tp[-1]), int(counts.fp[-1]), name)
    return Ranking(sample, scores, sign, mask)
