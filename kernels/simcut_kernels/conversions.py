"""Conversion from float16, quantization to int8, and Hamming distance on packed bits."""

import numpy as np

from simcut_kernels.byte_tiles import count_bits
from simcut_kernels.compiler import compile_kernel
from simcut_kernels.simd import (
    broadcast_scalar,
    get_pointer,
    load_lanes,
    multiply_add,
    reduce_max,
    reduce_sum,
    round_to_nearest,
    select_max,
    store_lanes,
)

_LANE_COUNT = 16


@compile_kernel
def convert_float16(float16_bits: np.ndarray, out: np.ndarray) -> None:
    """Convert float16, viewed as uint16, to float32 about ten times faster than NumPy.

    Rows must have at least 16 elements.
    """
    zero, dimension = broadcast_scalar(out, 0.0), out.shape[1]
    for i in range(len(out)):
        for start in range(0, dimension, _LANE_COUNT):
            column = min(start, dimension - _LANE_COUNT)
            store_lanes(out, i, column, load_lanes(float16_bits, i, column, _LANE_COUNT, zero))


@compile_kernel
def quantize_to_int8(
    block: np.ndarray,
    scales: np.ndarray,
    center: np.ndarray,
    step: float,
    codes: np.ndarray,
    scratch: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Set `codes = clip(rint(points / step), -127, 127)`. `step=0` selects a step per row.

    Point i is `block[i] * scales[i] - center[0]`.
    `sums[:, i]` receives row i's step, Σx², Σ(x − code)² and Σcode, where x = point / step.
    `scratch` has shape (1, dimension + 16).
    """
    zero, dimension = broadcast_scalar(block, 0.0), block.shape[1]
    min_code = broadcast_scalar(block, -127.0)
    for i in range(len(block)):
        row_scale, max_abs = broadcast_scalar(block, scales[i]), broadcast_scalar(block, 1e-28)
        for column in range(0, dimension, _LANE_COUNT):
            point = load_lanes(block, i, column, dimension - column, zero) * row_scale
            point = point - load_lanes(center, 0, column, dimension - column, zero)
            max_abs = select_max(max_abs, abs(point))
            store_lanes(scratch, 0, column, point)
        row_step = step if step else reduce_max(max_abs) / 127
        scale, squares, errors, total = broadcast_scalar(block, 1 / row_step), zero, zero, zero
        for column in range(0, dimension, _LANE_COUNT):
            x = load_lanes(scratch, 0, column, _LANE_COUNT, zero) * scale
            code = round_to_nearest(zero - select_max(zero - select_max(x, min_code), min_code))
            squares, errors = multiply_add(x, x, squares), multiply_add(x - code, x - code, errors)
            total = total + code
            store_lanes(scratch, 0, column, code)
        rounded, row = get_pointer(scratch, 0, 0), get_pointer(codes, i, 0)
        for column in range(dimension):
            row[column] = np.int32(rounded[column])
        sums[0, i], sums[1, i] = row_step, reduce_sum(squares)
        sums[2, i], sums[3, i] = reduce_sum(errors), reduce_sum(total)


@compile_kernel
def count_bit_mismatches(
    a: np.ndarray, b_transposed: np.ndarray, counts: np.ndarray, out: np.ndarray
) -> None:
    """Set `out[i, j] = popcount(a[i] ^ b_transposed[:, j])`. `counts` is scratch for one output row."""
    for i in range(len(a)):
        counts[:] = 0
        for k in range(0, a.shape[1], 4):
            w, x, y, z = a[i, k], a[i, k + 1], a[i, k + 2], a[i, k + 3]
            for j in range(len(counts)):
                counts[j] += (
                    count_bits(w ^ b_transposed[k, j])
                    + count_bits(x ^ b_transposed[k + 1, j])
                    + count_bits(y ^ b_transposed[k + 2, j])
                    + count_bits(z ^ b_transposed[k + 3, j])
                )
        row = get_pointer(out, i, 0)
        for j in range(len(counts)):
            row[j] = counts[j]
