"""Batch scheduling: one batch per CPU core in parallel, or an asynchronous queue on a GPU."""

import collections
import math
import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from simcut.backends.devices import (
    get_free_bytes,
    is_out_of_memory,
    report_out_of_memory,
    start_copy_to_host,
)
from simcut.embedding.encoders import BatchCallback, plan_batches, plan_packed_batches
from simcut_kernels.threads import get_thread_count, run_blocks

ForwardFunction = Callable[[np.ndarray], Any]  # maps row indices to their vectors on the device

# The overhead of one additional batch, in tokens. Padding up to this amount is cheaper.
_CPU_MAX_PADDING, _GPU_MAX_PADDING = 24, 2048
_GPU_MAX_BATCH_TOKENS = 1 << 16  # larger batches do not increase throughput
_locks_by_pid: dict[int, threading.Lock] = collections.defaultdict(threading.Lock)
if hasattr(os, "register_at_fork"):  # torch's OpenMP threads deadlock in a forked child
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def compute_token_budget(layer_shapes: list[tuple[int, int]], max_length: int, device: Any) -> int:
    """Return the maximum number of tokens per batch, given the linear layers' weight shapes."""
    if device.type == "cpu":
        # Limits a batch to a few tenths of a second per core, which bounds Ctrl-C latency.
        return int(np.clip(2e10 / (1 + sum(map(math.prod, layer_shapes))), 256, 1024))
    # Each token needs a few copies of the widest layer's output and of each head's attention row.
    bytes_per_token = 16 * max(map(max, layer_shapes), default=4096) + 192 * max_length
    return int(np.clip(get_free_bytes(device) / 2 / bytes_per_token, 1, _GPU_MAX_BATCH_TOKENS))


def run_batches_in_parallel(
    forward: ForwardFunction, lengths: np.ndarray, budget: int, on_batch: BatchCallback
) -> None:
    """Run one batch per core. Torch's intra-op threads would synchronize after each small operation."""
    batches = plan_batches(lengths, np.arange(len(lengths)), budget, _CPU_MAX_PADDING)
    batches.sort(key=lambda batch: -lengths[batch].sum())  # largest first, for load balance

    def run_batch(batch: np.ndarray) -> None:
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
        on_batch(batch, forward(batch).numpy())

    if len(batches) < min(torch.get_num_threads(), get_thread_count()):
        return run_batches_sequentially(forward, lengths, budget, on_batch, torch.device("cpu"))
    with _locks_by_pid[os.getpid()]:  # torch's thread count is partly process-wide
        thread_count = torch.get_num_threads()
        try:
            run_blocks(run_batch, batches, thread_count)
        finally:
            torch.set_num_threads(thread_count)


def run_batches_sequentially(
    forward: ForwardFunction,
    lengths: np.ndarray,
    budget: int,
    on_batch: BatchCallback,
    device: Any,
    is_packed: bool = False,
) -> None:
    """Run batches in order, halving the budget on an out-of-memory error. CUDA runs asynchronously.

    With `is_packed`, a batch is consecutive rows and its size is their total length.
    """

    def plan_rows(rows: np.ndarray, budget: int) -> collections.deque[np.ndarray]:
        if is_packed:
            return collections.deque(plan_packed_batches(lengths, rows, budget))
        max_padding = _CPU_MAX_PADDING if device.type == "cpu" else _GPU_MAX_PADDING
        return collections.deque(plan_batches(lengths, rows, budget, max_padding))

    pending = plan_rows(np.arange(len(lengths)), budget)
    while pending:
        try:
            vectors = forward(pending[0])
        except RuntimeError as error:
            batch_lengths = lengths[pending[0]]
            if not is_out_of_memory(error) or len(batch_lengths) == 1:
                with report_out_of_memory(device, f"one text of {batch_lengths[0]:,} tokens"):
                    raise
            size = batch_lengths.sum() if is_packed else len(batch_lengths) * batch_lengths[0]
            pending = plan_rows(np.concatenate(pending), max(int(size) // 2, 1))
        else:
            on_batch(pending.popleft(), start_copy_to_host(vectors))
