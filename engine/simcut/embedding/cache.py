"""The embedding cache: small record groups in SQLite, large ones in segment files.

The cache stores no text. A cache error raises a warning and never fails the job.
"""

import contextlib
import math
import os
import sqlite3
import threading
import time
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from simcut.core.errors import InputError
from simcut.embedding import cache_segments
from simcut.embedding.pipeline import TaskQueue

_VERSION = 1
_DATABASE_NAME = f"embeddings-{_VERSION}.sqlite"
_DEFAULT_MAX_GB = 10
_FLUSH_INTERVAL_SECONDS = 5  # bounds the work that is lost when the process is killed
_TIMEOUT_SECONDS = 5  # wait for another process's write transaction
_MIN_SEGMENT_BYTES, _MAX_GROUP_BYTES = 1 << 24, 1 << 26
_WRITER_COUNT = 4
_MAX_QUERY_KEYS = 16384 if sqlite3.sqlite_version_info >= (3, 32) else 999
# A group (table `lots`) holds the records of one transaction. Access times are tracked per group,
# so that a read rewrites no vectors.
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS lots (id INTEGER PRIMARY KEY, model TEXT, used REAL);
    CREATE INDEX IF NOT EXISTS lots_by_use ON lots (used);
    CREATE TABLE IF NOT EXISTS vectors (key BLOB UNIQUE, lot INTEGER, checksum INTEGER, record BLOB);
    CREATE INDEX IF NOT EXISTS vectors_by_lot ON vectors (lot);
    PRAGMA user_version = {_VERSION};
    COMMIT;
"""
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def get_record_dtype(dimension: int) -> np.dtype:
    """Return the dtype of a cache record: text status, encoding time and vector."""
    return np.dtype([("status", "<i8"), ("seconds", "<f4"), ("vector", "<f4", (dimension,))])


def _allocate_records(count: int, record_bytes: int) -> np.ndarray:
    return np.zeros(count, get_record_dtype((record_bytes - get_record_dtype(0).itemsize) // 4))


def get_cache_path(directory: str | os.PathLike[str] | None = None) -> Path:
    if directory := directory or os.environ.get("SIMCUT_CACHE_DIR"):
        # Path.expanduser raises on an unknown user name.
        return Path(os.path.expanduser(directory), _DATABASE_NAME)  # noqa: PTH111
    from platformdirs import user_cache_path

    return user_cache_path("simcut", appauthor=False) / _DATABASE_NAME


def get_max_cache_bytes() -> int:
    """Return the cache's size limit from SIMCUT_CACHE_GB."""
    value = os.environ.get("SIMCUT_CACHE_GB") or _DEFAULT_MAX_GB
    with contextlib.suppress(ValueError):
        if 0 <= float(value) < math.inf:
            return int(float(value) * 1e9)
    raise InputError(f"SIMCUT_CACHE_GB must be a non-negative number of gigabytes; got {value!r}.")


