"""Approximate nearest-neighbour (ANN) candidate generation with FAISS."""

import math
from typing import Any, NamedTuple

import numpy as np

from simcut.backends.faiss_process import open_faiss_index
from simcut.core import display
from simcut.index.columns import Column, GrowableArray
from simcut.index.index_spec import IndexSpec
from simcut.neighbors.ivf.coarse_quantizer import ROWS_PER_TASK, CoarseQuantizer, group_rows_by_list
from simcut.neighbors.ivf.vector_transform import VectorTransform
from simcut.scoring.measures import Measure
from simcut_kernels import codes
from simcut_kernels.threads import limit_blas_threads, run_blocks, split_range

_ASSIGNMENT_COUNT, _RESIDUAL_WEIGHT = 2, 0.85  # see `CoarseQuantizer.assign_lists`
_ADD_BATCH_SIZE = 256 * ROWS_PER_TASK
# A zero vector scores 0 under these measures, but its L2 distance to a query is smaller than that
# of most true neighbours, so it would displace them from the candidates.
_MEASURES_SKIPPING_ZERO_VECTORS = (codes.COSINE, codes.PEARSON, codes.DICE, codes.JACCARD)
_MAX_TRAINING_ROWS = 1 << 18


class SearchParameters(NamedTuple):
    nprobe: int  # inverted lists to scan, or efSearch for HNSW
    candidate_count: int

    def scale_by(self, factor: float) -> "SearchParameters":
        """Return the parameters for `factor` times as many hits. They never decrease."""
        factor = max(factor, 1)
        nprobe = math.ceil(self.nprobe * factor**0.5)
        return SearchParameters(nprobe, math.ceil(self.candidate_count * factor))


