"""The formula of every measure: its accumulators and the finalization from sums to a score.

A score is a function of each vector's `RowStatistics` and one accumulator over both vectors.
Callers pass the measure as a compile-time constant, so branches and unused sums are eliminated.
"""

import math
from typing import NamedTuple

import numpy as np

from simcut_kernels import codes
from simcut_kernels.compiler import Code, compile_inline
from simcut_kernels.simd import (
    Lanes,
    count_sign_mismatches,
    divide_or_zero,
    multiply_add,
    reduce_max,
    reduce_sum,
    select_max,
)

# Kinds of pair accumulator. A new kind needs a branch in `accumulate_pair`, and an element in the
# results of `initialize_accumulators` and `accumulate_all_kinds`.
PRODUCTS, ABSOLUTE_DIFFERENCES, SQUARED_DIFFERENCES, CUBED_DIFFERENCES = range(4)
MAX_DIFFERENCE, RELATIVE_DIFFERENCES, SIGN_MISMATCHES = range(4, 7)

PAIR_ACCUMULATOR = {
    codes.COSINE: PRODUCTS,
    codes.DOT: PRODUCTS,
    codes.PEARSON: PRODUCTS,
    codes.DICE: PRODUCTS,
    codes.JACCARD: ABSOLUTE_DIFFERENCES,
    codes.EUCLIDEAN: SQUARED_DIFFERENCES,
    codes.MANHATTAN: ABSOLUTE_DIFFERENCES,
    codes.CUBIC: CUBED_DIFFERENCES,
    codes.CANBERRA: RELATIVE_DIFFERENCES,
    codes.HAMMING: SIGN_MISMATCHES,
    codes.CHEBYSHEV: MAX_DIFFERENCE,
    codes.MINKOWSKI: MAX_DIFFERENCE,  # the scale factor for a second pass
}


class RowStatistics(NamedTuple):
    """Σx, Σ|x| and Σx² of one vector: Lanes during accumulation, floats after `reduce_row`."""

    values: Lanes
    magnitudes: Lanes
    squares: Lanes


@compile_inline
def accumulate_row(sums: RowStatistics, x: Lanes) -> RowStatistics:
    return RowStatistics(
        sums.values + x, sums.magnitudes + abs(x), multiply_add(x, x, sums.squares)
    )


@compile_inline
def reduce_row(sums: RowStatistics) -> RowStatistics:
    return RowStatistics(
        np.float64(reduce_sum(sums.values)),
        np.float64(reduce_sum(sums.magnitudes)),
        np.float64(reduce_sum(sums.squares)),
    )


@compile_inline
def accumulate_pair(kind: Code, total: Lanes, x: Lanes, y: Lanes) -> Lanes:
    """Add coordinates to the accumulator `total`. Zero padding must leave every kind unchanged."""
    difference = x - y
    if kind == PRODUCTS:
        return multiply_add(x, y, total)
    if kind == ABSOLUTE_DIFFERENCES:
        return total + abs(difference)
    if kind == SQUARED_DIFFERENCES:
        return multiply_add(difference, difference, total)
    if kind == CUBED_DIFFERENCES:
        return multiply_add(difference * difference, abs(difference), total)
    if kind == MAX_DIFFERENCE:
        return select_max(abs(difference), total)
    if kind == RELATIVE_DIFFERENCES:
        return total + divide_or_zero(abs(difference), abs(x) + abs(y))
    assert kind == SIGN_MISMATCHES
    return count_sign_mismatches(total, x, y)


@compile_inline
def initialize_accumulators(zero: Lanes) -> tuple[Lanes, ...]:
    """Return one zero for each accumulator kind."""
    return zero, zero, zero, zero, zero, zero, zero


