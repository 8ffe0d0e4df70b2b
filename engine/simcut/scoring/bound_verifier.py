"""A verifier that is bound to the texts of two corpora, and the batching of its calls."""

import contextlib
import logging
from collections.abc import Callable, Sequence

import numpy as np

from simcut.core.display import format_count, show_progress
from simcut.core.pairs import ScoredPairs
from simcut.scoring.verifier import Verifier
from simcut_kernels.threads import split_range

Advance = Callable[[float], None]

_BATCH_SIZE = 1 << 18
_EXPENSIVE_BATCH_SIZE = 1024  # enough for a cross-encoder to group pairs of similar length
_MAX_MEMO_SIZE = 1 << 20
_MIN_PROGRESS_PAIRS, _MIN_LOGGED_PAIRS = 100, 10_000  # for an expensive verifier


class BoundVerifier:
    """A candidate pair matches if its verifier score is at least `threshold`."""

    def __init__(
        self, verifier: Verifier, threshold: float, left: Sequence[str], right: Sequence[str]
    ) -> None:
        self.verifier, self.threshold, self.texts = verifier, threshold, (left, right)
        self.is_expensive = verifier.is_expensive
        self._score_batch = verifier.bind_texts(left, right)
        self._memo: dict[tuple[str, str, float], float] = {}

    def bind_columns(self) -> "BoundVerifier":
        """Return the verifier for pairs within the right corpus."""
        return BoundVerifier(self.verifier, self.threshold, self.texts[1], self.texts[1])

    def track_progress(self, pair_count: int) -> contextlib.AbstractContextManager[Advance]:
        title = f"Verifying {format_count(pair_count, 'candidate pair')}"
        if self.is_expensive and pair_count >= _MIN_LOGGED_PAIRS:
            logging.getLogger("simcut").info("%s. A stricter threshold leaves fewer.", title)
        is_shown = self.is_expensive and pair_count >= _MIN_PROGRESS_PAIRS
        return show_progress(title, pair_count, is_shown)

    def predict_matches(
        self, pairs: ScoredPairs, advance: Advance | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return which candidates match, and their scores. `advance` is from `track_progress`.

        The verifier runs on the calling thread, where Ctrl-C interrupts it, and uses threads of its own.
        """
        pair_count, scores = len(pairs.left), np.empty(len(pairs.left))
        score_batch = self._score_memoized if self.is_expensive else self._score_batch
        size = _EXPENSIVE_BATCH_SIZE if self.is_expensive else _BATCH_SIZE
        progress = contextlib.nullcontext(advance) if advance else self.track_progress(pair_count)
        with progress as advance_bar:
            for batch in split_range(pair_count, size):
                scores[batch] = score_batch(pairs.select(batch))
                advance_bar(batch.stop - batch.start)
        return scores >= self.threshold, scores

    def _score_memoized(self, pairs: ScoredPairs) -> list[float]:
        """Score each unordered pair of texts once, whichever rows hold them."""
        (left, right), memo = self.texts, self._memo
        if len(memo) > _MAX_MEMO_SIZE:
            memo.clear()
        keys = []
        for row, column, score in zip(*(array.tolist() for array in pairs), strict=True):
            first, second = sorted((left[row], right[column]))
            keys.append((first, second, score))
        if indices := {key: index for index, key in enumerate(keys) if key not in memo}:
            scores = self._score_batch(pairs.select(np.array([*indices.values()])))
            memo.update(zip(indices, scores.tolist(), strict=True))
        return [memo[key] for key in keys]
