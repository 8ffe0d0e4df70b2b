"""Compilation options and the on-disk cache for all kernels.

No fast-math flag is set: `simd` vectorizes explicitly, so summation order is fixed and NaN
propagates. Kernels do not allocate, which allows compiling without Numba's reference counting.
"""

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock

Function = TypeVar("Function", bound=Callable[..., Any])
Kernel = Callable[..., Any]
# Pass a constant as np.int64(constant); Numba compiles one specialization per integer literal.
Code = int | np.int64

log = logging.getLogger(__name__)

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

# A child forked while another thread holds the compiler lock would deadlock.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@functools.cache
def _compute_source_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class _ChecksummedCacheFile(IndexDataCacheFile):  # type: ignore[misc]
    """Validates each entry's checksum and key on load.

    Corrupt machine code would crash, and concurrent processes can write two signatures to one file.
    """

    def save(self, key: Any, data: Any) -> None:
        content = self._dump((key, data))
        with contextlib.suppress(OSError):  # for example, a full disk
            super().save(key, (zlib.crc32(content), content))

    def load(self, key: Any) -> Any:
        with contextlib.suppress(Exception):  # a corrupt pickle can raise any exception
            checksum, content = super().load(key)
            if zlib.crc32(content) == checksum and (entry := pickle.loads(content))[0] == key:
                return entry[1]
        return None

    def _load_index(self) -> Any:
        with contextlib.suppress(Exception):
            return dict(super()._load_index())
        return {}


class _PackageCache(FunctionCache):  # type: ignore[misc]
    """Keyed on all kernel sources. Numba's key covers one file, so it misses changes to callees."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _ChecksummedCacheFile

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Skip Numba's refresh of the target context, which takes longer than a small job.
        # Cached kernels do not need it, because they do not use Numba's runtime.
        if (overload := self._load_overload(signature, context)) is None:
            log.info("compiling %s", self._name)
        return overload

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), _compute_source_digest()


def compile_kernel(function: Function) -> Function:
    """Decorate a serial kernel that Python calls. It compiles lazily, releases the GIL and is cached."""
    # Specializations of a closure need distinct names, or their cached symbols can collide.
    for cell in function.__closure__ or ():
        function.__qualname__ += "_" + "_".join(map(str, np.ravel(cell.cell_contents)))
    compiled = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no writable cache directory: disable caching
        compiled._cache = _PackageCache(function)
    return compiled


def compile_inline(function: Function) -> Function:
    """Decorate a helper that is inlined into its callers, where constant arguments are folded."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def has_cpu_feature(feature: str) -> bool:
    """Return whether the compilation target has `feature`, respecting NUMBA_CPU_FEATURES."""
    features = numba.config.CPU_FEATURES
    if features is None:
        features = numba.core.codegen.get_host_cpu_features()
    return f"+{feature}" in features.split(",")
