"""The FAISS metric and the supported factory strings of each measure.

FAISS does not reject an unsupported combination: it returns wrong results or aborts the process.
"""

import re
from dataclasses import dataclass

import numpy as np

from simcut.core.errors import InputError
from simcut.neighbors.ivf.coarse_quantizer import choose_list_count
from simcut.neighbors.ivf.vector_transform import ROTATION_BLOCK_SIZE
from simcut.scoring.measures import Measure
from simcut_kernels import codes

# A measure without an entry gets exact search. L2 applies to the output of `VectorTransform`.
_FAISS_METRICS = {
    **dict.fromkeys((codes.COSINE, codes.PEARSON, codes.DICE, codes.EUCLIDEAN), "L2"),
    codes.DOT: "INNER_PRODUCT",
    codes.HAMMING: "Hamming",
    codes.MANHATTAN: "L1",
    codes.CUBIC: "Lp",
    codes.MINKOWSKI: "Lp",
    codes.CHEBYSHEV: "Linf",
    codes.CANBERRA: "Canberra",
    codes.JACCARD: "Jaccard",
}
_COUNT = r"[1-9]\d{0,6}"
_HNSW = r"HNSW(?:[2-9]|[1-9]\d|[12]\d\d)"
_CODEC = rf"Flat|SQ(?:4|6|8|fp16)|PQ{_COUNT}(?:x4fs|x[48])?"
# Each is a pattern and the examples for the error message.
_GENERAL_FACTORIES = (
    rf"(?:(?:OPQ|PCAR?){_COUNT},)?"
    rf"(?:{_CODEC}|IVF{_COUNT},(?:{_CODEC}|PQ{_COUNT}x4fsr)|{_HNSW}(?:,Flat|,SQ8)?)",
    "Flat, SQ8, PQ48 or PQ96x4fs, alone or after IVF1024; or HNSW32 or HNSW32,SQ8",
)
_FLAT_FACTORIES = rf"Flat|IVF{_COUNT},Flat|{_HNSW}(?:,Flat)?", "Flat, IVF1024,Flat or HNSW32"
_BINARY_FACTORIES = rf"BFlat|BIVF{_COUNT}|B{_HNSW}", "BFlat, BIVF1024 or BHNSW32"


@dataclass(frozen=True)
class IndexSpec:
    factory: str
    metric: str  # the suffix of a faiss.METRIC_ constant, or "Hamming"
    list_count: int = 0  # lists of simcut's `CoarseQuantizer`; 0 for a user's factory string

    @property
    def uses_transform(self) -> bool:
        return self.metric in ("L2", "INNER_PRODUCT")

    def convert_vectors(self, vectors: np.ndarray, scale: float) -> np.ndarray:
        """Return FAISS's input when not `uses_transform`. `scale` avoids float32 overflow."""
        if self.metric == "Hamming":
            return np.packbits(vectors > 0, axis=1)
        with np.errstate(over="ignore"):
            vectors = np.clip(vectors / np.float64(scale), -1e6, 1e6).astype(np.float32, order="C")
        # FAISS's Canberra and Jaccard compute 0/0 on zeros; its Jaccard needs non-negative input.
        if self.metric == "Canberra":
            return np.where(vectors == 0, np.float32(1e-30), vectors)
        if self.metric == "Jaccard":
            return np.hstack([vectors.clip(1e-30), (-vectors).clip(0)])
        return vectors


def parse_factory(factory: str, measure: Measure) -> IndexSpec:
    """Return the spec of a user's factory string; raise InputError if `measure` does not support it."""
    message = f"factory={factory!r} is not supported for measure={measure.name!r}."
    if (metric := _FAISS_METRICS.get(measure.code)) is None:
        raise InputError(f"{message} The measure has no FAISS metric; omit factory (--factory).")
    spec = IndexSpec(str(factory).replace(" ", ""), metric)
    native_factories = _BINARY_FACTORIES if metric == "Hamming" else _FLAT_FACTORIES
    pattern, examples = _GENERAL_FACTORIES if spec.uses_transform else native_factories
    if not re.fullmatch(pattern, spec.factory):
        raise InputError(f"{message} Omit factory (--factory), or pass one such as {examples}.")
    return spec


def list_default_specs(measure: Measure, row_count: int, dimension: int) -> list[IndexSpec]:
    """Return the specs to try, from the smallest codes to uncompressed vectors.

    The list is empty if `measure` has no FAISS metric.
    """
    if (metric := _FAISS_METRICS.get(measure.code)) is None:
        return []
    list_count = choose_list_count(row_count, 4)
    if metric == "Hamming":
        return [IndexSpec(f"BIVF{list_count}", metric, list_count)]
    padded_dimension = -(-dimension // ROTATION_BLOCK_SIZE) * ROTATION_BLOCK_SIZE
    pq_metric = metric if measure.code == codes.DOT else "L2"  # PQ supports only these two
    pq_specs = [
        IndexSpec(f"IVF{list_count},PQ{subvector_count}x4fs", pq_metric, list_count)
        for subvector_count in (padded_dimension // 4, padded_dimension)
        if subvector_count >= 64
    ]
    return [*pq_specs, IndexSpec(f"IVF{list_count},Flat", metric, list_count)]
