"""Joins return the brute-force result with every candidate filter."""

import dataclasses
import platform
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import naive
import simcut
from brute_force import DISTRIBUTIONS, assert_equal_to_brute_force, generate_clustered_vectors
from simcut.neighbors.filters.bounds import DistanceBound, supports_bound
from simcut.neighbors.filters.brute_force import BruteForceFilter
from simcut.neighbors.filters.byte_filters import HammingFilter, Int8Filter, Int8PcaFilter, L1Filter
from simcut.neighbors.filters.gpu import plan_device_filter
from simcut.neighbors.filters.planning import FilterPlanner
from simcut.neighbors.filters.projection import FloatPcaFilter, Projection, compute_principal_axes
from simcut.scoring.measures import DISTANCE, MEASURES, Measure, find_measure
from simcut.scoring.tiles import TileScorer
from simcut.scoring.vectors import Vectors
from simcut_kernels.byte_tiles import BYTE_REDUCTIONS, INNER_PRODUCT, L1_DISTANCE
from simcut_kernels.compiler import has_cpu_feature
from simcut_kernels.measures import PAIR_ACCUMULATOR, SQUARED_DIFFERENCES

L2_MEASURES = ["cosine", "dot", "pearson", "dice", "euclidean", "minkowski", "minkowski:2.7"]
L1_MEASURES = ["manhattan", "jaccard", "minkowski:1.5"]
HAS_INT8 = BYTE_REDUCTIONS[INNER_PRODUCT].is_available
MEASURES_BY_FILTER = {
    "brute_force": list(naive.MEASURES),
    "prefix": ["canberra", "minkowski:inf", "minkowski:1.5", "manhattan"],
    "int8_pca": L2_MEASURES if HAS_INT8 else [],
    "int8": L2_MEASURES if HAS_INT8 else [],
    "float_pca": L2_MEASURES,
    "l1": L1_MEASURES if BYTE_REDUCTIONS[L1_DISTANCE].is_available else [],
    "hamming": ["hamming"],
}
CASES = [(name, measure) for name, measures in MEASURES_BY_FILTER.items() for measure in measures]


def build_filter(planner, filter_name, threshold):
    tiles, sample = planner.tiles, np.arange(len(planner.tiles.b))
    if filter_name == "hamming":
        return HammingFilter(tiles)
    if filter_name == "prefix":
        return BruteForceFilter(tiles, prefix_dimension=16)
    if filter_name == "brute_force" or not supports_bound(tiles):
        return planner.brute_force
    bound = DistanceBound(tiles, threshold, sample)
    if filter_name in ("int8", "l1"):
        return (Int8Filter if filter_name == "int8" else L1Filter)(bound, sample)
    projection = Projection(bound, compute_principal_axes(bound.transform_rows(1, sample)), 16)
    if filter_name == "int8_pca":
        return Int8PcaFilter(projection, sample)
    return FloatPcaFilter(projection)


@pytest.fixture
def force_filter(monkeypatch, force_tiled_scoring):
    monkeypatch.setattr(FilterPlanner, "is_small", lambda _: False)
    return lambda name: monkeypatch.setattr(
        FilterPlanner, "select_filter", lambda self, t, _: build_filter(self, name, t)
    )


@pytest.fixture
def selected_filters(monkeypatch):
    """The list of filters that the planner has selected."""
    filters, select_filter = [], FilterPlanner.select_filter

    def record_filter(*args, **kwargs):
        filters.append(select_filter(*args, **kwargs))
        return filters[-1]

    monkeypatch.setattr(FilterPlanner, "select_filter", record_filter)
    return filters


@pytest.mark.parametrize(("filter_name", "measure"), CASES)
def test_filter_is_exact_on_ill_conditioned_corpora(rng, force_filter, filter_name, measure):
    force_filter(filter_name)
    for transform in DISTRIBUTIONS.values():
        rows = transform(generate_clustered_vectors(rng, 150)).astype("f4")
        assert_equal_to_brute_force(rows, None, measure, 200)
        assert_equal_to_brute_force(rows[:41], rows[41:], measure, 50)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(CASES),
    st.sampled_from(list(DISTRIBUTIONS)),
    st.integers(1, 140),
    st.integers(8, 130),
    st.sampled_from(["f4", "f8"]),
    st.floats(0, 1),
)
def test_filter_is_exact_at_any_dimension_and_threshold(
    force_filter, case, shape, dimension, row_count, dtype, quantile
):
    force_filter(case[0])
    rows = DISTRIBUTIONS[shape](
        generate_clustered_vectors(np.random.default_rng(dimension), row_count, dimension)
    ).astype(dtype)
    assert_equal_to_brute_force(
        rows, None, case[1], max(int(quantile**4 * row_count * (row_count - 1) / 2), 1), 3
    )


