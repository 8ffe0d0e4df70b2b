"""Recall estimation from a sample of rows, with a 95% confidence interval."""

import math
from typing import NamedTuple

import numpy as np

_Z_95 = 1.96
MAX_MEASURABLE_RECALL = 0.9995  # above this, the required sample costs as much as an exact join


class RecallEstimate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2%} ({self.low:.2%} to {self.high:.2%})"


EXACT_RECALL = RecallEstimate(1.0, 1.0, 1.0)


def format_recall_suffix(interval: tuple[float, float], value: float) -> str:
    """Return the recall clause of a result's repr, or an empty string for an exact result."""
    return "" if interval[0] == 1 else f", recall {RecallEstimate(value, *interval)}"


def compute_sample_size(recall: float) -> int:
    """Return the row count at which about 10 misses are expected, and at least 500."""
    return max(round(10 / (1 - recall)), 500)


def estimate_recall(hit_counts: np.ndarray, true_counts: np.ndarray) -> RecallEstimate:
    """Estimate recall from each sampled row's numbers of retrieved and of true pairs.

    Misses are correlated within a row, so the score interval (Wilson, 1927) uses the effective
    sample size (Kish, 1965). If the observed variance is zero, each row is one observation.
    """
    total, sample_size = true_counts.sum(), float(len(true_counts))
    recall = float(hit_counts.sum() / total)
    if variance := float(((hit_counts - recall * true_counts) ** 2).sum() / total**2):
        effective_size = recall * (1 - recall) / variance
        sample_size = min(effective_size, max(total, sample_size), 4 * sample_size)
    shift = _Z_95**2 / sample_size
    center, half_width = recall + shift / 2, math.sqrt(recall * (1 - recall) * shift + shift**2 / 4)
    low, high = (center - half_width) / (1 + shift), (center + half_width) / (1 + shift)
    return RecallEstimate(recall, low, min(high, 1.0))
