"""Lazy verification: each row's candidates are verified best first, until the row is decided."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from simcut.core.limits import check_memory
from simcut.core.pairs import ScoredPairs
from simcut.scoring.bound_verifier import BoundVerifier
from simcut_kernels.threads import split_range

_BYTES_PER_HIT = 80  # including the copies made for sorting
_MIN_INITIAL_DEPTH, _MAX_INITIAL_DEPTH, _DEPTH_GROWTH = 32, 256, 8
_MAX_BATCH_CANDIDATES = 1 << 21


def check_hit_memory(hit_count: float) -> None:
    hint = "Lower top_k, use a stricter threshold, or pass the queries in batches."
    check_memory(_BYTES_PER_HIT * hit_count, f"{hit_count:,.0f} hits", hint)


def select_top_matches(
    verifier: BoundVerifier, candidates: ScoredPairs, top_k: int, sign: int, by_column: bool = False
) -> ScoredPairs:
    """Return the `top_k` best matches of each row, or of each column, in that order and best first.

    One call of the verifier covers the next candidates of all undecided rows.
    """
    left, right, scores = candidates
    keys, partners = (right, left) if by_column else (left, right)
    order = np.lexsort((partners, -sign * scores, keys))
    keys, candidates = keys[order], candidates.select(order)
    is_match, verifier_scores = np.zeros(len(keys), bool), np.empty(len(keys))
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    positions, stops = starts, np.append(starts[1:], len(keys))
    missing_counts = np.full(len(starts), top_k)
    # A row's step grows with its rejections. That bounds the number of calls, and wastes at most
    # 1 / divisor of the verifications.
    divisor = 4 if verifier.is_expensive else 1
    with verifier.track_progress(len(keys)) as advance:
        while len(starts):
            counts = np.maximum(missing_counts, (positions - starts) // divisor)
            counts = np.minimum(counts, stops - positions)
            offsets = counts.cumsum() - counts
            indices = np.arange(counts.sum()) + (positions - offsets).repeat(counts)
            mask, batch_scores = verifier.predict_matches(candidates.select(indices), advance)
            is_match[indices], verifier_scores[indices] = mask, batch_scores
            missing_counts = missing_counts - np.add.reduceat(mask, offsets, dtype=np.intp)
            positions = positions + counts
            is_open = (missing_counts > 0) & (positions < stops)
            advance((stops - positions)[~is_open].sum())
            starts, positions, stops, missing_counts = (
                array[is_open] for array in (starts, positions, stops, missing_counts)
            )
    indices, keys = np.flatnonzero(is_match), keys[is_match]
    indices = indices[np.arange(len(keys)) - keys.searchsorted(keys) < top_k]
    return replace(candidates, verifier_scores=verifier_scores).select(indices)


def search_verified(
    verifier: BoundVerifier,
    search_candidates: Callable[[np.ndarray, int], ScoredPairs],
    rows: np.ndarray,
    top_k: int | None,
    sign: int,
) -> tuple[ScoredPairs, int]:
    """Return the `top_k` nearest matches of the sorted `rows`, or all, by row and best first; and
    the most candidates that it took to decide a row.

    `search_candidates(rows, depth)` returns each row's `depth` nearest candidates, by row. A row that
    fills its list but has too few matches is searched again, deeper. The memory for candidates is
    therefore bounded, however loose the threshold is.
    """
    top_k = min(top_k or len(verifier.texts[1]), len(verifier.texts[1]))
    depth = min(max(4 * top_k, _MIN_INITIAL_DEPTH), _MAX_INITIAL_DEPTH)
    batches, hit_count = [ScoredPairs(rows[:0], rows[:0], np.empty(0), np.empty(0))], 0
    max_rank = 0
    while len(rows) and top_k:
        open_rows = []
        for part in split_range(len(rows), max(_MAX_BATCH_CANDIDATES // depth, 1)):
            candidates = search_candidates(block := rows[part], depth)
            matches = select_top_matches(verifier, candidates, top_k, sign)
            candidate_counts, match_counts = (
                np.bincount(block.searchsorted(pairs.left), minlength=len(block))
                for pairs in (candidates, matches)
            )
            is_open = (candidate_counts >= depth) & (match_counts < top_k)
            open_rows.append(block[is_open])
            is_full, min_scores = match_counts == top_k, np.full(len(block), -np.inf)
            min_scores[is_full] = sign * matches.scores[match_counts.cumsum()[is_full] - 1]
            is_needed = sign * candidates.scores >= min_scores.repeat(candidate_counts)
            max_rank = max(max_rank, np.bincount(candidates.left[is_needed]).max(initial=0))
            batches.append(matches.select(~is_open.repeat(match_counts)))
            check_hit_memory(hit_count := hit_count + len(batches[-1].left))
        rows, depth = np.concatenate(open_rows), _DEPTH_GROWTH * depth
    hits = ScoredPairs.concatenate(batches)
    return hits.select(np.argsort(hits.left, kind="stable")), max_rank
