"""Threshold sweeps, resampling, system comparisons and the HTML report."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import polars
import rapidstats
from scipy import stats
from sklearn import metrics

import simcut
from distributions import ScoreDistribution
from harness import Job, LowerBound, Runner, Variant, create_benchmark, define_job

RESAMPLE_COUNT, MRPC_PAIR_COUNT = 10_000, 5801
PAIR_COUNTS = 100, MRPC_PAIR_COUNT, 10 * MRPC_PAIR_COUNT
NUMPY, SCIPY, RAPIDSTATS = "NumPy (presorted)", "SciPy (vectorized)", "rapidstats"
SORT, SAMPLING = "`np.sort` only", "multinomial sampling only"
SINGLE_TEST, LINEAR_SCALING = "one SciPy permutation test", "100 × the time for 10,000 pairs"


def generate_scores(pair_count=MRPC_PAIR_COUNT, system_count=1):
    """Return labels and one score array per system, with MRPC's prevalence and class overlap."""
    distribution = ScoreDistribution(((1, 1.1, 1),), prevalence=0.67)
    labels, scores, _ = distribution.draw_sample(np.random.default_rng(0), pair_count, system_count)
    return labels, *scores


def require_tolerance(atol):
    return lambda expected, actual: np.testing.assert_allclose(expected, actual, atol=atol)


def get_interval(estimate):
    return estimate.low, estimate.high


def get_pvalue(result):
    return result.pvalue


def create_sweep_benchmark(dtype):
    @define_job(
        f"`sweep_thresholds`, 10,000,000 {dtype} scores, four metrics",
        require_tolerance(1e-6),
        {RAPIDSTATS: 10, SORT: None},
    )
    def prepare_runners():
        labels, scores = generate_scores(10_000_000)
        scores = scores.astype(dtype)

        def sweep_with_simcut():
            sweep = simcut.sweep_thresholds(labels, scores)
            names = "accuracy", "balanced_accuracy", "f1", "mcc"
            return [sweep.best(name).value for name in names]

        def sweep_with_rapidstats():
            names = ["acc", "balanced_accuracy", "fbeta", "mcc"]
            table = rapidstats.metrics.confusion_matrix_at_thresholds(labels, scores, metrics=names)
            return table.group_by("metric").agg(polars.col("value").max()).sort("metric")["value"]

        return {
            "simcut": Runner(sweep_with_simcut, list),
            RAPIDSTATS: Runner(sweep_with_rapidstats, list, rounds=2),
            SORT: LowerBound(lambda: np.sort(scores)),
        }

    return prepare_runners


test_sweep_float32, test_sweep_float64 = map(create_sweep_benchmark, ("float32", "float64"))


