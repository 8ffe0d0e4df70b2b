import io
import re
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn import metrics

import naive
import simcut
from simcut.report.rendering import FIGURES
from simcut.report.tables import TABLES
from simcut.verification.verifiers import TextVerifier


def get_labels_and_scores(comparison, name):
    return comparison.data.tuning.labels, comparison.scores[name]


def test_best_values_are_maxima_over_thresholds(comparison):
    for row in comparison.table("best_values", ["wide/cosine", "narrow/hamming"]).itertuples():
        labels, scores = get_labels_and_scores(comparison, row.system)
        sign, compute_metric = naive.get_sign(row.measure), naive.METRICS[row.metric]
        predictions = sign * scores >= sign * row.threshold
        assert compute_metric(labels, predictions) == pytest.approx(row.value)
        expected_counts = metrics.confusion_matrix(labels, predictions).ravel().tolist()
        assert [row.tn, row.fp, row.fn, row.tp] == expected_counts
        for threshold in np.unique(scores)[::40]:
            assert compute_metric(labels, sign * scores >= sign * threshold) <= row.value + 1e-12


def test_winners_table_has_maximum_per_measure_and_metric(comparison):
    keys = ["measure", "metric"]
    expected = comparison.table("best_values").groupby(keys).value.max().to_dict()
    assert comparison.table("winners").set_index(keys).value.to_dict() == expected


def test_multi_objective_table_equals_choose_threshold(comparison):
    (row,) = comparison.table("multi_objective", "wide/manhattan").itertuples()
    labels, scores = get_labels_and_scores(comparison, row.system)
    result = simcut.choose_threshold(labels, scores, "multi_objective", "manhattan", n_resamples=99)
    assert row.threshold == pytest.approx(result.threshold)
    assert row.f1 == pytest.approx(metrics.f1_score(labels, scores <= row.threshold))


def test_outlier_counts_use_tukey_fences(rng):
    labels = rng.random(2001) < 0.5
    scores = {"a": labels + rng.standard_t(3, 2001), "b": rng.standard_t(3, 2001) - labels}
    comparison = simcut.compare_scores(labels, scores, distances=["b"], n_resamples=99)
    for row in comparison.table("outliers").itertuples():
        signed_scores = scores[row.system] * (1 if row.system == "a" else -1)
        q1, q3 = np.percentile(signed_scores, [25, 75])
        is_outlier = signed_scores < q1 - 1.5 * (q3 - q1)
        assert (row.outliers, row.non_matching) == (is_outlier.sum(), (is_outlier & ~labels).sum())
        assert row.near_outliers == (signed_scores > q3 + 1.5 * (q3 - q1)).sum() > 0


def test_errors_table_lists_misclassified_pairs_by_score(comparison):
    frame, errors = comparison.pair_frame(), comparison.table("errors")
    is_error = frame[f"{comparison.chosen.name} match"] != frame.label
    assert set(errors.pair) == set(frame.index[is_error])
    assert errors["first"].tolist() == frame["first"][errors.pair].tolist()
    signed_scores = naive.get_sign(comparison.chosen.measure) * errors.score
    assert signed_scores[~errors.label].is_monotonic_decreasing
    assert signed_scores[errors.label].is_monotonic_increasing


def test_errors_table_has_both_scores_and_the_largest_contributions(verified_comparison):
    comparison, frame = verified_comparison, verified_comparison.pair_frame()
    errors = comparison.table("errors").dropna()
    assert errors.score.tolist() == frame["m/manhattan score"][errors.pair].tolist()
    assert (
        errors.verifier_score.tolist() == frame["m/manhattan+features score"][errors.pair].tolist()
    )
    verifier = TextVerifier(comparison.rule.verifier.classifier, None)
    texts = errors["first"].tolist(), errors["second"].tolist()
    contributions = verifier.explain_pairs(*texts, errors.score.to_numpy())
    assert len(errors) > 3
    for k, features in enumerate(errors.features):
        largest = max((values[k] for values in contributions.values()), key=abs)
        assert abs(next(iter(features.values()))) == pytest.approx(abs(largest), abs=0.006)
        assert features == pytest.approx({x: contributions[x][k] for x in features}, abs=0.006)


