"""Assignment and update steps of k-means, for the IVF coarse quantizer."""

import numpy as np

from simcut_kernels.byte_tiles import TILE_ROWS, store_product_tile
from simcut_kernels.compiler import compile_kernel
from simcut_kernels.simd import (
    broadcast_scalar,
    load_lanes,
    multiply_add,
    reduce_max,
    select_max,
    store_lanes,
)

_LANE_COUNT = 16


@compile_kernel
def compute_byte_products(
    rows: np.ndarray, panels: np.ndarray, biases: np.ndarray, out: np.ndarray
) -> None:
    """Write the inner products of all rows and panel columns, plus `biases`, to `out`.

    `len(rows)` must be a multiple of TILE_ROWS.
    """
    for panel in range(len(panels)):
        for i in range(0, len(rows), TILE_ROWS):
            store_product_tile(rows, i, panels, biases, panel, out)


@compile_kernel
def assign_centroids(
    scores: np.ndarray, gram: np.ndarray, residual_weight: float, out: np.ndarray
) -> None:
    """Assign each row to `out.shape[1]` centroids by greedy matching pursuit. Overwrites `scores`.

    After selecting centroid c, subtract `residual_weight * scores[i, c] * gram[c]` from row i's scores.
    `gram` is the centroids' Gram matrix. The centroid count must be a multiple of 16.
    """
    zero, count = broadcast_scalar(scores, 0.0), scores.shape[1]
    for i in range(len(out)):
        index, coefficient = 0, zero
        for rank in range(out.shape[1]):
            maxima = broadcast_scalar(scores, -np.inf)
            for column in range(0, count, _LANE_COUNT):
                values = load_lanes(scores, i, column, _LANE_COUNT, zero)
                if rank:
                    products = load_lanes(gram, index, column, _LANE_COUNT, zero)
                    values = multiply_add(coefficient, products, values)
                    store_lanes(scores, i, column, values)
                maxima = select_max(maxima, values)
            maximum, index = reduce_max(maxima), 0
            while (
                index < count - _LANE_COUNT
                and reduce_max(load_lanes(scores, i, index, _LANE_COUNT, zero)) < maximum
            ):
                index += _LANE_COUNT
            while index < count - 1 and scores[i, index] < maximum:
                index += 1
            out[i, rank], scores[i, index] = index, -np.inf
            coefficient = broadcast_scalar(scores, -residual_weight * maximum)


@compile_kernel
def accumulate_cluster_sums(points: np.ndarray, labels: np.ndarray, totals: np.ndarray) -> None:
    """Add each point to `totals[labels[i]]`."""
    for i in range(len(points)):
        point, total = points[i], totals[labels[i]]
        for column in range(len(point)):
            total[column] += point[column]
