"""The distance bounds that `Measure.bound` names.

Each row is transformed to a point and has a radius. For points x and y and threshold t, a match
implies ‖x − y‖₂² / 2 ≤ radius(x) + radius(y) (`is_squared`):

    cosine, pearson   on unit vectors, ‖x − y‖² / 2 = 1 − score ≤ 1 − t
    dot               ‖x − y‖² / 2 = (‖x‖² + ‖y‖²) / 2 − score
    dice              ‖x − y‖² / 2 = (1 − score) (‖x‖² + ‖y‖²) / 2
    minkowski, p ≥ 2  ‖x − y‖₂ ≤ dimension^(1/2 − 1/p) ‖x − y‖ₚ, by Hölder's inequality

or it implies ‖x − y‖₁ ≤ radius(x) + radius(y):

    jaccard           ‖x − y‖₁ = (‖x‖₁ + ‖y‖₁) (1 − score) / (1 + score)
    minkowski, p < 2  ‖x − y‖₁ ≤ dimension^(1 − 1/p) ‖x − y‖ₚ

Distances are translation-invariant, so points are centered and a common offset loses no precision.
Thresholds are first relaxed by the pair kernel's rounding error. The "hamming" bound needs no
points: `HammingFilter` and `SignQuantizer` count sign mismatches exactly.
"""

import numpy as np

from simcut.neighbors.filters import Thresholds
from simcut.scoring.tiles import MAGNITUDES, SQUARES, VALUES, RowSelection, TileScorer

_UNIT_NORM_BOUNDS = ("cosine", "pearson")


def supports_bound(tiles: TileScorer) -> bool:
    """Return whether the measure has a `DistanceBound` and the squared points are safe in float32."""
    if tiles.measure.bound in (None, "hamming"):
        return False
    max_norms = (stats[MAGNITUDES].max() for stats in tiles.row_statistics)
    return tiles.measure.bound in _UNIT_NORM_BOUNDS or all(1e-6 < x < 1e12 for x in max_norms)


class DistanceBound:
    """Radii are precomputed for `reference_threshold`; a row's own threshold adds an offset."""

    def __init__(self, tiles: TileScorer, reference_threshold: float, sample: np.ndarray) -> None:
        self.tiles, self.reference_threshold = tiles, reference_threshold
        self.kind, self.order = tiles.measure.bound, tiles.measure.order
        self.is_squared = self.order >= 2 if self.kind == "minkowski" else self.kind != "jaccard"
        self.is_normalized = self.kind in _UNIT_NORM_BOUNDS
        # A smaller quantization step could overflow for the rows with the largest norms.
        max_norms = (stats[MAGNITUDES].max() for stats in tiles.row_statistics)
        self.min_quantization_step = 1e-12 * (1 if self.is_normalized else float(max(max_norms)))
        self.center = np.zeros(tiles.a.dimension, tiles.dtype)
        points = self.transform_rows(1, sample[:: len(sample) // 1024 + 1])
        self.center = points.mean(axis=0, dtype=np.float64).astype(tiles.dtype)

    def transform_rows(self, side: int, rows: RowSelection) -> np.ndarray:
        """Return the centered float32 points for `rows` of a (side 0) or b (side 1)."""
        block, scales = self.load_rows(side, rows)
        if scales is None:
            return (block - self.center).astype(np.float32, copy=False)
        points = block * scales[:, None]
        points -= self.center
        return points.astype(np.float32, copy=False)

    def load_rows(self, side: int, rows: RowSelection) -> tuple[np.ndarray, np.ndarray | None]:
        """Return `block` and `scales`, if any: point i is `block[i] * scales[i] - center`."""
        block, stats = self.tiles.load_block(side, rows)
        if not self.is_normalized:
            return block, None
        squares = stats[SQUARES]
        if self.kind == "pearson":
            means = stats[VALUES] / block.shape[1]
            block = block - means[:, None].astype(block.dtype)
            squares = squares - means * stats[VALUES]
        # A zero row scores 0 and maps to the origin, where ‖x − y‖² / 2 = ½ satisfies the bound.
        inverse_norms = np.where(squares > 0, squares, np.inf) ** -0.5
        return block, inverse_norms.astype(block.dtype)

    def compute_max_norm(self) -> float:
        """Return an upper bound on the points' Euclidean norms. The center is a mean of rows."""
        if self.is_normalized:
            return 2.0
        return 2 * float(np.sqrt(max(stats[SQUARES].max() for stats in self.tiles.row_statistics)))

    def compute_radii(self, side: int, rows: RowSelection) -> np.ndarray:
        """Return the radii of `rows` at the reference threshold."""
        slope, intercept = self._compute_terms(self.reference_threshold)
        return slope * self._get_norms(side, rows) + intercept / 2

    def compute_radius_offsets(
        self, rows: np.ndarray, columns: RowSelection, thresholds: Thresholds
    ) -> np.ndarray:
        """Return the increase of each row's radius when `thresholds` replaces the reference threshold."""
        slope, intercept = self._compute_terms(thresholds)
        base_slope, base_intercept = self._compute_terms(self.reference_threshold)
        delta, offsets = slope - base_slope, np.broadcast_to(intercept - base_intercept, len(rows))
        if not np.any(delta):
            return offsets
        norms = self._get_norms(1, columns)
        worst_norm = np.where(delta > 0, norms.max(), norms.min())
        return offsets + delta * (self._get_norms(0, rows) + worst_norm)

    def _get_norms(self, side: int, rows: RowSelection) -> np.ndarray:
        """Return ‖x‖₂² if `is_squared`, else ‖x‖₁, of the untransformed rows."""
        return self.tiles.row_statistics[side][SQUARES if self.is_squared else MAGNITUDES, rows]

    def _compute_terms(self, t: Thresholds) -> tuple[Thresholds, Thresholds]:
        """Return (slope, intercept): radius(x) + radius(y) = slope × (norm(x) + norm(y)) + intercept."""
        # The constant covers the points, which are float32 for every working dtype.
        error, dimension = self.tiles.error_bound + 1e-5, self.tiles.a.dimension
        if self.is_normalized:
            return 0, 1 - np.clip(t, -2, 2) + error
        if self.kind == "dot":
            return (1 + error) / 2, -np.clip(t, -1e30, 1e30)
        if self.kind == "dice":
            return (1 - np.clip(t, -2, 2) + error) / 2, 0
        if self.kind == "jaccard":
            relaxed = np.clip(t - error, 0, 2)
            return (1 - relaxed) / (1 + relaxed) + error, 0
        assert self.kind == "minkowski", f"bound={self.kind!r} has no radius formula"
        distance = (np.clip(t, 0, 1e15) + 1e-12) * (1 + error)  # smaller cubes can underflow to 0
        if self.is_squared:
            return 0, distance**2 * dimension ** (1 - 2 / self.order) / 2
        return 0, distance * dimension ** (1 - 1 / self.order)
