"""Histogram of the scores in a tile."""

import numpy as np

from simcut_kernels.compiler import compile_kernel


@compile_kernel
def bin_scores(
    tile: np.ndarray,
    origin: float,
    scale: float,
    rows: np.ndarray,
    limits: np.ndarray,
    bins: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Write each pair's bin index to `bins` and increment `counts`.

    Bin 0 holds excluded pairs (`rows[i] >= limits[j]`), and bin 1 the scores that precede `origin`.
    `counts` has four rows to break the store-to-load dependency on repeated increments of one bin.
    """
    last_bin = counts.shape[1] - 1.0
    for i in range(len(tile)):
        scores, row_bins, row = tile[i], bins[i], rows[i]
        for j in range(len(scores)):
            position = min(max((scores[j] - origin) * scale + 2, 1.0), last_bin)
            row_bins[j] = np.int32(position) if row < limits[j] else 0
        for j in range(len(scores)):
            counts[j & 3, row_bins[j]] += 1
