"""Bootstrap and permutation replicates over presorted pairs.

A draw is a hash of a sampling unit's key and a replicate's key, so draws are not stored, are the same
for every system, and do not depend on the thread count. Each unit is drawn Poisson(1) times (the
Poisson bootstrap), so the sample size varies slightly. Inner loops run over replicates and vectorize.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from simcut_kernels.compiler import Kernel, compile_inline, compile_kernel
from simcut_kernels.metrics import compute_area_increments, compute_metric

# P(Poisson(1) <= k) in units of 2⁻¹⁶. Counts above 7 (probability 1e-5) are clipped to 7.
_POISSON_CDF = tuple(
    np.uint16(round(2**16 * sum(1 / math.factorial(j) for j in range(k + 1)) / math.e))
    for k in range(7)
)


class ReplicateBatch(NamedTuple):
    """An even number of replicates. `draw_counts` is a uint16 view of `hashes`: two per hash."""

    start_index: int  # index of the first replicate in the batch
    keys: np.ndarray
    hashes: np.ndarray
    draw_counts: np.ndarray

    @classmethod
    def from_keys(cls, keys: np.ndarray, block: slice) -> "ReplicateBatch":
        hashes = np.empty_like(keys[block])
        return cls(2 * block.start, keys[block], hashes, hashes.view(np.uint16))


class RankedPairs(NamedTuple):
    """One system's pairs in descending order of signed score."""

    signed_scores: np.ndarray  # sign × score
    labels: np.ndarray
    weights: np.ndarray
    keys: np.ndarray  # the key of each pair's sampling unit


@compile_inline
def _hash_keys(key: int, replicate_key: int) -> np.uint32:
    """Apply MurmurHash3's 32-bit finalizer to the sum of the keys."""
    x = np.uint32(key + replicate_key)
    x = np.uint32(np.uint32(x ^ (x >> 16)) * 0x85EBCA6B)
    x = np.uint32(np.uint32(x ^ (x >> 13)) * 0xC2B2AE35)
    return np.uint32(x ^ (x >> 16))


@compile_inline
def _invert_poisson_cdf(bits: int) -> np.uint16:
    count = np.uint16(0)
    for k in range(7):
        count = np.uint16(count + np.uint16(bits >= _POISSON_CDF[k]))
    return count


@compile_inline
def _fill_hashes(key: int, batch: ReplicateBatch) -> None:
    for r in range(len(batch.keys)):
        batch.hashes[r] = _hash_keys(key, batch.keys[r])


@compile_inline
def _fill_draw_counts(key: int, batch: ReplicateBatch) -> None:
    """Set `batch.draw_counts` to the multiplicity of the unit `key` in each replicate."""
    _fill_hashes(key, batch)
    for r in range(len(batch.draw_counts)):
        batch.draw_counts[r] = _invert_poisson_cdf(batch.draw_counts[r])


