"""Candidate generation on a GPU, and the decision whether a GPU is faster than the CPU."""

import contextlib
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from simcut.core.errors import CandidateOverflowError, InputError
from simcut.neighbors.filters import Candidates, Thresholds
from simcut.neighbors.filters.bounds import DistanceBound, supports_bound
from simcut.neighbors.filters.panels import round_biases
from simcut.neighbors.filters.projection import process_sides
from simcut.neighbors.filters.quantizers import (
    Float16Quantizer,
    Int8Quantizer,
    L1Quantizer,
    QuantizedRows,
    Quantizer,
    SignQuantizer,
)
from simcut.scoring.tiles import RowSelection, TileScorer
from simcut_kernels.byte_tiles import BYTE_REDUCTIONS, INNER_PRODUCT
from simcut_kernels.threads import get_thread_count

if TYPE_CHECKING:
    from simcut.backends.cuda.join import EncodedRows
    from simcut.neighbors.filters.planning import FilterPlanner

_CYCLES_PER_SECOND = 3e9
_UPLOAD_BYTES_PER_SECOND = 5e9
_MIN_SAVING_SECONDS = 0.03  # planning on the GPU takes about this long
_FLOAT16_CYCLES = 8  # per value
_MAX_DIMENSION = 1 << 14  # products of int8 codes stay below 2²⁸
_RESIDENT_TASK_ROWS, _STREAMED_TASK_ROWS = 1 << 14, 1 << 16
# Values per task. With small tasks threads wait for the GIL, and large ones need large temporaries.
_QUANTIZED_BLOCK_RANGE = 1 << 20, 1 << 23

# The time that a started GPU would have saved in this process. Many joins together can amortize
# its start-up, as a cluster worker's do.
_forgone_seconds = 0.0


class DeviceFilter:
    """Generates candidates on a torch device. `cycles_per_pair` is wall-clock time in CPU cycles."""

    def __init__(self, tiles: TileScorer, quantizer: Quantizer, device: Any) -> None:
        from simcut.backends.cuda.join import DeviceJoin

        self.quantizer = quantizer
        sides: list[tuple[EncodedRows, np.ndarray]] = []

        def allocate_side(side: int) -> Callable[[slice], None]:
            row_count = len((tiles.a, tiles.b)[side])
            encoded = _allocate_rows(row_count, tiles.a.dimension, quantizer.code_dtype)
            sides.insert(0, (encoded, unrounded_biases := np.empty(row_count)))

            def fill_block(rows: slice) -> None:
                block = quantizer.quantize_rows(side, rows)
                _store_rows(encoded, rows, block)
                unrounded_biases[rows] = block.biases

            return fill_block

        block_size = np.clip(tiles.b.array.size / 4 / get_thread_count(), *_QUANTIZED_BLOCK_RANGE)
        process_sides(tiles, allocate_side, int(block_size / tiles.a.dimension))
        self.join, self._row_biases = DeviceJoin(sides[0][0], sides[-1][0], device), sides[0][1]
        self.cycles_per_pair = self.join.backend.seconds_per_pair * _CYCLES_PER_SECOND

    @property
    def max_task_rows(self) -> int:
        """A streamed column is uploaded once per task, so those tasks have more rows."""
        is_resident = self.join.resident_count == len(self.join.right.codes)
        return _RESIDENT_TASK_ROWS if is_resident else _STREAMED_TASK_ROWS

    def generate_candidates(
        self, rows: np.ndarray, columns: RowSelection, thresholds: Thresholds
    ) -> Candidates:
        assert isinstance(columns, slice)
        biases = self._row_biases[rows] + self.quantizer.compute_offsets(rows, columns, thresholds)
        return self.join.find_candidates(
            rows, round_biases(biases, self.join.left.biases.dtype), columns
        )


