"""Vectors stored in a table's column: as arrays, as lists, or as text such as `[1.0, 0.0]`."""

import contextlib
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from simcut.io.inference import is_vector, sample_cells
from simcut.io.table import Table, VectorColumn

# NumPy 2 prints the items of a list as np.float32(0.5).
_SCALAR_CONSTRUCTOR = re.compile(r"np\.[a-z]+\d+\(([^()]*)\)")
_SEPARATORS = re.compile(r"\s*[,;]\s*|\s+")


def is_vector_column(cells: Sequence[Any]) -> bool:
    """Return whether most of the non-empty cells in a sample are vectors."""
    if isinstance(cells, VectorColumn):
        return True
    sample = [cell for cell in sample_cells(cells) if cell is not None and not _is_blank(cell)]
    return 2 * sum(map(is_vector, sample)) > len(sample)


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def extract_vectors(table: Table, column: int) -> np.ndarray:
    """Return an array of shape (n_rows, dimension). An invalid cell adds a row error and zeros."""
    cells, name = table.columns[column], table.format_column(column)
    if isinstance(cells, VectorColumn):
        vectors = cells.array
    else:
        parsed = [*map(_parse_vector, cells)]
        lengths = Counter(len(vector) for vector in parsed if vector is not None)
        dimension = max(lengths, key=lengths.__getitem__, default=1)
        dtypes = {vector.dtype for vector in parsed if vector is not None}
        vectors = np.zeros((len(cells), dimension), np.result_type(bool, *dtypes))
        for row, vector in enumerate(parsed):
            if vector is not None and len(vector) == dimension:
                vectors[row] = vector
            else:
                table.add_row_error(
                    row, f"{name} {_describe_error(cells[row], vector, dimension)}."
                )
    if not (is_finite := np.isfinite(vectors).all(axis=1)).all():
        for row in np.flatnonzero(~is_finite).tolist():
            table.add_row_error(row, f"{name} contains NaN or infinity.")
        vectors = np.where(is_finite[:, None], vectors, 0)
    return vectors


def _parse_vector(cell: Any) -> np.ndarray | None:
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        if isinstance(cell, str):
            text = _SCALAR_CONSTRUCTOR.sub(r"\1", cell).strip()
            if text[:1] + text[-1:] in ("[]", "{}", "()"):
                text = text[1:-1].strip()
            # With semicolons between the numbers, a comma is a decimal separator.
            cell = [*map(float, _SEPARATORS.split(text.replace(",", ".") if ";" in text else text))]
        vector = np.asarray(cell)
        if vector.ndim == 1 and vector.size and vector.dtype.kind in "biuf":
            return vector
    return None


def _describe_error(cell: Any, vector: np.ndarray | None, dimension: int) -> str:
    if vector is not None:
        return f"has dimension {len(vector):,}, but the other vectors have {dimension:,}"
    if isinstance(cell, str) and "..." in cell:
        return "is a vector that was abbreviated with '...' when it was saved"
    actual = "empty" if cell is None or _is_blank(cell) else f"{cell!r:.60}"
    return f"is {actual}; expected a vector of numbers"
