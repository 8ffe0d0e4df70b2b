"""Indexes of up to 250,000 rows, for each measure and several dimensions and dtypes."""

import functools

import faiss
import numpy as np

import baselines
import simcut
from harness import Job, Runner, create_benchmark
from inputs import LARGE, SMALL, InputSpec
from simcut.scoring.measures import MEASURES

HNSW = "FAISS HNSW"
HNSW_MEASURES = ("cosine", "dot", "pearson", "euclidean", "manhattan")  # other builds take minutes
SPECS = [
    *map(InputSpec, MEASURES),
    *(InputSpec(size=size) for size in (SMALL, LARGE)),
    *(InputSpec(transform=name) for name in ("float16", "float64", "Gaussian noise")),
    *(InputSpec(dimension=dimension) for dimension in (64, 769, 4096)),
]


def assert_recall(baseline_recall, simcut_recall):
    assert min(baseline_recall, simcut_recall) >= 0.98


def create_index_jobs(spec):
    """Return a build job and a search job. The search job reuses the built indexes."""
    row_count, measure = (1000, 25_000, 250_000)[spec.size], spec.measure
    index_baselines = [HNSW] * (measure in HNSW_MEASURES)
    brute_force = f"{baselines.get_library_name(measure)} + top-k"
    indexes = {}

    def build_index(name):
        corpus = spec.generate_vectors(row_count)
        if name == HNSW:
            indexes[name] = faiss.IndexHNSWFlat(
                spec.dimension, 16, baselines.FAISS_METRICS[measure]
            )
            rows = baselines.preprocess_rows(corpus, measure)
            indexes[name].add(np.ascontiguousarray(rows, np.float32))
        else:
            indexes[name] = simcut.Index.build(corpus, measure=measure)

    def prepare_build():
        corpus = spec.generate_vectors(row_count)
        simcut.search(corpus[:1000], corpus, measure=measure)  # JIT warm-up
        return {
            name: Runner(functools.partial(build_index, name), rounds=1)
            for name in ("simcut", *index_baselines)
        }

    def prepare_search():
        corpus, queries = spec.generate_vectors(row_count), spec.generate_vectors(500, 1)
        sign = MEASURES[measure].sign
        min_scores = sign * simcut.search(queries, corpus, measure=measure).scores[:, -1:]
        for name in {"simcut", *index_baselines} - indexes.keys():
            build_index(name)
        index, graph = indexes.pop("simcut"), indexes.pop(HNSW, None)
        subset_size = baselines.choose_subset_size(spec, 500, row_count)

        def compute_recall(ids):
            pairs = queries[: len(ids)].repeat(10, axis=0), corpus[ids.ravel()]
            scores = simcut.score_pairs(*pairs, measure)[measure].reshape(-1, 10)
            return np.mean(sign * scores >= min_scores[: len(ids)] - 1e-6)

        def search_graph():
            return graph.search(baselines.preprocess_rows(queries[:100], measure), 10)[1]

        while (
            graph
            and (graph_recall := compute_recall(search_graph())) < 0.99
            and graph.hnsw.efSearch < 2000
        ):
            graph.hnsw.efSearch = round(graph.hnsw.efSearch * 1.4)
        return {
            "simcut": Runner(lambda: index.search(queries).ids, compute_recall),
            brute_force: Runner(
                lambda: baselines.search_in_blocks(queries[:subset_size], corpus, measure),
                compute_recall,
                scale=500 / subset_size,
            ),
            HNSW: Runner(
                search_graph, compute_recall if graph and graph_recall >= 0.99 else None, scale=5
            ),
        }

    is_quick, description = spec == InputSpec(), f"{row_count:,} {spec}"
    build_title = f"`Index.build`, {description}"
    search_title = f"`Index.search`, 500 queries in {description}"
    search_targets = dict.fromkeys([brute_force, *index_baselines])
    return (
        Job(build_title, prepare_build, None, dict.fromkeys(index_baselines), is_quick),
        Job(search_title, prepare_search, assert_recall, search_targets, is_quick),
    )


test_index = create_benchmark(*(job for spec in SPECS for job in create_index_jobs(spec)))
