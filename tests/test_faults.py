"""Fault injection in subprocesses: signals, full disks, read-only installs and resource limits."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import simcut
import simcut_kernels

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="signals and resource limits")
MINE_ARGUMENTS = "mine", "v.npy", "--threshold", "0", "-o", "out.csv"
SCORE_SCRIPT = """
import numpy as np, simcut
for dtype in "{}".split():
    a = np.array([[3, 4]], dtype)
    print(simcut.score_pairs(a, 0 * a, "euclidean")["euclidean"][0], end=" ")
"""


@pytest.fixture
def start_command(tmp_path, rng):
    """Returns a function that starts a CLI command in a directory with v.npy, after `setup_code`."""
    np.save(tmp_path / "v.npy", rng.standard_normal((1500, 8), "f4"))

    def start_command(*arguments, setup_code=""):
        script = f"{setup_code}\nfrom simcut.cli import main\nmain()"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-c", script, *arguments], cwd=tmp_path, **pipes)

    return start_command


# Python handles signals between bytecodes, so the second expression would defer one for minutes.
BLOCKING_EXPRESSIONS = [
    "sum(1 for _ in iter(int, 1))",
    "hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)",
]


def make_blocking_fsync_script(expression):
    return f"""
import hashlib, os, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
os.fsync = lambda file: print("writing", flush=True) or {expression}
"""


@pytest.mark.parametrize("expression", BLOCKING_EXPRESSIONS)
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_signal_preserves_existing_output_and_rerun_succeeds(
    signal_number, expression, start_command, tmp_path
):
    (tmp_path / "out.csv").write_text("old")
    process = start_command(*MINE_ARGUMENTS, setup_code=make_blocking_fsync_script(expression))
    assert process.stdout.readline() == "writing\n"
    time.sleep(0.05)
    process.send_signal(signal_number)
    assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == (130 if signal_number == signal.SIGINT else -9)
    assert (tmp_path / "out.csv").read_text() == "old"
    assert start_command(*MINE_ARGUMENTS).wait() == 0
    assert {path.name for path in tmp_path.iterdir()} == {"v.npy", "out.csv"}
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 1 + len(
        simcut.mine(tmp_path / "v.npy", threshold=0)
    )


@pytest.mark.parametrize(
    "command",
    [
        MINE_ARGUMENTS,
        (*MINE_ARGUMENTS[:-1], "out.parquet"),
        ("dedup", "v.npy", "--threshold", "0.999", "-o", "out.npy"),
        ("index", "build", "v.npy", "-o", "out"),
    ],
)
def test_full_disk_leaves_no_partial_file(command, start_command, tmp_path):
    process = start_command(
        *command,
        setup_code="import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))",
    )
    last_line = process.communicate()[1].splitlines()[-1]
    assert (process.returncode, last_line[:7]) == (1, "Error: ")
    assert "File too large" in last_line
    assert {path.name for path in tmp_path.rglob("*")} <= {
        "v.npy",
        "out",
        ".lock",
        "out.dropped.csv",
    }
    assert start_command(*command).wait() == 0


def test_concurrent_compilation_succeeds_and_corrupt_cache_is_ignored(run_python, tmp_path, rng):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", SCORE_SCRIPT.format(dtypes)],
            env=environment,
            stdout=subprocess.PIPE,
        )
        for dtypes in ("f4 f8", "f8 f4")
    ]
    assert [process.communicate()[0] for process in processes] == [b"5.0 5.0 "] * 2

    def has_correct_scores():
        return run_python(SCORE_SCRIPT.format("f4 f8"), NUMBA_CACHE_DIR=str(tmp_path)) == "5.0 5.0"

    assert has_correct_scores()
    first, second, *_ = sorted(tmp_path.rglob("*.nbc"))
    content = bytearray(first.read_bytes())
    first.write_bytes(second.read_bytes())  # simulates a race that maps two signatures to one file
    content[2000:4000] = rng.bytes(2000)
    second.write_bytes(content)
    assert has_correct_scores()
    os.truncate(next(tmp_path.rglob("*.nbi")), 40)
    assert has_correct_scores()


def test_runs_without_writable_cache_directories(run_python, tmp_path, tiny_model):
    package_copy = shutil.copytree(
        Path(simcut_kernels.__file__).parent,
        tmp_path / "simcut_kernels",
        ignore=lambda *_: ["__pycache__"],
    )
    # A file at a directory's path blocks writes even for root.
    (package_copy / "__pycache__").touch()
    unwritable_paths = dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"], str(tmp_path / "simcut_kernels/__pycache__")
    )
    script = f"import simcut; print(len(simcut.mine(['my', 'My'], model={tiny_model!r}, threshold=0.99)))"
    assert run_python(script, SIMCUT_CACHE_DIR="", **unwritable_paths) == "1"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_threads_and_child_processes_return_equal_results(method, run_python, tmp_path):
    (tmp_path / "job.py").write_text("""
