"""All FAISS calls. Arguments and results are picklable, so the index can run in a subprocess."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from faiss import swig_ptr


class FaissIndex:
    """A FAISS index, read from `path` or created from `factory`. Labels count insertions from 0."""

    use_openmp = False  # True in the subprocess; in-process, simcut's thread pool parallelizes

    def __init__(
        self, path: Path | None, factory: str, dimension: int, metric: str, minkowski_order: float
    ) -> None:
        self.is_binary = metric == "Hamming"
        if path is not None:
            read_index = faiss.read_index_binary if self.is_binary else faiss.read_index
            with path.open("rb") as file:  # FAISS's fopen fails on a non-ASCII path on Windows
                self.index: Any = read_index(faiss.PyCallbackIOReader(file.read))
        elif self.is_binary:
            self.index = faiss.index_binary_factory(dimension, factory)
        else:
            self.index = faiss.index_factory(dimension, factory, getattr(faiss, f"METRIC_{metric}"))
        self.inner_index = self.index
        if isinstance(self.index, faiss.IndexPreTransform):
            self.inner_index = faiss.downcast_index(self.index.index)
        self.is_hnsw = isinstance(self.inner_index, faiss.IndexHNSW | faiss.IndexBinaryHNSW)
        if metric == "Lp":  # the exponent defaults to 0, and each sub-index stores a copy
            for name in ("storage", "quantizer"):
                getattr(self.inner_index, name, self.inner_index).metric_arg = minkowski_order
            self.inner_index.metric_arg = minkowski_order

    @contextlib.contextmanager
    def _limit_threads(self, force_serial: bool = False) -> Iterator[None]:
        previous_count = faiss.omp_get_max_threads()  # OpenMP's thread count is thread-local
        faiss.omp_set_num_threads(previous_count if self.use_openmp and not force_serial else 1)
        try:
            yield
        finally:
            faiss.omp_set_num_threads(previous_count)

    def get_shape(self) -> tuple[int, int]:
        """Return the input dimension and the number of inverted lists."""
        return self.index.d, getattr(self.inner_index, "nlist", 0)

    def get_max_nprobe(self) -> int:
        return 1 << 13 if self.is_hnsw else getattr(self.inner_index, "nlist", 1)

    def serialize_index(self) -> np.ndarray:
        serialize_index = faiss.serialize_index_binary if self.is_binary else faiss.serialize_index
        return serialize_index(self.index)

    # For a user's factory string: FAISS performs training, assignment and probing.

    def train_index(self, sample: np.ndarray) -> None:
        if hasattr(self.inner_index, "do_polysemous_training"):
            # It dominates the training time, and serves only a filter that is never enabled.
            self.inner_index.do_polysemous_training = False
        self.index.train(sample)

    def add_vectors(self, vectors: np.ndarray) -> None:
        self.index.add(vectors)

    def search_labels(self, queries: np.ndarray, top_k: int, nprobe: int) -> np.ndarray:
        parameters: Any = None
        if self.is_hnsw:
            parameters = faiss.SearchParametersHNSW(efSearch=max(nprobe, top_k))
        elif hasattr(self.inner_index, "nlist"):
            parameters = faiss.SearchParametersIVF(nprobe=nprobe)
        with self._limit_threads():
            return self.index.search(queries, top_k, params=parameters)[1]

    # For the default IVF index: the caller assigns the lists, because FAISS's bundled BLAS is slow.

    def train_codec(self, sample: np.ndarray) -> None:
        """Train the product quantizer, if any. The unused coarse quantizer gets zero centroids."""
        index, dtype = self.index, np.uint8 if self.is_binary else np.float32
        index.quantizer.add(np.zeros((index.nlist, sample.shape[1]), dtype))
        if hasattr(index, "pq"):
            index.pq.cp.niter, index.pq.cp.min_points_per_centroid = 8, 1
            with self._limit_threads():
                index.pq.train(sample)
        index.is_trained = True

    def encode_vectors(self, vectors: np.ndarray) -> np.ndarray:
        if not hasattr(self.index, "pq"):
            return vectors.view(np.uint8)
        with self._limit_threads():
            return self.index.pq.compute_codes(vectors)

    def add_to_lists(
        self, codes: np.ndarray, first_label: int, rows_by_list: dict[int, np.ndarray]
    ) -> None:
        """Append `codes[rows]` to each inverted list. Row i gets the label `first_label + i`."""
        inverted_lists = faiss.downcast_InvertedLists(self.index.invlists)
        for list_id, rows in rows_by_list.items():
            entries, labels = codes[rows], rows + first_label
            if isinstance(inverted_lists, faiss.BlockInvertedLists):
                _append_fast_scan_codes(inverted_lists, list_id, entries, labels)
            else:
                inverted_lists.add_entries(list_id, len(rows), swig_ptr(labels), swig_ptr(entries))
            self.index.ntotal += len(rows)

    def search_preassigned(self, queries: np.ndarray, top_k: int, lists: np.ndarray) -> np.ndarray:
        """Return `top_k` labels per query, scanning only the inverted lists in its row of `lists`."""
        # FAISS's Python wrapper reads nprobe from the index, which is shared between threads.
        parameters = faiss.SearchParametersIVF()
        parameters.nprobe, dtype = lists.shape[1], np.int32 if self.is_binary else np.float32
        labels = np.empty((len(queries), top_k), np.int64)
        coarse_distances, distances = np.zeros(lists.shape, dtype), np.empty(labels.shape, dtype)
        pointers = map(swig_ptr, (lists, coarse_distances, distances, labels))
        with self._limit_threads():
            self.index.search_preassigned_c(
                len(queries), swig_ptr(queries), top_k, *pointers, False, parameters
            )
        return labels

    def remove_labels(self, labels: np.ndarray) -> None:
        with self._limit_threads(force_serial=True):
            self.index.remove_ids(labels)


def _append_fast_scan_codes(
    lists: Any, list_id: int, codes: np.ndarray, labels: np.ndarray
) -> None:
    """Replace `BlockInvertedLists.add_entries`, which overflows its buffer at some list sizes."""
    packer, start = lists.packer, lists.list_size(list_id)
    stop, (first_block, offset) = start + len(labels), divmod(start, packer.nvec)
    lists.resize(list_id, stop)
    faiss.rev_swig_ptr(lists.get_ids(list_id), stop)[start:] = labels
    byte_count = -(-stop // packer.nvec) * packer.block_size
    packed = faiss.rev_swig_ptr(lists.get_codes(list_id), byte_count)
    packed = packed.reshape(-1, packer.block_size)[first_block:]
    unpacked = np.zeros((len(packed), packer.nvec, packer.code_size), np.uint8)
    packer.unpack_all(swig_ptr(packed[0]), swig_ptr(unpacked[0]))
    unpacked.reshape(-1, packer.code_size)[offset : offset + len(codes)] = codes
    for unpacked_block, packed_block in zip(unpacked, packed, strict=True):
        packer.pack_all(swig_ptr(unpacked_block), swig_ptr(packed_block))
