"""Maps vectors to points whose Euclidean distances rank pairs approximately as a measure does.

An approximation suffices: the pair kernel rescores every candidate, and recall is measured.
"""

from dataclasses import dataclass

import numpy as np

from simcut.scoring.measures import Measure
from simcut_kernels import codes

ROTATION_BLOCK_SIZE = 64  # the rotation is block-diagonal; points are zero-padded to whole blocks
_MAX_COORDINATE = 1e6  # in units of `scale`; prevents overflow in subsequent sums


def _map_to_euclidean(vectors: np.ndarray, measure_code: int) -> np.ndarray:
    vectors = vectors.astype(np.promote_types(vectors.dtype, np.float32), copy=False)
    if measure_code == codes.HAMMING:
        return (vectors > 0).astype(np.float32)
    if measure_code == codes.CANBERRA:  # a term is 1 for opposite signs, else grows with the ratio
        return np.copysign(np.sqrt(np.sqrt(abs(vectors))), vectors)
    if measure_code == codes.PEARSON:
        vectors = vectors - vectors.mean(axis=1, keepdims=True)
    if measure_code in (codes.COSINE, codes.PEARSON):
        squared_norms = np.vecdot(vectors, vectors)
        if not 1e-30 < squared_norms.min() <= squared_norms.max() < 1e30:
            squared_norms = np.vecdot(vectors, vectors, dtype=np.float64) + 1e-300
            return vectors / np.sqrt(squared_norms)[:, None]
        return vectors * squared_norms[:, None] ** -0.5
    return vectors


@dataclass(frozen=True, eq=False)
class VectorTransform:
    """A measure-specific mapping followed by centring, scaling and a random rotation."""

    measure_code: int
    mean: np.ndarray
    scale: float
    rotation: np.ndarray  # equalizes the coordinates' variances before quantization

    @classmethod
    def fit(cls, sample: np.ndarray, measure: Measure) -> "VectorTransform":
        with np.errstate(over="ignore"):
            mapped = _map_to_euclidean(sample, measure.code).astype(np.float64)
        mean = mapped.mean(axis=0)
        norms = np.linalg.norm(mapped - mean, axis=1)
        gaussian_matrix = np.random.default_rng(0).standard_normal((ROTATION_BLOCK_SIZE,) * 2)
        scale = float(np.median(norms) or norms.max() or 1)
        mean = mean.astype(np.promote_types(sample.dtype, np.float32))
        return cls(measure.code, mean, scale, np.linalg.qr(gaussian_matrix)[0].astype(np.float32))

    @property
    def output_dimension(self) -> int:
        return -(-len(self.mean) // ROTATION_BLOCK_SIZE) * ROTATION_BLOCK_SIZE

    def transform_vectors(self, vectors: np.ndarray, as_queries: bool = False) -> np.ndarray:
        """Return float32 points of shape (len(vectors), output_dimension)."""
        points = np.zeros((len(vectors), self.output_dimension), np.float32)
        with np.errstate(over="ignore"):
            # The inner-product ranking depends only on the direction of the uncentred query.
            if as_queries and self.measure_code == codes.DOT:
                mapped = _map_to_euclidean(vectors, codes.COSINE)
            else:
                mapped = _map_to_euclidean(vectors, self.measure_code) - self.mean
                mapped *= min(1 / self.scale, float(np.finfo(mapped.dtype).max))
        mapped.clip(-_MAX_COORDINATE, _MAX_COORDINATE, points[:, : vectors.shape[1]])
        return (points.reshape(-1, ROTATION_BLOCK_SIZE) @ self.rotation).reshape(points.shape)
