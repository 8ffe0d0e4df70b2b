"""Model clones in another dtype, or with fused CPU layers.

A clone runs the model's own code. Only leaf modules are replaced, by equivalent ones.
"""

import copy
import functools
import types
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from simcut.embedding.encoders import unwrap_compiled_model
from simcut_kernels.attention import QUERY_BLOCK_SIZE, compute_attention
from simcut_kernels.compiler import has_cpu_feature

_ATTENTION_NAME = "simcut"
_HAS_AVX512, _HAS_AMX = has_cpu_feature("avx512f"), has_cpu_feature("amx-bf16")
_HAS_ONLY_AVX2 = has_cpu_feature("avx2") and not _HAS_AVX512


def clone_module(module: Any, dtype: torch.dtype | None = None) -> Any:
    """Return an independent copy of `module`. Weights are shared unless `dtype` requires conversion."""
    module = unwrap_compiled_model(module)  # compiled code is bound to the original
    clone = object.__new__(type(module))

    def rebind_value(value: Any) -> Any:
        if isinstance(value, types.MethodType) and value.__self__ is module:
            return types.MethodType(value.__func__, clone)
        if isinstance(value, functools.partial):
            arguments = (clone if item is module else item for item in value.args)
            return functools.partial(value.func, *arguments, **value.keywords)
        return copy.copy(value) if isinstance(value, dict | set) else value

    vars(clone).update({name: rebind_value(value) for name, value in vars(module).items()})
    vars(clone).update(training=False, _compiled_call_impl=None)
    for name, child in module._modules.items():
        clone._modules[name] = None if child is None else clone_module(child, dtype)
    for name, weights in module._parameters.items():
        if type(weights) is torch.nn.Parameter and weights.is_floating_point():
            clone._parameters[name] = torch.nn.Parameter(weights.data.to(dtype), False)
    return clone


def clone_with_dtype(model: Any, dtype: torch.dtype) -> Any:
    """Clone `model` with its first module in `dtype`. Later modules are cheap and use float32."""
    clone = clone_module(model)
    for index, (name, module) in enumerate(model.named_children()):
        clone._modules[name] = clone_module(module, torch.float32 if index else dtype)
    if dtype != torch.float32:
        clone[0].register_forward_hook(_cast_to_float32)
    return clone


def _cast_to_float32(module: Any, arguments: Any, features: dict[str, Any]) -> None:
    for name in features.keys() & {"token_embeddings", "sentence_embedding"}:
        features[name] = features[name].float()


class PackedLinear(torch.nn.Module):  # type: ignore[misc]
    """A linear layer with an optional GELU. It uses oneDNN with prepacked weights where that is faster."""

    def __init__(self, linear: Any, fuse_gelu: bool) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias  # some models read these attributes
        self.fuse_gelu, self.packed_weight = fuse_gelu, None
        # With AVX2, oneDNN is 10% slower than torch's BLAS, and 35% slower with a fused GELU.
        if not (_HAS_ONLY_AVX2 and self.weight.dtype == torch.float32):
            self.packed_weight = torch.ops.mkldnn._reorder_linear_weight(self.weight.data, 512)

    def forward(self, x: Any) -> Any:
        if self.packed_weight is None:
            output = torch.nn.functional.linear(x, self.weight, self.bias)
            return torch.ops.aten.gelu_(output) if self.fuse_gelu else output
        post_op: tuple[Any, ...] = ("gelu", [], "none") if self.fuse_gelu else ("none", [], "")
        return torch.ops.mkldnn._linear_pointwise(x, self.packed_weight, self.bias, *post_op)


def fuse_cpu_layers(model: Any) -> Any:
    """Return a clone with fused CPU layers. The caller must verify its output against `model`."""
    model = clone_module(model)
    for module in list(model[0].modules()):
        for name, child in list(module.named_children()):
            if type(child) is torch.nn.Linear and not child._forward_hooks:
                activation = getattr(module, "intermediate_act_fn", None)
                fuse_gelu = name == "dense" and is_gelu(activation)
                setattr(module, name, PackedLinear(child, fuse_gelu))
                if fuse_gelu:
                    module.intermediate_act_fn = torch.nn.Identity()
        config = vars(module).get("config")
        if _HAS_AVX512 and getattr(config, "_attn_implementation", None) == "sdpa":
            module.config = copy.copy(config)
            module.config._attn_implementation_internal = _ATTENTION_NAME
    return model


def is_gelu(activation: Any) -> bool:
    return getattr(activation, "act", None) is torch.nn.functional.gelu


def run_attention(module: Any, query: Any, key: Any, value: Any, mask: Any, **options: Any) -> Any:
    """Use the Numba attention kernel where it is supported and faster, and torch's SDPA otherwise."""
    batch_size, head_count, length, head_dimension = query.shape
    is_causal = options.get("is_causal")
    if (
        (lengths := _get_mask_lengths(mask, batch_size, length)) is None
        or (getattr(module, "is_causal", True) if is_causal is None else is_causal)
        or any(options.get(name) is not None for name in ("position_bias", "softcap"))
        or not query.shape == key.shape == value.shape
        or head_dimension % QUERY_BLOCK_SIZE
        # The kernel is single-threaded.
        or (length > 4 * QUERY_BLOCK_SIZE and torch.get_num_threads() > 2)
        or (length > QUERY_BLOCK_SIZE and _HAS_AMX and query.dtype != torch.float32)
    ):
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    q, k, v = (x.transpose(1, 2).float().contiguous().numpy() for x in (query, key, value))
    output = torch.empty(batch_size, length, head_count, head_dimension, dtype=torch.float32)
    query_buffer = torch.zeros(head_dimension, QUERY_BLOCK_SIZE, dtype=torch.float32).numpy()
    weight_buffer = torch.zeros(length, QUERY_BLOCK_SIZE, dtype=torch.float32).numpy()
    scale = float(options.get("scaling") or 1 / np.sqrt(head_dimension))
    compute_attention(q, k, v, lengths, scale, query_buffer, weight_buffer, output.numpy())
    return output.to(query.dtype), None


def _get_mask_lengths(mask: Any, batch_size: int, length: int) -> np.ndarray | None:
    """Return each text's token count, or None unless `mask` masks only right padding."""
    if mask is None:
        return np.full(batch_size, length)
    if mask.dtype != torch.bool or mask.shape != (batch_size, 1, length, length):
        return None
    lengths = mask.numpy()[:, :, :1].sum(axis=3, keepdims=True)
    return lengths.ravel() if (mask.numpy() == (np.arange(length) < lengths)).all() else None


AttentionInterface.register(_ATTENTION_NAME, run_attention)
AttentionMaskInterface.register(_ATTENTION_NAME, sdpa_mask)
