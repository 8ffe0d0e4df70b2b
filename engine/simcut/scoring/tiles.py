"""Tiled estimates of all scores between two sets of vectors, with bounds on their rounding error."""

import numpy as np

from simcut.core.arrays import make_read_only_view
from simcut.scoring.measures import Measure
from simcut.scoring.pairs import PairScorer
from simcut.scoring.vectors import FLOAT64, Vectors, get_working_dtype
from simcut_kernels import codes
from simcut_kernels.conversions import count_bit_mismatches
from simcut_kernels.measures import PAIR_ACCUMULATOR, PRODUCTS
from simcut_kernels.threads import run_blocks, split_range
from simcut_kernels.tiles import (
    fill_row_statistics,
    get_accumulation_kernel,
    get_finalization_kernel,
    select_passing_indices,
)

RowSelection = slice | np.ndarray
VALUES, MAGNITUDES, SQUARES = range(3)  # row indices of `row_statistics`
# Measures whose score is the pair accumulator itself.
_IDENTITY_FINALIZATION = (codes.DOT, codes.MANHATTAN, codes.CANBERRA, codes.CHEBYSHEV)
# Measures whose tile error `relax_thresholds` bounds. The pair kernel computes the tiles of any other.
# MINKOWSKI is omitted because its powers dominate the loads, so register tiles would not be faster.
_TILED_MEASURES = (*codes.FUSED, codes.CHEBYSHEV)


