"""Converts a cross-encoder's logits for both orders of a pair to one match probability."""

import re
from dataclasses import dataclass

import numpy as np

from simcut.core.errors import InputError
from simcut.embedding.model_files import CLASSIFIER_SUFFIX, read_config
from simcut.embedding.model_sources import ModelSource

# Added to the mean log-odds of entailment. A paraphrase often omits a detail, so that only one
# direction is entailed. Chosen on training splits and model-labelled pairs.
_ENTAILMENT_BIAS = 1.0
# Lower NLI probabilities become 0, so one confident contradiction determines the result.
_MIN_NLI_PROBABILITY = 0.01
_NEGATIVE_LABEL = re.compile(r"(not?|non|negative|false|different)(?![a-z])")


def _compute_log_odds(logits: np.ndarray, index: int) -> np.ndarray:
    """Return the log-odds of class `index` against all other classes, over the last axis."""
    if logits.shape[-1] == 1:
        return logits[..., 0]
    return logits[..., index] - np.logaddexp.reduce(np.delete(logits, index, -1), -1)


def _apply_sigmoid(log_odds: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -log_odds))


@dataclass(frozen=True)
class ClassifierHead:
    class_count: int
    match_index: int  # of the entailment class, if `is_nli`
    is_nli: bool = False
    contradiction_index: int | None = None

    def _compute_consistency(self, logits: np.ndarray) -> np.ndarray:
        """Return the probability of no contradiction."""
        if self.contradiction_index is None:
            return np.ones(logits.shape[:-1])
        return _apply_sigmoid(-_compute_log_odds(logits, self.contradiction_index))

    def compute_rejection_mask(self, logits: np.ndarray) -> np.ndarray:
        """Return which pairs have probability 0 given one direction's `logits`, whatever the other's."""
        return self._compute_consistency(logits) < _MIN_NLI_PROBABILITY

    def compute_probabilities(self, logits: np.ndarray) -> np.ndarray:
        """`logits` has shape (2, pair_count, class_count)."""
        log_odds = _compute_log_odds(logits, self.match_index).mean(0)
        if not self.is_nli:
            return _apply_sigmoid(log_odds)
        probabilities = _apply_sigmoid(log_odds + _ENTAILMENT_BIAS)
        probabilities *= self._compute_consistency(logits).prod(0)
        return np.where(probabilities < _MIN_NLI_PROBABILITY, 0, probabilities)


def read_head(source: ModelSource) -> ClassifierHead:
    """Identify the head from the labels in config.json."""
    config = read_config(source.directory / "config.json")
    if CLASSIFIER_SUFFIX not in str(config.get("architectures")):
        return ClassifierHead(1, 0)  # a later module computes the logit; loading checks the count
    try:
        labels = {int(index): name for name, index in (config.get("label2id") or {}).items()}
        # transformers writes placeholder names to whichever of the two mappings was not set.
        for index, name in (config.get("id2label") or {}).items():
            if labels.get(int(index), "LABEL_").startswith("LABEL_"):
                labels[int(index)] = name
        count = len(config.get("id2label") or labels) or int(config.get("num_labels", 2))
        names = [labels.get(index, f"LABEL_{index}").lower() for index in range(count)]
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"verifier={source.name!r} has invalid labels in config.json.") from error
    if "entailment" in names and (count == 2 or (count == 3 and "contradiction" in names)):
        contradiction_index = names.index("contradiction") if "contradiction" in names else None
        return ClassifierHead(count, names.index("entailment"), True, contradiction_index)
    if count in (1, 2):
        return ClassifierHead(count, 0 if _NEGATIVE_LABEL.match(names[-1]) else count - 1)
    raise InputError(
        f"verifier={source.name!r} has {count} classes, {names!r:.120}. Expected one logit, two "
        "classes, or NLI labels (entailment, neutral, contradiction) in its config.json."
    )
