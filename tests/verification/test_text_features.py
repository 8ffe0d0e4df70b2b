"""Tokens and features against slow references built from regular expressions and sets."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simcut.verification.features import FEATURE_NAMES, compute_features, find_near_copies
from simcut.verification.tokenization import (
    TokenStore,
    compute_word_rarities,
    create_word_table,
    tokenize_texts,
)

WORDS = ["the", "cat", "dog", "and", "not", "chased", "42", "420", "x100", "x100b"]
SENTENCES = st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join)


@pytest.fixture(scope="module")
def word_table():
    """Every word has weight 1."""
    return create_word_table(np.empty(0, int), np.empty(0, int))


def get_keys(text, word_table):
    return tokenize_texts([text], word_table).tokens["key"].tolist()


def describe_pair(first, second, word_table):
    """Return the features by name, before their square root is taken."""
    sides = (tokenize_texts([text], word_table) for text in (first, second))
    values = compute_features(*sides, np.zeros(1)).values[0].astype(float)
    return dict(zip(FEATURE_NAMES.tolist(), (values**2).round(4), strict=True))


@given(st.lists(st.text("abAB19 !?/\n", max_size=20), max_size=5))
def test_tokens_are_the_runs_of_letters_and_digits(word_table, texts):
    tokens, _, spans = tokenize_texts(texts, word_table)
    expected = [re.findall(r"\w+", text.lower()) for text in texts]
    assert (spans[:, 2] - spans[:, 0]).tolist() == list(map(len, expected))
    words, keys = [*itertools.chain(*expected)], tokens["key"].tolist()
    assert tokens["length"].tolist() == list(map(len, words))
    assert [keys.index(key) for key in keys] == [words.index(word) for word in words]


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("Crème BRÛLÉE!", "creme brulee", True),
        ("cafe\u0301", "café", True),
        ("don\u2019t", "dont", True),
        ("Straße", "STRASSE", True),
        ("KDL-40, wait...5", "kdl 40 wait 5", True),
        ("1,000", "1000", True),
        ("1,5 mg", "1.5 mg", True),
        ("\uff21\uff11", "a1", True),
        ("٤٢", "42", True),
        ("zero\u200bwidth", "zerowidth", True),
        ("東京タワー", "東 京 タ ワ ー", True),
        ("\u22125", "-5", True),
        ("1,5 mg", "15 mg", False),
        ("at -5", "at 5", False),
        ("x=-1", "x=1", False),
        (".5 mg", "5 mg", False),
        ("C++", "C#", False),
        ("$5", "€5", False),
        ("👍", "👎", False),
        ("dưa", "dứa", False),
        ("दिन", "दीन", False),
    ],
)
def test_spellings_have_the_same_tokens_only_if_they_mean_the_same(
    word_table, first, second, is_same
):
    assert (get_keys(first, word_table) == get_keys(second, word_table)) == is_same


@given(SENTENCES, SENTENCES)
def test_word_features_equal_their_definitions(word_table, first, second):
    actual, (a, b) = describe_pair(first, second, word_table), (first.split(), second.split())
    definitions = {
        "token_count": lambda x, y: len(x),
        "absent_tokens": lambda x, y: sum(word not in y for word in x),
        "absent_numbers": lambda x, y: sum(word.isdigit() and word not in y for word in x),
        "shared_numbers": lambda x, y: sum(word.isdigit() and word in y for word in x),
        "negations": lambda x, y: x.count("not"),
        "repeated_weight": lambda x, y: sum(max(x.count(w) - y.count(w), 0) for w in set(y)),
    }
    for name, define in definitions.items():
        assert [actual[f"min_{name}"], actual[f"max_{name}"]] == sorted(
            [define(a, b), define(b, a)]
        )

    def compute_absent_fraction(x, y):
        x, y = ("".join(words) + "$$" for words in (x, y))
        return np.mean([x[i : i + 3] not in y for i in range(len(x) - 2)] or [0])

    expected = max(compute_absent_fraction(a, b), compute_absent_fraction(b, a))
    assert actual["max_absent_trigram_fraction"] == pytest.approx(expected, abs=1e-3)


@given(st.permutations(range(8)))
def test_moved_tokens_are_those_outside_the_longest_common_subsequence(word_table, order):
    lengths = []
    for k, value in enumerate(order):
        lengths.append(1 + max((lengths[j] for j in range(k) if order[j] < value), default=0))
    actual = describe_pair(" ".join(WORDS[:8]), " ".join(WORDS[k] for k in order), word_table)
    assert actual["moved_tokens"] == 8 - max(lengths)
    assert actual["blocks"] == 1 + np.count_nonzero(np.diff(order) != 1)


@given(SENTENCES | st.text(max_size=30), SENTENCES | st.text(max_size=30))
def test_features_are_finite_and_symmetric(word_table, first, second):
    actual = describe_pair(first, second, word_table)
    assert actual == describe_pair(second, first, word_table)
    assert np.isfinite(list(actual.values())).all()


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("plants safe for cats", "plants aren't safe for cats", {"one_sided_negation": 1}),
        ("Das ist sicher", "Das ist nicht sicher", {"one_sided_negation": 1, "insertions": 1}),
        ("我喜欢猫", "我不喜欢猫", {"one_sided_negation": 1}),
        ("raise my limit", "lower my limit", {"word_replacements": 1, "other_first_token": 1}),
        ("Convert 50 euros to dollars", "Convert 50 dollars to euros", {"pivots": 1}),
        ("buy cats and dogs", "buy dogs and cats", {"pivots": 0, "conjunction_pivots": 1}),
        ("sony kdl40v4100 tv", "sony KDL-40V4100", {"min_longest_shared_code": 49}),
        ("sony kdl40v4100 tv", "sony kdl40v4150", {"max_nearest_code": 0.7, "min_absent_codes": 1}),
        ("aspirin 500mg", "aspirin 1500mg", {"max_longest_shared_code": 0, "min_absent_codes": 1}),
        ("fee of 500", "fee of 5000", {"max_longest_shared_code": 0, "min_absent_numbers": 1}),
        ("my dishwasher", "my dish washer", {"max_longest_respaced": 100, "max_novel_weight": 0}),
    ],
)
def test_each_kind_of_difference_has_a_feature(word_table, first, second, expected):
    actual = describe_pair(first, second, word_table)
    assert {name: actual[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ("please increase my maximum limit in Austria now, thanks", True),
        ("please increse my maximum limit in Austria", True),
        ("please increase my maximun limit in Austria", True),
        ("please decrease my maximum limit in Austria", False),
        ("please increase my minimum limit in Austria", False),
        ("please increase me maximum limit in Austria", False),
        ("please increase my maximum limit in Austrea", False),
        ("please never increase my maximum limit in Austria", False),
        ("please increase my maximum limit in Austria by 50", False),
        ("please increase my maximum limit in Austria as of today", False),
        ("please increase my limit maximum in Austria", False),
    ],
)
def test_near_copies(word_table, second, expected):
    texts = "please increase my maximum limit in Austria", second
    features = compute_features(*(tokenize_texts([x], word_table) for x in texts), np.zeros(1))
    assert find_near_copies(features.values).tolist() == [expected]


def test_long_repetitive_texts_are_aligned(word_table):
    actual = describe_pair("a b " * 50_000, "a b " * 50_000 + "c", word_table)
    assert (actual["blocks"], actual["insertions"], actual["max_absent_tokens"]) == (1, 1, 1)


def test_rarity_falls_with_the_number_of_distinct_texts_that_have_a_word():
    texts = [f"all all {'half' * (k % 2)} {'few' * (k < 4)} only{k}" for k in range(100)]
    table = create_word_table(*compute_word_rarities(texts + texts[:1] * 50))
    weights = tokenize_texts(["all half few only0 new"], table).tokens["weight"]
    assert weights[0] < weights[1] < weights[2] < weights[3] == weights[4] == 1


def test_store_reads_only_the_requested_texts_from_any_thread(word_table, rng):
    class Texts(list):
        def __getitem__(self, row):
            assert row % 2
            return super().__getitem__(row)

    texts = [" ".join(rng.choice(WORDS, rng.integers(9))) for _ in range(2000)]
    store, batches = TokenStore(Texts(texts), word_table), rng.integers(1000, size=(60, 40)) * 2 + 1
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(store.get_rows, batches))
    for rows, (tokens, _, spans) in zip(batches, results, strict=True):
        actual = [key for span in spans for key in tokens["key"][span[0] : span[2]]]
        assert actual == get_keys(" ".join(texts[row] for row in rows), word_table)
