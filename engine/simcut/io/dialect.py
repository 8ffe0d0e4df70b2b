"""Detection of the delimiter and the quoting convention of delimited text."""

import re
from typing import AnyStr

import numpy as np

from simcut.io.inference import TEXT_NAMES, find_header, is_standard_header, normalize_name

DELIMITERS = ["\t", ";", "|", ","]
_SAMPLE_LENGTH = 1 << 15  # characters; detection takes about 1 s per million
_SCAN_BLOCK_BYTES = 1 << 18  # fits in the CPU cache


def extract_sample(content: AnyStr, quote: AnyStr, newline: AnyStr) -> AnyStr:
    """Return the first lines of `content`, plus those from its first quote if that occurs later.

    The line that contains the first quote always starts a row.
    """
    first_quote = content.find(quote)
    starts: list[int] = [0]
    if first_quote >= _SAMPLE_LENGTH // 2:
        starts.append(content.rfind(newline, 0, first_quote) + 1)
    sample = content[:0]
    for start, limit in zip(starts, [*starts[1:], len(content)], strict=True):
        stop = content.find(newline, start + _SAMPLE_LENGTH) + 1 or len(content)
        sample += content[start : min(stop, limit)]
    return sample


def detect_delimiter(sample: str, delimiters: list[str]) -> str:
    """Return the delimiter of a standard header, else one of `delimiters`, else NUL."""
    first_line = sample.partition("\n")[0]
    if normalize_name(first_line) in TEXT_NAMES and first_line.strip('" ').isalpha():
        return delimiters[-1]  # a single-column header, regardless of the rows' content
    for delimiter in DELIMITERS:  # a standard header avoids CleverCSV, which is slower than parsing
        names = first_line.split(delimiter)
        is_simple = len(names) > 1 and re.fullmatch(r'["\w#]+', "".join(names))
        if is_simple and is_standard_header(names):
            return delimiter
    from clevercsv import Detector

    # CleverCSV's time is quadratic in the length of a cell, and a line may exceed the sample length.
    sample = re.sub(r"([^\t;|,\"\n]{200})[^\t;|,\"\n]+", r"\1", sample)[: 4 * _SAMPLE_LENGTH]
    dialect = Detector().detect(sample.replace("\0", ""), delimiters=delimiters)
    if dialect is None:
        return "\t" if "\t" in sample else delimiters[-1]
    return dialect.delimiter or "\0"  # a single column


def is_mostly_quoted(raw: bytes, delimiter: str) -> bool:
    """Return whether double quotes enclose fields, given that some quotes are malformed."""
    # Commas and semicolons occur in natural text, so these delimiters always require quoting.
    if delimiter in ",;":
        return True
    # Tolerate a few malformed rows if most rows escape their quotes correctly.
    separator = re.escape(delimiter).encode()
    field = b'(?:"(?:[^"]|"")*"|[^"' + separator + b"]*)"
    row_pattern = field + b"(?:" + separator + field + b")*"
    sample = raw[raw.rfind(b"\n", 0, raw.find(b'"')) + 1 :][: 1 << 22]
    # A line with an odd quote count may be part of a multi-line row.
    lines = [line for line in sample.splitlines() if b'"' in line and line.count(b'"') % 2 == 0]
    valid_lines = [line for line in lines if re.fullmatch(row_pattern, line)]
    return len(valid_lines) >= 0.6 * len(lines) and any(b'""' in line for line in valid_lines)


def has_valid_quoting(raw: bytes, delimiter: str) -> bool:
    """Return whether every quote opens a field, closes one, or is escaped by doubling."""
    if b'"' not in raw:
        return True
    data = np.frombuffer(raw, np.uint8)[3 * raw.startswith(b"\xef\xbb\xbf") :]
    is_valid_neighbor, quote_count = np.zeros(256, bool), 0
    is_valid_neighbor[[*b'"\n\r', ord(delimiter)]] = True
    for start in range(0, len(data), _SCAN_BLOCK_BYTES):
        offsets = np.flatnonzero(data[start : start + _SCAN_BLOCK_BYTES] == ord('"')) + start
        # Quotes alternate: check the byte before an opening quote and after a closing quote.
        offsets[quote_count % 2 :: 2] -= 1
        offsets[1 - quote_count % 2 :: 2] += 1
        if not is_valid_neighbor.take(data.take(offsets, mode="clip")).all():
            return False
        quote_count += len(offsets)
    return quote_count % 2 == 0


def has_initial_space(text: str, delimiter: str, column_names: list[str]) -> bool:
    """Return whether the first line is a header with a space after the delimiter, as in `a, b`."""
    line = text[:_SAMPLE_LENGTH].partition("\n")[0]
    return f"{delimiter} " in line and find_header([line.split(delimiter)], column_names) == 0
