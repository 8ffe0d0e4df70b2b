"""Input sources (files, compressed files and pipes), path expansion and format detection."""

import glob
import io
import logging
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypedDict

from simcut.core.display import escape_control_characters
from simcut.core.errors import InputError, make_unknown_name_error
from simcut.core.lazy import cached_property
from simcut.core.limits import check_memory
from simcut.io.data_files import select_data_files, strip_compression_suffix
from simcut.io.decoding import FilePath, decode_with_bom, make_read_error, normalize_newlines
from simcut.io.inference import is_standard_header

FORMATS = ("txt", "csv", "tsv", "json", "jsonl", "parquet", "xlsx", "npy")
LINES, DELIMITED, TSV, JSON, JSON_LINES, PARQUET, WORKBOOK, VECTORS = FORMATS
_FORMAT_ALIASES = {"tab": TSV, "ndjson": JSON_LINES, "pq": PARQUET}
_FORMAT_ALIASES |= dict.fromkeys(["xlsm", "xls", "ods"], WORKBOOK)
_MAGIC_NUMBERS = {b"PAR1": PARQUET, b"PK\3\4": WORKBOOK, b"\x93NUM": VECTORS}
# Group names are codec names. pzstd starts its files with a skippable frame.
_COMPRESSION_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<zstd>\x28\xb5\x2f\xfd|[P-_]\x2a\x4d\x18)"
    rb"|(?P<bz2>BZh\d(1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\0)"
)
_MAX_LISTED_FILES = 5
_MIN_MEMORY_PER_FILE_BYTE = 5  # lower bound for the parsed rows


class ReadOptions(TypedDict, total=False):
    """Keyword arguments shared by `read_pairs` and `read_corpus`."""

    format: str | None
    encoding: str | None
    sheet: str | None
    header: bool | None
    skip_bad_rows: bool


def get_path_format(path: Path) -> str | None:
    """Return the format for the extension before any compression suffix, or None if unknown."""
    suffix = strip_compression_suffix(path).suffix[1:].lower()
    return suffix if suffix in FORMATS else _FORMAT_ALIASES.get(suffix)


def expand_paths(paths: FilePath | Iterable[FilePath], *, log_skipped: bool = False) -> list[Path]:
    """Replace each directory and each glob pattern by its data files, sorted."""
    expanded = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        is_pattern = not os.path.exists(path) and any(char in str(path) for char in "*?[")  # noqa: PTH110
        matches = glob.glob(str(path), recursive=True) if is_pattern else []  # noqa: PTH207
        if os.path.isdir(path):  # noqa: PTH112
            try:
                matches = [*map(str, path.iterdir())]
            except OSError as error:
                raise make_read_error(path, error) from None
        entries = [*map(Path, sorted(matches))]
        expanded += _filter_entries(entries, path, log_skipped) if entries else [path]
    return expanded


def _filter_entries(entries: list[Path], origin: Path, log_skipped: bool) -> list[Path]:
    reasons = select_data_files({path: get_path_format(path) for path in entries}, origin)
    # List the files that may hold rows first, and metadata last.
    skipped = sorted(filter(reasons.get, entries), key=lambda path: reasons[path] == "metadata")
    listing = ", ".join(f"{path.name} ({reasons[path]})" for path in skipped[:_MAX_LISTED_FILES])
    listing += f" and {len(skipped) - _MAX_LISTED_FILES:,} more" * (
        len(skipped) > _MAX_LISTED_FILES
    )
    if len(skipped) == len(entries):
        raise InputError(f"{origin} has no data files, only {listing}. To read one, pass its path.")
    if skipped and log_skipped:
        level = logging.INFO if reasons[skipped[0]] == "metadata" else logging.WARNING
        message = escape_control_characters(f"Skipped in {origin}: {listing}")
        logging.getLogger("simcut").log(level, "%s", message)
    return [path for path in entries if not reasons[path]]


