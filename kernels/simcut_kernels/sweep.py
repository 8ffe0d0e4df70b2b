"""Cumulative confusion counts at every distinct score: partition by label, sort each class, merge.

Sorting two score arrays is many times faster than one argsort. The loops avoid branching on labels
and scores, because such branches are unpredictable.
"""

import numpy as np

from simcut_kernels.compiler import compile_kernel
from simcut_kernels.metrics import compute_area_increments


@compile_kernel
def split_by_label(
    labels: np.ndarray, scores: np.ndarray, sign: int, out: np.ndarray, positive: int, negative: int
) -> bool:
    """Copy `sign * scores` to `out[positive:]` or `out[negative:]`. Return whether all are finite."""
    is_finite = True
    for k in range(len(scores)):
        label, score = int(labels[k]), scores[k]
        out[np.uint64(negative + label * (positive - negative))] = score if sign > 0 else -score
        positive += label
        negative += 1 - label
        is_finite &= score - score == 0
    return is_finite


@compile_kernel
def merge_classes(
    positives: np.ndarray,
    negatives: np.ndarray,
    initial_counts: tuple[int, int],
    sign: int,
    thresholds: np.ndarray,
    tp: np.ndarray,
    fp: np.ndarray,
) -> int:
    """Merge two ascending arrays, writing `sign * value` and cumulative counts for each distinct value.

    `initial_counts` is (tp, fp) before this block. Return the number of distinct values.
    """
    one = np.uint64(1)  # unsigned indices avoid Numba's negative-index check
    p = n = count = np.uint64(0)
    p_stop, n_stop = np.uint64(len(positives)), np.uint64(len(negatives))
    previous = np.nan
    while p < p_stop or n < n_stop:
        if p < p_stop and n < n_stop:
            value = min(positives[p], negatives[n])
            is_positive = np.uint64(positives[p] <= negatives[n])
        else:
            is_positive = np.uint64(p < p_stop)
            value = positives[p] if is_positive else negatives[n]
        p += is_positive
        n += one - is_positive
        count += np.uint64(value != previous)  # a tie overwrites the previous entry
        previous = value
        thresholds[count - one] = value if sign > 0 else -value
        tp[count - one] = initial_counts[0] + np.int64(p)
        fp[count - one] = initial_counts[1] + np.int64(n)
    return int(count)


@compile_kernel
def sum_area_increments(
    tp: np.ndarray, fp: np.ndarray, initial_counts: tuple[int, int]
) -> tuple[float, float]:
    """Sum `compute_area_increments` over a block. `initial_counts` is (tp, fp) before the block."""
    roc, precision = 0.0, 0.0
    last_tp, last_fp = initial_counts
    for k in range(len(tp)):
        steps = compute_area_increments(last_tp, last_fp, tp[k], fp[k])
        roc, precision = roc + steps[0], precision + steps[1]
        last_tp, last_fp = tp[k], fp[k]
    return roc, precision
