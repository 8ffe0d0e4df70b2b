"""The GPU join returns what brute force returns, through the Triton kernel and through torch."""

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import simcut
from brute_force import DISTRIBUTIONS, assert_equal_to_brute_force, generate_clustered_vectors
from simcut.backends import devices
from simcut.backends.cuda import join as device_join
from simcut.backends.cuda import join_backends, support
from simcut.core.corpus import EmbeddedCorpus
from simcut.core.errors import CandidateOverflowError
from simcut.core.identity import UNKNOWN_IDENTITY
from simcut.core.text_status import BLANK
from simcut.neighbors import deduplication, duplicate_arrays
from simcut.neighbors.filters import gpu, quantizers
from simcut.neighbors.filters.bounds import DistanceBound, supports_bound
from simcut.neighbors.filters.planning import FilterPlanner
from simcut.neighbors.join import SimilarityJoin
from simcut.neighbors.top_k import search_top_k
from simcut.scoring.measures import find_measure
from simcut.scoring.rule import RuleSpec

PRODUCT_MEASURES = ["cosine", "dot", "pearson", "dice", "euclidean", "minkowski"]
QUANTIZERS = {
    "int8": (quantizers.Int8Quantizer, PRODUCT_MEASURES),
    "float16": (lambda bound, _: quantizers.Float16Quantizer(bound), PRODUCT_MEASURES),
    "l1": (quantizers.L1Quantizer, ["manhattan", "jaccard", "minkowski:1.5"]),
    "sign": (None, ["hamming"]),
}
CASES = [(name, measure) for name, (_, measures) in QUANTIZERS.items() for measure in measures]


@pytest.fixture(params=["triton", "torch"])
def backend(request, kernel_device, monkeypatch):
    if request.param == "torch":
        monkeypatch.setattr(support, "supports_triton", lambda device: False)
    return request.param


@pytest.fixture
def force_filter(monkeypatch, force_tiled_scoring, kernel_device, set_thread_count):
    """Returns a function that makes every join use a quantizer, and returns the filters created."""
    if kernel_device == "cpu":
        set_thread_count(1)  # the interpreter is not thread-safe
        monkeypatch.setattr(join_backends, "_measure_seconds_per_pair", lambda *_: 1e-12)
        from simcut.backends.cuda.join_kernels import TILE_CONFIGS

        # Its time grows with the number of tiles.
        monkeypatch.setitem(TILE_CONFIGS, torch.uint8, TILE_CONFIGS[torch.uint8]._replace(rows=128))
    monkeypatch.setattr(FilterPlanner, "is_small", lambda _: False)

    def select_quantizer(name):
        filters = []

        def create_filter(planner, threshold, _):
            tiles, sample = planner.tiles, np.arange(len(planner.tiles.b))
            if name == "sign":
                quantizer = quantizers.SignQuantizer(tiles)
            elif supports_bound(tiles):
                quantizer = QUANTIZERS[name][0](DistanceBound(tiles, threshold, sample), sample)
            else:
                return planner.brute_force
            filters.append(gpu.DeviceFilter(tiles, quantizer, devices.find_device(kernel_device)))
            return filters[-1]

        monkeypatch.setattr(FilterPlanner, "select_filter", create_filter)
        return filters

    return select_quantizer


@pytest.fixture
def candidate_counts(monkeypatch):
    """The number of pairs in each call of the pair kernel."""
    counts, score = [], SimilarityJoin.score_candidates
    monkeypatch.setattr(
        SimilarityJoin,
        "score_candidates",
        lambda *pair: counts.append(len(pair[1])) or score(*pair),
    )
    return counts


@pytest.mark.parametrize(("quantizer", "measure"), CASES)
def test_equals_brute_force_on_hard_corpora(
    rng, backend, kernel_device, force_filter, quantizer, measure
):
    filters = force_filter(quantizer)
    shapes = list(DISTRIBUTIONS)
    if (
        backend == "triton" and kernel_device == "cpu"
    ):  # the interpreter is slow, so cases share them
        shapes = ["varied norms", shapes[CASES.index((quantizer, measure)) % len(shapes)]]
    for shape in shapes:
        rows = DISTRIBUTIONS[shape](generate_clustered_vectors(rng, 60)).astype("f4")
        assert_equal_to_brute_force(rows, None, measure, 80)
        assert_equal_to_brute_force(rows[:21], rows[21:], measure, 30)
    assert {each.join.backend.is_fused for each in filters} == {backend == "triton"}


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([case for case in CASES if case[0] != "l1"]),
    st.sampled_from(list(DISTRIBUTIONS)),
    st.sampled_from([1, 2, 63, 127, 129, 255]),
    st.integers(8, 200),
    st.sampled_from(["f4", "f8"]),
    st.floats(0, 1),
)
def test_equals_brute_force_at_any_dimension_and_threshold(
    backend, force_filter, case, shape, dimension, row_count, dtype, fraction
):
    force_filter(case[0])
    rows = generate_clustered_vectors(np.random.default_rng(dimension), row_count, dimension)
    rank = max(int(fraction**4 * row_count * (row_count - 1) / 8), 1)
    assert_equal_to_brute_force(DISTRIBUTIONS[shape](rows).astype(dtype), None, case[1], rank, 3)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.uint8])
