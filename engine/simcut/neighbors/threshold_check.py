"""Detect, without labels, that a rule's threshold is far too loose for a corpus.

About half of labelled pairs are matches, but almost no pairs of a corpus are. A threshold that is
precise on the former can therefore yield mostly false positives on the latter.
"""

import contextlib
import sys
from typing import NamedTuple

import numpy as np

from simcut.core.errors import InputError
from simcut.core.pairs import ScoredPairs
from simcut.neighbors.join import SimilarityJoin
from simcut.scoring.measures import apply_threshold
from simcut.scoring.pairs import PairScorer
from simcut.scoring.rule import RuleSpec
from simcut_kernels.threads import split_range

_SAMPLED_ROW_COUNT = 512
_MAX_SAMPLED_MATCHES = 20_000
_MAX_CANDIDATES = 500_000  # bounds the time of verification
_MIN_TRIPLE_COUNT = 30
_OVERRIDE_HINT = "or override the rule with threshold (--threshold)."


class MatchDiagnostics(NamedTuple):
    match_fraction: float  # of all pairs
    matches_per_row: float
    close_fraction: float  # of the matches, that score at least the labelled matches' median
    transitivity: float  # the probability that two matches of one row match each other

    @property
    def is_too_loose(self) -> bool:
        """If true matches resemble the labelled ones, precision is at most 2 × `close_fraction`.

        They may not, so the matches must also be frequent and not form cliques, as duplicates do.
        """
        are_distant = self.close_fraction < (0.25 if self.match_fraction >= 0.02 else 0.05)
        return are_distant and self.matches_per_row >= 2 and self.transitivity < 0.8


def check_labelled_precision(rule: RuleSpec, outcome: str) -> None:
    """Raise InputError if most of the rule's matches among its labelled pairs are false."""
    with contextlib.suppress(KeyError, OverflowError, TypeError):  # evidence is optional
        if (precision := rule.evidence["metrics"]["precision"]["value"]) < 0.5:
            raise InputError(
                f"The rule ({rule.format_criteria()}) has a precision of only {precision:.0%} on its "
                f"labelled pairs, so {outcome}. Run `simcut compare --min-precision`, {_OVERRIDE_HINT}"
            )


def check_threshold_precision(
    join: SimilarityJoin,
    rule: RuleSpec,
    outcome: str = "nothing was dropped",
    sample_fraction: float = 1,
) -> None:
    """Raise InputError if the evidence of `rule` shows that most matches would be false positives.

    The message states `outcome`. The join's columns are `sample_fraction` of the corpus. With an
    expensive verifier, the corpus is not sampled, because that could cost more than the job.
    """
    check_labelled_precision(rule, outcome)
    median_score = None if join.predicate.is_expensive else rule.evidence.get("median_match_score")
    if not isinstance(median_score, int | float) or not abs(median_score) <= sys.float_info.max:
        return
    diagnostics = diagnose_matches(join, median_score, sample_fraction)
    if diagnostics and diagnostics.is_too_loose:
        raise InputError(
            f"The rule ({rule.format_criteria()}) is too loose for this corpus, so {outcome}. In a "
            f"sample, a row matched about {diagnostics.matches_per_row:,.0f} others, only "
            f"{diagnostics.close_fraction:.0%} of the matches reached the labelled matches' median "
            f"score, and only {diagnostics.transitivity:.0%} were transitive. Precision on labelled "
            "pairs does not transfer to a corpus. Label pairs of this corpus (`simcut sample "
            f"--nearest`, then `simcut compare`), {_OVERRIDE_HINT}"
        )


def diagnose_matches(
    join: SimilarityJoin, median_score: float, sample_fraction: float = 1
) -> MatchDiagnostics | None:
    """Join sampled rows with column ranges in random order. None if there are too few matches."""
    rng, column_count = np.random.default_rng(0), join.column_count
    join.prepare_filter()
    rows = np.sort(rng.permutation(join.get_scanned_rows())[:_SAMPLED_ROW_COUNT])
    ranges = split_range(column_count, max(column_count // 512, 64))
    ranges = [ranges[k] for k in rng.permutation(len(ranges) if len(rows) else 0)]

    matches, scanned_count, candidate_count = ScoredPairs.concatenate([]), 0, 0
    for batch in split_range(len(ranges), 16):
        candidates, _ = join.collect_matches(
            lambda columns: join.iterate_passing_pairs(rows, columns, mirror=True), ranges[batch]
        )
        matches = ScoredPairs.concatenate([matches, join.predicate.verify_candidates(candidates)])
        candidate_count += len(candidates.left)
        scanned_count += sum(columns.stop - columns.start for columns in ranges[batch])
        if len(matches.left) >= _MAX_SAMPLED_MATCHES or candidate_count >= _MAX_CANDIDATES:
            break
    neighbors = (np.sort(matches.right[matches.left == row]) for row in rows)
    triples = [rng.choice(columns, 2, replace=False) for columns in neighbors if len(columns) > 1]
    if len(triples) < _MIN_TRIPLE_COUNT:
        return None
    scorer = PairScorer(join.tiles.b, join.tiles.b, [join.predicate.measure])
    left, right = np.array(triples).T.copy()
    neighbor_pairs = ScoredPairs(left, right, scorer.score_indices(left, right)[0])
    is_transitive = join.predicate.compute_threshold_mask(neighbor_pairs.scores)
    if verifier := join.predicate.verifier:
        is_transitive &= verifier.bind_columns().predict_matches(neighbor_pairs)[0]
    match_fraction = len(matches.left) / (len(rows) * scanned_count)
    return MatchDiagnostics(
        match_fraction,
        match_fraction * column_count / sample_fraction,
        apply_threshold(matches.scores, median_score, join.sign).mean(),
        float(is_transitive.mean()),
    )
