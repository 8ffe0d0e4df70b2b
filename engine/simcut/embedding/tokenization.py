"""Tokenizes each text once, for both the model input and the text status."""

import contextlib
import itertools
import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from simcut.core.text_status import BLANK, compute_text_digest, create_partial_status
from simcut.embedding.discarded_text import DiscardedTextFinder, fold_accents
from simcut.embedding.encoders import TokenizedTexts, measure_characters

_lock = threading.RLock()  # each call mutates the tokenizer's truncation and padding settings
if hasattr(os, "register_at_fork"):  # the lock's owner thread does not exist in a forked child
    os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.RLock()))
MAX_TOKENIZED_LENGTH = 1 << 19  # characters; a tokenizer needs about 200 bytes for each
_BATCH_SIZE = 4096  # Encoding objects use far more memory than their ids


@contextlib.contextmanager
def lock_tokenizer(tokenizer: Any) -> Iterator[None]:
    """Acquire exclusive use of `tokenizer`, and restore its truncation and padding on exit."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    with _lock, contextlib.ExitStack() as stack:
        for name in ("truncation", "padding") if backend else ():
            if settings := getattr(backend, name):
                stack.callback(getattr(backend, f"enable_{name}"), **settings)
            else:
                stack.callback(getattr(backend, f"no_{name}"))
        yield


class TextTokenizer:
    """Wraps a Hugging Face tokenizer, truncating to `max_length` tokens."""

    def __init__(self, tokenizer: Any, max_length: int) -> None:
        self.tokenizer, self.max_length = tokenizer, min(max_length, 1 << 30)
        self.unknown_id = -1 if tokenizer.unk_token_id is None else tokenizer.unk_token_id
        # SentencePiece emits this token before each word, including unknown words.
        space_ids = tokenizer.convert_tokens_to_ids(["▁"])
        self.space_ids = [token_id for token_id in space_ids if token_id is not None]
        self.fast_tokenizer: Any = None
        self.finder = DiscardedTextFinder(self._preprocess_probes)

    def _preprocess_probes(self, texts: list[str]) -> list[object]:
        """Return each text's token ids or, if some are unknown and so all alike, its normal form."""
        normalizer = getattr(getattr(self.tokenizer, "backend_tokenizer", None), "normalizer", None)
        normalize = normalizer.normalize_str if normalizer else str
        pairs = zip(texts, self._encode_ids(texts, 64), strict=True)
        return [normalize(text) if self.unknown_id in ids else ids for text, ids in pairs]

    def enable_fast_tokenizer(self) -> None:
        """Use model2vec's tokenizer from now on, if it can load this tokenizer's definition."""
        with (
            contextlib.suppress(ImportError, ValueError, AttributeError),
            lock_tokenizer(self.tokenizer),
        ):
            from simcut.embedding.fast_tokenizer import FastTokenizer

            backend = self.tokenizer.backend_tokenizer
            backend.no_padding()
            backend.no_truncation()
            self.fast_tokenizer = FastTokenizer(
                backend.to_str(),
                self.tokenizer.unk_token,
                getattr(backend.model, "max_input_chars_per_word", 300),
                lambda texts: self._encode_ids(texts, self.max_length),
            )

    def _encode_ids(self, texts: list[str], max_length: int) -> list[list[int]]:
        if not texts:
            return []
        tokenizer, ids = self.tokenizer, []
        with lock_tokenizer(tokenizer):
            if not tokenizer.is_fast:
                return tokenizer(texts, truncation=True, max_length=max_length)["input_ids"]
            # Bypass the Python wrapper, which computes unused offsets and lists.
            backend = tokenizer.backend_tokenizer
            backend.no_padding()
            backend.enable_truncation(max_length, direction=tokenizer.truncation_side)
            for start in range(0, len(texts), _BATCH_SIZE):
                encodings = backend.encode_batch_fast(texts[start:][:_BATCH_SIZE])
                ids += [encoding.ids for encoding in encodings]
        return ids

    def _tokenize_reference(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray, list[int]]:
        """Return the flat token ids, each text's length, and the indices of the truncated texts."""
        ids = self._encode_ids(texts, self.max_length + 1)
        truncated = [row for row, row_ids in enumerate(ids) if len(row_ids) > self.max_length]
        truncated_ids = self._encode_ids([texts[row] for row in truncated], self.max_length)
        for row, row_ids in zip(truncated, truncated_ids, strict=True):
            ids[row] = row_ids
        lengths = np.fromiter(map(len, ids), np.int64, len(ids))
        flat_ids = np.fromiter(itertools.chain.from_iterable(ids), np.int32, lengths.sum())
        return flat_ids, lengths, truncated

    def _tokenize_flat(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray, list[int]]:
        """Return the result of `_tokenize_reference`, using the fast tokenizer for supported texts."""
        fast = self.fast_tokenizer
        result = fast.tokenize_safe_texts(texts, self.max_length) if fast else None
        if result is None:
            if fast:  # it differed from the reference
                self.fast_tokenizer = None
            return self._tokenize_reference(texts)
        fast_rows, fast_ids, fast_lengths = result
        if len(fast_rows) == len(texts):
            return fast_ids, fast_lengths, []
        is_fast = np.zeros(len(texts), bool)
        is_fast[fast_rows] = True
        other_rows = np.flatnonzero(~is_fast)
        other_texts = [texts[row] for row in other_rows]
        other_ids, other_lengths, truncated = self._tokenize_reference(other_texts)
        lengths = np.empty(len(texts), np.int64)
        lengths[is_fast], lengths[other_rows] = fast_lengths, other_lengths
        is_fast_token, token_ids = is_fast.repeat(lengths), np.empty(lengths.sum(), np.int32)
        token_ids[is_fast_token], token_ids[~is_fast_token] = fast_ids, other_ids
        return token_ids, lengths, other_rows[truncated].tolist()

    def _clip_text(self, text: str) -> str:
        """Return a part of the long `text` that exceeds the token limit, or has the maximum length."""
        length = min(64 * self.max_length, MAX_TOKENIZED_LENGTH)
        while length < len(text):
            part = text[:length] if self.tokenizer.truncation_side == "right" else text[-length:]
            # Up to 8 tokens may come from a split word.
            if (
                length >= MAX_TOKENIZED_LENGTH
                or len(self._encode_ids([part], self.max_length + 9)[0]) > self.max_length + 8
            ):
                return part
            length = min(8 * length, MAX_TOKENIZED_LENGTH)
        return text

    def tokenize_texts(self, texts: list[str], prompt: str) -> TokenizedTexts:
        full_texts, clipped = texts, []
        if max(map(len, texts), default=0) > min(64 * self.max_length, MAX_TOKENIZED_LENGTH):
            texts = [*map(self._clip_text, texts)]
            clipped = [row for row, text in enumerate(texts) if text is not full_texts[row]]
        inputs = [prompt + text for text in texts] if prompt else texts
        token_ids, lengths, truncated = self._tokenize_flat(inputs)
        (prompt_ids,) = self._encode_ids([prompt.rstrip()], self.max_length + 9)

        def count_tokens(target_ids: list[int]) -> np.ndarray:
            positions = np.flatnonzero(np.isin(token_ids, target_ids))
            rows = np.searchsorted(np.cumsum(lengths), positions, "right")
            return np.bincount(rows, minlength=len(texts))

        status = measure_characters(texts, prompt).text_status
        unknown_counts = count_tokens([self.unknown_id])
        # Texts with only unknown tokens get identical vectors, and `stream` tells them from blank ones.
        ignored_ids = [self.unknown_id, *self.space_ids]
        prompt_length = sum(token not in ignored_ids for token in prompt_ids)
        is_blank = (status == BLANK) | (lengths - count_tokens(ignored_ids) <= prompt_length)
        unknown_rows = np.flatnonzero(unknown_counts > prompt_ids.count(self.unknown_id)).tolist()
        unknown = {row: self._extract_unknown_text(texts[row]) for row in unknown_rows}
        discarded = self.finder.find_discarded_words(texts)
        for row in unknown.keys() | discarded.keys():
            normalized = f"{fold_accents(unknown.get(row, ''))}\0{discarded.get(row)}"
            status[row] = create_partial_status(unknown.get(row), normalized, row in discarded)
        status[is_blank] = BLANK
        for row in {*truncated, *clipped}:
            status[row] = compute_text_digest(full_texts[row]) if full_texts[row].strip() else BLANK
        return TokenizedTexts(texts, prompt, status, lengths, token_ids)

    def _extract_unknown_text(self, text: str) -> str:
        """Return the substrings of `text` that map to the unknown token."""
        # A Python tokenizer has no offsets, and control characters shift a Rust tokenizer's offsets.
        if not self.tokenizer.is_fast or not "".join(text.split()).isprintable():
            return text
        with lock_tokenizer(self.tokenizer):
            encoding = self.tokenizer(
                text, truncation=True, max_length=self.max_length, return_offsets_mapping=True
            )
        spans = zip(encoding["input_ids"], encoding["offset_mapping"], strict=True)
        return " ".join(text[slice(*span)] for token, span in spans if token == self.unknown_id)

    def pad_batch(
        self, tokenized: TokenizedTexts, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the padded token id matrix of `rows`, and its boolean attention mask."""
        assert tokenized.token_ids is not None
        lengths = tokenized.lengths[rows, None]
        positions = np.arange(max(lengths.max(), 1))[None]
        if self.tokenizer.padding_side == "left":
            positions = positions - (lengths.max() - lengths)
        mask = (positions >= 0) & (positions < lengths)
        token_ids = tokenized.token_ids.take(tokenized.offsets[rows, None] + positions, mode="clip")
        return np.where(mask, token_ids, self.tokenizer.pad_token_id or 0).astype(np.int64), mask
