"""The two implementations of a block join, Triton's and torch's, and the choice between them."""

import functools
import timeit
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from simcut.backends.cuda import support
from simcut.backends.devices import has_full_precision_matmul, is_out_of_memory, select_device

JoinBlock = Callable[[Any, Any, Any, Any, int, Any, Any], None]


class JoinBackend(NamedTuple):
    join_block: JoinBlock
    is_fused: bool
    seconds_per_pair: float


def compute_similarities(row_codes: Any, column_codes: Any) -> Any:
    """Return float32 similarities. Every int8 and float16 code is exact in float32 and in TF32."""
    left, right = row_codes.float(), column_codes.float()
    with torch.autocast(left.device.type, enabled=False):
        return -torch.cdist(left, right, p=1) if row_codes.dtype == torch.uint8 else left @ right.T


def join_block_with_torch(
    row_codes: Any,
    row_biases: Any,
    column_codes: Any,
    column_biases: Any,
    first_column: int,
    output: Any,
    candidate_count: Any,
) -> None:
    """The portable form of `join_kernels.join_block`. It stores the block's score matrix."""
    # float32 rounds sums above 2²⁴, and torch can be set to round factors to bfloat16. Either
    # error is at most a fraction of ‖x‖‖y‖ ≤ (‖x‖² + ‖y‖²) / 2. L1 sums stay below 2²⁴.
    error = row_codes.shape[1] * 2.0**-22 * (row_codes.dtype != torch.uint8)
    if row_codes.dtype == torch.float16 and not has_full_precision_matmul(row_codes.device):
        error += 2.0**-6

    def loosen_biases(codes: Any, biases: Any) -> Any:
        biases = biases.float()
        return biases + biases.abs() * 2.0**-22 + error / 2 * codes.float().square().sum(dim=1)

    scores = compute_similarities(row_codes, column_codes)
    scores += loosen_biases(column_codes, column_biases)
    is_candidate = scores >= -loosen_biases(row_codes, row_biases)[:, None]
    start = int(candidate_count)
    candidate_count += is_candidate.count_nonzero()
    if start < (stop := int(candidate_count)) <= len(output):
        rows, columns = is_candidate.nonzero().T
        output[start:stop] = rows << 32 | columns + first_column


def _generate_codes(row_count: int, dimension: int, dtype: Any, device: Any) -> Any:
    """Return random codes whose similarities are exact in float32."""
    generator = torch.Generator(device).manual_seed(0)
    codes = torch.randint(-31, 32, (row_count, dimension), generator=generator, device=device)
    return (codes + 128 * (dtype == torch.uint8)).to(dtype)


def _create_buffers(capacity: int, device: Any) -> tuple[Any, Any]:
    return torch.zeros(capacity + 1, dtype=torch.int64, device=device).split(capacity)


def get_bias_dtype(code_dtype: Any) -> Any:
    return torch.float32 if code_dtype == torch.float16 else torch.int32


def _verify_kernel(join_block: JoinBlock, device: Any, dtype: Any, dimension: int) -> None:
    """Raise RuntimeError unless `join_block` lists exactly the candidates that the host computes."""
    codes = _generate_codes(150, dimension, dtype, device)
    similarities = compute_similarities(*[codes.cpu()] * 2)
    min_scores = similarities.sort().values[:, -5].to(get_bias_dtype(dtype))
    rows, columns = (similarities >= min_scores[:, None]).numpy().nonzero()
    output, count = _create_buffers(2 * len(rows), device)
    biases = -min_scores.to(device)
    join_block(codes, biases, codes, torch.zeros_like(biases), 0, output, count)
    if not np.array_equal(np.sort(output[: int(count)].cpu().numpy()), rows << 32 | columns):
        raise RuntimeError(f"its candidates for {dtype} codes differ from the host's")


def _measure_seconds_per_pair(
    join_block: JoinBlock, device: Any, dtype: Any, dimension: int, row_count: int
) -> float:
    codes = _generate_codes(256, dimension, dtype, device).repeat(row_count // 256, 1)
    biases = torch.full((row_count,), -(2**28), dtype=get_bias_dtype(dtype), device=device)
    output, count = _create_buffers(2, device)

    def join_and_wait() -> None:
        join_block(codes, biases, codes, biases, 0, output, count)
        count.item()

    return min(timeit.repeat(join_and_wait, number=1, repeat=3)) / row_count**2


@functools.cache
def select_join_backend(device: Any, code_dtype: np.dtype, dimension: int) -> JoinBackend:
    """Return the Triton kernel if it runs correctly on `device`, else torch's; with its speed."""
    problem = device, getattr(torch, code_dtype.name), dimension
    row_count = 256 if device.type == "cpu" else 2048
    with select_device(device):
        if support.supports_triton(device):
            try:
                from simcut.backends.cuda.join_kernels import join_block

                _verify_kernel(join_block, *problem)
                row_count *= 8 if device.type == "cuda" else 1
                seconds = _measure_seconds_per_pair(join_block, *problem, row_count)
                return JoinBackend(join_block, True, seconds)
            except Exception as error:  # Triton, ptxas and the C compiler each raise their own type
                if is_out_of_memory(error):
                    raise
                support.warn_kernel_failure("join kernel", error)
        seconds = _measure_seconds_per_pair(join_block_with_torch, *problem, row_count)
        return JoinBackend(join_block_with_torch, False, seconds)
