"""Device memory and block scheduling for a join over quantized codes."""

import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from simcut.backends import devices
from simcut.backends.cuda import support
from simcut.backends.cuda.join_backends import select_join_backend
from simcut.core.errors import CandidateOverflowError
from simcut_kernels.threads import split_range

Result = TypeVar("Result")

_CANDIDATE_CAPACITY = 1 << 22
_STREAMED_BLOCK_BYTES = 1 << 26
_MAX_MATRIX_SIZE = 1 << 26  # scores per block, where torch stores them
_MIN_GROUP_COUNT = 256
_COLUMNS_PER_GROUP = 128  # the widest tile


class EncodedRows(NamedTuple):
    """The codes of one side. `ranking_biases` are `biases` without the rounding slack."""

    codes: Any
    biases: Any
    ranking_biases: Any


class DeviceJoin:
    """Joins blocks of `left` rows with ranges of `right` rows. Calls are thread-safe.

    As many rows of `right` as fit in half of the free memory are uploaded once. The rest are
    streamed from the host in each call.
    """

    def __init__(self, left: EncodedRows, right: EncodedRows, device: Any) -> None:
        self.left, self.right, self.device = left, right, device
        self.backend = select_join_backend(device, right.codes.dtype, right.codes.shape[1])
        self._row_bytes = sum(array[0].nbytes for array in right)
        self.resident_count = min(
            len(right.codes), devices.get_free_bytes(device) // 2 // self._row_bytes
        )
        self._resident: EncodedRows | None = None
        self._block_divisor = 1  # doubled after each out-of-memory error
        self._supports_ranking = self.backend.is_fused
        self._lock = threading.Lock()  # one block runs while other threads score earlier ones
        self._run_with_retries(self._load_resident)  # now, while the thread pool is idle

    def find_candidates(
        self, rows: np.ndarray, row_biases: np.ndarray, columns: slice
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and column indices of the pairs whose margin is at least 0, sorted.

        Raises CandidateOverflowError if they do not fit the buffer; those of one column always do.
        """

        def join_blocks() -> np.ndarray:
            capacity = max(_CANDIDATE_CAPACITY // self._block_divisor, len(rows), 2)
            output = torch.empty(capacity, dtype=torch.int64, device=self.device)
            count = output.new_zeros(1)
            codes, biases = self._load_rows(rows), devices.copy_to_device(row_biases, self.device)
            for start, block in self._iterate_blocks(columns, len(rows)):
                self.backend.join_block(
                    codes, biases, block.codes, block.biases, start, output, count
                )
            if (candidate_count := int(count)) > capacity:
                raise CandidateOverflowError(candidate_count, capacity)
            return output[:candidate_count].sort().values.cpu().numpy()

        packed = self._run_with_retries(join_blocks)
        return rows[packed >> 32], packed & 0xFFFFFFFF

    def find_nearest(self, rows: np.ndarray, columns: slice, count: int) -> np.ndarray | None:
        """Return `count` distinct columns per row that are among its nearest; None if unsupported.

        The kernel keeps each row's best column in each group of tiles, and the best groups win.
        """
        tile_count = (columns.stop - columns.start) // _COLUMNS_PER_GROUP
        group_count = min(max(4 * count, _MIN_GROUP_COUNT), tile_count)
        if not self._supports_ranking or group_count < count or columns.stop > self.resident_count:
            return None

        def rank_groups() -> np.ndarray:
            maxima = torch.full((group_count, len(rows)), -(2**63), device=self.device)
            codes = self._load_rows(rows)
            for start, block in self._iterate_blocks(columns, len(rows)):
                self.backend.join_block(
                    codes, None, block.codes, block.ranking_biases, start, maxima, None
                )
            return maxima.T.topk(count, sorted=False).values.cpu().numpy() & 0xFFFFFFFF

        try:
            with self._lock, devices.select_device(self.device):
                return rank_groups()
        except Exception as error:  # the caller can search without this estimate
            self._supports_ranking = False
            if not devices.is_out_of_memory(error):
                support.warn_kernel_failure("top-k kernel", error)
            return None

    def _run_with_retries(self, run: Callable[[], Result]) -> Result:
        """After an out-of-memory error, halve the resident rows and the block size, and rerun."""
        with (
            self._lock,
            devices.select_device(self.device),
            devices.report_out_of_memory(self.device, "one block of the join", "use device='cpu'"),
        ):
            while True:
                try:
                    return run()
                except RuntimeError as error:
                    if not devices.is_out_of_memory(error) or self._block_divisor > 1 << 12:
                        raise
                    self._resident = None
                    self.resident_count //= 2
                    self._block_divisor *= 2

    def _load_resident(self) -> EncodedRows:
        if self._resident is None:
            arrays = (array[: self.resident_count] for array in self.right)
            tensors = (devices.copy_to_device_in_parallel(array, self.device) for array in arrays)
            self._resident = EncodedRows(*tensors)
        return self._resident

    def _load_rows(self, rows: np.ndarray) -> Any:
        if self.left is self.right and rows.max() < self.resident_count:
            return self._load_resident().codes[devices.copy_to_device(rows, self.device)]
        return devices.copy_to_device(self.left.codes[rows], self.device)

    def _iterate_blocks(self, columns: slice, row_count: int) -> Iterator[tuple[int, EncodedRows]]:
        """Yield each block's first column and its tensors on the device."""
        streamed_size = _STREAMED_BLOCK_BYTES // self._row_bytes
        if not self.backend.is_fused:
            streamed_size = min(streamed_size // 4, _MAX_MATRIX_SIZE // row_count)
        streamed_size = max(streamed_size // self._block_divisor, 1)
        boundary = min(max(self.resident_count, columns.start), columns.stop)
        # The fused inner product allocates nothing per column, so one launch covers all of them.
        is_in_place = self.backend.is_fused and self.right.codes.dtype != np.uint8
        for span in split_range(boundary, 1 << 30 if is_in_place else streamed_size, columns.start):
            yield span.start, EncodedRows(*(tensor[span] for tensor in self._load_resident()))
        for span in split_range(columns.stop, streamed_size, boundary):
            tensors = (devices.copy_to_device(array[span], self.device) for array in self.right)
            yield span.start, EncodedRows(*tensors)
