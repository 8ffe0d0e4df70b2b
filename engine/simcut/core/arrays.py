"""Conversion of array-like input to NumPy arrays, without mutation or unnecessary copies."""

import math
import sys
from typing import Any

import numpy as np

from simcut.core.errors import InputError
from simcut.core.limits import check_memory


def densify_sparse(name: str, values: Any) -> Any:
    """Return a SciPy sparse matrix or array as an ndarray, and any other value unchanged."""
    if not hasattr(values, "tocsr"):  # duck typing avoids importing SciPy
        return values
    check_memory(
        math.prod(values.shape) * values.dtype.itemsize,
        f"The dense form of {name}, a sparse matrix of shape {values.shape},",
        "Reduce its dimension, for example with a truncated SVD.",
    )
    return values.toarray()


def to_numeric_array(values: Any, name: str) -> np.ndarray:
    """Convert an array, list, column or tensor to a bool, integer or float array."""
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        return values
    values = densify_sparse(name, values)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        if values.layout != torch.strided:
            raise InputError(f"{name} is a sparse tensor. Convert it with to_dense().")
        values = values.float() if values.dtype == torch.bfloat16 else values
    if hasattr(values, "mask") and np.ma.is_masked(values):
        raise InputError(f"{name} has masked values. Fill or drop them first.")
    try:
        array = np.asarray(values)
        if array.dtype == object:  # a data frame column of scalars or vectors
            array = np.array(array.tolist())
    except (ValueError, TypeError):
        raise InputError(f"The rows of {name} differ in length.") from None
    if array.dtype.kind not in "biuf":
        actual_type = "text" if array.dtype.kind in "SUT" else f"dtype {array.dtype}"
        raise InputError(f"{name} must contain only real numbers; got {actual_type}.")
    return array


def make_read_only_view(array: np.ndarray) -> np.ndarray:
    """Return a read-only view. Uniformly read-only input also avoids a second Numba compilation."""
    view = array.view()
    view.setflags(write=False)
    return view
