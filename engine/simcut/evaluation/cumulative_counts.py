"""Exact cumulative counts at every distinct score, computed in parallel on large input."""

from typing import NamedTuple

import numpy as np

from simcut.evaluation.validation import BLOCK_SIZE, check_finite
from simcut_kernels.sweep import merge_classes, split_by_label, sum_area_increments
from simcut_kernels.threads import get_thread_count, run_blocks, split_range


class CumulativeCounts(NamedTuple):
    """The distinct scores, strictest first, with tp and fp at each."""

    thresholds: np.ndarray
    tp: np.ndarray
    fp: np.ndarray
    roc_auc: float
    average_precision: float


def compute_cumulative_counts(
    labels: np.ndarray, scores: np.ndarray, sign: int, name: str
) -> CumulativeCounts:
    """Sort each class and merge them. Ties follow Fawcett (2006), "An introduction to ROC analysis"."""
    positives, negatives = _split_classes(labels, scores, -sign, name)  # ascending is closest first
    _sort_in_parallel([positives, negatives])

    # Blocks are delimited by value, so that no run of ties spans two. Block k starts at
    # positives[p[k]] and negatives[n[k]].
    pivots = np.unique(np.concatenate([x[BLOCK_SIZE::BLOCK_SIZE] for x in (positives, negatives)]))
    p, n = ([0, *np.searchsorted(x, pivots).tolist(), len(x)] for x in (positives, negatives))
    columns = [np.empty(len(scores), dtype) for dtype in (scores.dtype, np.int64, np.int64)]

    def merge_block(k: int) -> tuple[int, float, float]:
        thresholds, tp, fp = (column[p[k] + n[k] :] for column in columns)
        classes, offsets = (positives[p[k] : p[k + 1]], negatives[n[k] : n[k + 1]]), (p[k], n[k])
        length = merge_classes(*classes, offsets, -sign, thresholds, tp, fp)
        return length, *sum_area_increments(tp[:length], fp[:length], offsets)

    lengths, roc_sums, ap_sums = zip(*run_blocks(merge_block, range(len(p) - 1)), strict=True)

    def compact_column(column: np.ndarray) -> np.ndarray:
        """Remove the unused space that ties leave at the end of each block."""
        end = 0
        for k, length in enumerate(lengths):
            if end != (start := p[k] + n[k]):
                column[end : end + length] = column[start : start + length]
            end += length
        return column[:end].copy() if end < len(column) // 8 else column[:end]

    thresholds, tp, fp = (run_blocks if len(pivots) else map)(compact_column, columns)
    roc_auc = sum(roc_sums) / (len(positives) * len(negatives))
    return CumulativeCounts(thresholds, tp, fp, roc_auc, sum(ap_sums) / len(positives))


def _split_classes(
    labels: np.ndarray, scores: np.ndarray, sign: int, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return `sign * scores` for the positives and for the negatives."""
    blocks = split_range(len(scores), BLOCK_SIZE)
    offsets = np.cumsum([0, *(np.count_nonzero(labels[rows]) for rows in blocks)]).tolist()
    keys, positive_count = np.empty_like(scores), offsets[-1]

    def split_block(k: int) -> bool:
        rows, negative_offset = blocks[k], positive_count + blocks[k].start - offsets[k]
        return split_by_label(labels[rows], scores[rows], sign, keys, offsets[k], negative_offset)

    if not all(run_blocks(split_block, range(len(blocks)))):
        check_finite(scores, name)
    return keys[:positive_count], keys[positive_count:]


def _sort_in_parallel(arrays: list[np.ndarray]) -> None:
    """Sort each array in place: partition into one part per thread, then use NumPy's SIMD sort."""
    total_size = sum(map(len, arrays))
    if total_size <= BLOCK_SIZE:
        for array in arrays:
            array.sort()
        return
    part_size = max(total_size // get_thread_count(), BLOCK_SIZE)

    def bisect_array(array: np.ndarray) -> list[np.ndarray]:
        if len(array) <= 1.4 * part_size:  # partitioning would cost more than the load imbalance
            return [array]
        middle = part_size * max(len(array) // (2 * part_size), 1)
        array.partition(middle)
        return [array[:middle], array[middle:]]

    while len(parts := [x for xs in run_blocks(bisect_array, arrays) for x in xs]) > len(arrays):
        arrays = parts
    run_blocks(np.ndarray.sort, sorted(arrays, key=len, reverse=True))
