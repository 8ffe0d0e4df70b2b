"""The fused join: a tile of code products, the threshold test and compaction in one kernel.

A pair's margin is `similarity(row_codes, column_codes) + row_bias + column_bias`, and the pair is a
candidate if that is at least 0. The similarity is the inner product for int8 and float16 codes,
and the negative L1 distance for uint8 codes. Integer margins are exact. Similarities must lie
within ±2²⁸ and biases between −2²⁸ and 2²⁹, so that no sum overflows and padding never passes.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

_PADDING_BIAS = tl.constexpr(-(2**30))
_NO_COLUMN = tl.constexpr(2**31 - 1)
# Triton would compile a variant for each combination of their alignments.
_UNSPECIALIZED = ["column_biases", "row_count", "column_count", "first_column", "output_size"]


class TileConfig(NamedTuple):
    rows: int
    columns: int
    depth: int
    warp_count: int
    stage_count: int


TILE_CONFIGS = {
    torch.int8: TileConfig(128, 128, 64, 4, 3),
    torch.float16: TileConfig(128, 128, 64, 4, 3),
    torch.uint8: TileConfig(32, 64, 4, 1, 1),  # one warp, so each load serves several pairs
}


@triton.jit
def _compute_inner_products(
    row_codes,
    column_codes,
    rows,
    columns,
    dimension: tl.constexpr,
    similarities,
    tile_depth: tl.constexpr,
):
    offsets = tl.arange(0, tile_depth)[None, :]
    row_pointers = row_codes + rows.to(tl.int64)[:, None] * dimension + offsets
    column_pointers = column_codes + columns.to(tl.int64)[:, None] * dimension + offsets
    for start in range(0, dimension, tile_depth):
        left, right = tl.load(row_pointers + start), tl.load(column_pointers + start)
        similarities = tl.dot(left, right.T, similarities, out_dtype=similarities.dtype)
    return similarities


@triton.jit
def _compute_l1_distances(
    row_words,
    column_words,
    row_stride,
    column_stride,
    word_count: tl.constexpr,
    distances,
    tile_depth: tl.constexpr,
    use_ptx: tl.constexpr,
):
    """A word holds four codes, and words are stored by dimension so that loads coalesce."""
    for _start in range(0, word_count, tile_depth):
        for _word in tl.static_range(tile_depth):
            left, right = tl.load(row_words), tl.load(column_words)
            if use_ptx:
                distances = tl.inline_asm_elementwise(
                    "vabsdiff4.u32.u32.u32.add $0, $1, $2, $3;",
                    "=r,r,r,r",
                    [left, right, distances],
                    tl.int32,
                    is_pure=True,
                    pack=1,
                )
            else:
                for shift in tl.static_range(0, 32, 8):
                    distances += tl.abs((left >> shift & 255) - (right >> shift & 255))
            row_words += row_stride
            column_words += column_stride
    return distances


@triton.jit
def _append_candidates(scores, min_scores, rows, columns, output, capacity, candidate_count):
    """Append `row << 32 | column` to `output`. `candidate_count` keeps counting past `capacity`."""
    if tl.max((tl.max(scores, 1) >= min_scores).to(tl.int32)) > 0:
        is_candidate = scores >= min_scores[:, None]
        counts = tl.sum(is_candidate.to(tl.int32), 1)
        slots = tl.atomic_add(
            candidate_count + tl.zeros_like(rows), counts.to(tl.int64), counts > 0, sem="relaxed"
        )
        counts = tl.where(slots + counts <= capacity, counts, 0)
        # One candidate per row and iteration needs only row reductions, which stay in registers.
        column, index, iteration_count = tl.zeros_like(rows) - 1, 0, tl.max(counts)
        while index < iteration_count:
            is_remaining = is_candidate & (columns[None, :] > column[:, None])
            column = tl.min(tl.where(is_remaining, columns[None, :], _NO_COLUMN), 1)
            tl.store(output + slots + index, rows.to(tl.int64) << 32 | column, index < counts)
            index += 1


@triton.jit
def _update_maxima(scores, columns, maxima, mask):
    """Raise `maxima` to `score << 32 | column` of each row's best column."""
    best_scores = tl.max(scores, 1)
    best_columns = tl.min(tl.where(scores == best_scores[:, None], columns[None, :], _NO_COLUMN), 1)
    bits = best_scores.to(tl.float32).to(tl.int32, bitcast=True)
    sort_keys = bits ^ (bits >> 31 & 0x7FFFFFFF)  # integers in the order of the floats
    tl.atomic_max(maxima, sort_keys.to(tl.int64) << 32 | best_columns, mask, sem="relaxed")


