import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

import naive
import simcut
from pair_pools import generate_pool
from simcut import InputError, compare
from simcut.api import verifier_fitting
from simcut.evaluation.certification import ThresholdCertifier
from simcut.evaluation.comparing import verified_systems
from simcut.evaluation.comparing.verified_systems import choose_candidate_threshold
from simcut.evaluation.ranking import Ranking
from simcut.evaluation.sample import make_sample

POOL = generate_pool(1500, text_signal=1.4)


def compare_rows(rows, measures="cosine", pool=POOL, **options):
    pairs = pool.select_pairs(range(rows)) if isinstance(rows, int) else rows
    return compare(pairs, {"m": pool}, measures, n_resamples=199, **options)


@pytest.fixture(scope="module")
def comparison():
    return compare_rows(200, ["cosine", "manhattan"])


@pytest.fixture
def fit_calls(monkeypatch):
    """The arguments and the result of each call of `fit_classifier`."""
    calls, fit_classifier = [], verifier_fitting.fit_classifier

    def record_call(*arguments):
        calls.append((arguments, fit_classifier(*arguments)))
        return calls[-1][1]

    monkeypatch.setattr(verifier_fitting, "fit_classifier", record_call)
    return calls


def test_rule_holds_the_verifier_and_the_unchanged_vector_only_rule(comparison):
    chosen, rule = comparison.chosen, comparison.rule
    assert (chosen.name, chosen.measure, chosen.verifier) == (
        "m/cosine+features",
        "cosine",
        "features",
    )
    assert rule.verifier.threshold == chosen.threshold
    assert rule.candidate_threshold == chosen.candidate_threshold
    assert rule.verifier.evidence["metrics"]["mcc"]["value"] == chosen.value
    vector_only = compare_rows(200, ["cosine", "manhattan"], verifiers=[])
    assert not any(system.verifier for system in vector_only.systems)
    assert replace(rule, verifier=None) == vector_only.rule
    assert next(s for s in comparison.systems if s.name == "m/cosine").verdict == "worse"


def test_outputs_show_both_thresholds(comparison):
    chosen, text = comparison.chosen, " ".join(repr(comparison).split())
    assert (
        f"cosine >= {chosen.candidate_threshold:.4g}, then features probability >= "
        f"{chosen.threshold:.4g}"
    ) in text
    assert f"in a vector store, use cosine >= {comparison.rule.threshold:.4g}" in text
    saved = json.loads(json.dumps(comparison.to_dict()))["systems"][0]
    for row in saved, comparison.to_frame().iloc[0]:
        assert (row["verifier"], row["candidate_threshold"]) == (
            "features",
            chosen.candidate_threshold,
        )
    assert pickle.loads(pickle.dumps(comparison)).rule == comparison.rule


@pytest.mark.parametrize(
    ("measure", "options"), [("manhattan", {}), ("cosine", {"min_recall": 0.6})]
)
def test_test_predictions_equal_those_of_rule_predict(measure, options):
    pool = replace(POOL, vectors=POOL.vectors | {"": np.array([0.8, 0.6], np.float32)})
    test = pool.select_pairs(range(400, 1500))
    test = simcut.Pairs(
        test.first, [x * (k % 9 > 0) for k, x in enumerate(test.second)], test.labels
    )
    comparison = compare_rows(400, measure, pool, test=test, **options)
    predictions = comparison.rule.predict(test.first, test.second, model=pool)
    np.testing.assert_array_equal(comparison.predict_matches(comparison.chosen)[400:], predictions)
    assert comparison.chosen.verifier
    assert comparison.chosen.metrics["mcc"].value == pytest.approx(
        naive.compute_mcc(test.labels, predictions)
    )


def test_tuning_scores_are_out_of_fold_by_group(fit_calls):
    pairs, groups = POOL.select_pairs(range(160)), np.arange(160) // 4
    comparison = compare_rows(simcut.Pairs(pairs.first, pairs.second, pairs.labels, groups))
    ((arguments, fitted),) = fit_calls
    fold_ids = arguments[5].reshape(-1, 4)
    assert (fold_ids == fold_ids[:, :1]).all()
    is_candidate = POOL.scores[:160] >= comparison.rule.candidate_threshold
    assert not is_candidate.all()
    expected = fitted.out_of_fold_probabilities * is_candidate
    np.testing.assert_array_equal(comparison.scores["m/cosine+features"], expected)


