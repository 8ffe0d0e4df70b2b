"""Quantization of full vectors, with a per-row bias that rules out false negatives.

Every match satisfies `similarity(codes(x), codes(y)) + bias(x) + bias(y) + offset(x) ≥ 0`, where
the similarity is the inner product, or the negative L1 distance for uint8 codes, and the offset
accounts for a row's own threshold. The CPU and the GPU kernels test the same inequality.
"""

from typing import NamedTuple, Protocol

import numpy as np

from simcut.neighbors.filters import Thresholds
from simcut.neighbors.filters.bounds import DistanceBound
from simcut.neighbors.filters.panels import quantize_rows
from simcut.neighbors.filters.projection import UNIT_ROUNDOFF, compute_squared_norms
from simcut.scoring.tiles import RowSelection, TileScorer


class QuantizedRows(NamedTuple):
    codes: np.ndarray
    biases: np.ndarray
    slack: np.ndarray | float  # the part of `biases` that covers rounding
    code_sums: np.ndarray | int = 0


class Quantizer(Protocol):
    code_dtype: np.dtype

    def quantize_rows(self, side: int, rows: RowSelection) -> QuantizedRows: ...

    def compute_offsets(
        self, rows: np.ndarray, columns: RowSelection, thresholds: Thresholds
    ) -> np.ndarray: ...


def compute_rounding_slack(norms: np.ndarray, errors: np.ndarray, ratio: float) -> np.ndarray:
    """Return each row's part of a bound on how far rounding two vectors can lower their product.

    x·y − x̂·ŷ = (x − x̂)·y + x̂·(y − ŷ) ≤ eₓ nᵧ + nₓ eᵧ, with e the error's norm and n ≥ both norms.
    For any ratio λ > 0, e n ≤ (λ e² + n² / λ) / 2, which separates the rows. It is tight at n / e.
    """
    return (ratio * errors**2 + (norms + errors) ** 2 / ratio) / 2


def estimate_int8_step(sample: np.ndarray, bound: DistanceBound) -> float:
    return max(float(np.quantile(abs(sample).max(axis=1), 0.99)) / 127, bound.min_quantization_step)


class _ProductQuantizer:
    """For bounds on ‖x − y‖² / 2 = ‖x‖² / 2 + ‖y‖² / 2 − x·y, in units of `step`²."""

    def __init__(self, bound: DistanceBound, step: float) -> None:
        self.bound, self.step = bound, step

    def compute_offsets(
        self, rows: np.ndarray, columns: RowSelection, thresholds: Thresholds
    ) -> np.ndarray:
        return self.bound.compute_radius_offsets(rows, columns, thresholds) / self.step**2

    def _compute_exact_biases(self, side: int, rows: RowSelection, norms: np.ndarray) -> np.ndarray:
        # The relative term covers float32 sums: the norms' and, for float16 codes, the product's.
        half_squares = norms**2 * (0.5 - 4 * (self.bound.tiles.a.dimension + 16) * UNIT_ROUNDOFF)
        return (self.bound.compute_radii(side, rows) + 1e-30) / self.step**2 - half_squares


class Int8Quantizer(_ProductQuantizer):
    """Each row's rounding and clipping error is measured, so the bound holds for any norms."""

    code_dtype = np.dtype(np.int8)

    def __init__(self, bound: DistanceBound, sample: np.ndarray) -> None:
        super().__init__(bound, estimate_int8_step(bound.transform_rows(1, sample[::4]), bound))

    def quantize_rows(self, side: int, rows: RowSelection) -> QuantizedRows:
        bound, scales, center = self.bound, None, None
        if bound.tiles.dtype == np.float32:  # the kernel applies the transform, with no temporaries
            (block, scales), center = bound.load_rows(side, rows), bound.center
        else:
            block = bound.transform_rows(side, rows)
        codes = np.empty(block.shape, np.int8)
        _, norms, errors, code_sums = quantize_rows(block, self.step, codes, scales, center)
        slack = compute_rounding_slack(norms, errors, 100)
        biases = self._compute_exact_biases(side, rows, norms) + slack
        return QuantizedRows(codes, biases, slack, code_sums)


class Float16Quantizer(_ProductQuantizer):
    """For corpora with outlier dimensions or varied norms, on which int8 prunes too little.

    Rounding changes a coordinate by at most 2⁻¹¹ of its value, or by 2⁻²⁵ if it is subnormal. Tensor
    cores truncate their float32 sums, with an error of at most `dimension` × 2⁻²² × ‖x‖‖y‖.
    """

    code_dtype = np.dtype(np.float16)

    def __init__(self, bound: DistanceBound) -> None:
        super().__init__(bound, bound.compute_max_norm() / 16_000)  # products stay below 2²⁸

    def quantize_rows(self, side: int, rows: RowSelection) -> QuantizedRows:
        points = self.bound.transform_rows(side, rows) / np.float32(self.step)
        norms = np.sqrt(compute_squared_norms(points))
        errors = 1.01 * 2.0**-11 * norms + 2.0**-24 * np.sqrt(points.shape[1])
        slack = compute_rounding_slack(norms, errors, 2**11)
        biases = self._compute_exact_biases(side, rows, norms) + slack
        return QuantizedRows(points.astype(np.float16), biases, slack)


class L1Quantizer:
    """‖x − y‖₁ ≥ ‖x̂ − ŷ‖₁ − ‖x − x̂‖₁ − ‖y − ŷ‖₁, for points rounded to bytes.

    Clipping is non-expansive, so only the rounding after it contributes to the error.
    """

    code_dtype = np.dtype(np.uint8)

    def __init__(self, bound: DistanceBound, sample: np.ndarray) -> None:
        magnitude = float(np.quantile(abs(bound.transform_rows(1, sample[:512])), 0.999))
        self.bound, self.step = bound, max(magnitude / 127, bound.min_quantization_step)

    def quantize_rows(self, side: int, rows: RowSelection) -> QuantizedRows:
        scaled = np.clip(self.bound.transform_rows(side, rows) / self.step, -127, 127)
        codes = np.rint(scaled)
        slack = (
            abs(scaled - codes).sum(axis=1, dtype=np.float64) + 512 * UNIT_ROUNDOFF * codes.shape[1]
        )
        biases = self.bound.compute_radii(side, rows) / self.step + slack
        return QuantizedRows((codes + 128).astype(np.uint8), biases, slack)

    def compute_offsets(
        self, rows: np.ndarray, columns: RowSelection, thresholds: Thresholds
    ) -> np.ndarray:
        return self.bound.compute_radius_offsets(rows, columns, thresholds) / self.step


def count_allowed_mismatches(thresholds: Thresholds, dimension: int) -> np.ndarray:
    return np.floor(np.multiply(thresholds, dimension) + 1e-6)


class SignQuantizer:
    """For Hamming: the inner product of ±1 codes is `dimension` − 2 × the number of mismatches."""

    code_dtype = np.dtype(np.int8)

    def __init__(self, tiles: TileScorer) -> None:
        self.tiles = tiles

    def quantize_rows(self, side: int, rows: RowSelection) -> QuantizedRows:
        is_positive = (self.tiles.a, self.tiles.b)[side].array[rows] > 0
        return QuantizedRows(2 * is_positive.view(np.int8) - 1, np.zeros(len(is_positive)), 0.0)

    def compute_offsets(
        self, rows: np.ndarray, columns: RowSelection, thresholds: Thresholds
    ) -> np.ndarray:
        dimension = self.tiles.a.dimension
        offsets = 2 * count_allowed_mismatches(thresholds, dimension) - dimension
        return np.broadcast_to(offsets, len(rows))
