"""Resolves the architecture, its base model and its defaults. Importing this does not load torch."""

import importlib.util
from typing import Any

from simcut.core.errors import InputError
from simcut.core.identity import DEFAULT_MODEL
from simcut.embedding.model_files import is_cross_encoder
from simcut.embedding.model_sources import ModelSource, locate_cross_encoder, locate_model
from simcut.verification.cross_encoder import NLI_MODEL, expand_model_name

LSTM, BI_ENCODER, CROSS_ENCODER = "lstm", "bi-encoder", "cross-encoder"
# epochs, batch_size, learning_rate
DEFAULT_HYPERPARAMETERS = {
    LSTM: (10, 64, 0.001),
    BI_ENCODER: (3, 16, 5e-5),
    CROSS_ENCODER: (2, 16, 1e-4),
}
_ARCHITECTURES_BY_PARAMETER = {
    "base_model": (BI_ENCODER, CROSS_ENCODER),
    "frozen_layers": (BI_ENCODER, CROSS_ENCODER),
    "pooling": (BI_ENCODER,),
    "measure": (LSTM, BI_ENCODER),
    "embedding_width": (LSTM,),
    "width": (LSTM,),
}


def resolve_architecture(
    architecture: str | None, base_model: Any, is_specified: dict[str, bool]
) -> tuple[str, ModelSource | None]:
    """Return the architecture and its base model. `is_specified` is by parameter name."""
    source = None
    if architecture is None and base_model is not None:
        source = _locate_base_model(base_model)
        architecture = CROSS_ENCODER if is_cross_encoder(source.directory) else BI_ENCODER
    architecture = architecture or (BI_ENCODER if is_specified["pooling"] else LSTM)
    for name, architectures in _ARCHITECTURES_BY_PARAMETER.items():
        if is_specified[name] and architecture not in architectures:
            raise InputError(
                f"{name} has no effect with architecture={architecture!r} (--architecture). "
                f"It applies to: {', '.join(architectures)}."
            )
    if architecture == LSTM:
        return architecture, None
    if missing := [
        name for name in ("accelerate", "datasets") if not importlib.util.find_spec(name)
    ]:
        raise InputError(
            f"architecture={architecture!r} requires {' and '.join(missing)}. "
            "Install simcut's extra `train`, or run: pip install accelerate datasets"
        )
    default_name = NLI_MODEL if architecture == CROSS_ENCODER else DEFAULT_MODEL
    source = source or _locate_base_model(base_model or default_name)
    if architecture == BI_ENCODER and is_cross_encoder(source.directory):
        raise InputError(
            f"base_model={source.name!r} is a cross-encoder. Pass architecture='cross-encoder'."
        )
    return architecture, source


def _locate_base_model(base_model: Any) -> ModelSource:
    name = expand_model_name(base_model)
    try:
        return locate_model(name)
    except InputError as error:
        try:
            return locate_cross_encoder(name)
        except InputError:
            raise InputError(f"base_model (--base-model): {error}") from error
