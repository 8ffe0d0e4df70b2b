"""Background threads that overlap the stages of an embedding job."""

import collections
import itertools
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class TaskQueue:
    """Runs tasks on background threads, which start on demand. One thread keeps them in order.

    A task's error is raised by a later call. `submit` blocks while `max_pending` tasks are queued.
    """

    def __init__(self, name: str, max_pending: int, thread_count: int = 1) -> None:
        self._executor = ThreadPoolExecutor(thread_count, f"simcut-{name}")
        self._max_pending = max_pending
        self._pending: collections.deque[Future[Any]] = collections.deque()

    def __enter__(self) -> "TaskQueue":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                self.wait_until_idle()
        finally:
            self._executor.shutdown(cancel_futures=True)

    def submit(self, task: Callable[..., Result], *arguments: Any) -> Future[Result]:
        self._collect_results(self._max_pending - 1)
        self._pending.append(future := self._executor.submit(task, *arguments))
        return future

    def run_in_order(self, task: Callable[..., None], *arguments: Any) -> None:
        """Queue `task` behind the pending tasks or, if there are none, run it on this thread."""
        if self._pending:
            self.submit(task, *arguments)
        else:
            task(*arguments)

    def wait_until_idle(self) -> None:
        self._collect_results(0)

    def _collect_results(self, max_pending: int) -> None:
        while len(self._pending) > max_pending or (self._pending and self._pending[0].done()):
            self._pending[0].result()
            self._pending.popleft()


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """Yield `function(item)` in order, computing the next result on a background thread.

    `items` is consumed on the calling thread. A single item starts no thread.
    """
    items = iter(items)
    first_items = list(itertools.islice(items, 2))
    if len(first_items) < 2:
        yield from map(function, first_items)
        return
    executor = ThreadPoolExecutor(1, "simcut-reader")
    try:
        current = executor.submit(function, first_items.pop(0))
        for item in itertools.chain([first_items.pop()], items):
            following = executor.submit(function, item)
            yield current.result()
            current = following
        yield current.result()
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
