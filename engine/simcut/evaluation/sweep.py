"""Confusion counts and metrics at every threshold, and the search for the best threshold."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from simcut.core.arguments import validate_arguments
from simcut.core.arrays import make_read_only_view, to_numeric_array
from simcut.core.errors import InputError
from simcut.evaluation.cumulative_counts import compute_cumulative_counts
from simcut.evaluation.metrics import Metric, get_metric
from simcut.evaluation.validation import check_finite, to_binary_labels, to_column, to_scores
from simcut.scoring.measures import get_measure_sign

TIE_TOLERANCE = 1e-14  # metric values that differ by less are equal
_SEGMENT_SIZE = 1024  # consecutive thresholds that `best` prunes with one upper bound


@dataclass(frozen=True)
class BestThreshold:
    """The threshold that maximizes a metric. Unpacks as `threshold, value`.

    Attributes
    ----------
    threshold : float
    value : float
        The in-sample value of `metric` at `threshold`.
    metric : str
    takes : {"all", "some", "none"}
        Which of the pairs are predicted matches.
    """

    threshold: float
    value: float
    metric: str
    takes: Literal["all", "some", "none"]

    def __iter__(self) -> Iterator[float]:
        return iter((self.threshold, self.value))

    def __repr__(self) -> str:
        suffix = "" if self.takes == "some" else f", which matches {self.takes} of the pairs"
        return f"BestThreshold({self.metric} {self.value:.4f} at {self.threshold:.6g}{suffix})"


@validate_arguments
@dataclass(frozen=True, eq=False)
class Sweep:
    """Confusion counts at each threshold. The result of `sweep_thresholds`.

    Attributes
    ----------
    thresholds : ndarray of shape (n_thresholds,)
        Inclusive thresholds, in the units of the scores.
    tp, fp, fn, tn : ndarray of shape (n_thresholds,)
        True positives, false positives, false negatives and true negatives.
    positives, negatives : int
        The size of each class.
    roc_auc, average_precision : float
        Computed from every distinct score, whatever `thresholds` contains.
    """

    thresholds: np.ndarray
    tp: np.ndarray
    fp: np.ndarray
    positives: int
    negatives: int
    roc_auc: float
    average_precision: float
    sign: int = field(repr=False)
    on_grid: bool = False

    @property
    def fn(self) -> np.ndarray:
        return self.positives - self.tp

    @property
    def tn(self) -> np.ndarray:
        return self.negatives - self.fp

    def values(self, metric: str) -> np.ndarray:
        """Compute a metric at each threshold.

        Parameters
        ----------
        metric : str
            "accuracy", "balanced_accuracy", "precision", "recall", "specificity", "f1" or "mcc".

        Returns
        -------
        ndarray of shape (n_thresholds,)
        """
        return self._compute_metric(get_metric(metric), self.tp, self.fp)

    def best(self, metric: str = "mcc") -> BestThreshold:
        """Find the threshold that maximizes a metric in sample.

        The threshold is midway between two adjacent scores, just outside the range of the scores,
        or on the grid if one was given. Ties go to the loosest threshold; for recall, the strictest.

        Parameters
        ----------
        metric : str, default "mcc"
            As in `values`.

        Returns
        -------
        BestThreshold
            Unpacks as `threshold, value`.
        """
        definition = get_metric(metric)
        if self.on_grid:
            indices = np.argsort(-self.sign * self.thresholds, kind="stable")
        else:  # index −1 predicts no match
            indices = np.concatenate([[-1], self._find_candidates(definition)])
        tp, fp = (np.where(indices < 0, 0, counts[indices]) for counts in (self.tp, self.fp))
        values = self._compute_metric(definition, tp, fp)
        ties = np.flatnonzero(values >= values.max() - TIE_TOLERANCE)
        k = ties[-1 if definition.prefers_loosest else 0]
        index, match_count, pair_count = indices[k], tp[k] + fp[k], self.positives + self.negatives
        threshold = self.thresholds[index] if self.on_grid else self.compute_threshold_after(index)
        takes: Any = "none" if match_count == 0 else "all" if match_count == pair_count else "some"
        return BestThreshold(float(threshold), float(values[k]), metric, takes)

    def compute_threshold_after(self, index: int) -> float:
        """Return the maximum-margin threshold that accepts `thresholds[:index + 1]` only."""
        scores = self.thresholds
        if 0 <= index < len(scores) - 1:
            accepted, rejected = scores[index : index + 2]
            midpoint = float(accepted) / 2 + float(rejected) / 2
            # The midpoint of adjacent floats rounds to one of them.
            return float(accepted) if scores.dtype.type(midpoint) == rejected else midpoint
        margin = self.sign * compute_boundary_margin(scores)
        return float(scores[0]) + margin if index < 0 else float(scores[-1]) - margin

    def count_confusion_at(self, thresholds: np.ndarray) -> np.ndarray:
        """Return (tp, fp, fn, tn) at `thresholds`, which are first rounded to the scores' dtype."""
        keys = -self.sign * self.thresholds
        ends = np.searchsorted(keys, (-self.sign * thresholds).astype(keys.dtype), side="right")
        tp, fp = (np.where(ends, counts[ends - 1], 0) for counts in (self.tp, self.fp))
        return np.array([tp, fp, self.positives - tp, self.negatives - fp])

    def _compute_metric(self, metric: Metric, tp: np.ndarray, fp: np.ndarray) -> np.ndarray:
        return metric.compute_values([tp, fp, self.positives - tp, self.negatives - fp])

    def _find_candidates(self, metric: Metric) -> np.ndarray:
        """Return the indices at which `metric` can be maximal.

        tp and fp are non-decreasing, so a segment's last tp with its first fp is an upper bound.
        """
        count = len(self.tp)
        if count <= 8 * _SEGMENT_SIZE:
            return np.arange(count)
        starts = np.arange(0, count, _SEGMENT_SIZE)
        ends = np.minimum(starts + _SEGMENT_SIZE, count) - 1
        lower_bound = self._compute_metric(metric, self.tp[starts], self.fp[starts]).max()
        upper_bounds = self._compute_metric(metric, self.tp[ends], self.fp[starts])
        starts = starts[upper_bounds >= lower_bound - 2 * TIE_TOLERANCE]
        return np.minimum((starts[:, None] + np.arange(_SEGMENT_SIZE)).ravel(), count - 1)

    def __repr__(self) -> str:
        return (
            f"Sweep({self.positives + self.negatives:,} pairs, {self.positives:,} matches, "
            f"{len(self.thresholds):,} thresholds, ROC AUC {self.roc_auc:.4f}, "
            f"average precision {self.average_precision:.4f})"
        )


