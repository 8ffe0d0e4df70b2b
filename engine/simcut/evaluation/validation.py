"""Validation of labels and scores at the API boundary."""

from typing import Any

import numpy as np

from simcut.core.arrays import make_read_only_view, to_numeric_array
from simcut.core.errors import InputError
from simcut_kernels.threads import run_blocks, split_range

BLOCK_SIZE = 1 << 18  # pairs per parallel task


def to_column(values: Any, name: str) -> np.ndarray:
    column = to_numeric_array(values, name)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1 or not len(column):
        raise InputError(f"{name} must have one value per pair; got shape {column.shape}.")
    return column


def check_finite(column: np.ndarray, name: str) -> None:
    is_finite = np.isfinite(column)
    if not is_finite.all():
        row = is_finite.argmin()
        raise InputError(f"{name} has {column[row]} in row {row}. Correct or remove that pair.")


def to_binary_labels(values: Any, name: str = "labels") -> np.ndarray:
    """Convert booleans, 1/0 or 1/−1 to a boolean array. Both classes must occur."""
    column = labels = to_column(values, name)
    if column.dtype != bool:
        labels = np.empty(len(column), bool)

        def convert_block(rows: slice) -> np.ndarray:
            np.equal(column[rows], 1, out=labels[rows])
            return np.array([np.count_nonzero(x) for x in (labels[rows], column[rows] == 0)])

        ones, zeros = sum(run_blocks(convert_block, split_range(len(column), BLOCK_SIZE)))  # type: ignore[misc]
        if ones + zeros < len(column) and ones + np.count_nonzero(column == -1) < len(column):
            check_finite(column, name)
            row = (~labels & (column != 0)).argmax()
            raise InputError(
                f"{name} has {column[row]:g} in row {row}; expected 1 (a match) or 0. "
                "Binarize graded labels first, as in `labels >= 2.5`."
            )
    if labels.all() or not labels.any():
        class_name = "matches" if labels[0] else "non-matches"
        raise InputError(f"{name} contains only {class_name}. Evaluation requires both classes.")
    return make_read_only_view(np.ascontiguousarray(labels))


def to_scores(values: Any, pair_count: int, name: str = "scores") -> np.ndarray:
    """Return `pair_count` float32 or float64 scores. The caller checks that they are finite."""
    column = to_column(values, name)
    if len(column) != pair_count:
        raise InputError(f"There are {pair_count:,} labels but {len(column):,} values in {name}.")
    dtype = np.float32 if column.dtype.char in "ef" else np.float64
    return make_read_only_view(np.ascontiguousarray(column, dtype))
