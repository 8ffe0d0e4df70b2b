"""Thresholds on a regular grid, in raw units or on min-max scaled scores."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from simcut.core.errors import InputError
from simcut.evaluation.metrics import Metric
from simcut.evaluation.objective import Objective
from simcut.evaluation.ranking import Ranking
from simcut.evaluation.sweep import TIE_TOLERANCE, Sweep

_MAX_GRID_SIZE = 1_000_000


@dataclass(frozen=True)
class MinMaxScaler:
    """Maps [low, high] to [0, 1]. The direction is kept: for a distance, 0 is the closest pair."""

    low: float
    high: float

    @classmethod
    def from_scores(cls, scores: np.ndarray) -> "MinMaxScaler":
        return cls(float(scores.min()), float(scores.max()))

    def to_scaled(self, raw: float | np.ndarray) -> np.ndarray:
        return (np.asarray(raw, np.float64) - self.low) / ((self.high - self.low) or 1)

    def to_raw(self, scaled: np.ndarray) -> np.ndarray:
        return self.low * (1 - scaled) + self.high * scaled  # exact at 0 and at 1


@dataclass(frozen=True)
class ThresholdGrid:
    step: float
    min_max: bool

    def __post_init__(self) -> None:
        if self.min_max and self.step >= 1:
            raise InputError(f"grid_step must be below 1 with min_max; got {self.step!r}.")

    def generate_thresholds(self, scores: np.ndarray) -> np.ndarray:
        """Return ascending thresholds, in raw units, that cover the range of `scores`."""
        scaler = MinMaxScaler.from_scores(scores)
        low, high = (0, 1) if self.min_max else (scaler.low, scaler.high)
        if (high - low) / self.step > _MAX_GRID_SIZE:
            raise InputError(
                f"grid_step={self.step:g} gives over {_MAX_GRID_SIZE:,} thresholds from {low:g} to "
                f"{high:g}. Omit it to evaluate every distinct score."
            )
        multiples = np.arange(math.floor(low / self.step), math.ceil(high / self.step) + 1)
        thresholds = np.round(multiples * self.step, 11 - math.floor(math.log10(self.step)))
        return scaler.to_raw(thresholds.clip(0, 1)) if self.min_max else thresholds


class GridRanking(Ranking):
    """Rounds each score to the strictest grid threshold that it passes, so replicates use the grid."""

    def __init__(self, ranking: Ranking, grid: ThresholdGrid) -> None:
        self.raw_ranking, self.thresholds = ranking, grid.generate_thresholds(ranking.scores)
        side: Any = "right" if ranking.sign > 0 else "left"
        indices = self.thresholds.astype(ranking.scores.dtype).searchsorted(ranking.scores, side)
        rounded_scores = self.thresholds.take(indices - (ranking.sign > 0), mode="clip")
        super().__init__(ranking.sample, rounded_scores, ranking.sign, ranking.is_comparable)

    def predict_matches(self, threshold: float) -> np.ndarray:
        return self.raw_ranking.predict_matches(threshold)

    def tune_threshold(self, objective: Objective) -> float:
        sweep = self.compute_sweep(objective.compute_class_weight(*self.sample.class_totals))
        return sum(
            find_best_grid_threshold(sweep, self.thresholds, metric) * weight
            for metric, weight in objective.terms
        )


def find_best_grid_threshold(sweep: Sweep, thresholds: np.ndarray, metric: Metric) -> float:
    """Return the lowest of the ascending `thresholds` that maximizes `metric`."""
    values = metric.compute_values(sweep.count_confusion_at(thresholds))
    return float(thresholds[np.argmax(values >= values.max() - TIE_TOLERANCE)])
