"""Device selection, device memory and host-device copies."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from simcut.core.errors import InputError
from simcut.core.limits import get_available_memory

_STAGED_BLOCK_BYTES = 1 << 22


def find_device(name: str | None) -> Any:
    """Return the torch device `name`; for None, a GPU if there is one and otherwise the CPU."""
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    with (
        contextlib.suppress(RuntimeError, AssertionError, ImportError, TypeError),
        report_out_of_memory(name, "a CUDA context", "use device='cpu'"),
    ):
        (probe := torch.ones(1, device=name)).item()
        return probe.device
    raise InputError(f"device={name!r} (--device) is not available. Use 'cpu', 'cuda' or 'mps'.")


def select_device(device: Any) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which Triton launches on `device`; it ignores its tensors' device."""
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()


def is_out_of_memory(error: BaseException) -> bool:
    messages = ("out of memory", "ALLOC_FAILED")  # MPS and cuBLAS raise a plain RuntimeError
    return isinstance(error, torch.OutOfMemoryError) or any(text in str(error) for text in messages)


@contextlib.contextmanager
def report_out_of_memory(
    device: Any,
    allocation: str = "the model",
    hint: str = "use precision='bfloat16' or device='cpu'",
) -> Iterator[None]:
    """Convert an out-of-memory error to an InputError that names `device` and `allocation`."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(
            f"device='{device}' has too little free memory for {allocation}. Free some, or {hint}."
        ) from None


def has_full_precision_matmul(device: Any) -> bool:
    """Return False if torch's global settings allow reduced-precision float32 matmul (TF32)."""
    backend = torch.backends.mkldnn if device.type == "cpu" else torch.backends.cuda
    return backend.matmul.fp32_precision in ("none", "ieee")


def get_free_bytes(device: Any) -> int:
    """Return the free memory of `device`, including blocks that torch's allocator can reuse."""
    if device.type == "cpu":
        return get_available_memory()
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    backend = torch.get_device_module(device)
    reusable_bytes = backend.memory_reserved(device) - backend.memory_allocated(device)
    return backend.mem_get_info(device)[0] + reusable_bytes


def copy_to_device(array: np.ndarray, device: Any) -> Any:
    """Copy `array` to `device`; on CUDA, without waiting for the kernels already queued."""
    if device.type != "cuda":
        return torch.from_numpy(array).to(device)
    return _copy_to_pinned_memory(array).to(device, non_blocking=True)


def copy_to_device_in_parallel(array: np.ndarray, device: Any) -> Any:
    """Copy a large `array` and wait. CUDA alone would stage it in pinned memory on one thread."""
    source = torch.from_numpy(array)
    if device.type != "cuda" or array.nbytes <= _STAGED_BLOCK_BYTES:
        return source.to(device)
    from simcut_kernels.threads import run_blocks, split_range

    destination, stream = torch.empty_like(source, device=device), torch.cuda.current_stream(device)

    def copy_block(rows: slice) -> None:
        # Both are per thread. If the caller is in inference mode, writing `destination` requires it.
        with torch.inference_mode(), torch.cuda.stream(stream):
            destination[rows].copy_(_copy_to_pinned_memory(array[rows]))

    run_blocks(copy_block, split_range(len(array), max(_STAGED_BLOCK_BYTES // array[0].nbytes, 1)))
    return destination


def _copy_to_pinned_memory(array: np.ndarray) -> Any:
    # Tensor.pin_memory would copy on OpenMP threads, which then busy-wait and compete with the workers.
    pinned = torch.empty_like(torch.from_numpy(array), pin_memory=True)
    pinned.numpy()[...] = array
    return pinned


def start_copy_to_host(tensor: Any) -> np.ndarray | Callable[[], np.ndarray]:
    """Return `tensor` as an array or, on CUDA, a function that waits for its queued copy."""
    if tensor.device.type != "cuda":
        return tensor.cpu().numpy()
    pinned = tensor.to("cpu", non_blocking=True)
    event = torch.cuda.current_stream(tensor.device).record_event()
    return lambda: event.synchronize() or pinned.numpy()
