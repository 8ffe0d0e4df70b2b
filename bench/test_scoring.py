"""Scoring jobs that have explicit speedup targets."""

import numpy as np
import simsimd
from scipy.spatial.distance import cdist

import simcut
from baselines import MEASURES_MISSING_FROM_SCIPY, SCIPY_PAIR_FUNCTIONS, run_in_threads
from harness import Job, LowerBound, Runner, create_benchmark, define_job
from inputs import generate_embeddings
from simcut.scoring.measures import MEASURES

MEMORY_SCAN, SIMSIMD = "one pass over the input", "SimSIMD (three measures)"


def assert_close(expected, actual):
    np.testing.assert_allclose(expected, actual, rtol=1e-4, atol=1e-3)


@define_job(
    "`score_pairs`, 200,000 × 768, ten measures",
    assert_close,
    {MEMORY_SCAN: 1 / 1.25, SIMSIMD: 2.5},
    is_quick=True,
)
def test_all_measures():
    a, b = np.random.default_rng(0).standard_normal((2, 200_000, 768), np.float32)
    kernels = simsimd.cosine, simsimd.dot, simsimd.euclidean

    def score_block(rows):
        return [kernel(a[rows], b[rows]) for kernel in kernels]

    return {
        "simcut": Runner(
            lambda: simcut.score_pairs(a, b),
            lambda scores: [1 - scores["cosine"], scores["dot"], scores["euclidean"]],
        ),
        MEMORY_SCAN: LowerBound(
            lambda: run_in_threads(lambda rows: (a[rows].max(), b[rows].max()), len(a))
        ),
        SIMSIMD: Runner(lambda: run_in_threads(score_block, len(a)), np.hstack),
    }


@define_job("`score_matrix`, 2,000 by 2,000 × 768, canberra", assert_close, {"SciPy": 5})
def test_canberra_matrix():
    a, b = generate_embeddings(2000, 768), generate_embeddings(2000, 768, 1)
    return {
        "simcut": Runner(lambda: simcut.score_matrix(a, b, "canberra"), np.asarray),
        "SciPy": Runner(
            lambda: run_in_threads(lambda rows: cdist(a[rows], b, "canberra"), len(a)), np.vstack
        ),
    }


def create_single_pair_job(measure):
    """`measure=None` scores all measures."""
    names = [measure] if measure else list(MEASURES)
    verified_names = [name for name in names if name not in MEASURES_MISSING_FROM_SCIPY]

    def select_verified_scores(scores):
        return np.atleast_1d(scores)[np.isin(names, verified_names)]

    def prepare_runners():
        a, b = generate_embeddings(10, 384)[:2]
        functions = [SCIPY_PAIR_FUNCTIONS[name] for name in names]
        return {
            "simcut": Runner(
                lambda: simcut.score_pairs(a, b, measure),
                lambda scores: [scores[name][0] for name in verified_names],
            ),
            "SciPy": Runner(
                (lambda: functions[0](a, b)) if measure else (lambda: [f(a, b) for f in functions]),
                select_verified_scores if verified_names else None,
            ),
        }

    title = f"`score_pairs`, one pair, {measure or 'ten measures'}"
    return Job(title, prepare_runners, assert_close, {"SciPy": 1}, measure in (None, "cosine"))


test_single_pair = create_benchmark(*map(create_single_pair_job, [None, *MEASURES]))
