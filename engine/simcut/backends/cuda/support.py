"""Whether the Triton kernels can run, and the warning for when they fail."""

import importlib.util
import warnings
from typing import Any

import torch

from simcut.core.display import truncate_text


def supports_triton(device: Any) -> bool:
    """Return whether Triton is installed and `device` is an NVIDIA GPU, Ampere or later."""
    return (
        device.type == "cuda"
        and torch.version.hip is None
        and torch.cuda.get_device_capability(device) >= (8, 0)
        and importlib.util.find_spec("triton") is not None
    )


def warn_kernel_failure(kernel_name: str, error: Exception) -> None:
    cause = truncate_text(" ".join(str(error).split()), 200)
    warnings.warn(
        f"The Triton {kernel_name} failed ({type(error).__name__}: {cause}). "
        "Falling back to a slower path with the same results.",
        stacklevel=2,
    )
