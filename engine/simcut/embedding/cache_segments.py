"""Segments: immutable cache files that each hold one large group of records.

SQLite inserts rows on one thread, more slowly than a GPU computes them. Segments are written in
parallel. A file holds a JSON line, the sort keys (each key's first 8 bytes), their entry positions,
and the entries in arrival order, so that a rerun reads them sequentially. Each entry is verified
when it is read, so a file needs neither an atomic rename nor an fsync.
"""

import contextlib
import functools
import hashlib
import itertools
import json
import os
import secrets
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from simcut.io.versioned_json import add_format_header

_FORMAT = add_format_header("cache-segment", 1, {})
_MAX_READ_GAP = 8  # entries; reading across a smaller gap is faster than another system call


class Segment(NamedTuple):
    path: Path
    model: str
    record_bytes: int
    sort_keys: np.ndarray
    positions: np.ndarray
    entries_offset: int


def _get_entry_dtype(record_bytes: int) -> np.dtype:
    return np.dtype([("checksum", "<u8"), ("key", "V16"), ("record", f"V{record_bytes}")])


def get_sort_keys(keys: np.ndarray) -> np.ndarray:
    return keys.view("<u8")[::2]


def _compute_checksums(entries: np.ndarray) -> np.ndarray:
    """Return a multilinear hash of each key and record. zlib's CRC-32 would hold the GIL."""
    words = entries[:, None].view("<u4")[:, 2:]
    weights = np.frombuffer(hashlib.shake_128(b"simcut").digest(8 * words.shape[1]), "<u8")
    return np.einsum("ij,j->i", words, weights)


def _get_name_prefix(database_path: Path, key_prefix: bytes | None) -> str:
    pattern = "*" if key_prefix is None else hashlib.sha256(key_prefix).hexdigest()[:16]
    return f"{database_path.stem}.{pattern}"


def list_segments(database_path: Path, key_prefix: bytes | None = None) -> list[Path]:
    """Return the segment files beside `database_path`: those of `key_prefix`, or all."""
    pattern = f"{_get_name_prefix(database_path, key_prefix)}.*.segment"
    return list(database_path.parent.glob(pattern))


def stat_segments(database_path: Path) -> list[tuple[float, int, Path]]:
    """Return each segment file's time of last use, size in bytes and path."""
    files = []
    for path in list_segments(database_path):
        with contextlib.suppress(FileNotFoundError):
            files.append(((status := path.stat()).st_mtime, status.st_size, path))
    return files


def _update_access_time(path: Path) -> None:
    # The file system's clock can lag time.time(), which the rest of the cache uses.
    os.utime(path, (now := time.time(), now))


def write_segment(
    database_path: Path, key_prefix: bytes, model: str, batches: list[tuple[np.ndarray, np.ndarray]]
) -> Path:
    """Write `batches` of (keys, records) to a new file beside `database_path`, and return its path."""
    sort_keys = np.concatenate([get_sort_keys(keys) for keys, _ in batches])
    order, record_bytes = np.argsort(sort_keys), batches[0][1].itemsize
    header = _FORMAT | {"model": model, "count": len(sort_keys), "record_bytes": record_bytes}
    name = f"{_get_name_prefix(database_path, key_prefix)}.{secrets.token_hex(8)}.segment"
    path = database_path.with_name(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600, exist_ok=False)  # vectors leak text content
    try:
        with path.open("r+b") as file:
            file.write(json.dumps(header).encode() + b"\n")
            file.write(sort_keys[order].tobytes() + order.astype("<u4").tobytes())
            for keys, records in batches:
                entries = np.empty(len(keys), _get_entry_dtype(record_bytes))
                entries["key"], entries["record"] = keys, records.view(f"V{record_bytes}")
                entries["checksum"] = _compute_checksums(entries)
                file.write(entries.view(np.uint8).data)
        _update_access_time(path)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return path


@functools.lru_cache(maxsize=1024)  # a semantic cache looks up one text per call
def _read_index(path: Path) -> Segment:
    with path.open("rb") as file:
        header = json.loads(file.readline(1 << 16))
        count, record_bytes, offset = header["count"], header["record_bytes"], file.tell()
        expected_size = offset + count * (12 + _get_entry_dtype(record_bytes).itemsize)
        if header | _FORMAT != header or os.fstat(file.fileno()).st_size != expected_size:
            raise ValueError(f"{path} is incomplete, or is not in format {_FORMAT}")
        sort_keys, positions = np.fromfile(file, "<u8", count), np.fromfile(file, "<u4", count)
        return Segment(path, header["model"], record_bytes, sort_keys, positions, file.tell())


def open_segments(database_path: Path, key_prefix: bytes | None = None) -> list[Segment]:
    """Return the complete segments. Incomplete ones are still being written, or await eviction."""
    segments = []
    for path in list_segments(database_path, key_prefix):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            segments.append(_read_index(path))
    return segments


def read_records(
    segment: Segment, keys: np.ndarray, sort_keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the `keys` that `segment` holds intact, and their records as bytes.

    `keys` must be sorted by their `sort_keys`.
    """
    slots = segment.sort_keys.searchsorted(sort_keys)
    (indices,) = (segment.sort_keys.take(slots, mode="clip") == sort_keys).nonzero()
    if not len(indices):
        return indices, keys[:0]
    positions = segment.positions.take(slots[indices], mode="clip").astype(np.int64)
    order = np.argsort(positions)
    indices = indices[order]
    entries = np.zeros(len(indices), _get_entry_dtype(segment.record_bytes))
    with contextlib.suppress(OSError):  # another process may have evicted the file
        _read_entries(segment, positions[order], entries)
        _update_access_time(segment.path)
    is_intact = entries["key"] == keys[indices]
    is_intact &= entries["checksum"] == _compute_checksums(entries)
    if not is_intact.all():
        indices, entries = indices[is_intact], entries[is_intact]
    return indices, entries["record"]


def _read_entries(segment: Segment, positions: np.ndarray, entries: np.ndarray) -> None:
    """Fill `entries` from the ascending `positions`, with one read per run of nearby positions."""
    size, items = entries.itemsize, entries.view(f"V{entries.itemsize}")
    boundaries = [0, *(np.flatnonzero(np.diff(positions) > _MAX_READ_GAP) + 1).tolist(), len(items)]
    with segment.path.open("rb", buffering=0) as file:
        for start, stop in itertools.pairwise(boundaries):
            first, count = int(positions[start]), int(positions[stop - 1] - positions[start]) + 1
            file.seek(segment.entries_offset + first * size)
            if count == stop - start:
                file.readinto(items[start:stop].view(np.uint8).data)
            else:
                file.readinto((run := np.empty(count, items.dtype)).view(np.uint8).data)
                items[start:stop] = run[positions[start:stop] - first]
