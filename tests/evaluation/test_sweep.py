import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

import naive
from simcut import InputError, sweep_thresholds
from simcut.evaluation.metrics import METRICS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
labelled_rows = st.lists(
    st.tuples(st.booleans(), st.integers(-4, 4)), min_size=2, max_size=25
).filter(lambda rows: len({label for label, _ in rows}) == 2)


def test_every_metric_has_a_reference():
    assert list(METRICS) == list(naive.METRICS)


@settings(max_examples=25)
@given(labelled_rows, st.sampled_from(["cosine", "euclidean"]))
def test_sweep_equals_brute_force(rows, measure):
    labels, scores = map(np.array, zip(*rows, strict=True))
    signed_scores, sweep = (
        naive.get_sign(measure) * scores,
        sweep_thresholds(labels, scores, measure),
    )
    assert sorted(sweep.thresholds) == sorted(set(scores))
    assert sweep.roc_auc == pytest.approx(metrics.roc_auc_score(labels, signed_scores))
    assert sweep.average_precision == pytest.approx(
        metrics.average_precision_score(labels, signed_scores)
    )
    predictions = [
        signed_scores >= naive.get_sign(measure) * threshold for threshold in sweep.thresholds
    ]
    counts = [metrics.confusion_matrix(labels, predicted).ravel() for predicted in predictions]
    np.testing.assert_array_equal(np.transpose(counts), [sweep.tn, sweep.fp, sweep.fn, sweep.tp])
    for name, reference in naive.METRICS.items():
        values = [reference(labels, predicted) for predicted in predictions]
        np.testing.assert_allclose(sweep.values(name), values, atol=1e-12)
        threshold, value = sweep.best(name)
        assert value == pytest.approx(max(*values, reference(labels, np.zeros_like(labels))))
        assert value == pytest.approx(
            reference(labels, signed_scores >= naive.get_sign(measure) * threshold)
        )


@pytest.mark.parametrize(
    ("dtype", "digits", "prevalence"), [("f4", 9, 0.5), ("f8", 2, 0.02), ("f4", 0, 0.9)]
)
def test_blocked_sweep_equals_sklearn_for_any_thread_count(
    rng, set_thread_count, dtype, digits, prevalence
):
    labels = rng.random(1_200_000) < prevalence
    scores = (rng.standard_normal(len(labels)) + labels).round(digits).astype(dtype)
    fpr, tpr, thresholds = metrics.roc_curve(labels, scores, drop_intermediate=False)
    areas = set()
    for thread_count in 1, 4:
        set_thread_count(thread_count)
        sweep = sweep_thresholds(labels.astype(int), scores)
        np.testing.assert_array_equal(sweep.thresholds, thresholds[1:])
        np.testing.assert_array_equal(sweep.tp, (tpr[1:] * labels.sum()).round())
        np.testing.assert_array_equal(sweep.fp, (fpr[1:] * (~labels).sum()).round())
        areas.add((sweep.roc_auc, sweep.average_precision))
    assert len(areas) == 1
    assert sweep.roc_auc == pytest.approx(metrics.auc(fpr, tpr), abs=1e-12)
    for name in "accuracy", "f1", "mcc", "precision", "recall":  # `best` prunes most thresholds
        assert sweep.best(name).value >= sweep.values(name).max() - 1e-14
    threshold, value = sweep.best("mcc")
    assert value == pytest.approx(naive.compute_mcc(labels, scores >= threshold))


def test_best_threshold_never_splits_tied_scores():
    for order in map(list, itertools.permutations(range(4))):
        sweep = sweep_thresholds(
            np.array([1, 1, 0, 0])[order], np.array([0.9, 0.6, 0.6, 0.2])[order]
        )
        assert tuple(sweep.best("f1")) == pytest.approx((0.4, 0.8))
        assert sweep.best("accuracy").value == 0.75


def test_threshold_outside_the_score_range_reports_all_or_none():
    sweep = sweep_thresholds([1, 1, 1, 1, 0, 0], [0.5] * 6)
    best = sweep.best("accuracy")
    assert (best.value, best.takes, sweep.best("mcc").value) == (2 / 3, "all", 0)
    assert 0.4999 < best.threshold < 0.5
    assert "matches all" in repr(best)
    strictest = sweep_thresholds([1, 0, 0], [2, 2, 2], "manhattan").best("accuracy")
    assert strictest.takes == "none"
    assert 1.999 < strictest.threshold < 2


def test_distances_match_below_the_threshold():
    assert tuple(sweep_thresholds([1, 1, 0, 0], [1, 2, 8, 9], "euclidean").best("f1")) == (5, 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("low", [0.7, 0.1, 1.0])
def test_best_threshold_separates_adjacent_floats(dtype, low):
    scores = np.array([np.nextafter(dtype(low), dtype(2)), low], dtype)
    assert list(scores >= sweep_thresholds([1, 0], scores).best().threshold) == [True, False]


@pytest.mark.parametrize("measure", ["similarity", "distance"])
def test_explicit_thresholds_keep_their_order_and_exact_areas(rng, measure):
    labels, scores, grid = rng.random(200) < 0.5, rng.random(200).round(1), [0.5, -1, 0.3, 2, 0.75]
    sweep = sweep_thresholds(labels, scores, measure, thresholds=grid)
    predictions = [scores >= t if measure == "similarity" else scores <= t for t in grid]
    assert list(sweep.tp) == [(labels & predicted).sum() for predicted in predictions]
    values = [metrics.f1_score(labels, predicted) for predicted in predictions]
    assert tuple(sweep.best("f1")) == pytest.approx((grid[np.argmax(values)], max(values)))
    assert sweep.roc_auc == sweep_thresholds(labels, scores, measure).roc_auc


def test_undeclared_distances_raise(rng):
    labels = rng.random(100) < 0.5
    distances = rng.random(100) - labels
    with pytest.raises(InputError, match="distances"):
        sweep_thresholds(labels, distances)
    assert sweep_thresholds(labels, distances, "similarity").roc_auc == 0


@pytest.mark.parametrize(
    ("labels", "scores", "message"),
    [
        ([0, 1, 1, 0], [0.1, np.nan, 0.9, 0.2], "nan in row 1"),
        ([0, 1], [0.1, np.inf], "inf in row 1"),
        ([0, np.nan], [0.1, 0.2], "labels has nan in row 1"),
        ([0, 1, 2.5], [1, 2, 3], "2.5 in row 2"),
        ([-1, 0, 1], [1, 2, 3], "-1 in row 0"),
        ([1, 1], [1, 2], "only matches"),
        ([0, 1], [1, 2, 3], "2 labels but 3"),
        ([], [], "shape"),
    ],
)
def test_invalid_input_raises(labels, scores, message):
    with pytest.raises(InputError, match=message):
        sweep_thresholds(labels, scores)


def test_best_accuracy_on_mrpc_equals_the_reference(data_directory):
    table = np.genfromtxt(
        data_directory / "mrpc/reference_scores.csv", delimiter=",", skip_header=1
    )
    threshold, value = sweep_thresholds(table[:, 0], table[:, 9]).best("accuracy")
    assert (threshold, value) == pytest.approx((0.700, 0.7561), abs=1e-3)
