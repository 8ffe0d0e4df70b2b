"""Runs a loaded cross-encoder on pairs of texts, with embedding's batch scheduling."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from simcut.backends.devices import (
    find_device,
    has_full_precision_matmul,
    report_out_of_memory,
)
from simcut.core.errors import InputError
from simcut.core.text_status import COMPLETE, compute_comparable_mask
from simcut.embedding.batch_execution import (
    compute_token_budget,
    run_batches_in_parallel,
    run_batches_sequentially,
)
from simcut.embedding.cpu_fusion import fuse_cpu_layers
from simcut.embedding.model_sources import ModelSource
from simcut.embedding.tokenization import TextTokenizer, lock_tokenizer
from simcut.embedding.transformer import (
    check_padding_token,
    enter_inference,
    list_layer_shapes,
    wrap_texts,
)
from simcut.verification.cross_encoder_cpu import PackedClassifier

TextPair = tuple[str, str]
Forward = Callable[[dict[str, Any]], Any]  # maps preprocessed features to logits

_MAX_OPTIMIZED_LENGTH = 512  # bounds DeBERTa's position tables
_LOGIT_TOLERANCE = 1e-4
_PROBE_PAIRS = [
    ("The quick brown fox jumps over the lazy dog, twice. " * 3, "Is the dog awake?"),
    ("Where is my order?", " Héllo,  WORLD:\tis 3.14 ≈ π?\n"),
    ("It is not late.", "It is late."),
]


def _run_model(model: Any, features: dict[str, Any]) -> Any:
    return model(dict(features))["scores"]


class CrossEncoderRunner:
    def __init__(self, model: Any, name: str, device: Any) -> None:
        with report_out_of_memory(device, hint="use device='cpu'"):
            self.model = model.float().eval().to(device)
        self.name, self.device, self.layer_shapes = name, device, list_layer_shapes(model)
        check_padding_token(model.tokenizer)
        self._prompt = model.prompts.get(model.default_prompt_name)
        self._limit_to_position_count()
        self._tokenizer = TextTokenizer(model.tokenizer, model.max_seq_length)
        # Preprocessing options can lower the limit, and a prompt or template adds tokens.
        repeat_count = min(self._tokenizer.max_length, 1 << 14)
        features = self._preprocess_pairs([("so", "so"), ("so on " * repeat_count, "so")])
        short_length, self.max_length = features["attention_mask"].sum(1).tolist()
        self.max_length = min(self.max_length, self._tokenizer.max_length)
        self._extra_length = (
            short_length - 2 * self._tokenizer.tokenize_texts(["so"], "").lengths[0]
        )
        self.optimized_forward = self._optimize_model() if device.type == "cpu" else None

    def _limit_to_position_count(self) -> None:
        """RoBERTa's positions start after its padding index, which the default limit ignores."""
        embeddings = getattr(getattr(self.model.model, "base_model", None), "embeddings", None)
        table = getattr(embeddings, "position_embeddings", None)
        if isinstance(table, torch.nn.Embedding) and table.padding_idx is not None:
            position_count = table.num_embeddings - table.padding_idx - 1
            self.model.max_seq_length = min(self.model.max_seq_length, position_count)

    def has_nominal_precision(self) -> bool:
        return has_full_precision_matmul(self.device)

    def measure_pairs(self, pairs: Sequence[TextPair]) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair's token count, and whether its tokens show all that differs in it."""
        tokenized = self._tokenizer.tokenize_texts([text for pair in pairs for text in pair], "")
        lengths = tokenized.lengths.reshape(-1, 2).sum(1) + self._extra_length
        left, right = tokenized.text_status.reshape(-1, 2).T
        # Unlike a vector, a classifier can ignore an unknown token that only one text has.
        is_readable = compute_comparable_mask(left, right) & (
            (left == COMPLETE) == (right == COMPLETE)
        )
        return lengths, is_readable & (lengths <= self.max_length) & (
            np.maximum(left, right) <= COMPLETE
        )

    def compute_logits(
        self, pairs: Sequence[TextPair], lengths: np.ndarray, advance: Callable[[float], None]
    ) -> np.ndarray:
        """Run one pass per pair. `advance` receives the size of each finished batch."""
        results: list[tuple[np.ndarray, Any]] = []

        def run_batch(rows: np.ndarray) -> Any:
            features = self._preprocess_pairs([pairs[row] for row in rows])
            forward = self.optimized_forward
            if not forward or features["input_ids"].shape[1] > _MAX_OPTIMIZED_LENGTH:
                forward = functools.partial(_run_model, self.model)
            with enter_inference(self.device):
                return forward(features).float().reshape(len(rows), -1)

        def on_batch(rows: np.ndarray, logits: Any) -> None:
            results.append((rows, logits))
            advance(len(rows))

        budget = compute_token_budget(self.layer_shapes, int(lengths.max(initial=1)), self.device)
        if self.device.type == "cpu":
            run_batches_in_parallel(run_batch, lengths, budget, on_batch)
        else:
            run_batches_sequentially(run_batch, lengths, budget, on_batch, self.device)
        logits = np.empty((len(pairs), self.model.num_labels))
        for rows, result in results:
            logits[rows] = result() if callable(result) else result
        if not np.isfinite(logits).all():
            raise InputError(f"verifier={self.name!r} returned a NaN or infinite logit.")
        return logits

    def _preprocess_pairs(self, pairs: Sequence[TextPair]) -> dict[str, Any]:
        inputs = [wrap_texts(self.model, pair) for pair in pairs]
        with lock_tokenizer(self.model.tokenizer):
            features = self.model.preprocess(inputs, prompt=self._prompt)
        return {
            name: value.to(self.device) if torch.is_tensor(value) else value
            for name, value in features.items()
        }

    def _optimize_model(self) -> Forward | None:
        """Return the fastest forward pass that reproduces the model's on the probe pairs, or None."""
        factories: list[Callable[[], Forward]] = [
            lambda: PackedClassifier(self.model.model, min(self.max_length, _MAX_OPTIMIZED_LENGTH)),
            lambda: functools.partial(_run_model, fuse_cpu_layers(self.model)),
        ]
        features = self._preprocess_pairs(_PROBE_PAIRS)
        with enter_inference(self.device):
            expected = _run_model(self.model, features)
            for create_forward in factories:
                with contextlib.suppress(Exception):  # an unsupported model, or a private torch API
                    actual = (forward := create_forward())(features)
                    if (actual.view_as(expected) - expected).abs().max() <= _LOGIT_TOLERANCE:
                        return forward
        return None


def load_runner(source: ModelSource, device: str | None) -> CrossEncoderRunner:
    with lock_tokenizer(None):  # concurrent callers load the model once
        return _load_runner(source, device)


@functools.lru_cache(maxsize=1)  # repeated calls, as from a semantic cache, load the model once
def _load_runner(source: ModelSource, device: str | None) -> CrossEncoderRunner:
    torch_device = find_device(device)
    _load_runner.cache_clear()  # release the previous model's memory first
    model = source.load_model(trust_remote_code=False, as_cross_encoder=True)
    return CrossEncoderRunner(model, source.name, torch_device)