def test_exhibits_of_measures_include_a_verified_system_only_on_request(verified_comparison):
    comparison = verified_comparison
    for name in "outliers", "best_values", "winners", "thresholds", "multi_objective":
        assert set(comparison.table(name).system) == {"m/manhattan"}
    for name in "best_values", "winners", "heat_maps":
        assert len(comparison.figure(name).axes[0].get_yticklabels()) == 1
    assert comparison.table("disagreements").empty
    winners = comparison.table("winners", [system.name for system in comparison.systems])
    assert winners.groupby("system").size().tolist() == [4, 4]


def test_disagreements_table_lists_conflicting_predictions(comparison):
    predictions = comparison.pair_frame().filter(regex=f"^{comparison.chosen.model}/.* match")
    expected = set(predictions.index[predictions.nunique(axis=1) > 1])
    assert set(comparison.table("disagreements").pair) == expected


def test_roc_and_precision_recall_points_match_sklearn(comparison):
    labels, scores = get_labels_and_scores(comparison, "wide/cosine")
    expected_curves = (
        metrics.roc_curve(labels, scores, drop_intermediate=False)[:2],
        metrics.precision_recall_curve(labels, scores)[1::-1],
    )
    figure = comparison.figure("roc_and_precision", "wide/cosine")
    for axes, expected in zip(figure.axes, expected_curves, strict=True):
        actual_points = {*map(tuple, axes.lines[0].get_xydata().round(9))}
        assert actual_points <= {*zip(*np.round(expected, 9), strict=True)}


def test_non_comparable_pairs_are_predicted_non_matches(masked_comparison):
    comparison, dataset = masked_comparison, masked_comparison.data
    sample = dataset.tuning if dataset.test is None else dataset.test
    rows = comparison.pair_frame().index[-len(sample) :]
    for system in comparison.systems:
        sign, scores = naive.get_sign(system.measure), comparison.scores[system.name][rows]
        is_comparable = comparison.comparable_masks[system.name][rows]
        for row in comparison.table("best_values", system.name).itertuples():
            predictions = is_comparable & (sign * scores >= sign * row.threshold)
            assert [row.tp, row.fp, row.fn, row.tn] == sample.count_confusion(predictions).tolist()
        is_error = comparison.predict_matches(system)[rows] != sample.labels
        assert set(comparison.table("errors", system.name).pair) == set(rows[is_error])
        tp, fp, fn, tn = sample.count_confusion(is_comparable)
        roc_points = comparison.figure("roc_and_precision", system.name).axes[0].lines[0]
        assert roc_points.get_xydata()[-1] == pytest.approx([fp / (fp + tn), tp / (tp + fn)])


def test_score_distributions_and_auc_ignore_comparable_masks(masked_comparison):
    def get_violin_vertices(comparison):
        violins = comparison.figure("violins").axes[0].collections
        return [violin.get_paths()[0].vertices.tolist() for violin in violins]

    def get_auc_labels(comparison):
        return [text.get_text() for text in comparison.figure("roc_and_precision").legends[0].texts]

    unmasked = replace(masked_comparison, comparable_masks={})
    assert masked_comparison.table("outliers").equals(unmasked.table("outliers"))
    assert get_violin_vertices(masked_comparison) == get_violin_vertices(unmasked)
    assert get_auc_labels(masked_comparison) == get_auc_labels(unmasked)


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("name", FIGURES)
def test_figure_renders_names_literally_and_preserves_rcparams(name, markup_comparison):
    initial_params, figure = dict(matplotlib.rcParams), markup_comparison.figure(name)
    assert isinstance(figure, Figure)
    assert dict(matplotlib.rcParams) == initial_params
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.StringIO(), format="svg")
    text = " ".join(ElementTree.fromstring(svg.getvalue()).itertext())
    assert re.search(r"_(</script>|<img src|<!-- <script>)", text)
    assert name == "winners" or "$\\frac{$" in text


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"base_rate": 0.02}, "not at the base rate of 2%"),
        ({"min_precision": 0.7}, "An <b>unfit</b> system"),
        ({"costs": (1, 5)}, "<b>Cost avoided</b> is"),
        ({"metric": "spearman_r"}, "Spearman"),
    ],
)
def test_report_describes_comparison_options(options, expected_text, rng, tmp_path):
    graded_labels = rng.integers(0, 6, 900)
    scores = {name: graded_labels + rng.standard_normal(900) for name in "ab"}
    simcut.compare_scores(graded_labels, scores, n_resamples=99, **options).save(tmp_path)
    assert expected_text in (tmp_path / "report.html").read_text("utf-8")


