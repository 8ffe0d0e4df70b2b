"""Kernels over all pairs of two row blocks: accumulation, finalization and threshold selection."""

import functools
import math

import numpy as np

from simcut_kernels import codes
from simcut_kernels.compiler import Code, Kernel, compile_inline, compile_kernel, has_cpu_feature
from simcut_kernels.measures import (
    PAIR_ACCUMULATOR,
    RowStatistics,
    accumulate_pair,
    finalize_score,
    is_in_safe_range,
    reduce_pair,
    reduce_row,
    sum_centered_products,
    sum_centered_squares,
)
from simcut_kernels.pairs import accumulate_sums
from simcut_kernels.simd import (
    Lanes,
    broadcast_scalar,
    get_lane_count,
    get_pointer,
    load_lanes,
    reduce_max,
    select_max,
)

Quad = tuple[Lanes, Lanes, Lanes, Lanes]

# A register tile is 4 rows of `a` by _B_ROWS rows of `b`. Only AVX-512 fits 16 accumulators.
_B_ROWS = 4 if has_cpu_feature("avx512f") else 1
_L2_BYTES = 1 << 18  # size of the block of `b` that is reused for all rows of `a`


@compile_kernel
def fill_row_statistics(vectors: np.ndarray, out: np.ndarray) -> bool:
    """Set `out[:, i]` to row i's `RowStatistics`. Return whether all rows pass `is_in_safe_range`."""
    is_safe = True
    for row in range(len(vectors)):
        next_row = min(row + 2, len(vectors) - 1)
        sums = accumulate_sums(vectors, vectors, (row, row), (next_row, next_row), 0.0, 0.0)
        stats = reduce_row(sums[0])
        out[0, row], out[1, row], out[2, row] = stats
        is_safe &= is_in_safe_range(stats.magnitudes, vectors.itemsize)
    return is_safe


@compile_inline
def _load_quad(vectors: np.ndarray, row: int, column: int, count: int) -> Quad:
    last, zero = len(vectors) - 1, broadcast_scalar(vectors, 0.0)  # indices are clamped to `last`
    return (
        load_lanes(vectors, row, column, count, zero),
        load_lanes(vectors, min(row + 1, last), column, count, zero),
        load_lanes(vectors, min(row + 2, last), column, count, zero),
        load_lanes(vectors, min(row + 3, last), column, count, zero),
    )


@compile_inline
def _accumulate_quad(kind: Code, totals: Quad, x: Quad, y: Lanes) -> Quad:
    return (
        accumulate_pair(kind, totals[0], x[0], y),
        accumulate_pair(kind, totals[1], x[1], y),
        accumulate_pair(kind, totals[2], x[2], y),
        accumulate_pair(kind, totals[3], x[3], y),
    )


@compile_inline
def _accumulate_tile(kind: Code, totals: tuple[Quad, ...], x: Quad, y: Quad) -> tuple[Quad, ...]:
    return (
        _accumulate_quad(kind, totals[0], x, y[0]),
        _accumulate_quad(kind, totals[1], x, y[1]),
        _accumulate_quad(kind, totals[2], x, y[2]),
        _accumulate_quad(kind, totals[3], x, y[3]),
    )


@compile_inline
def _store_quad(kind: Code, totals: Quad, out: np.ndarray, i: int, j: int) -> None:
    last = len(out) - 1
    if j < out.shape[1]:
        out[i, j] = reduce_pair(kind, totals[0])
        out[min(i + 1, last), j] = reduce_pair(kind, totals[1])
        out[min(i + 2, last), j] = reduce_pair(kind, totals[2])
        out[min(i + 3, last), j] = reduce_pair(kind, totals[3])


@compile_inline
def _compute_register_tile(
    kind: Code, a: np.ndarray, b: np.ndarray, i: int, j: int, out: np.ndarray
) -> None:
    step, dimension, zero = get_lane_count(a), a.shape[1], broadcast_scalar(a, 0.0)
    zeros = zero, zero, zero, zero
    totals: tuple[Quad, ...] = zeros, zeros, zeros, zeros
    column = 0
    while column + step <= dimension:
        x, y = _load_quad(a, i, column, step), _load_quad(b, j, column, step)
        totals = _accumulate_tile(kind, totals, x, y)
        column += step
    if column < dimension:
        x = _load_quad(a, i, column, dimension - column)
        y = _load_quad(b, j, column, dimension - column)
        totals = _accumulate_tile(kind, totals, x, y)
    _store_quad(kind, totals[0], out, i, j)
    if _B_ROWS == 4:  # otherwise the other 12 accumulators are eliminated as dead code
        _store_quad(kind, totals[1], out, i, j + 1)
        _store_quad(kind, totals[2], out, i, j + 2)
        _store_quad(kind, totals[3], out, i, j + 3)