def compute_boundary_margin(sorted_scores: np.ndarray) -> float:
    """Return the offset, just above rounding error, of a threshold outside the scores' range."""
    return 1e-5 * (max(abs(float(sorted_scores[0])), abs(float(sorted_scores[-1]))) or 1)


@validate_arguments
def sweep_thresholds(
    labels: Any, scores: Any, measure: str | None = None, *, thresholds: Any = None
) -> Sweep:
    """Compute the confusion counts at every distinct score, from the strictest to the loosest.

    Parameters
    ----------
    labels : array-like of shape (n_pairs,)
        Booleans, 1/0 or 1/−1.
    scores : array-like of shape (n_pairs,)
    measure : str, optional
        The direction of the scores: a measure's name, "similarity" or "distance". By default they
        are similarities, and InputError is raised if they are clearly distances.
    thresholds : array-like of shape (n_thresholds,), optional
        Count at these thresholds instead, in this order. The two areas remain exact.

    Returns
    -------
    Sweep

    References
    ----------
    Fawcett (2006). An introduction to ROC analysis. Pattern Recognition Letters 27(8).
    """
    labels = to_binary_labels(labels)
    sign = get_measure_sign(measure)
    counts = compute_cumulative_counts(labels, to_scores(scores, len(labels)), sign, "scores")
    values, tp, fp = map(make_read_only_view, (counts.thresholds, counts.tp, counts.fp))
    positives, negatives = int(tp[-1]), int(fp[-1])
    sweep = Sweep(values, tp, fp, positives, negatives, *counts[3:], sign)
    if measure is None:
        check_direction(sweep.roc_auc, positives, negatives, "scores")
    if thresholds is None:
        return sweep
    thresholds = np.atleast_1d(to_numeric_array(thresholds, "thresholds"))
    grid = to_column(thresholds, "thresholds").astype(np.float64)
    check_finite(grid, "thresholds")
    tp, fp, _, _ = make_read_only_view(sweep.count_confusion_at(grid))
    return replace(sweep, thresholds=make_read_only_view(grid), tp=tp, fp=fp, on_grid=True)


def check_direction(roc_auc: float, positive_count: int, negative_count: int, name: str) -> None:
    """Raise InputError if scores of undeclared direction have a ROC AUC clearly below 0.5.

    The null variance is that of the U statistic (Mann and Whitney, 1947).
    """
    null_variance = (positive_count + negative_count + 1) / (12 * positive_count * negative_count)
    if roc_auc < min(0.45, 0.5 - 3.5 * math.sqrt(null_variance)):
        raise InputError(
            f"In {name}, matches have lower values than non-matches (ROC AUC {roc_auc:.2f}), but "
            "scores are similarities by default. For distances, pass measure='distance'; in "
            "permutation_test, measures; in a comparison, distances=[...] (--distance)."
        )
