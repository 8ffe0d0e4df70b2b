"""Each function on synthetic vectors, for each measure, size, dimension, dtype and layout."""

import functools

import numpy as np

import baselines
import simcut
from harness import Job, LowerBound, Runner, create_benchmark
from inputs import LARGE, SIZES, SMALL, InputSpec, list_input_specs
from simcut.scoring.measures import MEASURES

MEMORY_SCAN, MATMUL, ALL_PAIRS = "one pass over the input", "matmul only", "scoring all pairs"
FLAT = "FAISS flat"
QUICK_SPECS = [
    *map(InputSpec, ("cosine", "manhattan", "hamming")),
    InputSpec(size=SMALL),
    InputSpec(transform="float16"),
]


def assert_close(expected, actual):
    np.testing.assert_allclose(expected, actual, rtol=1e-3, atol=2e-3)


def assert_mostly_equal(expected, actual):
    assert np.mean(expected == actual) >= 0.999


def assert_same_pairs(expected, actual):
    """Allow for the pairs that rounding moves across the threshold."""
    assert len(actual)
    assert len(np.setxor1d(expected, actual)) <= 2 + 2e-3 * len(actual)


def create_memory_scan(*arrays):
    """Return a lower bound that reads each array once, in memory order."""
    row_major = [x.T if x.flags.f_contiguous else x for x in arrays]
    views = [x.view(f"i{x.itemsize}") for x in row_major]
    return LowerBound(
        lambda: [baselines.run_in_threads(lambda rows, x=x: x[rows].max(), len(x)) for x in views]
    )


def parametrize_inputs(describe_job):
    """Benchmark each input spec. `describe_job(spec)` returns the positional arguments of Job."""
    specs = list_input_specs(MEASURES)
    return create_benchmark(*(Job(*describe_job(spec), spec in QUICK_SPECS) for spec in specs))


@parametrize_inputs
def test_score_pairs(spec):
    pair_count, measure = (10, 20_000, 200_000)[spec.size], spec.measure
    baseline = "SimSIMD" if measure in baselines.SIMSIMD_MEASURES else "NumPy"

    def prepare_runners():
        a, b = spec.generate_vectors(pair_count), spec.generate_vectors(pair_count, 1)
        return {
            "simcut": Runner(
                lambda: simcut.score_pairs(a, b, measure), lambda scores: scores[measure]
            ),
            baseline: Runner(lambda: baselines.score_pairs(a, b, measure), np.asarray),
            MEMORY_SCAN: create_memory_scan(a, b),
        }

    title = f"`score_pairs`, {pair_count:,} {spec}"
    return title, prepare_runners, assert_close, dict.fromkeys([baseline, MEMORY_SCAN])


@parametrize_inputs
def test_score_matrix(spec):
    row_count, measure = (10, 1000, 3200)[spec.size], spec.measure
    baseline = baselines.get_library_name(measure)

    def prepare_runners():
        a, b = spec.generate_vectors(row_count), spec.generate_vectors(row_count, 1)
        subset_size = baselines.choose_subset_size(spec, row_count, row_count)
        x, y = baselines.preprocess_rows(a, "dot"), baselines.preprocess_rows(b, "dot")
        return {
            "simcut": Runner(
                lambda: simcut.score_matrix(a, b, measure), lambda scores: scores[:subset_size]
            ),
            baseline: Runner(
                lambda: baselines.score_matrix(a[:subset_size], b, measure),
                np.asarray,
                scale=row_count / subset_size,
            ),
            MATMUL: LowerBound(lambda: x @ y.T),
        }

    title = f"`score_matrix`, {row_count:,} by {row_count:,} {spec}"
    targets = dict.fromkeys([baseline, *[MATMUL] * (measure in baselines.MATMUL_MEASURES)])
    return title, prepare_runners, assert_close, targets


