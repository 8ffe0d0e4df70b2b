"""Digests of the pairs that a model was trained on. Importing this does not load torch."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from simcut.core.errors import InputError
from simcut.io.versioned_json import add_format_header, read_versioned_json, write_versioned_json

_FILE_NAME, _FORMAT, _VERSION = "trained-pairs.json", "trained pairs", 1


def compute_pair_digests(first: Sequence[str], second: Sequence[str]) -> np.ndarray:
    """Return a 64-bit digest per pair that ignores the texts' order, case and spacing."""

    def hash_pair(texts: tuple[str, str]) -> bytes:
        key = "\n".join(sorted(" ".join(text.lower().split()) for text in texts))
        return hashlib.sha256(key.encode(errors="surrogatepass")).digest()[:8]

    return np.frombuffer(b"".join(map(hash_pair, zip(first, second, strict=True))), "<u8")


def write_pair_digests(directory: Path, digests: np.ndarray) -> None:
    fields = {"digests": np.unique(digests).astype("<u8").tobytes().hex()}
    write_versioned_json(directory / _FILE_NAME, add_format_header(_FORMAT, _VERSION, fields))


def read_pair_digests(directory: Path) -> np.ndarray:
    """Return the stored digests; empty for a model that `train` did not write."""
    if not (path := directory / _FILE_NAME).is_file():
        return np.empty(0, "<u8")
    fields = read_versioned_json(path, _FORMAT, _VERSION)
    try:
        return np.frombuffer(bytes.fromhex(fields["digests"]), "<u8")
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} is corrupt. Restore it, or train the model again.") from None


def find_trained_pairs(directory: Path, first: Sequence[str], second: Sequence[str]) -> np.ndarray:
    """Return the mask of the pairs that the model in `directory` was trained on."""
    if not len(digests := read_pair_digests(directory)):
        return np.zeros(len(first), bool)
    return np.isin(compute_pair_digests(first, second), digests)