import numpy as np, simcut
def run_job(_=None):
    x = np.random.default_rng(0).standard_normal((3000, 16), "f4")
    checksums = simcut.mine(x, threshold=0.8).scores.sum(), simcut.search(x[:300], x).ids.sum()
    return (*checksums, simcut.bootstrap(x[:, 0] > 0, x[:, 0] + x[:, 1], n_resamples=999).low)
""")
    script = f"""
import multiprocessing, job
from concurrent.futures import ThreadPoolExecutor
thread_results = ThreadPoolExecutor(4).map(job.run_job, range(24))
results = [next(thread_results)]
with multiprocessing.get_context({method!r}).Pool(2) as pool:  # while the threads are running
    results += pool.map_async(job.run_job, range(2)).get(100)
print(len({{*results, *thread_results}}))
"""
    assert run_python(script) == "1"


def test_oversized_jobs_raise_input_error_within_resource_limits(run_python, tmp_path):
    script = """
import gzip, resource, psutil, numpy as np, simcut, simcut.api.index
x = np.random.default_rng(0).standard_normal((200_000, 4), "f4")
labels, systems = x[:99, 0] > 0, {str(k): x[k : k + 99, 0] + x[:99, 0] for k in range(300)}
simcut.search(x[:900], x[:9000], None, threshold=0.9)
open("bomb.txt.gz", "wb").write(gzip.compress(b"a text\\n" * (1 << 22), 1) * 400)
open("sparse.txt", "wb").truncate(1 << 35)
index = simcut.Index.build(x, recall=1)
usage = resource.getrusage(resource.RUSAGE_SELF)
resource.setrlimit(resource.RLIMIT_CPU, (int(usage.ru_utime + usage.ru_stime) + 60,) * 2)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (1 << 30),) * 2)
for job in (
    lambda: simcut.embed(["a" * 10_000_001], "unused-model"),
    lambda: simcut.score_pairs(x.T, x.T),
    lambda: simcut.bootstrap(labels, x[:99, 0], n_resamples=10**9),
    lambda: simcut.compare_scores(labels, systems, n_resamples=10**6),
    lambda: simcut.score_matrix(x, x),
    lambda: simcut.mine(x, threshold=0),
    lambda: simcut.search(x, x, 10**5),
    lambda: simcut.search(x, x, None, threshold=0),
    lambda: index.search(x, None, threshold=0),
    lambda: simcut.read_corpus("bomb.txt.gz"),
    lambda: simcut.read_corpus("sparse.txt"),
):
    try:
        job()
    except simcut.InputError as error:
        print(error)
"""
    error_messages = run_python(script).splitlines()
    assert ["the limit is" in line for line in error_messages] == [True] * 3 + [False] * 8
    assert all("of memory" in line for line in error_messages[3:])


def test_truncated_or_modified_model_raises_error_with_its_name(tiny_model, tmp_path, examples):
    os.truncate(shutil.copytree(tiny_model, tmp_path / "truncated") / "model.safetensors", 900)
    with pytest.raises(simcut.InputError, match=r"Cannot load the model .*truncated"):
        simcut.embed("my card", tmp_path / "truncated")
    simcut.train(examples / "pairs.tsv", tmp_path / "edited", epochs=1, width=8)
    with next((tmp_path / "edited").rglob("*.safetensors")).open("r+b") as weights:
        weights.seek(-4, 2)
        weights.write(b"\0\0\0\0")
    with pytest.raises(simcut.InputError, match="edited': its files have changed"):
        simcut.embed("my card", tmp_path / "edited")


def test_interrupt_during_imports_prints_no_traceback():
    script = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt_import(event, arguments):
    if event == "import" and arguments[0] == "typer":
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt_import)
from simcut.__main__ import run
run()
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (130, "")
