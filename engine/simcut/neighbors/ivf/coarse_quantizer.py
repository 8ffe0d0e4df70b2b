"""The IVF coarse quantizer: spherical k-means with int8 inner products, and multiple assignment.

A text often has two topics, and its neighbours may share either. Each further assignment therefore
selects the centroid that best fits the residual of the previous ones. On real embeddings, a search
then scans a fifth as many rows as with assignment to the nearest one or two centroids.
"""

from collections.abc import Callable, Iterator

import numpy as np

from simcut.core.lazy import cached_property
from simcut.neighbors.filters.panels import allocate_aligned, quantize_rows
from simcut_kernels.byte_tiles import BYTE_REDUCTIONS, INNER_PRODUCT, TILE_ROWS
from simcut_kernels.joins import gather_panels
from simcut_kernels.kmeans import accumulate_cluster_sums, assign_centroids, compute_byte_products
from simcut_kernels.threads import run_blocks, split_range

ROWS_PER_TASK = 1536
_SCORE_BATCH_SIZE = 16 * TILE_ROWS  # rows in the score buffer
_SAMPLES_PER_LIST, _KMEANS_ITERATIONS = 40, 5


def choose_list_count(row_count: float, factor: float) -> int:
    """Round `factor * sqrt(row_count)` to whole panels, capped so the Gram matrix fits in 1 GiB."""
    return int(np.clip(round(factor * row_count**0.5 / 64), 1, 256)) * 64


class CoarseQuantizer:
    """Assigns points to inverted lists. All methods except `train` run on the calling thread."""

    def __init__(self, centroids: np.ndarray) -> None:
        self.centroids, self.panels = centroids, None
        if (reduction := BYTE_REDUCTIONS[INNER_PRODUCT]).is_available:
            codes = np.rint(centroids * (127 / (abs(centroids).max() or 1))).astype(np.int8)
            # Cancels the offset of 128 that makes the points' codes unsigned.
            self.bias = -128 * codes.sum(axis=1, dtype=np.int32).reshape(-1, reduction.panel_width)
            shape = len(self.bias), codes.shape[1] // 4, reduction.panel_width
            panels = allocate_aligned(shape, np.int32)
            gather_panels(codes.view(np.int32), np.arange(len(codes)), panels)
            self.panels = panels.reshape(len(panels), -1)

    def __len__(self) -> int:
        return len(self.centroids)

    @classmethod
    def train(
        cls, get_points: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, list_count: int
    ) -> "CoarseQuantizer":
        """Run k-means on a sample of `rows`. `get_points` maps row indices to transformed vectors."""
        rng, sample_size = np.random.default_rng(0), min(len(rows), _SAMPLES_PER_LIST * list_count)
        sample = np.sort(rng.choice(rows, sample_size, replace=False))
        row_blocks = [sample[span] for span in split_range(sample_size, ROWS_PER_TASK)]
        blocks = run_blocks(get_points, row_blocks)
        sums = np.zeros((list_count, blocks[0].shape[1]), np.float32)
        for iteration in range(_KMEANS_ITERATIONS + 1):
            # Seed the empty clusters with random points. Initially all clusters are empty.
            if len(empty := np.flatnonzero(~sums.any(axis=1))):
                sums[empty] = get_points(rng.choice(sample, len(empty), len(empty) > sample_size))
            quantizer = cls(sums / (np.linalg.norm(sums, axis=1, keepdims=True) + 1e-30))
            sums[:] = 0
            if iteration < _KMEANS_ITERATIONS:
                assignments = run_blocks(quantizer.assign_lists, blocks)
                for points, list_ids in zip(blocks, assignments, strict=True):
                    accumulate_cluster_sums(points, list_ids.ravel(), sums)
        return quantizer

    @cached_property
    def gram_matrix(self) -> np.ndarray:
        return self.centroids @ self.centroids.T

    def _iterate_scores(self, points: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield batches of inner products with all centroids, up to a positive factor per row."""
        buffer_rows = min(-(-len(points) // TILE_ROWS) * TILE_ROWS, _SCORE_BATCH_SIZE)
        scores = np.empty((buffer_rows, len(self)), np.float32)
        codes = np.empty((buffer_rows, points.shape[1]), np.uint8)
        for batch in split_range(len(points), _SCORE_BATCH_SIZE):
            if self.panels is None:
                np.matmul(points[batch], self.centroids.T, out=scores[: batch.stop - batch.start])
            else:  # a quantization step per row preserves each row's ranking of the centroids
                quantize_rows(points[batch], 0.0, codes.view(np.int8))
                codes ^= 128
                compute_byte_products(codes.view(np.int32), self.panels, self.bias, scores)
            yield batch, scores[: batch.stop - batch.start]

    def assign_lists(
        self, points: np.ndarray, assignment_count: int = 1, residual_weight: float = 0.0
    ) -> np.ndarray:
        """Return `assignment_count` list ids per point, selected greedily.

        Each step subtracts `residual_weight` times the residual's projection onto the centroid.
        """
        list_ids = np.empty((len(points), assignment_count), np.int32)
        gram_matrix = self.gram_matrix if assignment_count > 1 else self.centroids  # placeholder
        for batch, scores in self._iterate_scores(points):
            assign_centroids(scores, gram_matrix, residual_weight, list_ids[batch])
        return list_ids

    def find_nearest_lists(self, points: np.ndarray, nprobe: int) -> np.ndarray:
        """Return the ids of each point's `nprobe` nearest lists, unsorted."""
        nprobe = min(nprobe, len(self))
        list_ids = np.empty((len(points), nprobe), np.int64)
        for batch, scores in self._iterate_scores(points):
            list_ids[batch] = scores.argpartition(-nprobe)[:, -nprobe:]
        return list_ids


def group_rows_by_list(assignments: np.ndarray) -> dict[int, np.ndarray]:
    """Invert `assignments` (row -> list ids): map each non-empty list to its ascending rows."""
    rows = np.argsort(assignments.astype(np.int16).ravel(), kind="stable") // assignments.shape[1]
    list_ids = np.flatnonzero(list_sizes := np.bincount(assignments.ravel()))
    inverted_lists = np.split(rows, np.cumsum(list_sizes[list_ids]))[:-1]
    return dict(zip(list_ids.tolist(), inverted_lists, strict=True))
