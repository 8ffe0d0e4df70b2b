"""A selected threshold with its metric estimates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from simcut.core.arguments import validate_arguments
from simcut.core.errors import InputError
from simcut.evaluation.certification import MetricConstraint, ThresholdCertifier, make_constraint
from simcut.evaluation.objective import Objective, make_objective
from simcut.evaluation.ranking import Ranking
from simcut.evaluation.resampling.intervals import ConfusionReplicates, Estimate
from simcut.evaluation.resampling.out_of_bag import OutOfBagTuning

BASE_RATE_ASSUMPTION = "the labelled pairs of each class are representative"


@validate_arguments
@dataclass(frozen=True, eq=False)
class Choice:
    """A threshold and its estimated performance on new pairs. The result of `choose_threshold`.

    Attributes
    ----------
    threshold : float
    metric : str
        The name of the maximized metric.
    value, low, high : float
        The estimate of `metric` and its confidence interval.
    metrics : dict of str to Estimate
        `value`, `low` and `high` for every metric.
    in_sample : float
        `metric` on the pairs that selected the threshold, which is optimistic.
    counts : tuple (tp, fp, fn, tn)
        The confusion counts on those pairs.
    takes : {"all", "some", "none"}
        Which of those pairs are predicted matches.
    threshold_low, threshold_high : float or None
        The bootstrap percentile interval of a tuned threshold.
    promise : str or None
        The guarantee certified for `min_precision` or `min_recall`.
    base_rate : float or None
        The fraction of matches that the estimates assume, if not that of the sample.
    precision_bound : float or None
        A one-sided lower confidence bound on precision, with `min_precision` or `base_rate`.
    """

    threshold: float
    metric: str
    metrics: dict[str, Estimate]
    in_sample: float
    counts: tuple[float, ...]
    takes: Literal["all", "some", "none"]
    threshold_low: float | None = None
    threshold_high: float | None = None
    promise: str | None = None
    base_rate: float | None = None
    precision_bound: float | None = None

    @property
    def value(self) -> float:
        return self.metrics[self.metric].value

    @property
    def low(self) -> float:
        return self.metrics[self.metric].low

    @property
    def high(self) -> float:
        return self.metrics[self.metric].high

    def to_dict(self) -> dict[str, Any]:
        return {
            "threshold": self.threshold,
            "metric": self.metric,
            "metrics": {name: estimate.to_dict() for name, estimate in self.metrics.items()},
            "in_sample": self.in_sample,
            "counts": dict(zip(("tp", "fp", "fn", "tn"), self.counts, strict=True)),
            "takes": self.takes,
            "threshold_low": self.threshold_low,
            "threshold_high": self.threshold_high,
            "promise": self.promise,
            "base_rate": self.base_rate,
            "precision_bound": self.precision_bound,
        }

    def __repr__(self) -> str:
        lines = [f"Threshold {self.threshold:.4g}"]
        if self.threshold_low is not None:
            lines[0] += f" [{self.threshold_low:.4g}, {self.threshold_high:.4g}]"
        if self.takes != "some":
            lines[0] += f", which matches {self.takes} of the pairs"
        if self.promise:
            lines.append(f"Guarantees {self.promise}")
        elif self.precision_bound is not None:
            lines.append(f"Precision at least {self.precision_bound:.3g}")
        if self.base_rate:
            lines.append(f"At a base rate of {self.base_rate:g}, if {BASE_RATE_ASSUMPTION}")
        for name in dict.fromkeys([self.metric, "precision", "recall"]):
            lines.append(f"{name} {self.metrics[name]}")
            if name == self.metric and not self.promise:
                lines[-1] += f"; in sample {self.in_sample:.3f}"
        if self.promise:
            lines.append("Metrics are estimated on the pairs that certified the threshold.")
        return "\n".join(lines)


def make_objective_and_constraint(
    metric: str,
    costs: Sequence[float] | None,
    objective_weights: Mapping[str, float] | Sequence[float] | None,
    min_precision: float | None,
    min_recall: float | None,
    base_rate: float | None,
    confidence_level: float,
) -> tuple[Objective, MetricConstraint | None]:
    objective = make_objective(metric, costs, objective_weights, base_rate)
    constraint = make_constraint(min_precision, min_recall, confidence_level, objective.base_rate)
    if constraint is None:
        return objective, None
    if objective.name not in ("mcc", constraint.maximized_metric):
        raise InputError(
            f"With min_precision={min_precision} and min_recall={min_recall}, the threshold "
            f"maximizes {constraint.maximized_metric}. It cannot also maximize {objective.title}."
        )
    return make_objective(constraint.maximized_metric, base_rate=base_rate), constraint


def make_tuned_choice(tuning: OutOfBagTuning, confusion: ConfusionReplicates) -> Choice:
    interval = tuning.threshold_interval
    return make_choice(tuning.ranking, tuning.threshold, tuning.objective, confusion, interval)


def make_choice(
    ranking: Ranking,
    threshold: float,
    objective: Objective,
    confusion: ConfusionReplicates,
    interval: tuple[float, float] | tuple[None, None] = (None, None),
    constraint: MetricConstraint | None = None,
) -> Choice:
    """Combine the counts on `ranking`, which selected `threshold`, with estimates from `confusion`."""
    predictions = ranking.predict_matches(threshold)
    counts = ranking.sample.count_confusion(predictions)
    objectives = objective.make_reported_objectives()
    metrics = {name: confusion.estimate_metric(objectives[name]) for name in objectives}
    bound = constraint.min_precision if constraint else None
    if bound is None and (base_rate := objective.base_rate) is not None:
        level = confusion.resampler.confidence_level
        bound = ThresholdCertifier(ranking).compute_precision_bound(threshold, level, base_rate)
        bound = min(bound, metrics["precision"].low)
    return Choice(
        float(threshold),
        objective.name,
        metrics,
        float(objective.compute_values(counts)),
        tuple((counts if ranking.sample.is_weighted else counts.astype(np.int64)).tolist()),
        "all" if predictions.all() else "some" if predictions.any() else "none",
        interval[0],
        interval[1],
        str(constraint) if constraint else None,
        objective.base_rate,
        bound,
    )
