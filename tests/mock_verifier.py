"""A verifier and an encoder whose outputs the tests can compute for every pair."""

import threading
import zlib
from dataclasses import dataclass, field

import numpy as np

from brute_force import compute_score_matrix, generate_clustered_vectors
from simcut import Rule
from simcut.scoring.verifier import StoredVerifier


def hash_texts(texts):
    return np.array([zlib.crc32(text.encode()) for text in texts], np.int64)


def compute_probabilities(first_hashes, second_hashes):
    """Uniform and symmetric, independent of the vectors, and 1 for equal texts."""
    probabilities = (first_hashes % 65521 + 1) * (second_hashes % 65521 + 1) % 1009 / 1009
    return np.where(first_hashes == second_hashes, 1.0, probabilities)


@dataclass
class MockVerifier:
    is_expensive: bool = False
    calls: list = field(default_factory=list)  # each call's pairs of texts
    threads: set = field(default_factory=set)

    @property
    def scored_pairs(self):
        return [pair for call in self.calls for pair in call]

    def bind_texts(self, left, right):
        def score_pairs(pairs):
            first, second = [left[row] for row in pairs.left], [right[row] for row in pairs.right]
            self.calls.append([*zip(first, second, strict=True)])
            self.threads.add(threading.current_thread())
            return compute_probabilities(hash_texts(first), hash_texts(second))

        return score_pairs


class LookupModel:
    """Embeds the text "row N" as `vectors[N]`."""

    def __init__(self, vectors):
        self.vectors = vectors

    def encode(self, texts):
        return self.vectors[[int(text.split()[-1]) if text[-1:].isdigit() else 0 for text in texts]]


def create_rule(candidate_threshold, verifier_threshold, evidence=None, **fields):
    verifier = StoredVerifier(
        candidate_threshold=candidate_threshold,
        threshold=verifier_threshold,
        classifier={},
        evidence=evidence or {},
    )
    return Rule(**{"threshold": 0.95, **fields}, verifier=verifier)


class Problem:
    """Texts with copies and tied scores, and both stages' scores for every pair."""

    def __init__(self, row_count, candidate_threshold, verifier_threshold, measure="cosine"):
        rng = np.random.default_rng(row_count)
        vectors = generate_clustered_vectors(rng, row_count, 16).astype("f4")
        vectors[1::9] = vectors[:-1:9]  # different texts with equal scores
        rows = np.where(rng.random(row_count) < 0.1, 7, np.arange(row_count))
        self.texts, self.vectors = [f"row {row}" for row in rows], vectors[rows]
        self.rule = create_rule(candidate_threshold, verifier_threshold, measure=measure)
        self.options = {"rule": self.rule, "model": LookupModel(vectors), "cache": False}
        self.scores = compute_score_matrix(self.vectors, self.vectors, measure)
        hashes, sign = hash_texts(self.texts), 1 if measure == "cosine" else -1
        self.probabilities = compute_probabilities(hashes[:, None], hashes)
        self.is_candidate = sign * self.scores >= sign * candidate_threshold
        self.is_match = self.is_candidate & (self.probabilities >= verifier_threshold)
        self.signed_scores = np.where(self.is_match, sign * self.scores, -np.inf)

    def assert_scores(self, left, right, scores, verifier_scores):
        np.testing.assert_equal(scores, self.scores[left, right])
        np.testing.assert_equal(verifier_scores, self.probabilities[left, right])

    def assert_hits(self, hits, top_k):
        assert hits.verified
        for row, ids in enumerate(hits.ids):
            expected = np.argsort(-self.signed_scores[row], kind="stable")[:top_k]
            np.testing.assert_equal(ids, expected[self.is_match[row, expected]])
            self.assert_scores(row, ids, hits.scores[row], hits.verifier_scores[row])

    def assert_duplicates(self, result, split=None):
        """With `split`, the rows before it were deduplicated against the others."""
        expected = np.full(split or len(self.texts), -1)
        for row, scores in enumerate(self.signed_scores[:split]):
            scores = scores[split:] if split else np.where(expected < 0, scores, -np.inf)[:row]
            expected[row] = scores.argmax() if scores.max(initial=-np.inf) > -np.inf else -1
        np.testing.assert_equal(result.duplicate_of, expected)
        rows = np.flatnonzero(expected >= 0)
        assert result.verified
        assert np.isnan(result.verifier_scores[result.keep]).all()
        scores = result.scores[rows], result.verifier_scores[rows]
        self.assert_scores(rows, expected[rows] + (split or 0), *scores)
