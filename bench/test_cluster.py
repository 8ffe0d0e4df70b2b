"""Two single-threaded Dask workers, compared with one process on the same two cores."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream

import simcut
from harness import LowerBound, Runner, define_job

pytestmark = pytest.mark.skipif(
    "SIMCUT_VECTORS" not in os.environ, reason="SIMCUT_VECTORS is not set; see bench/corpus.py"
)
SINGLE_PROCESS = "simcut in one process"


def create_cluster_benchmark(operation, extract_result, assert_results, target_speedup, **options):
    suffix = "".join(f", {name} {value}" for name, value in options.items())

    @define_job(
        f"`{operation.__name__}`, 500,000 × 384, two workers{suffix}",
        assert_results,
        {SINGLE_PROCESS: target_speedup},
    )
    def prepare_runners():
        directory = tempfile.TemporaryDirectory()
        shards = Path(directory.name, "shards")
        shards.mkdir()
        vectors = np.load(Path(os.environ["SIMCUT_VECTORS"], "minilm1m.npy"), mmap_mode="r")
        np.save(shards / "0.npy", vectors[:500_000])
        with mock.patch.dict(os.environ):  # Dask sets thread limits that would affect later jobs
            cluster = LocalCluster(
                n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            )
        client = Client(cluster)

        def run_on_cluster():
            work_directory = tempfile.mkdtemp(dir=directory.name)
            with get_task_stream(client) as tasks:
                output = operation(
                    shards, threshold=0.8, client=client, work=work_directory, **options
                )
            steps = [step for task in tasks.data for step in task["startstops"]]
            seconds = sorted(round(step["stop"] - step["start"], 2) for step in steps)
            written_bytes = sum(path.stat().st_size for path in Path(work_directory).iterdir())
            returned_bytes = sum(task["nbytes"] for task in tasks.data)
            print(f"\n{written_bytes=:,}, {returned_bytes=:,}, task durations: {seconds} s")
            return output

        def shut_down_and_extract(output):
            client.shutdown()
            return extract_result(output)

        return {
            "simcut": Runner(
                run_on_cluster, shut_down_and_extract, rounds=2, uses_subprocesses=True
            ),
            SINGLE_PROCESS: LowerBound(
                lambda: operation(shards, threshold=0.8, **options), extract_result, rounds=2
            ),
        }

    return prepare_runners


def assert_similar_pair_count(expected, actual):
    assert actual >= 0.99 * expected


test_mine = create_cluster_benchmark(
    simcut.mine, lambda matches: np.array(matches.right), np.testing.assert_array_equal, 1 / 1.3
)
test_deduplicate = create_cluster_benchmark(
    simcut.deduplicate,
    lambda result: np.array(result.duplicate_of),
    np.testing.assert_array_equal,
    1 / 1.3,
)
test_mine_approximate = create_cluster_benchmark(
    simcut.mine, len, assert_similar_pair_count, None, recall=0.99
)
