"""Mining, search and deduplication on real embeddings."""

import os
import time
from pathlib import Path
from unittest import mock

import faiss
import numpy as np
import pytest

import baselines
import simcut
from harness import Runner, Variant, define_job
from simcut.neighbors.filters import planning
from simcut_kernels.byte_tiles import BYTE_REDUCTIONS

pytestmark = pytest.mark.skipif(
    "SIMCUT_VECTORS" not in os.environ, reason="SIMCUT_VECTORS is not set; see bench/corpus.py"
)
NUMPY, IVF, HNSW = "NumPy brute force", "FAISS IVF (recall 0.99)", "FAISS HNSW (approximate)"
FLAT, FLAT_HALF = "FAISS flat", "FAISS flat (half of the matrix)"
MATMUL, EXACT = "NumPy + top-k", "simcut, exact"
DATASETS = {384: "minilm100k", 768: "mpnet100k"}  # by dimension


def load_vectors(name):
    return np.load(Path(os.environ["SIMCUT_VECTORS"], f"{name}.npy"))


def encode_pairs(left, right):
    """Return the unique unordered pairs as sorted int64 keys, without self-pairs."""
    low, high = np.sort([left, right], axis=0).astype(np.int64)
    return np.unique((low << 32 | high)[low < high])


def encode_matches(matches):
    return encode_pairs(matches.left, matches.right)


def encode_range_search(offsets, _, ids):
    return encode_pairs(np.repeat(np.arange(len(offsets) - 1), np.diff(offsets.astype(int))), ids)


def assert_superset(expected, actual):
    """simcut must return every baseline pair, except for rounding errors at the threshold."""
    assert len(np.setdiff1d(expected, actual)) <= 2 + 1e-4 * len(actual)
    print(f"\nbaseline recall: {len(expected) / max(len(actual), 1):.1%} of {len(actual):,} pairs")


def mine_with_numpy(vectors, threshold):
    return encode_pairs(*baselines.mine_pairs(vectors, "dot", threshold))


def mine_with_hnsw(vectors, threshold):
    index = faiss.IndexHNSWFlat(vectors.shape[1], 16, faiss.METRIC_INNER_PRODUCT)
    index.add(vectors)
    scores, ids = index.search(vectors, 16)  # `range_search` aborts on a batch of this size
    left, rank = np.nonzero(scores >= threshold)
    return encode_pairs(left, ids[left, rank])


def create_ivf_runner(vectors, threshold):
    """Use the smallest nprobe with recall 0.99. Tuning is not timed, and the index build is.

    At most 100,000 rows are used as queries, and the search time is scaled to all rows.
    """

    def build_index():
        list_count = round(len(vectors) ** 0.5 * 2)
        index = faiss.index_factory(
            vectors.shape[1], f"IVF{list_count},Flat", faiss.METRIC_INNER_PRODUCT
        )
        index.train(vectors[: 40 * list_count])
        index.add(vectors)
        return index

    def search_range():
        return encode_range_search(*index.range_search(vectors[:query_count], threshold))

    matches = simcut.mine(vectors, threshold=threshold, recall=1 if len(vectors) < 2e5 else 0.999)
    start_time, index, query_count = time.perf_counter(), build_index(), min(len(vectors), 100_000)
    build_seconds = time.perf_counter() - start_time
    sample = np.random.default_rng(0).permutation(len(matches))[:20_000]
    left_lists, right_lists = (
        index.quantizer.search(vectors[rows[sample]], 256)[1]
        for rows in (matches.left, matches.right)
    )
    # A pair is found if either row probes the inverted list that stores the other.
    is_found = (left_lists == right_lists[:, :1]) | (right_lists == left_lists[:, :1])
    recalls = np.maximum.accumulate(is_found, axis=1).mean(axis=0)
    index.nprobe = int(np.searchsorted(recalls, 0.99)) + 1
    scale = len(vectors) / query_count
    return Runner(search_range, np.asarray, scale, rounds=1, setup_seconds=build_seconds)


def create_mining_benchmark(dimension, threshold, target_speedup):
    @define_job(
        f"`mine`, 100,000 × {dimension}, cosine ≥ {threshold}",
        assert_superset,
        dict.fromkeys((NUMPY, IVF, HNSW), target_speedup),
    )
    def prepare_runners():
        vectors = load_vectors(DATASETS[dimension])
        return {
            "simcut": Runner(
                lambda: simcut.mine(vectors, threshold=threshold), encode_matches, rounds=3
            ),
            NUMPY: Runner(lambda: mine_with_numpy(vectors, threshold), np.asarray, rounds=1),
            HNSW: Runner(lambda: mine_with_hnsw(vectors, threshold), np.asarray, rounds=1),
            IVF: create_ivf_runner(vectors, threshold),
        }

    return prepare_runners


