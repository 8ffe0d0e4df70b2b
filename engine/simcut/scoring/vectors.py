"""Validation of input vectors, and their blockwise conversion for the kernels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from simcut.core.arrays import make_read_only_view, to_numeric_array
from simcut.core.errors import InputError
from simcut.core.limits import MAX_DIMENSION
from simcut.scoring.measures import Measure
from simcut_kernels import codes
from simcut_kernels.conversions import convert_float16
from simcut_kernels.measures import is_in_safe_range
from simcut_kernels.simd import HAS_FLOAT16_LOAD
from simcut_kernels.threads import run_blocks, split_range

FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, (np.float16, np.float32, np.float64))
MAX_FLOAT32_DIMENSION = 4096  # longer float32 sums could exceed the documented error
_MAX_COPY_BYTES = 1 << 30


@dataclass(eq=False, slots=True)
class Vectors:
    """A matrix with one vector per row. `name` identifies it in error messages."""

    array: np.ndarray
    name: str

    def __len__(self) -> int:
        return len(self.array)

    @property
    def dimension(self) -> int:
        return self.array.shape[1]

    def is_native(self, dtype: np.dtype) -> bool:
        """Return whether a kernel that loads `dtype` can read the array without a copy."""
        array = self.array
        has_contiguous_rows = array.strides[1] == array.itemsize
        return array.dtype == dtype and has_contiguous_rows and array.flags.aligned

    def load_block(self, rows: slice | np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Return `rows` as a read-only kernel input, converting the dtype and layout if necessary."""
        block, can_convert = self.array[rows], HAS_FLOAT16_LOAD and dtype == FLOAT32
        if can_convert and self.dimension >= 16 and self.is_native(FLOAT16):
            float16_bits = make_read_only_view(block.view(np.uint16))
            convert_float16(float16_bits, block := np.empty(block.shape, dtype))
        elif not self.is_native(dtype):
            block = np.array(block, dtype, order="C")
        return make_read_only_view(block.view(np.uint16) if dtype == FLOAT16 else block)

    def to_row_major(self) -> "Vectors":
        """Return vectors with contiguous rows for random access. Copies a column-major array up to 1 GiB."""
        if self.is_native(self.array.dtype) or self.array.nbytes > _MAX_COPY_BYTES:
            return self
        copy, blocks = np.empty(self.array.shape, self.array.dtype), split_range(len(self), 512)
        run_blocks(lambda rows: np.copyto(copy[rows], self.array[rows]), blocks)
        return Vectors(copy, self.name)

    def check_all_rows(self) -> None:
        """Raise InputError for the first row that cannot be scored."""
        for start in range(0, len(self), 1024):
            block = self.array[start : start + 1024]
            # Every finite float16 or float32 row is in the safe range of float64.
            if block.dtype.char not in "ef" or not np.isfinite(block).all():
                self.check_rows(np.arange(start, start + len(block)))

    def check_rows(self, rows: np.ndarray) -> None:
        """Raise InputError for the first of `rows` that cannot be scored even in float64."""
        with np.errstate(over="ignore"):
            l1_norms = np.abs(self.load_block(rows, FLOAT64)).sum(axis=1)
        for row, l1_norm in zip(rows, l1_norms, strict=True):
            if not np.isfinite(self.array[row]).all():
                raise InputError(f"{self.name} has NaN or infinity in row {row}. Fix or drop it.")
            if not is_in_safe_range.py_func(l1_norm, FLOAT64.itemsize):  # type: ignore[attr-defined]
                raise InputError(
                    f"Row {row} of {self.name} has L1 norm {l1_norm:.0e}, which can overflow or "
                    "underflow in float64. Rescale the vectors to norms between 1e-60 and 1e60."
                )


def as_vectors(values: Any, name: str) -> Vectors:
    """Validate the type and shape of `values`. A 1-D array becomes a matrix with one row."""
    array = to_numeric_array(values, name)
    if array.ndim == 1:
        array = array[None]
    if array.ndim != 2 or array.shape[1] == 0:
        raise InputError(f"{name} must have shape (rows, width >= 1), not {array.shape}.")
    if array.shape[1] > MAX_DIMENSION:
        raise InputError(
            f"{name} has vectors of width {array.shape[1]:,}, and the limit is {MAX_DIMENSION:,}. Each "
            "vector must be a row, not a column."
        )
    return Vectors(array, name)


def may_be_packed_bits(array: np.ndarray) -> bool:
    """Return whether the integers of a matrix may hold several bits each."""
    return array.max(initial=0) > 1 if array.dtype.kind == "u" else has_packed_distribution(array)


def has_packed_distribution(array: np.ndarray) -> bool:
    """Return whether a matrix's values are distributed as packed bits, not as counts or coordinates."""
    if array.dtype.kind not in "iu" or not array.size:
        return False
    sample = array[:: len(array) // 256 + 1]
    if array.dtype != np.int8:  # a list of bytes has a wider signed dtype
        is_in_range = array.dtype.kind == "u" or (sample.min() >= 0 and sample.max() <= 255)
        return is_in_range and sample.mean() >= 64
    # Signed packed bytes are about uniform, whereas quantized coordinates concentrate near 0.
    magnitude_counts = np.bincount(np.maximum(sample, ~sample).ravel() >> 5, minlength=4)
    return sample.size >= 32 and magnitude_counts.min() >= sample.size / 8


def check_unpacked(measure: Measure, *matrices: Vectors) -> None:
    """Raise InputError for packed bits under Hamming, which reads only each value's sign."""
    for matrix in matrices if measure.code == codes.HAMMING else ():
        if may_be_packed_bits(matrix.array):
            dtype = matrix.array.dtype
            view = "x.view(np.uint8)" if matrix.array.max() > 255 else "x.astype(np.uint8)"
            raise InputError(
                f"{matrix.name} appears to hold packed bits ({dtype}), but the measure 'hamming' "
                f"reads one bit per value: whether it is positive. Unpack them with "
                f"np.unpackbits({view}, axis=-1). If the values are coordinates, convert them to "
                "float32."
            )


def get_working_dtype(a: Vectors, b: Vectors) -> np.dtype:
    """Return the dtype in which `a` and `b` are scored. Integers use float64 to stay exact."""
    if a.dimension != b.dimension:
        raise InputError(
            f"{a.name} has vectors of width {a.dimension} and {b.name} of width {b.dimension}. "
            "Both must come from the same model."
        )
    fits_float32 = a.array.dtype.char in "?ef" and b.array.dtype.char in "?ef"
    return FLOAT32 if fits_float32 and a.dimension <= MAX_FLOAT32_DIMENSION else FLOAT64


def get_load_dtype(a: Vectors, b: Vectors) -> np.dtype:
    """Return the working dtype, or float16 if the kernels can convert it on load."""
    dtype = get_working_dtype(a, b)
    is_float16 = dtype == FLOAT32 and a.array.dtype == b.array.dtype == FLOAT16
    return FLOAT16 if is_float16 and HAS_FLOAT16_LOAD else dtype
