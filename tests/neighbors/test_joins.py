import numpy as np
import pytest

import naive
import simcut
from brute_force import assert_equal_to_brute_force, generate_clustered_vectors
from simcut import InputError, mine, search, stream_matches

pytestmark = pytest.mark.usefixtures("each_scoring_path")


@pytest.mark.parametrize("measure", naive.MEASURES)
@pytest.mark.parametrize("dtypes", [("f4", "f4"), ("f4", "f2"), ("f2", "f2"), ("f8", "i1")])
def test_few_queries_in_large_corpus_with_ties(rng, measure, dtypes):
    rows = (3 * generate_clustered_vectors(rng, 4000, 40)).round().repeat(2, axis=0)
    assert_equal_to_brute_force(rows[5:7].astype(dtypes[0]), rows.astype(dtypes[1]), measure, 9)


@pytest.mark.parametrize("query_count", [1, 200])
def test_search_error_names_non_finite_row(rng, query_count):
    rows = rng.standard_normal((9000, 300), "f4")
    rows[8765, 3] = np.inf
    with pytest.raises(InputError, match="corpus has NaN or infinity in row 8765"):
        search(rows[:query_count], rows)


def test_hits_are_truthy_only_if_non_empty():
    assert search([[1, 0]], [[1, 0]], threshold=0.5)
    assert not search([[1, 0], [1, 0]], [[0, 1]], threshold=0.5)


def test_deduplicate_rejects_low_precision_rule():
    rule = simcut.Rule(threshold=0.5, evidence={"metrics": {"precision": {"value": 0.37}}})
    with pytest.raises(InputError, match="precision of only 37%"):
        simcut.deduplicate(np.ones((2, 2)), rule=rule)
    assert list(simcut.deduplicate(np.ones((2, 2)), rule=rule, threshold=0.5).keep) == [True, False]


@pytest.mark.parametrize("dtype", ["f2", "i1", "?"])
def test_joins_accept_any_dtype_and_memory_layout(rng, dtype):
    rows = np.asfortranarray((4 * generate_clustered_vectors(rng, 90)).clip(0).astype(dtype))
    for measure in "cosine", "manhattan", "hamming":
        assert_equal_to_brute_force(rows, None, measure, 60)


def test_match_batch_size_is_bounded(monkeypatch):
    monkeypatch.setattr("simcut.neighbors.mining._MAX_BATCH_PAIRS", 50_000)
    batches = [len(batch["left"]) for batch in stream_matches(np.ones((1000, 3)), threshold=1)]
    assert (sum(batches), max(batches) <= 50_000) == (499_500, True)


def test_match_count_exceeding_memory_raises_with_estimate():
    with pytest.raises(InputError, match=r"About 500,000,000,000 pairs.*dedup"):
        mine(np.ones((1_000_000, 2), "f4"), threshold=0.5)


def test_single_row_and_empty_corpora():
    single_row, empty = np.ones((1, 3)), np.ones((0, 3), "f4")
    assert (
        len(mine(single_row, threshold=0))
        == len(mine(single_row, empty, threshold=0))
        == len(mine(empty, threshold=0))
        == 0
    )
    assert (search(single_row, empty).ids.shape, len(search(empty, single_row))) == ((1, 0), 0)
    assert list(simcut.deduplicate(single_row, empty, threshold=0).keep) == [True]


def test_mine_has_no_implicit_pair_limit():
    assert len(mine(np.ones((300, 8)), threshold=0.9)) == 44_850


def test_euclidean_threshold_is_inclusive_and_not_squared():
    assert list(mine([[0, 0], [3, 4]], measure="euclidean", threshold=5).scores) == [5]


def test_catastrophic_cancellation_causes_no_false_positive():
    rows = np.zeros((64, 2048), "f4")
    rows[:, 0], rows[:, 1] = 10_000, np.arange(64)
    assert len(mine(rows, measure="euclidean", threshold=0.5)) == 0


def test_exact_duplicates_match_at_cosine_threshold_one(rng):
    matches = mine(
        np.repeat(rng.standard_normal((200, 384)).astype("f4"), 2, axis=0), threshold=1.0
    )
    assert (list(matches.left), list(matches.right)) == (
        list(range(0, 400, 2)),
        list(range(1, 400, 2)),
    )


def test_search_returns_unpadded_hits_with_normalized_cosine():
    hits = search([[1, 0]], [[1, 0], [10, 10]], top_k=3)
    assert hits.ids.tolist() == [[0, 1]]
    assert hits.scores[0] == pytest.approx([1, 0.7071], abs=1e-4)


def test_search_applies_threshold_unless_matches_only_is_false():
    queries, corpus, rule = (
        [[0], [9]],
        [[3], [1], [2]],
        simcut.Rule(measure="manhattan", threshold=2),
    )
    assert [list(row) for row in search(queries, corpus, rule=rule).ids] == [[1, 2], []]
    assert [list(row) for row in search(queries, corpus, rule=rule, threshold=6).ids] == [
        [1, 2, 0],
        [0],
    ]
    assert search(queries, corpus, rule=rule, matches_only=False).ids.shape == (2, 3)


def test_blank_texts_never_match():
    corpus, model = ["a b", "", "b a", " "], naive.BagOfWordsModel()
    matches = mine(corpus, model=model, threshold=-1)
    assert (list(matches.left), list(matches.right), matches.blank) == ([0], [2], 2)
    assert [sorted(row) for row in search(["a", ""], corpus, model=model).ids] == [[0, 2], []]


def test_invalid_input_error_names_the_cause():
    with pytest.raises(InputError, match="simcut compare"):
        mine(np.eye(2))
    with pytest.raises(InputError, match="other has NaN or infinity in row 1"):
        mine(np.eye(2), [[1, 0], [np.nan, 0]], threshold=0.5)
    with pytest.raises(InputError, match="top_k"):
        search([1, 0], np.eye(2), 0)
    with pytest.raises(InputError, match="queries has vectors of width 3 and corpus of width 2"):
        search([1, 0, 0], np.eye(2))