@pytest.mark.parametrize(
    ("filter_name", "measure"), [case for case in CASES if case[0] != "prefix"]
)
def test_filter_prunes_most_pairs(rng, filter_name, measure):
    rows = Vectors(generate_clustered_vectors(rng, 600, 64).astype("f4"), "rows")
    planner = FilterPlanner(TileScorer(rows, rows, find_measure(measure)))
    threshold = planner.estimate_threshold(0.005)
    left, _ = build_filter(planner, filter_name, threshold).generate_candidates(
        np.arange(600), slice(0, 600), threshold
    )
    assert len(left) < 0.2 * 600**2


@pytest.mark.parametrize("measure", naive.MEASURES)
@pytest.mark.parametrize("thread_count", [1, 3])
def test_selected_filter_is_exact_at_any_thread_count(
    rng, set_thread_count, monkeypatch, measure, thread_count
):
    set_thread_count(thread_count)
    monkeypatch.setattr(FilterPlanner, "is_small", lambda _: False)
    assert_equal_to_brute_force(
        generate_clustered_vectors(rng, 700 if thread_count > 1 else 300, 33).astype("f4"),
        None,
        measure,
        900,
        20,
    )


def test_large_joins_select_a_bound_and_equal_brute_force(rng, monkeypatch, selected_filters):
    rows = generate_clustered_vectors(rng, 20_000, 96).astype("f4")

    def run_joins():
        matches, deduplicated = (
            simcut.mine(rows, threshold=0.9),
            simcut.deduplicate(rows, threshold=0.9),
        )
        small_batch, large_batch = (simcut.search(rows[:count], rows, 5) for count in (3, 2000))
        return (
            matches.left,
            matches.right,
            matches.scores,
            deduplicated.duplicate_of,
            small_batch.ids,
            large_batch.ids,
            large_batch.scores,
        )

    monkeypatch.setattr(FilterPlanner, "is_small", lambda _: False)
    monkeypatch.setattr(FilterPlanner, "_pca_cycles", 1e30)  # prefer full int8 codes on any CPU
    expected = run_joins()
    assert isinstance(selected_filters[0], Int8Filter | FloatPcaFilter)
    monkeypatch.setattr(FilterPlanner, "_pca_cycles", 0)  # makes the PCA filter the cheapest
    selected_filters.clear()
    np.testing.assert_equal(run_joins(), expected)
    assert isinstance(selected_filters[0], Int8PcaFilter | FloatPcaFilter)
    monkeypatch.setattr(FilterPlanner, "is_small", lambda _: True)
    np.testing.assert_equal(run_joins(), expected)
    np.testing.assert_equal(expected[4], expected[5][:3])


@pytest.mark.parametrize("name", ["cosine", "manhattan", "hamming", "squared_euclidean"])
def test_measure_without_a_bound_uses_brute_force(
    rng, monkeypatch, force_tiled_scoring, selected_filters, name
):
    if name in MEASURES:
        measure = dataclasses.replace(MEASURES[name], bound=None)
    else:  # a new measure, defined only by its table row, its accumulator and its reference
        measure = Measure(name, 99, DISTANCE, bound=None)
        monkeypatch.setitem(PAIR_ACCUMULATOR, measure.code, SQUARED_DIFFERENCES)
        monkeypatch.setitem(naive.MEASURES, name, lambda a, b: ((a - b) ** 2).sum())
        monkeypatch.setattr(naive, "DISTANCES", (*naive.DISTANCES, name))
    monkeypatch.setitem(MEASURES, name, measure)
    monkeypatch.setattr(FilterPlanner, "is_small", lambda _: False)
    for transform in DISTRIBUTIONS.values():
        rows = transform(generate_clustered_vectors(rng, 150)).astype("f4")
        assert_equal_to_brute_force(rows, None, name, 200)
        assert_equal_to_brute_force(rows[:41], rows[41:], name, 50)
    assert {type(item) for item in selected_filters} == {BruteForceFilter}

    a, b = np.split(generate_clustered_vectors(rng, 30).astype("f4"), [10])
    expected = naive.score_matrix(a, b, name)
    naive.assert_scores_close(simcut.score_matrix(a, b, name), expected, a, b, name)
    planner = FilterPlanner(TileScorer(Vectors(a, "a"), Vectors(b, "b"), measure))
    assert plan_device_filter(planner, 0.5, "cuda") is None


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="x86 targets")
@pytest.mark.parametrize("features", ["", "+avx,+avx2,+fma,+avxvnni"])
def test_filters_are_exact_without_avx512(run_python, features):
    if features and not has_cpu_feature("avxvnni"):
        pytest.skip("this CPU cannot run AVX-VNNI")
    script = """
import numpy as np, brute_force
from simcut.neighbors.filters.planning import FilterPlanner
FilterPlanner.is_small = lambda _: False
rows = brute_force.generate_clustered_vectors(np.random.default_rng(0), 500, 200).astype("f4")
for measure in "cosine", "manhattan", "hamming":
    brute_force.assert_equal_to_brute_force(rows, None, measure, 300)
from simcut_kernels.joins import get_join_kernel
print(get_join_kernel.cache_info().currsize)
"""
    cpu = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
    assert run_python(script, PYTHONPATH=str(Path(__file__).parents[1]), **cpu) == (
        "3" if features else "1"
    )