class TileScorer:
    """Estimates scores with BLAS for inner-product measures and with register tiles for the others."""

    def __init__(self, a: Vectors, b: Vectors, measure: Measure) -> None:
        self.a, self.b, self.measure = a, b, measure
        self.pair_scorer = PairScorer(a, b, [measure])
        self.dtype = get_working_dtype(a, b)
        if not self._fill_statistics():
            self.dtype = FLOAT64
            self._fill_statistics()
        # A sum of n terms in any order has an error of at most n × eps / 2 × Σ|term|. This bound covers
        # the estimate and the pair kernel together, with a margin for finalization.
        self.error_bound = 4 * (a.dimension + 16) * float(np.finfo(get_working_dtype(a, b)).eps)
        self.tile_size = max(min(768, (1 << 21) // a.dimension), 16)  # rows per side

    def _fill_statistics(self) -> bool:
        """Compute `row_statistics`. Return whether all rows are in the safe range of `self.dtype`."""
        sides = [(side, np.empty((3, len(side)))) for side in dict.fromkeys([self.a, self.b])]
        self.row_statistics = sides[0][1], sides[-1][1]
        size = max((1 << 20) // self.a.dimension, 1)

        def fill_block(block: tuple[Vectors, np.ndarray, slice]) -> bool:
            side, stats, rows = block
            stats[:, rows], is_safe = _compute_row_statistics(side.load_block(rows, self.dtype))
            if not is_safe and self.dtype == FLOAT64:
                side.check_rows(np.arange(rows.start, rows.stop))
            return is_safe

        blocks = [
            (side, stats, rows) for side, stats in sides for rows in split_range(len(side), size)
        ]
        return all(run_blocks(fill_block, blocks))

    def load_block(self, side: int, rows: RowSelection) -> tuple[np.ndarray, np.ndarray]:
        """Return rows of a (side 0) or b (side 1) and their statistics, centered if Pearson needs it."""
        block = (self.a, self.b)[side].load_block(rows, self.dtype)
        stats = self.row_statistics[side][:, rows].copy()
        if self.measure.code == codes.PEARSON:
            has_offset = stats[VALUES] ** 2 > self.a.dimension * stats[SQUARES] / 8
            if has_offset.any():  # a large mean causes catastrophic cancellation
                # The second pass removes the rounding error of the first mean.
                block = block - (stats[VALUES, :, None] / self.a.dimension).astype(self.dtype)
                block = np.subtract(block, block.mean(axis=1, keepdims=True), order="C")
                block = make_read_only_view(block)
                stats = _compute_row_statistics(block)[0]
        return block, stats

    def estimate_scores(
        self,
        rows: RowSelection,
        columns: RowSelection,
        out: np.ndarray | None = None,
        use_blas: bool = True,
        prefix_dimension: int | None = None,
    ) -> np.ndarray:
        """Estimate the scores of `a[rows]` against `b[columns]`, in `out` if it is given.

        With `prefix_dimension`, a distance is computed over only that many leading coordinates.
        """
        code, prefix = self.measure.code, slice(prefix_dimension)
        if code not in _TILED_MEASURES:
            left = Vectors(self.a.array[rows, prefix], self.a.name)
            right = Vectors(self.b.array[columns, prefix], self.b.name)
            out = np.empty((len(left), len(right)), self.dtype) if out is None else out
            out[:] = PairScorer(left, right, [self.measure]).score_all_pairs()
            return out
        (a, stats_a), (b, stats_b) = self.load_block(0, rows), self.load_block(1, columns)
        a, b = a[:, prefix], b[:, prefix]
        out = np.empty((len(a), len(b)), self.dtype) if out is None else out
        is_expanded = use_blas and code == codes.EUCLIDEAN
        if is_expanded or PAIR_ACCUMULATOR[code] == PRODUCTS:
            np.matmul(a, b.T, out=out)
        elif code == codes.HAMMING:
            a_bits, b_bits = _pack_sign_bits(a), _pack_sign_bits(b).T.copy()
            count_bit_mismatches(a_bits, b_bits, np.empty(len(b), np.int32), out)
        else:
            get_accumulation_kernel(code)(a, b, out)
        if code not in _IDENTITY_FINALIZATION:
            finalize_tile = get_finalization_kernel(code, is_expanded)
            finalize_tile(out, stats_a, stats_b, self.a.dimension, np.empty(len(b)))
        return out

    def get_squared_norms(
        self, rows: RowSelection, columns: RowSelection
    ) -> tuple[np.ndarray, float]:
        """Return the squared norms of `a[rows]` and the maximum squared norm of `b[columns]`."""
        return self.row_statistics[0][SQUARES, rows], self.row_statistics[1][SQUARES, columns].max()

    def relax_thresholds(
        self, rows: RowSelection, columns: RowSelection, thresholds: float | np.ndarray
    ) -> np.ndarray:
        """Return per-row thresholds that an estimate passes if the exact score passes `thresholds`."""
        squares, max_square = self.get_squared_norms(rows, columns)
        thresholds = np.broadcast_to(thresholds, squares.shape)
        if self.measure.code == codes.DOT:  # Σ|aᵢbᵢ| ≤ ‖a‖‖b‖
            return thresholds - self.error_bound * np.sqrt(squares * max_square)
        if self.measure.code == codes.EUCLIDEAN:  # expanded terms sum to ≤ 2(‖a‖² + ‖b‖²)
            return np.sqrt(thresholds**2 + self.error_bound * (squares + max_square))
        # The other estimates are a ratio in [-1, 1], a sum of non-negative terms, or a rounded
        # pair kernel score.
        return thresholds - self.measure.sign * self.error_bound * np.maximum(abs(thresholds), 1)


def find_passing_indices(
    tile: np.ndarray, sign: int, thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (row, column) indices of the scores in `tile` that pass their row's threshold."""
    rows, columns = np.empty((2, tile.size), np.int32)
    count = select_passing_indices(tile, sign, thresholds, rows, columns)
    return rows[:count].astype(np.intp), columns[:count].astype(np.intp)


def _pack_sign_bits(block: np.ndarray) -> np.ndarray:
    """Pack `block > 0` into int32 words, zero-padded to a multiple of four words per row."""
    packed = np.packbits(block > 0, axis=1)
    words = np.zeros((len(block), -(-packed.shape[1] // 16) * 4), np.int32)
    words.view(np.uint8)[:, : packed.shape[1]] = packed
    return words


def _compute_row_statistics(block: np.ndarray) -> tuple[np.ndarray, bool]:
    stats = np.empty((3, len(block)))
    return stats, fill_row_statistics(block, stats)
