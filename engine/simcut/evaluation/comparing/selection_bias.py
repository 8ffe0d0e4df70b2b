"""Corrects the metrics of the best of several systems for its selection."""

import numpy as np

from simcut.evaluation.metrics import AREA_METRICS
from simcut.evaluation.resampling.intervals import Estimate
from simcut.evaluation.resampling.out_of_bag import OutOfBagTuning, compute_pooled_value
from simcut.evaluation.threshold_selection import Choice, make_tuned_choice


def correct_selection_bias(
    chosen: int,
    pool: list[int],
    tunings: list[OutOfBagTuning],
    choices: list[Choice],
    rank_metric: str | None,
    reported: list[str],
) -> dict[str, Estimate]:
    """Return the chosen system's metrics, corrected for its selection from `pool`.

    `rank_metric` selects, if set. `reported` lists the threshold-free metrics in `choices`.
    Each replicate selects a system in bag and evaluates it out of bag, as in Tsamardinos,
    Greasidou and Borboudakis (2018), "Bootstrapping the out-of-sample predictions for efficient
    and accurate cross-validation".
    """
    objective = tunings[chosen].objective
    if rank_metric:
        values = [choices[k].metrics[rank_metric].replicates for k in pool]
    else:
        values = [objective.compute_values(tunings[k].in_bag) for k in pool]
    selected = np.argmax(values, axis=0)

    def gather_selected(replicates: list[np.ndarray]) -> np.ndarray:
        return np.moveaxis(np.array(replicates)[selected, ..., np.arange(len(selected))], 0, -1)

    in_bag = gather_selected([tunings[k].in_bag for k in pool])
    out_of_bag = gather_selected([tunings[k].out_of_bag for k in pool])
    tuning, uncorrected = tunings[chosen], choices[chosen]
    target = min(compute_pooled_value(objective, out_of_bag, in_bag), tuning.out_of_sample)
    metrics = make_tuned_choice(tuning, tuning.estimate_confusion(target)).metrics
    for name in reported:
        # To first order, the out-of-bag deficit equals the in-bag excess. The correction is
        # capped at what selection explains, since the candidates may truly differ in this metric.
        estimates = [choices[k].metrics[name] for k in pool]
        bias = gather_selected([e.replicates - e.replicates.mean() for e in estimates]).mean()
        out_of_bag_value = np.array([e.value for e in estimates])[selected].mean() - bias
        estimate, min_value = uncorrected.metrics[name], 0 if name in AREA_METRICS else -1
        correction = max(min(estimate.value - out_of_bag_value, np.sqrt(2) * bias), 0)
        fields = estimate.value, estimate.low, estimate.replicates
        value, low, replicates = (np.maximum(x - correction, min_value) for x in fields)
        metrics[name] = Estimate(float(value), float(low), estimate.high, replicates)
    return metrics
