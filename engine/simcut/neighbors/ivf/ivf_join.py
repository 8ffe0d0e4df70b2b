"""An approximate join that compares only the rows that share an inverted list."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from simcut.core.lazy import cached_property
from simcut.core.pairs import ScoredPairs
from simcut.neighbors.filters import split_columns
from simcut.neighbors.ivf.coarse_quantizer import group_rows_by_list
from simcut.neighbors.ivf.recall import EXACT_RECALL, RecallEstimate
from simcut.neighbors.join import MAX_TASK_ROWS, Reducer, SimilarityJoin
from simcut_kernels.threads import split_range_evenly


@dataclass(frozen=True, eq=False)
class IvfJoin:
    join: SimilarityJoin  # from `copy_for_inverted_lists`
    assignments: list[np.ndarray]  # per corpus, each row's inverted lists
    list_count: int
    selected_lists: range  # the lists to join
    recall: RecallEstimate = EXACT_RECALL
    match_counts: tuple[np.ndarray, np.ndarray] | None = (
        None  # sorted sampled rows, and their counts before the verifier
    )

    @cached_property
    def inverted_lists(self) -> dict[int, np.ndarray]:
        return group_rows_by_list(self.assignments[-1])

    def find_matches(
        self,
        rows: np.ndarray,
        columns: slice,
        match_fraction: float = 0,
        advance: Callable[[float], None] = lambda _: None,
        reduce: Reducer | None = None,
    ) -> tuple[ScoredPairs, int]:
        """As `SimilarityJoin.find_matches`, for the pairs that share a selected list."""
        join, tasks = self.join, []
        # One list can be a clique, however low the overall fraction of matches.
        list_fraction = min(match_fraction * self.list_count, 1)
        for list_id, positions in group_rows_by_list(self.assignments[0][rows]).items():
            members = self.inverted_lists.get(list_id, rows[:0])
            row_count = len(positions) * (list_id in self.selected_lists)
            for part in split_range_evenly(row_count, 2 * MAX_TASK_ROWS):
                block = rows[positions[part]]
                start = max(columns.start, block[0] + 1 if join.is_self_join else 0)
                candidates = members[slice(*np.searchsorted(members, [start, columns.stop]))]
                size = join.compute_task_columns(len(block), list_fraction)
                tasks += [(list_id, block, chunk) for chunk in split_columns(candidates, size)]
        first_columns = np.maximum((rows + 1) * join.is_self_join, columns.start)
        pairs_per_task = (columns.stop - first_columns).clip(0).sum() / max(len(tasks), 1)

        def iterate_task(task: tuple[int, np.ndarray, np.ndarray]) -> Iterator[ScoredPairs]:
            for pairs in join.iterate_passing_pairs(*task[1:]):
                # Report a pair only from the first of its row's lists that contains its column.
                lists = self.assignments[0][pairs.left]
                is_shared = compute_shared_list_mask(lists, self.assignments[-1][pairs.right])
                yield pairs.select(
                    lists[np.arange(len(lists)), is_shared.argmax(axis=1)] == task[0]
                )
            advance(pairs_per_task)

        return join.collect_matches(iterate_task, tasks, reduce)

    def estimate_match_fraction(self) -> float:
        assert self.match_counts
        return float(self.match_counts[1].mean() / self.join.column_count)

    def estimate_batch_size(
        self, pair_count: int, rows: np.ndarray, is_dropped: np.ndarray | None = None
    ) -> int:
        """Return how many of `rows` have about `pair_count` matches, ignoring dropped rows'.

        A row is assumed to have as many as the next sampled row, because copies come in runs.
        """
        assert self.match_counts
        sampled_rows, counts = self.match_counts
        counts = counts if is_dropped is None else counts * ~is_dropped[sampled_rows]
        totals = np.cumsum(counts.take(np.searchsorted(sampled_rows, rows), mode="clip"))
        return int(np.searchsorted(totals, pair_count, "right")) + 1


def compute_shared_list_mask(left_lists: np.ndarray, right_lists: np.ndarray) -> np.ndarray:
    """Return, for each pair, which of its row's lists contain its column."""
    is_shared = left_lists == right_lists[:, :1]
    for k in range(1, right_lists.shape[1]):
        is_shared |= left_lists == right_lists[:, k : k + 1]
    return is_shared
