"""Atomic file writes and validation of output paths."""

import contextlib
import glob
import itertools
import os
import platform
import secrets
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO

from simcut.core.errors import InputError
from simcut.io.data_files import get_sidecar_path
from simcut.io.decoding import FilePath
from simcut.io.source import VECTORS, expand_paths, get_path_format

# The open transaction's finished temporary files, by destination.
_pending_files: ContextVar[dict[Path, Path] | None] = ContextVar("pending_files", default=None)


def _resolve_path(path: FilePath) -> Path:
    return Path(os.path.realpath(path))  # new/../a is a, even if new/ does not exist


def find_existing_ancestor(path: Path) -> Path:
    return next(parent for parent in path.absolute().parents if parent.exists())


def _is_same_file(path: Path, input_path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        input_stat = os.fstat(sys.stdin.fileno()) if str(input_path) == "-" else input_path.stat()
        return path.is_file() and os.path.samestat(path.stat(), input_stat)
    return False


def _expand_inputs(inputs: Iterable[FilePath | None]) -> Iterator[Path]:
    for input_path in filter(None, inputs):
        with contextlib.suppress(InputError):  # a directory without data files may be an index
            yield from expand_paths(input_path)


def check_output_path(path: Path, inputs: Iterable[FilePath | None] = ()) -> None:
    """Raise InputError if `path` is not writable, or is one of `inputs` or of their sidecars."""
    try:
        target = path if path.exists() else _resolve_path(path)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot write {path}: {getattr(error, 'strerror', error)}.") from None
    if target.is_dir():
        raise InputError(f"{path} is a directory. Pass a file path.")
    # A sidecar's path is reserved even if it does not exist: the next read would parse the file.
    may_collide = target.exists() or target.suffix == ".json"
    for input_path in _expand_inputs(inputs) if may_collide else ():
        if _is_same_file(target, input_path):
            raise InputError(f"{path} is an input and will not be overwritten. Pass another path.")
        is_vector_file = get_path_format(input_path) == VECTORS
        if is_vector_file and _resolve_path(get_sidecar_path(input_path)) == _resolve_path(path):
            raise InputError(f"{path} is the sidecar of the input {input_path}. Pass another path.")
    if target.exists() and not target.is_file():  # a pipe or a device
        return
    directory = find_existing_ancestor(_resolve_path(path))
    try:
        tempfile.TemporaryFile(dir=directory).close()  # permission bits are not conclusive
    except OSError:
        raise InputError(f"Cannot write {path}: {directory} is not a writable directory.") from None


def check_distinct_outputs(paths: Iterable[Path]) -> None:
    """Raise InputError if two outputs are one file, or if one needs the other as a directory."""
    resolved = [(path, _resolve_path(path)) for path in paths]
    for (first, first_target), (second, second_target) in itertools.permutations(resolved, 2):
        if first_target == second_target or _is_same_file(first, second):
            raise InputError(f"Two outputs would write {second}. Pass two different files.")
        if first_target in second_target.parents:
            raise InputError(f"{first} cannot be both an output file and a parent of {second}.")


@contextlib.contextmanager
def open_transaction() -> Iterator[dict[Path, Path]]:
    """Defer the renames of this thread's `write_atomically` calls until the outermost block ends.

    If the block or a rename fails, every destination keeps its previous content.
    """
    if (pending := _pending_files.get()) is not None:
        yield pending
        return
    token = _pending_files.set(pending := {})
    try:
        yield pending
        _commit_files(pending)
    finally:
        _pending_files.reset(token)
        for temporary_path in pending.values():
            temporary_path.unlink(missing_ok=True)


def _commit_files(pending: dict[Path, Path]) -> None:
    """Rename in order. A rename can fail: Windows refuses to replace a file that Excel has open."""
    with contextlib.ExitStack() as cleanup, contextlib.ExitStack() as rollback:
        for index, (path, temporary_path) in enumerate(pending.items(), 1):
            with _name_file_in_errors(path):
                if not path.exists():
                    rollback.callback(path.unlink, missing_ok=True)
                elif index < len(pending):
                    backup_path = _create_temporary_path(path)
                    cleanup.callback(backup_path.unlink, missing_ok=True)
                    try:
                        os.link(path, backup_path)  # concurrent readers still find `path`
                    except OSError:  # a file system without hard links
                        path.rename(backup_path)
                    rollback.callback(_restore_file, backup_path, path)
                temporary_path.replace(path)
        rollback.pop_all()


def _restore_file(backup_path: Path, path: Path) -> None:
    if not _is_same_file(path, backup_path):
        backup_path.replace(path)


@contextlib.contextmanager
def write_atomically(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` when the transaction commits.

    The call joins the open transaction, or opens one that nested calls join. The suffix of `path`
    selects the compression.
    """
    path = Path(path)
    if path.exists() and not path.is_file():  # never replace a pipe or a device
        with _name_file_in_errors(path), path.open("wb") as raw, _compress(raw, path) as stream:
            yield stream
        return
    target = _resolve_path(path)
    with open_transaction() as pending, _name_file_in_errors(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_stale_temporary_files(target)
        temporary_path = _create_temporary_path(target)
        try:
            with temporary_path.open("x+b") as file:
                if target.exists():  # preserve the permissions
                    temporary_path.chmod(target.stat().st_mode)
                with _compress(file, path) as stream:
                    yield stream
                file.flush()
                os.fsync(file.fileno())
            if target in pending:
                raise InputError(f"Two outputs would write {path}. Pass two different files.")
            pending[target] = temporary_path
        except BaseException:
            temporary_path.unlink(missing_ok=True)
            raise


@contextlib.contextmanager
def _compress(file: BinaryIO, path: Path) -> Iterator[Any]:
    """Yield a stream that compresses into `file`, and leave `file` open."""
    suffix = path.suffix.lower()
    with contextlib.ExitStack() as stack:
        if suffix == ".gz":
            import gzip

            yield stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        elif suffix == ".xz":  # Arrow has no xz codec
            import lzma

            yield stack.enter_context(lzma.open(file, "wb"))
        elif codec := {".zst": "zstd", ".bz2": "bz2"}.get(suffix):
            import pyarrow

            # Arrow closes the file object that it is given.
            alias = stack.enter_context(os.fdopen(file.fileno(), "wb", closefd=False))
            yield stack.enter_context(pyarrow.CompressedOutputStream(alias, codec))
        else:
            yield file


@contextlib.contextmanager
def _name_file_in_errors(path: Path) -> Iterator[None]:
    """Report `path` in an OSError that names no file, such as ENOSPC, or a temporary file."""
    try:
        yield
    except OSError as error:
        if error.filename and not str(error.filename).endswith(".partial"):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def _get_temporary_prefix(path: Path) -> str:
    return f".{path.name[:50]}.{platform.node()[:20]}"


def _create_temporary_path(path: Path) -> Path:
    name = f"{_get_temporary_prefix(path)}.{os.getpid()}.{secrets.token_hex(4)}.partial"
    return path.with_name(name)


def _remove_stale_temporary_files(output_path: Path) -> None:
    """Delete the temporary files for one output and host whose writer process no longer exists."""
    prefix = glob.escape(_get_temporary_prefix(output_path))
    for path in output_path.parent.glob(f"{prefix}.*.*.partial"):
        import psutil

        with contextlib.suppress(OSError, ValueError):
            if not psutil.pid_exists(int(path.name.split(".")[-3])):
                path.unlink()
