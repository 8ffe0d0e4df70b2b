import itertools
import json

import numpy as np
import pytest
from scipy import sparse, stats

import naive
import simcut
from distributions import DISTRIBUTIONS
from simcut import InputError, Pairs, compare, compare_scores
from simcut.evaluation.comparing.groups import assign_text_ids, find_groups

FAST_OPTIONS = {"n_resamples": 999}


def make_vector_pairs(rng, count, noise=2.0):
    labels = rng.random(count) < 0.5
    a, b = rng.standard_normal((2, count, 32))
    b = noise * b + a * labels[:, None]
    return *(x / np.linalg.norm(x, axis=1, keepdims=True) for x in (a, b)), labels


@pytest.fixture(scope="module")
def example_comparison(examples):
    models = {"wide": naive.BagOfWordsModel(64), "narrow": naive.BagOfWordsModel(4)}
    return compare(examples / "pairs.tsv", models, **FAST_OPTIONS)


def test_each_systems_counts_equal_its_rules_predictions(example_comparison, examples):
    pairs, frame = simcut.read_pairs(examples / "pairs.tsv"), example_comparison.pair_frame()
    vector_systems = [system for system in example_comparison.systems if not system.verifier]
    assert (len(vector_systems), len(example_comparison.systems)) == (20, 22)
    for system in vector_systems:
        rule = simcut.Rule(measure=system.measure, threshold=system.threshold)
        predictions = rule.predict(
            pairs.first, pairs.second, model=naive.BagOfWordsModel(system.width)
        )
        assert (
            (predictions & pairs.labels).sum(),
            (predictions & ~pairs.labels).sum(),
        ) == system.counts[:2]
        assert system.in_sample == pytest.approx(naive.compute_mcc(pairs.labels, predictions))
        assert list(frame[f"{system.name} match"]) == list(predictions)


def test_repr_fits_100_columns_and_contains_the_summary(example_comparison):
    text = " ".join(repr(example_comparison).split())
    assert max(map(len, repr(example_comparison).splitlines())) <= 100
    for expected in (
        f"Use {example_comparison.chosen.model} with cosine >=",
        'always "match"',
        " 64, ",
        "texts/s",
        "in sample",
        "chosen system (tie)",
    ):
        assert expected in text
    assert "shown once: wide with cosine, dice, dot, euclidean." in text
    assert example_comparison.baseline.metrics["f1"].value == pytest.approx(2 / 3)
    assert (example_comparison.baseline.low, example_comparison.baseline.high) == (0, 0)


def test_exports_are_consistent(example_comparison, tmp_path):
    example_comparison.save(tmp_path / "new")
    saved, frame = (
        json.loads((tmp_path / "new/results.json").read_text()),
        example_comparison.to_frame(),
    )
    assert (saved["format"], saved["version"]) == ("simcut.results", 1)
    assert [system["metrics"]["mcc"]["value"] for system in saved["systems"]] == list(
        frame["value"]
    )
    assert simcut.Rule.load(tmp_path / "new/rule.json") == example_comparison.rule
    assert (
        example_comparison.rule.verifier.evidence["metrics"]["mcc"]["value"]
        == example_comparison.chosen.value
    )
    for text in example_comparison.to_markdown(), example_comparison.to_latex():
        assert "wide/cosine" in text
        assert f"{example_comparison.chosen.value:.3f}" in text


def test_system_names_are_escaped_in_every_export(rng):
    labels, (scores,), _ = DISTRIBUTIONS["normal"].draw_sample(rng, 100)
    comparison = compare_scores(labels, {"a|b <i> 5% \\x_y [z](u)\x1b[2J": scores}, **FAST_OPTIONS)
    assert "\x1b" not in repr(comparison) + comparison.to_markdown() + comparison.to_latex()
    assert r"a\|b \<i> 5% \\x\_y [z\](u)" in comparison.to_markdown()
    assert r"5\% \textbackslash{}x\_y" in comparison.to_latex()


def test_held_out_pairs_affect_metrics_but_not_selection(rng):
    labels, (a, b), _ = DISTRIBUTIONS["normal"].draw_sample(rng, 2000, 2)
    tuning = {"first": a[:1000] + labels[:1000], "second": -b[:1000]}
    test = {"first": a[1000:] - 0.7 * labels[1000:], "second": -b[1000:]}
    comparison = compare_scores(
        labels[:1000], tuning, ["second"], test=(labels[1000:], test), **FAST_OPTIONS
    )
    chosen, other = comparison.systems
    assert (chosen.name, other.verdict, other.measure) == ("first", "better", "distance")
    assert (
        chosen.threshold == simcut.sweep_thresholds(labels[:1000], tuning["first"]).best().threshold
    )
    assert chosen.value == pytest.approx(
        naive.compute_mcc(labels[1000:], test["first"] >= chosen.threshold)
    )
    assert other.against_chosen.difference == pytest.approx(other.value - chosen.value)


