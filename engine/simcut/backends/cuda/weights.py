"""The weights of a BERT, RoBERTa, MPNet or DistilBERT model, in the layout of the Triton kernels."""

import math
from typing import Any, NamedTuple

import torch

# The path to the layers; then, in a layer, to the query, key, value and output projections, the
# first layer norm, the two feed-forward projections and the second layer norm.
_FEED_FORWARD = "intermediate.dense output.dense output.LayerNorm"
_BERT_PATHS = (
    "encoder.layer attention.self.query attention.self.key attention.self.value "
    f"attention.output.dense attention.output.LayerNorm {_FEED_FORWARD}"
)
_MODULE_PATHS = {
    "BertModel": _BERT_PATHS,
    "RobertaModel": _BERT_PATHS,
    "XLMRobertaModel": _BERT_PATHS,
    "MPNetModel": "encoder.layer attention.attn.q attention.attn.k attention.attn.v "
    f"attention.attn.o attention.LayerNorm {_FEED_FORWARD}",
    "DistilBertModel": "transformer.layer attention.q_lin attention.k_lin attention.v_lin "
    "attention.out_lin sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm",
}


class LinearWeights(NamedTuple):
    parts: Any  # (output_dimension, part_count, input_dimension)
    biases: Any
    scale: float  # multiplies the product


class NormWeights(NamedTuple):
    gains: Any
    biases: Any
    epsilon: float


class LayerWeights(NamedTuple):
    projections: LinearWeights  # queries, keys and values
    attention_output: LinearWeights
    attention_norm: NormWeights
    intermediate: LinearWeights
    output: LinearWeights
    output_norm: NormWeights


class EncoderWeights(NamedTuple):
    word_table: Any
    position_table: Any  # includes the embedding of token type 0
    padding_id: int | None  # where set, positions start after it and skip padding tokens
    embedding_norm: NormWeights
    layers: list[LayerWeights]
    head_count: int
    position_biases: Any  # MPNet's, with shape (head_count, max_length, max_length); else None


def _pack_linear(*layers: Any) -> LinearWeights:
    weights = torch.cat([layer.weight for layer in layers])
    biases = torch.cat([layer.bias for layer in layers]).float()
    if weights.dtype != torch.float32:
        return LinearWeights(weights[:, None].contiguous(), biases, 1.0)
    # A power of two near float16's maximum keeps the low parts from being subnormal.
    scale = 2.0 ** (math.frexp(float(weights.abs().max()))[1] - 14)
    high = (weights / scale).half()
    return LinearWeights(torch.stack([high, (weights / scale - high).half()], 1), biases, scale)


def _pack_norm(layer: Any) -> NormWeights:
    return NormWeights(layer.weight.float(), layer.bias.float(), layer.eps)


def _is_supported(model: Any) -> bool:
    """Return whether `model` is a listed architecture with no adapters, hooks or remote code."""
    config = model.config
    return (
        type(model).__name__ in _MODULE_PATHS
        and getattr(config, "hidden_act", getattr(config, "activation", None)) == "gelu"
        and getattr(config, "position_embedding_type", "absolute") == "absolute"
        and not getattr(config, "is_decoder", False)
        and all(
            type(module).__module__.startswith(("transformers.", "torch.nn."))
            and not module._forward_pre_hooks
            # transformers installs hooks of its own, which only record outputs.
            and all(
                getattr(hook, "__module__", "").startswith("transformers.")
                for hook in module._forward_hooks.values()
            )
            for module in model.modules()
        )
    )


def pack_weights(model: Any) -> EncoderWeights | None:
    """Return the weights of a transformers `model`, or None if the kernels do not implement it."""
    if not _is_supported(model):
        return None
    layers_path, *paths = _MODULE_PATHS[type(model).__name__].split()
    layers = []
    for layer in model.get_submodule(layers_path):
        *projections, mixer, first_norm, intermediate, output, second_norm = (
            layer.get_submodule(path) for path in paths
        )
        attention = _pack_linear(*projections), _pack_linear(mixer), _pack_norm(first_norm)
        feed_forward = _pack_linear(intermediate), _pack_linear(output), _pack_norm(second_norm)
        layers.append(LayerWeights(*attention, *feed_forward))
    embeddings, position_biases = model.embeddings, None
    position_table = embeddings.position_embeddings.weight.float()
    if hasattr(embeddings, "token_type_embeddings"):
        position_table = position_table + embeddings.token_type_embeddings.weight[0]
    if type(model).__name__ == "MPNetModel":
        bias = model.encoder.compute_position_bias(position_table[None])
        position_biases = bias[0].float().contiguous()
    return EncoderWeights(
        embeddings.word_embeddings.weight.contiguous(),
        position_table.contiguous(),
        getattr(embeddings, "padding_idx", None),
        _pack_norm(embeddings.LayerNorm),
        layers,
        model.config.num_attention_heads,
        position_biases,
    )
