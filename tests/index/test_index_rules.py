"""The threshold check of an index, and arguments that a method cannot apply."""

import numpy as np
import pytest
import scipy.sparse

import simcut
from simcut import Index, InputError, Rule
from simcut.index import rule_check

VECTORS = np.random.default_rng(0).standard_normal((900, 32), "f4")
LOOSE_RULE = Rule(threshold=0.35, evidence={"median_match_score": 0.9})
STRICT_RULE = Rule(threshold=0.8, evidence={"median_match_score": 0.9})


@pytest.mark.parametrize("threshold", [0.1, 0.35, 0.45, 0.55, 0.8])
@pytest.mark.parametrize("group_size", [1, 100])
def test_build_rejects_the_same_rules_as_deduplicate(threshold, group_size):
    rule = Rule(threshold=threshold, evidence=LOOSE_RULE.evidence)
    corpus, messages = VECTORS[::group_size].repeat(group_size, 0), ["", ""]
    for k, function in enumerate([simcut.deduplicate, Index.build]):
        try:
            function(corpus, rule=rule)
        except InputError as error:
            messages[k] = str(error)
    assert messages[1] == messages[0].replace("nothing was dropped", "no index was built")


def test_check_extrapolates_from_sampled_rows(monkeypatch):
    monkeypatch.setattr(rule_check, "_MAX_SAMPLED_ROWS", 300)
    with pytest.raises(InputError, match=r"too loose.*no index was built.*about [34] others"):
        Index.build(VECTORS, rule=Rule(threshold=0.46, evidence=LOOSE_RULE.evidence))


def test_check_uses_tuning_queries():
    """The rows match each other, but no query matches any."""
    queries = np.pad(VECTORS[:200], [(0, 0), (32, 0)])
    index = Index.build(np.pad(VECTORS, [(0, 0), (0, 32)]), rule=LOOSE_RULE, queries=queries)
    assert not index.search(queries)


def test_imprecise_rule_is_rejected_for_empty_corpus():
    rule = Rule(threshold=0.5, evidence={"metrics": {"precision": {"value": 0.3}}})
    with pytest.raises(InputError, match=r"only 30%.*no index was built"):
        Index.build([], rule=rule)


def test_explicit_threshold_disables_check_after_reload(tmp_path):
    Index.build(VECTORS[:400], rule=LOOSE_RULE, threshold=LOOSE_RULE.threshold).save(tmp_path)
    (index := Index.load(tmp_path)).add(VECTORS[400:])
    assert len(index.search(VECTORS[0], None).ids[0]) > 5


@pytest.mark.parametrize("batch_size", [1, 450])
def test_growing_index_rejects_loose_rule(batch_size, tmp_path):
    Index.build([], rule=LOOSE_RULE).save(tmp_path)
    index, row_count = Index.load(tmp_path), 0
    with pytest.raises(InputError, match=r"too loose.*no rows were added.*--threshold"):  # noqa: PT012
        while True:
            row_count += len(index.add(VECTORS[row_count:][:batch_size]))
            assert row_count < 300
    assert len(index) == row_count
    index.add(VECTORS[row_count:400], threshold=0.3)
    index.add(VECTORS[400:])
    assert (len(index), index.rule.threshold) == (900, 0.3)


def test_search_checks_its_rule_once(monkeypatch):
    index = Index.build(VECTORS)
    for _ in range(2):
        with pytest.raises(InputError, match=r"too loose.*no search was run"):
            index.search(VECTORS[0], rule=LOOSE_RULE)
    assert index.search(VECTORS[0], rule=LOOSE_RULE, threshold=0.35)
    assert index.search(VECTORS[0], rule=LOOSE_RULE, matches_only=False)
    assert index.search(VECTORS[0], rule=STRICT_RULE)
    monkeypatch.delattr(rule_check, "check_threshold_precision")
    assert index.search(VECTORS[1], rule=STRICT_RULE)


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda _: Index.build(VECTORS, trust_truncated=True), "trust_truncated"),
        (lambda _: Index.build(VECTORS, 1, factory="SQ8"), "exact search.*factory='SQ8'"),
        (lambda _: Index.build([], texts=["a"]), "1 texts for 0 rows"),
        (lambda path: Index.load(path, threshold=0.5), "threshold"),
        (lambda path: Index.editing(path, measure="dot").__enter__(), "measure"),
        (lambda path: Index.load(path).add(np.eye(3), rule=STRICT_RULE), "rule"),
    ],
)
def test_inapplicable_argument_raises_input_error(operation, message, tmp_path):
    Index.build(np.eye(3)).save(tmp_path)
    with pytest.raises(InputError, match=message):
        operation(tmp_path)


def test_sparse_matrix_is_handled_as_in_search():
    def get_outcome(search):
        try:
            return search(scipy.sparse.csr_array(np.eye(3))).ids.tolist()
        except InputError as error:
            return str(error)

    expected = get_outcome(lambda corpus: simcut.search([3, 1, 2], corpus))
    assert get_outcome(lambda corpus: Index.build(corpus).search([3, 1, 2])) == expected