def test_cosine_is_chosen_unless_another_measure_is_significantly_better(rng):
    a, b, labels = make_vector_pairs(rng, 300)
    comparisons = [compare(make_vector_pairs(rng, 200), **FAST_OPTIONS) for _ in range(4)]
    assert {comparison.rule.measure for comparison in comparisons} == {"cosine"}
    assert any("cosine is kept" in note for comparison in comparisons for note in comparison.notes)
    scaled = b * np.where(labels, 1, 3)[:, None]  # cosine is invariant to this
    assert (
        naive.get_sign(
            compare((a, scaled, labels), None, ["cosine", "euclidean"], **FAST_OPTIONS).rule.measure
        )
        < 0
    )


def test_minkowski_orders_and_named_vectors_are_separate_systems(rng):
    (a, b, labels), measures = (
        make_vector_pairs(rng, 300),
        ["minkowski:1", "manhattan", "minkowski:1.5", "minkowski:inf"],
    )
    comparison = compare(
        ({"x": a, "y": a[:, :3]}, {"x": b, "y": b[:, :3]}, labels),
        measures=measures,
        **FAST_OPTIONS,
    )
    systems = {system.name: system for system in comparison.systems}
    assert len(systems) == 8
    assert (comparison.chosen.model, comparison.rule.width, comparison.rule.model) == (
        "x",
        32,
        None,
    )
    assert systems["x/manhattan"].same_as == "x/minkowski:1"


def test_all_pairs_of_systems_have_adjusted_pvalues(rng):
    labels, scores, _ = DISTRIBUTIONS["normal"].draw_sample(rng, 1000, 5)
    named_scores = {f"s{k}": s - 0.12 * k * labels for k, s in enumerate(scores)}
    comparison = compare_scores(
        labels,
        named_scores | {"equivalent": np.exp(named_scores["s4"]), "constant": 0 * scores[0]},
        metric="roc_auc",
    )
    names = [*named_scores, "constant", comparison.baseline.name]
    assert [(test.a, test.b) for test in comparison.pairwise] == list(
        itertools.combinations(names, 2)
    )
    for test in comparison.pairwise:
        assert test.uncorrected_pvalue <= test.pvalue <= min(21 * test.uncorrected_pvalue + 0.01, 1)
    assert any(test.pvalue > 2 * test.uncorrected_pvalue for test in comparison.pairwise)
    assert {system.name: system.verdict for system in comparison.systems}["equivalent"] == "worse"


def test_graded_labels_report_correlations_and_the_label_threshold(rng):
    graded_labels = rng.integers(0, 11, 400) / 2
    scores = {"system": graded_labels + rng.standard_normal(400)}
    comparison = compare_scores(graded_labels, scores, metric="spearman_r", **FAST_OPTIONS)
    assert comparison.chosen.value == pytest.approx(
        stats.spearmanr(graded_labels, scores["system"]).statistic
    )
    assert "A label of 2.5 or more" in repr(comparison)
    assert "Pearson" in repr(comparison)
    strict = compare_scores(graded_labels, scores, match_at=4, **FAST_OPTIONS).chosen
    assert strict.counts[0] + strict.counts[2] == (graded_labels >= 4).sum()


def test_certification_uses_pairs_disjoint_from_selection(rng):
    labels, scores, _ = DISTRIBUTIONS["normal"].draw_sample(rng, 3000, 2)
    named_scores = {"weak": scores[0] - 1.4 * labels, "strong": scores[1]}
    comparison = compare_scores(labels, named_scores, min_precision=0.85, **FAST_OPTIONS)
    assert (comparison.chosen.name, sum(comparison.chosen.counts)) == ("strong", 2100)
    assert "precision of at least 0.85" in comparison.rule.evidence["promise"]
    assert (comparison.systems[1].takes, comparison.systems[1].promise) == ("none", None)
    with pytest.raises(InputError, match=r"With strong.*cannot certify"):
        compare_scores(labels, named_scores, min_precision=0.999, **FAST_OPTIONS)


def test_groups_are_the_connected_components(rng):
    text_ids = rng.integers(0, 3000, (2, 600))
    graph = sparse.coo_array((np.ones(600), tuple(text_ids)), shape=(3000, 3000))
    expected = sparse.csgraph.connected_components(graph, directed=False)[1][text_ids[0]]
    actual = find_groups(text_ids, "pairs").group_ids
    assert np.array_equal(actual[:, None] == actual, expected[:, None] == expected)
    assert find_groups(assign_text_ids("abc", "def"), "pairs").group_ids is None


def test_oversized_group_is_split_and_prevents_certification(rng):
    labels, (scores,), _ = DISTRIBUTIONS["normal"].draw_sample(rng, 1000)
    chain = Pairs(
        [f"t{k}" for k in range(1000)],
        [f"t{k + 1}" for k in range(1000)],
        labels,
        scores={"s": scores},
    )
    comparison = compare(chain, **FAST_OPTIONS)
    assert np.bincount(comparison.data.tuning.unit_ids).max() == 20
    assert "split into 50 groups" in comparison.notes[0]
    with pytest.raises(InputError, match="too few independent pairs"):
        compare(chain, min_precision=0.6)