def _allocate_rows(row_count: int, dimension: int, code_dtype: np.dtype) -> "EncodedRows":
    from simcut.backends.cuda.join import EncodedRows

    padded_dimension = dimension + -dimension % (128 // code_dtype.itemsize)
    biases = np.empty((2, row_count), np.float32 if code_dtype.kind == "f" else np.int32)
    return EncodedRows(np.zeros((row_count, padded_dimension), code_dtype), *biases)


def _store_rows(encoded: "EncodedRows", rows: slice, block: QuantizedRows) -> None:
    encoded.codes[rows, : block.codes.shape[1]] = block.codes
    encoded.biases[rows] = round_biases(block.biases, encoded.biases.dtype)
    encoded.ranking_biases[rows] = round_biases(block.biases - block.slack, encoded.biases.dtype)


def _estimate_startup_seconds() -> float:
    """Return the time of the imports, CUDA initialization and kernel loading that a GPU join adds."""
    if (torch := sys.modules.get("torch")) is None:
        return 2.5
    return 0.7 if torch.cuda.is_initialized() else 1.1


def _estimate_cpu_cycles(dimension: int, bound: DistanceBound | None) -> float:
    """Return the best CPU filter's cycles per pair. It underestimates, so ties go to the CPU."""
    if bound is None:
        return dimension / 1000
    if not bound.is_squared:
        return dimension / 64
    return dimension / (500 if BYTE_REDUCTIONS[INNER_PRODUCT].is_available else 100)


def _iterate_quantizers(
    planner: "FilterPlanner", bound: DistanceBound | None
) -> Iterator[Quantizer]:
    """Yield the measure's quantizers, fastest first."""
    if bound is None:
        yield SignQuantizer(planner.tiles)
    elif bound.is_squared:
        yield Int8Quantizer(bound, planner.sample_indices[1])
        yield Float16Quantizer(bound)
    else:
        yield L1Quantizer(bound, planner.sample_indices[1])


def _run_trial(
    planner: "FilterPlanner", quantizer: Quantizer, threshold: float, device: Any
) -> tuple[float, float]:
    """Join the planner's sample. Return the kernel's seconds per pair and the false positive rate."""
    from simcut.backends.cuda.join import DeviceJoin

    rows, columns, _ = planner.sample_indices
    left, right = quantizer.quantize_rows(0, rows), quantizer.quantize_rows(1, columns)
    left = left._replace(biases=left.biases + quantizer.compute_offsets(rows, columns, threshold))
    sides = [
        _allocate_rows(len(indices), planner.tiles.a.dimension, quantizer.code_dtype)
        for indices in (rows, columns)
    ]
    _store_rows(sides[0], slice(None), left)
    _store_rows(sides[1], slice(None), right)
    join = DeviceJoin(sides[0], sides[1], device)
    try:
        candidate_count = len(
            join.find_candidates(np.arange(len(rows)), sides[0].biases, slice(0, len(columns)))[0]
        )
    except CandidateOverflowError as overflow:
        candidate_count = overflow.candidate_count
    pass_rate = candidate_count / (len(rows) * len(columns))
    match_rate = planner.compute_match_mask(threshold).mean()
    return join.backend.seconds_per_pair, max(float(pass_rate - match_rate), 0.0)


def plan_device_filter(
    planner: "FilterPlanner", threshold: float, device_name: str | None
) -> DeviceFilter | None:
    """Return a GPU filter for thresholds near `threshold`, or None where the CPU is faster.

    With `device_name=None`, the CPU's time must also exceed the GPU's start-up and upload time,
    and a GPU that cannot be initialized is not an error.
    """
    global _forgone_seconds
    tiles = planner.tiles
    if device_name == "cpu" or not (device_name or shutil.which("nvidia-smi")):
        return None
    bound = (
        DistanceBound(tiles, threshold, planner.sample_indices[2])
        if supports_bound(tiles)
        else None
    )
    if (bound is None and tiles.measure.bound != "hamming") or tiles.a.dimension > _MAX_DIMENSION:
        return None
    cycle_seconds = 1 / (_CYCLES_PER_SECOND * get_thread_count())
    cpu_seconds = _estimate_cpu_cycles(tiles.a.dimension, bound) * cycle_seconds  # per pair
    if device_name is None:
        saving = planner.pair_count * cpu_seconds - tiles.b.array.size / _UPLOAD_BYTES_PER_SECOND
        if saving < _MIN_SAVING_SECONDS:
            return None
        _forgone_seconds += saving
        if _forgone_seconds < _estimate_startup_seconds():
            return None

    from simcut.backends.devices import find_device

    with contextlib.suppress(*(() if device_name else (InputError, RuntimeError))):
        device, options = find_device(device_name or "cuda"), []
        for quantizer in _iterate_quantizers(planner, bound):
            kernel_seconds, rate = _run_trial(planner, quantizer, threshold, device)
            if quantizer.code_dtype == np.float16:  # slower to convert, and twice the upload
                value_seconds = _FLOAT16_CYCLES * cycle_seconds + 1 / _UPLOAD_BYTES_PER_SECOND
                kernel_seconds += tiles.b.array.size * value_seconds / planner.pair_count
            scoring_seconds = rate * planner.candidate_cycles * cycle_seconds
            options.append((kernel_seconds + scoring_seconds, scoring_seconds, quantizer))
            if scoring_seconds < kernel_seconds:  # float16 would double the kernel's time
                break
        seconds, _, quantizer = min(options, key=lambda option: option[0])
        # The CPU has the first quantizer's false positives too, unless it scores every pair.
        brute_force_seconds = planner.brute_force.cycles_per_pair * cycle_seconds
        if seconds < min(cpu_seconds + options[0][1], brute_force_seconds):
            return DeviceFilter(tiles, quantizer, device)
    return None
