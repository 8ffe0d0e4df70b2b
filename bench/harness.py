"""Time simcut and its baselines on the same input, and assert that their results agree."""

import contextlib
import functools
import re
import threading
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import psutil
import pytest

_TIME_BUDGET_SECONDS = 0.1  # total for all rounds when `Runner.rounds` is None


@dataclass(frozen=True)
class Runner:
    """One implementation of a job. Any runner not named "simcut" is a baseline by default."""

    role: ClassVar[str] = "baseline"

    run: Callable
    extract_result: Callable | None = None  # maps the return value of `run` to the compared value
    scale: float = 1  # multiplies the time when `run` covers a subset of the job
    rounds: int | None = None  # 1 also disables the warm-up call
    uses_subprocesses: bool = False  # if True, memory is measured in the child processes
    setup_seconds: float = 0  # measured beforehand and added to the time


class LowerBound(Runner):
    """Work that every implementation of the job must do, such as reading the input."""

    role = "lower_bound"


class Variant(Runner):
    """A timing that is reported but not ranked, such as simcut with other options."""

    role = "variant"


@dataclass(frozen=True, eq=False)
class Job:
    """A workload. `prepare()` returns a Runner for "simcut" and for each name in `targets`.

    `targets` maps each name to simcut's target speedup over that runner, or to None.
    `assert_results(expected, actual)` compares that runner's result with simcut's.
    """

    title: str
    prepare: Callable
    assert_results: Callable | None
    targets: dict
    is_quick: bool = False


@functools.lru_cache(maxsize=1)  # inputs are large, so only the current job's stay in memory
def _prepare_job(job):
    """Return the job's runners, and a dict in which its tests store their results."""
    return job.prepare(), {}


@contextlib.contextmanager
def _sample_memory(uses_subprocesses):
    """Yield a list of samples of the increase in resident bytes, excluding mapped files."""

    def get_private_bytes():
        byte_count, parent = 0, psutil.Process()
        for process in parent.children(recursive=True) if uses_subprocesses else [parent]:
            with contextlib.suppress(psutil.Error):
                memory = process.memory_info()
                byte_count += memory.rss - getattr(memory, "shared", 0)
        return byte_count

    def poll_memory():
        while not stop_event.wait(0.05 if uses_subprocesses else 0.01):
            samples.append(get_private_bytes() - initial_bytes)

    if hasattr(psutil, "heap_trim"):
        psutil.heap_trim()  # reuse of freed heap pages would not increase the RSS
    initial_bytes, samples, stop_event = get_private_bytes(), [0], threading.Event()
    (thread := threading.Thread(target=poll_memory)).start()
    try:
        yield samples
    finally:
        stop_event.set()
        thread.join()
        samples.append(get_private_bytes() - initial_bytes)


def _time_runner(benchmark, runner, uses_jit):
    """Return the output of `runner.run` and its peak memory in bytes."""
    rounds, iterations = runner.rounds, 1
    seconds = timeit.timeit(runner.run, number=1) if rounds != 1 else 0
    if rounds is None:
        if uses_jit or seconds < _TIME_BUDGET_SECONDS:
            seconds = timeit.timeit(runner.run, number=1)
        iterations = int(1e-4 / seconds) + 1
        min_rounds = 3 if seconds < 2 * _TIME_BUDGET_SECONDS else 1
        rounds = min(max(int(_TIME_BUDGET_SECONDS / seconds / iterations), min_rounds), 100)
    with _sample_memory(runner.uses_subprocesses) as samples:
        output = benchmark.pedantic(runner.run, rounds=rounds, iterations=iterations)
    return output, max(samples)


def _wait_until_idle():
    """Wait up to 0.3 s for the previous runner's BLAS and OpenMP threads to stop spinning."""
    for _ in range(30):
        cpu_seconds = time.process_time()
        time.sleep(0.01)
        if time.process_time() - cpu_seconds < 0.002:
            break


def _format_test_id(*names):
    """Join `names` using only characters that `pytest -k` accepts."""
    return re.sub(r"[^\w.]+", "_", " ".join(names).replace(",", "")).strip("_")


def create_benchmark(*jobs):
    """Return a pytest function with one test case for each runner of each job."""
    cases = [
        pytest.param(
            job, name, id=_format_test_id(job.title, name), marks=[pytest.mark.quick] * job.is_quick
        )
        for job in jobs
        for name in ("simcut", *job.targets)
    ]

    @pytest.mark.parametrize(("job", "name"), cases)
    def test_runner(benchmark, job, name):
        runners, results = _prepare_job(job)
        runner = runners[name]
        _wait_until_idle()
        benchmark.group = job.title
        output, memory_bytes = _time_runner(benchmark, runner, uses_jit=name == "simcut")
        if runner.extract_result:
            results[name] = runner.extract_result(output)
            if name != "simcut":
                job.assert_results(results[name], results["simcut"])
        benchmark.extra_info.update(  # the fields of results.Measurement
            name=name,
            role="simcut" if name == "simcut" else runner.role,
            seconds=runner.setup_seconds + benchmark.stats.stats.min * runner.scale,
            memory_bytes=memory_bytes,
            target_speedup=job.targets.get(name),
            is_verified=bool(runner.extract_result),
        )

    return test_runner


def define_job(title, assert_results, targets, is_quick=False):
    """Return a decorator that turns a `prepare` function into the benchmark of one job."""
    return lambda prepare: create_benchmark(Job(title, prepare, assert_results, targets, is_quick))