class EmbeddingCache:
    """One job's cache handle. It supports one reading thread and one writing thread at a time.

    `key_prefix` is hashed into each of the job's keys; only segments with that prefix are searched.
    """

    def __init__(self, path: Path, model: str = "", key_prefix: bytes = b"") -> None:
        self.path, self.model, self.key_prefix = path, model, key_prefix
        self.max_bytes = get_max_cache_bytes()
        self._start_time = self._flush_time = time.time()
        self._connection: sqlite3.Connection | None = None
        self._pending: list[tuple[np.ndarray, np.ndarray]] = []
        self._pending_bytes = 0
        self._segments: list[cache_segments.Segment] | None = None
        self._writers = TaskQueue("cache", _WRITER_COUNT, _WRITER_COUNT)
        self._lock = threading.RLock()  # guards the connection
        self._has_warned = self._is_full = False

    def __enter__(self) -> "EmbeddingCache":
        return self

    def __exit__(self, *_: object) -> None:
        with self._writers:
            self._flush_records()
        self._close_connection()

    def get_records(self, indices: dict[bytes, int], count: int) -> tuple[list[int], np.ndarray]:
        """Look up the keys of `indices`, which maps each key to an index below `count`.

        Return the indices of the hits with a valid checksum, and `count` records, filled at those indices.
        """
        hits, records = self._read_segments(indices, count)
        if len(hits) == len(indices):
            return hits, records
        if hits:
            hit_set = set(hits)
            indices = {key: index for key, index in indices.items() if index not in hit_set}
        return self._read_database(indices, count, hits, records)

    def _read_segments(self, indices: dict[bytes, int], count: int) -> tuple[list[int], np.ndarray]:
        if self._segments is None:  # listed once, since a job never looks up what it has stored
            self._segments = cache_segments.open_segments(self.path, self.key_prefix)
        records, is_hit = np.empty(0, get_record_dtype(0)), np.zeros(count, bool)
        if self._segments:
            keys = np.frombuffer(b"".join(indices), "V16")
            order = np.argsort(cache_segments.get_sort_keys(keys))
            keys, rows = keys[order], np.fromiter(indices.values(), np.intp, len(keys))[order]
            sort_keys = cache_segments.get_sort_keys(keys).copy()
            for segment in self._segments:
                matches, raw_records = cache_segments.read_records(segment, keys, sort_keys)
                if len(matches):
                    if not len(records):
                        records = _allocate_records(count, raw_records.itemsize)
                    records.view(raw_records.dtype)[rows[matches]] = raw_records
                    is_hit[rows[matches]] = True
        return np.flatnonzero(is_hit).tolist(), records

    def _read_database(
        self, indices: dict[bytes, int], count: int, hits: list[int], records: np.ndarray
    ) -> tuple[list[int], np.ndarray]:
        group_ids: set[int] = set()
        keys = list(indices)
        with self._lock, self._handle_errors():
            for start in range(0, len(keys) * self.path.exists(), _MAX_QUERY_KEYS):
                key_batch = keys[start : start + _MAX_QUERY_KEYS]
                # Selecting by rowid reads the file sequentially.
                for key, group_id, checksum, record in self._get_connection().execute(
                    "SELECT key, lot, checksum, record FROM vectors WHERE rowid IN "
                    f"(SELECT rowid FROM vectors WHERE key IN ({','.join('?' * len(key_batch))}))",
                    key_batch,
                ):
                    if zlib.crc32(record, zlib.crc32(key)) != checksum or key not in indices:
                        continue
                    if not group_ids:
                        record_bytes = len(record)
                        records = records if hits else _allocate_records(count, record_bytes)
                        buffer = records.view(np.uint8).data
                    index = indices[key]
                    buffer[index * record_bytes : (index + 1) * record_bytes] = record
                    hits.append(index)
                    group_ids.add(group_id)
        if group_ids:  # errors are suppressed so that a read-only cache remains usable
            with contextlib.suppress(sqlite3.Error), self._begin_write(fsync=False) as database:
                access_times = [(time.time(), group_id) for group_id in group_ids]
                database.executemany("UPDATE lots SET used = ? WHERE id = ?", access_times)
        return hits, records

    def put_records(self, keys: list[bytes], records: np.ndarray) -> None:
        """Store `records`, which the caller must not modify afterwards."""
        if not self._is_full:
            self._pending.append((np.frombuffer(b"".join(keys), "V16"), records))
            self._pending_bytes += records.nbytes
        # Eviction removes whole groups, so each must be a small fraction of `max_bytes`.
        is_large = self._pending_bytes > min(self.max_bytes / 16, _MAX_GROUP_BYTES)
        if is_large or time.time() - self._flush_time > _FLUSH_INTERVAL_SECONDS:
            self._flush_records()

    def _flush_records(self) -> None:
        batches, is_segment = self._pending, self._pending_bytes >= _MIN_SEGMENT_BYTES
        self._pending, self._pending_bytes, self._flush_time = [], 0, time.time()
        if is_segment:
            self._writers.submit(self._write_segment, batches)
        elif batches:
            self._insert_rows(batches)

    def _write_segment(self, batches: list[tuple[np.ndarray, np.ndarray]]) -> None:
        with self._handle_errors():
            path = cache_segments.write_segment(self.path, self.key_prefix, self.model, batches)
            is_kept = False
            try:
                with self._begin_write(fsync=False) as database:
                    is_kept = self._enforce_limit(database)
            finally:
                if not is_kept:
                    path.unlink(missing_ok=True)

    def _insert_rows(self, batches: list[tuple[np.ndarray, np.ndarray]]) -> None:
        # For a few vectors, an fsync takes longer than recomputing them.
        is_durable = sum(len(keys) for keys, _ in batches) > 64
        with self._handle_errors(), self._begin_write(is_durable) as database:
            group_id = database.execute(
                "INSERT INTO lots (model, used) VALUES (?, ?)", (self.model, time.time())
            ).lastrowid
            database.executemany(
                "INSERT OR REPLACE INTO vectors VALUES (?, ?, ?, ?)",
                (
                    (key, group_id, zlib.crc32(record, zlib.crc32(key)), record)
                    for keys, records in batches
                    for key, record in zip(
                        keys.tolist(), records.view(f"V{records.itemsize}").tolist(), strict=True
                    )
                ),
            )
            self._enforce_limit(database)

    def _enforce_limit(self, database: sqlite3.Connection) -> bool:
        """Evict least recently used groups until the cache fits, or roll back and return False.

        Groups that this job has used are never evicted; otherwise a rerun would have no hits.
        """
        size_query = (
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        segments = sorted(cache_segments.stat_segments(self.path))
        segment_bytes = sum(size for _, size, _ in segments)
        while database.execute(size_query).fetchone()[0] + segment_bytes > self.max_bytes:
            segment_time = segments[0][0] if segments else math.inf
            oldest_group = database.execute(
                "SELECT id FROM lots WHERE used < ? ORDER BY used LIMIT 1",
                (min(self._start_time, segment_time),),
            ).fetchone()
            if oldest_group:
                database.execute("DELETE FROM vectors WHERE lot = ?", oldest_group)
                database.execute("DELETE FROM lots WHERE id = ?", oldest_group)
            elif segment_time < self._start_time:
                _, size, path = segments.pop(0)
                path.unlink(missing_ok=True)
                segment_bytes -= size
            else:
                database.rollback()
                self._is_full = True
                self._warn_once(f"is full at {self.max_bytes / 1e9:g} GB. Increase SIMCUT_CACHE_GB")
                return False
        return True

    def get_info(self) -> dict[str, Any]:
        counts: dict[str, int] = {}
        with self._handle_errors():
            if self.path.exists():
                query = "SELECT model, count(*) FROM vectors JOIN lots ON lot = id GROUP BY model"
                counts.update(self._get_connection().execute(query))
        for segment in cache_segments.open_segments(self.path):
            counts[segment.model] = counts.get(segment.model, 0) + len(segment.positions)
        sizes = {"bytes": self.measure_bytes(), "most_bytes": self.max_bytes}
        return {"path": str(self.path), **sizes, "vectors": counts}

    def measure_bytes(self) -> int:
        database_bytes = self.path.stat().st_size if self.path.exists() else 0
        return database_bytes + sum(size for _, size, _ in cache_segments.stat_segments(self.path))

    def clear(self) -> None:
        self._delete_database()
        for path in cache_segments.list_segments(self.path):
            path.unlink(missing_ok=True)

    def _delete_database(self) -> None:
        self._close_connection()
        for suffix in ("", "-journal"):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    def _get_connection(self) -> sqlite3.Connection:
        if self._connection is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):  # mode 0600: vectors leak text content
                self.path.touch(0o600, exist_ok=False)
            # The rollback journal, unlike WAL, works on network and read-only file systems.
            self._connection = database = sqlite3.connect(
                self.path, timeout=_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
            if database.execute("PRAGMA user_version").fetchone()[0] == 0:
                database.executescript(_SCHEMA)
        return self._connection

    def _close_connection(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    @contextlib.contextmanager
    def _begin_write(self, fsync: bool) -> Iterator[sqlite3.Connection]:
        with self._lock, self._get_connection() as database:
            database.execute(f"PRAGMA synchronous = {int(fsync)}")
            database.execute("BEGIN IMMEDIATE")
            yield database

    @contextlib.contextmanager
    def _handle_errors(self) -> Iterator[None]:
        try:
            yield
        # A corrupt database can raise any of these types.
        except (sqlite3.Error, OSError, TypeError, ValueError) as error:
            self._close_connection()
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code in _CORRUPTION_CODES and not isinstance(error, OSError):
                with contextlib.suppress(OSError):
                    self._delete_database()
                self._warn_once("was corrupt and has been reset")
            else:
                self._warn_once(f"cannot be used ({error}). Change SIMCUT_CACHE_DIR")

    def _warn_once(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"The embedding cache {self.path} {message}.", stacklevel=2)
