"""Fitting against scikit-learn, and the stored classifier as a verifier."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

import simcut
from pair_pools import generate_pool
from simcut.core.pairs import ScoredPairs
from simcut.verification import fitting
from simcut.verification.background import draw_background_pairs
from simcut.verification.features import PairFeatures
from simcut.verification.verifiers import TextVerifier, load_verifier
from simcut_kernels.trees import add_logits

TRAINING_COUNT = 400
STORED_DIRECTORY = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def pool():
    return generate_pool(1000)


def fit_on_pool(pool, labels=None, sign=1, cross_encoder=None):
    rows = slice(TRAINING_COUNT)
    return fitting.fit_classifier(
        *(pool.first[rows], pool.second[rows], sign * pool.scores[rows], sign),
        (pool.labels if labels is None else labels)[rows],
        np.arange(TRAINING_COUNT) % 5,
        cross_encoder,
    )


@pytest.fixture(scope="module")
def fitted(pool):
    return fit_on_pool(pool)


def score_pairs(verifier, first, second, scores):
    rows = np.arange(len(first))
    return verifier.bind_texts(first, second)(ScoredPairs(rows, rows, np.asarray(scores)))


@pytest.mark.parametrize("noise", [1, 0])  # without noise, the classes are separable
def test_logistic_regression_equals_scikit_learn(rng, noise):
    inputs = rng.normal(size=(300, 6)) * [1, 1, 1, 5, 0, 30]
    labels = inputs[:, 0] + inputs[:, 3] > noise * rng.logistic(size=300)
    expected = LogisticRegression(C=1 / 3, fit_intercept=False, tol=1e-9, max_iter=1000)
    actual = fitting.fit_logistic_regression(inputs, labels, np.full(6, 3.0))
    np.testing.assert_allclose(actual, expected.fit(inputs, labels).coef_[0], atol=2e-3)


def test_word_weights_equal_a_weighted_ridge_regression(rng):
    has_word, probabilities = rng.random((500, 20)) < 0.2, rng.uniform(0.1, 0.9, 500)
    labels, (rows, words) = has_word[:, 0] | (rng.random(500) < 0.3), has_word.nonzero()
    features = PairFeatures(np.empty((500, 0)), words, rows, np.zeros(500, bool))
    curvatures = probabilities * (1 - probabilities)
    expected = Ridge(25, fit_intercept=False)
    expected.fit(has_word, (labels - probabilities) / curvatures, curvatures)
    actual = fitting.fit_word_weights(features, labels, probabilities, 20)
    np.testing.assert_allclose(actual, expected.coef_, atol=5e-3)


def test_trees_learn_an_interaction_and_are_evaluated_by_their_definition(rng):
    values = rng.normal(size=(2000, 5)).astype(np.float32)
    labels = values[:, 0] * values[:, 1] > 0
    features, cuts, leaves = fitting.fit_trees(values[:1000], labels[:1000], 0.0)
    leaf_ids = (values[:, features] > cuts) @ 2 ** np.arange(features.shape[1])[::-1]
    expected = leaves[np.arange(len(leaves)), leaf_ids].sum(axis=1)
    assert roc_auc_score(labels[1000:], expected[1000:]) > 0.97
    weights, actual = rng.normal(size=5), np.ones(2000)
    add_logits(values, weights, features, cuts, leaves, actual)
    np.testing.assert_allclose(actual, 1 + values @ weights + expected, atol=1e-9)


def test_out_of_fold_probabilities_do_not_depend_on_the_folds_labels(pool, fitted):
    is_held_out = np.arange(len(pool.labels)) % 5 == 2
    actual = fit_on_pool(pool, pool.labels ^ is_held_out).out_of_fold_probabilities
    is_equal = actual == fitted.out_of_fold_probabilities
    assert is_equal[is_held_out[:TRAINING_COUNT]].all()
    assert is_equal.mean() < 0.25  # only rejected pairs of the other folds


def test_fit_is_independent_of_the_thread_count_and_the_sign(pool, fitted, set_thread_count):
    set_thread_count(1)
    actual = fit_on_pool(pool, sign=-1).out_of_fold_probabilities
    np.testing.assert_array_equal(actual, fitted.out_of_fold_probabilities)


def test_probability_depends_only_on_the_pair(pool, fitted, rng):
    verifier = TextVerifier(json.loads(json.dumps(fitted.classifier)), None)
    expected = score_pairs(verifier, pool.first, pool.second, pool.scores)
    held_out = slice(TRAINING_COUNT, None)
    areas = [roc_auc_score(pool.labels[held_out], x[held_out]) for x in (expected, pool.scores)]
    assert areas[0] > areas[1] + 0.1
    texts = pool.first + pool.second
    for size in 0, 1, 7, 5000:
        rows = rng.integers(len(expected), size=size)
        swapped = ScoredPairs(rows + len(expected), rows, pool.scores[rows])
        np.testing.assert_array_equal(verifier.bind_texts(texts, texts)(swapped), expected[rows])


def test_copies_match_whatever_the_labels_say(pool):
    verifier = TextVerifier(fit_on_pool(pool, ~pool.labels).classifier, None)
    text = pool.first[0]
    actual = score_pairs(
        verifier, [text] * 4, [text, f" {text.upper()}", f"{text}?!", f"{text} 2"], [1.0] * 4
    )
    assert (actual == 1).tolist() == [True, True, True, False]


def test_pairs_unlike_the_labelled_ones_are_not_accepted_on_their_texts(rng):
    """In these labels, as in PAWS, only a swap makes a non-match: a new word never does."""
    words = np.array([f"w{chr(97 + k % 26)}{chr(97 + k // 26)}" for k in range(600)])
    first, labels = rng.choice(words, (400, 20)), np.arange(400) % 2 == 0
    second = first.copy()
    second[labels, 10], second[~labels, 2], second[~labels, 7] = "new", *first[~labels][:, [7, 2]].T
    scores = rng.normal(0.9 + 0.02 * labels, 0.03)
    texts = [[" ".join(row) for row in side] for side in (first, second)]
    stored = fitting.fit_classifier(*texts, scores, 1, labels, np.arange(400) % 5)
    verifier, unrelated = TextVerifier(stored.classifier, None), " ".join(rng.choice(words, 20))
    actual = score_pairs(verifier, [texts[0][0]] * 2, [texts[1][0], unrelated], [0.86] * 2)
    assert actual[0] > 0.8
    assert actual[1] < 0.4
    explanation = verifier.explain_pairs(texts[0][:1], [unrelated], np.array([0.86]))
    assert explanation["unlike the labelled pairs"] < 0


def test_far_longer_texts_get_no_more_than_their_vector_score_gives(pool, fitted):
    first, second = (" ".join(np.array(side)[pool.labels]) for side in (pool.first, pool.second))
    scores = np.quantile(pool.scores, [0.1])
    assert score_pairs(TextVerifier(fitted.classifier, None), [first], [first + " x"], scores) < 0.5
    assert score_pairs(TextVerifier(fitted.classifier, None), [first], [second], scores) < 0.5


def test_explanation_names_the_feature_that_decides(pool):
    numbers = np.where(pool.labels | (np.arange(len(pool.labels)) % 2 == 0), 17, 71)
    first = [f"{text} 17" for text in pool.first]
    second = [f"{text} {number}" for text, number in zip(pool.second, numbers, strict=True)]
    arrays = numbers == 17, np.arange(len(first)) % 5
    stored = fitting.fit_classifier(first, second, pool.scores, 1, *arrays).classifier
    explanation = TextVerifier(stored, None).explain_pairs(first, second, pool.scores)
    means = {group: values[numbers == 71].mean() for group, values in explanation.items()}
    assert min(means, key=means.get) == "numbers"


def test_cross_encoder_reads_only_the_uncertain_pairs(pool, fitted):
    class Oracle:
        def score_text_pairs(self, first, second, progress=False):
            self.rows = [pool.first.index(text) for text in first]
            return 0.05 + 0.9 * pool.labels[self.rows]

    cascade = fit_on_pool(pool, cross_encoder=(oracle := Oracle()))
    is_uncertain = abs(fitted.out_of_fold_probabilities - 0.5) <= 0.45257
    assert oracle.rows == np.flatnonzero(is_uncertain).tolist()
    labels = pool.labels[:TRAINING_COUNT]
    assert ((cascade.out_of_fold_probabilities > 0.5) == labels)[is_uncertain].all()

    pairs = pool.first, pool.second, pool.scores
    alone = score_pairs(TextVerifier(fitted.classifier, None), *pairs)
    actual = score_pairs(TextVerifier(cascade.classifier, oracle), *pairs)
    assert 0 < len(oracle.rows) < len(actual)
    assert ((actual > 0.5) == pool.labels)[oracle.rows].all()
    np.testing.assert_array_equal(np.delete(actual, oracle.rows), np.delete(alone, oracle.rows))


def test_corrupt_parameters_are_rejected(fitted):
    for key, value in fitted.classifier.items():
        replacements = [None, "x", {}, [value], float("nan"), 10**400]
        if key.startswith(("tree_features", "word_buckets", "word_rarities")):
            replacements += [(np.array(value) + x).tolist() for x in (-(2**21), 2**21, 0.5)]
        if isinstance(value, list):
            replacements += [value[1:], [None, *value[1:]]]
        for replacement in replacements:
            with pytest.raises(simcut.InputError, match=r"verifier\.classifier"):
                TextVerifier(fitted.classifier | {key: replacement}, None)


def test_stored_rule_keeps_its_probabilities():
    """A change to the tokens or the features needs a new FEATURE_VERSION beside this one."""
    rule = simcut.Rule.load(STORED_DIRECTORY / "rule.json")
    cases = json.loads((STORED_DIRECTORY / "probabilities.json").read_text("utf-8"))
    first, second, scores, expected = zip(*cases, strict=True)
    actual = score_pairs(load_verifier(rule.verifier, {}), first, second, scores)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_background_pairs_are_unlabelled_candidates_with_their_scores(rng):
    texts, vectors = [f"text {k}" for k in range(60)], rng.normal(size=(60, 4))
    by_text = dict(zip(texts[:50], vectors, strict=False))
    actual = draw_background_pairs(texts[::2], texts[1::2], np.full(9, 2.0), by_text, "euclidean")
    distances = np.linalg.norm(vectors[:, None] - vectors, axis=2)
    expected = {
        frozenset([texts[i], texts[j]]): distances[i, j]
        for i, j in itertools.combinations(range(50), 2)
        if distances[i, j] <= 2 and i // 2 != j // 2
    }
    assert {frozenset(pair): x for *pair, x in zip(*actual, strict=True)} == pytest.approx(expected)


def test_example_rule_finds_about_as_many_corpus_pairs_as_cosine_at_its_recall(examples, minilm):
    """Its non-matches share more words than its matches. Without background pairs, the ratio is 2."""
    pairs, corpus = simcut.read_pairs(examples / "pairs.tsv"), examples / "corpus.txt"
    comparison = simcut.compare(pairs, minilm, "cosine", n_resamples=199)
    assert comparison.rule.verifier
    scores = simcut.score_texts(pairs.first, pairs.second, model=minilm).scores["cosine"]
    recall = comparison.chosen.metrics["recall"].value
    threshold = np.quantile(scores[np.array(pairs.labels, bool)], 1 - recall)
    verified = simcut.mine(corpus, rule=comparison.rule)
    assert 0.5 < len(verified) / len(simcut.mine(corpus, model=minilm, threshold=threshold)) < 1.2
    texts = [text for text in simcut.read_corpus(corpus).rows if " the " in text or " my " in text]
    for edit in lambda x: x.rstrip("?."), lambda x: f"{x} Thanks", lambda x: f"Hello, {x}":
        assert comparison.rule.predict(texts, list(map(edit, texts))).mean() > 0.85
    negated = [text.replace(" ", " not ", 1) for text in texts]
    assert comparison.rule.predict(texts, negated).mean() < 0.15