def test_kernel_lists_exactly_the_pairs_with_nonnegative_margin(rng, kernel_device, dtype):
    from simcut.backends.cuda.join_kernels import join_block

    low, high = (0, 256) if dtype == torch.uint8 else (-127, 128)
    left, right = rng.integers(low, high, (131, 128)), rng.integers(low, high, (259, 128))
    scores = -abs(left[:, None] - right).sum(axis=2) if dtype == torch.uint8 else left @ right.T
    column_biases = rng.integers(-500, 500, len(right))
    row_biases = -np.sort(scores + column_biases)[:, -3]  # the third best has a margin of exactly 0
    row_biases[:2] = 2**29, -(2**28)
    rows, columns = (scores + column_biases + row_biases[:, None] >= 0).nonzero()

    def upload(array, dtype=join_backends.get_bias_dtype(dtype)):  # noqa: B008
        return torch.tensor(array, device=kernel_device).to(dtype)

    inputs = upload(left, dtype), upload(row_biases), upload(right, dtype), upload(column_biases)
    for capacity in len(rows), 100:
        buffer, count = upload([-1] * (len(rows) + 9), torch.int64), upload([0], torch.int64)
        join_block(*inputs, 1000, buffer[:capacity], count)
        assert int(count) == len(rows)
        assert (buffer[capacity:] == -1).all()
        if capacity == len(rows):
            assert sorted(buffer[:capacity].tolist()) == (rows << 32 | columns + 1000).tolist()


@pytest.mark.parametrize(
    ("quantizer", "measure"), [case for case in CASES if "mink" not in case[1]]
)
def test_bound_prunes_most_pairs(rng, force_filter, monkeypatch, quantizer, measure):
    monkeypatch.setattr(support, "supports_triton", lambda device: False)
    filters, rows = force_filter(quantizer), generate_clustered_vectors(rng, 600, 64).astype("f4")
    threshold = np.median(simcut.search(rows, rows, 3, measure=measure).scores[:, 2])
    match_count = len(simcut.mine(rows, rows, measure=measure, threshold=threshold))
    left, _ = filters[-1].generate_candidates(np.arange(600), slice(0, 600), threshold)
    assert match_count <= len(left) < 3 * match_count


@pytest.mark.parametrize("quantizer", ["int8", "float16"])
def test_top_k_scores_few_candidates_per_query(rng, force_filter, candidate_counts, quantizer):
    rows = generate_clustered_vectors(rng, 2600).astype("f4")
    rows[::7] = rows[3]  # ties, which the earlier row wins
    expected = simcut.search(rows[1:7], rows, 5, device="cpu")
    force_filter(quantizer)
    candidate_counts.clear()
    actual = simcut.search(rows[1:7], rows, 5)
    np.testing.assert_equal((actual.ids, actual.scores), (expected.ids, expected.scores))
    initial_count, scan_count = candidate_counts  # one pass over the corpus
    assert initial_count == 6 * 5
    assert scan_count < len(rows[::7]) + 6 * 20


@pytest.mark.parametrize("blank_count", [1, 4])
def test_initial_thresholds_ignore_the_row_itself_and_blank_rows(
    rng, force_filter, candidate_counts, blank_count
):
    vectors, text_status = (
        generate_clustered_vectors(rng, 1300).astype("f4"),
        np.zeros(1300, np.int64),
    )
    blank_rows = 200 + 130 * np.arange(blank_count)
    vectors[blank_rows], text_status[blank_rows] = vectors[0], BLANK

    def search_nearest(device):
        corpus = EmbeddedCorpus(vectors, text_status, UNKNOWN_IDENTITY)
        join = SimilarityJoin.from_corpora([corpus], RuleSpec(find_measure("cosine")), device)
        return [array[:20] for array in search_top_k(join, np.arange(20), 2)]

    expected = search_nearest("cpu")
    force_filter("int8")
    candidate_counts.clear()
    np.testing.assert_equal(search_nearest(None), expected)
    assert sum(candidate_counts) < 600  # a row with no threshold would list all 1,300 columns