@triton.jit(do_not_specialize=_UNSPECIALIZED)
def join_tiles(
    row_codes,
    column_codes,
    row_biases,
    column_biases,
    output,
    candidate_count,
    row_count,
    column_count,
    first_column,
    output_size,
    dimension: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_columns: tl.constexpr,
    tile_depth: tl.constexpr,
    use_ptx: tl.constexpr,
):
    # Consecutive programs share a column tile, so each column is read from device memory once.
    row_tile_count = tl.cdiv(row_count, tile_rows)
    column_tile = tl.program_id(0) // row_tile_count
    rows = tl.program_id(0) % row_tile_count * tile_rows + tl.arange(0, tile_rows)
    columns = column_tile * tile_columns + tl.arange(0, tile_columns)
    biases = tl.load(column_biases + columns, columns < column_count, _PADDING_BIAS)
    scores = tl.zeros((tile_rows, tile_columns), biases.dtype)
    if row_codes.dtype.element_ty == tl.int32:
        scores = -_compute_l1_distances(
            row_codes + rows[:, None],
            column_codes + columns[None, :],
            row_tile_count * tile_rows,
            tl.cdiv(column_count, tile_columns) * tile_columns,
            dimension,
            scores,
            tile_depth,
            use_ptx,
        )
    else:
        scores = _compute_inner_products(
            row_codes,
            column_codes,
            tl.minimum(rows, row_count - 1),
            tl.minimum(columns, column_count - 1),
            dimension,
            scores,
            tile_depth,
        )
    scores += biases[None, :]
    columns += first_column
    if row_biases is None:
        group = (first_column // tile_columns + column_tile) % output_size
        _update_maxima(scores, columns, output + group * row_count + rows, rows < row_count)
    else:
        min_scores = -tl.load(row_biases + rows, rows < row_count, _PADDING_BIAS)
        _append_candidates(scores, min_scores, rows, columns, output, output_size, candidate_count)


def _transpose_words(codes: Any, tile_size: int) -> Any:
    words = codes.view(torch.int32).T
    return torch.nn.functional.pad(words, (0, -len(codes) % tile_size)).contiguous()


def join_block(
    row_codes: Any,
    row_biases: Any,
    column_codes: Any,
    column_biases: Any,
    first_column: int,
    output: Any,
    candidate_count: Any,
) -> None:
    """Queue the join of one block. Codes are padded to a multiple of 128 bytes per row.

    With `row_biases`, the candidates are appended to `output`, and `candidate_count` is increased.
    With None, `output` has shape (group_count, row_count) and tracks each row's best column in
    each group of column tiles.
    """
    config = TILE_CONFIGS[row_codes.dtype]
    row_count, (column_count, dimension) = len(row_codes), column_codes.shape
    if row_codes.dtype == torch.uint8:
        row_codes = _transpose_words(row_codes, config.rows)
        column_codes = _transpose_words(column_codes, config.columns)
        dimension //= 4
    tile_count = -(-row_count // config.rows) * -(-column_count // config.columns)
    join_tiles[(tile_count,)](
        row_codes,
        column_codes,
        row_biases,
        column_biases,
        output,
        candidate_count,
        row_count,
        column_count,
        first_column,
        len(output),
        dimension,
        config.rows,
        config.columns,
        config.depth,
        use_ptx=output.is_cuda,
        num_warps=config.warp_count,
        num_stages=config.stage_count,
    )
