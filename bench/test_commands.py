"""Each command as a subprocess, compared with interpreter start-up plus the library call."""

import csv
import functools
import shutil

import numpy as np

import simcut
from harness import Job, LowerBound, Runner, create_benchmark
from inputs import LARGE, SIZES, SMALL, generate_embeddings
from texts import generate_short_texts
from workspace import CommandWorkspace

IMPORT_ONLY, IMPORT_AND_CALL = "Numba import", "Numba import + library call"
TEXT_COUNTS, VECTOR_COUNTS = (40, 4000, 40_000), (2000, 50_000, 500_000)
PRECISION_FLAG = "--precision bfloat16"  # fills the cache faster than float32
UNUSED_ROW_IDS = iter(range(2000))  # an id can be removed only once


@functools.cache
def get_workspace(size):
    """Return a workspace with input files, an index, and a cache that holds all of its texts."""
    workspace, texts = CommandWorkspace(), generate_short_texts(TEXT_COUNTS[size])
    directory = workspace.directory
    (directory / "texts.txt").write_text("\n".join(texts), "utf-8")
    with (directory / "pairs.csv").open("w", encoding="utf-8", newline="") as file:
        labels = np.random.default_rng(0).integers(2, size=len(texts) // 2)
        rows = zip(texts[::2], texts[1::2], labels, strict=True)
        csv.writer(file).writerows([("first", "second", "label"), *rows])
    np.save(directory / "vectors.npy", generate_embeddings(VECTOR_COUNTS[size], 384))
    np.save(directory / "queries.npy", generate_embeddings(100, 384, 1))
    simcut.embed(texts, precision="bfloat16", cache=directory / "cache")
    simcut.Index.build(directory / "vectors.npy").save(directory / "index")
    return workspace


def predict_pairs(directory, **options):
    pairs = simcut.read_pairs(directory / "pairs.csv")
    rule = simcut.Rule(model="all-MiniLM-L6-v2", threshold=0.8)
    return rule.predict(pairs.first, pairs.second, **options)


def deduplicate_vectors(directory, **_):
    vectors = np.load(directory / "vectors.npy", "r")
    np.save(directory / "out.npy", vectors[simcut.deduplicate(vectors, threshold=0.9).keep])


def add_rows(directory, **_):
    with simcut.Index.editing(directory / "index") as index:
        index.add(directory / "queries.npy")


def remove_row(directory, **_):
    with simcut.Index.editing(directory / "index") as index:
        index.remove(next(UNUSED_ROW_IDS))


# Command name: its arguments, and the equivalent call given the directory and the embedding options.
COMMANDS = {
    "embed": (
        f"texts.txt -o out.npy {PRECISION_FLAG}",
        lambda root, **options: simcut.embed(
            simcut.read_corpus(root / "texts.txt").rows, out=root / "out.npy", **options
        ),
    ),
    "score": (f"pairs.csv --threshold 0.8 -o out.csv {PRECISION_FLAG}", predict_pairs),
    "compare": (
        f"pairs.csv -o results {PRECISION_FLAG}",
        lambda root, **options: simcut.compare(root / "pairs.csv", **options).save(
            root / "results"
        ),
    ),
    "sample": (
        f"texts.txt -o out.csv {PRECISION_FLAG}",
        lambda root, **options: simcut.sample_pairs(root / "texts.txt", **options),
    ),
    "mine": (
        "vectors.npy --threshold 0.9 -o out.csv",
        lambda root, **_: simcut.mine(root / "vectors.npy", threshold=0.9),
    ),
    "dedup": ("vectors.npy --threshold 0.9 -o out.npy", deduplicate_vectors),
    "search": (
        "vectors.npy --queries queries.npy -o out.csv",
        lambda root, **_: simcut.search(root / "queries.npy", root / "vectors.npy"),
    ),
    "index build": (
        "vectors.npy -o built",
        lambda root, **_: simcut.Index.build(root / "vectors.npy", copy=False).save(root / "built"),
    ),
    "search index": (
        "--queries queries.npy -o out.csv",
        lambda root, **_: simcut.Index.load(root / "index").search(root / "queries.npy"),
    ),
    "index add": ("index queries.npy", add_rows),
    "index remove": ("index {row_id}", remove_row),
    "index info": ("index", lambda root, **_: simcut.Index.load(root / "index").info()),
}


def create_command_job(name, size):
    """The target for SMALL inputs is five times the Numba import. Other sizes use the default."""
    arguments, call_library = COMMANDS[name]
    bound_name, target_speedup = (IMPORT_ONLY, 1 / 5) if size == SMALL else (IMPORT_AND_CALL, None)

    def prepare_runners():
        workspace, rounds = get_workspace(size), 1 if size == LARGE else 2
        directory = workspace.directory

        def run_lower_bound():
            workspace.run_python("-c", "import numba")
            if size != SMALL:
                call_library(directory, precision="bfloat16", cache=directory / "cache")

        def run_command():
            return workspace.run_simcut(f"{name} {arguments.format(row_id=next(UNUSED_ROW_IDS))}")

        return {
            "simcut": Runner(run_command, rounds=rounds, uses_subprocesses=True),
            bound_name: LowerBound(run_lower_bound, rounds=rounds),
        }

    if PRECISION_FLAG in arguments:
        title = f"`simcut {name}`, {TEXT_COUNTS[size]:,} cached texts"
    else:
        title = f"`simcut {name}`, {VECTOR_COUNTS[size]:,} vectors"
    is_quick = size == SMALL and name in ("mine", "score", "search")
    return Job(title, prepare_runners, None, {bound_name: target_speedup}, is_quick)


test_commands = create_benchmark(
    *(create_command_job(name, size) for size in SIZES for name in COMMANDS)
)


def create_startup_job(title, command_line, max_ratio=None, is_quick=False, cache_variables=()):
    """`max_ratio` is relative to the Numba import. Each run gets empty `cache_variables` directories."""

    def prepare_runners():
        workspace = get_workspace(SMALL)

        def run_command():
            shutil.rmtree(workspace.directory / "model", ignore_errors=True)
            variables = {name: workspace.create_subdirectory() for name in cache_variables}
            return workspace.run_simcut(command_line, **variables)

        return {
            "simcut": Runner(run_command, rounds=5 if max_ratio else 1, uses_subprocesses=True),
            IMPORT_ONLY: LowerBound(lambda: workspace.run_python("-c", "import numba"), rounds=5),
        }

    targets = {IMPORT_ONLY: 1 / max_ratio} if max_ratio else {}
    return Job(title, prepare_runners, None, targets, is_quick)


test_startup = create_benchmark(
    create_startup_job("`simcut --help`", "--help", 1.5, is_quick=True),
    create_startup_job("`simcut cache info`", "cache info", 1.5),
    create_startup_job("`simcut train`, 20 pairs", "train pairs.csv -o model"),
    create_startup_job(
        "`simcut embed`, 40 uncached texts", "embed texts.txt -o out.npy --no-cache"
    ),
    *(
        create_startup_job(
            f"`simcut {name}`, first run with JIT compilation",
            f"{name} {COMMANDS[name][0]}",
            cache_variables=["NUMBA_CACHE_DIR"],
        )
        for name in ("mine", "search", "compare")
    ),
)
