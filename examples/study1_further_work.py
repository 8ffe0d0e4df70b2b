"""Test the further work that Ortiz Martes et al. (2025) propose, with all-MiniLM-L6-v2.

python examples/study1_further_work.py {pooling,minkowski,base-rate} TRAIN_FILE TEST_FILE
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import simcut

MODEL, LAYER_COUNT = "all-MiniLM-L6-v2", 6
ORDERS = [1, 1.25, 1.5, 2, 2.5, 3, 4, 6, 10]
BASE_RATES = [0.1, 0.3, 0.5, 0.9]
REPLICATE_COUNT = 200


def compute_scores(pairs, model, measures):
    return simcut.score_pairs(
        simcut.embed(pairs.first, model), simcut.embed(pairs.second, model), measures
    )


def format_interval(value, low, high, sign=""):
    return f"{value:{sign}.3f} [{low:{sign}.3f}, {high:{sign}.3f}]"


def print_test_results(labels, systems):
    """`systems` maps a name to (test scores, threshold, measure). The first is the baseline."""
    baseline = next(iter(systems.values()))
    for name, system in systems.items():
        scores, both_thresholds, both_measures = zip(system, baseline, strict=True)
        for metric, thresholds in ("mcc", both_thresholds), ("roc_auc", None):
            threshold = thresholds and thresholds[0]
            result = simcut.bootstrap(labels, scores[0], metric, threshold, both_measures[0])
            line = (
                f"{name:<15} {metric:<8} {format_interval(result.value, result.low, result.high)}"
            )
            if system is not baseline:
                test = simcut.permutation_test(labels, *scores, metric, thresholds, both_measures)
                difference = format_interval(test.difference, test.low, test.high, "+")
                line += f"  difference {difference}, p = {test.pvalue:.4f}"
            print(line, flush=True)


def run_pooling_study(train, test):
    """With a frozen encoder, training does not change mean pooling, so the baseline is MODEL."""
    with tempfile.TemporaryDirectory() as directory:
        models = {"mean": MODEL}
        for pooling in "token-weights", "layer-weights":
            held_out_path = Path(directory, f"{pooling}.parquet")  # one seed gives one split
            training = simcut.train(
                train,
                Path(directory, pooling),
                base_model=MODEL,
                pooling=pooling,
                frozen_layers=LAYER_COUNT,
                epochs=2,
                validation=0.1,
                test_out=held_out_path,
            )
            print(pooling, "validation losses:", np.round(training.validation_losses, 4))
            models[pooling] = training.model
        tuning, systems = simcut.read_pairs(held_out_path), {}
        for name, model in models.items():
            scores = [compute_scores(pairs, model, "cosine")["cosine"] for pairs in (tuning, test)]
            threshold = simcut.choose_threshold(tuning.labels, scores[0]).threshold
            systems[name] = scores[1], threshold, "cosine"
        print_test_results(test.labels, systems)


def run_minkowski_study(train, test):
    """Select the order by out-of-bag MCC on `train`. On unit vectors, order 2 ranks as cosine does."""
    measures = [f"minkowski:{order}" for order in ORDERS]
    scores, test_scores = (compute_scores(pairs, MODEL, measures) for pairs in (train, test))
    choices = {
        name: simcut.choose_threshold(train.labels, scores[name], measure=name) for name in measures
    }
    for name, choice in choices.items():
        print(f"{name:<15} out of bag {format_interval(choice.value, choice.low, choice.high)}")
    best_name = max(choices, key=lambda name: choices[name].value)
    print(f"selected: {best_name}")
    names = "minkowski:2", best_name
    systems = {name: (test_scores[name], choices[name].threshold, name) for name in names}
    print_test_results(test.labels, systems)


def compute_metric(metric, labels, predictions):
    if metric == "accuracy":
        return np.mean(labels == predictions)
    return 2 * np.sum(labels & predictions) / (labels.sum() + predictions.sum())


def run_base_rate_study(train, test):
    """Each replicate resamples `train`, and resamples `test` to a given fraction of matches."""
    rng = np.random.default_rng(0)
    labels, test_labels = train.labels, test.labels
    scores, test_scores = (compute_scores(p, MODEL, "cosine")["cosine"] for p in (train, test))
    class_rows = np.flatnonzero(test_labels), np.flatnonzero(~test_labels)
    print(f"Matches in the training pairs: {labels.mean():.3f}")
    for rate in BASE_RATES:
        # Drawing more pairs than a class has would understate the variance.
        pair_count = int(min(len(class_rows[0]) / rate, len(class_rows[1]) / (1 - rate)))
        match_count = round(rate * pair_count)
        estimates, values = [], {"accuracy": [], "f1": []}
        for _ in range(REPLICATE_COUNT):
            rows = rng.integers(len(labels), size=len(labels))
            test_rows = np.concatenate(
                [*map(rng.choice, class_rows, (match_count, pair_count - match_count))]
            )
            tuning, unlabelled = (labels[rows], scores[rows]), test_scores[test_rows]
            try:
                estimate = simcut.estimate_base_rate(*tuning, unlabelled).rate
                estimates.append(estimate)
            except simcut.InputError:
                estimate = None  # falls back to the fixed threshold
            for metric, metric_values in values.items():
                choices = (
                    simcut.choose_threshold(*tuning, metric, base_rate=base_rate, n_resamples=1)
                    for base_rate in (None, estimate, rate)
                )
                predictions = (unlabelled >= choice.threshold for choice in choices)
                metric_values.append(
                    [compute_metric(metric, test_labels[test_rows], p) for p in predictions]
                )
        print(
            f"rate {rate}, {pair_count} pairs: estimate {summarize_replicates(estimates)}, "
            f"rejected {REPLICATE_COUNT - len(estimates)}"
        )
        for metric, metric_values in values.items():
            fixed, estimated, known = np.transpose(metric_values)
            print(
                f"  {metric:<8} fixed {fixed.mean():.3f}; gain with the estimate "
                f"{summarize_replicates(estimated - fixed, '+')}, with the true rate "
                f"{summarize_replicates(known - fixed, '+')}",
                flush=True,
            )


def summarize_replicates(values, sign=""):
    return format_interval(np.mean(values), *np.quantile(values, [0.025, 0.975]), sign)


STUDIES = {
    "pooling": run_pooling_study,
    "minkowski": run_minkowski_study,
    "base-rate": run_base_rate_study,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("train_file")
    parser.add_argument("test_file")
    arguments = parser.parse_args()
    paths = arguments.train_file, arguments.test_file
    STUDIES[arguments.study](*map(simcut.read_pairs, paths))
