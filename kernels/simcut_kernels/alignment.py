"""Align two token sequences in linear time, and describe their differences in word order."""

import numpy as np

from simcut_kernels.compiler import compile_inline
from simcut_kernels.tokens import IS_CAPITALIZED, IS_CONJUNCTION

MAX_CHAIN_LENGTH = 32  # later occurrences of a frequent key are reached only by extending a run
_MAX_BLOCK_DISTANCE = 48  # blocks that are further apart are not compared

# A maximal run of aligned tokens. `total` and `previous` describe the best in-order chain to it.
BLOCK = np.dtype(
    [(name, "i4") for name in ("first", "second", "length", "total", "previous")]
    + [("weight", "f4")]
)
# A token's state: its partner's index in the other text, or one of these.
UNALIGNED, ABSENT = -1, -2


@compile_inline
def index_keys(keys: np.ndarray, heads: np.ndarray, chain: np.ndarray) -> int:
    """Chain the positions of `keys` in ascending order from `heads[key & mask]`. Return `mask`."""
    size = 64
    while size < 4 * len(keys):
        size *= 2
    for slot in range(size):
        heads[slot] = -1
    for index in range(len(keys) - 1, -1, -1):
        slot = keys[index] & (size - 1)
        chain[index], heads[slot] = heads[slot], index
    return size - 1


@compile_inline
def mark_absent_tokens(
    keys: np.ndarray, other: np.ndarray, heads: np.ndarray, chain: np.ndarray, state: np.ndarray
) -> int:
    """Index `other`, and set `state` to ABSENT or UNALIGNED for each key. Return the index's mask."""
    mask = index_keys(other, heads, chain)
    for i in range(len(keys)):
        j, step_count = heads[keys[i] & mask], 0
        while j >= 0 and other[j] != keys[i] and step_count < MAX_CHAIN_LENGTH:
            j, step_count = chain[j], step_count + 1
        state[i] = ABSENT if j < 0 else UNALIGNED
    return mask


@compile_inline
def align_tokens(
    a: np.ndarray,
    b: np.ndarray,
    heads: np.ndarray,
    chain: np.ndarray,
    a_state: np.ndarray,
    b_state: np.ndarray,
) -> None:
    """Pair equal keys by greedy tiling: long runs first, then the run nearest to the last one."""
    mark_absent_tokens(b, a, heads, chain, b_state)
    mask = mark_absent_tokens(a, b, heads, chain, a_state)
    for min_length in (5, 3, 2, 1):
        expected = 0
        for i in range(len(a)):
            if a_state[i] == UNALIGNED:
                best, best_length, j, step_count = -1, min_length - 1, heads[a[i] & mask], 0
                while j >= 0 and step_count < MAX_CHAIN_LENGTH:
                    length, max_length = 0, min(len(a) - i, len(b) - j)
                    while (
                        length < max_length
                        and a[i + length] == b[j + length]
                        and a_state[i + length] == b_state[j + length] == UNALIGNED
                    ):
                        length += 1
                    is_nearer = best >= 0 and abs(j - expected) < abs(best - expected)
                    if length > best_length or (length == best_length and is_nearer):
                        best, best_length = j, length
                    j, step_count = chain[j], step_count + 1
                for offset in range(best_length if best >= 0 else 0):
                    a_state[i + offset], b_state[best + offset] = best + offset, i + offset
            if a_state[i] >= 0:
                expected = a_state[i] + 1


@compile_inline
def find_blocks(tokens: np.ndarray, state: np.ndarray, blocks: np.ndarray) -> int:
    count = 0
    for i in range(len(tokens)):
        if state[i] < 0:
            continue
        if i == 0 or state[i - 1] < 0 or state[i - 1] != state[i] - 1:
            block = blocks[count]
            block.first, block.second, block.length, block.weight = i, state[i], 0, 0
            count += 1
        blocks[count - 1].length += 1
        blocks[count - 1].weight += tokens[i].weight
    return count


