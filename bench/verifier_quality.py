"""Print the two tables of docs/verifiers.md. SIMCUT_DATA names the directory of public data."""

import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

import simcut

DATA = Path(os.environ["SIMCUT_DATA"])
MULTILINGUAL_MODEL = "paraphrase-multilingual-MiniLM-L12-v2"
DRAW_COUNT = 5  # of small training sets


def read_pair_frame(path):
    pairs = simcut.read_pairs(DATA / path)
    return pd.DataFrame({"first": pairs.first, "second": pairs.second, "label": pairs.labels})


def read_catalogues():
    """Return each shop's records as texts, by id."""
    for name in "abt", "buy":
        table = pd.read_csv(DATA / f"abt-buy/{name}.csv", dtype=str, index_col="id").fillna("")
        yield table.agg(" ".join, axis=1).str.strip()


def read_product_pairs(split):
    (abt, buy), ids = read_catalogues(), pd.read_csv(DATA / f"abt-buy/{split}.csv")
    first, second = abt[ids.abt_id].to_numpy(), buy[ids.buy_id].to_numpy()
    return pd.DataFrame({"first": first, "second": second, "label": ids.label})


def draw_banking_pairs(split, kind, pair_count):
    """Pair random queries with a partner of the given kind. A shared intent is a match."""
    table, rng = pd.read_csv(DATA / f"banking77/{split}.csv"), np.random.default_rng(0)
    texts, intents = table.text.to_numpy(), table.category.to_numpy()
    rows = rng.permutation(len(table))[:pair_count]
    if kind == "balanced":
        pools = (np.flatnonzero((intents == intents[row]) == k % 2) for k, row in enumerate(rows))
        partners = [rng.choice(pool[pool != row]) for pool, row in zip(pools, rows, strict=True)]
    else:
        if kind == "neighbors":
            vectors, ranks = (
                simcut.embed(list(texts)),
                rng.integers(len(table) // 75, size=len(rows)),
            )
            similarities = vectors[rows] @ vectors.T
        else:  # the greatest word overlap, as in PAWS
            words, ranks = CountVectorizer(binary=True).fit_transform(texts), 0
            shared, sizes = (words[rows] @ words.T).toarray(), np.ravel(words.sum(axis=1))
            similarities = shared / (sizes[rows, None] + sizes - shared)
        similarities[np.arange(len(rows)), rows] = -1
        partners = np.argsort(-similarities, kind="stable")[np.arange(len(rows)), ranks]
    labels = (intents[rows] == intents[partners]).astype(int)
    return pd.DataFrame({"first": texts[rows], "second": texts[partners], "label": labels})


def draw_training_sets(training, label_count):
    return [training.sample(label_count, random_state=seed) for seed in range(DRAW_COUNT)]


def run_comparison(training, test=None, model=None):
    def to_tuple(frame):
        return list(frame["first"]), list(frame["second"]), frame["label"].to_numpy()

    test = None if test is None else to_tuple(test)
    return simcut.compare(to_tuple(training), model, "cosine", test, n_resamples=1999)


def print_pair_row(title, training, test, label_count=None, model=None):
    """With `label_count`, print means over random training sets, and the range of the default's."""
    draws = draw_training_sets(training, label_count) if label_count else [training]
    comparisons = [run_comparison(draw, test, model) for draw in draws]
    cosine, verified = (
        [
            s.metrics["mcc"]
            for c in comparisons
            for s in c.systems
            if bool(s.verifier) == is_verified
        ]
        for is_verified in (False, True)
    )
    default = [comparison.systems[0].metrics["mcc"] for comparison in comparisons]
    means = (np.mean([x.value for x in estimates]) for estimates in (cosine, verified, default))
    values = [estimate.value for estimate in default]
    spread = f"[{default[0].low:.3f}, {default[0].high:.3f}]"
    spread = f"({min(values):.3f} to {max(values):.3f})" if label_count else spread
    selected_count = sum(comparison.rule.verifier is not None for comparison in comparisons)
    cells = " | ".join(f"{mean:.3f}" for mean in means)
    if any(c.rule.verifier and c.systems[1].verdict == "better" for c in comparisons):
        title += " (significantly worse than cosine)"
    print(f"| {title} | {len(draws[0]):,} | {cells} {spread} | {selected_count} of {len(draws)} |")


def print_corpus_row(title, training_sets, corpora, is_match):
    """Compare each rule's matches with as many of cosine's best as hold as many true matches."""
    counts = []
    for training in training_sets:
        rule = run_comparison(training).rule
        matches = simcut.mine(*corpora, rule=rule)
        true_count = is_match[matches.left, matches.right].sum()
        threshold = min(rule.candidate_threshold or 1, rule.threshold)
        candidates = simcut.mine(*corpora, threshold=threshold)
        is_true = is_match[candidates.left, candidates.right][np.argsort(-candidates.scores)]
        cosine_count = np.searchsorted(np.cumsum(is_true), true_count) + 1 if true_count else 0
        counts.append((true_count, len(matches), cosine_count))
    true_count, *match_counts = np.mean(counts, axis=0)
    precisions = " | ".join(f"{true_count / count:.3f}" for count in match_counts)
    note = "" if rule.verifier else " (no verifier selected)"
    print(f"| {title}{note} | {true_count:,.0f} | {precisions} |")


def main():
    warnings.filterwarnings("ignore", "The model")
    mrpc = [read_pair_frame(f"mrpc/msr_paraphrase_{split}.txt") for split in ("train", "test")]
    paws, german = read_pair_frame("paws/dev.tsv"), read_pair_frame("stsb/stsb-de-test.csv")
    products = [read_product_pairs(split) for split in ("train", "test")]
    stsb = [read_pair_frame(f"stsb/sts-{split}.csv") for split in ("train", "test")]
    banking = {
        kind: [draw_banking_pairs("train", kind, 4000), draw_banking_pairs("test", kind, 3000)]
        for kind in ("balanced", "neighbors", "overlap")
    }
    print("| pairs | labels | cosine | verified | default rule | verifier selected |")
    print("|---|--:|--:|--:|---|--:|")
    for title, splits, label_counts in (
        ("MRPC", mrpc, (None, 300)),
        ("PAWS", (paws[:4000], paws[4000:]), (1000, 300)),
        ("Abt-Buy", products, (None, 300)),
        ("STS-B", stsb, (None, 300)),
        *((f"Banking77, {kind}", splits, (None, 300)) for kind, splits in banking.items()),
    ):
        for label_count in label_counts:
            print_pair_row(title, *splits, label_count)
    print_pair_row("STS-B in German", german[::2], german[1::2], model=MULTILINGUAL_MODEL)

    print("\n| corpus, labels | true matches | precision | cosine's, at that recall |")
    print("|---|--:|--:|--:|")
    queries = pd.read_csv(DATA / "banking77/test.csv")
    has_same_intent = np.equal.outer(*[pd.factorize(queries.category)[0]] * 2)
    other_domains = {"PAWS": draw_training_sets(paws[:4000], 1000), "MRPC": mrpc[:1]}
    for title, draws in ({kind: x[:1] for kind, x in banking.items()} | other_domains).items():
        print_corpus_row(f"Banking77, {title}", draws, [list(queries.text)], has_same_intent)
    (abt, buy), ids = read_catalogues(), pd.read_csv(DATA / "abt-buy/matches.csv")
    is_listed = np.zeros((len(abt), len(buy)), bool)
    is_listed[abt.index.get_indexer(ids.abt_id), buy.index.get_indexer(ids.buy_id)] = True
    own_labels = {"its own": products[:1], "300 of its own": draw_training_sets(products[0], 300)}
    for title, draws in (own_labels | other_domains).items():
        print_corpus_row(f"Abt-Buy, {title}", draws, [list(abt), list(buy)], is_listed)


if __name__ == "__main__":
    main()
