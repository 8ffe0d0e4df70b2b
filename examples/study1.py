"""Test the claims of Ortiz Martes et al. (2025) on MRPC, with their protocol and on held-out pairs.

python examples/study1.py msr_paraphrase_train.txt msr_paraphrase_test.txt
"""

import itertools
import sys

import simcut

MODELS = {
    "BERT": "bert-base-nli-mean-tokens",
    "RoBERTa": "all-roberta-large-v1",
    "MPNet": "all-mpnet-base-v2",
}
MEASURES = ["cosine", "dot", "euclidean", "manhattan"]
METRICS = ["accuracy", "balanced_accuracy", "f1"]
STUDY_PROTOCOL = {"in_sample": True, "min_max": True, "grid_step": 0.001}


def format_difference(comparison, a, b):
    """Format a − b with its confidence interval and its multiplicity-adjusted p-value."""
    representatives = {system.name: system.same_as or system.name for system in comparison.systems}
    for test in comparison.pairwise:
        if {test.a, test.b} == {representatives[a], representatives[b]}:
            sign = 1 if test.a == representatives[a] else -1
            low, high = sorted([sign * test.low, sign * test.high])
            return f"{sign * test.difference:+.4f} [{low:+.4f}, {high:+.4f}], p = {test.pvalue:.4f}"
    return "rank-equivalent"


def print_results(comparison):
    systems = {system.name: system for system in comparison.systems}
    for model in MODELS:
        system = systems[f"{model}/cosine"]
        suffix = f" at {system.scaled_threshold:.3f}" if comparison.min_max else ""
        interval = f"[{system.low:.3f}, {system.high:.3f}]"
        print(f"  {system.name:<15} {system.value:.4f} {interval}{suffix}")
    for b, a in itertools.combinations(MODELS, 2):
        print(f"  {a} − {b}, cosine: {format_difference(comparison, f'{a}/cosine', f'{b}/cosine')}")
    for measure in MEASURES[1:]:
        difference = format_difference(comparison, f"BERT/{measure}", "BERT/cosine")
        print(f"  BERT, {measure} − cosine: {difference}")


def main(train_path, test_path):
    for metric in METRICS:
        print(f"\n{metric}: in sample on all pairs, as in the study")
        paths = [train_path, test_path]
        in_sample = simcut.compare(paths, MODELS, MEASURES, metric=metric, **STUDY_PROTOCOL)
        print_results(in_sample)
        print(f"{metric}: threshold fitted on the training set, evaluated on the test set")
        print_results(
            simcut.compare(train_path, MODELS, MEASURES, test_path, metric=metric, verifiers=[])
        )
    optima = in_sample.table("best_values").query("metric in @METRICS")
    print("\nIn-sample optima")
    for column in "value", "scaled_threshold":
        print(optima.pivot(index="system", columns="metric", values=column).round(4), "\n")
    print(in_sample.table("outliers").round(2).sort_values("system").to_string(index=False))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
