"""Reduces the cost of a fine-tuning step. None of this is saved with the model."""

import functools
from typing import Any

import numpy as np
import torch

from simcut.core.errors import InputError
from simcut_kernels.compiler import has_cpu_feature
from simcut_kernels.threads import split_range

_BATCHES_PER_SORT = 32  # sorting all pairs at once would give the same batches in every epoch
_FIRST_TOKEN_CLASSIFIERS = {"bert", "deberta-v2", "electra", "roberta", "xlm-roberta"}


class LengthSortedSampler:
    """Yields batches of `rows` with similar lengths, in a new random order in each epoch."""

    def __init__(
        self, rows: np.ndarray, lengths: np.ndarray, batch_size: int, rng: np.random.Generator
    ) -> None:
        self.rows, self.lengths, self.batch_size, self.rng = rows, lengths, batch_size, rng

    def __len__(self) -> int:
        return -(-len(self.rows) // self.batch_size)

    def __iter__(self) -> Any:
        rows = self.rng.permutation(self.rows)
        chunk_ids = np.arange(len(rows)) // (_BATCHES_PER_SORT * self.batch_size)
        rows = rows[np.lexsort((self.lengths[rows], chunk_ids))]
        batches = [rows[span].tolist() for span in split_range(len(rows), self.batch_size)]
        return (batches[index] for index in self.rng.permutation(len(batches)))


def has_native_bfloat16(device: Any) -> bool:
    """Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and has_cpu_feature("avx512bf16")


def _find_layers(transformer: Any) -> Any:
    """Return the encoder's layers; empty if they share weights, as in ALBERT."""
    layer_count = transformer.config.num_hidden_layers
    lists = (item for item in transformer.modules() if isinstance(item, torch.nn.ModuleList))
    return next((layers for layers in lists if len(layers) == layer_count), [])


def freeze_lower_layers(transformer: Any, frozen_count: int | None) -> None:
    """Freeze the embeddings and `frozen_count` layers, so that backpropagation stops above them."""
    layers = _find_layers(transformer)
    if frozen_count is None:
        frozen_count = len(layers) // 2
    if frozen_count > len(layers):
        raise InputError(
            f"frozen_layers={frozen_count} (--frozen-layers) exceeds the {len(layers)} layers of "
            "base_model."
        )
    transformer.get_input_embeddings().requires_grad_(False)
    if not frozen_count:
        return
    # Position embeddings and their normalization feed every layer, so they are frozen too.
    transformer.base_model.requires_grad_(False)
    for layer in layers[frozen_count:]:
        layer.requires_grad_(True)
    frozen_modules = [*layers[:frozen_count], getattr(transformer.base_model, "embeddings", None)]
    for module in torch.nn.ModuleList(filter(None, frozen_modules)).modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0


def skip_unused_computation(transformer: Any, is_classifier: bool) -> None:
    """Register hooks that leave the model's output and gradients unchanged."""
    layers, model_type = _find_layers(transformer), transformer.config.model_type
    if model_type == "deberta-v2" and transformer.config.relative_attention:
        for attention in (layer.attention.self for layer in layers):
            hook = functools.partial(_slice_relative_positions, attention.pos_ebd_size)
            attention.register_forward_pre_hook(hook, with_kwargs=True)
    if is_classifier and model_type in _FIRST_TOKEN_CLASSIFIERS:
        # The head reads only the first token, so the last feed-forward block skips the others.
        layers[-1].attention.output.register_forward_pre_hook(
            lambda _, inputs: tuple(states[:, :1] for states in inputs)
        )


def _slice_relative_positions(
    max_span: int, attention: Any, args: Any, kwargs: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """DeBERTa projects all 2 * `max_span` relative positions; n tokens use only those within ±n."""
    attention.pos_ebd_size = span = min(args[0].shape[1], max_span)
    embeddings = kwargs["rel_embeddings"][max_span - span : max_span + span]
    return args, kwargs | {"rel_embeddings": embeddings}