def test_each_model_is_verified_behind_its_own_measure():
    class ScaledPool:
        """Only the norms carry the label, so the dot product beats cosine."""

        def encode(self, texts):
            norms = {
                text: 1 + 9 * label for text, label in zip(POOL.second, POOL.labels, strict=True)
            }
            return POOL.encode(texts) * np.array([[norms.get(text, 1)] for text in texts])

    models = {"unit": POOL, "scaled": ScaledPool()}
    comparison = compare(POOL.select_pairs(range(150)), models, ["cosine", "dot"], n_resamples=199)
    names = {system.name for system in comparison.systems if system.verifier}
    assert names == {"unit/cosine+features", "scaled/dot+features"}
    assert (comparison.chosen.name, comparison.rule.verifier) == ("scaled/dot", None)


def test_a_higher_value_without_a_significant_gain_is_not_selected():
    comparisons = (compare_rows(120, pool=generate_pool(120, 0, 0, seed)) for seed in range(20))
    comparison = next(c for c in comparisons if c.systems[1].value > c.systems[0].value)
    assert comparison.rule.verifier is None
    assert "does not clearly raise ROC AUC" in " ".join(comparison.notes)


def test_guarantee_is_certified_on_pairs_that_the_stored_classifier_has_not_seen(fit_calls):
    with pytest.raises(InputError, match="cannot certify"):
        compare_rows(600, min_precision=0.92, verifiers=[])
    comparison = compare_rows(600, min_precision=0.92)
    rule, ((arguments, fitted),) = comparison.rule, fit_calls
    assert rule.verifier.evidence["promise"].startswith("precision of at least 0.92")
    assert rule.evidence["promise"] is None
    assert rule.verifier.classifier == fitted.classifier
    rows = [row for row in range(600) if POOL.first[row] not in arguments[0]]
    assert len(rows) == sum(comparison.chosen.counts) == 420
    truth = POOL.compute_true_metrics(comparison, comparison.chosen, np.array(rows))
    assert truth["precision"] == pytest.approx(comparison.chosen.metrics["precision"].value)


def test_a_verifier_that_is_not_preferred_is_chosen_if_only_it_is_certified(monkeypatch):
    monkeypatch.setattr(
        verified_systems, "_test_auc_gains", lambda *_: (np.full(1, 0.5), np.ones(1))
    )
    assert compare_rows(400, min_recall=0.8).rule.verifier is None
    comparison = compare_rows(600, min_precision=0.92)
    assert "m/cosine could not be certified, so m/cosine+features is chosen." in comparison.notes
    with pytest.raises(InputError, match="guarantee"):
        comparison.rule.predict(POOL.encode(POOL.first[:2]), POOL.encode(POOL.second[:2]))


def test_test_pairs_withdraw_a_guarantee_that_only_the_vector_only_rule_misses():
    shifted = generate_pool(400, text_signal=1.4, score_signal=0, seed=1)
    pool = replace(POOL, vectors=POOL.vectors | shifted.vectors)
    assert compare_rows(600, min_precision=0.7).rule.evidence["promise"]
    rule = compare_rows(
        600, pool=pool, test=shifted.select_pairs(range(400)), min_precision=0.7
    ).rule
    assert rule.verifier.evidence["promise"]
    assert rule.evidence["promise"] is None


def test_unknown_verifier_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="takes 'features', 'nli' or a cross-encoder"):
        compare_rows(120, verifiers=tmp_path)


def test_a_single_measure_is_certified_on_all_pairs_with_most_of_alpha():
    expected = compare_rows(250, min_recall=0.8, verifiers=[], confidence_level=0.96).rule
    comparison = compare_rows(250, min_recall=0.8)
    assert comparison.rule.threshold == expected.threshold
    assert comparison.rule.evidence["counts"] == expected.evidence["counts"]
    assert "Verifiers were fitted on 100 pairs and certified on the other 150." in comparison.notes


@pytest.mark.parametrize(
    ("pairs", "options", "reason"),
    [
        (99, {}, "needs 100 labelled pairs"),
        (150, {"min_recall": 0.5}, "besides the half that certifies"),
        ((POOL.first[:200], POOL.second[:200], np.arange(200) < 9), {}, "are 9 matches"),
    ],
)
def test_too_few_labels_skip_the_default_and_fail_a_request(pairs, options, reason):
    comparison = compare_rows(pairs, **options)
    assert len(comparison.systems) == 1
    assert reason in comparison.notes[0]
    with pytest.raises(InputError, match=rf"verifiers=\['features'\].*{reason}"):
        compare_rows(pairs, verifiers="features", **options)


