"""CPU filters on byte codes: int8 inner products, uint8 L1 distances and bit mismatches."""

from typing import Any

import numpy as np

from simcut.neighbors.filters import Candidates, Thresholds
from simcut.neighbors.filters.bounds import DistanceBound
from simcut.neighbors.filters.panels import Panels, allocate_aligned, pack_panels, quantize_rows
from simcut.neighbors.filters.projection import Projection
from simcut.neighbors.filters.quantizers import (
    Int8Quantizer,
    L1Quantizer,
    Quantizer,
    compute_rounding_slack,
    count_allowed_mismatches,
    estimate_int8_step,
)
from simcut.scoring.tiles import RowSelection, TileScorer
from simcut_kernels.byte_tiles import BIT_MISMATCHES, BYTE_REDUCTIONS, INNER_PRODUCT, L1_DISTANCE
from simcut_kernels.joins import filter_by_inner_product


class Int8Filter:
    """Keeps pairs with codes(x) · codes(y) + bias(x) + bias(y) + offset(x) ≥ 0, on full int8 points.

    It needs no PCA, so it suits high dimensions and medium-sized joins. `Int8Quantizer` derives the biases.
    """

    def __init__(self, bound: DistanceBound, sample: np.ndarray) -> None:
        self.cycles_per_pair = Int8PcaFilter.estimate_cycles(bound.tiles.a.dimension)
        self.quantizer: Quantizer = Int8Quantizer(bound, sample)
        self.sides = _pack_codes(bound.tiles, INNER_PRODUCT, self.quantizer, gather_columns=False)

    def generate_candidates(
        self, rows: np.ndarray, columns: RowSelection, thresholds: Thresholds
    ) -> Candidates:
        offsets = self.quantizer.compute_offsets(rows, columns, thresholds)
        return self.sides[0].join(rows, offsets, self.sides[-1], columns)


def _pack_codes(
    tiles: TileScorer, kind: int, quantizer: Quantizer, gather_columns: bool
) -> list[Panels]:
    def encode_rows(side: int, rows: slice) -> tuple[Any, ...]:
        block = quantizer.quantize_rows(side, rows)
        return block.codes, block.biases, block.code_sums

    return pack_panels(tiles, kind, tiles.a.dimension, encode_rows, gather_columns)


class Int8PcaFilter:
    """Tests x · y ≥ min_inner_product(x) + min_inner_product(y) in two int8 stages.

    The first stage uses the upper bound from `Projection` and prunes nearly all pairs. The second uses
    the full points. Both lower the right side by `compute_rounding_slack`.
    """

    RELATIVE_SLACK = 0.02  # quantization slack as a fraction of the squared norms
    REFINE_CYCLES = 60

    def __init__(
        self, projection: Projection, sample: np.ndarray, gather_columns: bool = False
    ) -> None:
        self.bound = projection.bound
        tiles, dimension = self.bound.tiles, projection.dimension
        self.cycles_per_pair = self.estimate_cycles(dimension)
        projected = projection.project_rows(1, sample)[1]
        median_residual = float(np.median(projected[:, -1]))
        projected[:, -1] -= median_residual
        self.step = estimate_int8_step(projected, self.bound)
        width = -(-tiles.a.dimension // 64) * 64
        full_codes = {
            side: (allocate_aligned((len(side), width), np.int8), np.empty((len(side), 3)))
            for side in dict.fromkeys([tiles.a, tiles.b])
        }
        self.full_codes = full_codes[tiles.a], full_codes[tiles.b]

        def encode_block(side: int, rows: slice) -> tuple[np.ndarray, ...]:
            points, projected, min_products = projection.project_rows(side, rows)
            self._encode_full(points, min_products, *(x[rows] for x in self.full_codes[side]))
            # Residual norms r and s are close to their median u, so move that part to the right side:
            # r s = (r − u)(s − u) + u (r − u / 2) + u (s − u / 2).
            residuals = projected[:, -1].astype(np.float64)
            min_products = min_products - median_residual * (residuals - median_residual / 2)
            projected[:, -1] -= median_residual
            codes = np.empty(projected.shape, np.int8)
            _, norms, errors, code_sums = quantize_rows(projected, self.step, codes)
            biases = compute_rounding_slack(norms, errors, 100) - min_products / self.step**2
            return codes, biases, code_sums

        self.sides = pack_panels(tiles, INNER_PRODUCT, dimension, encode_block, gather_columns)

    @staticmethod
    def estimate_cycles(dimension: int) -> float:
        return dimension / (2 * BYTE_REDUCTIONS[INNER_PRODUCT].panel_width) + 0.1

    @staticmethod
    def _encode_full(
        points: np.ndarray, min_products: np.ndarray, codes: np.ndarray, terms: np.ndarray
    ) -> None:
        """Fill the inputs of `filter_by_inner_product`. Each row has its own step, so nothing is clipped."""
        steps, norms, errors, terms[:, 2] = quantize_rows(points, 0.0, codes)
        terms[:, 0] = steps
        terms[:, 1] = min_products - compute_rounding_slack(norms, errors, 125) * steps**2

    def generate_candidates(
        self, rows: np.ndarray, columns: RowSelection, thresholds: Thresholds
    ) -> Candidates:
        offsets = self.bound.compute_radius_offsets(rows, columns, thresholds)
        codes = allocate_aligned((len(rows), self.full_codes[0][0].shape[1]), np.uint8)
        terms = self.full_codes[0][1][rows]
        np.bitwise_xor(self.full_codes[0][0][rows].view(np.uint8), 128, out=codes)
        terms[:, 1] -= offsets

        def refine_pairs(pairs: np.ndarray) -> int:
            return filter_by_inner_product(codes, terms, *self.full_codes[1], pairs)

        code_offsets = offsets / self.step**2
        return self.sides[0].join(rows, code_offsets, self.sides[-1], columns, refine_pairs)


class L1Filter(Int8Filter):
    """Keeps pairs with ‖codes(x) − codes(y)‖₁ ≤ bias(x) + bias(y) + offset(x), on uint8 points."""

    def __init__(
        self, bound: DistanceBound, sample: np.ndarray, gather_columns: bool = False
    ) -> None:
        panel_width = BYTE_REDUCTIONS[L1_DISTANCE].panel_width
        self.cycles_per_pair = bound.tiles.a.dimension / (4 * panel_width) + 0.3
        self.quantizer = L1Quantizer(bound, sample)
        self.sides = _pack_codes(bound.tiles, L1_DISTANCE, self.quantizer, gather_columns)


class HammingFilter:
    """Keeps pairs with popcount(signs(x) XOR signs(y)) ≤ threshold × dimension, which is exact."""

    def __init__(self, tiles: TileScorer, gather_columns: bool = False) -> None:
        self.dimension, panel_width = tiles.a.dimension, BYTE_REDUCTIONS[BIT_MISMATCHES].panel_width
        self.cycles_per_pair = self.dimension / (8 * panel_width) + 0.1

        def encode_block(side: int, rows: slice) -> tuple[np.ndarray, np.ndarray]:
            bits = np.packbits((tiles.a, tiles.b)[side].array[rows] > 0, axis=1)
            return bits, np.zeros(len(bits))

        code_bytes = -(-self.dimension // 8)
        self.sides = pack_panels(tiles, BIT_MISMATCHES, code_bytes, encode_block, gather_columns)

    def generate_candidates(
        self, rows: np.ndarray, columns: RowSelection, thresholds: Thresholds
    ) -> Candidates:
        max_mismatches = count_allowed_mismatches(thresholds, self.dimension)
        return self.sides[0].join(rows, max_mismatches, self.sides[-1], columns)
