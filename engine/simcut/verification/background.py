"""Unlabelled pairs of the labelled texts, which stand for the loosely related pairs of a corpus."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simcut.scoring.matrix import score_matrix
from simcut.scoring.measures import get_measure_sign

MAX_BACKGROUND_TEXTS, _MAX_PAIR_COUNT = 1500, 2000
_MIN_SCORE_QUANTILE = 0.01  # of the matches: about where the candidate threshold will lie


class BackgroundPairs(NamedTuple):
    """In random order."""

    first: list[str]
    second: list[str]
    scores: np.ndarray


def draw_background_pairs(
    first: Sequence[str],
    second: Sequence[str],
    match_scores: np.ndarray,
    vectors: Mapping[str, np.ndarray],
    measure: str,
) -> BackgroundPairs:
    """Sample the candidates of a self-join of the texts that have `vectors`, except labelled pairs."""
    texts = [text for text in dict.fromkeys([*first, *second]) if text in vectors]
    if not texts:
        return BackgroundPairs([], [], np.empty(0))
    matrix, sign = np.array([vectors[text] for text in texts]), get_measure_sign(measure)
    scores = score_matrix(matrix, matrix, measure)
    is_candidate = sign * scores >= np.quantile(sign * match_scores, _MIN_SCORE_QUANTILE)
    rows = {text: row for row, text in enumerate(texts)}
    for a, b in zip(first, second, strict=True):
        if a in rows and b in rows:
            is_candidate[rows[a], rows[b]] = is_candidate[rows[b], rows[a]] = False
    cells = np.flatnonzero(np.triu(is_candidate, 1))
    cells = np.random.default_rng(0).choice(cells, min(len(cells), _MAX_PAIR_COUNT), replace=False)
    left, right = ([texts[row] for row in side] for side in np.divmod(cells, len(texts)))
    return BackgroundPairs(left, right, scores.ravel()[cells])
