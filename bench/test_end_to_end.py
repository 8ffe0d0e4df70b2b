"""Complete commands, compared with the scripts in bench/scripts/, which have no embedding cache."""

import functools
import json
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pandas
import pytest

from harness import Job, Runner, create_benchmark
from workspace import CommandWorkspace

SCRIPT, SCRIPT_DIRECTORY = "Python script", Path(__file__).with_name("scripts")
MRPC_DIRECTORY = Path(os.environ.get("SIMCUT_DATA", ""), "mrpc")


def create_command_benchmark(
    title, set_up, command_line, read_actual, script_arguments, read_expected, assert_results
):
    """Time the command with an empty and then a warm cache. The script runs once for both jobs."""

    @functools.cache
    def get_workspace():
        set_up(workspace := CommandWorkspace())
        return workspace

    @functools.cache
    def run_script():
        workspace, (script_name, *arguments) = get_workspace(), script_arguments
        start_time = time.perf_counter()
        stdout = workspace.run_python(SCRIPT_DIRECTORY / script_name, *arguments)
        expected = read_expected(workspace, stdout)
        return time.perf_counter() - start_time, expected

    def prepare_runners(rounds):
        workspace, (script_seconds, expected) = get_workspace(), run_script()
        return {
            "simcut": Runner(
                lambda: workspace.run_simcut(command_line),
                lambda _: read_actual(workspace),
                rounds=rounds,
                uses_subprocesses=True,
            ),
            SCRIPT: Runner(
                lambda: None, lambda _: expected, rounds=1, setup_seconds=script_seconds
            ),
        }

    return create_benchmark(
        Job(f"{title}, empty cache", lambda: prepare_runners(1), assert_results, {SCRIPT: 3}),
        Job(f"{title}, cached", lambda: prepare_runners(3), assert_results, {SCRIPT: 20}),
    )


def set_up_mrpc(workspace):
    directory = workspace.directory
    for split in "train", "test":
        shutil.copy(MRPC_DIRECTORY / f"msr_paraphrase_{split}.txt", directory / f"{split}.txt")
    shutil.copy(Path(__file__).parents[1] / "examples/pairs.tsv", directory)
    workspace.run_simcut("compare pairs.tsv --test pairs.tsv -o compiled")  # JIT warm-up


def read_mcc_estimates(workspace):
    systems = json.loads((workspace.directory / "results/results.json").read_text())["systems"]
    return {system["measure"]: list(system["metrics"]["mcc"].values()) for system in systems}


def assert_same_estimates(expected, actual):
    for measure, estimate in expected.items():
        np.testing.assert_allclose(estimate["mcc"], actual[measure][0], atol=0.002)
        np.testing.assert_allclose(estimate["interval"], actual[measure][1:], atol=0.006)


test_compare = pytest.mark.skipif(not MRPC_DIRECTORY.is_dir(), reason="SIMCUT_DATA has no mrpc/")(
    create_command_benchmark(
        "`simcut compare`, MRPC, ten measures, 10,000 resamples",
        set_up_mrpc,
        "compare train.txt --test test.txt --resamples 10000 --verifier none -o results",
        read_mcc_estimates,
        ["compare.py", "train.txt", "test.txt", "all-MiniLM-L6-v2"],
        lambda _, stdout: json.loads(stdout),
        assert_same_estimates,
    )
)


def set_up_glosses(workspace):
    from corpus import load_dictionary_texts

    texts = load_dictionary_texts()[:100_000]
    (workspace.directory / "texts.txt").write_text("\n".join(texts), "utf-8")


def read_pair_keys(path):
    pairs = pandas.read_csv(path)
    return pairs.left * 100_000 + pairs.right


def assert_same_pairs(expected, actual):
    """simcut rejects the few pairs that differ only in text that the model cannot tokenize."""
    assert len(np.setxor1d(expected, actual)) <= 2e-3 * len(actual)


test_mine = pytest.mark.skipif(
    "SIMCUT_VECTORS" not in os.environ, reason="SIMCUT_VECTORS is not set; see bench/corpus.py"
)(
    create_command_benchmark(
        "`simcut mine`, 100,000 texts",
        set_up_glosses,
        "mine texts.txt --threshold 0.8 -o actual.csv",
        lambda workspace: read_pair_keys(workspace.directory / "actual.csv"),
        ["mine.py", "texts.txt", 0.8, "expected.csv"],
        lambda workspace, _: read_pair_keys(workspace.directory / "expected.csv"),
        assert_same_pairs,
    )
)
