"""Baseline for `simcut compare` on MRPC: python compare.py TRAIN TEST MODEL"""

import csv
import json
import sys

import numpy as np
import pandas
from scipy import stats
from sentence_transformers import SentenceTransformer
from sklearn import metrics

train, test = (pandas.read_csv(path, sep="\t", quoting=csv.QUOTE_NONE) for path in sys.argv[1:3])
pairs, model = pandas.concat([train, test]), SentenceTransformer(sys.argv[3])
a, b = (model.encode(pairs[name].tolist()) for name in ("#1 String", "#2 String"))
train_labels, test_labels = train.Quality.to_numpy(bool), test.Quality.to_numpy(bool)

differences, magnitudes = abs(a - b), abs(a) + abs(b)
centred = [x - x.mean(axis=1, keepdims=True) for x in (a, b)]
signed_scores = {
    "cosine": 1 - metrics.pairwise.paired_cosine_distances(a, b),
    "dot": np.vecdot(a, b),
    "pearson": 1 - metrics.pairwise.paired_cosine_distances(*centred),
    "dice": 2 * np.vecdot(a, b) / (np.vecdot(a, a) + np.vecdot(b, b)),
    "jaccard": (magnitudes - differences).sum(axis=1) / (magnitudes + differences).sum(axis=1),
    "euclidean": -metrics.pairwise.paired_euclidean_distances(a, b),
    "manhattan": -differences.sum(axis=1),
    "minkowski": -np.linalg.norm(differences, 3, axis=1),
    "canberra": -(differences / magnitudes).sum(axis=1),
    "hamming": -((a > 0) != (b > 0)).mean(axis=1),
}


def compute_mcc_from_counts(tp, fp, fn, tn):
    return (tp * tn - fp * fn) / np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn) + 1e-9)


def compute_mcc(labels, predicted, axis=-1):
    masks = labels & predicted, ~labels & predicted, labels & ~predicted, ~labels & ~predicted
    return compute_mcc_from_counts(*(mask.sum(axis, dtype=float) for mask in masks))


def compute_mcc_difference(first, second, axis):
    return compute_mcc(test_labels, first > 0, axis) - compute_mcc(test_labels, second > 0, axis)


results, predictions = {}, {}
options = {"vectorized": True, "n_resamples": 10_000, "batch": 500, "rng": 0}
for name, scores in signed_scores.items():
    fpr, tpr, thresholds = metrics.roc_curve(
        train_labels, scores[: len(train)], drop_intermediate=False
    )
    tp, fp = tpr * train_labels.sum(), fpr * (~train_labels).sum()
    best_index = compute_mcc_from_counts(tp, fp, tp[-1] - tp, fp[-1] - fp).argmax()
    predictions[name] = scores[len(train) :] >= thresholds[best_index : best_index + 2].mean()
    samples = test_labels, predictions[name]
    bootstrap = stats.bootstrap(samples, compute_mcc, paired=True, method="percentile", **options)
    results[name] = {"mcc": compute_mcc(*samples), "interval": list(bootstrap.confidence_interval)}
for name in list(signed_scores)[1:]:
    samples = predictions[name].astype(np.int8), predictions["cosine"].astype(np.int8)
    results[name]["pvalue"] = stats.permutation_test(
        samples, compute_mcc_difference, permutation_type="samples", **options
    ).pvalue
print(json.dumps(results))
