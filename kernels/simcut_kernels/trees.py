"""Oblivious decision trees: every node of a level tests the same feature against the same cut."""

import numpy as np

from simcut_kernels.compiler import compile_kernel


@compile_kernel
def boost_trees(
    columns: np.ndarray,
    labels: np.ndarray,
    candidate_features: np.ndarray,
    candidate_cuts: np.ndarray,
    learning_rate: float,
    penalty: float,
    logits: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    chosen: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Fit trees by Newton boosting of the logistic loss, starting from `logits`.

    Level d of tree t takes the best of the splits `candidate_*[t, d]`, and `chosen[t, d]` receives
    its index. `scratch` holds a leaf index and two derivatives per row, and their sums per leaf.
    """
    leaf_ids, derivatives, sums = scratch
    for tree in range(len(leaves)):
        for i in range(len(labels)):
            probability = 1 / (1 + np.exp(-logits[i]))
            derivatives[i, 0] = labels[i] - probability
            derivatives[i, 1] = probability * (1 - probability)
            leaf_ids[i] = 0
        for level in range(chosen.shape[1]):
            features, cuts = candidate_features[tree, level], candidate_cuts[tree, level]
            best_gain, leaf_count = -1.0, 2 << level
            for k in range(len(features)):
                for leaf in range(leaf_count):
                    sums[leaf, 0], sums[leaf, 1] = 0, penalty
                column, cut = columns[features[k]], cuts[k]
                for i in range(len(labels)):
                    row = np.uint64(i)  # unsigned indices need no check for wraparound
                    child = np.uint64(2 * leaf_ids[row] + (column[row] > cut))
                    sums[child, 0] += derivatives[row, 0]
                    sums[child, 1] += derivatives[row, 1]
                gain = 0.0
                for leaf in range(leaf_count):
                    gain += sums[leaf, 0] ** 2 / sums[leaf, 1]
                if gain > best_gain:
                    best_gain, chosen[tree, level] = gain, k
                    for leaf in range(leaf_count):
                        leaves[tree, leaf] = learning_rate * sums[leaf, 0] / sums[leaf, 1]
            column, cut = columns[features[chosen[tree, level]]], cuts[chosen[tree, level]]
            for i in range(len(labels)):
                leaf_ids[i] = 2 * leaf_ids[i] + (column[i] > cut)
        for i in range(len(labels)):
            logits[i] += leaves[tree, leaf_ids[i]]


@compile_kernel
def add_logits(
    rows: np.ndarray,
    weights: np.ndarray,
    features: np.ndarray,
    cuts: np.ndarray,
    leaves: np.ndarray,
    logits: np.ndarray,
) -> None:
    """Add a linear function and the trees to `logits`. Unlike BLAS, this ignores the batch size."""
    for i in range(len(rows)):
        row, total = rows[i], 0.0
        for k in range(len(weights)):
            total += weights[k] * row[k]
        for tree in range(len(leaves)):
            leaf = 0
            for level in range(features.shape[1]):
                leaf = 2 * leaf + (row[np.uint64(features[tree, level])] > cuts[tree, level])
            total += leaves[tree, np.uint64(leaf)]
        logits[i] += total