@compile_inline
def _is_out_of_bag(key: int, batch: ReplicateBatch, r: int) -> bool:
    batch.hashes[r // 2] = _hash_keys(key, batch.keys[r // 2])
    return batch.draw_counts[r] < _POISSON_CDF[0]


@compile_inline
def _add_scaled_counts(total: np.ndarray, amount: float, batch: ReplicateBatch) -> None:
    for r in range(len(total)):
        total[r] += amount * batch.draw_counts[r]


@compile_inline
def _draw_and_add(total: np.ndarray, key: int, weight: float, batch: ReplicateBatch) -> None:
    _fill_draw_counts(key, batch)
    _add_scaled_counts(total, weight, batch)


@compile_kernel
def accumulate_units(
    keys: np.ndarray, values: np.ndarray, bernoulli: bool, batch: ReplicateBatch, out: np.ndarray
) -> None:
    """Add `values[unit, k]` to `out[k]`, weighted by a Poisson(1) or a Bernoulli(1/2) draw."""
    for unit in range(len(keys)):
        if bernoulli:
            _fill_hashes(keys[unit], batch)
            for r in range(len(batch.draw_counts)):
                batch.draw_counts[r] &= 1
        else:
            _fill_draw_counts(keys[unit], batch)
        for k in range(len(out)):
            if values[unit, k] != 0:
                _add_scaled_counts(out[k], values[unit, k], batch)


@compile_inline
def _compute_midpoint(
    pairs: RankedPairs, cut: int, margin: float, batch: ReplicateBatch, r: int
) -> float:
    """Return the threshold midway between the nearest in-bag pairs on either side of index `cut`."""
    before, after = cut - 1, cut
    while before >= 0 and _is_out_of_bag(pairs.keys[before], batch, r):
        before -= 1
    while after < len(pairs.keys) and _is_out_of_bag(pairs.keys[after], batch, r):
        after += 1
    if before < 0:
        return pairs.signed_scores[min(after, len(pairs.keys) - 1)] + margin
    if after == len(pairs.keys):
        return pairs.signed_scores[before] - margin
    midpoint = pairs.signed_scores[before] / 2 + pairs.signed_scores[after] / 2
    return midpoint if midpoint > pairs.signed_scores[after] else pairs.signed_scores[before]


@functools.cache
def get_tuning_kernel(metric: int, prefers_loosest: bool) -> Kernel:
    """Return the kernel that writes each replicate's optimal signed threshold to `out`.

    `cuts` holds the number of predicted positives at each candidate threshold, and `totals` each
    replicate's positive and negative weight. `positive_weight` is the class weight of positives
    relative to negatives. `scratch` is four rows of zeros.
    """

    @compile_kernel
    def tune_thresholds(
        pairs: RankedPairs,
        cuts: np.ndarray,
        positive_weight: float,
        margin: float,
        batch: ReplicateBatch,
        totals: np.ndarray,
        scratch: np.ndarray,
        out: np.ndarray,
    ) -> None:
        fp, tp, best, best_cut = scratch[0], scratch[1], scratch[2], scratch[3]
        positives, negatives = totals[0], totals[1]
        best[:] = -np.inf
        previous_cut = 0
        for cut in cuts:
            for k in range(previous_cut, cut):
                _draw_and_add(scratch[pairs.labels[k]], pairs.keys[k], pairs.weights[k], batch)
            previous_cut = cut
            for r in range(len(batch.draw_counts)):
                fn, tn = positive_weight * (positives[r] - tp[r]), negatives[r] - fp[r]
                value = compute_metric(np.int64(metric), positive_weight * tp[r], fp[r], fn, tn)
                is_better = value >= best[r] - 1e-14 if prefers_loosest else value > best[r] + 1e-14
                best_cut[r] = cut if is_better else best_cut[r]
                best[r] = value if is_better else best[r]
        for r in range(len(batch.draw_counts)):
            out[r] = _compute_midpoint(pairs, int(best_cut[r]), margin, batch, r)

    return tune_thresholds


@compile_kernel
def count_bootstrap_predictions(
    pairs: RankedPairs, batch: ReplicateBatch, thresholds: np.ndarray, out: np.ndarray
) -> None:
    """Add to the rows of `out[label]`: in-bag matches, out-of-bag matches and all out-of-bag pairs."""
    for k in range(len(pairs.keys)):
        key, weight, score = pairs.keys[k], pairs.weights[k], pairs.signed_scores[k]
        sums = out[pairs.labels[k]]
        in_bag_matches, out_of_bag_matches, out_of_bag_total = sums[0], sums[1], sums[2]
        _fill_draw_counts(key, batch)
        for r in range(len(batch.draw_counts)):
            count = batch.draw_counts[r]
            match_weight = weight if score >= thresholds[r] else 0.0
            in_bag_matches[r] += match_weight * count
            out_of_bag_matches[r] += match_weight if count == 0 else 0.0
            out_of_bag_total[r] += weight if count == 0 else 0.0


@compile_kernel
def average_out_of_bag_predictions(
    pairs: RankedPairs, batch: ReplicateBatch, thresholds: np.ndarray, out: np.ndarray
) -> None:
    """Set `out[k]` to pair k's mean prediction over the replicates in which it is out of bag, or 0.5."""
    for k in range(len(pairs.keys)):
        _fill_draw_counts(pairs.keys[k], batch)
        match_count = out_of_bag_count = 0
        for r in range(len(thresholds)):
            out_of_bag_count += batch.draw_counts[r] == 0
            match_count += (batch.draw_counts[r] == 0) & (pairs.signed_scores[k] >= thresholds[r])
        out[k] = match_count / out_of_bag_count if out_of_bag_count else 0.5


@compile_inline
def _is_last_of_tie(pairs: RankedPairs, k: int) -> bool:
    return k + 1 == len(pairs.signed_scores) or pairs.signed_scores[k + 1] != pairs.signed_scores[k]


@compile_kernel
def accumulate_areas(pairs: RankedPairs, batch: ReplicateBatch, out: np.ndarray) -> None:
    """Accumulate `compute_area_increments` for each replicate.

    `out` is six rows of zeros. They receive negatives, positives, two scratch rows and the two areas.
    """
    fp, tp, last_fp, last_tp, roc, precision = out[0], out[1], out[2], out[3], out[4], out[5]
    for k in range(len(pairs.keys)):
        _draw_and_add(out[pairs.labels[k]], pairs.keys[k], pairs.weights[k], batch)
        if _is_last_of_tie(pairs, k):
            for r in range(len(batch.draw_counts)):
                steps = compute_area_increments(last_tp[r], last_fp[r], tp[r], fp[r])
                roc[r] += steps[0]
                precision[r] += steps[1]
                last_tp[r], last_fp[r] = tp[r], fp[r]


@compile_kernel
def count_by_label(pairs: RankedPairs, batch: ReplicateBatch, out: np.ndarray) -> None:
    """Add each pair's resampled weight to `out[label]`. Labels index the distinct graded labels."""
    for k in range(len(pairs.keys)):
        _draw_and_add(out[pairs.labels[k]], pairs.keys[k], pairs.weights[k], batch)


@compile_kernel
def accumulate_rank_sums(
    pairs: RankedPairs, batch: ReplicateBatch, label_ranks: np.ndarray, out: np.ndarray
) -> None:
    """Add Σ rank × label rank to `out[0]` and Σ rank² to `out[1]`, with midranks per replicate.

    Initialize `out[2]` with half of each replicate's weight, which centers the ranks. `out[3:5]` is scratch.
    """
    products, squares, max_rank, tie_weight, tie_ranks = out[0], out[1], out[2], out[3], out[4]
    for k in range(len(pairs.keys)):
        key, weight, label_rank = pairs.keys[k], pairs.weights[k], label_ranks[pairs.labels[k]]
        _fill_draw_counts(key, batch)
        for r in range(len(batch.draw_counts)):
            drawn_weight = weight * batch.draw_counts[r]
            tie_weight[r] += drawn_weight
            tie_ranks[r] += drawn_weight * label_rank[r]
        if _is_last_of_tie(pairs, k):
            for r in range(len(batch.draw_counts)):
                rank = max_rank[r] - tie_weight[r] / 2
                products[r] += rank * tie_ranks[r]
                squares[r] += rank * rank * tie_weight[r]
                max_rank[r] -= tie_weight[r]
                tie_weight[r] = tie_ranks[r] = 0.0