@compile_inline
def measure_inversions(tokens: np.ndarray, blocks: np.ndarray, out: np.record) -> None:
    """Describe the pairs of blocks in opposite orders, and the pivots that two blocks swap around."""
    for k in range(len(blocks)):
        block, before, after = blocks[k], 0.0, 0.0
        out.longest_run = max(out.longest_run, block.length / len(tokens))
        out.descents += k > 0 and blocks[k - 1].second > block.second
        for q in range(max(k - _MAX_BLOCK_DISTANCE, 0), k):
            if blocks[q].second > block.second:
                weight, before = min(blocks[q].weight, block.weight), max(before, blocks[q].weight)
                out.inversion_weight += min(weight, 1)
                out.heaviest_inversion = max(out.heaviest_inversion, weight)
        for q in range(k + 1, min(k + _MAX_BLOCK_DISTANCE, len(blocks)) if before else 0):
            if blocks[q].second < block.second:
                after = max(after, blocks[q].weight)
        if after:
            flags = tokens[block.first].flags | tokens[block.first + block.length - 1].flags
            if block.length <= 2 and flags & IS_CONJUNCTION:
                out.conjunction_pivots += 1
            else:
                out.pivots += 1
                out.heaviest_pivot = max(out.heaviest_pivot, min(before, after, 1))


@compile_inline
def _summarize_gap(tokens: np.ndarray, state: np.ndarray) -> tuple[float, float, float, int]:
    """Return the weights of the moved tokens, of the others and of the rarest absent one; all flags."""
    moved_weight, added_weight, absent_weight, flags = 0.0, 0.0, 0.0, 0
    for i in range(len(tokens)):
        flags |= tokens[i].flags
        if state[i] >= 0:
            moved_weight += tokens[i].weight
        else:
            added_weight += tokens[i].weight
        if state[i] == ABSENT:
            absent_weight = max(absent_weight, tokens[i].weight)
    return moved_weight, added_weight, absent_weight, flags


@compile_inline
def measure_edits(
    a: np.ndarray,
    b: np.ndarray,
    a_state: np.ndarray,
    b_state: np.ndarray,
    blocks: np.ndarray,
    out: np.record,
) -> None:
    """Describe the gaps of the longest in-order chain of blocks: replacements and insertions."""
    last, aligned_count = -1, 0
    for k in range(len(blocks)):
        block, total, previous = blocks[k], 0, -1
        for q in range(max(k - _MAX_BLOCK_DISTANCE, 0), k):
            if blocks[q].second < block.second and blocks[q].total >= total:
                total, previous = blocks[q].total, q
        block.total, block.previous = total + block.length, previous
        aligned_count += block.length
        if last < 0 or block.total >= blocks[last].total:
            last = k
    in_order_count = blocks[last].total if last >= 0 else 0
    out.moved_tokens = aligned_count - in_order_count
    out.moved_fraction = out.moved_tokens / max(aligned_count, 1)
    out.edited_fraction = (len(a) - in_order_count) / max(len(a), 1)
    out.longer_edited_fraction = (len(b) - in_order_count) / max(len(b), 1)

    a_stop, b_stop = len(a), len(b)
    while True:
        i = blocks[last].first + blocks[last].length if last >= 0 else 0
        j = blocks[last].second + blocks[last].length if last >= 0 else 0
        a_moved, a_added, a_absent, a_flags = _summarize_gap(a[i:a_stop], a_state[i:a_stop])
        b_moved, b_added, b_absent, b_flags = _summarize_gap(b[j:b_stop], b_state[j:b_stop])
        if i < a_stop and j < b_stop:
            out.replacements += 1
            neighbor_flags = a[max(i - 1, 0)].flags | a[min(a_stop, len(a) - 1)].flags
            if a_moved and b_moved and neighbor_flags & IS_CONJUNCTION:
                out.conjunction_swaps += 1
            elif a_moved and b_moved:
                out.swaps += 1
                out.swap_weight += min(a_moved, b_moved)
                out.capitalized_swaps += a_flags & b_flags & IS_CAPITALIZED
            elif a_moved or b_moved:
                out.moved_replacements += 1
            else:
                out.replacement_weight += min(a_absent, b_absent)
                out.word_replacements += a_stop - i == b_stop - j == 1
        elif i < a_stop or j < b_stop:
            out.insertions += 1
            out.moved_insertion_weight += a_moved + b_moved
            out.insertion_weight += a_added + b_added
        if last < 0:
            return
        a_stop, b_stop, last = blocks[last].first, blocks[last].second, blocks[last].previous
