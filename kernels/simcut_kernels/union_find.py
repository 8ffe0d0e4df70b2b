"""Union-find over labelled pairs that have a text in common."""

import numpy as np

from simcut_kernels.compiler import compile_inline, compile_kernel


@compile_inline
def _find_root(parents: np.ndarray, node: int) -> int:
    """Return the root of `node`, with path halving."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@compile_kernel
def union_pairs_by_text(
    text_ids: np.ndarray,
    pairs: np.ndarray,
    max_sizes: np.ndarray,
    parents: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Merge consecutive `pairs` with equal `text_ids`, unless the group would exceed `max_sizes[pair]`.

    Initialize `parents` with `arange` and `sizes` with ones. On return, `parents` holds each pair's root.
    """
    for k in range(1, len(pairs)):
        if text_ids[k] == text_ids[k - 1]:
            a, b = _find_root(parents, pairs[k - 1]), _find_root(parents, pairs[k])
            if a != b and sizes[a] + sizes[b] <= max_sizes[pairs[k]]:
                small, large = (a, b) if sizes[a] < sizes[b] else (b, a)
                parents[small] = large
                sizes[large] += sizes[small]
    for pair in range(len(parents)):
        parents[pair] = _find_root(parents, pair)
