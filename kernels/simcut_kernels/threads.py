"""Parallel execution of serial kernels over blocks, on a thread pool.

Unlike `prange`, this is safe with fork and concurrent callers, propagates exceptions, and handles
KeyboardInterrupt between blocks. Block boundaries, and so results, do not depend on the thread count.
"""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba
from threadpoolctl import ThreadpoolController

Block = TypeVar("Block")
Result = TypeVar("Result")
_count_overrides: list[int] = []
# Keyed by process id, because a forked child can inherit a held lock.
_blas_locks: dict[int, threading.RLock] = {}


def get_thread_count() -> int:
    """Return the innermost override, else NUMBA_NUM_THREADS (by default, the usable core count)."""
    return _count_overrides[-1] if _count_overrides else numba.config.NUMBA_NUM_THREADS


@contextlib.contextmanager
def override_thread_count(count: int) -> Iterator[None]:
    """Set the thread count for the whole process within the context."""
    _count_overrides.append(count)
    try:
        yield
    finally:
        _count_overrides.pop()


def split_range(stop: int, size: int, start: int = 0) -> list[slice]:
    """Split `range(start, stop)` into slices of at most `size` elements."""
    return [slice(i, min(i + size, stop)) for i in range(start, stop, size)]


def split_range_evenly(length: int, max_size: int) -> list[slice]:
    """Split `range(length)` into near-equal slices. A power-of-two count balances the load on threads."""
    count = 1 << max(math.ceil(length / max_size) - 1, 0).bit_length()
    return split_range(length, max(math.ceil(length / count), 1))


@functools.cache
def _get_pool(process_id: int, worker_count: int) -> ThreadPoolExecutor:
    # Keyed by process id, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(worker_count, thread_name_prefix="simcut")


def run_blocks(
    task: Callable[[Block], Result], blocks: Sequence[Block], max_threads: int | None = None
) -> list[Result]:
    """Return `[task(block) for block in blocks]`, or raise the exception with the lowest block index."""
    if len(blocks) == 1:
        return [task(blocks[0])]
    worker_count = min(get_thread_count(), len(blocks), max_threads or len(blocks)) - 1
    if worker_count < 1:
        return [task(block) for block in blocks]

    results: list[Any] = [None] * len(blocks)
    errors: dict[int, Exception] = {}
    pending = list(reversed(range(len(blocks))))

    def run_worker() -> None:
        while True:
            try:
                index = pending.pop()
            except IndexError:
                return
            try:
                results[index] = task(blocks[index])
            except Exception as error:
                errors[index] = error
                pending.clear()

    pool = _get_pool(os.getpid(), get_thread_count() - 1)
    futures = [pool.submit(run_worker) for _ in range(worker_count)]
    try:
        run_worker()  # the caller participates, so a busy pool or nested call cannot deadlock
    finally:
        pending.clear()
        for future in futures:
            if not future.cancel():
                future.result()
    if errors:
        raise errors[min(errors)]
    return results


@functools.cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, to avoid oversubscription inside `run_blocks`.

    The limit is process-wide, so a lock serializes callers. Each caller already uses every core.
    """
    with (
        _blas_locks.setdefault(os.getpid(), threading.RLock()),
        _get_blas_controller().limit(limits=1),
    ):
        yield