@compile_inline
def accumulate_all_kinds(totals: tuple[Lanes, ...], x: Lanes, y: Lanes) -> tuple[Lanes, ...]:
    """Apply `accumulate_pair` for each kind. Numba cannot build a tuple in a loop."""
    return (
        accumulate_pair(np.int64(0), totals[0], x, y),
        accumulate_pair(np.int64(1), totals[1], x, y),
        accumulate_pair(np.int64(2), totals[2], x, y),
        accumulate_pair(np.int64(3), totals[3], x, y),
        accumulate_pair(np.int64(4), totals[4], x, y),
        accumulate_pair(np.int64(5), totals[5], x, y),
        accumulate_pair(np.int64(6), totals[6], x, y),
    )


@compile_inline
def reduce_pair(kind: Code, total: Lanes) -> float:
    return np.float64(reduce_max(total) if kind == MAX_DIFFERENCE else reduce_sum(total))


@compile_inline
def is_in_safe_range(magnitudes: float, itemsize: int) -> bool:
    """Return whether a vector with Σ|x| = `magnitudes` is finite and no sum overflows or underflows."""
    if itemsize == 8:
        return magnitudes == 0 or 1e-60 < magnitudes < 1e60
    return magnitudes == 0 or 1e-6 < magnitudes < 1e12


@compile_inline
def sum_centered_squares(statistics: RowStatistics, dimension: int) -> float:
    """Return Σ(x − mean)²."""
    return sum_centered_products(statistics.squares, statistics, statistics, dimension)


@compile_inline
def sum_centered_products(
    products: float, a: RowStatistics, b: RowStatistics, dimension: int
) -> float:
    """Return Σ(x − mean(x))(y − mean(y))."""
    return products - a.values * b.values * (1 / dimension)


@compile_inline
def _divide_clipped(numerator: float, denominator: float) -> float:
    """Return the ratio clipped to [-1, 1] against rounding, or 0 if `denominator` is 0. NaN propagates."""
    ratio = numerator / denominator
    ratio = 1.0 if ratio > 1 else ratio
    ratio = -1.0 if ratio < -1 else ratio
    return 0.0 if denominator == 0 else ratio


@compile_inline
def _compute_cosine(product: float, a_squares: float, b_squares: float) -> float:
    # The square root of a rounded square is exact, so identical vectors score exactly 1.
    return _divide_clipped(product, math.sqrt(a_squares * b_squares))


@compile_inline
def _compute_cube_root(x: float) -> float:
    """Return cbrt(x). Unlike libm's function, this vectorizes.

    Dividing the exponent by 3 is accurate to 4%; two Halley steps and one Newton step refine it.
    """
    root = np.int64(np.float64(x).view(np.int64) * (1 / 3) + 0x2A9F789300000000).view(np.float64)
    for _ in range(2):
        cube = root * root * root
        root *= (cube + 2 * x) / (2 * cube + x)
    root -= (root - x / (root * root)) * (1 / 3)
    return 0.0 if x == 0 else root


@compile_inline
def finalize_score(
    measure: Code, pair_sum: float, a: RowStatistics, b: RowStatistics, dimension: int
) -> float:
    """Compute a pair's score from its sums. For a measure with no branch, it is `pair_sum` itself."""
    if measure == codes.COSINE:
        return _compute_cosine(pair_sum, a.squares, b.squares)
    if measure == codes.PEARSON:
        a_var, b_var = sum_centered_squares(a, dimension), sum_centered_squares(b, dimension)
        return _compute_cosine(sum_centered_products(pair_sum, a, b, dimension), a_var, b_var)
    if measure == codes.DICE:
        return _divide_clipped(2 * pair_sum, a.squares + b.squares)
    if measure == codes.JACCARD:
        magnitudes = a.magnitudes + b.magnitudes
        return _divide_clipped(magnitudes - pair_sum, magnitudes + pair_sum)
    if measure == codes.EUCLIDEAN:
        return math.sqrt(pair_sum)
    if measure == codes.CUBIC:
        return _compute_cube_root(pair_sum)
    if measure == codes.HAMMING:
        return pair_sum / dimension
    return pair_sum
