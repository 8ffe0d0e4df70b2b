"""Convert a user's texts, vectors, file or data frame to a validated corpus."""

import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np

from simcut.core.corpus import EmbeddedCorpus, TextCorpus
from simcut.core.errors import InputError
from simcut.embedding.vector_storage import attach_sidecar_metadata, load_embedded_corpus
from simcut.io.corpus import Corpus, read_corpus
from simcut.io.source import get_path_format
from simcut.io.table_reader import is_data_frame
from simcut.io.text_validation import contains_text, to_text_list
from simcut.scoring.vectors import as_vectors


def resolve_corpus(
    values: Any, name: str, *, string_is_path: bool = False
) -> TextCorpus | EmbeddedCorpus:
    """`name` is the parameter that holds `values`. A string is one text unless `string_is_path`."""
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        return attach_sidecar_metadata(as_vectors(values, name).array, None, name)
    first = values[0] if isinstance(values, list | tuple) and values else values
    is_path = isinstance(first, os.PathLike) or (string_is_path and isinstance(values, str))
    if (
        string_is_path
        and isinstance(values, list | tuple)
        and values
        and all(map(_names_data_file, values))
    ):
        raise InputError(
            f"Every string in {name} names a data file, such as {first!r:.60}. Pass read_corpus({name}) "
            f"to read the files, or np.array({name}) to treat the names as texts."
        )
    if is_data_frame(values):
        values = read_corpus(values) if contains_text(values) else values
    elif is_path:
        values = read_corpus(values)
    elif hasattr(values, "to_pylist"):
        values = values.to_pylist()
    if isinstance(values, Corpus):
        if isinstance(values.rows, np.ndarray):
            as_vectors(values.rows, values.name)
            return load_embedded_corpus(values)
        name, values = values.name, values.rows
    if not hasattr(values, "__len__") and hasattr(values, "__iter__"):
        values = list(values)
    if contains_text(values):
        return TextCorpus(to_text_list(values, name), name)
    return resolve_vectors(values, name)


def _names_data_file(value: Any) -> bool:
    return isinstance(value, str) and os.path.isfile(value) and bool(get_path_format(Path(value)))  # noqa: PTH113


def resolve_vectors(values: Any, name: str) -> EmbeddedCorpus:
    """Return array-like `values`, with the metadata in its sidecar if it is a mapped file."""
    return attach_sidecar_metadata(as_vectors(values, name).array, _get_mapped_path(values), name)


def _get_mapped_path(values: Any) -> Path | None:
    """Return the file that `values` maps whole and read-only, as `embed(out=)` returns it."""
    is_whole = isinstance(values, np.memmap) and isinstance(values.base, mmap.mmap)
    return Path(values.filename) if is_whole and values.mode == "r" and values.filename else None
