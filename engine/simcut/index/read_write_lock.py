"""A readers-writer lock: searches run concurrently, updates run exclusively."""

import contextlib
import threading
from collections.abc import Iterator


class ReadWriteLock:
    def __init__(self) -> None:
        self._entry_lock, self._condition = threading.Lock(), threading.Condition()
        self._reader_count = 0

    @contextlib.contextmanager
    def lock_read(self) -> Iterator[None]:
        with self._entry_lock, self._condition:
            self._reader_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._reader_count -= 1
                self._condition.notify()

    @contextlib.contextmanager
    def lock_write(self) -> Iterator[None]:
        with self._entry_lock:  # blocks new readers, which prevents writer starvation
            with self._condition:
                self._condition.wait_for(lambda: not self._reader_count)
            yield
