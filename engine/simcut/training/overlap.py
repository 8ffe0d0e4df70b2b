"""Prevents `compare` from reporting a model's training pairs as held out."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from simcut.core.errors import InputError
from simcut.core.identity import is_name_or_path, normalize_model_name
from simcut.embedding.model_files import read_config
from simcut.embedding.model_sources import TRAINING_METADATA_FILE
from simcut.evaluation.comparing.dataset import Dataset
from simcut.training.trained_pairs import find_trained_pairs

_MAX_OVERLAP_FRACTION = 0.05  # independent samples can share a few frequent pairs


def check_training_overlap(
    models: Iterable[Any], dataset: Dataset, in_sample: bool, has_guarantee: bool
) -> None:
    """Raise InputError if a fine-tuned model was trained on the evaluated pairs; else add a note.

    `models` are names, directories or objects, of embedding models or of verifiers.
    """
    if dataset.texts is None:
        return
    for model in models:
        tokenizer_path = getattr(getattr(model, "tokenizer", None), "name_or_path", None)
        if not (name := model if is_name_or_path(model) else tokenizer_path):
            continue
        directory = Path(normalize_model_name(name))
        masks = np.split(find_trained_pairs(directory, *dataset.texts), [len(dataset.tuning)])
        # Version 0.1.0 allowed an LSTM to be evaluated on its training pairs.
        is_fine_tuned = "base_model" in read_config(directory / TRAINING_METADATA_FILE)
        # A guarantee is certified on the tuning pairs, even if there are test pairs.
        is_evaluated = dataset.test is None or has_guarantee, True
        for parameter, mask, is_reported in zip(
            ("pairs", "test"), masks, is_evaluated, strict=True
        ):
            if not mask.any():
                continue
            cause = f"{name} was trained on {mask.sum():,} of the {len(mask):,} rows of {parameter}"
            is_substantial = mask.mean() > _MAX_OVERLAP_FRACTION
            if is_fine_tuned and is_reported and is_substantial and not in_sample:
                raise InputError(
                    f"{cause}, so its results would be optimistic. Pass pairs that it was not "
                    "trained on: train(test_out=...) (simcut train --test-out FILE) holds some out."
                )
            effect = "its results are optimistic" if is_reported else "its threshold may be biased"
            dataset.notes.append(f"{cause}, so {effect}.")