class AnnIndex:
    """A FAISS index with its input transform. `quantizer` is None for a user's factory string."""

    def __init__(
        self,
        spec: IndexSpec,
        transform: VectorTransform,
        quantizer: CoarseQuantizer | None,
        faiss_index: Any,
        label_to_row: np.ndarray,
    ) -> None:
        self.spec, self.transform, self.quantizer = spec, transform, quantizer
        self.faiss_index = faiss_index
        self.label_to_row = GrowableArray(label_to_row)  # -1 for removed rows
        self.scale = transform.scale + float(np.linalg.norm(transform.mean.astype(np.float64)))

    @classmethod
    def train(
        cls,
        spec: IndexSpec,
        measure: Measure,
        vectors: Column,
        rows: np.ndarray,
        base: "AnnIndex | None",
    ) -> "AnnIndex":
        """Train an empty index on `rows`, reusing the transform and quantizer of `base` if given."""
        sample = np.random.default_rng(0).permutation(rows)
        transform = base.transform if base else VectorTransform.fit(vectors[sample[:8192]], measure)
        quantizer = base.quantizer if base else None
        if spec.list_count and quantizer is None:
            with limit_blas_threads():
                quantizer = CoarseQuantizer.train(
                    lambda block: transform.transform_vectors(vectors[block]), rows, spec.list_count
                )
        index = cls(spec, transform, quantizer, None, np.empty(0, np.int64))
        training_rows = sample[: 4096 if quantizer else _MAX_TRAINING_ROWS]
        _, inputs = index._transform_vectors(vectors[training_rows])
        dimension = index.compute_input_dimension()
        faiss_index = open_faiss_index(None, spec.factory, dimension, spec.metric, measure.order)
        (faiss_index.train_codec if quantizer else faiss_index.train_index)(inputs)
        index.faiss_index = faiss_index
        return index

    @property
    def has_removed_rows(self) -> bool:
        return bool((self.label_to_row.array < 0).any())

    def compute_input_dimension(self) -> int:
        """Return the dimension of FAISS's input; in bits for a binary index."""
        _, inputs = self._transform_vectors(np.ones((1, len(self.transform.mean)), np.float32))
        return inputs.shape[1] * (8 if self.spec.metric == "Hamming" else 1)

    def _transform_vectors(
        self, vectors: np.ndarray, as_queries: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the inputs of the coarse quantizer and those of FAISS."""
        points = self.transform.transform_vectors(vectors, as_queries)
        if self.spec.uses_transform:
            return points, points
        return points, self.spec.convert_vectors(vectors, self.scale)

    def _is_nonzero(self, vectors: np.ndarray) -> np.ndarray:
        """Return a row mask. Pearson centres each row, so a constant row counts as zero."""
        origin = vectors[:, :1] if self.transform.measure_code == codes.PEARSON else 0
        return (vectors != origin).any(axis=1)

    def add_rows(self, vectors: Column, rows: np.ndarray) -> None:
        if self.transform.measure_code in _MEASURES_SKIPPING_ZERO_VECTORS:
            blocks = [rows[span] for span in split_range(len(rows), ROWS_PER_TASK)]
            blocks = run_blocks(lambda block: block[self._is_nonzero(vectors[block])], blocks)
            rows = np.concatenate([rows[:0], *blocks])

        def process_block(block: np.ndarray) -> tuple[np.ndarray, ...]:
            """Return the codes and list assignments; without a quantizer, add the block directly."""
            points, inputs = self._transform_vectors(vectors[block])
            if self.quantizer is None:
                self.label_to_row.append(block)
                self.faiss_index.add_vectors(inputs)
                result: tuple[np.ndarray, ...] = ()
            else:
                lists = self.quantizer.assign_lists(points, _ASSIGNMENT_COUNT, _RESIDUAL_WEIGHT)
                result = self.faiss_index.encode_vectors(inputs), lists
            advance_progress(len(block))
            return result

        with display.show_progress("Indexing", len(rows), len(rows) > 50_000) as advance_progress:
            for batch in (rows[span] for span in split_range(len(rows), _ADD_BATCH_SIZE)):
                blocks = [batch[span] for span in split_range(len(batch), ROWS_PER_TASK)]
                if self.quantizer is None:  # FAISS parallelizes the insertion itself
                    run_blocks(process_block, blocks, max_threads=1)
                    continue
                _ = self.quantizer.gram_matrix  # cache it while BLAS is still multithreaded
                with limit_blas_threads():
                    encoded, assignments = map(
                        np.concatenate, zip(*run_blocks(process_block, blocks), strict=True)
                    )
                first_label = len(self.label_to_row.array)
                self.label_to_row.append(batch)
                self.faiss_index.add_to_lists(encoded, first_label, group_rows_by_list(assignments))

    def remove_ids(self, rows: np.ndarray) -> None:
        """Exclude `rows` from searches. Only a rebuild erases them from the FAISS index."""
        labels = np.flatnonzero(np.isin(self.label_to_row.array, rows))
        if self.quantizer:
            self.faiss_index.remove_labels(labels)
        self.label_to_row.array[labels] = -1

    def search_candidates(
        self, queries: np.ndarray, parameters: SearchParameters
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the query indices and rows of distinct candidate pairs. Runs on the calling thread."""
        if not len(self.label_to_row.array):  # all rows are zero vectors
            return np.empty(0, np.intp), np.empty(0, np.int64)
        points, inputs = self._transform_vectors(queries, as_queries=True)
        nprobe, candidate_count = parameters
        candidate_count = min(candidate_count, _ASSIGNMENT_COUNT * len(self.label_to_row.array))
        if self.quantizer is None:
            labels = self.faiss_index.search_labels(inputs, candidate_count, nprobe)
        else:
            list_ids = self.quantizer.find_nearest_lists(points, nprobe)
            labels = self.faiss_index.search_preassigned(inputs, candidate_count, list_ids)
        rows = np.where(labels < 0, -1, self.label_to_row.array.take(labels, mode="clip"))
        rows.sort()
        keep_mask = rows >= 0
        keep_mask[:, 1:] &= rows[:, 1:] != rows[:, :-1]
        return keep_mask.nonzero()[0], rows[keep_mask]
