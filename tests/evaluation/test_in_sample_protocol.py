"""In-sample tuning, min-max scaling and grids."""

import numpy as np
import pandas
import pytest

import naive
from simcut import InputError, compare_scores, read_pairs

PROTOCOL_OPTIONS = {"in_sample": True, "min_max": True, "grid_step": 0.001, "n_resamples": 199}


@pytest.fixture
def sample(rng):
    labels = rng.random(400) < 0.6
    return labels, 7 + 3 * (labels + rng.standard_normal(400))


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "f1"])
@pytest.mark.parametrize("sign", [1, -1])
def test_grid_search_equals_brute_force(metric, sign, sample):
    labels, scores = sample[0], sign * sample[1]
    options = PROTOCOL_OPTIONS | {"grid_step": 0.02, "metric": metric}
    comparison = compare_scores(labels, {"a": scores}, ["a"] * (sign < 0), **options)
    scaled, thresholds = (scores - scores.min()) / np.ptp(scores), np.arange(51) / 50
    values = [
        naive.METRICS[metric](labels, sign * scaled >= sign * threshold) for threshold in thresholds
    ]
    chosen = comparison.chosen
    assert (chosen.value, chosen.scaled_threshold) == pytest.approx(
        (max(values), thresholds[np.argmax(values)])
    )
    predictions = sign * scores >= sign * comparison.rule.threshold  # the rule is in raw units
    assert naive.METRICS[metric](labels, predictions) == pytest.approx(chosen.value)


def test_every_output_marks_in_sample_metrics(sample):
    comparison = compare_scores(sample[0], {"a": sample[1]}, **PROTOCOL_OPTIONS)
    for text in repr(comparison), comparison.to_markdown(), comparison.to_latex():
        assert "in-sample MCC" in text
        assert "out-of-sample" not in text.lower()
    assert "computed in sample" in comparison.rule.evidence["method"]
    assert comparison.to_dict()["in_sample"]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_grid_thresholds_are_inclusive(dtype):
    scores = np.resize(np.array([0.5, 0.6, 0.7, 0.8], dtype), 40)
    chosen = compare_scores(scores > 0.65, {"a": scores}, grid_step=0.1, in_sample=True).chosen
    assert (chosen.threshold, chosen.value) == (0.7, 1)


def test_grid_in_raw_units_is_evaluated_out_of_sample(sample):
    on_grid, exact = (
        compare_scores(sample[0], {"a": sample[1]}, grid_step=step).chosen for step in (0.5, None)
    )
    assert on_grid.threshold % 0.5 == 0
    assert on_grid.value < on_grid.in_sample <= exact.in_sample
    assert on_grid.metrics["roc_auc"].value == exact.metrics["roc_auc"].value


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid_step": 0}, "above 0"),
        ({"grid_step": 2, "min_max": True}, "below 1"),
        ({"grid_step": 1e-9}, "over 1,000,000 thresholds"),
        ({"in_sample": True, "min_precision": 0.6}, "its own evaluation protocol"),
        ({"in_sample": True, "test": ([0, 1], {"a": [0, 1]})}, "test must be omitted"),
    ],
)
def test_invalid_option_combinations_raise(options, message, sample):
    with pytest.raises(InputError, match=message):
        compare_scores(sample[0], {"a": sample[1]}, **options)


def test_mrpc_results_equal_those_of_study_one(data_directory):
    scores = pandas.read_csv(data_directory / "mrpc/reference_scores.csv")
    labels = scores.pop("label")
    assert len(labels) == sum(
        len(read_pairs(path)) for path in (data_directory / "mrpc").glob("msr_*")
    )
    distances = [name for name in scores if name.endswith(("euclidean", "manhattan"))]
    comparison = compare_scores(labels, scores, distances, metric="accuracy", **PROTOCOL_OPTIONS)
    best = comparison.table("best_values").set_index(["system", "metric"]).round(4)
    for key, expected in {
        ("all-mpnet-base-v2/cosine", "accuracy"): (0.7561, 0.671),
        ("all-roberta-large-v1/cosine", "accuracy"): (0.7559, 0.645),
        ("all-mpnet-base-v2/manhattan", "f1"): (0.8353, 0.597),
    }.items():
        assert tuple(best.loc[key, ["value", "scaled_threshold"]]) == expected
    balanced = best.xs("balanced_accuracy", level="metric").filter(like="bert-base", axis=0)
    assert (balanced.value.max(), balanced.scaled_threshold.max()) == (0.7124, 0.867)
    outliers = comparison.table(
        "outliers", ["bert-base-nli-mean-tokens/cosine", "bert-base-nli-mean-tokens/dot"]
    )
    assert outliers.scaled_fence.round(2).tolist() == [0.56, 0.43]
    assert outliers.non_matching.tolist() == [215, 167]