def create_rapidstats_runner(compute_interval):
    """Time 1,000 resamples and scale, because rapidstats can crash at 3,000 or more."""
    resampler = rapidstats.Bootstrap(RESAMPLE_COUNT // 10, seed=0)
    return Runner(lambda: compute_interval(resampler), lambda interval: interval[::2], scale=10)


@define_job(
    "`bootstrap` of MCC, 5,801 pairs, 10,000 resamples",
    require_tolerance(0.004),
    {RAPIDSTATS: 50, SAMPLING: None},
    is_quick=True,
)
def test_bootstrap_mcc():
    labels, scores = generate_scores()
    rng = np.random.default_rng(0)
    return {
        "simcut": Runner(
            lambda: simcut.bootstrap(labels, scores, "mcc", 0.5, n_resamples=RESAMPLE_COUNT),
            get_interval,
        ),
        RAPIDSTATS: create_rapidstats_runner(
            lambda resampler: resampler.confusion_matrix(labels, scores >= 0.5).mcc
        ),
        SAMPLING: LowerBound(
            lambda: rng.multinomial(len(labels), [0.5, 0.1, 0.2, 0.2], RESAMPLE_COUNT)
        ),
    }


@define_job(
    "`bootstrap` of ROC AUC, 5,801 pairs, 10,000 resamples",
    require_tolerance(0.003),
    {RAPIDSTATS: 50},
)
def test_bootstrap_roc_auc():
    labels, scores = generate_scores()
    return {
        "simcut": Runner(
            lambda: simcut.bootstrap(labels, scores, "roc_auc", n_resamples=RESAMPLE_COUNT),
            get_interval,
        ),
        RAPIDSTATS: create_rapidstats_runner(lambda resampler: resampler.roc_auc(labels, scores)),
    }


def bootstrap_threshold_with_numpy(labels, scores, resample_count=RESAMPLE_COUNT):
    """Return the 95% interval of the F1-optimal threshold, using weights on presorted scores."""
    rng, order, thresholds = np.random.default_rng(0), np.argsort(-scores), []
    sorted_labels, sorted_scores, pair_count = labels[order], scores[order], len(labels)
    for _ in range(resample_count):
        weights = np.bincount(rng.integers(pair_count, size=pair_count), minlength=pair_count)
        tp = np.cumsum(weights * sorted_labels)
        thresholds.append(sorted_scores[np.argmax(tp / (np.cumsum(weights) + tp[-1]))])
    return np.quantile(thresholds, [0.025, 0.975])


@define_job(
    "`bootstrap` of F1 with threshold refitting, 5,801 pairs", require_tolerance(0.03), {NUMPY: 8}
)
def test_bootstrap_with_refitting():
    labels, scores = generate_scores()
    return {
        "simcut": Runner(
            lambda: simcut.bootstrap(labels, scores, "f1", n_resamples=RESAMPLE_COUNT),
            lambda estimate: (estimate.threshold_low, estimate.threshold_high),
        ),
        NUMPY: Runner(lambda: bootstrap_threshold_with_numpy(labels, scores), list, rounds=2),
    }


def run_scipy_permutation_test(labels, a, b, resample_count=RESAMPLE_COUNT):
    def subtract_means(first, second, axis):
        return first.mean(axis) - second.mean(axis)

    is_correct = [(scores >= 0.5) == labels for scores in (a, b)]
    options = {"vectorized": True, "n_resamples": resample_count, "batch": 500, "rng": 0}
    return stats.permutation_test(is_correct, subtract_means, permutation_type="samples", **options)


@define_job(
    "`permutation_test`, 5,801 pairs, 10,000 resamples", require_tolerance(0.03), {SCIPY: 500}
)
def test_permutation():
    sample = generate_scores(system_count=2)
    return {
        "simcut": Runner(
            lambda: simcut.permutation_test(*sample, "accuracy", 0.5, n_resamples=RESAMPLE_COUNT),
            get_pvalue,
        ),
        SCIPY: Runner(lambda: run_scipy_permutation_test(*sample), get_pvalue, rounds=1),
    }


@define_job("`compare_scores`, 30 systems, 5,801 pairs", None, {SINGLE_TEST: 1})
def test_compare_many_systems():
    labels, *scores = generate_scores(system_count=30)
    systems = dict(enumerate(scores))
    return {
        "simcut": Runner(
            lambda: simcut.compare_scores(labels, systems, n_resamples=RESAMPLE_COUNT), rounds=2
        ),
        SINGLE_TEST: Variant(lambda: run_scipy_permutation_test(labels, *scores[:2]), rounds=1),
    }


@define_job(
    "`bootstrap` of F1 with threshold refitting, 1,000,000 pairs", None, {LINEAR_SCALING: 1 / 1.3}
)
def test_bootstrap_scaling():
    def create_runner(runner_class, pair_count, **options):
        sample = generate_scores(pair_count)
        return runner_class(
            lambda: simcut.bootstrap(*sample, "f1", n_resamples=RESAMPLE_COUNT), **options
        )

    return {
        "simcut": create_runner(Runner, 1_000_000, rounds=1),
        LINEAR_SCALING: create_runner(Variant, 10_000, scale=100),
    }


def parametrize_sizes(title, baseline, assert_results):
    """Benchmark each of PAIR_COUNTS. The decorated function returns simcut's and the baseline's runner.

    Its arguments are the labels, two score arrays, and a reduced resample count for the baseline.
    """

    def decorate(create_runners):
        def create_job(pair_count):
            def prepare_runners():
                resample_count = min(RESAMPLE_COUNT, max(RESAMPLE_COUNT * 500 // pair_count, 200))
                runners = create_runners(*generate_scores(pair_count, 2), resample_count)
                return dict(zip(("simcut", baseline), runners, strict=True))

            job_title, is_quick = f"{title}, {pair_count:,} pairs", pair_count == MRPC_PAIR_COUNT
            return Job(job_title, prepare_runners, assert_results, {baseline: None}, is_quick)

        return create_benchmark(*map(create_job, PAIR_COUNTS))

    return decorate


@parametrize_sizes("`sweep_thresholds`", "scikit-learn", require_tolerance(1e-9))
def test_sweep(labels, scores, *_):
    return (
        Runner(
            lambda: simcut.sweep_thresholds(labels, scores),
            lambda sweep: sweep.tp / sweep.positives,
        ),
        Runner(
            lambda: metrics.roc_curve(labels, scores, drop_intermediate=False),
            lambda curve: curve[1][1:],
        ),
    )


@parametrize_sizes("`choose_threshold`", NUMPY, require_tolerance(0.25))
def test_choose_threshold(labels, scores, other_scores, resample_count):
    return (
        Runner(
            lambda: simcut.choose_threshold(labels, scores, "f1"),
            lambda result: result.threshold_high,
        ),
        Runner(
            lambda: bootstrap_threshold_with_numpy(labels, scores, resample_count),
            max,
            scale=RESAMPLE_COUNT / resample_count,
        ),
    )


def create_correlation_benchmark(metric, statistic):
    @parametrize_sizes(f"`bootstrap` of {metric}", SCIPY, require_tolerance(0.02))
    def create_runners(_, scores, graded_labels, resample_count):
        options = {"paired": True, "n_resamples": resample_count, "batch": 50, "rng": 0}
        return (
            Runner(
                lambda: simcut.bootstrap(graded_labels, scores, metric),
                lambda estimate: estimate.replicates.mean(),
            ),
            Runner(
                lambda: stats.bootstrap(
                    (graded_labels, scores), statistic, method="percentile", **options
                ),
                lambda result: result.bootstrap_distribution.mean(),
                scale=RESAMPLE_COUNT / resample_count,
                rounds=1,
            ),
        )

    return create_runners


def compute_pearson(x, y, axis):
    return stats.pearsonr(x, y, axis=axis).statistic


def compute_spearman(x, y, axis):
    return compute_pearson(stats.rankdata(x, axis=axis), stats.rankdata(y, axis=axis), axis)


test_bootstrap_pearson = create_correlation_benchmark("pearson_r", compute_pearson)
test_bootstrap_spearman = create_correlation_benchmark("spearman_r", compute_spearman)


@parametrize_sizes("`permutation_test`", SCIPY, require_tolerance(0.15))
def test_permutation_sizes(labels, a, b, resample_count):
    return (
        Runner(lambda: simcut.permutation_test(labels, a, b, "accuracy", 0.5), get_pvalue),
        Runner(
            lambda: run_scipy_permutation_test(labels, a, b, resample_count),
            get_pvalue,
            scale=RESAMPLE_COUNT / resample_count,
        ),
    )


def create_comparison_job(function_name, pair_count):
    def prepare_runners():
        labels, *scores = generate_scores(pair_count, 10)
        compare_systems = functools.partial(simcut.compare_scores, labels, dict(enumerate(scores)))
        if function_name == "compare_scores":
            return {"simcut": Runner(compare_systems, rounds=2)}
        comparison, directory = compare_systems(), tempfile.TemporaryDirectory()
        return {
            "simcut": Runner(
                lambda: comparison.write_report(Path(directory.name, "report.html")), rounds=2
            )
        }

    return Job(f"`{function_name}`, 10 systems, {pair_count:,} pairs", prepare_runners, None, {})


test_comparison = create_benchmark(
    *(
        create_comparison_job(function_name, pair_count)
        for function_name in ("compare_scores", "write_report")
        for pair_count in PAIR_COUNTS
    )
)
