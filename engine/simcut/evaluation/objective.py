"""The objective of threshold tuning: a metric, a mean of metrics, or misclassification costs."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from simcut.core.errors import InputError, check_number, make_unknown_name_error
from simcut.evaluation.metrics import METRICS, MULTI_OBJECTIVE, RANK_METRICS, Metric, get_metric

MULTI_OBJECTIVE_METRICS = ("f1", "mcc", "balanced_accuracy")


@dataclass(frozen=True)
class Objective:
    """A weighted mean of metrics. Its threshold is the same mean of their best thresholds."""

    name: str
    title: str
    terms: tuple[tuple[Metric, float], ...]
    base_rate: float | None = None
    false_negative_cost: float = 1.0  # relative to a false positive

    @property
    def min_value(self) -> float:
        return sum(weight * metric.min_value for metric, weight in self.terms)

    def compute_class_weight(self, positives: Any, negatives: Any) -> Any:
        """Return the weight of a positive relative to a negative, given the class totals.

        Costs and a change of base rate both reduce to this weight: Elkan (2001), "The foundations
        of cost-sensitive learning".
        """
        if self.base_rate is None:
            return self.false_negative_cost
        weighted_odds = self.false_negative_cost * (self.base_rate / (1 - self.base_rate))
        return weighted_odds * np.maximum(negatives, 1e-9) / np.maximum(positives, 1e-9)

    def compute_values(self, counts: Any) -> np.ndarray:
        """Evaluate the objective on `counts`, whose first axis is (tp, fp, fn, tn)."""
        if self.base_rate is not None or self.false_negative_cost != 1:
            tp, fp, fn, tn = counts
            class_weight = self.compute_class_weight(tp + fn, fp + tn)
            counts = np.array([class_weight * tp, fp, class_weight * fn, tn])
        return sum(weight * metric.compute_values(counts) for metric, weight in self.terms)  # type: ignore[return-value]

    def make_reported_objectives(self) -> dict[str, "Objective"]:
        """Return this objective and every threshold metric at its base rate, by name."""
        objectives = {name: make_objective(name, base_rate=self.base_rate) for name in METRICS}
        return {self.name: self} | objectives


def make_objective(
    metric: str,
    costs: Sequence[float] | None = None,
    objective_weights: Mapping[str, float] | Sequence[float] | None = None,
    base_rate: float | None = None,
) -> Objective:
    if metric not in (metric_names := [*METRICS, *RANK_METRICS, MULTI_OBJECTIVE]):
        raise make_unknown_name_error("metric", metric, metric_names)
    if objective_weights is not None and metric != MULTI_OBJECTIVE:
        raise InputError(f"objective_weights requires metric={MULTI_OBJECTIVE!r}; got {metric!r}.")
    if costs is not None:
        if metric != "mcc":
            raise InputError(f"Pass either metric={metric!r} or costs={costs!r}, not both.")
        fp_cost, fn_cost = _check_weights(costs, 2, "costs (false positive, false negative)")
        if not fp_cost * fn_cost:
            raise InputError(f"Both costs must be above 0; got costs={costs!r}.")
        # Accuracy with each class weighted by its cost equals 1 − cost / the maximum cost.
        terms = ((METRICS["accuracy"], 1.0),)
        return Objective("cost_avoided", "cost avoided", terms, base_rate, fn_cost / fp_cost)
    if metric != MULTI_OBJECTIVE:
        definition = get_metric(metric)
        return Objective(metric, definition.title, ((definition, 1.0),), base_rate)

    if isinstance(objective_weights, Mapping):
        for name in objective_weights.keys() - MULTI_OBJECTIVE_METRICS:
            raise make_unknown_name_error("objective", name, MULTI_OBJECTIVE_METRICS)
        objective_weights = [objective_weights.get(name, 0) for name in MULTI_OBJECTIVE_METRICS]
    objective_weights = (1, 1, 1) if objective_weights is None else objective_weights
    weights = _check_weights(objective_weights, 3, "objective_weights (F1, MCC, balanced accuracy)")
    fractions = zip(MULTI_OBJECTIVE_METRICS, weights / weights.sum(), strict=True)
    mean_terms = tuple((METRICS[name], float(fraction)) for name, fraction in fractions if fraction)
    return Objective(metric, "multi-objective", mean_terms, base_rate)


def _check_weights(values: Any, count: int, name: str) -> np.ndarray:
    is_sequence = np.iterable(values) and not isinstance(values, Mapping | Set | str)
    weights = [check_number(f"Each of {name}", x) for x in values] if is_sequence else []
    if len(weights) != count or min(weights) < 0 or not any(weights):
        raise InputError(f"{name} must be {count} non-negative numbers, not all 0; got {values!r}.")
    return np.array(weights, np.float64)
