"""`choose_threshold`: select one system's threshold from labelled scores."""

from collections.abc import Mapping, Sequence
from typing import Any

from simcut.core.arguments import validate_arguments
from simcut.evaluation.certification import ThresholdCertifier
from simcut.evaluation.ranking import make_ranking
from simcut.evaluation.resampling.intervals import ConfusionReplicates
from simcut.evaluation.resampling.out_of_bag import OutOfBagTuning
from simcut.evaluation.resampling.resampler import Resampler
from simcut.evaluation.sample import make_sample
from simcut.evaluation.threshold_selection import (
    Choice,
    make_choice,
    make_objective_and_constraint,
    make_tuned_choice,
)


@validate_arguments
def choose_threshold(
    labels: Any,
    scores: Any,
    metric: str = "mcc",
    measure: str | None = None,
    min_precision: float | None = None,
    base_rate: float | None = None,
    confidence_level: float = 0.95,
    *,
    min_recall: float | None = None,
    costs: Sequence[float] | None = None,
    objective_weights: Mapping[str, float] | Sequence[float] | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    n_resamples: int = 9999,
    rng: Any = 0,
) -> Choice:
    """Select a threshold that maximizes a metric, minimizes costs or guarantees a minimum.

    Parameters
    ----------
    labels : array-like of shape (n_pairs,)
        Booleans, 1/0 or 1/−1.
    scores : array-like of shape (n_pairs,)
    metric : str, default "mcc"
        The metric to maximize. "multi_objective" averages the best thresholds for F1, MCC and
        balanced accuracy.
    measure : str, optional
        The direction of the scores: a measure's name, "similarity" (the default) or "distance".
    min_precision : float, optional
        Guarantee this precision at `confidence_level`, and maximize recall.
    base_rate : float, optional
        The fraction of matches where the threshold will be used. By default that of `labels`.
    confidence_level : float, default 0.95
        For intervals and guarantees.
    min_recall : float, optional
        Guarantee this recall. Without `min_precision`, maximize precision.
    costs : tuple of two floats, optional
        The costs of a false positive and of a false negative. Minimize the total cost.
    objective_weights : dict of str to float, or three floats, optional
        The weights of "f1", "mcc" and "balanced_accuracy" for `metric="multi_objective"`.
    groups : array-like of shape (n_pairs,), optional
        Pairs in one group are dependent, and are resampled together.
    sample_weight : array-like of shape (n_pairs,), optional
    n_resamples : int, default 9999
        The number of bootstrap replicates.
    rng : int or numpy.random.Generator, default 0

    Returns
    -------
    Choice
        The metrics of a tuned threshold are out-of-bag bootstrap estimates [1].

    Raises
    ------
    InputError
        If the guarantee [2] cannot be certified. The message gives the highest certifiable value
        and the approximate number of additional labels required.

    References
    ----------
    .. [1] Efron (1983). Estimating the error rate of a prediction rule: improvement on
       cross-validation. Journal of the American Statistical Association 78(382).
    .. [2] Angelopoulos, Bates, Candès, Jordan and Lei (2021). Learn then test: calibrating
       predictive algorithms to achieve risk control. arXiv:2110.01052.
    """
    sample = make_sample(labels, groups, sample_weight)
    ranking = make_ranking(sample, scores, measure)
    resampler = Resampler(sample, n_resamples, confidence_level, rng)
    objective, constraint = make_objective_and_constraint(
        metric, costs, objective_weights, min_precision, min_recall, base_rate, confidence_level
    )
    if constraint is None:
        tuning = OutOfBagTuning(ranking, objective, resampler)
        return make_tuned_choice(tuning, tuning.estimate_confusion())
    certifier = ThresholdCertifier(ranking)
    if (threshold := certifier.find_threshold(constraint)) is None:
        raise certifier.make_certification_error(constraint, len(sample))
    confusion = ConfusionReplicates.from_predictions(resampler, ranking.predict_matches(threshold))
    return make_choice(ranking, threshold, objective, confusion, constraint=constraint)
