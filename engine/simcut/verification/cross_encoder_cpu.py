"""A CPU forward pass for BERT, RoBERTa, ELECTRA and DeBERTa classifiers.

It runs the linear layers on packed tokens, and the last layer on the first token
only. The caller must verify its output against the model's.
"""

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from simcut.embedding.cpu_fusion import PackedLinear, is_gelu

_MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "electra", "deberta-v2")


def _concatenate_linear_layers(layers: list[Any]) -> Any:
    linear = torch.nn.Module()
    linear.weight = torch.cat([layer.weight for layer in layers])
    linear.bias = torch.cat([layer.bias for layer in layers])
    return PackedLinear(linear, False)


class _Layer:
    """An encoder layer. `position_embeddings` holds DeBERTa's, by ascending key − query offset."""

    def __init__(self, layer: Any, position_embeddings: Any) -> None:
        attention = layer.attention.self
        suffix = "_proj" * hasattr(attention, "query_proj")
        self.query, self.key, self.value = projections = [
            getattr(attention, name + suffix) for name in ("query", "key", "value")
        ]
        self.projections = _concatenate_linear_layers(projections)
        self.mixer = PackedLinear(layer.attention.output.dense, False)
        self.intermediate = PackedLinear(layer.intermediate.dense, True)
        self.output = PackedLinear(layer.output.dense, False)
        self.norms = layer.attention.output.LayerNorm, layer.output.LayerNorm
        self.head_shape = attention.num_attention_heads, attention.attention_head_size
        self.scale, self.position_tables = self.head_shape[1] ** -0.5, None
        if position_embeddings is not None:
            self.scale /= 3**0.5  # DeBERTa sums three score terms
            # The model repeats these projections for each batch, although they are constant.
            tables = self.key(position_embeddings), self.query(position_embeddings.flip(0))
            self.position_tables = [
                table.unflatten(1, self.head_shape).transpose(0, 1).contiguous() * self.scale
                for table in tables
            ]

    def _score_positions(self, vectors: Any, table: Any) -> Any:
        """Return `vectors[b, h, i] · table[h, center + j - i]` at [b, h, i, j]."""
        count, head_count, length, dimension = vectors.shape
        center, width = table.shape[1] // 2, 2 * length - 1
        band = table[:, center - length + 1 : center + length]
        scores = vectors.transpose(0, 1).reshape(head_count, -1, dimension) @ band.mT
        strides = length * width, count * length * width, width - 1, 1
        return scores.as_strided((count, head_count, length, length), strides, length - 1)

    def _compute_attention(self, projected: Any, length: int) -> Any:
        """Attend within consecutive sequences of `length` tokens each."""
        query, key, value = projected.view(-1, length, 3, *self.head_shape).permute(2, 0, 3, 1, 4)
        bias = None
        if tables := self.position_tables:
            bias = self._score_positions(query, tables[0]).contiguous()
            bias += self._score_positions(key, tables[1]).mT
        context = scaled_dot_product_attention(query, key, value, bias, scale=self.scale)
        return context.transpose(1, 2).reshape(len(projected), -1)

    def _compute_first_token_attention(self, hidden: Any, length: int) -> Any:
        hidden = hidden.view(-1, length, hidden.shape[1])
        query = self.query(hidden[:, 0]).unflatten(1, self.head_shape)
        key_weight, value_weight = (
            layer.weight.unflatten(0, self.head_shape) for layer in (self.key, self.value)
        )
        # With one query, projecting it and the weighted sum is cheaper than projecting each token.
        # The key bias adds a constant to a query's scores, which softmax ignores.
        scores = torch.einsum("bhd,hdk->bhk", query * self.scale, key_weight) @ hidden.mT
        if tables := self.position_tables:
            center = tables[0].shape[1] // 2
            scores += torch.einsum("bhd,hjd->bhj", query, tables[0][:, center : center + length])
            key = self.key(hidden).unflatten(2, self.head_shape)
            band = tables[1][:, center - length + 1 : center + 1].flip(1)
            scores += (key.transpose(1, 2) * band).sum(3)
        context = torch.einsum("bhk,hdk->bhd", scores.softmax(2) @ hidden, value_weight)
        return context.flatten(1) + self.value.bias

    def _apply_feed_forward(self, hidden: Any, context: Any) -> Any:
        hidden = self.norms[0](self.mixer(context).add_(hidden))
        return self.norms[1](self.output(self.intermediate(hidden)).add_(hidden))

    def encode_tokens(self, hidden: Any, lengths: list[int], token_counts: list[int]) -> Any:
        """`hidden` holds groups of `token_counts[i]` tokens, in sequences of `lengths[i]` tokens."""
        groups = self.projections(hidden).split(token_counts)
        contexts = [*map(self._compute_attention, groups, lengths)]
        context = torch.cat(contexts) if len(contexts) > 1 else contexts[0]
        return self._apply_feed_forward(hidden, context)

    def encode_first_tokens(self, hidden: Any, lengths: list[int], token_counts: list[int]) -> Any:
        """Return `encode_tokens` at the first token of each sequence."""
        groups = hidden.split(token_counts)
        context = torch.cat([*map(self._compute_first_token_attention, groups, lengths)])
        first = torch.cat([group[::length] for group, length in zip(groups, lengths, strict=True)])
        return self._apply_feed_forward(first, context)


def _get_position_embeddings(encoder: Any, max_length: int) -> Any:
    """Return DeBERTa's embedding of each key − query offset between ±(`max_length` − 1)."""
    if not getattr(encoder, "relative_attention", False):
        return None
    embeddings = encoder.get_rel_embedding()
    buckets = encoder.get_rel_pos(torch.empty(max_length, 1))[0]
    buckets = torch.cat([buckets[1:, 0].flip(0), buckets[0]])
    return embeddings[(buckets + len(embeddings) // 2).clamp(0, len(embeddings) - 1)]


class PackedClassifier:
    """Maps a tokenizer's features to logits. Raises an exception for an unsupported `model`."""

    def __init__(self, model: Any, max_length: int) -> None:
        encoder = model.base_model.encoder
        activation = encoder.layer[0].intermediate.intermediate_act_fn
        if model.config.model_type not in _MODEL_TYPES or not is_gelu(activation):
            raise NotImplementedError(type(model).__name__)
        position_embeddings = _get_position_embeddings(encoder, max_length)
        self._layers = [_Layer(layer, position_embeddings) for layer in encoder.layer]
        self._embeddings, self._classifier = model.base_model.embeddings, model.classifier
        self._pooler = getattr(model, "pooler", None) or getattr(model.base_model, "pooler", None)

    def __call__(self, features: dict[str, Any]) -> Any:
        mask = features["attention_mask"].bool()
        hidden = self._embeddings(
            input_ids=features["input_ids"], token_type_ids=features.get("token_type_ids")
        )[mask]
        lengths, counts = mask.sum(1).unique_consecutive(return_counts=True)
        groups = lengths.tolist(), (lengths * counts).tolist()
        for layer in self._layers[:-1]:
            hidden = layer.encode_tokens(hidden, *groups)
        hidden = self._layers[-1].encode_first_tokens(hidden, *groups)[:, None]
        return self._classifier(self._pooler(hidden) if self._pooler else hidden)