def estimate_threshold(vectors, measure):
    """Return a threshold at which about 20% of the rows have a match (all rows of a SMALL input)."""
    sign, sample_size = MEASURES[measure].sign, min(len(vectors) // 2, 400)
    scores = simcut.score_matrix(vectors[:sample_size], vectors[sample_size:], measure).ravel()
    start = -sample_size // 5 - 50
    top_scores = np.unique(np.partition(sign * scores, start)[start:]).astype(float)
    return sign * top_scores[len(top_scores) // 3 :][:2].mean()


def describe_join_job(function_name, spec):
    row_count, measure = (100, 10_000, 100_000)[spec.size], spec.measure
    baseline = f"{baselines.get_library_name(measure)} brute force"

    def prepare_runners():
        vectors = spec.generate_vectors(row_count)
        subset_size = baselines.choose_subset_size(spec, row_count, row_count / 2)
        threshold = estimate_threshold(vectors, measure)
        scale = row_count**2 / (row_count**2 - (row_count - subset_size) ** 2)
        rounds = 1 if measure == "canberra" and spec.size == LARGE else None
        run_simcut = functools.partial(
            getattr(simcut, function_name), vectors, measure=measure, threshold=threshold
        )
        mine_subset = functools.partial(
            baselines.mine_pairs, vectors, measure, threshold, subset_size
        )

        def encode_matches(matches):
            return (matches.left * row_count + matches.right)[matches.left < subset_size]

        if function_name == "deduplicate":  # a prefix of `keep` does not depend on later rows
            return {
                "simcut": Runner(
                    run_simcut, lambda result: result.keep[:subset_size], rounds=rounds
                ),
                baseline: Runner(
                    lambda: baselines.compute_keep_mask(*mine_subset(), row_count),
                    lambda keep_mask: keep_mask[:subset_size],
                    scale,
                ),
            }
        return {
            "simcut": Runner(run_simcut, encode_matches, rounds=rounds),
            baseline: Runner(mine_subset, lambda pairs: pairs[0] * row_count + pairs[1], scale),
        }

    assert_results = assert_same_pairs if function_name == "mine" else assert_mostly_equal
    title = f"`{function_name}`, {row_count:,} {spec}"
    return title, prepare_runners, assert_results, {baseline: None}


test_mine = parametrize_inputs(functools.partial(describe_join_job, "mine"))
test_deduplicate = parametrize_inputs(functools.partial(describe_join_job, "deduplicate"))


def describe_search_job(max_query_count, spec):
    row_count, measure = (100, 20_000, 200_000)[spec.size], spec.measure
    query_count = min(max_query_count, row_count // 10)
    brute_force = f"{baselines.get_library_name(measure)} + top-k"
    runner_names = [
        brute_force,
        *[FLAT] * baselines.has_faiss_search(measure),
        *[MEMORY_SCAN] * (query_count == 1),
    ]

    def prepare_runners():
        corpus = spec.generate_vectors(row_count)
        queries = spec.generate_vectors(500, 1)[:query_count]
        subset_size = baselines.choose_subset_size(spec, query_count, row_count)

        def score_hits(ids):  # compare scores, because the ids of tied rows may differ
            pairs = queries[:subset_size].repeat(10, axis=0), corpus[ids[:subset_size].ravel()]
            return simcut.score_pairs(*pairs, measure)[measure]

        def create_baseline_runner(search):
            scale = query_count / subset_size
            return Runner(lambda: search(queries[:subset_size], corpus, measure), score_hits, scale)

        return {
            "simcut": Runner(
                lambda: simcut.search(queries, corpus, measure=measure).ids, score_hits
            ),
            brute_force: create_baseline_runner(baselines.search_in_blocks),
            FLAT: create_baseline_runner(baselines.search_with_faiss),
            MEMORY_SCAN: create_memory_scan(corpus),
        }

    noun = "query" if query_count == 1 else "queries"
    title = f"`search`, {query_count} {noun} in {row_count:,} {spec}"
    return title, prepare_runners, assert_close, dict.fromkeys(runner_names)


test_search = parametrize_inputs(functools.partial(describe_search_job, 500))
test_single_query = parametrize_inputs(functools.partial(describe_search_job, 1))


def create_sampling_job(spec):
    row_count = (100, 3000, 30_000)[spec.size]

    def prepare_runners():
        vectors, subset_size = spec.generate_vectors(row_count), min(row_count, 2000)
        return {
            "simcut": Runner(lambda: simcut.sample_pairs(vectors, measure=spec.measure)),
            ALL_PAIRS: LowerBound(
                lambda: simcut.score_matrix(vectors[:subset_size], vectors, spec.measure),
                scale=row_count / subset_size / 2,
            ),
        }

    title = f"`sample_pairs`, {row_count:,} {spec}"
    return Job(title, prepare_runners, None, {ALL_PAIRS: None}, is_quick=spec == InputSpec())


SAMPLING_SPECS = [*map(InputSpec, MEASURES), InputSpec(size=SMALL), InputSpec(size=LARGE)]
test_sample_pairs = create_benchmark(*map(create_sampling_job, SAMPLING_SPECS))


def create_prediction_job(size):
    pair_count, spec = (1, 20_000, 200_000)[size], InputSpec()

    def prepare_runners():
        a, b = (spec.generate_vectors(max(pair_count, 10), seed)[:pair_count] for seed in (0, 1))
        rule = simcut.Rule(threshold=0.1)
        return {
            "simcut": Runner(lambda: rule.predict(a, b), np.asarray),
            "SimSIMD": Runner(lambda: baselines.score_pairs(a, b, "cosine") >= 0.1, np.asarray),
            MEMORY_SCAN: create_memory_scan(a, b),
        }

    title = f"`Rule.predict`, {pair_count:,} {spec}"
    return Job(title, prepare_runners, assert_mostly_equal, {"SimSIMD": None, MEMORY_SCAN: None})


test_predict = create_benchmark(*map(create_prediction_job, SIZES))
