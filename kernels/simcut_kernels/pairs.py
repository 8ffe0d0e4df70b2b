"""The pair kernel. It computes every reported score, whichever filter generated the candidate."""

import functools

import numpy as np

from simcut_kernels import codes
from simcut_kernels.compiler import Kernel, compile_inline, compile_kernel
from simcut_kernels.measures import (
    PAIR_ACCUMULATOR,
    PRODUCTS,
    RowStatistics,
    accumulate_all_kinds,
    accumulate_row,
    finalize_score,
    initialize_accumulators,
    is_in_safe_range,
    reduce_pair,
    reduce_row,
    sum_centered_squares,
)
from simcut_kernels.simd import (
    Lanes,
    broadcast_scalar,
    get_lane_count,
    load_lanes,
    prefetch_line,
    reduce_max,
    reduce_sum,
    take_square_root,
)

Pair = tuple[int, int]
# The statistics of a, the statistics of b, and one accumulator of each kind.
Sums = tuple[RowStatistics, RowStatistics, tuple[Lanes, ...]]


@compile_inline
def _accumulate_lanes(sums: Sums, x: Lanes, y: Lanes) -> Sums:
    a, b, totals = sums
    return accumulate_row(a, x), accumulate_row(b, y), accumulate_all_kinds(totals, x, y)


@compile_inline
def accumulate_sums(
    a: np.ndarray, b: np.ndarray, pair: Pair, next_pair: Pair, a_center: float, b_center: float
) -> Sums:
    """Accumulate all sums of `a[pair[0]] - a_center` and `b[pair[1]] - b_center`; prefetch `next_pair`."""
    step, dimension, zero = get_lane_count(a), a.shape[1], broadcast_scalar(a, 0.0)
    a_shift, b_shift = broadcast_scalar(a, a_center), broadcast_scalar(b, b_center)
    empty = RowStatistics(zero, zero, zero)
    sums: Sums = empty, empty, initialize_accumulators(zero)
    column = 0
    while column + step <= dimension:
        prefetch_line(a, next_pair[0], column)
        prefetch_line(b, next_pair[1], column)
        x = load_lanes(a, pair[0], column, step, zero)
        y = load_lanes(b, pair[1], column, step, zero)
        sums = _accumulate_lanes(sums, x - a_shift, y - b_shift)
        column += step
    if column < dimension:
        x = load_lanes(a, pair[0], column, dimension - column, a_shift)
        y = load_lanes(b, pair[1], column, dimension - column, b_shift)
        sums = _accumulate_lanes(sums, x - a_shift, y - b_shift)
    return sums


@compile_inline
def _recenter_sums(
    a: np.ndarray, b: np.ndarray, pair: Pair, x: RowStatistics, y: RowStatistics, products: float
) -> tuple[RowStatistics, RowStatistics, float]:
    """Recompute Pearson's sums around the means if a large offset causes catastrophic cancellation.

    `x` and `y` are the statistics of the pair's rows in `a` and `b`.
    """
    dimension = a.shape[1]
    max_ratio = min(max(6144 / dimension, 2.0), 8.0)  # rounding error grows with the dimension
    a_center = b_center = 0.0
    for _ in range(3):  # with a very large offset, the first means are inaccurate too
        is_x_accurate = x.squares <= max_ratio * sum_centered_squares(x, dimension)
        if is_x_accurate and y.squares <= max_ratio * sum_centered_squares(y, dimension):
            break
        # Round to the lane dtype as `accumulate_sums` does: the next sums are relative to that value.
        a_center = reduce_max(broadcast_scalar(a, a_center + x.values / dimension))
        b_center = reduce_max(broadcast_scalar(b, b_center + y.values / dimension))
        sums_a, sums_b, totals = accumulate_sums(a, b, pair, pair, a_center, b_center)
        x, y, products = reduce_row(sums_a), reduce_row(sums_b), reduce_sum(totals[PRODUCTS])
    return x, y, products


@compile_inline
def _compute_minkowski(
    a: np.ndarray, b: np.ndarray, pair: Pair, max_difference: float, order: float
) -> float:
    """Return ‖a − b‖ₚ. Differences are divided by `max_difference`, so no `order` overflows."""
    if max_difference == 0:
        return 0.0
    step, dimension = get_lane_count(a), a.shape[1]
    zero, scale = broadcast_scalar(a, 0.0), broadcast_scalar(a, max_difference)
    use_products = order <= 32 and 2 * order == int(2 * order)  # many times faster than pow
    total = zero
    for column in range(0, dimension, step):
        x = load_lanes(a, pair[0], column, dimension - column, zero)
        y = load_lanes(b, pair[1], column, dimension - column, zero)
        ratio = abs(x - y) / scale
        if use_products:
            power = ratio if order == int(order) else ratio * take_square_root(ratio)
            for _ in range(int(order) - 1):
                power = power * ratio
        else:
            power = ratio ** broadcast_scalar(a, order)
        total = total + power
    return max_difference * np.float64(reduce_sum(total)) ** (1 / order)


@functools.cache
def get_pair_kernel(measures: tuple[int, ...]) -> Kernel:
    """Return the kernel that computes `measures` in one fused pass.

    It sets `out[m, k]` to measure m of `a[left[k]]` and `b[right[k]]`. A pair with a vector that fails
    `is_in_safe_range` gets NaN, and the kernel returns the number of such pairs.
    """
    kinds = tuple(PAIR_ACCUMULATOR[measure] for measure in measures)

    @compile_kernel
    def score_pairs(
        a: np.ndarray,
        b: np.ndarray,
        left: np.ndarray,
        right: np.ndarray,
        order: float,
        out: np.ndarray,
    ) -> int:
        dimension, nan_count = a.shape[1], 0
        for k in range(len(left)):
            k_next = min(k + 1, len(left) - 1)
            pair, next_pair = (left[k], right[k]), (left[k_next], right[k_next])
            sums_a, sums_b, totals = accumulate_sums(a, b, pair, next_pair, 0.0, 0.0)
            stats_a, stats_b = reduce_row(sums_a), reduce_row(sums_b)
            is_a_safe = is_in_safe_range(stats_a.magnitudes, a.itemsize)
            is_safe = is_a_safe and is_in_safe_range(stats_b.magnitudes, a.itemsize)
            nan_count += not is_safe
            for m in range(len(measures)):
                measure = measures[m]
                total = reduce_pair(kinds[m], totals[kinds[m]])
                if not is_safe:
                    out[m, k] = np.nan
                elif measure == codes.PEARSON:
                    new_a, new_b, total = _recenter_sums(a, b, pair, stats_a, stats_b, total)
                    out[m, k] = finalize_score(measure, total, new_a, new_b, dimension)
                elif measure == codes.MINKOWSKI:
                    out[m, k] = _compute_minkowski(a, b, pair, total, order)
                else:
                    out[m, k] = finalize_score(measure, total, stats_a, stats_b, dimension)
        return nan_count

    return score_pairs
