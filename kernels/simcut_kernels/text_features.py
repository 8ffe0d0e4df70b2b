"""Features of a pair of token sequences. They are non-negative, and symmetric in the two texts."""

import numpy as np

from simcut_kernels.alignment import (
    ABSENT,
    MAX_CHAIN_LENGTH,
    align_tokens,
    find_blocks,
    index_keys,
    measure_edits,
    measure_inversions,
)
from simcut_kernels.compiler import compile_inline, compile_kernel
from simcut_kernels.tokens import (
    CONTINUES_NUMBER,
    HAS_DIGIT,
    HAS_LETTER,
    IS_CAPITALIZED,
    IS_NEGATION,
)

_MAX_CODE_LENGTH = 10  # a longer shared code is no stronger evidence


@compile_inline
def _match_trigrams(
    trigrams: np.ndarray, other: np.ndarray, heads: np.ndarray, chain: np.ndarray, found: np.ndarray
) -> None:
    """Index `other`, and set `found` to each trigram's first position in it, or −1."""
    mask = index_keys(other, heads, chain)
    for i in range(len(trigrams)):
        j, step_count = heads[trigrams[i] & mask], 0
        while j >= 0 and (other[j] ^ trigrams[i]) & ~CONTINUES_NUMBER:
            j, step_count = chain[j] if step_count < MAX_CHAIN_LENGTH else -1, step_count + 1
        found[i] = j


@compile_inline
def _find_longest_prefix(word: np.ndarray, other: np.ndarray, chain: np.ndarray, j: int) -> int:
    """Return the length of the longest prefix of `word` in `other`, starting the search at `j`.

    A match that starts or ends inside a number is not complete: 500mg does not contain 50.
    """
    longest = step_count = 0
    while j >= 0 and step_count < MAX_CHAIN_LENGTH:
        count, max_count = 0, min(len(word), len(other) - j) - 2
        while count < max_count and not (word[count] ^ other[j + count]) & ~CONTINUES_NUMBER:
            count += 1
        stop = j + count + 2
        splits_number = (other[j] | (other[stop] if stop < len(other) else 0)) & CONTINUES_NUMBER
        if count:
            longest = max(longest, count + 2 - (splits_number != 0))
        j, step_count = chain[j], step_count + 1
    return longest


@compile_inline
def _has_one_edit(found: np.ndarray, start: int, length: int) -> bool:
    """Return whether a word lacks only the trigrams of one edited character, not its first."""
    first, missing_count = max(start - 2, 0), 0
    for k in range(first, start + length):
        missing_count += found[k] < 0
    return found[first] >= 0 and missing_count <= 3


@compile_inline
def _measure_side(
    tokens: np.ndarray,
    state: np.ndarray,
    trigrams: np.ndarray,
    other: np.ndarray,
    scratch: np.ndarray,
    heads: np.ndarray,
    out: np.record,
) -> None:
    """Describe what one text has that the other, with the trigrams `other`, has or lacks."""
    chain, found = scratch[0], scratch[1]
    _match_trigrams(trigrams, other, heads, chain, found)
    missing_count = 0
    for i in range(len(trigrams)):
        missing_count += found[i] < 0
    total_weight = absent_weight = gap_weight = 0.0
    for i in range(len(tokens)):
        token = tokens[i]
        weight, length, start = token.weight, token.length, token.start
        is_code = token.flags & (HAS_DIGIT | HAS_LETTER) == HAS_DIGIT | HAS_LETTER
        is_number = token.flags & (HAS_DIGIT | HAS_LETTER) == HAS_DIGIT
        total_weight += weight
        gap_weight = 0.0 if state[i] >= 0 else gap_weight + weight
        out.heaviest_gap = max(out.heaviest_gap, gap_weight)
        out.negations += token.flags & IS_NEGATION != 0
        prefix_length, strength = length, min(length, _MAX_CODE_LENGTH) ** 2
        if state[i] != ABSENT:
            out.rarest_shared = max(out.rarest_shared, weight)
            out.repeated_weight += weight * (state[i] < 0)
            out.shared_numbers += is_number
        else:
            word, found_count = trigrams[start : start + length], 0
            prefix_length = _find_longest_prefix(word, other, chain, found[start])
            for k in range(start, start + length - 2):
                found_count += found[k] >= 0
            # Inflections and typing errors keep most trigrams; a changed digit is another value.
            similarity = found_count / (length - 2) if length >= 4 else 0.0
            if similarity < 0.5 or (token.flags & HAS_DIGIT and prefix_length < length):
                similarity = 0.0
            novelty = weight * (1 - similarity)
            absent_weight += weight
            out.absent_tokens += 1
            if length >= 5 and not token.flags & (HAS_DIGIT | IS_CAPITALIZED):
                out.typing_errors += _has_one_edit(found, start, length)
            out.novel_weight += novelty
            out.early_novel_weight += novelty / (1 + i / 4)
            out.rarest_novel = max(out.rarest_novel, novelty)
            out.novel_names += (1 - similarity) * (token.flags & IS_CAPITALIZED)
            out.absent_numbers += is_number
            if prefix_length == length >= 5 and weight > 0.7:
                out.longest_respaced = max(out.longest_respaced, strength)
        if token.flags & HAS_DIGIT and prefix_length == length >= 3:
            out.longest_shared_code = max(out.longest_shared_code, strength)
            out.longest_whole_code = max(out.longest_whole_code, strength * (state[i] != ABSENT))
        elif is_code and prefix_length < length:
            out.absent_codes += 1
            out.longest_absent_code = max(out.longest_absent_code, strength)
            if length >= 5:
                out.nearest_code = max(out.nearest_code, prefix_length / length)
                out.longest_code_prefix = max(
                    out.longest_code_prefix, min(prefix_length, _MAX_CODE_LENGTH) ** 2
                )
    out.token_count = len(tokens)
    out.absent_trigram_fraction = missing_count / max(len(trigrams), 1)
    out.absent_fraction = absent_weight / max(total_weight, 1e-6)
    out.novel_fraction = out.novel_weight / max(total_weight, 1e-6)


