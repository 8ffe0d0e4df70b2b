"""Unoptimized reference implementations that share no code with simcut."""

import itertools
import zlib

import numpy as np
from scipy.spatial import distance
from sklearn import metrics

DISTANCES = ("euclidean", "manhattan", "minkowski", "canberra", "hamming")


def _divide(numerator, denominator):
    return numerator / denominator if denominator else 0.0


def _compute_cosine(a, b):
    return _divide(a @ b, np.linalg.norm(a) * np.linalg.norm(b))


def _compute_jaccard(a, b):
    # Σmin / Σmax, with each coordinate split into its positive and its negative part.
    a, b = (np.concatenate([x.clip(0), (-x).clip(0)]) for x in (a, b))
    return _divide(np.minimum(a, b).sum(), np.maximum(a, b).sum())


MEASURES = {
    "cosine": _compute_cosine,
    "dot": np.dot,
    "pearson": lambda a, b: (
        _compute_cosine(a - a.mean(), b - b.mean()) if np.ptp(a) and np.ptp(b) else 0
    ),
    "dice": lambda a, b: _divide(2 * a @ b, a @ a + b @ b),
    "jaccard": _compute_jaccard,
    "euclidean": distance.euclidean,
    "manhattan": distance.cityblock,
    "minkowski": lambda a, b: distance.minkowski(a, b, 3),
    "canberra": distance.canberra,
    "hamming": lambda a, b: distance.hamming(a > 0, b > 0),
    "minkowski:1.5": lambda a, b: distance.minkowski(a, b, 1.5),
    "minkowski:2.7": lambda a, b: distance.minkowski(a, b, 2.7),
    "minkowski:inf": distance.chebyshev,
}

METRICS = {
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "precision": lambda y, p, **k: metrics.precision_score(y, p, zero_division=0, **k),
    "recall": metrics.recall_score,
    "specificity": lambda y, p, **k: metrics.recall_score(y, p, pos_label=0, **k),
    "f1": lambda y, p, **k: metrics.f1_score(y, p, zero_division=0, **k),
    "mcc": metrics.matthews_corrcoef,
}


def get_sign(measure):
    return -1 if measure.partition(":")[0] in DISTANCES else 1


def score_pairs(a, b, measure):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    return np.array([MEASURES[measure](x, y) for x, y in zip(a, b, strict=True)])


def score_matrix(a, b, measure):
    return np.array([score_pairs([x] * len(b), b, measure) for x in a])


def assert_scores_close(actual, expected, a, b, measure, tolerance=1e-5):
    """Assert that pair or matrix scores are within the documented error."""
    scale = np.maximum(1, abs(expected))
    if measure == "dot":
        norms = [np.linalg.norm(np.asarray(x, np.float64), axis=1) for x in (a, b)]
        scale = np.outer(*norms) if expected.ndim == 2 else norms[0] * norms[1]
    assert actual.shape == expected.shape
    assert (abs(actual - expected) <= tolerance * scale).all(), abs(actual - expected).max()


def compute_mcc(labels, predictions):
    """Return the Matthews correlation; faster than scikit-learn's, for use in loops."""
    if not np.ptp(predictions * 1) or not np.ptp(labels * 1):
        return 0.0
    return np.corrcoef(labels, predictions)[0, 1]


def compute_exact_permutation_pvalue(metric, labels, first, second, groups=None):
    """Return the two-sided p-value over all swaps of two systems' predictions, by pair or by group."""
    groups = np.arange(len(labels)) if groups is None else groups
    differing = np.unique(groups[first != second])

    def compute_difference(swapped):
        swap_mask = np.isin(groups, differing[list(swapped)])
        a, b = np.where(swap_mask, second, first), np.where(swap_mask, first, second)
        return abs(metric(labels, a) - metric(labels, b))

    differences = [
        compute_difference(s) for s in itertools.product([False, True], repeat=len(differing))
    ]
    return np.mean(np.array(differences) >= differences[0] - 1e-12)


class BagOfWordsModel:
    """A fake encoder: the normalized sum of a deterministic random vector per word."""

    def __init__(self, width=48):
        self.width, self.encoded_texts = width, []

    def encode(self, texts):
        self.encoded_texts += texts
        vectors = np.zeros((len(texts), self.width))
        for vector, text in zip(vectors, texts, strict=True):
            for word in text.lower().split() or [""]:
                vector += np.random.default_rng(zlib.crc32(word.encode())).normal(size=self.width)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
