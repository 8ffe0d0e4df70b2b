"""An index of a million rows, compared with FAISS and USearch indexes tuned to recall 0.99."""

import functools
import os
import tempfile
from pathlib import Path

import faiss
import numpy as np
import pytest
from usearch.index import Index as USearchIndex

import simcut
from harness import LowerBound, Runner, Variant, define_job

pytestmark = pytest.mark.skipif(
    "SIMCUT_VECTORS" not in os.environ, reason="SIMCUT_VECTORS is not set; see bench/corpus.py"
)
IVF, HNSW, USEARCH = "FAISS IVF-Flat", "FAISS HNSW-Flat", "USearch"
IVF_PQ = "FAISS IVF-PQ fast scan + refinement"
CANDIDATES_ONLY, READ_FILES = "FAISS candidate search only", "reading all index files"
TARGETS = {IVF: 2, HNSW: 2, USEARCH: 2, IVF_PQ: 1 / 1.2}


@functools.cache
def load_dataset():
    """Return the corpus, 5,000 held-out queries, and the exact tenth-best score of each query."""
    vectors = np.load(Path(os.environ["SIMCUT_VECTORS"], "minilm1m.npy"))
    corpus, queries = vectors[:-5000], vectors[-5000:]
    return corpus, queries, simcut.search(queries, corpus).scores[:, -1:]


def compute_recall(ids):
    corpus, queries, min_scores = load_dataset()
    scores = np.einsum("qkd,qd->qk", corpus[ids], queries[: len(ids)])
    return np.mean((scores >= min_scores[: len(ids)] - 1e-6) & (ids >= 0))


def assert_recall(baseline_recall, simcut_recall):
    print(f"\n{baseline_recall=:.4f}, {simcut_recall=:.4f}")
    assert min(baseline_recall, simcut_recall) >= 0.988


def build_faiss_index(factory, metric=faiss.METRIC_INNER_PRODUCT):
    corpus, index = load_dataset()[0], faiss.index_factory(384, factory, metric)
    index.train(corpus[: 40 * 4096])
    index.add(corpus)
    return index


def build_usearch_index():
    corpus, index = load_dataset()[0], USearchIndex(ndim=384, metric="ip", dtype="bf16")
    index.add(np.arange(len(corpus)), corpus)
    return index


BUILDERS = {
    "simcut": lambda: simcut.Index.build(load_dataset()[0]),
    IVF: lambda: build_faiss_index("IVF4096,Flat"),
    HNSW: lambda: build_faiss_index("HNSW32"),
    USEARCH: build_usearch_index,
    IVF_PQ: lambda: build_faiss_index("IVF4096,PQ96x4fs,RFlat", faiss.METRIC_L2),
}


@functools.cache
def get_index(name):
    return BUILDERS[name]()


@define_job("`Index.build`, 995,000 × 384", None, TARGETS)
def test_build():
    simcut.Index.build(load_dataset()[0][:30_000])  # JIT warm-up
    return {name: Runner(functools.partial(get_index, name), rounds=1) for name in BUILDERS}


def search_baseline(name, search_width, queries):
    """`search_width` is nprobe for an IVF index and the candidate list size for a graph."""
    index = get_index(name)
    if name == USEARCH:
        index.expansion_search = search_width
        return index.search(queries, 10).keys.astype(np.int64)
    parameter = "efSearch" if name == HNSW else "nprobe"
    faiss.ParameterSpace().set_index_parameters(
        index, f"{parameter}={search_width}" + ",k_factor_rf=24" * (name == IVF_PQ)
    )
    return index.search(queries, 10)[1]


@functools.cache
def tune_search_width(name):
    """Bisect to within 10% for recall 0.99. Tuning on the timed queries favours the baseline."""
    low, high = 64, 4096
    while high > 1.1 * low:
        middle = round((low * high) ** 0.5)
        recall = compute_recall(search_baseline(name, middle, load_dataset()[1][:1000]))
        low, high = (low, middle) if recall >= 0.99 else (middle, high)
    print(f"\n{name}: search_width={high}")
    return high


@define_job("`Index.search`, 5,000 queries in one batch", assert_recall, TARGETS)
def test_batch_search():
    queries = load_dataset()[1]
    runners = {
        "simcut": Runner(lambda: get_index("simcut").search(queries).ids, compute_recall, rounds=3)
    }
    for name in TARGETS:
        subset = queries if name == IVF_PQ else queries[:1000]
        run = functools.partial(search_baseline, name, tune_search_width(name), subset)
        rounds = 1 if name == IVF else 2
        runners[name] = Runner(run, compute_recall, len(queries) / len(subset), rounds)
    return runners


@define_job(
    "`Index.search`, 300 queries, one per call",
    None,
    {IVF_PQ: 1 / 1.3, HNSW: None, CANDIDATES_ONLY: 1 / 1.3},
)
def test_search_latency():
    queries, index = load_dataset()[1][:300], get_index("simcut")
    tuned_index = index._index.state.tuned_index
    ann_index, parameters = tuned_index.ann_index, tuned_index.search_parameters
    # The lower bound searches a copy of simcut's own FAISS index, without exact rescoring.
    faiss_index = faiss.deserialize_index(ann_index.faiss_index.serialize_index())
    faiss_index.quantizer.reset()
    faiss_index.quantizer.add(ann_index.quantizer.centroids)
    faiss_index.nprobe, points = parameters.nprobe, ann_index.transform.transform_vectors(queries)

    def create_baseline_runner(name):
        search_baseline(name, tune_search_width(name), queries[:1])  # sets the search parameters
        return Runner(
            lambda: [get_index(name).search(query[None], 10) for query in queries], rounds=3
        )

    return {
        "simcut": Runner(lambda: [index.search(query) for query in queries]),
        CANDIDATES_ONLY: LowerBound(
            lambda: [faiss_index.search(x[None], parameters.candidate_count) for x in points]
        ),
        **{name: create_baseline_runner(name) for name in (IVF_PQ, HNSW)},
    }


def create_load_benchmark(is_cold):
    title = f"`Index.load`, 995,000 × 384, {'cold' if is_cold else 'warm'} page cache"

    @define_job(title, None, {READ_FILES: 3})
    def prepare_runners():
        directory = tempfile.TemporaryDirectory()
        get_index("simcut").save(directory.name)

        def iterate_files():
            """Yield each index file, after evicting it from the page cache if `is_cold`."""
            for path in Path(directory.name).iterdir():
                with path.open("rb") as file:
                    if is_cold:
                        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                yield path

        return {
            "simcut": Runner(
                lambda: [*iterate_files(), len(simcut.Index.load(directory.name))], rounds=3
            ),
            READ_FILES: Variant(
                lambda: [len(np.fromfile(path, "u1")) for path in iterate_files()], rounds=2
            ),
        }

    return prepare_runners


test_load_warm = create_load_benchmark(is_cold=False)
if hasattr(os, "posix_fadvise"):
    test_load_cold = create_load_benchmark(is_cold=True)
