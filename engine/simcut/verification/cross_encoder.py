"""Match probabilities from a cross-encoder. Only a cache miss imports torch."""

import contextlib
import hashlib
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from simcut.core import display
from simcut.core.errors import InputError
from simcut.core.identity import normalize_model_name
from simcut.core.lazy import cached_property
from simcut.embedding.cache import EmbeddingCache, get_record_dtype
from simcut.embedding.model_sources import locate_cross_encoder
from simcut.embedding.models import EmbedOptions, resolve_cache_path
from simcut.verification.cross_encoder_heads import read_head
from simcut.verification.cross_encoder_inputs import has_conflicting_literals, trim_shared_text
from simcut_kernels.threads import split_range

if TYPE_CHECKING:
    from simcut.verification.cross_encoder_runner import CrossEncoderRunner, TextPair

NLI_MODEL = "cross-encoder/nli-deberta-v3-xsmall"
_SCORE_VERSION = 1  # part of each cache key; increment it when a pair's probability changes
_WINDOW_PAIR_COUNT = 4096  # bounds the work that an interruption loses
# A cache record's vector is the probability, and its status is 1 if the model cannot read the pair.
_RECORD_DTYPE = get_record_dtype(1)


def expand_model_name(name: str, revision: str | None = None) -> str:
    """As `normalize_model_name`, where "nli" stands for NLI_MODEL."""
    return NLI_MODEL if name == "nli" else normalize_model_name(name, revision)


class CrossEncoderModel:
    """Resolves `name` ("nli", a hub name or a directory) at once, and loads it on first use.

    Of `options`, only `device` and `cache` apply.
    """

    def __init__(self, name: str, revision: str | None, options: EmbedOptions) -> None:
        location = expand_model_name(name, revision)
        self._source = locate_cross_encoder(location, revision)
        self._head = read_head(self._source)
        self._device, self._cache_path = options.get("device"), resolve_cache_path(options)
        self.name = "nli" if name == "nli" else location  # as a rule stores it
        self.revision: str | None = self._source.revision

    @cached_property
    def runner(self) -> "CrossEncoderRunner":
        from simcut.verification.cross_encoder_runner import load_runner

        # A directory can change after it was resolved, and its scores would enter the cache.
        locate_cross_encoder(self._source.name, self.revision)
        runner = load_runner(self._source, self._device)
        if (count := runner.model.num_labels) != self._head.class_count:
            expected_count = self._head.class_count
            raise InputError(
                f"verifier={self.name!r} has {count} logits; expected {expected_count}."
            )
        return runner

    def score_text_pairs(
        self, first: Sequence[str], second: Sequence[str], progress: bool = False
    ) -> np.ndarray:
        """Return float64 match probabilities. Symmetric, cached and thread-safe."""
        indices: dict[TextPair, int] = {}
        inverse = [
            -1 if a == b else indices.setdefault((min(a, b), max(a, b)), len(indices))
            for a, b in zip(first, second, strict=True)
        ]
        records = self._get_records(list(indices), progress)
        if records["status"].any():
            warnings.warn(
                f"verifier={self.name!r} rejects pairs that it cannot read: those that exceed its "
                "token limit, have a blank text, or differ in characters outside its vocabulary.",
                stacklevel=1,  # reported once, whichever operation calls
            )
        return np.append(records["vector"], 1).astype(np.float64)[inverse]

    def _get_records(self, pairs: list["TextPair"], progress: bool) -> np.ndarray:
        """Read each pair's record from the cache, or compute and store it."""
        records, misses = np.zeros(len(pairs), _RECORD_DTYPE), np.arange(len(pairs))
        with contextlib.ExitStack() as stack:
            cache, prefix = None, f"{self.revision}\0pairs {_SCORE_VERSION}\0".encode()
            if self._cache_path and pairs:
                name = f"{self._source.name} (pair scores)"
                cache = stack.enter_context(EmbeddingCache(self._cache_path, name, prefix))
                keys = [
                    hashlib.sha256(prefix + f"{len(a)}\0{a}{b}".encode()).digest()[:16]
                    for a, b in pairs
                ]
                indices = {key: index for index, key in enumerate(keys)}
                hits, cached = cache.get_records(indices, len(keys))
                if hits:
                    records, misses = cached, np.delete(misses, hits)
            if not len(misses):
                return records
            cache = cache if self.runner.has_nominal_precision() else None
            title, is_visible = f"Verifying with {self.name}", progress and len(misses) > 64
            advance = stack.enter_context(display.show_progress(title, 2 * len(misses), is_visible))
            for window in split_range(len(misses), _WINDOW_PAIR_COUNT):
                rows = misses[window]
                records[rows] = self._compute_records([pairs[row] for row in rows], advance)
                if cache:
                    cache.put_records([keys[row] for row in rows], records[rows])
        return records

    def _compute_records(
        self, pairs: list["TextPair"], advance: Callable[[float], None]
    ) -> np.ndarray:
        head, runner = self._head, self.runner
        if head.is_nli:
            pairs = [trim_shared_text(*pair) for pair in pairs]
        lengths, is_readable = runner.measure_pairs(pairs)
        if not head.is_nli and not is_readable.all():
            # Such a model was trained on whole texts, so it receives them wherever it can read them.
            for row in np.flatnonzero(~is_readable):
                pairs[row] = trim_shared_text(*pairs[row])
            lengths, is_readable = runner.measure_pairs(pairs)

        rows = np.flatnonzero(is_readable)
        if head.is_nli:
            rows = rows[[not has_conflicting_literals(*pairs[row]) for row in rows]]
        advance(len(pairs) - len(rows))
        forward = runner.compute_logits([pairs[row] for row in rows], lengths[rows], advance)
        is_undecided = ~head.compute_rejection_mask(forward)
        rows, forward = rows[is_undecided], forward[is_undecided]
        advance(len(pairs) - len(rows))
        backward = runner.compute_logits([pairs[row][::-1] for row in rows], lengths[rows], advance)

        records = np.zeros(len(pairs), _RECORD_DTYPE)
        records["status"] = ~is_readable
        records["vector"][rows, 0] = head.compute_probabilities(np.stack([forward, backward]))
        return records
