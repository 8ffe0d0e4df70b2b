"""Brute-force reference joins using the pair kernel, and corpora that stress distance bounds."""

import numpy as np

import naive
from simcut import deduplicate, mine, score_pairs, search

DISTRIBUTIONS = {
    "plain": lambda x: x,
    "large offset": lambda x: x + 1e3,
    "varied norms": lambda x: x * np.resize([1e-4, 1, 1e4, 0, 3], len(x))[:, None],
    "extreme norms": lambda x: x * np.resize([1e-9, 1, 1e4, 0, 1e15], len(x))[:, None],
    "mostly tiny": lambda x: x * np.where(np.arange(len(x)) % 120, 1e-25, 1)[:, None],
    "outlier column": lambda x: x * (1 + 300 * (np.arange(x.shape[1]) == x.shape[1] // 2)),
    "outlier rows": lambda x: x * (1 + 50 * (np.arange(len(x)) % 97 == 5))[:, None],
    "coarse": np.round,
    "constant rows": lambda x: np.where(np.arange(len(x))[:, None] % 4, x, x[:, :1]),
}


def generate_clustered_vectors(rng, row_count, dimension=37):
    """Return clusters of about 6 rows whose variance decays across dimensions, as in embeddings."""
    centroids = rng.standard_normal((row_count // 6 + 1, dimension))
    rows = centroids[rng.integers(len(centroids), size=row_count)] + 0.3 * rng.standard_normal(
        (row_count, dimension)
    )
    return rows / np.sqrt(1 + np.arange(dimension) / 8)


def compute_score_matrix(a, b, measure):
    scores = score_pairs(np.repeat(a, len(b), axis=0), np.tile(b, (len(a), 1)), measure)[measure]
    return scores.reshape(len(a), len(b))


def assert_equal_to_brute_force(a, b, measure, rank, top_k=7, **options):
    """Compare mine, search and deduplicate with brute force. The threshold is the `rank`-th best score."""
    columns, sign = a if b is None else b, naive.get_sign(measure)
    scores, options = compute_score_matrix(a, columns, measure), options | {"measure": measure}
    pair_mask = np.ones(scores.shape, bool) if b is not None else ~np.tri(len(a), dtype=bool)
    threshold = sign * np.sort(sign * scores[pair_mask])[-rank]
    is_match = pair_mask & (sign * scores >= sign * threshold)

    matches = mine(a, b, threshold=threshold, **options)
    np.testing.assert_equal(
        (matches.left, matches.right, matches.scores), (*is_match.nonzero(), scores[is_match])
    )

    expected_ids = np.argsort(-sign * scores, axis=1, kind="stable")[:, :top_k]
    hits = search(a, columns, top_k, **options)
    np.testing.assert_equal(
        (hits.ids, hits.scores), (expected_ids, np.take_along_axis(scores, expected_ids, 1))
    )

    duplicate_of, signed_scores = np.full(len(a), -1), np.where(is_match, sign * scores, -np.inf)
    for row in range(len(a)):
        candidate_scores = (
            signed_scores[row]
            if b is not None
            else np.where(duplicate_of < 0, signed_scores[:, row], -np.inf)
        )
        duplicate_of[row] = candidate_scores.argmax() if candidate_scores.max() > -np.inf else -1
    result = deduplicate(a, b, threshold=threshold, **options)
    np.testing.assert_equal((result.keep, result.duplicate_of), (duplicate_of < 0, duplicate_of))
    np.testing.assert_equal(
        result.scores, np.where(duplicate_of < 0, np.nan, scores[np.arange(len(a)), duplicate_of])
    )
