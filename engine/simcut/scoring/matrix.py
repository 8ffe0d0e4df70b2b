"""All-pairs score matrices."""

import itertools
from typing import Any

import numpy as np

from simcut.core.arguments import validate_arguments
from simcut.core.limits import check_memory
from simcut.scoring.measures import find_measure
from simcut.scoring.pairs import PairScorer
from simcut.scoring.tiles import TileScorer, find_passing_indices
from simcut.scoring.vectors import as_vectors, check_unpacked, get_working_dtype
from simcut_kernels import codes
from simcut_kernels.threads import limit_blas_threads, run_blocks, split_range_evenly


@validate_arguments
def score_matrix(a: Any, b: Any, measure: str = "cosine") -> np.ndarray:
    """Score every row of `a` against every row of `b`.

    Parameters
    ----------
    a : array-like of shape (n_a, dimension) or (dimension,)
        Vectors, in any form that `score_pairs` accepts.
    b : array-like of shape (n_b, dimension) or (dimension,)
        Vectors of the same dimension.
    measure : str, default="cosine"
        Name of the measure, such as "euclidean" or "minkowski:1.5".

    Returns
    -------
    scores : ndarray of shape (n_a, n_b)
        float32 if both inputs are float16, float32 or boolean with at most 4,096 dimensions and
        magnitudes that are safe in float32; otherwise float64.

    Raises
    ------
    InputError
        If the dimensions differ, a row is not finite, or the result would not fit in memory.
    """
    first, second, resolved = as_vectors(a, "a"), as_vectors(b, "b"), find_measure(measure)
    check_unpacked(resolved, first, second)
    if (scorer := PairScorer(first, second, [resolved])).is_faster_than_tiles():
        scores = scorer.score_all_pairs()
        # Extreme scores need float64. The tiled path below detects that case.
        if resolved.code == codes.COSINE or abs(np.frexp(scores)[1]).max() < 100:
            return scores.astype(get_working_dtype(first, second), order="C", copy=False)
    tiles = TileScorer(first, second, resolved)
    operation = f"A matrix of {len(first):,} × {len(second):,} scores"
    hint = "Use mine or search, which return only the closest pairs."
    check_memory(len(first) * len(second) * tiles.dtype.itemsize, operation, hint)
    out = np.empty((len(tiles.a), len(tiles.b)), tiles.dtype)

    def fill_tile(block: tuple[slice, slice]) -> None:
        tiles.estimate_scores(*block, out[block])
        _rescore_close_pairs(tiles, *block, out[block])

    rows, columns = (split_range_evenly(length, tiles.tile_size) for length in out.shape)
    with limit_blas_threads():
        run_blocks(fill_tile, list(itertools.product(rows, columns)))
    return out


def _rescore_close_pairs(tiles: TileScorer, rows: slice, columns: slice, tile: np.ndarray) -> None:
    """Rescore with the pair kernel the close pairs, for which a matrix product is too inaccurate."""
    code = tiles.measure.code
    squares, max_square = tiles.get_squared_norms(rows, columns)
    if code in (codes.COSINE, codes.PEARSON, codes.DICE):  # identical rows must score exactly 1
        thresholds = np.full(len(squares), 1 - tiles.error_bound)
    elif code == codes.EUCLIDEAN:
        # The expanded form loses precision where d² < (‖a‖² + ‖b‖²) / 4, which implies ‖b‖² < 5‖a‖².
        thresholds = np.sqrt((squares + np.minimum(max_square, 5 * squares)) / 4)
    else:
        return
    left, right = find_passing_indices(tile, tiles.measure.sign, thresholds)
    if code == codes.EUCLIDEAN and len(left) > tile.size // 16:
        tiles.estimate_scores(rows, columns, tile, use_blas=False)
    elif len(left):
        scores = tiles.pair_scorer.score_indices(left + rows.start, right + columns.start)
        tile[left, right] = scores[0]
