"""Describes the public names and the stored formats, using only the documented API.

`python snapshots.py DIRECTORY` writes both descriptions for the installed simcut. The files in
stored/ came from version 0.1.0. Never regenerate them: add a directory for a later release.
"""

import dataclasses
import inspect
import json
import re
import sqlite3
import sys
import tempfile
from pathlib import Path

import numpy as np
import typer

import simcut
from simcut.cli import app

ROOT = Path(__file__).parents[2]


def describe_parameters(function):
    """Positional parameters in order, then the keyword-only ones; each with a simple default."""
    parameters = {"positional": [], "keyword": []}
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name != "self" and parameter.kind != parameter.VAR_KEYWORD:
            is_simple = isinstance(parameter.default, bool | int | float | str | None)
            description = parameter.name + f"={parameter.default!r}" * is_simple
            is_keyword = parameter.kind == parameter.KEYWORD_ONLY
            parameters["keyword" if is_keyword else "positional"].append(description)
    return parameters


def describe_commands(command, name="simcut"):
    flags = [flag for option in command.params for flag in option.opts + option.secondary_opts]
    yield name, sorted(flag for flag in flags if flag[0] == "-")
    for subcommand_name, subcommand in getattr(command, "commands", {}).items():
        yield from describe_commands(subcommand, f"{name} {subcommand_name}")


def read_documented_words():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    code = re.findall(
        r"```.*?```|`[^`]*`", "".join(page.read_text("utf-8") for page in pages), re.S
    )
    in_prose = "blank withheld promise verdict same_as against_chosen epoch"
    return set(re.findall(r"\w+", " ".join([*code, in_prose])))


def describe_public_names(is_included=lambda name: True):
    """Return the functions' parameters, the result types' attributes and the commands' flags."""
    values = {name: getattr(simcut, name) for name in simcut.__all__}
    labels, scores = np.arange(40) % 2, np.arange(40) % 2 + np.cos(np.arange(40))
    comparison = simcut.compare_scores(labels, {"a": scores, "b": scores**2}, n_resamples=99)
    results = {
        "bootstrap()": simcut.bootstrap(labels, scores, n_resamples=99),
        "permutation_test()": simcut.permutation_test(labels, scores, -scores, n_resamples=99),
        "sample_pairs()": simcut.sample_pairs(np.eye(9) + 1, 5),
        "read_corpus()": simcut.read_corpus(ROOT / "examples/corpus.txt"),
        "Comparison.chosen": comparison.chosen,
        "Comparison.pairwise[0]": comparison.pairwise[0],
    }
    functions = {name: value for name, value in values.items() if inspect.isfunction(value)}
    types = {name: value for name, value in values.items() if inspect.isclass(value)}
    attributes = {}
    for name, cls in (types | {name: type(value) for name, value in results.items()}).items():
        fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        members = {*dir(cls), *(field.name for field in fields)} - set(dir(ValueError))
        attributes[name] = sorted(filter(is_included, (m for m in members if m[0] != "_")))
        for member in attributes[name] if name in types else ():
            if inspect.isroutine(method := getattr(cls, member, None)) and callable(method):
                functions[f"{name}.{member}"] = method
    return {
        "functions": {name: describe_parameters(function) for name, function in functions.items()},
        "attributes": attributes,
        "commands": dict(describe_commands(typer.main.get_command(app))),
    }


def list_key_paths(value, prefix=""):
    """Yield the path of every key in a JSON value. All items of a list share the path `[]`."""
    if isinstance(value, list):
        for item in value:
            yield from list_key_paths(item, f"{prefix}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{prefix}.{key}" + f"={item}" * (key in ("format", "version"))
            yield from list_key_paths(item, f"{prefix}.{key}")


def write_every_format(directory):
    """Run one small job per stored format, with its outputs in `directory`."""
    from distributed import Client, LocalCluster

    pairs, model = ROOT / "examples/pairs.tsv", directory / "model"
    simcut.train(pairs, model, epochs=1, embedding_width=8, width=8)
    texts = [*simcut.read_corpus(ROOT / "examples/corpus.txt").rows[:20], ""]
    simcut.embed(texts, model, out=directory / "vectors.npy", cache=directory / "cache")
    rng = np.random.default_rng(0)
    labels, vectors = rng.integers(2, size=200), rng.standard_normal((1500, 8), "f4")
    noisy = vectors[:200] + (2 - labels[:, None]) * vectors[200:400]
    comparison = simcut.compare(
        (vectors[:200], noisy, labels), measures=["cosine", "manhattan"], n_resamples=99
    )
    comparison.rule.save(directory / "rule.json")
    (directory / "results.json").write_text(json.dumps(comparison.to_dict()))
    # Scaled, so that the Manhattan rule passes the threshold check.
    index = simcut.Index.build(100 * vectors, rule=comparison.rule, factory="IVF4,Flat")
    index.save(directory / "index")
    (directory / "index-info.json").write_text(json.dumps(index.info()))
    np.save(directory / "shard.npy", vectors[:100])
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    options |= {"protocol": "tcp://", "processes": False}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        simcut.mine([directory / "shard.npy"], threshold=0.9, client=client, work=directory / "job")


def describe_stored_formats(directory):
    """Return the keys of each JSON file, the fields of each array and the cache's schema."""
    write_every_format(directory)
    files = [
        *directory.glob("*.json"),
        directory / "model/simcut.json",
        directory / "index/index.json",
        *(directory / "job").rglob("*.json"),
    ]
    formats = {
        path.relative_to(directory).as_posix(): sorted(
            set(list_key_paths(json.loads(path.read_text())))
        )
        for path in sorted(files)
    }
    for path in sorted((directory / "job").rglob("*.npy")):
        formats[path.relative_to(directory).as_posix()] = [str(np.load(path).dtype)]
    with np.load(next((directory / "index").glob("arrays-*"))) as arrays:
        formats["index/arrays"] = sorted(arrays)
    (database_path,) = (directory / "cache").glob("*.sqlite")
    database = sqlite3.connect(database_path)
    formats[database_path.name] = sorted(
        row[0] for row in database.execute("SELECT sql FROM sqlite_master") if row[0]
    )
    database.close()
    return formats


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_directory:
        descriptions = {
            "public-names": describe_public_names(read_documented_words().__contains__),
            "stored-formats": describe_stored_formats(Path(scratch_directory)),
        }
    for name, description in descriptions.items():
        Path(sys.argv[1], f"{name}.json").write_text(json.dumps(description, indent=1) + "\n")
