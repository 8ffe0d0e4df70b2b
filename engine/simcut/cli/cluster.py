"""The --scheduler and --work options."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from simcut.cli.output import print_note
from simcut.core.display import format_count
from simcut.core.errors import InputError


@contextlib.contextmanager
def connect_client(address: str | None) -> Iterator[Any]:
    """Yield a Dask client; None without an address."""
    if not address:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask. Install simcut with its cluster extra.") from None
    # Dask logs a traceback for a lost connection, which the library reports as an error.
    for name in "distributed", "distributed.client":
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        count = len(client.nthreads())
        print_note(
            f"Running on {format_count(count, 'worker')}" if count else "Waiting for a worker"
        )
        yield client


@contextlib.contextmanager
def connect_job(
    address: str | None, work: Path | None, out: Path | None
) -> Iterator[dict[str, Any]]:
    """Yield the library's `client` and `work` arguments; none without an address."""
    if not address:
        if work is not None:
            raise InputError(f"--work {work} has no effect without --scheduler. Pass both.")
        yield {}
        return
    if out is None:
        raise InputError("With --scheduler, pass --out, a path that the workers share.")
    work = work or out.resolve().with_name(f"{out.resolve().name}.work")
    with connect_client(address) as client:
        yield {"client": client, "work": work}
    print_note(f"{work} is needed only for a rerun, and can be deleted.")
