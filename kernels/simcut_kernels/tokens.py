"""Split texts into hashed tokens and character trigrams, for the text features."""

import numpy as np

from simcut_kernels.compiler import compile_inline, compile_kernel

# A character's properties are `folded code point << 3 | class`. Zero means not yet looked up.
SEPARATOR, IGNORED, LETTER, CAPITAL, DIGIT, STANDALONE = range(1, 7)

# A word table's entry is `word id << 8`, these two flags, and a rarity up to MAX_RARITY.
BUCKET_COUNT, MAX_RARITY, IS_NEGATION, IS_CONJUNCTION = 1 << 20, 63, 64, 128
IS_CAPITALIZED, HAS_DIGIT, HAS_LETTER = 1, 2, 4

# `start` and `length` count the text's characters without separators. `weight` is in [0, 1].
TOKEN = np.dtype(
    {
        "names": ["key", "start", "length", "weight", "word_id", "flags"],
        "formats": ["u4", "i4", "i4", "f4", "u2", "u2"],
    }
)
CONTINUES_NUMBER = 1 << 31  # on a trigram whose first character is inside a number

_COMMA, _PERIOD, _HYPHEN = map(ord, ",.-")


@compile_inline
def _mix_hash(state: int, value: int) -> int:
    state = ((state ^ value) * 0x5BD1E995) & 0xFFFFFFFF
    return state ^ (state >> 15)


@compile_inline
def _is_digit(text: np.ndarray, index: int, properties: np.ndarray) -> bool:
    return 0 <= index < len(text) and properties[text[index]] & 7 == DIGIT


@compile_inline
def _classify_character(text: np.ndarray, index: int, properties: np.ndarray) -> tuple[int, int]:
    """Return the class and the folded code point. Signs and decimal marks belong to a number."""
    code = text[np.uint64(index)]  # unsigned indices need no check for wraparound
    if _COMMA <= code <= _PERIOD and _is_digit(text, index + 1, properties):
        previous = text[index - 1] if index else 0
        follows_word = LETTER <= properties[previous] & 7 <= DIGIT
        if code != _COMMA and not follows_word and previous != code:  # -5 or .5, but not KDL-40
            return DIGIT, code
        if code != _HYPHEN and _is_digit(text, index - 1, properties):
            stop = index + 2
            while stop < index + 5 and _is_digit(text, stop, properties):
                stop += 1
            is_thousands_separator = code == _COMMA and stop == index + 4
            return IGNORED if is_thousands_separator else DIGIT, _PERIOD
    return properties[code] & 7, properties[code] >> 3


@compile_kernel
def tokenize_texts(
    code_points: np.ndarray,
    lengths: np.ndarray,
    properties: np.ndarray,
    word_table: np.ndarray,
    tokens: np.ndarray,
    trigrams: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Tokenize concatenated texts. `offsets[t + 1]` receives text t's token and trigram ends.

    A token is a run of letters and digits, or one standalone character. Each character starts one
    trigram, which ignores separators. `tokens` and `trigrams` need one element per code point.
    """
    position = token_count = character_count = 0
    for text_index in range(len(lengths)):
        text = code_points[position : position + lengths[text_index]]
        position += len(text)
        first_character, index = character_count, 0
        while index < len(text):
            start, key, flags, previous_class = character_count, 1, 0, SEPARATOR
            while index < len(text):
                character_class, folded = _classify_character(text, index, properties)
                if character_class == STANDALONE and character_count > start:
                    break
                index += 1
                if character_class == SEPARATOR:
                    break
                if character_class == IGNORED:
                    continue
                if character_class == CAPITAL and character_count == start > first_character:
                    flags |= IS_CAPITALIZED
                flags |= HAS_DIGIT if character_class == DIGIT else HAS_LETTER
                is_inside = character_class == previous_class == DIGIT
                trigrams[np.uint64(character_count)] = folded | CONTINUES_NUMBER * is_inside
                key, previous_class = _mix_hash(key, folded), character_class
                character_count += 1
                if character_class == STANDALONE:
                    break
            if character_count > start:
                token, entry = tokens[token_count], word_table[key & (BUCKET_COUNT - 1)]
                token.key, token.start = key, start - first_character
                token.length, token.word_id = character_count - start, entry >> 8
                token.flags = flags | entry & (IS_NEGATION | IS_CONJUNCTION)
                token.weight = (entry & MAX_RARITY) / MAX_RARITY
                token_count += 1
        _hash_trigrams(trigrams[first_character:character_count])
        offsets[text_index + 1, 0], offsets[text_index + 1, 1] = token_count, character_count


@compile_inline
def _hash_trigrams(characters: np.ndarray) -> None:
    """Replace each character with the hash of the trigram that it starts, keeping its flag."""
    second = third = 0
    for index in range(len(characters) - 1, -1, -1):
        character = characters[np.uint64(index)]
        first = character & ~CONTINUES_NUMBER
        key = (first * 0x2C1B3C6D5 + second * 0x297A2D39F3 + third * 0x1B873593A7B) >> 13
        characters[np.uint64(index)] = key & (CONTINUES_NUMBER - 1) | character & CONTINUES_NUMBER
        second, third = first, second
