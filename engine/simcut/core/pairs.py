"""Pairs of row indices with their scores."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(eq=False, slots=True)
class ScoredPairs:
    """Unpacks to `left`, `right` and `scores`. Only verified pairs have `verifier_scores`."""

    left: np.ndarray
    right: np.ndarray
    scores: np.ndarray
    verifier_scores: np.ndarray | None = None

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.left, self.right, self.scores))

    def select(self, selection: np.ndarray | slice) -> "ScoredPairs":
        """Return the pairs at these indices, or where this mask is true."""
        verifier_scores = None if self.verifier_scores is None else self.verifier_scores[selection]
        return ScoredPairs(
            self.left[selection], self.right[selection], self.scores[selection], verifier_scores
        )

    def replace_indices(self, left: np.ndarray, right: np.ndarray) -> "ScoredPairs":
        return ScoredPairs(left, right, self.scores, self.verifier_scores)

    def to_columns(self) -> dict[str, np.ndarray]:
        """Return the arrays under their names in result tables and job files."""
        columns = {"left": self.left, "right": self.right, "score": self.scores}
        if self.verifier_scores is not None:
            columns["verifier_score"] = self.verifier_scores
        return columns

    @staticmethod
    def concatenate(batches: "Iterable[ScoredPairs]") -> "ScoredPairs":
        empty, batches = (np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0)), list(batches)
        left, right, scores = map(np.concatenate, zip(empty, *batches, strict=True))
        parts = [batch.verifier_scores for batch in batches if batch.verifier_scores is not None]
        return ScoredPairs(left, right, scores, np.concatenate(parts) if parts else None)