def test_test_set_tables_use_tuning_grid_and_pair_frame_indices(rng):
    labels = np.arange(400) % 2
    tuning, test = ({"a": labels + std * rng.standard_normal(400)} for std in (1, 3))
    comparison = simcut.compare_scores(
        labels, tuning, test=(labels, test), min_max=True, grid_step=0.1
    )
    assert (comparison.table("best_values").scaled_threshold * 10).round(6).mod(1).eq(0).all()
    errors = comparison.table("errors")
    assert comparison.pair_frame()["a score"][errors.pair].tolist() == errors.score.tolist()


def test_elided_labels_are_unique_and_thresholds_have_enough_digits(rng):
    labels = np.arange(400) % 2
    names = [f"ibm-granite/granite-embedding-{size}m-english/euclidean" for size in (107, 125)]
    scores = {name: 1000 + 1e-4 * (labels + rng.standard_normal(400)) for name in names}
    comparison = simcut.compare_scores(labels, scores, n_resamples=99)
    tick_labels = comparison.figure("violins").axes[0].get_yticklabels()
    assert len({label.get_text() for label in tick_labels}) == 2
    printed_threshold = float(re.search(r">=\s(\S+)", repr(comparison))[1])
    assert printed_threshold == pytest.approx(comparison.rule.threshold, abs=1e-5, rel=0)


def test_docstrings_list_all_figures_and_tables():
    assert all(name in simcut.Comparison.figure.__doc__ for name in FIGURES)
    assert all(name in simcut.Comparison.table.__doc__ for name in TABLES)


def test_invalid_names_raise_input_error(comparison):
    with pytest.raises(simcut.InputError, match="Did you mean 'violins'"):
        comparison.figure("violin")
    with pytest.raises(simcut.InputError, match="Unknown system 'wide'"):
        comparison.table("errors", "wide")
    with pytest.raises(simcut.InputError, match="systems must contain at least one"):
        comparison.table("errors", [])


@pytest.mark.filterwarnings("error")
def test_degenerate_scores_render_without_warnings(rng, tmp_path):
    labels = np.arange(60) % 2
    scores = {
        "constant": np.zeros(60),
        "perfect": labels,
        "outlier": np.append(rng.random(59), 1e30),
        "adjacent floats": (1 - 1e-7 * rng.integers(0, 3, 60)).astype("f4"),
    }
    simcut.compare_scores(labels, scores, n_resamples=99).write_report(tmp_path / "report.html")
    assert "<bdi>perfect</bdi>" in (tmp_path / "report.html").read_text("utf-8")


def test_report_with_many_systems_and_long_texts_is_under_5_mb(rng, tmp_path):
    labels = rng.random(20_000) < 0.5
    scores = {f"system {i}": labels + rng.standard_normal(20_000) for i in range(40)}
    texts = [f"{i} {'長い<' * 200}" for i in range(40_000)]
    pairs = simcut.Pairs(texts[::2], texts[1::2], labels, scores=scores)
    simcut.compare(pairs, n_resamples=39).write_report(tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 5e6