class Source:
    """An input file or pipe with its read options. The path `-` is standard input."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        for name in options.keys() - ReadOptions.__annotations__.keys():
            raise TypeError(f"Unexpected keyword argument {name!r}.")
        self.path, self.options, self.is_standard_input = path, options, str(path) == "-"
        self.name = "standard input" if self.is_standard_input else str(path)
        self.encoding = "utf-8"  # the codec that `read_text` last used
        self._pipe_content: bytes | None = None
        self._size_and_mtime: tuple[int, int] | None = None

    @cached_property
    def format(self) -> str:
        """The `format` option, else the extension's format, else the one detected from content."""
        if (user_format := self.options.get("format")) is not None:
            if file_format := get_path_format(Path(f"file.{str(user_format).lstrip('.')}")):
                return file_format
            raise make_unknown_name_error("format", user_format, FORMATS)
        if strip_compression_suffix(self.path).suffix:
            return get_path_format(self.path) or LINES
        if file_format := _MAGIC_NUMBERS.get(self.read_bytes()[:4]):
            return file_format
        line, _, rest = self.read_text().lstrip()[: 1 << 20].partition("\n")
        if re.match(r'\[\s*[{"]|\{\s*"|[\[{]\s*$', line):
            return JSON_LINES if line[0] == "{" and line.rstrip()[-1] == "}" and rest else JSON
        headers = (line.split(delimiter) for delimiter in ",\t;" if delimiter in line)
        return DELIMITED if any(map(is_standard_header, headers)) else LINES

    def read_bytes(self) -> bytes:
        """Return the decompressed content.

        A pipe's content is cached. A file is re-read on each call and must be unmodified.
        """
        try:
            raw = self._read_raw()
        except OSError as error:
            raise make_read_error(self.name, error) from None
        match = _COMPRESSION_MAGIC.match(raw)
        return self._decompress(raw, str(match.lastgroup)) if match else raw

    def _decompress(self, raw: bytes, codec: str) -> bytes:
        import lzma

        try:
            if codec == "xz":  # Arrow has no xz codec
                return self._read_stream(lzma.LZMAFile(io.BytesIO(raw)))
            import pyarrow

            return self._read_stream(pyarrow.input_stream(pyarrow.py_buffer(raw), codec))
        except (OSError, EOFError, lzma.LZMAError) as error:
            raise InputError(f"{self.name} is not a valid {codec} file: {error}.") from None

    def _read_raw(self) -> bytes:
        if self._pipe_content is None and self.is_standard_input:
            self._pipe_content = self._read_stream(sys.stdin.buffer)
        if self._pipe_content is not None:
            return self._pipe_content
        with self.path.open("rb") as file:
            if not self.path.is_file():
                self._pipe_content = self._read_stream(file)
                return self._pipe_content
            stat = os.fstat(file.fileno())
            if self._size_and_mtime not in (None, current := (stat.st_size, stat.st_mtime_ns)):
                raise InputError(f"{self.name} has changed since it was read. Rerun the job.")
            self._size_and_mtime = current
            self._check_memory(stat.st_size)
            return file.read()

    def _read_stream(self, stream: Any) -> bytes:
        chunks: list[bytes] = []
        while chunk := stream.read(1 << 24):
            chunks.append(chunk)
            self._check_memory(len(chunks) << 24 if len(chunks) > 1 else 0)
        return b"".join(chunks)

    def _check_memory(self, byte_count: int) -> None:
        hint = "Split the file, and embed each part."
        check_memory(_MIN_MEMORY_PER_FILE_BYTE * byte_count, f"Reading {self.name}", hint)

    def read_text(self, raw: bytes | None = None) -> str:
        """Decode the content (`raw`, if it was already read) and normalize newlines to LF."""
        raw = raw or self.read_bytes()
        text, self.encoding = decode_with_bom(raw, self.name, self.options.get("encoding"))
        return normalize_newlines(text.removeprefix("\ufeff"))


def describe_encodings(sources: Iterable[object]) -> str:
    """Return a suffix for a summary that names each encoding other than UTF-8."""
    encodings = {source.encoding for source in sources if isinstance(source, Source)}
    return f", decoded as {' and '.join(sorted(encodings))}" * bool(encodings - {"utf-8"})
