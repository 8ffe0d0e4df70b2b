"""Compilation, caching and parallel execution of kernels."""

import json
import multiprocessing
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl

import simcut
import simcut_kernels
from simcut_kernels.threads import limit_blas_threads, run_blocks, split_range_evenly

KERNEL_SCRIPT = """
import json, numpy as np, simcut
rng = np.random.default_rng(0)
a, b = rng.standard_normal((2, 23, 70)).astype("f4")
labels = rng.random(300) < 0.5
scores = rng.standard_normal(300) + labels
results = [
    *simcut.score_pairs(a.astype("f2"), b.astype("f2")).values(),
    *(simcut.score_matrix(a, b, measure) for measure in ("cosine", "manhattan")),
    simcut.bootstrap(labels, scores, "roc_auc", n_resamples=99).replicates,
]
print(json.dumps(np.concatenate([x.ravel() for x in results]).tolist()))
"""
CPU_TARGETS = {"SSE2": ("x86-64", ""), "AVX2": ("haswell", "+avx,+avx2,+fma,+f16c")}


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="x86 targets")
@pytest.mark.parametrize("cpu", CPU_TARGETS)
def test_results_are_equal_on_older_cpu_targets(run_python, cpu):
    name, features = CPU_TARGETS[cpu]
    output = run_python(KERNEL_SCRIPT, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)
    np.testing.assert_allclose(
        json.loads(output), json.loads(run_python(KERNEL_SCRIPT)), rtol=1e-5, atol=1e-5
    )


def test_source_change_in_a_callee_invalidates_the_cache(run_python, tmp_path):
    copy = tmp_path / "simcut_kernels"
    shutil.copytree(
        Path(simcut_kernels.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__")
    )
    script = """
import simcut
from simcut_kernels.pairs import get_pair_kernel
score = simcut.score_pairs([1.0], [3.0], "euclidean")["euclidean"][0]
print(score, len(get_pair_kernel((5,)).stats.cache_hits))
"""
    assert [run_python(script), run_python(script)] == ["2.0 0", "2.0 1"]
    formulas = copy / "measures.py"
    source = formulas.read_text()
    formulas.write_text(source.replace("return math.sqrt(pair_sum)", "return pair_sum"))
    assert run_python(script) == "4.0 0"
    (copy / "subpackage").mkdir()
    (copy / "subpackage/formulas.py").write_text("VERSION = 2")
    assert run_python(script) == "4.0 0"  # recompiled, since a kernel may call into any file


def test_lowest_block_error_is_raised_and_cancels_pending_blocks(set_thread_count):
    set_thread_count(4)
    started_blocks = []

    def task(block):
        started_blocks.append(block)
        if block >= 5:
            raise KeyError(block)

    with pytest.raises(KeyError, match=r"^5$"):
        run_blocks(task, range(10_000))
    assert len(started_blocks) < 100


def test_nested_calls_do_not_deadlock(set_thread_count):
    set_thread_count(2)
    assert run_blocks(lambda n: sum(run_blocks(abs, range(n))), range(6)) == [0, 0, 1, 3, 6, 10]


@pytest.mark.parametrize("length", [0, 1, 10, 11, 41, 1000])
def test_split_range_evenly_partitions_the_range(length):
    slices = split_range_evenly(length, 10)
    assert [k for block in slices for k in range(length)[block]] == list(range(length))
    assert all(block.stop - block.start <= 10 for block in slices)


def test_concurrent_callers_get_equal_results_and_restore_blas_limits(rng):
    a = rng.standard_normal((1600, 16)).astype("f4")
    expected, before = simcut.score_matrix(a, a), threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: simcut.score_matrix(a, a), range(8)):
            np.testing.assert_array_equal(result, expected)
    assert threadpoolctl.threadpool_info() == before


def test_blas_limit_applies_on_every_thread():
    def get_blas_thread_counts():
        with limit_blas_threads():
            return [library["num_threads"] for library in blas.info()]

    # The limit is process-wide, so the threads enter the context one after another.
    blas = threadpoolctl.ThreadpoolController().select(internal_api="openblas")
    with ThreadPoolExecutor(1) as pool:
        assert (
            get_blas_thread_counts()
            == pool.submit(get_blas_thread_counts).result()
            == get_blas_thread_counts()
        )


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child_can_use_the_thread_pool(rng):
    a = rng.standard_normal((50_000, 4)).astype("f4")
    expected = simcut.score_pairs(a, a[::-1].copy(), "dot")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        result = pool.apply_async(simcut.score_pairs, (a, a[::-1].copy(), "dot")).get(60)
    np.testing.assert_equal(result, expected)


def test_first_run_logs_compilation_and_cached_run_skips_compiler_imports(run_python, tmp_path):
    np.save(tmp_path / "v.npy", np.eye(4, dtype="f4"))
    script = """
import contextlib, io, sys
from simcut.cli import main
sys.argv[1:] = "mine v.npy --threshold 0.5 -o m.csv".split()
with contextlib.suppress(SystemExit), contextlib.redirect_stderr(stderr := io.StringIO()):
    main()
print(stderr.getvalue().count("Compiling"), "numba.np.arraymath" in sys.modules, "pandas" in sys.modules)
"""
    runs = [run_python(script, NUMBA_CACHE_DIR=str(tmp_path / "compiled")) for _ in range(2)]
    assert runs == ["1 True False", "0 False False"]
