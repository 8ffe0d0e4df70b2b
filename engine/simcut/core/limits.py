"""Input size limits and memory checks, applied before a job starts."""

import contextlib
from pathlib import Path

from simcut.core.display import format_bytes
from simcut.core.errors import InputError

# These limits are far above realistic workloads.
MAX_TEXT_LENGTH = 10_000_000  # characters
MAX_DIMENSION = 65_536
MAX_RESAMPLES = 1_000_000
_MAX_UNCHECKED_BYTES = 1 << 26  # up to this size, querying the OS takes longer than the job


def get_available_memory() -> int:
    """Return the available bytes, subject to RLIMIT_AS and the cgroup memory limit."""
    import psutil

    bounds, process = [psutil.virtual_memory().available], psutil.Process()
    with contextlib.suppress(AttributeError):  # rlimit is platform-specific
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
            bounds.append(limit - process.memory_info().vms)
    with contextlib.suppress(OSError, ValueError):
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        bounds.append(limit - process.memory_info().rss)
    return max(min(bounds), 0)


def check_memory(required_bytes: float, operation: str, hint: str) -> None:
    if required_bytes > _MAX_UNCHECKED_BYTES and required_bytes > (free := get_available_memory()):
        raise InputError(
            f"{operation} would require about {format_bytes(required_bytes)} of memory, but only "
            f"{format_bytes(free)} is available. {hint}"
        )
