"""The evaluation protocol under `min_precision` or `min_recall`."""

import itertools
from dataclasses import replace

import numpy as np

from simcut.core.errors import InputError
from simcut.evaluation.certification import MetricConstraint, ThresholdCertifier
from simcut.evaluation.comparing.evaluator import (
    INCOMPARABLE_CAUSE,
    EvaluationResult,
    SystemEvaluator,
)
from simcut.evaluation.ranking import Ranking
from simcut.evaluation.resampling import permutation
from simcut.evaluation.resampling.intervals import ConfusionReplicates
from simcut.evaluation.sample import Sample
from simcut.evaluation.threshold_selection import Choice, make_choice

_FOLD_COUNT, _SELECTION_FOLD_COUNT = 10, 3  # the remaining folds certify the threshold
_MAX_FITTING_FOLD_COUNT = 5  # for a verifier, if the selection folds have too few labels
# Most of alpha stays with the vector-only system, since a verifier that helps has recall to spare.
_VERIFIER_ALPHA_FRACTION = 0.2


class ConstrainedEvaluator(SystemEvaluator):
    def evaluate_with_constraint(self, constraint: MetricConstraint) -> EvaluationResult:
        """Select the system on one part of the pairs, and certify its threshold on the rest.

        Data splitting keeps the guarantee valid after selection: Cox (1975), "A note on
        data-splitting for the evaluation of significance levels". A verifier is fitted on the
        first part too, so the guarantee is about the stored classifier.
        """
        finalists, rankings, evaluated = self._select_on_subset(constraint)
        # The choice between two finalists depends on their certification, so they share alpha.
        fraction = _VERIFIER_ALPHA_FRACTION if self.verified else 0
        adjusted = [
            replace(constraint, alpha_fraction=fraction if k in self.verified else 1 - fraction)
            for k in range(len(rankings))
        ]
        certified = [
            ThresholdCertifier(ranking).find_threshold(x) if ranking.comparable_count else None
            for ranking, x in zip(rankings, adjusted, strict=True)
        ]
        if not (passing := [k for k in finalists if certified[k] is not None]):
            raise self._create_certification_error(
                finalists[0], rankings, constraint, adjusted[finalists[0]]
            )
        thresholds = [
            _compute_unreachable_threshold(ranking) if threshold is None else threshold
            for ranking, threshold in zip(rankings, certified, strict=True)
        ]
        chosen = self._select_verifier(
            passing[0], passing[1:], lambda k: self._compute_objective(evaluated[k], thresholds[k])
        )
        if chosen != finalists[0] and len(passing) == 1:
            names = [self.systems[k].name for k in finalists]
            self.notes.append("{} could not be certified, so {} is chosen.".format(*names))
        if any(certified[k] is None for k in self.distinct):
            self.notes.append("A system that cannot certify the guarantee predicts no match.")

        def create_choice(k: int, confusion: ConfusionReplicates) -> Choice:
            arguments = rankings[k], thresholds[k], self.objective, confusion
            return make_choice(*arguments, constraint=None if certified[k] is None else constraint)

        result = self._evaluate_thresholds(thresholds, chosen, create_choice, rankings, evaluated)
        if self.dataset.test:
            self._check_test_pairs(result, constraint, self.dataset.test)
        return replace(result, constraint=constraint)

    def _create_certification_error(
        self,
        index: int,
        rankings: list[Ranking],
        constraint: MetricConstraint,
        adjusted: MetricConstraint,
    ) -> InputError:
        certifier = ThresholdCertifier(rankings[index])
        error = certifier.make_certification_error(adjusted, len(self.dataset.tuning))
        hint = self._describe_incomparable_matches(index, self.rankings)
        if certifier.find_threshold(constraint) is not None:
            hint += (
                " They suffice with verifiers=[] (--verifier none), which tests one system only."
            )
        return InputError(f"With {self.systems[index].name}: {error}{hint}")

    def _check_test_pairs(
        self, result: EvaluationResult, constraint: MetricConstraint, test: Sample
    ) -> None:
        """Raise InputError if the test pairs contradict the chosen system's guarantee.

        If they contradict only that of its first stage, which the rule also stores, withdraw it.
        """
        chosen, choices = result.chosen_index, result.choices
        for name, minimum in constraint.minimums.items():
            if (estimate := choices[chosen].metrics[name]).high < minimum:
                hint = self._describe_incomparable_matches(chosen, self.test_rankings)
                raise InputError(
                    f"The tuning pairs certify {constraint}, but on the test pairs {name} is only "
                    f"{estimate}, so their distributions differ. Matches are "
                    f"{self.dataset.tuning.labels.mean():.1%} of the tuning pairs and "
                    f"{test.labels.mean():.1%} of the test pairs; if that is the cause, "
                    f"pass base_rate.{hint}"
                )
            if choices[k := self._get_first_stage(chosen)].metrics[name].high < minimum:
                choices[k] = replace(choices[k], promise=None, precision_bound=None)

    def _select_on_subset(
        self, constraint: MetricConstraint
    ) -> tuple[list[int], list[Ranking], list[Ranking]]:
        """Return the best vector-only system and any best verified one, and two rankings per system.

        The first ranking certifies the system. The second has the pairs that certify all systems.
        """
        tuning, chosen, rankings = self.dataset.tuning, self.distinct[0], list(self.rankings)
        if len(self.distinct) == 1 and not self.fitter:
            return [chosen], rankings, rankings
        folds = tuning.assign_folds(_FOLD_COUNT, self.resampler.rng)
        mask, values, test = folds < _SELECTION_FOLD_COUNT, [], None

        def score_ranking(ranking: Ranking) -> float:
            size_ratio = (len(tuning) - len(ranking.sample)) / len(ranking.sample)
            return self._score_under_constraint(ranking, constraint, size_ratio)

        if len(self.distinct) > 1:
            selection = self._rank_subset(mask, "selection")
            rankings = self._rank_subset(~mask, "certification")
            selection = [selection[k] for k in self.distinct]
            resampler = self.resampler.bind_sample(selection[0].sample)
            metric = self.rank_metric or "average_precision"
            test = permutation.make_rank_metric_test(selection, metric, resampler)
            values = list(test.values if self.rank_metric else map(score_ranking, selection))
            chosen = self._select_system(values, test)[0]
            self.notes.append(
                f"The system was selected on {mask.sum():,} pairs and its threshold certified on "
                f"the other {len(tuning) - mask.sum():,}."
            )
        if self.fitter:
            masks = [folds < n for n in range(_SELECTION_FOLD_COUNT, _MAX_FITTING_FOLD_COUNT + 1)]
            is_sufficient = map(self.fitter.has_enough_labels, map(tuning.select_subset, masks))
            mask = next(itertools.compress(masks, is_sufficient), mask)
            self._add_verified_systems(chosen, values, test, mask, constraint)
        if not self.verified:
            return [chosen], rankings, rankings
        selection = self._rank_subset(mask, "selection")
        evaluated = self._rank_subset(~mask, "certification")
        self.notes.append(
            f"Verifiers were fitted on {mask.sum():,} pairs and certified on the other "
            f"{len(tuning) - mask.sum():,}."
        )
        finalists = [chosen, max(self.verified, key=lambda k: score_ranking(selection[k]))]
        return finalists, rankings + evaluated[len(rankings) :], evaluated

    def _rank_subset(self, mask: np.ndarray, split: str) -> list[Ranking]:
        sample = self.dataset.tuning.select_subset(mask)
        if sample.labels.all() or not sample.labels.any():
            raise InputError(
                f"The {len(sample):,} {split} pairs lack one class, so a system cannot be selected "
                "and certified on separate pairs. Label more, or pass one model and one measure."
            )
        rankings = [ranking.select_subset(mask, sample) for ranking in self.rankings]
        self._check_comparable(rankings, split)
        return rankings

    def _score_under_constraint(
        self, ranking: Ranking, constraint: MetricConstraint, size_ratio: float
    ) -> float:
        """Sum the objective at the thresholds certified for several projected sample sizes."""
        sweep = (certifier := ThresholdCertifier(ranking)).sweep
        thresholds = [certifier.find_threshold(constraint, size_ratio * x) for x in (1, 3, 10, 100)]
        counts = sweep.count_confusion_at(np.array([t for t in thresholds if t is not None]))
        return self.objective.compute_values(counts).sum() + sweep.average_precision / 100

    def _describe_incomparable_matches(self, index: int, rankings: list[Ranking]) -> str:
        """Return a sentence on the labelled matches that the text status rejects, or ""."""
        ranking = rankings[self._get_first_stage(index)]
        counts = ranking.sample.count_confusion(ranking.predict_matches(-ranking.sign * np.inf))
        if not counts[2]:
            return ""
        return (
            f" Recall is at most {counts[0] / (counts[0] + counts[2]):.3f} on these pairs, since "
            f"some labelled matches cannot match at any threshold: {INCOMPARABLE_CAUSE}"
        )


def _compute_unreachable_threshold(ranking: Ranking) -> float:
    """Return a threshold just beyond the most similar pair that can match."""
    ranking = ranking if ranking.comparable_count else ranking.unmasked
    return ranking.compute_sweep().compute_threshold_after(-1)
