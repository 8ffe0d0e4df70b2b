"""The formula of every classification metric, as a function of the confusion counts."""

import math

import numpy as np

from simcut_kernels import codes
from simcut_kernels.compiler import Code, compile_inline, compile_kernel


@compile_inline
def _divide(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator > 0 else 0.0


@compile_inline
def compute_metric(metric: Code, tp: float, fp: float, fn: float, tn: float) -> float:
    """Return the metric; 0 / 0 is 0. Counts are floats because MCC's denominator overflows int64."""
    if metric == codes.ACCURACY:
        return _divide(tp + tn, tp + fp + fn + tn)
    if metric == codes.BALANCED_ACCURACY:
        return (_divide(tp, tp + fn) + _divide(tn, tn + fp)) / 2
    if metric == codes.PRECISION:
        return _divide(tp, tp + fp)
    if metric == codes.RECALL:
        return _divide(tp, tp + fn)
    if metric == codes.SPECIFICITY:
        return _divide(tn, tn + fp)
    if metric == codes.F1:
        return _divide(2 * tp, 2 * tp + fp + fn)
    return _divide(tp * tn - fp * fn, math.sqrt(((tp + fp) * (tn + fn)) * ((tp + fn) * (tn + fp))))


@compile_inline
def compute_area_increments(
    last_tp: float, last_fp: float, tp: float, fp: float
) -> tuple[float, float]:
    """Return one threshold's terms of (positives × negatives × ROC AUC, positives × average precision)."""
    return (fp - last_fp) * (tp + last_tp) / 2, (tp - last_tp) * _divide(tp, tp + fp)


@compile_kernel
def compute_metric_values(metric: int, counts: np.ndarray, out: np.ndarray) -> None:
    """Compute `metric` for each column of `counts`, whose rows are tp, fp, fn and tn."""
    for k in range(len(out)):
        out[k] = compute_metric(metric, counts[0, k], counts[1, k], counts[2, k], counts[3, k])
