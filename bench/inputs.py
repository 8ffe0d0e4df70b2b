"""Synthetic vectors of any size, dimension, dtype and layout. simcut was not tuned on them."""

import functools
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SMALL, MEDIUM, LARGE = SIZES = range(3)  # indices into each benchmark's tuple of row counts
_DIRECTORY = tempfile.TemporaryDirectory()


@functools.lru_cache(maxsize=3)
def generate_embeddings(row_count, dimension, seed=0):
    """Return vectors with a nonzero mean, a power-law spectrum, uneven clusters and 10% near-duplicates."""
    # The clusters depend on `dimension` only, so that queries and corpus share a distribution.
    cluster_rng, rng = np.random.default_rng(dimension), np.random.default_rng([row_count, seed])
    rank = min(dimension, 1024)
    projection = (
        cluster_rng.standard_normal((rank, dimension), "f4")
        * (np.arange(rank, dtype="f4")[:, None] + 8) ** -0.6
    )
    centroids = cluster_rng.standard_normal((4096, rank), "f4")
    centroids += 0.4 * cluster_rng.standard_normal(rank, "f4")
    points = centroids[(4096 * rng.random(row_count) ** 2).astype(int)]
    points += 1.2 * rng.standard_normal((row_count, rank), "f4")
    duplicates, originals = rng.integers(row_count, size=(2, row_count // 10))
    points[duplicates] = points[originals] + rng.random((len(duplicates), 1), "f4") * (
        rng.standard_normal((len(duplicates), rank), "f4")
    )
    vectors = points @ projection
    vectors *= (
        rng.uniform(0.9, 1.1, (row_count, 1)).astype("f4")
        / np.linalg.norm(vectors[:100], axis=1).mean()
    )
    return vectors


def _to_memory_map(vectors):
    np.save(path := Path(tempfile.mkdtemp(dir=_DIRECTORY.name), "vectors.npy"), vectors)
    return np.load(path, mmap_mode="r")


def _replace_with_noise(vectors):
    rng = np.random.default_rng(int(abs(vectors[0, 0]) * 1e9))
    return rng.standard_normal(vectors.shape, "f4")


TRANSFORMS = {
    "": lambda x: x,
    "float16": lambda x: x.astype(np.float16),
    "float64": lambda x: x.astype(np.float64),
    "strided": lambda x: x.repeat(2, axis=0)[::2],
    "column-major": np.asfortranarray,
    "memory-mapped": _to_memory_map,
    "Gaussian noise": _replace_with_noise,
    "sparse": lambda x: (x - x.std()).clip(0),
}


@dataclass(frozen=True)
class InputSpec:
    measure: str = "cosine"
    size: int = MEDIUM
    dimension: int = 384
    transform: str = ""  # a key of TRANSFORMS

    def generate_vectors(self, row_count, seed=0):
        return TRANSFORMS[self.transform](generate_embeddings(row_count, self.dimension, seed))

    def __str__(self):
        return ", ".join(filter(None, [f"× {self.dimension:,}", self.transform, self.measure]))


def list_input_specs(measures):
    """Return each measure at each size, and each dimension and transform for two measures."""
    subset = "cosine", "manhattan"  # one similarity and one distance
    return [
        *(InputSpec(measure, size) for size in SIZES for measure in measures),
        *(InputSpec(measure, transform=name) for name in TRANSFORMS if name for measure in subset),
        *(InputSpec(measure, dimension=d) for d in (64, 769, 4096) for measure in subset),
    ]
