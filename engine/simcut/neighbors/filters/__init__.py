"""Candidate filters for similarity joins. They prune pairs with no false negatives.

The pair kernel scores the candidates that remain.
"""

from typing import Protocol

import numpy as np

from simcut.scoring.tiles import RowSelection
from simcut_kernels.threads import split_range

Candidates = tuple[np.ndarray, np.ndarray]
Thresholds = float | np.ndarray


class CandidateGenerator(Protocol):
    cycles_per_pair: float  # approximate; used to rank filters and to size tasks

    def generate_candidates(
        self, rows: np.ndarray, columns: RowSelection, thresholds: Thresholds
    ) -> Candidates:
        """Return a superset of the pairs of `a[rows]` and `b[columns]` that pass their row's threshold.

        `columns` may be a sorted index array only if the filter was built with `gather_columns=True`.
        In a self-join, such a filter may omit pairs whose row index exceeds their column index.
        """


def split_columns(columns: RowSelection, size: int) -> list[RowSelection]:
    if isinstance(columns, slice):
        return [*split_range(columns.stop, size, columns.start)]
    return [columns[part] for part in split_range(len(columns), size)]


def to_column_indices(columns: RowSelection, positions: np.ndarray) -> np.ndarray:
    """Map `positions` within `columns` to row indices of b."""
    return positions + columns.start if isinstance(columns, slice) else columns[positions]


def concatenate_candidates(parts: list[Candidates]) -> Candidates:
    left, right = zip(*parts, strict=True)
    return np.concatenate(left), np.concatenate(right)
