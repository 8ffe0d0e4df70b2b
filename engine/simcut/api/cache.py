"""Inspect and clear the embedding cache."""

from typing import Any

from simcut.core.arguments import validate_arguments
from simcut.embedding.cache import EmbeddingCache, get_cache_path
from simcut.io.decoding import FilePath


@validate_arguments
def get_cache_info(directory: FilePath | None = None) -> dict[str, Any]:
    """Describe the cache in `directory`, by default the user's.

    Returns
    -------
    dict
        "path"; "bytes"; "most_bytes", the size limit; and "vectors", their number by model.
    """
    with EmbeddingCache(get_cache_path(directory)) as cache:
        return cache.get_info()


@validate_arguments
def clear_cache(directory: FilePath | None = None) -> int:
    """Delete the vectors cached in `directory`, by default the user's. Return the bytes freed."""
    cache = EmbeddingCache(get_cache_path(directory))
    byte_count = cache.measure_bytes()
    cache.clear()
    return byte_count
