"""Large sets of labelled text pairs. A simulation draws some, and the others give the true metrics."""

from dataclasses import dataclass

import numpy as np

import simcut
from simcut.core.pairs import ScoredPairs
from simcut.evaluation.metrics import METRICS
from simcut.verification.verifiers import load_verifier


@dataclass(frozen=True, eq=False)
class PairPool:
    """The pool is also the model: `encode` looks up vectors that were computed once."""

    first: list[str]
    second: list[str]
    labels: np.ndarray
    scores: np.ndarray  # cosine
    vectors: dict[str, np.ndarray]

    @classmethod
    def from_vectors(cls, first, second, labels, vectors):
        """`vectors` has the unit vectors of `first`, then those of `second`."""
        scores = np.einsum("ij,ij->i", *np.split(vectors, 2))
        by_text = dict(zip([*first, *second], vectors, strict=True))
        return cls(list(first), list(second), np.asarray(labels, bool), scores, by_text)

    def encode(self, texts):
        return np.array([self.vectors[text] for text in texts])

    def select_pairs(self, rows):
        first, second = ([side[row] for row in rows] for side in (self.first, self.second))
        return simcut.Pairs(first, second, self.labels[rows])

    def draw_pairs(self, rng, pair_count):
        """Return random pairs, and the rows of the others."""
        rows = rng.permutation(len(self.labels))
        return self.select_pairs(rows[:pair_count]), rows[pair_count:]

    def compute_true_metrics(self, comparison, system, rows):
        """Apply `system`, with its stored classifier, to `rows`."""
        scores, labels = self.scores[rows], self.labels[rows]
        predictions = scores >= (
            system.candidate_threshold if system.verifier else system.threshold
        )
        if system.verifier:
            verifier = load_verifier(comparison.second_stages[system.name].stored, {})
            candidates = ScoredPairs(rows, rows, scores).select(predictions)
            probabilities = verifier.bind_texts(self.first, self.second)(candidates)
            predictions[predictions.nonzero()] = probabilities >= system.threshold
        counts = np.bincount(2 * ~predictions + ~labels, minlength=4)
        return {x: float(METRICS[x].compute_values(counts)) for x in ("mcc", "precision", "recall")}


def generate_pool(pair_count, text_signal=1.0, score_signal=1.0, seed=0):
    """Return pairs whose texts and whose cosine each carry independent evidence of the label.

    At `text_signal=1`, a match changes a word with probability 0.15, and a non-match with 0.45.
    `score_signal` is the distance between the class means of the cosine, in standard deviations.
    """
    rng = np.random.default_rng(seed)
    labels = rng.random(pair_count) < 0.5
    vocabulary = np.array(["".join(word) for word in rng.choice([*"abcdefghijklmnop"], (3000, 6))])
    words = rng.choice(vocabulary, (2, pair_count, 12))
    change_rates = 0.3 + text_signal * np.where(labels, -0.15, 0.15)
    is_copied = rng.random((pair_count, 12)) > change_rates[:, None]
    is_copied[:, 0] = False  # no text occurs twice
    words[1][is_copied] = words[0][is_copied]
    scores = 0.6 + 0.06 * (score_signal * labels + rng.standard_normal(pair_count).clip(-4, 4))
    angles = np.concatenate([np.zeros(pair_count), np.arccos(scores.clip(-1, 1))])
    vectors = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    return PairPool.from_vectors(*([*map(" ".join, side)] for side in words), labels, vectors)