def test_full_candidate_buffer_is_redone(rng, backend, force_filter, monkeypatch):
    overflows, initialize = [], CandidateOverflowError.__init__
    monkeypatch.setattr(
        CandidateOverflowError, "__init__", lambda *args: overflows.append(1) or initialize(*args)
    )
    monkeypatch.setattr(device_join, "_CANDIDATE_CAPACITY", 400)
    force_filter("int8")
    assert_equal_to_brute_force(
        generate_clustered_vectors(rng, 90).astype("f4"), None, "cosine", 900
    )
    assert len(overflows) > 3


def test_deduplication_shrinks_its_block_at_a_run_of_copies(rng, force_filter, monkeypatch):
    rows = rng.standard_normal((2500, 16), "f4")
    rows[900:1900] = rows[900]
    expected, counts = simcut.deduplicate(rows, threshold=0.99, device="cpu"), []
    drop_duplicates = duplicate_arrays.assign_duplicates
    monkeypatch.setattr(
        duplicate_arrays,
        "assign_duplicates",
        lambda *args: counts.append(len(args[0])) or drop_duplicates(*args),
    )
    monkeypatch.setattr(support, "supports_triton", lambda device: False)
    monkeypatch.setattr(device_join, "_CANDIDATE_CAPACITY", 20_000)
    monkeypatch.setattr(deduplication, "MAX_TASK_ROWS", 32)
    force_filter("int8")
    np.testing.assert_equal(
        simcut.deduplicate(rows, threshold=0.99).duplicate_of, expected.duplicate_of
    )
    assert max(counts) < 20_000


@pytest.mark.parametrize("free_bytes", [0, 20_000])
def test_corpus_larger_than_device_memory_is_streamed(
    rng, backend, force_filter, monkeypatch, free_bytes
):
    monkeypatch.setattr(devices, "get_free_bytes", lambda device: free_bytes)
    monkeypatch.setattr(device_join, "_STREAMED_BLOCK_BYTES", 10_000)
    filters = force_filter("int8")
    assert_equal_to_brute_force(
        generate_clustered_vectors(rng, 200).astype("f4"), None, "euclidean", 300
    )
    assert {each.join.resident_count for each in filters} == {free_bytes // 2 // 136}


def limit_block_size(monkeypatch, max_columns):
    select_backend = join_backends.select_join_backend

    def select_limited_backend(*problem):
        selected = select_backend(*problem)

        def join_block(*arguments):
            if len(arguments[2]) > max_columns:
                raise torch.OutOfMemoryError
            selected.join_block(*arguments)

        return selected._replace(join_block=join_block)

    monkeypatch.setattr(device_join, "select_join_backend", select_limited_backend)


def test_out_of_memory_halves_the_block(rng, backend, force_filter, monkeypatch):
    limit_block_size(monkeypatch, 40)
    monkeypatch.setattr(device_join, "_STREAMED_BLOCK_BYTES", 100_000)
    filters = force_filter("int8")
    assert_equal_to_brute_force(
        generate_clustered_vectors(rng, 150).astype("f4"), None, "cosine", 200
    )
    assert filters[0].join.resident_count < 150


def test_out_of_memory_at_the_smallest_block_is_an_input_error(rng, force_filter, monkeypatch):
    limit_block_size(monkeypatch, 0)
    force_filter("int8")
    with pytest.raises(simcut.InputError, match=r"too little free memory .* device='cpu'"):
        simcut.mine(generate_clustered_vectors(rng, 50), threshold=0.9)


@pytest.mark.parametrize("fault", [lambda *_: 1 / 0, lambda *_: None], ids=["raises", "differs"])
def test_failing_kernel_falls_back_to_torch(rng, force_filter, monkeypatch, fault):
    monkeypatch.setattr("simcut.backends.cuda.join_kernels.join_block", fault)
    filters = force_filter("int8")
    with pytest.warns(UserWarning, match="The Triton join kernel failed"):
        assert_equal_to_brute_force(
            generate_clustered_vectors(rng, 150).astype("f4"), None, "cosine", 200
        )
    assert not any(each.join.backend.is_fused for each in filters)


@pytest.mark.parametrize("quantizer", ["int8", "float16"])
def test_torch_fallback_is_exact_with_rounded_products(
    rng, force_filter, monkeypatch, kernel_device, quantizer
):
    monkeypatch.setattr(support, "supports_triton", lambda device: False)
    force_filter(quantizer)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(kernel_device):
            assert_equal_to_brute_force(
                generate_clustered_vectors(rng, 300, 64).astype("f4"), None, "cosine", 300
            )
    finally:
        torch.set_float32_matmul_precision("highest")
