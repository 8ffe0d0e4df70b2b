"""JSON files with `format` and `version` keys."""

import json
import re
from pathlib import Path
from typing import Any

from simcut.core.errors import InputError
from simcut.io.atomic_write import write_atomically
from simcut.io.decoding import FilePath, read_text

_NUMBER_LIST = re.compile(r"\[(?:\n +-?\d[\d.e+-]*,?)+\n *]")


def add_format_header(kind: str, version: int, fields: dict[str, Any]) -> dict[str, Any]:
    return {"format": f"simcut.{kind}", "version": version, **fields}


def has_format_header(path: Path) -> bool:
    """Return whether `path` is a file that `write_versioned_json` wrote."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"".join(file.read(64).split()).startswith(b'{"format":"simcut.')


def write_versioned_json(path: FilePath, content: dict[str, Any]) -> None:
    """Each list of numbers takes one line, since a verifier has thousands of them."""
    text = json.dumps(content, indent=2, allow_nan=False)
    text = _NUMBER_LIST.sub(lambda match: "".join(match[0].split()), text)
    with write_atomically(path) as file:
        file.write(text.encode() + b"\n")


def read_versioned_json(path: FilePath, kind: str, version: int) -> dict[str, Any]:
    """Return the fields without the header. `version` is the latest supported format version."""
    text = read_text(Path(path))
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a valid {kind} file: {error}.") from None
    if not isinstance(fields, dict) or fields.pop("format", None) != f"simcut.{kind}":
        raise InputError(f"{path} is not a simcut {kind} file.")
    if (file_version := fields.pop("version", None)) not in range(1, version + 1):
        raise InputError(
            f"{path} has {kind} format version {file_version!r}; the latest supported version is "
            f"{version}. Upgrade simcut."
        )
    return fields
