"""model2vec's tokenizer, restricted to texts on which it matches the model's tokenizer.

It returns flat arrays without holding the GIL, which a GPU needs to stay busy. It omits unknown
tokens and special tokens, so it is given only texts that cannot contain an unknown token.
"""

from collections.abc import Callable

import model2vec_rs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simcut_kernels.threads import run_blocks, split_range

TokenizeReference = Callable[[list[str]], list[list[int]]]

# Latin, Greek and Cyrillic letters, punctuation and currency signs. Combining marks are excluded,
# since their ids depend on the preceding character.
_CODE_POINT_RANGES = (
    (0x09, 0x0B),
    (0x0D, 0x0E),
    (0x20, 0x7F),
    (0xA0, 0x250),
    (0x386, 0x483),
    (0x1E00, 0x1F00),
    (0x2010, 0x2027),
    (0x20A0, 0x20C0),
)
_SAMPLE_SIZE = 16  # texts per call that are compared with the reference


class FastTokenizer:
    """`tokenize_reference` returns the model tokenizer's ids, special tokens included."""

    def __init__(
        self,
        definition: str,
        unknown_token: str | None,
        max_word_length: int,
        tokenize_reference: TokenizeReference,
    ) -> None:
        self._tokenizer = model2vec_rs.Tokenizer.from_str(definition)
        self._tokenize_reference = tokenize_reference
        special_ids, word_ids = tokenize_reference(["", "a"])
        differences = (a != b for a, b in zip([*special_ids, None], word_ids, strict=False))
        prefix_length = list(differences).index(True)
        self._prefix, self._suffix = special_ids[:prefix_length], special_ids[prefix_length:]

        # A character is safe if both tokenizers agree on it at the start of a word and inside one.
        code_points = [point for bounds in _CODE_POINT_RANGES for point in range(*bounds)]
        agreements = self._compare_texts([f"{chr(point)} a{chr(point)}a" for point in code_points])
        safe_characters = "".join(
            f"\\x{{{point:x}}}" for point in np.array(code_points)[agreements]
        )
        unsafe_patterns = [
            f"[^{safe_characters}]",
            # WordPiece maps a long word to the unknown token, and normalizing can lengthen a word.
            f"[^ ]{{{max_word_length // 3}}}",
        ]
        if unknown_token:  # as a literal in the text, in any letter case
            first, *middle, last = (f"\\x{{{ord(character):x}}}" for character in unknown_token)
            unsafe_patterns.append(first + "." * len(middle) + last)
        self._unsafe_pattern = "|".join(unsafe_patterns)

    def tokenize_safe_texts(
        self, texts: list[str], max_length: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Return the indices of the texts that were tokenized, their flat ids and their lengths.

        Texts of over `max_length` tokens are left out. Returns None if a sample of the texts
        differs from the reference.
        """
        array = pa.array(texts, pa.large_string())

        def find_unsafe_texts(block: slice) -> np.ndarray:
            is_unsafe = pc.match_substring_regex(array[block], self._unsafe_pattern)
            is_long = pc.greater(pc.binary_length(array[block]), 16 * max_length)
            return np.asarray(pc.or_(is_unsafe, is_long))

        rows = np.flatnonzero(
            ~np.concatenate(run_blocks(find_unsafe_texts, split_range(len(texts), 8192)))
        )
        if len(rows) < len(texts):
            texts = [texts[row] for row in rows.tolist()]
        token_ids, lengths = self._tokenize(texts)
        if not (is_within_limit := lengths <= max_length).all():
            token_ids, lengths = (
                token_ids[is_within_limit.repeat(lengths)],
                lengths[is_within_limit],
            )
        sample = np.flatnonzero(is_within_limit)[:: len(lengths) // _SAMPLE_SIZE + 1]
        if not all(self._compare_texts([texts[row] for row in sample])):
            return None
        return rows[is_within_limit], token_ids, lengths

    def _tokenize(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        word_ids, offsets = self._tokenizer.tokenize(texts)
        special_count = len(self._prefix) + len(self._suffix)
        offsets = offsets + special_count * np.arange(len(offsets))
        token_ids, is_word = np.empty(offsets[-1], np.int32), np.ones(offsets[-1], bool)
        for anchors, special_ids in (
            (offsets[:-1], self._prefix),
            (offsets[1:] - len(self._suffix), self._suffix),
        ):
            positions = anchors[:, None] + np.arange(len(special_ids))
            token_ids[positions], is_word[positions] = special_ids, False
        token_ids[is_word] = word_ids
        return token_ids, np.diff(offsets)

    def _compare_texts(self, texts: list[str]) -> list[bool]:
        token_ids, lengths = self._tokenize(texts)
        actual = np.split(token_ids, lengths.cumsum())
        expected = self._tokenize_reference(texts)
        return [ids.tolist() == reference for ids, reference in zip(actual, expected, strict=False)]
