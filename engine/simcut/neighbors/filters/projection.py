"""PCA projections whose inner product is an upper bound on the full inner product.

Split each point x into its leading principal components c(x) and a residual r(x). By Cauchy-Schwarz,

    x·y = c(x)·c(y) + r(x)·r(y) ≤ c(x)·c(y) + ‖r(x)‖‖r(y)‖ = projected(x)·projected(y),

where projected(x) is c(x) with ‖r(x)‖ appended. A match has x·y ≥ m(x) + m(y), with the minimum
inner product m(x) = ‖x‖² / 2 − radius(x), so its projections satisfy the same inequality.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from simcut.neighbors.filters import (
    Candidates,
    Thresholds,
    concatenate_candidates,
    split_columns,
    to_column_indices,
)
from simcut.neighbors.filters.bounds import DistanceBound
from simcut.neighbors.filters.brute_force import BLAS_CYCLES
from simcut.scoring.tiles import RowSelection, TileScorer, find_passing_indices
from simcut_kernels.threads import run_blocks, split_range

UNIT_ROUNDOFF = 2.0**-24


def compute_squared_norms(points: np.ndarray) -> np.ndarray:
    return np.vecdot(points, points).astype(np.float64)


def compute_principal_axes(points: np.ndarray) -> np.ndarray:
    """Return the principal axes as columns, in descending order of variance."""
    scaled = points / (abs(points).max() or 1)
    return np.linalg.eigh((scaled.T @ scaled).astype(np.float64))[1][:, ::-1]


def estimate_pass_rates(
    bound: DistanceBound, axes: np.ndarray, rows: np.ndarray, columns: np.ndarray, slack: float
) -> Iterator[tuple[int, float]]:
    """Yield (projected dimension, fraction of sampled pairs that pass) for increasing dimensions.

    `slack` is the quantization slack as a fraction of the components' squared norms.
    """
    samples = list(enumerate((rows, columns)))
    a, b = (bound.transform_rows(*sample) @ axes.astype(np.float32) for sample in samples)
    totals = compute_squared_norms(a), compute_squared_norms(b)
    min_products = [totals[side] / 2 - bound.compute_radii(side, index) for side, index in samples]
    max_dimension = a.shape[1] + 1
    for dimension in sorted({min(8 * round(2 * 1.15**k), max_dimension) for k in range(50)}):
        projected, limits = [], []
        for points, total, min_product in zip((a, b), totals, min_products, strict=True):
            squares = compute_squared_norms(components := points[:, : dimension - 1])
            projected.append(np.column_stack([components, np.sqrt(np.maximum(total - squares, 0))]))
            limits.append((min_product - slack * squares / 2).astype(np.float32))
        upper_bounds = projected[0].astype(np.float32) @ projected[1].astype(np.float32).T
        upper_bounds -= limits[1]
        yield dimension, np.count_nonzero(upper_bounds >= limits[0][:, None]) / upper_bounds.size


class Projection:
    def __init__(self, bound: DistanceBound, axes: np.ndarray, dimension: int) -> None:
        self.bound, self.dimension = bound, dimension
        # A random rotation equalizes the components' variances, so one quantization step fits all.
        rank = min(dimension - 1, len(axes))
        rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((rank, rank)))[0]
        self.basis = np.zeros((len(axes), dimension), np.float32)
        self.basis[:, :rank] = axes[:, :rank] @ rotation
        # Each component is a sum of len(axes) rounded terms.
        self.error_bound = 2 * (math.sqrt(rank) + 1) * (len(axes) + 16) * UNIT_ROUNDOFF

    def project_rows(
        self, side: int, rows: RowSelection
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the points, their projections and their minimum inner products."""
        points = self.bound.transform_rows(side, rows)
        projected, squares = points @ self.basis, compute_squared_norms(points)
        residual_squares = squares * (1 + self.error_bound) - compute_squared_norms(projected)
        projected[:, -1] = np.sqrt(np.maximum(residual_squares, 0))
        radii = self.bound.compute_radii(side, rows)
        return points, projected, squares * (0.5 - self.error_bound) - radii - 1e-30


def process_sides(
    tiles: TileScorer,
    allocate_side: Callable[[int], Callable[[slice], None]],
    block_rows: int = 512,
) -> None:
    """For b and then a, run the task that `allocate_side(side)` returns over blocks of rows.

    A self-join processes only b.
    """
    for side in (1,) if tiles.a is tiles.b else (1, 0):
        run_blocks(allocate_side(side), split_range(len((tiles.a, tiles.b)[side]), block_rows))


class FloatPcaFilter:
    """Keeps pairs with projected(x)·projected(y) ≥ m(x) + m(y), using float32 BLAS on any CPU."""

    def __init__(self, projection: Projection) -> None:
        self.bound, tiles = projection.bound, projection.bound.tiles
        self.cycles_per_pair = self.estimate_cycles(projection.dimension)
        self.projected: list[np.ndarray] = []

        def allocate_side(side: int) -> Callable[[slice], None]:
            shape = len((tiles.a, tiles.b)[side]), projection.dimension + 1
            self.projected.insert(0, projected := np.empty(shape, np.float32))

            def fill_block(rows: slice) -> None:
                _, projected[rows, :-1], min_products = projection.project_rows(side, rows)
                magnitudes = abs(min_products) + compute_squared_norms(projected[rows, :-1])
                projected[rows, -1] = min_products - projection.error_bound * magnitudes

            return fill_block

        process_sides(tiles, allocate_side)

    @staticmethod
    def estimate_cycles(dimension: int) -> float:
        return dimension * BLAS_CYCLES + 0.5

    def generate_candidates(
        self, rows: np.ndarray, columns: RowSelection, thresholds: Thresholds
    ) -> Candidates:
        a, candidates = self.projected[0][rows], []
        limits = a[:, -1] - self.bound.compute_radius_offsets(rows, columns, thresholds)
        a[:, -1] = -1  # the product then subtracts each column's minimum inner product
        # Small tiles fit the cache, but BLAS repacks `a` for each, so tiles grow with the dimension.
        for block in split_columns(columns, 4096 * a.shape[1] // max(len(rows), 64) + 1):
            left, right = find_passing_indices(a @ self.projected[-1][block].T, 1, limits)
            candidates.append((rows[left], to_column_indices(block, right)))
        return concatenate_candidates(candidates)
