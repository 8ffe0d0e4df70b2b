"""The fastest known implementation of each measure without simcut, on the same thread count."""

import faiss
import numpy as np
import simsimd
import torch
from scipy.spatial import distance

from simcut.scoring.measures import MEASURES
from simcut_kernels.threads import get_thread_count, run_blocks, split_range

MATMUL_MEASURES = ("cosine", "dot", "pearson", "dice", "euclidean")
SIMSIMD_MEASURES = ("cosine", "dot", "euclidean")
FAISS_METRICS = {
    "cosine": faiss.METRIC_INNER_PRODUCT,
    "dot": faiss.METRIC_INNER_PRODUCT,
    "pearson": faiss.METRIC_INNER_PRODUCT,
    "euclidean": faiss.METRIC_L2,
    "manhattan": faiss.METRIC_L1,
    "minkowski": faiss.METRIC_Lp,
    "canberra": faiss.METRIC_Canberra,
}
# Approximate cost per pair and dimension. It sets the size of the subset that is timed.
_COST_PICOSECONDS = (
    dict.fromkeys(MEASURES, 30)
    | dict.fromkeys(MATMUL_MEASURES, 8)
    | {"minkowski": 2000, "canberra": 300}
)


def run_in_threads(task, row_count):
    """Call `task(row_slice)` in parallel, for single-threaded functions that release the GIL."""
    block_size = max(-(-row_count // get_thread_count()), 256)
    return run_blocks(task, split_range(row_count, block_size))


def choose_subset_size(spec, row_count, column_count):
    """Return the number of rows that a baseline scores against `column_count` rows in about 0.2 s."""
    row_picoseconds = _COST_PICOSECONDS[spec.measure] * spec.dimension * column_count
    return min(max(int(2e11 / row_picoseconds), 16), row_count)


def get_library_name(measure):
    return "NumPy" if measure in MATMUL_MEASURES else "SimSIMD" if measure == "hamming" else "FAISS"


def preprocess_rows(x, measure):
    """Convert, centre, normalize or bit-pack the rows, as `measure` requires."""
    if measure == "hamming":
        return np.ascontiguousarray(np.packbits(x > 0, axis=1))
    if measure not in MATMUL_MEASURES:
        return np.ascontiguousarray(x, np.float32)
    x = np.asarray(x, np.promote_types(x.dtype, np.float32))
    x = x - x.mean(axis=1, keepdims=True) if measure == "pearson" else x
    return x / np.sqrt(np.vecdot(x, x))[:, None] if measure in ("cosine", "pearson") else x


def score_tile(a, b, measure, dimension):
    """Return the score matrix of two outputs of `preprocess_rows`."""
    if measure == "hamming":
        thread_count = get_thread_count() if len(a) * len(b) > 10_000 else 1
        bit_mismatches = simsimd.cdist(
            a, b, "hamming", dtype="bin8", out_dtype="float32", threads=thread_count
        )
        return np.asarray(bit_mismatches) / np.float32(dimension)
    if measure in MATMUL_MEASURES:
        scores = a @ b.T
        if measure in ("dice", "euclidean"):
            squared_norms = np.vecdot(a, a)[:, None] + np.vecdot(b, b)
            scores *= 2
            if measure == "dice":
                return np.divide(scores, squared_norms, out=scores)
            np.subtract(squared_norms, scores, out=scores)
            return np.sqrt(scores.clip(0, out=scores), out=scores)
        return scores
    scores = faiss.pairwise_distances(a, b, FAISS_METRICS.get(measure, faiss.METRIC_L1), 3)
    if measure == "jaccard":
        l1_norms = abs(a).sum(axis=1)[:, None] + abs(b).sum(axis=1)
        return (l1_norms - scores) / (l1_norms + scores)
    return np.cbrt(scores) if measure == "minkowski" else scores


def score_matrix(a, b, measure):
    return score_tile(preprocess_rows(a, measure), preprocess_rows(b, measure), measure, a.shape[1])


def mine_pairs(vectors, measure, threshold, row_count=None, tile_size=2048):
    """Return the matching pairs with `left < right` and `left < row_count`, by brute force."""
    x, pair_blocks = preprocess_rows(vectors, measure), []
    for rows in split_range(row_count or len(x), tile_size):
        for columns in split_range(len(x), tile_size, rows.start):
            scores = score_tile(x[rows], x[columns], measure, vectors.shape[1])
            is_match = scores >= threshold if MEASURES[measure].sign > 0 else scores <= threshold
            left, right = np.divmod(np.flatnonzero(is_match), scores.shape[1])
            pair_blocks.append(np.array([left + rows.start, right + columns.start]))
    left, right = np.hstack(pair_blocks)
    return left[left < right], right[left < right]


def compute_keep_mask(left, right, row_count):
    """Deduplicate greedily: drop each row that matches an earlier kept row."""
    keep_mask, order = np.ones(row_count, bool), np.argsort(left, kind="stable")
    for row, duplicate in zip(left[order].tolist(), right[order].tolist(), strict=True):
        if keep_mask[row]:
            keep_mask[duplicate] = False
    return keep_mask


def has_faiss_search(measure):
    return measure in (*FAISS_METRICS, "hamming")


def search_with_faiss(queries, corpus, measure):
    a, b = preprocess_rows(queries, measure), preprocess_rows(corpus, measure)
    if measure == "hamming":
        return faiss.knn_hamming(a, b, 10)[1]
    return faiss.knn(a, b, 10, FAISS_METRICS[measure], 3)[1]


def search_in_blocks(queries, corpus, measure):
    a, b = preprocess_rows(queries, measure), preprocess_rows(corpus, measure)
    is_similarity = MEASURES[measure].sign > 0
    tiles = (score_tile(a[rows], b, measure, corpus.shape[1]) for rows in split_range(len(a), 500))
    return np.vstack([torch.from_numpy(tile).topk(10, largest=is_similarity)[1] for tile in tiles])


def score_pairs(a, b, measure):
    """Score row by row with SimSIMD if it has the measure, else with NumPy in cache-sized blocks."""
    if measure in SIMSIMD_MEASURES:
        a, b = (x if x.strides[1] == x.itemsize else np.ascontiguousarray(x) for x in (a, b))
        kernel = getattr(simsimd, measure)
        scores = np.hstack(run_in_threads(lambda rows: kernel(a[rows], b[rows]), len(a)))
        return 1 - scores if measure == "cosine" else scores

    def score_block(rows):
        x, y = (np.asarray(z[rows], np.promote_types(z.dtype, np.float32)) for z in (a, b))
        if measure == "pearson":
            return np.vecdot(preprocess_rows(x, measure), preprocess_rows(y, measure))
        if measure == "dice":
            return 2 * np.vecdot(x, y) / (np.vecdot(x, x) + np.vecdot(y, y))
        if measure == "hamming":
            return ((x > 0) != (y > 0)).mean(axis=1)
        differences = abs(x - y)
        if measure == "manhattan":
            return differences.sum(axis=1)
        if measure == "minkowski":
            return np.cbrt(np.vecdot(differences * differences, differences))
        magnitudes = abs(x) + abs(y)
        if measure == "canberra":
            return (differences / magnitudes).sum(axis=1)
        return (magnitudes - differences).sum(axis=1) / (magnitudes + differences).sum(axis=1)

    return np.hstack(run_blocks(score_block, split_range(len(a), (1 << 17) // a.shape[1])))


SCIPY_PAIR_FUNCTIONS = {
    "cosine": lambda x, y: 1 - distance.cosine(x, y),
    "pearson": lambda x, y: 1 - distance.correlation(x, y),
    "euclidean": distance.euclidean,
    "manhattan": distance.cityblock,
    "minkowski": lambda x, y: distance.minkowski(x, y, 3),
    "canberra": distance.canberra,
    "hamming": lambda x, y: distance.hamming(x > 0, y > 0),
    "dot": distance.sqeuclidean,
    "dice": distance.cosine,
    "jaccard": distance.braycurtis,
}
# SciPy lacks these for real vectors. The most similar function is timed, and its result is ignored.
MEASURES_MISSING_FROM_SCIPY = ("dot", "dice", "jaccard")
