"""Runs FAISS in a subprocess on macOS, isolated from torch.

There the two wheels each bundle an OpenMP runtime, and a process that uses both crashes.
"""

import contextlib
import functools
import os
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Any

USE_SUBPROCESS = sys.platform == "darwin"


def open_faiss_index(*arguments: Any) -> Any:
    """Return `FaissIndex(*arguments)`, or a proxy for one in a subprocess."""
    if USE_SUBPROCESS:
        return _FaissIndexProxy(*arguments)
    from simcut.backends.faiss_index import FaissIndex

    return FaissIndex(*arguments)


class _FaissIndexProxy:
    """Forwards `FaissIndex` calls. Unpickling is safe: only these two processes write to the pipes."""

    def __init__(self, *arguments: Any) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # a terminal's SIGINT must reach only the parent
        )
        # A single I/O thread serializes the calls, and KeyboardInterrupt cannot truncate a message.
        self._executor, self._parent_pid = ThreadPoolExecutor(1, "simcut-faiss"), os.getpid()
        weakref.finalize(self, _kill_process, self._process, self._parent_pid)
        self._call_method("__init__", *arguments)

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_"):
            raise AttributeError(method)
        return functools.partial(self._call_method, method)

    def _call_method(self, method: str, *arguments: Any) -> Any:
        if os.getpid() != self._parent_pid:
            raise RuntimeError("On macOS, reload an Index with Index.load after a fork.")
        result = self._executor.submit(_send_request, self._process, (method, arguments)).result()
        if isinstance(result, Exception):
            raise result
        return result


def _send_request(process: Any, request: Any) -> Any:
    try:
        pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
        process.stdin.flush()
        return pickle.load(process.stdout)
    except (EOFError, OSError, pickle.UnpicklingError):
        return ChildProcessError("The FAISS subprocess has exited. Reload the index.")


def _kill_process(process: subprocess.Popen[bytes], parent_pid: int) -> None:
    if os.getpid() == parent_pid:
        with contextlib.suppress(OSError), process:
            process.kill()


def _serve_requests() -> None:
    response_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # FAISS logs to stdout, which would corrupt the responses
    from simcut.backends.faiss_index import FaissIndex

    FaissIndex.use_openmp, faiss_index = True, FaissIndex.__new__(FaissIndex)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            try:
                result = getattr(faiss_index, method)(*arguments)
            except Exception as error:
                result = error
            pickle.dump(result, response_pipe, pickle.HIGHEST_PROTOCOL)
            response_pipe.flush()


if __name__ == "__main__":
    _serve_requests()