test_mine_384_at_95 = create_mining_benchmark(384, 0.95, target_speedup=10)
test_mine_384_at_80 = create_mining_benchmark(384, 0.8, target_speedup=10)
test_mine_384_at_70 = create_mining_benchmark(384, 0.7, target_speedup=6)
test_mine_768_at_95 = create_mining_benchmark(768, 0.95, target_speedup=10)
test_mine_768_at_80 = create_mining_benchmark(768, 0.8, target_speedup=10)
test_mine_768_at_70 = create_mining_benchmark(768, 0.7, target_speedup=6)


def assert_recall(expected, actual):
    assert np.isin(expected, actual).mean() >= 0.99


@define_job(
    "`mine`, 1,000,000 × 384, cosine ≥ 0.8, recall 0.99", assert_recall, {IVF: 8, EXACT: None}
)
def test_mine_approximate():
    vectors = load_vectors("minilm1m")
    return {
        "simcut": Runner(
            lambda: simcut.mine(vectors, threshold=0.8, recall=0.99), encode_matches, rounds=2
        ),
        EXACT: Variant(lambda: simcut.mine(vectors, threshold=0.8), encode_matches, rounds=1),
        IVF: create_ivf_runner(vectors, 0.8),
    }


def create_no_vnni_benchmark(description, get_vectors, threshold, target_speedup):
    title = f"`mine` without VNNI, {description}, cosine ≥ {threshold}"

    @define_job(title, assert_superset, {NUMPY: target_speedup})
    def prepare_runners():
        vectors = get_vectors()

        def mine_without_vnni():
            reductions = [spec._replace(is_available=False) for spec in BYTE_REDUCTIONS]
            with mock.patch.object(planning, "BYTE_REDUCTIONS", reductions):
                return simcut.mine(vectors, threshold=threshold)

        return {
            "simcut": Runner(mine_without_vnni, encode_matches, rounds=2),
            NUMPY: Runner(lambda: mine_with_numpy(vectors, threshold), np.asarray, rounds=2),
        }

    return prepare_runners


def generate_noise():
    vectors = np.random.default_rng(0).standard_normal((50_000, 384), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


test_mine_without_vnni = create_no_vnni_benchmark(
    "100,000 × 384", lambda: load_vectors("minilm100k"), 0.8, target_speedup=2
)
test_mine_noise_without_vnni = create_no_vnni_benchmark(
    "50,000 × 384, Gaussian noise", generate_noise, 0.2, target_speedup=1
)


@define_job("`mine`, 100,000 × 384, manhattan ≤ 10", assert_superset, {FLAT_HALF: 8})
def test_mine_manhattan():
    vectors = load_vectors("minilm100k")
    index = faiss.IndexFlat(vectors.shape[1], faiss.METRIC_L1)
    index.add(vectors)

    def mine_with_faiss():
        distances, ids = index.search(vectors[:1000], 16)
        left, rank = np.nonzero(distances <= 10)
        return encode_pairs(left, ids[left, rank])

    return {
        "simcut": Runner(
            lambda: simcut.mine(vectors, measure="manhattan", threshold=10),
            encode_matches,
            rounds=2,
        ),
        FLAT_HALF: Runner(mine_with_faiss, np.asarray, scale=50, rounds=1),
    }


def require_agreement(min_fraction):
    def assert_agreement(expected, actual):
        assert np.mean(expected == actual) >= min_fraction

    return assert_agreement


@define_job(
    "`search`, 5,000 queries in 100,000 × 384", require_agreement(0.999), {FLAT: 5, MATMUL: 2}
)
def test_search():
    corpus = load_vectors("minilm100k")
    queries = load_vectors("minilm1m")[:5000].copy()
    return {
        "simcut": Runner(lambda: simcut.search(queries, corpus).ids, np.sort, rounds=3),
        FLAT: Runner(
            lambda: baselines.search_with_faiss(queries, corpus, "dot"), np.sort, rounds=1
        ),
        MATMUL: Runner(
            lambda: baselines.search_in_blocks(queries, corpus, "dot"), np.sort, rounds=2
        ),
    }


@define_job("`deduplicate`, 100,000 × 384, cosine ≥ 0.8", require_agreement(0.99), {"SemHash": 25})
def test_deduplicate():
    from semhash import SemHash

    vectors = load_vectors("minilm100k")
    records = [str(row) for row in range(len(vectors))]

    def deduplicate_with_semhash():
        semhash = SemHash.from_embeddings(vectors, records, model=mock.Mock())
        kept_rows = np.array(semhash.self_deduplicate(0.8).selected, int)
        return np.isin(np.arange(len(records)), kept_rows)

    return {
        "simcut": Runner(
            lambda: simcut.deduplicate(vectors, threshold=0.8).keep, np.asarray, rounds=3
        ),
        "SemHash": Runner(deduplicate_with_semhash, np.asarray, rounds=1),
    }
