"""Byte codes in the panel layout of the register tiles, and the join over them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from simcut.core.arrays import make_read_only_view
from simcut.neighbors.filters import Candidates, concatenate_candidates
from simcut.neighbors.filters.projection import process_sides
from simcut.scoring.tiles import RowSelection, TileScorer
from simcut_kernels.byte_tiles import BYTE_REDUCTIONS, INNER_PRODUCT, TILE_ROWS
from simcut_kernels.conversions import quantize_to_int8
from simcut_kernels.joins import gather_panels, get_join_kernel

_SIGN_BITS = np.int32(-0x7F7F7F80)  # 0x80 in each byte; XOR maps each int8 x to the uint8 x + 128


def allocate_aligned(shape: tuple[int, ...], dtype: np.typing.DTypeLike) -> np.ndarray:
    """Return zeros aligned to 64 bytes, so that no vector load crosses a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    return buffer[-buffer.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def round_biases(biases: np.ndarray, dtype: np.typing.DTypeLike = np.int32) -> np.ndarray:
    """Round up to int32 or float32. Code sums are below 2²⁸, so a bias clipped to 2²⁹ passes every pair."""
    clipped = np.clip(biases, -(1 << 28), 1 << 29)
    if dtype == np.float32:
        return np.nextafter(clipped.astype(np.float32), np.float32(np.inf))
    return np.ceil(clipped).astype(np.int32)


class Panels:
    """One side's codes and per-row biases, in the layout of `compare_byte_tile`.

    With `gather_columns`, codes are stored row-major and each task gathers its columns into panels.
    """

    def __init__(self, kind: int, row_count: int, code_bytes: int, gather_columns: bool) -> None:
        width, group_bytes = BYTE_REDUCTIONS[kind].panel_width, BYTE_REDUCTIONS[kind].group_bytes
        self.kind, self.width, self.gather_columns = kind, width, gather_columns
        panel_count, group_count = -(-row_count // width), -(-code_bytes // group_bytes)
        shape = (row_count, group_count) if gather_columns else (panel_count, group_count, width)
        self.codes = allocate_aligned(shape, f"i{group_bytes}")
        self.column_biases = allocate_aligned((panel_count, self.width), self.codes.dtype)
        self.biases = np.empty(row_count)

    def store_block(
        self, rows: slice, codes: np.ndarray, biases: np.ndarray, code_sums: Any = 0
    ) -> None:
        """Store a block that starts at a panel boundary. INNER_PRODUCT requires `code_sums`."""
        row_major = np.zeros((len(codes), self.codes.shape[1]), self.codes.dtype)
        row_major.view(codes.dtype)[:, : codes.shape[1]] = codes
        if self.gather_columns:
            self.codes[rows] = row_major
        else:
            gather_panels(row_major, np.arange(len(codes)), self.codes[rows.start // self.width :])
        self.biases[rows] = biases
        if self.kind == INNER_PRODUCT:  # cancel the offset of 128 in the unsigned row codes
            self.column_biases.ravel()[rows] = round_biases(biases) - 128 * code_sums
        else:
            self.column_biases.ravel()[rows] = -round_biases(biases)

    def _gather_columns(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count, width = -(-len(columns) // self.width), self.width
        panels = allocate_aligned((count, self.codes.shape[1], width), self.codes.dtype)
        gather_panels(self.codes, columns, panels)
        column_biases = np.zeros((count, width), self.codes.dtype)
        column_biases.ravel()[: len(columns)] = self.column_biases.ravel()[columns]
        return panels, column_biases

    def join(
        self,
        rows: np.ndarray,
        offsets: np.ndarray | float,
        other: "Panels",
        columns: RowSelection,
        refine: Callable[[np.ndarray], int] = len,
    ) -> Candidates:
        """Return the pairs that satisfy the bound and that `refine` keeps.

        With slack = biases[row] + other.biases[column] + offsets[row], the bound is inner product ≥ −slack
        or distance ≤ slack. `refine` compacts an array of pairs in place and returns their count.
        """
        width, is_triangular = self.width, other is self and not isinstance(columns, slice)
        padded = np.concatenate([rows, rows[:1].repeat(-len(rows) % TILE_ROWS)])
        index = padded if self.gather_columns else np.s_[padded // width, :, padded % width]
        codes = self.codes[index]
        limits = np.full((1, len(padded)), -(1 << 30), codes.dtype)  # padding rows never pass
        limits[0, : len(rows)] = round_biases(self.biases[rows] + offsets)
        if self.kind == INNER_PRODUCT:
            codes ^= _SIGN_BITS
            limits = -limits

        if isinstance(columns, slice) and not self.gather_columns:
            panels, biases = other.codes, other.column_biases
            start, stop = columns.start, columns.stop
        else:
            indices = np.r_[columns]
            (panels, biases), start, stop = other._gather_columns(indices), 0, len(indices)
        row_counts = np.full(len(panels), len(rows))
        if is_triangular:
            row_counts[:-1] = np.searchsorted(rows, indices[width::width])

        scratch, candidates = np.empty((2, len(padded)), np.int64), []
        out = np.empty((len(padded) * width + (1 << 14), 2), np.int32)
        panels, join = panels.reshape(len(panels), -1), get_join_kernel(self.kind)
        while start < stop:
            count, start = join(
                codes, limits, panels, biases, row_counts, start, stop, scratch, out
            )
            if self.gather_columns:
                out[:count, 1] = indices[out[:count, 1]]
            kept = out[: refine(out[:count])]
            candidates.append((rows[kept[:, 0]], kept[:, 1].astype(np.intp)))
        return concatenate_candidates(candidates)


def pack_panels(
    tiles: TileScorer,
    kind: int,
    code_bytes: int,
    encode_block: Callable[[int, slice], tuple[np.ndarray, ...]],
    gather_columns: bool,
) -> list[Panels]:
    """Return the `Panels` of a and of b, or a single element for a self-join."""
    sides: list[Panels] = []

    def allocate_side(side: int) -> Callable[[slice], None]:
        row_count = len((tiles.a, tiles.b)[side])
        sides.insert(0, panels := Panels(kind, row_count, code_bytes, gather_columns))
        return lambda rows: panels.store_block(rows, *encode_block(side, rows))

    process_sides(tiles, allocate_side)
    return sides


def quantize_rows(
    block: np.ndarray,
    step: float,
    codes: np.ndarray,
    scales: np.ndarray | None = None,
    center: np.ndarray | None = None,
) -> tuple[np.ndarray, ...]:
    """Fill int8 `codes` for the points `block * scales[:, None] - center`, which are not stored.

    Return each row's step, norm, error norm and code sum, in units of the step.
    """
    row_count, dimension = block.shape
    scales = np.ones(row_count, np.float32) if scales is None else scales
    center = np.zeros(dimension, np.float32) if center is None else center
    sums, scratch = np.empty((4, row_count)), np.empty((1, dimension + 16), np.float32)
    quantize_to_int8(make_read_only_view(block), scales, center[None], step, codes, scratch, sums)
    norms, errors = np.sqrt(sums[1:3])
    # The added term covers float32 rounding in the kernel.
    return sums[0], norms, errors + 1e-3 * (1 + norms / 100), sums[3]
