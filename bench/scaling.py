"""Time the index commands on synthetic vectors: python bench/scaling.py ROW_COUNT"""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil


def write_vectors(path, row_count, seed=0):
    """Write noisy mixtures of two of 20,000 centroids, which are drawn around 500 parent centroids."""
    rng = np.random.default_rng(0)
    parents = rng.standard_normal((500, 384), "f4")
    spectrum = (1 + np.arange(384, dtype="f4") / 32) ** -0.5
    centroids = parents[rng.integers(500, size=20_000)] + rng.standard_normal((20_000, 384), "f4")
    rng = np.random.default_rng([1, seed])
    vectors = np.lib.format.open_memmap(path, "w+", "f4", (row_count, 384))
    for block in np.array_split(vectors, row_count // 8192 + 1):
        first, second = rng.integers(20_000, size=(2, len(block)))
        noise = rng.standard_normal(block.shape, "f4")
        block[:] = (centroids[first] + 0.6 * centroids[second] + 0.8 * noise) * spectrum
    vectors.flush()


def measure_command(command_line):
    """Return the formatted wall time and peak RSS. Mapped files are reclaimable, so they are excluded."""
    start_time, peak_bytes = time.perf_counter(), 0
    with tempfile.TemporaryFile() as log_file:
        command = [sys.executable, "-m", "simcut", *command_line.split()]
        process = psutil.Popen(command, stdout=log_file, stderr=log_file)
        while process.poll() is None:
            memory = process.memory_info()
            peak_bytes = max(peak_bytes, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.02)
        log_file.seek(0)
        assert process.returncode == 0, log_file.read().decode()
    return f"{time.perf_counter() - start_time:.1f} s | {peak_bytes / 1e6:,.0f} MB"


def benchmark_index(row_count):
    write_vectors("vectors.npy", row_count)
    print("build:", measure_command("index build vectors.npy -o index"), flush=True)
    print("1,000 queries:", measure_command("search index --queries queries.npy -o hits.csv"))
    print("add 1,000 rows:", measure_command("index add index queries.npy"), flush=True)
    subprocess.run([sys.executable, "-m", "simcut", "index", "info", "index"], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.environ["SIMCUT_CACHE_DIR"] = directory
        os.chdir(directory)
        write_vectors("queries.npy", 1000, seed=1)
        benchmark_index(int(sys.argv[1]))
