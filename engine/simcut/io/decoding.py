"""Conversion of bytes to text, and newline handling."""

import codecs
import os
from collections.abc import Callable
from pathlib import Path

from simcut.core.errors import InputError

FilePath = str | os.PathLike[str]

_ENCODING_BY_BOM = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",  # starts with BOM_UTF16_LE, so it is tested first
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# chardetng returns WHATWG names. Python's codecs of these names lack the Windows extensions.
_CODEC_BY_WHATWG_NAME = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "Big5": "cp950"}


def make_read_error(path: object, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror or error}.")


def decode_bytes(
    raw: bytes, name: object, encoding: str | None = None
) -> tuple[str, Callable[[str], bytes]]:
    """Return the text without its BOM, and an encoder that restores the encoding and the BOM."""
    text, encoding = decode_with_bom(raw, name, encoding)
    bom = "\ufeff" * text.startswith("\ufeff")
    return text[len(bom) :], lambda new_text: (bom + new_text).encode(encoding)


def decode_with_bom(raw: bytes, name: object, encoding: str | None) -> tuple[str, str]:
    """Return the text, including any BOM, and the name of the codec that decoded it."""
    encoding = encoding or next((v for k, v in _ENCODING_BY_BOM.items() if raw.startswith(k)), None)
    try:
        codec = codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
        if codec in ("utf-16", "utf-32"):
            codec += "-be" if raw[:1] in (b"\xfe", b"\0") else "-le"
        text = raw.decode(codec)
    except UnicodeError as error:
        if encoding:
            raise InputError(
                f"Cannot decode {name} as {codec}: {error}. Save it as UTF-8."
            ) from None
        from chardetng_py import detect  # far slower than decoding, so UTF-8 input bypasses it

        encoding = detect(raw)
        return decode_with_bom(raw, name, _CODEC_BY_WHATWG_NAME.get(encoding, encoding))
    except (LookupError, ValueError):
        raise InputError(f"Unknown encoding {encoding!r}. Examples: utf-8, cp1250.") from None
    if "\0" in text:
        line_number = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{name} is not text: line {line_number:,} has a NUL character, as binary files and "
            "UTF-16 without a byte-order mark do. Save it as UTF-8, without NUL characters."
        )
    return text, codec


def normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def split_lines(text: str) -> list[str]:
    """Split at LF only and keep blank lines, so that indices correspond to line numbers."""
    lines = text.split("\n")
    return lines if lines[-1] else lines[:-1]


def read_text(path: Path) -> str:
    """Read a small metadata file, with newlines normalized to LF."""
    try:
        return normalize_newlines(decode_bytes(path.read_bytes(), path)[0])
    except OSError as error:
        raise make_read_error(path, error) from None
