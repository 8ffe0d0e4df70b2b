"""Scaled dot-product attention for small heads, where BLAS call overhead would dominate.

Each SIMD lane holds one query, so the softmax needs no horizontal sum and the keys no padding.
"""

import math

import numpy as np

from simcut_kernels.compiler import compile_inline, compile_kernel
from simcut_kernels.simd import (
    Lanes,
    broadcast_scalar,
    compute_exp2,
    load_lanes,
    multiply_add,
    round_to_nearest,
    select_max,
    store_lanes,
)

_LANE_COUNT = 16
QUERY_BLOCK_SIZE = 2 * _LANE_COUNT  # the head dimension must be a multiple of this
# Taylor series of 2ˣ, highest degree first.
_EXP2_COEFFICIENTS = tuple(math.log(2) ** k / math.factorial(k) for k in range(6, -1, -1))

LanePair = tuple[Lanes, Lanes]


@compile_inline
def _load_pair(matrix: np.ndarray, row: int) -> LanePair:
    zero, count = broadcast_scalar(matrix, 0.0), _LANE_COUNT
    return load_lanes(matrix, row, 0, count, zero), load_lanes(matrix, row, count, count, zero)


@compile_inline
def _store_pair(matrix: np.ndarray, row: int, values: LanePair) -> None:
    store_lanes(matrix, row, 0, values[0])
    store_lanes(matrix, row, _LANE_COUNT, values[1])


@compile_inline
def _add_scaled(total: LanePair, factor: Lanes, values: LanePair) -> LanePair:
    return multiply_add(factor, values[0], total[0]), multiply_add(factor, values[1], total[1])


@compile_inline
def _multiply_matrices(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """Set `out = a @ b` in the first QUERY_BLOCK_SIZE columns, four rows per iteration.

    Row indices past the end are clamped to the last row.
    """
    zero, last = broadcast_scalar(b, 0.0), len(a) - 1
    for i in range(0, len(a), 4):
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        rows = a[i], a[j], a[k], a[m]
        sum_i = sum_j = sum_k = sum_m = (zero, zero)
        for term in range(a.shape[1]):
            values, index = _load_pair(b, term), np.uint64(term)
            sum_i = _add_scaled(sum_i, broadcast_scalar(b, rows[0][index]), values)
            sum_j = _add_scaled(sum_j, broadcast_scalar(b, rows[1][index]), values)
            sum_k = _add_scaled(sum_k, broadcast_scalar(b, rows[2][index]), values)
            sum_m = _add_scaled(sum_m, broadcast_scalar(b, rows[3][index]), values)
        _store_pair(out, i, sum_i)
        _store_pair(out, j, sum_j)
        _store_pair(out, k, sum_k)
        _store_pair(out, m, sum_m)


@compile_inline
def _apply_softmax(scores: np.ndarray, column: int) -> None:
    """Apply a base-2 softmax in place to each of the 16 columns that start at `column`."""
    zero, min_exponent = broadcast_scalar(scores, 0.0), broadcast_scalar(scores, -64.0)
    maximum, total = broadcast_scalar(scores, -np.inf), zero
    for row in range(len(scores)):
        maximum = select_max(maximum, load_lanes(scores, row, column, _LANE_COUNT, zero))
    for row in range(len(scores)):
        # Clamping at -64 avoids subnormal weights, on which arithmetic is slow.
        x = select_max(min_exponent, load_lanes(scores, row, column, _LANE_COUNT, zero) - maximum)
        exponent, power = round_to_nearest(x), zero
        for coefficient in _EXP2_COEFFICIENTS:
            power = multiply_add(power, x - exponent, broadcast_scalar(scores, coefficient))
        power = power * compute_exp2(exponent)
        store_lanes(scores, row, column, power)
        total = total + power
    scale = broadcast_scalar(scores, 1.0) / total
    for row in range(len(scores)):
        store_lanes(scores, row, column, load_lanes(scores, row, column, _LANE_COUNT, zero) * scale)


@compile_kernel
def compute_attention(
    queries: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    lengths: np.ndarray,
    scale: float,
    query_block: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set `out = softmax(scale * queries @ keys.T) @ values` for each text and head.

    These four arrays have shape (text_count, length, head_count, dimension). Keys from index
    `lengths[text]` on are masked. `query_block` (dimension rows) and `weights` (length rows) are
    zero-initialized scratch arrays with QUERY_BLOCK_SIZE columns.
    """
    text_count, length, head_count, dimension = queries.shape
    factor = np.float32(scale / math.log(2))
    for text in range(text_count):
        key_count = lengths[text]
        for head in range(head_count):
            for start in range(0, length, QUERY_BLOCK_SIZE):
                query_count = min(QUERY_BLOCK_SIZE, length - start)
                for query in range(query_count):
                    row = queries[text, start + query, head]
                    for k in range(dimension):
                        query_block[np.uint64(k), np.uint64(query)] = factor * row[k]
                _multiply_matrices(keys[text, :key_count, head], query_block, weights)
                for column in range(0, query_count, _LANE_COUNT):
                    _apply_softmax(weights[:key_count], column)
                for column in range(0, dimension, QUERY_BLOCK_SIZE):
                    _multiply_matrices(
                        weights.T[:query_count, :key_count],
                        values[text, :, head, column:],
                        out[text, start:, head, column:],
                    )
