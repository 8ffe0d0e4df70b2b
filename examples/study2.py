"""Train nine measures on STS-B with the protocol of Kriuk and Kriuk (2024), then a controlled one.

python examples/study2.py DIRECTORY    # contains sts-train.csv, sts-dev.csv and sts-test.csv
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas
import torch

import simcut
from simcut.scoring.measures import find_measure
from simcut.training.measures import compute_scores

MEASURES = [
    *("cosine", "pearson", "jaccard", "dice"),
    *("euclidean", "manhattan", "minkowski", "canberra", "hamming"),
]
METRICS = ["f1", "mcc", "balanced_accuracy"]  # the study's "AUC" is balanced accuracy
THRESHOLDS = np.arange(1, 10) / 10
LABEL_THRESHOLD = 2.5


def get_study_measure(name):
    """Return the study's raw measure, which trains a distance to be large for similar pairs."""
    normalize = torch.nn.functional.normalize
    nonstandard_measures = {
        "hamming": lambda a, b: (normalize(a) - normalize(b)).abs().sum(dim=1),
        "minkowski": lambda a, b: (a - b).abs().sum(dim=1),
        "dice": lambda a, b: 2 * (a * b).sum(dim=1) / (a.sum(dim=1) + b.sum(dim=1) + 1e-7),
    }
    return nonstandard_measures.get(name) or (lambda a, b: compute_scores(find_measure(name), a, b))


def embed_pairs(model, pairs):
    return [simcut.embed(texts, model, cache=False) for texts in (pairs.first, pairs.second)]


def compute_study_metric(metric, graded_labels, scores, threshold, label_threshold):
    """F1 uses only the pairs labelled 0 or 5. The other metrics binarize at `label_threshold`."""
    labels = graded_labels >= label_threshold
    if metric == "f1":
        is_extreme = np.isin(graded_labels, (0, 5))
        labels, scores = graded_labels[is_extreme] == 5, scores[is_extreme]
    sweep = simcut.sweep_thresholds(labels, scores, "similarity", thresholds=[threshold])
    return sweep.values(metric)[0]


def run_study_protocol(pairs, output_directory, seed, epochs):
    sweeps, summary = {metric: {} for metric in METRICS}, {}
    options = {"keep_best": False, "rng": seed, "epochs": epochs}
    for name in MEASURES:
        measure, model_directory = (
            get_study_measure(name),
            output_directory / f"study-{name}-{seed}",
        )
        training = simcut.train(pairs, model_directory, measure, **options)
        rows, embeddings = training.validation_rows, embed_pairs(training.model, pairs)
        scores = measure(*(torch.from_numpy(vectors[rows]) for vectors in embeddings)).numpy()
        labels, record, best_thresholds = pairs.labels[rows], {}, []
        for metric in METRICS:  # the study's label threshold is 5 times the score threshold
            values = [
                compute_study_metric(metric, labels, scores, threshold, round(5 * threshold, 1))
                for threshold in THRESHOLDS
            ]
            sweeps[metric][name] = dict(zip(THRESHOLDS, values, strict=True))
            best_thresholds.append(THRESHOLDS[np.argmax(values)])
            record[f"best {metric}"] = f"{max(values):.3f} ({best_thresholds[-1]})"
        record["multi-objective"] = threshold = np.mean(best_thresholds)
        for metric in METRICS:
            record[metric] = compute_study_metric(
                metric, labels, scores, threshold, LABEL_THRESHOLD
            )
        summary[name] = record
    for metric, table in sweeps.items():
        print_table(f"Study protocol: {metric} by threshold", table)
    print_table("Study protocol: optima (threshold), and multi-objective metrics", summary)


def train_and_score(train, dev, test, output_directory, seed, epochs):
    """Return each network's outputs on `dev` and on `test`. The epoch is selected within `train`."""
    dev_scores, test_scores = {}, {}
    for name in MEASURES:
        model_directory = output_directory / f"controlled-{name}-{seed}"
        training = simcut.train(train, model_directory, name, rng=seed, epochs=epochs)
        for scores, pairs in (dev_scores, dev), (test_scores, test):
            raw_scores = simcut.score_pairs(*embed_pairs(training.model, pairs), name)[name]
            scores[name] = training.as_similarity(raw_scores)
    return dev_scores, test_scores


def run_controlled_protocol(dev, test, dev_scores, test_scores):
    """Fit thresholds on `dev` and evaluate on `test`. Return the systems by metric and measure."""
    dev_pairs = simcut.Pairs(dev.first, dev.second, dev.labels, scores=dev_scores)
    test_pairs = simcut.Pairs(test.first, test.second, test.labels, scores=test_scores)
    comparisons = {
        metric: simcut.compare(dev_pairs, test=test_pairs, metric=metric, match_at=LABEL_THRESHOLD)
        for metric in (*METRICS, "multi_objective", "spearman_r")
    }
    systems = {metric: {s.name: s for s in c.systems} for metric, c in comparisons.items()}
    estimates, thresholds, differences = {name: {} for name in MEASURES}, {}, {}
    for name in MEASURES:
        for metric in "mcc", "spearman_r":
            tests = (t for t in comparisons[metric].pairwise if {t.a, t.b} == {name, "cosine"})
            estimates[name][metric] = repr(systems[metric][name].metrics[metric])
            estimates[name][f"p, {metric} against cosine"] = next((t.pvalue for t in tests), np.nan)
        fitted = {metric: systems[metric][name] for metric in (*METRICS, "multi_objective")}
        multi, mcc = fitted["multi_objective"], fitted["mcc"]
        thresholds[name] = {metric: system.threshold for metric, system in fitted.items()}
        thresholds[name]["range"] = np.ptp([fitted[metric].threshold for metric in METRICS])
        thresholds[name]["mcc interval width"] = mcc.threshold_high - mcc.threshold_low
        differences[name] = {m: multi.metrics[m].value - fitted[m].value for m in METRICS}
        labels, scores = test.labels >= LABEL_THRESHOLD, test_scores[name]
        result = simcut.permutation_test(
            labels, scores, scores, "mcc", (multi.threshold, mcc.threshold), "similarity"
        )
        differences[name]["p for mcc, Bonferroni"] = min(len(MEASURES) * result.pvalue, 1)
    print_table("Controlled protocol: test set metrics", estimates)
    print_table("Fitted thresholds, on outputs in [0, 1]", thresholds)
    print_table("Test set metrics: multi-objective minus metric-specific threshold", differences)
    return systems


def print_table(title, rows):
    frame = pandas.DataFrame.from_dict(rows, orient="index")
    print(f"\n{title}\n{frame.round(3).to_string()}", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, default=1, help="runs of the controlled protocol")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--keep", type=Path, help="output directory for models and loss curves")
    args = parser.parse_args()
    train, dev, test = (
        simcut.read_pairs(args.directory / f"sts-{split}.csv") for split in ("train", "dev", "test")
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory, runs = args.keep or Path(temporary_directory), []
        run_study_protocol(train, output_directory, 0, args.epochs)
        for seed in range(args.seeds):
            print(f"\nSeed {seed}")
            scores = train_and_score(train, dev, test, output_directory, seed, args.epochs)
            runs.append(run_controlled_protocol(dev, test, *scores))
    if args.seeds > 1:
        for metric, title in ("spearman_r", "Spearman"), ("mcc", "MCC"):
            rows = {m: dict(enumerate(run[metric][m].value for run in runs)) for m in MEASURES}
            print_table(f"{title} by seed", rows)


if __name__ == "__main__":
    main()
