"""The brute-force filter, which supports every measure on every CPU."""

import numpy as np

from simcut.neighbors.filters import (
    Candidates,
    Thresholds,
    concatenate_candidates,
    split_columns,
    to_column_indices,
)
from simcut.scoring.tiles import RowSelection, TileScorer, find_passing_indices
from simcut_kernels import codes

# Distances that are monotonic in the coordinates: a prefix gives a lower bound on the distance.
EARLY_EXIT_MEASURES = (
    codes.MANHATTAN,
    codes.CUBIC,
    codes.CANBERRA,
    codes.CHEBYSHEV,
    codes.MINKOWSKI,
)
BLAS_CYCLES = 1 / 30  # per coordinate of a pair
_BLAS_MEASURES = (codes.COSINE, codes.DOT, codes.PEARSON, codes.DICE, codes.EUCLIDEAN)
_COORDINATE_CYCLES = {codes.CANBERRA: 1 / 7, codes.HAMMING: 1 / 100, codes.MINKOWSKI: 2.0}
_COORDINATE_CYCLES |= dict.fromkeys(_BLAS_MEASURES, BLAS_CYCLES)


class BruteForceFilter:
    """Estimates every score in float tiles and keeps those within rounding error of the threshold.

    With `prefix_dimension` = k, the bound is distance(x[:k], y[:k]) ≤ distance(x, y) ≤ threshold.
    """

    def __init__(self, tiles: TileScorer, prefix_dimension: int | None = None) -> None:
        self.tiles, self.prefix_dimension = tiles, prefix_dimension
        cycles = _COORDINATE_CYCLES.get(tiles.measure.code, 1 / 15) * tiles.dtype.itemsize / 4
        self.cycles_per_pair = (prefix_dimension or tiles.a.dimension) * cycles + 2

    def generate_candidates(
        self, rows: np.ndarray, columns: RowSelection, thresholds: Thresholds
    ) -> Candidates:
        tiles, candidates = self.tiles, []
        for block in split_columns(columns, 2 * tiles.tile_size**2 // max(len(rows), 256)):
            tile = tiles.estimate_scores(rows, block, prefix_dimension=self.prefix_dimension)
            relaxed = tiles.relax_thresholds(rows, block, thresholds)
            left, right = find_passing_indices(tile, tiles.measure.sign, relaxed)
            candidates.append((rows[left], to_column_indices(block, right)))
        return concatenate_candidates(candidates)
