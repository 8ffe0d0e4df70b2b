"""Verified joins equal brute force, and call the verifier sparingly."""

import functools
import threading
from dataclasses import replace

import numpy as np
import pytest

import simcut
from brute_force import generate_clustered_vectors
from mock_verifier import LookupModel, Problem, compute_probabilities, create_rule, hash_texts
from simcut import InputError
from simcut.neighbors import mining, verification, verified_deduplication
from simcut.neighbors.ivf import planning

pytestmark = pytest.mark.usefixtures("mock_verifier")
get_problem = functools.cache(Problem)


@pytest.mark.parametrize(
    ("arguments", "is_expensive", "max_pair_count"),
    [
        ((450, 0.6, 0.5), True, None),
        ((450, 0.6, 0.5), False, 300),
        ((300, -1, 0.99), False, None),  # every pair is a candidate, and few match
        ((200, 4.0, 0.9, "euclidean"), True, 300),
        ((40, 2, 0.5), False, None),  # no candidates
    ],
    ids=str,
)
def test_results_equal_brute_force(
    arguments, is_expensive, max_pair_count, mock_verifier, monkeypatch
):
    problem, mock_verifier.is_expensive = get_problem(*arguments), is_expensive
    texts, options, split = problem.texts, problem.options, len(problem.texts) // 3
    if max_pair_count:
        monkeypatch.setattr(verification, "_MAX_BATCH_CANDIDATES", 10 * max_pair_count)
        monkeypatch.setattr(verified_deduplication, "_MAX_PENDING_PAIRS", max_pair_count)
        monkeypatch.setattr(verified_deduplication, "_MAX_WAVE_COUNT", 1)
    matches = simcut.mine(texts, **options)
    np.testing.assert_equal((matches.left, matches.right), np.triu(problem.is_match, 1).nonzero())
    problem.assert_scores(matches.left, matches.right, matches.scores, matches.verifier_scores)
    assert matches.withheld == 0
    problem.assert_duplicates(simcut.deduplicate(texts, **options))
    problem.assert_duplicates(simcut.deduplicate(texts[:split], texts[split:], **options), split)
    for query_count, top_k in (2, 2), (60, 1), (60, 3), (60, None), (5, 10**9):
        problem.assert_hits(simcut.search(texts[:query_count], texts, top_k, **options), top_k)


@pytest.mark.parametrize("operation", ["mine", "deduplicate", "against", "search"])
def test_expensive_verifier_scores_few_pairs_once_in_large_batches(operation, mock_verifier):
    problem, mock_verifier.is_expensive = get_problem(450, 0.6, 0.5), True
    texts, evidence = problem.texts, {"median_match_score": 0.9}
    options = problem.options | {"rule": create_rule(0.6, 0.5, evidence)}
    {
        "mine": lambda: simcut.mine(texts, recall=0.9, **options),
        "deduplicate": lambda: simcut.deduplicate(texts, **options),
        "against": lambda: simcut.deduplicate(texts[:200], texts[200:], **options),
        "search": lambda: simcut.search(texts[:200], texts[200:], 1, **options),
    }[operation]()
    pairs = [*map(frozenset, mock_verifier.scored_pairs)]
    assert len(pairs) == len(set(pairs))
    assert len(pairs) > 10 * len(mock_verifier.calls)
    assert mock_verifier.threads == {threading.current_thread()}
    if operation == "mine":
        left, right = np.triu(problem.is_candidate, 1).nonzero()
        assert set(pairs) == {
            frozenset([texts[i], texts[j]]) for i, j in zip(left, right, strict=True)
        }
    else:  # half of the candidates match, so a row takes two verifications on average
        assert len(pairs) < 2 * (450 if operation == "deduplicate" else 200)


def test_dropped_row_is_never_verified_as_a_partner(mock_verifier):
    problem = get_problem(450, 0.6, 0.5)
    result = simcut.deduplicate(problem.texts, **problem.options)
    assert {first for first, _ in mock_verifier.scored_pairs} <= {
        *np.array(problem.texts)[result.keep]
    }


def test_copies_take_linear_time(mock_verifier):
    """The two texts have one vector, and the verifier rejects their pair."""
    texts, model = ["a 0", "b 0"] * 2000, LookupModel(np.ones((1, 8), "f4"))
    options = {"rule": create_rule(0.5, 1), "model": model, "cache": False}
    assert simcut.deduplicate(texts, **options).keep.sum() == 2
    assert len(mock_verifier.scored_pairs) <= 2 * len(texts)
    mock_verifier.calls.clear()
    assert simcut.deduplicate(texts, texts[::2], **options).keep.sum() == 2000
    assert len(mock_verifier.scored_pairs) == 2


def test_ivf_recall_is_that_of_the_verified_matches(monkeypatch, mock_verifier):
    monkeypatch.setattr(planning, "_should_use_ivf", lambda *_: True)
    monkeypatch.setattr(planning, "_MAX_COMPARED_FRACTION", 99)
    vectors = generate_clustered_vectors(np.random.default_rng(0), 2000, 24).astype("f4")
    texts, bind_texts = [f"row {row}" for row in range(2000)], mock_verifier.bind_texts
    # Only distant candidates match. They are a minority, and the hardest to retrieve.
    mock_verifier.bind_texts = lambda *texts: (
        lambda pairs: bind_texts(*texts)(pairs) * (pairs.scores < 0.7)
    )
    options = {"rule": create_rule(0.65, 0.1), "model": LookupModel(vectors), "cache": False}
    exact, matches = (simcut.mine(texts, recall=recall, **options) for recall in (1, 0.8))
    assert 0.8 < len(matches) / len(exact) < 1
    assert matches.recall == pytest.approx(len(matches) / len(exact), abs=0.03)
    for corpora in [texts], [texts[:1000], texts[1000:]]:
        result = simcut.deduplicate(*corpora, recall=0.8, **options)
        rows = np.flatnonzero(~result.keep)
        assert result.recall < 1
        assert len(rows) > 0.75 * np.count_nonzero(~simcut.deduplicate(*corpora, **options).keep)
        hashes = hash_texts(texts)[rows], hash_texts(corpora[-1])[result.duplicate_of[rows]]
        np.testing.assert_equal(result.verifier_scores[rows], compute_probabilities(*hashes))


def test_memory_check_counts_matches_rather_than_candidates(monkeypatch):
    problem = get_problem(300, -1, 0.99)
    monkeypatch.setattr(mining, "_MAX_BATCH_PAIRS", 10_000)
    monkeypatch.setattr(mining, "get_available_memory", lambda: 64 * 5000)
    assert 0 < len(simcut.mine(problem.texts, **problem.options)) < 5000
    with pytest.raises(InputError, match=r"About 2\d,000 pairs.*pass the verifier"):
        simcut.mine(problem.texts, verifier_threshold=0.5, **problem.options)


@pytest.mark.parametrize("operation", [simcut.deduplicate, simcut.Index.build])
def test_threshold_check_applies_both_stages(operation, rng):
    texts = [f"row {row}" for row in range(500)]
    options = {"model": LookupModel(rng.standard_normal((500, 32), "f4")), "cache": False}
    rule = create_rule(0.3, 0.5, {"median_match_score": 0.9})
    with pytest.raises(InputError, match=r"0.3 and verifier features >= 0.5\) is too loose"):
        operation(texts, rule=rule, **options)
    operation(texts, rule=replace(rule, verifier=replace(rule.verifier, threshold=0.99)), **options)
    operation(texts, rule=rule, verifier_threshold=0.5, **options)  # voids the evidence
