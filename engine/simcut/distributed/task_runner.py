"""Submit tasks to Dask, and set the threads that a task uses on its worker."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from simcut.core.display import show_progress
from simcut.core.errors import InputError
from simcut_kernels.threads import override_thread_count

Task = Callable[[Path], None]
_worker_lock = threading.Lock()


def refresh_directory(directory: Path) -> None:
    """Make files that another machine has created in `directory` visible.

    An NFS client caches failed lookups until it revalidates the directory, which opening it forces.
    """
    os.scandir(directory).close()


def _run_task(out: Path, task: Task, *dependencies: None) -> None:
    """A worker runs one task at a time on all its threads, which bounds its memory."""
    from distributed import get_worker

    thread_count = get_worker().state.nthreads
    with _worker_lock, override_thread_count(thread_count), threadpool_limits(thread_count):
        try:
            refresh_directory(out.parent)
        except OSError:
            raise InputError(
                f"A worker does not see {out.parent}. All workers must share it."
            ) from None
        if not out.exists():
            task(out)


class TaskRunner:
    """A task is a function that writes one file. It returns nothing but its exception."""

    def __init__(self, client: Any) -> None:
        self.client, self.futures, self.shows_progress = client, dict[Path, Any](), True

    def count_workers(self) -> int:
        with report_lost_scheduler(self.client):
            return max(len(self.client.nthreads()), 1)

    def submit_task(
        self, out: Path, task: Task, after: Iterable[Path | None] = (), priority: int = 0
    ) -> Path:
        """Run `task(out)` after the tasks that write the paths in `after`, unless `out` exists."""
        if not out.exists():
            dependencies = [self.futures[path] for path in after if path in self.futures]
            with report_lost_scheduler(self.client):
                self.futures[out] = self.client.submit(
                    _run_task, out, task, *dependencies, pure=False, priority=priority
                )
        return out

    def wait_for_tasks(self, title: str) -> None:
        from distributed import KilledWorker, as_completed

        directories = {path.parent for path in self.futures}
        futures, self.futures = list(self.futures.values()), {}
        try:
            with (
                report_lost_scheduler(self.client),
                show_progress(
                    title, len(futures), self.shows_progress and bool(futures)
                ) as advance,
            ):
                for future in as_completed(futures, loop=self.client.loop):
                    future.result()
                    advance(1)
        except KilledWorker as error:
            raise ChildProcessError(
                "One task killed several workers, probably by running out of memory. Raise their "
                "memory limit and rerun the job; finished tasks are kept."
            ) from error
        finally:
            if self.client.status == "running":
                with contextlib.suppress(OSError):  # the scheduler was lost meanwhile
                    self.client.cancel([future for future in futures if not future.done()])
        for directory in directories:
            refresh_directory(directory)


@contextlib.contextmanager
def report_lost_scheduler(client: Any) -> Iterator[None]:
    """Convert the various exceptions of a disconnected Dask client to one ConnectionError."""
    from distributed.comm import CommClosedError

    try:
        yield
    except Exception as error:
        if client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
            raise
        raise ConnectionError(
            "The connection to the Dask scheduler was lost, or it cancelled the job. Rerun the job "
            "when the scheduler is running; finished tasks are kept."
        ) from error
