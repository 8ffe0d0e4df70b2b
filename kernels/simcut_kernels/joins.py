"""Kernels that list the pairs whose byte codes satisfy a bound."""

import functools

import numpy as np

from simcut_kernels.byte_tiles import (
    BYTE_REDUCTIONS,
    TILE_ROWS,
    compare_byte_tile,
    compute_byte_dot,
    count_trailing_zeros,
)
from simcut_kernels.compiler import Kernel, compile_kernel
from simcut_kernels.simd import prefetch_line

_PREFETCH_DISTANCE = 12  # iterations; enough to hide the memory latency


@functools.cache
def get_join_kernel(kind: int) -> Kernel:
    """Return the kernel that writes to `out` the (row, column) pairs that pass `compare_byte_tile`.

    The bound is `biases[column] + reduction(row, column) >= limits[0, row]` for INNER_PRODUCT, and
    `<=` for the distances. The kernel scans columns from `start` until `stop` or until `out` could
    overflow, and returns (pair count, next column). Panel p is compared with the first `row_counts[p]`
    rows. `scratch` has shape (2, len(rows)).
    """
    width = BYTE_REDUCTIONS[kind].panel_width

    @compile_kernel
    def join_panels(
        rows: np.ndarray,
        limits: np.ndarray,
        panels: np.ndarray,
        biases: np.ndarray,
        row_counts: np.ndarray,
        start: int,
        stop: int,
        scratch: np.ndarray,
        out: np.ndarray,
    ) -> tuple[int, int]:
        count = 0
        while start < stop and count + len(rows) * width <= len(out):
            panel = start // width
            for i in range(0, row_counts[panel], TILE_ROWS):
                compare_byte_tile(kind, rows, limits, i, panels, biases, panel, scratch)
            # Hits are sparse and unpredictable, so compact their row indices without branching.
            hit_count = np.uint64(0)
            for i in range(row_counts[panel]):
                scratch[1, hit_count] = i
                hit_count += np.uint64(scratch[0, i] != 0)
            for k in range(hit_count):
                row = scratch[1, k]
                mask = scratch[0, np.uint64(row)]
                while mask:
                    column = panel * width + count_trailing_zeros(mask)
                    out[np.uint64(count), 0], out[np.uint64(count), 1] = row, column
                    count += (start <= column) & (column < stop)
                    mask &= mask - 1
            start = (panel + 1) * width
        return count, start

    return join_panels


@compile_kernel
def gather_panels(codes: np.ndarray, columns: np.ndarray, panels: np.ndarray) -> None:
    """Copy `codes[columns]` into `panels`, which has layout [panel, group, column]."""
    width, group_count = panels.shape[2], codes.shape[1]
    for k in range(len(columns)):
        next_index = columns[min(k + _PREFETCH_DISTANCE, len(columns) - 1)]
        for group in range(0, group_count, 64 // codes.itemsize):
            prefetch_line(codes, next_index, group)
        row, target = codes[columns[k]], panels[k // width, :, k % width]
        for group in range(group_count):
            target[group] = row[group]


@compile_kernel
def filter_by_inner_product(
    a: np.ndarray, a_terms: np.ndarray, b: np.ndarray, b_terms: np.ndarray, pairs: np.ndarray
) -> int:
    """Compact `pairs` in place to those that satisfy the bound, and return their count.

        step(i) × step(j) × (codes(i) · codes(j)) ≥ min_inner_product(i) + min_inner_product(j)

    Each row of `a_terms` and `b_terms` is (step, min_inner_product, sum of codes). `b` holds int8
    codes, and `a` holds codes + 128 as uint8.
    """
    count = np.uint64(0)
    for k in range(len(pairs)):
        next_index = pairs[min(k + _PREFETCH_DISTANCE, len(pairs) - 1), 1]
        for column in range(0, b.shape[1], 64):
            prefetch_line(b, next_index, column)
        prefetch_line(b_terms, next_index, 0)
        i, j = np.uint64(pairs[k, 0]), np.uint64(pairs[k, 1])
        code_product = compute_byte_dot(a, i, b, j) - 128 * b_terms[j, 2]
        product = code_product * a_terms[i, 0] * b_terms[j, 0]
        pairs[count, 0], pairs[count, 1] = i, j
        count += np.uint64(product >= a_terms[i, 1] + b_terms[j, 1])
    return int(count)
