"""Top-k selection with one binary min-heap per query."""

import numpy as np

from simcut_kernels.compiler import compile_inline, compile_kernel


@compile_inline
def _is_worse(score: float, row: int, other_score: float, other_row: int) -> bool:
    return score < other_score or (score == other_score and row > other_row)


@compile_kernel
def update_top_k(
    queries: np.ndarray,
    rows: np.ndarray,
    scores: np.ndarray,
    heap_rows: np.ndarray,
    heap_scores: np.ndarray,
) -> None:
    """Push each (row, signed score) onto its query's heap. On ties, the lower row index ranks higher."""
    size = heap_rows.shape[1]
    for k in range(len(queries)):
        ids, heap = heap_rows[queries[k]], heap_scores[queries[k]]
        if not _is_worse(heap[0], ids[0], scores[k], rows[k]):
            continue
        parent = 0
        while 2 * parent + 1 < size:
            child, right = 2 * parent + 1, 2 * parent + 2
            if right < size and _is_worse(heap[right], ids[right], heap[child], ids[child]):
                child = right
            if not _is_worse(heap[child], ids[child], scores[k], rows[k]):
                break
            heap[parent], ids[parent] = heap[child], ids[child]
            parent = child
        heap[parent], ids[parent] = scores[k], rows[k]
