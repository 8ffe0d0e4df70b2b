"""A join runs on a GPU only for the measures and sizes at which that is faster."""

import numpy as np
import pytest
import torch

import simcut
from brute_force import generate_clustered_vectors
from simcut.backends import devices
from simcut.backends.cuda import join as device_join
from simcut.backends.cuda import join_backends
from simcut.neighbors.filters import gpu, quantizers
from simcut.neighbors.filters.planning import FilterPlanner
from simcut.scoring.measures import find_measure
from simcut.scoring.tiles import TileScorer
from simcut.scoring.vectors import Vectors

FAST_GPU, SLOW_GPU = 1e-13, 1e-7  # seconds per pair


@pytest.fixture
def mock_gpu(monkeypatch, set_thread_count):
    """Returns a function that installs a mock GPU of a given speed, which is torch on the CPU."""
    set_thread_count(2)
    monkeypatch.setattr(gpu.shutil, "which", lambda name: name)
    monkeypatch.setattr(gpu, "_forgone_seconds", 0.0)
    monkeypatch.setattr(gpu, "_estimate_startup_seconds", lambda: 3.0)
    monkeypatch.setattr(devices, "find_device", lambda name: torch.device("cpu"))

    def install_gpu(seconds_per_pair):
        backend = join_backends.JoinBackend(
            join_backends.join_block_with_torch, False, seconds_per_pair
        )
        monkeypatch.setattr(device_join, "select_join_backend", lambda *_: backend)

    install_gpu(FAST_GPU)
    return install_gpu


def plan_quantizer(rows, measure="cosine", pair_count=1e12, device=None):
    """Return the type of quantizer that a GPU would get for a job like `rows`; None for the CPU."""
    vectors = Vectors(rows.astype("f4"), "rows")
    planner = FilterPlanner(TileScorer(vectors, vectors, find_measure(measure)))
    planner.pair_count = pair_count
    device_filter = gpu.plan_device_filter(planner, planner.estimate_threshold(1e-5), device)
    return device_filter and type(device_filter.quantizer)


@pytest.fixture
def rows(rng):
    return generate_clustered_vectors(rng, 3000, 64)


@pytest.mark.parametrize(
    ("measure", "expected"),
    [
        ("cosine", quantizers.Int8Quantizer),
        ("manhattan", quantizers.L1Quantizer),
        ("hamming", quantizers.SignQuantizer),
        ("canberra", None),
        ("minkowski:inf", None),
    ],
)
def test_large_job_uses_a_fast_gpu_only(mock_gpu, rows, measure, expected):
    mock_gpu(1e-11 if measure == "cosine" else FAST_GPU)
    assert plan_quantizer(rows, measure) is expected
    mock_gpu(SLOW_GPU)
    assert plan_quantizer(rows, measure) is plan_quantizer(rows, measure, device="cuda") is None


def test_outlier_rows_get_float16(mock_gpu, rows):
    rows[::20] *= 30
    assert plan_quantizer(rows, "euclidean") is quantizers.Float16Quantizer


def test_bound_that_prunes_nothing_stays_on_the_cpu(mock_gpu, rng):
    assert plan_quantizer(rng.standard_normal((3000, 64)), "minkowski:9") is None


def test_startup_time_applies_only_without_a_named_device(mock_gpu, rows):
    assert plan_quantizer(rows, pair_count=1e7) is None
    assert plan_quantizer(rows, pair_count=1e7, device="cuda") is not None
    assert plan_quantizer(rows, device="cpu") is None


def test_repeated_joins_amortize_the_startup_time(mock_gpu, rows):
    uses_gpu = [plan_quantizer(rows, "manhattan", pair_count=7e9) is not None for _ in range(4)]
    assert uses_gpu == [False, False, True, True]  # each takes the CPU 1.2 s
    assert plan_quantizer(rows, pair_count=1e7) is None


def test_unusable_gpu_is_an_error_only_when_named(mock_gpu, rows, monkeypatch):
    def raise_missing_device(name):
        raise simcut.InputError(f"no device {name}")

    monkeypatch.setattr(devices, "find_device", raise_missing_device)
    assert plan_quantizer(rows) is None
    with pytest.raises(simcut.InputError, match="no device cuda:7"):
        plan_quantizer(rows, device="cuda:7")


def test_recall_below_one_is_exact_where_the_gpu_is_faster(mock_gpu, rng, monkeypatch):
    rows = generate_clustered_vectors(rng, 6000, 32).astype("f4")
    monkeypatch.setattr("simcut.neighbors.ivf.planning._should_use_ivf", lambda *_: True)
    assert simcut.mine(rows, threshold=0.9, recall=0.9, device="cpu").recall_interval[0] < 1
    actual = simcut.mine(rows, threshold=0.9, recall=0.9, device="cuda")
    assert actual.recall_interval == (1, 1)
    np.testing.assert_equal(actual.right, simcut.mine(rows, threshold=0.9, device="cpu").right)


def test_machine_without_a_gpu_imports_no_gpu_library(run_python, tiny_model):
    script = f"""
import sys, numpy as np, simcut
def print_imported(*names):
    print([name for name in sys.modules if name.startswith(names)])
simcut.mine(np.random.default_rng(0).standard_normal((20_000, 64), "f4"), threshold=0.9)
print_imported("torch", "triton", "simcut.backends")
simcut.embed([f"my card {{index}}" for index in range(3000)], {tiny_model!r}, cache=False)
print_imported("model2vec", "simcut.backends.cuda.enc", "simcut.backends.cuda.join")
"""
    assert run_python(script, PATH="", CUDA_VISIBLE_DEVICES="").split() == ["[]", "[]"]
