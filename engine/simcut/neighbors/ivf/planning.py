"""Decide whether an IVF join is faster than an exact one, and tune it to a target recall."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simcut.core.pairs import ScoredPairs
from simcut.neighbors.filters.gpu import plan_device_filter
from simcut.neighbors.ivf.coarse_quantizer import ROWS_PER_TASK, CoarseQuantizer, choose_list_count
from simcut.neighbors.ivf.ivf_join import IvfJoin, compute_shared_list_mask
from simcut.neighbors.ivf.recall import (
    EXACT_RECALL,
    MAX_MEASURABLE_RECALL,
    RecallEstimate,
    compute_sample_size,
    estimate_recall,
)
from simcut.neighbors.ivf.vector_transform import VectorTransform
from simcut.neighbors.join import MAX_TASK_ROWS, SimilarityJoin
from simcut.neighbors.top_k import search_nearest
from simcut_kernels.threads import get_thread_count, limit_blas_threads, run_blocks, split_range

_RECALL_HINT = (
    "recall=0.99 (--recall 0.99) would find 99% of the matches in a fraction of that time."
)
_RESIDUAL_WEIGHT = (
    0.5  # if higher, two neighbors with different first lists rarely share a later one
)
_MAX_ASSIGNMENT_COUNT = 16
_MAX_COMPARED_FRACTION = 0.25  # of all pairs; above it, the exact join is as fast
_MAX_SAMPLED_PAIRS_PER_ROW = 16


@dataclass(frozen=True)
class IvfPartition:
    """A coarse quantizer, and the number of lists per row that reaches `recall`."""

    transform: VectorTransform
    quantizer: CoarseQuantizer
    assignment_count: int
    recall: RecallEstimate

    def assign_lists(self, vectors: np.ndarray) -> np.ndarray:
        def assign_block(rows: slice) -> np.ndarray:
            points = self.transform.transform_vectors(vectors[rows])
            lists = self.quantizer.assign_lists(points, self.assignment_count, _RESIDUAL_WEIGHT)
            return lists.astype(np.int16)

        _ = self.quantizer.gram_matrix  # compute it once, before the threads start
        blocks = split_range(len(vectors), ROWS_PER_TASK)
        with limit_blas_threads():
            return np.concatenate(run_blocks(assign_block, blocks))


class WeightedPairs(NamedTuple):
    left: np.ndarray
    right: np.ndarray
    weights: np.ndarray  # the number of matches that each pair represents


def get_recall_hint(join: SimilarityJoin, target_recall: float) -> str:
    """Return the advice for a long job, if a lower recall would shorten it."""
    return _RECALL_HINT * (target_recall == 1 and not join.predicate.is_expensive)


def plan_join(join: SimilarityJoin, target_recall: float) -> tuple[SimilarityJoin, IvfJoin | None]:
    """Return the join to run and, if that is faster than an exact one, its IVF form."""
    if join.predicate.is_expensive:  # measuring the recall would take extra verifications
        return join, None
    row_count = join.row_count + join.column_count * (not join.is_self_join)
    pair_count = join.planner.pair_count
    list_count = choose_list_count(2 * pair_count / max(row_count, 1), 2)
    assignment_cycles = row_count * join.tiles.a.dimension * (60 + list_count / 50)
    if target_recall > MAX_MEASURABLE_RECALL or not _should_use_ivf(join, assignment_cycles):
        return join, None
    # IVF runs on the CPU, at about twice the cost of assigning the lists.
    device_filter = plan_device_filter(join.planner, join.threshold, join.device)
    ivf_cycles = 2 * assignment_cycles / get_thread_count()
    if not device_filter or pair_count * device_filter.cycles_per_pair >= ivf_cycles:
        list_join = join.copy_for_inverted_lists()
        if result := tune_partition(list_join, list_count, target_recall):
            (partition, match_counts), count = result, len(result[0].quantizer)
            corpora = dict.fromkeys([join.tiles.a, join.tiles.b])
            lists = [partition.assign_lists(vectors.array) for vectors in corpora]
            return list_join, IvfJoin(
                list_join, lists, count, range(count), partition.recall, match_counts
            )
    return join.copy_with_filter(device_filter), None


def _should_use_ivf(join: SimilarityJoin, assignment_cycles: float) -> bool:
    """A filtered exact join costs about a thirtieth of brute force."""
    planner = join.planner
    return planner.pair_count * planner.brute_force.cycles_per_pair / 30 > assignment_cycles


def tune_partition(
    join: SimilarityJoin, list_count: int, target_recall: float
) -> tuple[IvfPartition, tuple[np.ndarray, np.ndarray]] | None:
    """Find the fewest lists per row that reach `target_recall`, both over pairs and per row.

    Also returns `IvfJoin.match_counts`. None if no partition is faster than the exact join.
    """
    a, b, (row_sample, _, column_sample) = (
        join.tiles.a.array,
        join.tiles.b.array,
        join.planner.sample_indices,
    )
    larger = max(b, a, key=len)
    with limit_blas_threads():
        (left, right, weights), match_counts = _sample_matches(join, target_recall)
        if not len(left):
            return None
        transform = VectorTransform.fit(b[column_sample], join.tiles.measure)
        quantizer = CoarseQuantizer.train(
            lambda rows: transform.transform_vectors(larger[rows]),
            np.arange(len(larger)),
            list_count,
        )
    partition = IvfPartition(transform, quantizer, _MAX_ASSIGNMENT_COUNT, EXACT_RECALL)
    left_lists, right_lists = partition.assign_lists(a[left]), partition.assign_lists(b[right])
    row_ids = np.unique(left, return_inverse=True)[1]
    true_counts = np.bincount(row_ids, weights)
    for count in range(1, _MAX_ASSIGNMENT_COUNT + 1):
        is_shared = compute_shared_list_mask(left_lists[:, :count], right_lists[:, :count])
        hit_counts = np.bincount(row_ids, weights * is_shared.any(axis=1))
        recall = estimate_recall(hit_counts, true_counts)
        row_recall = estimate_recall(hit_counts / true_counts, np.ones(len(true_counts)))
        if min(recall.low, row_recall.low) >= target_recall:
            partition = IvfPartition(transform, quantizer, count, recall)
            left_sizes, right_sizes = (
                np.bincount(partition.assign_lists(sample).ravel(), None, list_count) / len(sample)
                for sample in (a[row_sample], b[column_sample])
            )
            is_selective = left_sizes @ right_sizes < _MAX_COMPARED_FRACTION
            return (partition, match_counts) if is_selective else None
    return None


def _sample_matches(
    join: SimilarityJoin, target_recall: float
) -> tuple[WeightedPairs, tuple[np.ndarray, np.ndarray]]:
    """Return exact matches of random rows; and those rows, sorted, with their candidate counts.

    If matches are too rare to sample, the nearest non-matches substitute for them. They are harder
    to retrieve, so the recall is then underestimated.
    """
    rows = np.random.default_rng(0).permutation(join.get_nonblank_rows())
    target_count = compute_sample_size(target_recall)
    min_count, candidate_counts = 0.4 * target_count, [(rows[:0], rows[:0])]

    def sample_task(task: tuple[np.ndarray, slice]) -> WeightedPairs:
        pairs = ScoredPairs.concatenate(join.iterate_passing_pairs(*task, mirror=True))
        pairs = join.predicate.filter_candidates(pairs)
        candidate_counts.append(np.unique(pairs.left, return_counts=True))
        pairs = join.predicate.verify_candidates(pairs)
        order = np.lexsort((pairs.right * 2654435761 % (1 << 32), pairs.left))  # a hash's order
        _, starts, row_ids, counts = np.unique(pairs.left[order], True, True, True)
        is_kept = np.arange(len(row_ids)) - starts[row_ids] < _MAX_SAMPLED_PAIRS_PER_ROW
        weights = np.maximum(counts / _MAX_SAMPLED_PAIRS_PER_ROW, 1)[row_ids[is_kept]]
        return WeightedPairs(pairs.left[order[is_kept]], pairs.right[order[is_kept]], weights)

    batches = [WeightedPairs(rows[:0], rows[:0], np.empty(0))]
    sampled_count = matched_count = 0
    while sampled_count < len(rows) and (
        (matched_count < target_count and sampled_count < max(len(rows) / 200, target_count))
        or (
            matched_count < min_count and min_count * sampled_count < matched_count * len(rows) / 16
        )
    ):
        block = np.sort(rows[sampled_count : sampled_count + MAX_TASK_ROWS])
        ranges = split_range(join.column_count, join.compute_task_columns(len(block)))
        new_batches = run_blocks(sample_task, [(block, columns) for columns in ranges])
        matched_count += len(np.unique(np.concatenate([batch.left for batch in new_batches])))
        batches, sampled_count = batches + new_batches, sampled_count + len(block)
    matches = WeightedPairs(*map(np.concatenate, zip(*batches, strict=True)))
    sampled_rows = np.sort(rows[:sampled_count])
    counted_rows, counts = np.hstack(candidate_counts)
    counts = np.bincount(sampled_rows.searchsorted(counted_rows), counts, sampled_count)

    unmatched_rows = np.setdiff1d(rows[: max(sampled_count, 3 * target_count)], matches.left)
    if matched_count < min_count and len(unmatched_rows):
        nearest = search_nearest(join.copy_with_predicate(threshold=None), unmatched_rows)
        if join.predicate.verifier:  # a rejected candidate may be nearer than the matches
            nearest = nearest.select(~join.predicate.compute_threshold_mask(nearest.scores))
        best = np.argsort(-join.sign * nearest.scores, kind="stable")[
            : target_count - matched_count
        ]
        substitutes = nearest.left[best], nearest.right[best], np.ones(len(best))
        matches = WeightedPairs(*map(np.concatenate, zip(matches, substitutes, strict=True)))
    if join.predicate.verifier and len(np.unique(matches.left)) < min(min_count, len(rows) / 2):
        matches = batches[0]  # too few to measure a recall
    return matches, (sampled_rows, counts)
