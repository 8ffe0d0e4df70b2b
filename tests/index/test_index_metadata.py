"""Seeded mutations of an index's metadata: each gives a usable index or an InputError."""

import contextlib
import io
import json
import random
import shutil
import zlib

import numpy as np
import pytest

from simcut import Index, InputError, Rule

VECTORS = np.random.default_rng(0).standard_normal((1000, 8), "f4")
JSON_VALUES = [
    *(None, True, 0, 1, -1, 7, 0.5, -2.5, 2**31, 2**63, 10**400, 1e308, 1e-320, float("nan")),
    *("", "x", "\ud800", "float16", "int32", "object", "dot", "hamming", "L1", "Hamming", "HNSW8"),
    *([], [1], [1, 2], [[], {}, None], {}, {"x": 1}),
]
ARRAY_MUTATIONS = [
    *(lambda array, dtype=dtype: array.astype(dtype) for dtype in ("f2", "f8", ">i8", "?", "U3")),
    lambda array: array[:0],
    lambda array: array[: len(array) // 2],
    lambda array: array[..., :-1],
    lambda array: array[None],
    lambda array: array.sum(),
    lambda array: np.concatenate([array, array]),
    lambda array: np.asfortranarray(array),
    lambda array: array * 0,
    lambda array: array * np.nan,
    lambda array: -array - 2,
    lambda array: array + 10**6,
]
BUILD_OPTIONS = {
    "default": {
        "ids": [f"id{k}" for k in range(1000)],
        "texts": ["é"] * 1000,
        "rule": Rule(threshold=0.9, evidence={"median_match_score": 0.95}),
    },
    "factory": {"factory": "IVF4,SQ8", "measure": "euclidean", "queries": VECTORS[:200] + 1},
}


def list_slots(node):
    """Return (container, key) for every value nested in `node`."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    return [slot for key in keys for slot in [(node, key), *list_slots(node[key])]]


def mutate_bytes(content, rng):
    start = rng.randrange(len(content) if rng.random() < 0.5 else 200)
    return content[:start] + rng.randbytes(rng.randrange(3)) + content[start + rng.randrange(3) :]


def mutate_arrays(content, rng):
    if rng.random() < 0.2:
        return mutate_bytes(content, rng)
    arrays = dict(np.load(io.BytesIO(content)))
    array = arrays.pop(name := rng.choice(sorted(arrays)))
    if rng.random() < 0.9:
        with np.errstate(all="ignore"):
            arrays[name] = rng.choice(ARRAY_MUTATIONS)(array)
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def mutate_metadata(directory, rng):
    path = directory / "index.json"
    if (choice := rng.random()) < 0.1:  # the only case that does not update the checksums
        path.write_bytes(mutate_bytes(path.read_bytes(), rng))
        return
    manifest = json.loads(path.read_text())
    header = {key: manifest.pop(key) for key in ("format", "version", "checksum")}
    if choice < 0.4:
        arrays_path = directory / manifest["files"]["arrays"]["file"]
        arrays_path.write_bytes(content := mutate_arrays(arrays_path.read_bytes(), rng))
        manifest["files"]["arrays"] |= {"bytes": len(content), "checksum": zlib.crc32(content)}
    else:
        (container, key), (source, source_key) = rng.sample(list_slots(manifest), 2)
        if choice < 0.45:
            del container[key]
        else:
            value = source[source_key] if choice < 0.55 else rng.choice(JSON_VALUES)
            container[key] = json.loads(json.dumps(value))
    header["checksum"] = zlib.crc32(json.dumps(manifest, sort_keys=True).encode())
    path.write_text(json.dumps(header | manifest))


def run_operations(directory):
    """Return whether the index loads. InputError is the only exception that is suppressed."""
    index = None
    with contextlib.suppress(InputError):
        index = Index.load(directory)
        repr((index, index.info(), index.rule, index.verify()))
        index.search(VECTORS[:2], matches_only=False)
        index.search(VECTORS[:2], None, threshold=0.9)
        ids = index.add(VECTORS[0], "new" if index.info()["ids"] == "strings" else None)
        index.save(directory)
        index.remove(ids)
    with contextlib.suppress(InputError):
        Index.build(np.eye(2)).save(directory)
    return index is not None


@pytest.mark.parametrize("name", BUILD_OPTIONS)
def test_mutated_metadata_gives_result_or_input_error(name, tmp_path):
    Index.build(VECTORS, 0.9, **BUILD_OPTIONS[name]).save(tmp_path / "template")
    outcomes = set()
    for seed in range(30):
        directory = shutil.copytree(tmp_path / "template", tmp_path / str(seed))
        mutate_metadata(directory, random.Random(seed))
        outcomes.add(run_operations(directory))
    assert outcomes == {False, True}