def test_vectors_skip_the_default_and_fail_a_request():
    pairs = POOL.encode(POOL.first[:150]), POOL.encode(POOL.second[:150]), POOL.labels[:150]
    assert "needs the pairs' texts" in compare(pairs, measures="cosine", n_resamples=9).notes[0]
    with pytest.raises(InputError, match="needs the pairs' texts"):
        compare(pairs, verifiers=["features"])


@pytest.mark.parametrize("options", [{"in_sample": True}, {"min_max": True}, {"grid_step": 0.05}])
def test_a_papers_protocol_has_a_verifier_only_on_request(options):
    assert [system.name for system in compare_rows(120, **options).systems] == ["m/cosine"]
    assert compare_rows(120, verifiers="features", **options).chosen.verifier == "features"


def test_test_pairs_without_a_candidate_are_predicted_non_matches(tmp_path):
    vectors = {f"{side}{k}": np.eye(2)[side] for side in (0, 1) for k in range(10)}
    test = [*vectors][:10], [*vectors][10:], np.arange(10) % 2
    comparison = compare_rows(120, pool=replace(POOL, vectors=POOL.vectors | vectors), test=test)
    assert comparison.chosen.metrics["recall"].value == 0
    assert comparison.table("errors")["verifier_score"].isna().all()


@pytest.mark.parametrize("pair_count", [60, 120])
def test_cross_encoder_is_a_feature_only_with_enough_labels(monkeypatch, pair_count):
    class LabelReader:
        def __init__(self, name, revision, options):
            self.name, self.revision = name, "abc"

        def score_text_pairs(self, first, second, progress=False):
            return np.array([0.1 + 0.2 * POOL.labels[POOL.first.index(text)] for text in first])

    monkeypatch.setattr(verifier_fitting, "CrossEncoderModel", LabelReader)
    comparison = compare_rows(pair_count, verifiers=["org/name", "org/name"])
    verifier = comparison.rule.verifier
    assert [system.name for system in comparison.systems] == ["m/cosine+org/name", "m/cosine"]
    assert (verifier.model, verifier.revision) == ("org/name", "abc")
    assert (verifier.classifier is None) == (pair_count < 100)
    if verifier.classifier is None:
        assert verifier.threshold == pytest.approx(0.2)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("match_count", [30, 150, 2000])
def test_candidate_threshold_keeps_about_99_percent_of_new_matches(rng, sign, match_count):
    labels, losses = np.arange(2 * match_count) < match_count, []
    for _ in range(100):
        scores = np.where(labels, 0, -5) - rng.exponential(size=len(labels))
        ranking = Ranking(make_sample(labels), sign * scores, sign)
        losses.append(np.exp(sign * choose_candidate_threshold(ranking, labels)))
    assert 0.006 < np.median(losses) < 0.014


def test_candidate_threshold_ignores_an_outlier_and_stays_within_the_labelled_scores():
    scores, labels = np.linspace(0.7, 1, 40), np.arange(40) % 4 > 0

    def choose_threshold(outlier, is_accepted=True):
        sample = make_sample(np.append(labels, True))
        return choose_candidate_threshold(
            Ranking(sample, np.append(scores, outlier), 1), is_accepted
        )

    assert choose_threshold(0.6) == choose_threshold(-0.9) == pytest.approx(0.7, abs=1e-4)
    assert 0.75 < choose_threshold(0.6, np.append(scores > 0.9, True)) < 0.9


def test_the_certified_systems_share_alpha(monkeypatch):
    fractions, find_threshold = [], ThresholdCertifier.find_threshold

    def record_call(self, constraint, *size_factor):
        fractions.extend([] if size_factor else [constraint.alpha_fraction])
        return find_threshold(self, constraint, *size_factor)

    monkeypatch.setattr(ThresholdCertifier, "find_threshold", record_call)
    compare_rows(400, min_recall=0.8)
    assert len(fractions) == 2
    assert sum(fractions) == pytest.approx(1)


@pytest.mark.parametrize(
    ("pvalue", "auc_gain", "is_selected"),
    [(0.03, 0.05, True), (0.03, 0.01, False), (0.004, 0.01, True)],
)
def test_a_small_gain_needs_more_evidence(monkeypatch, pvalue, auc_gain, is_selected):
    results = np.array([pvalue]), np.array([auc_gain])
    monkeypatch.setattr(verified_systems, "_test_auc_gains", lambda *_: results)
    assert bool(compare_rows(200).rule.verifier) == is_selected
