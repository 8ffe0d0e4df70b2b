"""Runs a sentence-transformers model on the Triton encoder, if its modules are supported."""

from typing import Any

import numpy as np
import torch

from simcut.backends.cuda.encoder import PackedEncoder
from simcut.backends.cuda.weights import pack_weights
from simcut.embedding.encoders import TokenizedTexts


class PackedModel:
    """Runs the transformer and its pooling in Triton, and the output modules in torch."""

    def __init__(
        self, encoder: PackedEncoder, output_modules: list[Any], dimension: int | None
    ) -> None:
        self.encoder, self._output_modules, self._dimension = encoder, output_modules, dimension

    def encode_rows(self, tokenized: TokenizedTexts, rows: np.ndarray) -> Any:
        """Queue the consecutive `rows` of `tokenized`, and return their vectors on the device."""
        assert tokenized.token_ids is not None
        lengths, start = tokenized.lengths[rows], tokenized.offsets[rows[0]]
        with torch.inference_mode(), torch.autocast(self.encoder.device.type, enabled=False):
            pooled = self.encoder.encode_tokens(
                tokenized.token_ids[start : start + lengths.sum()], lengths
            )
            features = {"sentence_embedding": pooled}
            for module in self._output_modules:
                features = module(features)
            return features["sentence_embedding"][:, : self._dimension].float()


def create_packed_model(model: Any) -> PackedModel | None:
    """Return None unless `model` is a supported transformer followed by mean or CLS pooling."""
    modules = list(model)
    names = [type(module).__name__ for module in modules]
    if names[:2] != ["Transformer", "Pooling"] or not set(names[2:]) <= {"Dense", "Normalize"}:
        return None
    transformer, pooling, *output_modules = modules
    if pooling.pooling_mode not in ("mean", "cls") or not pooling.include_prompt:
        return None
    with torch.inference_mode():
        weights = pack_weights(transformer.auto_model)
    if weights is None:
        return None
    encoder = PackedEncoder(weights, first_token_only=pooling.pooling_mode == "cls")
    return PackedModel(encoder, output_modules, model.truncate_dim)
