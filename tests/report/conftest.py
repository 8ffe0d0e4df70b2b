import numpy as np
import pytest

import naive
import simcut
from pair_pools import generate_pool

MARKUP_STRINGS = [
    "</script><script>window.injected = 1</script>",
    "<img src=x onerror='window.injected = 1'>",
    "<!-- <script> {{ 7 * 7 }} & \u2028 $\\frac{$ 数据",
]


@pytest.fixture(scope="session")
def comparison(examples):
    models = {"wide": naive.BagOfWordsModel(48), "narrow": naive.BagOfWordsModel(6)}
    measures = ["cosine", "dot", "manhattan", "hamming"]
    return simcut.compare(examples / "pairs.tsv", models, measures, verifiers=[], n_resamples=199)


@pytest.fixture(scope="session")
def verified_comparison():
    """A comparison that selects a verifier behind a distance. Every first text contains markup."""
    pool = generate_pool(300, text_signal=1.4)
    first = [f"{text} {MARKUP_STRINGS[i % 3]}" for i, text in enumerate(pool.first)]
    pool = pool.from_vectors(first, pool.second, pool.labels, pool.encode(pool.first + pool.second))
    pairs, test = pool.select_pairs(range(150)), pool.select_pairs(range(150, 300))
    return simcut.compare(pairs, {"m": pool}, "manhattan", test, n_resamples=199)


@pytest.fixture(scope="session")
def markup_comparison():
    """A comparison with weights and a test set, whose texts and system names all contain markup."""
    rng = np.random.default_rng(0)

    def make_pairs(split):
        labels = np.arange(120) % 2
        scores = {f"_{name}": labels + rng.standard_normal(120) for name in MARKUP_STRINGS}
        texts = [
            [f"{MARKUP_STRINGS[i % 3]} {split} {side} {i}" for i in range(120)] for side in "ab"
        ]
        return simcut.Pairs(*texts, labels, weights=rng.integers(1, 4, 120), scores=scores)

    return simcut.compare(make_pairs("tuning"), test=make_pairs("test"), n_resamples=199)


@pytest.fixture(scope="session", params=["tuning set", "weighted test set"])
def masked_comparison(request):
    """A comparison in which every seventh pair has a blank text, and so matches at no threshold."""
    rng = np.random.default_rng(0)

    def make_pairs(pair_count, weights=None):
        labels, words = rng.random(pair_count) < 0.5, rng.integers(0, 500, (2, pair_count, 8))
        is_copied = rng.random((pair_count, 8)) < np.where(labels, 0.6, 0.3)[:, None]
        words[1][is_copied] = words[0][is_copied]
        first, second = ([" ".join(f"w{word}" for word in text) for text in side] for side in words)
        first[::7] = [""] * len(first[::7])
        return simcut.Pairs(first, second, labels, weights=weights)

    test = make_pairs(150, rng.integers(1, 4, 150)) if "test" in request.param else None
    models, measures = {"model": naive.BagOfWordsModel(48)}, ["cosine", "manhattan"]
    return simcut.compare(make_pairs(200), models, measures, test, verifiers=[], n_resamples=99)
