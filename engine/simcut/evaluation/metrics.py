"""The table of metrics, shared by the API, the command line and the tests."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from simcut.core.errors import InputError, make_unknown_name_error
from simcut_kernels import codes


@dataclass(frozen=True)
class Metric:
    """A function of the confusion counts that is non-decreasing in tp and non-increasing in fp."""

    name: str
    title: str
    code: int
    min_value: float = 0.0
    prefers_loosest: bool = True  # the tie-break between thresholds with equal values

    def compute_values(self, counts: Any) -> np.ndarray:
        """Evaluate the metric on `counts`, whose first axis is (tp, fp, fn, tn)."""
        # Imported here so that reading the table does not load Numba.
        from simcut_kernels.metrics import compute_metric_values

        counts = np.ascontiguousarray(counts, np.float64)
        values = np.empty(counts.shape[1:])
        compute_metric_values(self.code, counts.reshape(4, -1), values.reshape(-1))
        return values


METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy", "accuracy", codes.ACCURACY),
        Metric("balanced_accuracy", "balanced accuracy", codes.BALANCED_ACCURACY),
        Metric("precision", "precision", codes.PRECISION),
        Metric("recall", "recall", codes.RECALL, prefers_loosest=False),
        Metric("specificity", "specificity", codes.SPECIFICITY),
        Metric("f1", "F1", codes.F1),
        Metric("mcc", "MCC", codes.MCC, min_value=-1.0),
    )
}

# Threshold-free metrics, by name, with their titles.
AREA_METRICS = {"roc_auc": "ROC AUC", "average_precision": "average precision"}
CORRELATION_METRICS = {"spearman_r": "Spearman", "pearson_r": "Pearson r"}
RANK_METRICS = AREA_METRICS | CORRELATION_METRICS
MULTI_OBJECTIVE = "multi_objective"

_TITLES = {name: metric.title for name, metric in METRICS.items()} | RANK_METRICS


def get_metric_titles(names: Iterable[str]) -> dict[str, str]:
    try:
        return {name: _TITLES[name] for name in names}
    except KeyError as error:
        raise make_unknown_name_error("metric", error.args[0], _TITLES) from None


def get_metric(name: str) -> Metric:
    if name in RANK_METRICS:
        choices = ", ".join(METRICS)
        raise InputError(f"metric={name!r} does not depend on a threshold. Choose from: {choices}.")
    if name not in METRICS:
        raise make_unknown_name_error("metric", name, METRICS)
    return METRICS[name]
