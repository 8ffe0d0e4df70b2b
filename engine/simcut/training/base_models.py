"""Loads a pretrained model and adapts its head or pooling for fine-tuning."""

from typing import Any

import torch
from sentence_transformers.sentence_transformer import modules
from torch.nn.utils import parametrize

from simcut.core.errors import InputError
from simcut.embedding.model_sources import ModelSource

# NLI logits are overconfident on other tasks, which would make the first gradients large.
_HEAD_TEMPERATURE = 2


def _load_transformer(source: ModelSource, as_cross_encoder: bool) -> Any:
    model = source.load_model(False, as_cross_encoder).float()
    if not isinstance(model[0], modules.Transformer):
        raise InputError(f"base_model={source.name!r} (--base-model) is not a transformer.")
    return model


def load_cross_encoder(source: ModelSource) -> Any:
    """Return a cross-encoder with one logit: the match class's minus the mean of the others."""
    model = _load_transformer(source, as_cross_encoder=True)
    model.activation_fn = torch.nn.Sigmoid()
    if (label_count := model.num_labels) == 1:
        return model
    transformer = model[0].model
    config = transformer.config
    label_ids = {label.lower(): index for label, index in config.label2id.items()}
    if label_count > 2 and "entailment" not in label_ids:
        raise InputError(
            f"base_model={source.name!r} (--base-model) has the classes {list(label_ids)[:5]}. "
            "Pass an NLI model, a model with one or two logits, or an embedding model."
        )
    coefficients = torch.full((1, label_count), -1 / (label_count - 1))
    coefficients[0, label_ids.get("entailment", 1)] = 1
    head = [layer for layer in transformer.modules() if isinstance(layer, torch.nn.Linear)][-1]
    for name, values in list(head.named_parameters()):
        setattr(head, name, torch.nn.Parameter(coefficients @ values.data / _HEAD_TEMPERATURE))
    head.out_features = transformer.num_labels = 1
    config.id2label, config.label2id, config.problem_type = {0: "match"}, {"match": 0}, None
    return model


def load_bi_encoder(source: ModelSource, pooling: str | None) -> Any:
    """Return an embedding model. Trainable pooling is initialized to equal mean pooling.

    Only sentence-transformers' own modules are used, so the saved model loads without simcut.
    """
    model = _load_transformer(source, as_cross_encoder=False)
    if prompt := source.read_prompts()[1]:  # it may derive from the name, which the copy loses
        model.prompts["default"], model.default_prompt_name = prompt, "default"
    if pooling is None:
        return model
    transformer, *later_modules = model
    dimension, config = transformer.get_embedding_dimension(), transformer.model.config
    pooling_modules = [modules.Pooling(dimension, pooling if pooling in ("cls", "max") else "mean")]
    if pooling == "token-weights":
        vocabulary = model.tokenizer.convert_ids_to_tokens(list(range(len(model.tokenizer))))
        token_weights = modules.WordWeights(vocabulary, {})
        token_weights.emb_layer.weight.data.zero_()
        parametrize.register_parametrization(token_weights.emb_layer, "weight", _Exponential())
        pooling_modules.insert(0, token_weights)
    elif pooling == "layer-weights":
        config.output_hidden_states = True
        layer_weights = torch.nn.Parameter(torch.eye(config.num_hidden_layers + 1)[-1].clone())
        pooling_modules.insert(
            0, modules.WeightedLayerPooling(dimension, config.num_hidden_layers, 0, layer_weights)
        )
    replaced_types = modules.Pooling, modules.WordWeights, modules.WeightedLayerPooling
    kept_modules = [module for module in later_modules if not isinstance(module, replaced_types)]
    return type(model)(
        modules=[transformer, *pooling_modules, *kept_modules],
        prompts=model.prompts,
        default_prompt_name=model.default_prompt_name,
        device="cpu",
    )


class _Exponential(torch.nn.Module):  # type: ignore[misc]
    """Keeps token weights positive."""

    def forward(self, log_weights: Any) -> Any:
        return log_weights.exp()


def store_token_weights(model: Any) -> None:
    """Copy trained token weights to the module's configuration, which is what loading reads."""
    for module in model:
        if isinstance(module, modules.WordWeights):
            if parametrize.is_parametrized(module.emb_layer):
                parametrize.remove_parametrizations(module.emb_layer, "weight")
            weights = module.emb_layer.weight[:, 0].tolist()
            module.word_weights = dict(zip(module.vocab, weights, strict=True))
