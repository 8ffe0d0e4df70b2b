"""A command replaces all of its outputs or none, and overwrites no other file in use."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest

import simcut
from simcut.io.atomic_write import open_transaction, write_atomically
from simcut.report import rendering

DEDUP = "dedup", "e.npy", "--threshold", "0.9"
COMPARE = "compare", "s.csv", "--scores", "s", "--resamples", "99", "--out", "o"


@pytest.fixture(autouse=True)
def write_inputs(run_cli, tmp_path, monkeypatch):
    np.save("e.npy", np.eye(3, dtype=np.float32)[[0, 1, 0]])
    rows = (f"{k % 2},{k % 2 + k / 30}\n" for k in range(40))
    (tmp_path / "s.csv").write_text("label,s\n" + "".join(rows))
    monkeypatch.setattr(rendering, "render_html", lambda _: b"report")  # rendering takes seconds


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def fail_on_call(monkeypatch, owner, name, call_number, error_number):
    function, calls = getattr(owner, name), []

    def call_or_fail(*arguments):
        calls.append(arguments)
        if len(calls) == call_number:
            raise OSError(error_number, os.strerror(error_number))
        return function(*arguments)

    monkeypatch.setattr(owner, name, call_or_fail)


@pytest.mark.parametrize(("owner", "name"), [(os, "fsync"), (Path, "replace")])
@pytest.mark.parametrize(
    ("arguments", "outputs"),
    [
        ((*DEDUP, "--out", "k.npy"), ["k.dropped.csv", "k.npy.json", "k.npy"]),
        (
            (*COMPARE, "--verdicts", "v.csv"),
            [
                "o/results.json",
                "o/results.md",
                "o/results.tex",
                "o/rule.json",
                "o/report.html",
                "v.csv",
            ],
        ),
    ],
)
def test_failure_on_the_last_file_changes_no_output(
    run_cli, monkeypatch, arguments, outputs, owner, name
):
    Path("o").mkdir()
    for output in outputs[1:]:
        Path(output).write_text("old")
    expected = read_files()
    fail_on_call(monkeypatch, owner, name, len(outputs), errno.ENOSPC)
    assert f"{outputs[-1]}: No space left" in run_cli(*arguments, status=1).err
    assert read_files() == expected
    run_cli(*arguments)
    assert read_files().keys() == {*expected, Path(outputs[0])}
    assert b"old" not in read_files().values()


def test_comparison_save_is_one_transaction(monkeypatch):
    comparison = simcut.compare_scores(
        [0, 1] * 20, {"s": np.arange(40) % 2 + np.arange(40) / 30}, n_resamples=99
    )
    expected = read_files()
    fail_on_call(monkeypatch, os, "fsync", 5, errno.ENOSPC)
    with pytest.raises(OSError, match=r"report\.html"):
        comparison.save("o")
    assert read_files() == expected


@pytest.mark.parametrize(
    "suffix", ["xlsx", "parquet", "csv", "json", "csv.gz", "csv.zst", "csv.xz"]
)
def test_write_error_names_the_file(run_cli, suffix):
    resource = pytest.importorskip("resource")
    run_cli(*DEDUP, "--out", "first.npy")  # writes any compiled code without the limit
    expected, limits = read_files(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
    try:
        error = run_cli(*DEDUP, "--out", "k.npy", "--dropped", f"d.{suffix}", status=1).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert error.endswith(f"Error: d.{suffix}: File too large.\n")
    assert read_files() == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*DEDUP, "--out", "."), "is a directory"),
        ((*DEDUP, "--out", "/"), "is a directory"),
        ((*DEDUP, "--out", "k" * 300 + ".npy"), "255 characters"),
        ((*DEDUP, "--out", "k.npy", "--dropped", "k.npy.json"), "two different files"),
        ((*DEDUP, "--out", "k.npy", "--dropped", "k.npy/d.csv"), "a parent of"),
        ((*DEDUP, "--out", "k.npy", "--dropped", "e.npy.json"), "sidecar of the input"),
        (("mine", "e.npy", "--threshold", "0.9", "--out", "e.npy.json"), "sidecar of the input"),
        (("search", "e.npy", "--queries", "e.npy", "--out", "e.npy.json"), "sidecar of the input"),
        ((*COMPARE, "--verdicts", "o/rule.json"), "two different files"),
        ((*COMPARE[:-1], "o.csv", "--verdicts", "o.csv"), "a parent of"),
        (
            (*COMPARE, "--figures", "svg", "--verdicts", "o/figures/violins.svg/v.csv"),
            "a parent of",
        ),
    ],
)
def test_conflicting_outputs_are_rejected(run_cli, arguments, message):
    expected = read_files()
    assert message in run_cli(*arguments, status=2).err
    assert read_files() == expected


def test_library_call_does_not_overwrite_its_rule_or_a_sidecar(run_cli):
    Path("rule.json").write_text('{\n  "format": "simcut.rule"\n}')
    stream = simcut.stream_matches(np.load("e.npy", mmap_mode="r"), threshold=0.9)
    for name in "rule.json", "e.npy.json":
        with pytest.raises(simcut.InputError, match="sidecar"):
            stream.save(name)


def test_transaction_rejects_two_writes_of_one_file():
    def write_twice():
        with open_transaction():
            for name in "x.txt", "o/../x.txt":
                with write_atomically(name):
                    pass

    expected = read_files()
    with pytest.raises(simcut.InputError, match="Two outputs"):
        write_twice()
    assert read_files() == expected