@functools.cache
def get_accumulation_kernel(measure: int) -> Kernel:
    """Return the kernel that sets `out[i, j]` to the measure's pair accumulator of `a[i]` and `b[j]`."""
    kind = PAIR_ACCUMULATOR[measure]

    @compile_kernel
    def accumulate_pairs(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
        block_size = 4 * max(_L2_BYTES // (4 * b.shape[1] * b.itemsize), 1)
        for start in range(0, len(b), block_size):
            for i in range(0, len(a), 4):
                for j in range(start, min(start + block_size, len(b)), _B_ROWS):
                    _compute_register_tile(np.int64(kind), a, b, i, j, out)

    return accumulate_pairs


@compile_inline
def _compute_inverse_norm(measure: Code, stats: RowStatistics, dimension: int) -> float:
    squares = sum_centered_squares(stats, dimension) if measure == codes.PEARSON else stats.squares
    return 1 / math.sqrt(squares) if squares > 0 else 0.0


@functools.cache
def get_finalization_kernel(measure: int, is_expanded: bool) -> Kernel:
    """Return the kernel that converts a tile of pair accumulators to scores in place.

    With `is_expanded`, the tile holds a·b, from which ‖a − b‖² = ‖a‖² + ‖b‖² − 2 a·b is computed.
    `b_scales` is scratch with one element per tile column.
    """

    @compile_kernel
    def finalize_tile(
        tile: np.ndarray,
        stats_a: np.ndarray,
        stats_b: np.ndarray,
        dimension: int,
        b_scales: np.ndarray,
    ) -> None:
        code, unit = np.int64(measure), RowStatistics(0.0, 0.0, 1.0)
        # Precomputed inverse norms avoid a square root and a division per pair.
        is_scaled = measure == codes.COSINE or measure == codes.PEARSON
        for j in range(len(b_scales) * is_scaled):
            b = RowStatistics(stats_b[0, j], stats_b[1, j], stats_b[2, j])
            b_scales[j] = _compute_inverse_norm(code, b, dimension)
        for i in range(len(tile)):
            a = RowStatistics(stats_a[0, i], stats_a[1, i], stats_a[2, i])
            row, scale = get_pointer(tile, i, 0), _compute_inverse_norm(code, a, dimension)
            for j in range(tile.shape[1]):
                b = RowStatistics(stats_b[0, j], stats_b[1, j], stats_b[2, j])
                pair_sum: float = np.float64(row[j])
                if is_expanded:
                    pair_sum = max(a.squares + b.squares - 2 * pair_sum, 0.0)
                if measure == codes.PEARSON:
                    pair_sum = sum_centered_products(pair_sum, a, b, dimension)
                if is_scaled:
                    cosine = pair_sum * scale * b_scales[j]
                    row[j] = finalize_score(np.int64(codes.COSINE), cosine, unit, unit, dimension)
                else:
                    row[j] = finalize_score(code, pair_sum, a, b, dimension)

    return finalize_tile


@compile_kernel
def select_passing_indices(
    tile: np.ndarray, sign: int, thresholds: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> int:
    """List the (i, j) with `sign * tile[i, j] >= sign * thresholds[i]` in row order. Return the count."""
    step, width, count = get_lane_count(tile), tile.shape[1], 0
    signs, padding = broadcast_scalar(tile, sign), broadcast_scalar(tile, -sign * np.inf)
    for i in range(len(tile)):
        threshold = sign * thresholds[i]
        for start in range(0, width, 8 * step):  # most chunks are rejected by their maximum
            stop, best = min(start + 8 * step, width), signs * padding
            for j in range(start, stop, step):
                best = select_max(signs * load_lanes(tile, i, j, width - j, padding), best)
            if reduce_max(best) >= threshold:
                for j in range(start, stop):
                    if sign * tile[i, j] >= threshold:
                        rows[count], columns[count] = i, j
                        count += 1
    return count