def test_texts_shared_with_the_test_pairs_are_reported():
    tuning = ["a", "b", "c", "d"], ["a x", "y", "c z", "w"], [1, 0, 1, 0]
    test = ["a", "e", "f"], ["y", "e q", "w"], [0, 1, 0]
    comparison = compare(tuning, naive.BagOfWordsModel(), "cosine", test, **FAST_OPTIONS)
    assert "have 3 texts in common, in 2 test pairs" in comparison.notes[-1]
    assert comparison.baseline.verdict == "tie"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairs": (["a", "b"], ["c", "d"], [1, 1])}, "only matches"),
        ({"pairs": (["a", "b"], ["c"], [1, 0])}, "2 labels but 1 rows in second"),
        ({"pairs": Pairs(["a"], ["b"])}, "no labels"),
        ({"pairs": 3}, "must be a file"),
        ({"test": (["a", "b"], ["c", "d"], [4.5, 0])}, "one kind"),
        ({"metric": "f2"}, "Unknown metric"),
        ({"measures": ["cosine", "l2"]}, "Unknown measure"),
        ({"distances": ["d"]}, "Unknown scores"),
        ({"n_resamples": -5}, "n_resamples"),
    ],
)
def test_invalid_input_raises_before_embedding(options, message):
    model = naive.BagOfWordsModel()
    with pytest.raises(InputError, match=message):
        compare(**{"pairs": (["a", "b"], ["c", "d"], [1, 0]), "models": [model]} | options)
    assert not model.encoded_texts


def test_precomputed_scores_do_not_import_torch(run_python):
    script = "import simcut, sys; simcut.compare_scores([0, 1], {0: [0, 1]}); print('torch' in sys.modules)"
    assert run_python(script) == "False"


def test_minilm_reproduces_the_reference_scores_on_mrpc(data_directory, minilm):
    pairs = simcut.read_pairs(data_directory / "mrpc/msr_paraphrase_train.txt")
    table = np.genfromtxt(
        data_directory / "mrpc/reference_scores.csv", delimiter=",", skip_header=1, max_rows=200
    )
    comparison = compare(
        (pairs.first[:200], pairs.second[:200], pairs.labels[:200]), **FAST_OPTIONS
    )
    for measure, expected in zip(
        ("cosine", "dot", "euclidean", "manhattan"), table.T[13:], strict=True
    ):
        np.testing.assert_allclose(comparison.scores[f"{minilm}/{measure}"], expected, atol=2e-5)
    assert len(comparison.rule.revision) == 40


@pytest.mark.parametrize("sentinel_count", [1, 400])
def test_shared_sentinel_score_does_not_merge_unrelated_systems(rng, sentinel_count):
    labels = rng.random(1000) < 0.5
    scores = {"noise": rng.normal(size=1000), "good": rng.normal(3 * labels)}
    scores["noise"][:sentinel_count] = scores["good"][:sentinel_count] = -1e9
    comparison = compare_scores(labels, scores, **FAST_OPTIONS)
    assert (comparison.chosen.name, comparison.systems[1].same_as) == ("good", None)


def test_selection_bias_correction_applies_to_equivalent_systems(rng):
    labels, scores, _ = DISTRIBUTIONS["normal"].draw_sample(rng, 200, 10)
    comparison = compare_scores(labels, dict(enumerate([*scores, *2 * scores])), **FAST_OPTIONS)
    (equivalent,) = (
        system for system in comparison.systems if system.same_as == comparison.chosen.name
    )
    assert equivalent.value == comparison.chosen.value
    assert "selection bias" in comparison.notes[0]


def test_baseline_is_unfit_and_contradicting_test_pairs_raise(rng):
    distribution = DISTRIBUTIONS["nearly separable"]
    (labels, (scores,), _), (test_labels, (test,), _) = (
        distribution.draw_sample(rng, 3000),
        distribution.replace_prevalence(0.02).draw_sample(rng, 9000),
    )
    comparison = compare_scores(labels, {"s": scores}, min_precision=0.98, **FAST_OPTIONS)
    assert comparison.baseline.verdict == "unfit"
    with pytest.raises(InputError, match=r"on the test pairs precision is only.*base_rate"):
        compare_scores(
            labels,
            {"s": scores},
            test=(test_labels, {"s": test}),
            min_precision=0.98,
            **FAST_OPTIONS,
        )


def test_base_rate_excludes_average_precision(rng):
    labels, (scores,), _ = DISTRIBUTIONS["normal"].draw_sample(rng, 300)
    comparison = compare_scores(labels, {"s": scores}, base_rate=0.01, **FAST_OPTIONS)
    assert "average_precision" not in comparison.chosen.metrics
    with pytest.raises(InputError, match="cannot be estimated at base_rate"):
        compare_scores(labels, {"s": scores}, metric="average_precision", base_rate=0.01)
