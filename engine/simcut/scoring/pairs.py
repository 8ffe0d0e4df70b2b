"""Scoring of explicitly listed pairs with the pair kernel."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from simcut.core.arguments import validate_arguments
from simcut.core.errors import InputError
from simcut.scoring.measures import MEASURES, Measure, find_measures
from simcut.scoring.vectors import (
    FLOAT32,
    FLOAT64,
    MAX_FLOAT32_DIMENSION,
    Vectors,
    as_vectors,
    check_unpacked,
    get_load_dtype,
    has_packed_distribution,
    may_be_packed_bits,
)
from simcut_kernels import codes
from simcut_kernels.pairs import get_pair_kernel
from simcut_kernels.threads import run_blocks, split_range, split_range_evenly

_MAX_FAST_PATH_PAIRS = 256
_BLOCK_VALUES = 1 << 21  # values per array and task
_CONVERTED_VALUES = 1 << 17  # values per dtype conversion, so that the copies fit the L2 cache


@validate_arguments
def score_pairs(
    a: Any, b: Any, measures: str | Iterable[str] | None = None
) -> dict[str, np.ndarray]:
    """Score row i of `a` against row i of `b`.

    Parameters
    ----------
    a, b : array-like of shape (n_pairs, dimension) or (dimension,)
        Arrays of any real dtype and memory layout, memory maps, lists, torch tensors or SciPy
        sparse matrices. They are not modified.
    measures : str, iterable of str or None, default=None
        Names of the measures to compute. None selects all ten, of which "hamming" is NaN for packed
        bits.

    Returns
    -------
    scores : dict of str to ndarray of shape (n_pairs,)
        The float64 scores for each measure name.

    Raises
    ------
    InputError
        If the shapes differ, a row is not finite, a measure name is unknown, or "hamming" is
        requested for packed bits.
    """
    if (scores := _try_fast_path(a, b, measures)) is not None:
        return scores
    resolved = find_measures(measures)
    first, second = as_vectors(a, "a"), as_vectors(b, "b")
    if len(first) != len(second):
        raise InputError(
            f"a has {len(first):,} rows and b has {len(second):,}; the row counts must be equal. "
            "To score every row against every row, use score_matrix."
        )
    for measure in () if measures is None else resolved:
        check_unpacked(measure, first, second)
    scores = PairScorer(first, second, resolved).score_rows()
    if measures is None and (may_be_packed_bits(first.array) or may_be_packed_bits(second.array)):
        # The other nine measures are valid for integer coordinates, so this is not an error.
        is_packed = has_packed_distribution(first.array) or has_packed_distribution(second.array)
        scores["hamming"][(scores["hamming"] == 0) | is_packed] = np.nan
    return scores


def _try_fast_path(a: Any, b: Any, measures: Any) -> dict[str, np.ndarray] | None:
    """Score small inputs directly, since validation would dominate. Return None if not applicable."""
    if not (type(a) is np.ndarray is type(b) and (measures is None or type(measures) is str)):
        return None
    plan = _plan_call(measures, a.shape, a.strides, a.dtype, b.shape, b.strides, b.dtype)
    if plan is None:
        return None
    kernel, rows, order, shape = plan
    if a.ndim == 1:
        a, b = a[None], b[None]
    if kernel(a, b, rows, rows, order, out := np.empty(shape)):
        return None
    return {measures: out[0]} if measures else dict(zip(MEASURES, out, strict=True))


@functools.lru_cache(maxsize=256)
def _plan_call(
    measure: str | None, shape: Any, strides: Any, dtype: np.dtype, *b_layout: Any
) -> Any:
    if (shape, strides, dtype) != b_layout or len(shape) not in (1, 2):
        return None
    count, dimension = (1, *shape)[-2:]
    is_native = dtype in (FLOAT32, FLOAT64) and strides[-1] == dtype.itemsize
    if not (is_native and count <= _MAX_FAST_PATH_PAIRS and 0 < dimension <= MAX_FLOAT32_DIMENSION):
        return None
    resolved = find_measures(measure)
    kernel = get_pair_kernel(tuple(item.code for item in resolved))
    return kernel, np.arange(count), resolved[0].order, (len(resolved), count)


class PairScorer:
    """Applies the pair kernel to rows of `a` and `b` for a list of measures."""

    def __init__(self, a: Vectors, b: Vectors, measures: Sequence[Measure]) -> None:
        self.a, self.b, self.measures = a, b, measures
        self.dtype = get_load_dtype(a, b)
        # The fused pass is memory-bound, so its extra measures are free. Others need their own pass.
        self.is_fused = len([measure for measure in measures if measure.code in codes.FUSED]) > 1

    def score_rows(self) -> dict[str, np.ndarray]:
        """Score `a[i]` against `b[i]` for every i, in parallel."""
        count = len(self.a)
        out = np.empty((len(self.measures), count))

        def score_block(block: slice) -> None:
            rows = np.arange(block.start, block.stop)
            out[:, block] = self.score_indices(rows, rows)

        block_size = max(_BLOCK_VALUES // max(self.a.dimension, 128), 1)
        run_blocks(score_block, split_range(count, block_size))
        return {measure.name: row for measure, row in zip(self.measures, out, strict=True)}

    def is_faster_than_tiles(self) -> bool:
        """Return whether `score_all_pairs` is faster than a `TileScorer`, whose setup reads every row."""
        row_count, column_count = len(self.a), len(self.b)
        is_small = row_count * column_count * max(self.a.dimension, 128) <= 1 << 20
        return row_count * column_count > 0 and (is_small or min(row_count, column_count) <= 3)

    def score_all_pairs(self) -> np.ndarray:
        """Return the score matrix of a single measure. Each row of the longer side is read once."""
        if len(self.a) > len(self.b):
            return PairScorer(self.b, self.a, self.measures).score_all_pairs().T
        out, count = np.empty((len(self.a), len(self.b))), len(self.a)
        value_count = _BLOCK_VALUES // count if self.b.is_native(self.dtype) else _CONVERTED_VALUES
        a = self.a.load_block(slice(None), self.dtype)
        block_size = max(value_count // max(self.a.dimension, 128), 1)

        def score_block(block: slice) -> None:
            left, right = _make_index_grid(count, block.stop - block.start)
            scores = np.empty((1, len(left)))
            if self._run_kernels(a, self.b.load_block(block, self.dtype), left, right, scores):
                scores = self.score_indices(left, right + block.start)
            out[:, block] = scores.reshape(-1, count).T

        run_blocks(score_block, split_range_evenly(len(self.b), block_size))
        return out

    def score_indices(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Score `a[left[k]]` against `b[right[k]]` on this thread. Return one row per measure."""
        out = np.empty((len(self.measures), len(left)))
        if self._score_in_dtype(self.dtype, left, right, out):
            # Rescore in float64 the rows that are unsafe in float32. Raise if that fails too.
            unsafe = np.flatnonzero(np.isnan(out[0]))
            rescored = np.empty((len(out), len(unsafe)))
            if self._score_in_dtype(FLOAT64, left[unsafe], right[unsafe], rescored):
                invalid = unsafe[np.isnan(rescored[0])][:1]
                self.a.check_rows(left[invalid])
                self.b.check_rows(right[invalid])
            out[:, unsafe] = rescored
        return out

    def _score_in_dtype(
        self, dtype: np.dtype, left: np.ndarray, right: np.ndarray, out: np.ndarray
    ) -> int:
        if self.a.is_native(dtype) and self.b.is_native(dtype):
            a, b = (side.load_block(slice(None), dtype) for side in (self.a, self.b))
            return self._run_kernels(a, b, left, right, out)
        nan_count = 0
        for block in split_range(len(left), max(_CONVERTED_VALUES // self.a.dimension, 16)):
            a = self.a.load_block(_to_slice(left[block]), dtype)
            b = self.b.load_block(_to_slice(right[block]), dtype)
            rows = np.arange(len(a))
            nan_count += self._run_kernels(a, b, rows, rows, out[:, block])
        return nan_count

    def _run_kernels(
        self, a: np.ndarray, b: np.ndarray, left: np.ndarray, right: np.ndarray, out: np.ndarray
    ) -> int:
        nan_count = 0
        if self.is_fused:
            fused_scores = np.empty((len(codes.FUSED), len(left)))
            nan_count = get_pair_kernel(codes.FUSED)(a, b, left, right, 3.0, fused_scores)
        for row, measure in zip(out, self.measures, strict=True):
            if self.is_fused and measure.code in codes.FUSED:
                row[:] = fused_scores[measure.code]
            else:
                kernel = get_pair_kernel((measure.code,))
                nan_count = kernel(a, b, left, right, measure.order, row[None])
        return nan_count


@functools.lru_cache(maxsize=8)
def _make_index_grid(row_count: int, column_count: int) -> tuple[np.ndarray, np.ndarray]:
    right, left = np.indices((column_count, row_count)).reshape(2, -1)
    return left, right


def _to_slice(rows: np.ndarray) -> slice | np.ndarray:
    """Return consecutive indices as a slice, which avoids a copy before the dtype conversion."""
    return slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows
