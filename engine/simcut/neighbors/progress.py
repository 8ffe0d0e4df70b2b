"""A progress bar that warns early about a long job."""

import contextlib
import threading
import time
import warnings
from collections.abc import Callable, Iterator

from simcut.core.display import format_duration, show_progress

_MIN_ELAPSED_SECONDS = 5  # before the remaining time is estimated
_LONG_JOB_SECONDS = 60


@contextlib.contextmanager
def track_progress(
    title: str, total: float, enabled: bool, hint: str = ""
) -> Iterator[Callable[[float], None]]:
    """Yield a thread-safe `advance(amount)`. With `hint`, warn once if much time remains."""
    start_time, completed, lock = time.monotonic(), 0.0, threading.Lock()

    def advance(amount: float) -> None:
        nonlocal completed, hint
        advance_bar(amount)
        with lock:
            completed, elapsed = completed + amount, time.monotonic() - start_time
            remaining = elapsed * (total / (completed or 1) - 1)
            if hint and elapsed > _MIN_ELAPSED_SECONDS and remaining > _LONG_JOB_SECONDS:
                message, hint = f"{title} will take about {format_duration(remaining)}. {hint}", ""
                warnings.warn(message, stacklevel=2)

    with show_progress(title, total, enabled) as advance_bar:
        yield advance