@compile_inline
def _is_ordered(a: np.ndarray, b: np.ndarray) -> bool:
    """A total order, shorter first. Aligning in this order makes the features symmetric."""
    if len(a) != len(b):
        return len(a) < len(b)
    for i in range(len(a)):
        if a[i].key != b[i].key or a[i].flags != b[i].flags:
            return (a[i].key, a[i].flags) < (b[i].key, b[i].flags)
    return True


@compile_kernel
def compute_text_features(
    left: tuple[np.ndarray, np.ndarray, np.ndarray],
    right: tuple[np.ndarray, np.ndarray, np.ndarray],
    scratch: np.ndarray,
    heads: np.ndarray,
    blocks: np.ndarray,
    side_features: np.ndarray,
    pair_features: np.ndarray,
    absent_words: np.ndarray,
) -> int:
    """Fill the zeroed record arrays `side_features` (2, pair_count) and `pair_features`.

    `absent_words` receives a (pair, word index) row for each frequent word that occurs in one text
    only, and their count is returned.

    Each side is (tokens, trigrams, spans), and `spans[p]` holds pair p's token start, trigram start,
    token stop and trigram stop. For texts of up to n characters, `scratch` has shape (4, n),
    `blocks` n elements and `heads` 8n + 64.
    """
    word_count = 0
    for p in range(len(pair_features)):
        i, j = left[2][p], right[2][p]
        a, a_trigrams = left[0][i[0] : i[2]], left[1][i[1] : i[3]]
        b, b_trigrams = right[0][j[0] : j[2]], right[1][j[1] : j[3]]
        if not _is_ordered(a, b):
            a, b, a_trigrams, b_trigrams = b, a, b_trigrams, a_trigrams
        a_state, b_state, out = scratch[2], scratch[3], pair_features[p]
        align_tokens(a["key"], b["key"], heads, scratch[0], a_state, b_state)
        _measure_side(a, a_state, a_trigrams, b_trigrams, scratch, heads, side_features[0, p])
        _measure_side(b, b_state, b_trigrams, a_trigrams, scratch, heads, side_features[1, p])
        for tokens, state in ((a, a_state), (b, b_state)):
            for k in range(len(tokens)):
                absent_words[word_count, 0], absent_words[word_count, 1] = p, tokens[k].word_id - 1
                word_count += state[k] == ABSENT and tokens[k].word_id > 0
        aligned = blocks[: find_blocks(a, a_state, blocks)]
        measure_inversions(a, aligned, out)
        measure_edits(a, b, a_state, b_state, aligned, out)
        out.blocks = len(aligned)
        out.length_difference = (len(b) - len(a)) / max(len(b), 1)
        if len(a):
            out.other_first_token = a[0].key != b[0].key
            out.other_last_token = a[len(a) - 1].key != b[len(b) - 1].key
        negations = side_features[0, p].negations, side_features[1, p].negations
        out.one_sided_negation = (negations[0] > 0) != (negations[1] > 0)
        out.negation_difference = abs(negations[0] - negations[1])
    return word_count
