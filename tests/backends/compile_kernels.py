"""Compiles every kernel launch of the engine for one GPU architecture, with no GPU present.

Usage: python compile_kernels.py CAPABILITY. Prints a JSON list with one entry per compiled kernel.
"""

import json
import sys
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from simcut.backends.cuda.encoder import PackedEncoder
from simcut.backends.cuda.join_backends import get_bias_dtype
from simcut.backends.cuda.join_kernels import TILE_CONFIGS, join_block
from simcut.backends.cuda.weights import EncoderWeights, LayerWeights, LinearWeights, NormWeights


def replace_launches_with_compilation(capability):
    """Return the list that collects the compiled kernels."""
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    kernels, run = [], triton.JITFunction.run

    def compile_kernel(self, *arguments, warmup, **options):
        options |= {"use_ptx": True} if "use_ptx" in options else {}
        kernels.append(run(self, *arguments, warmup=True, **options))

    triton.JITFunction.run = compile_kernel
    return kernels


def launch_joins():
    output = torch.zeros(16, dtype=torch.int64)
    for dtype in TILE_CONFIGS:
        codes, biases = (
            torch.zeros(9, 384, dtype=dtype),
            torch.zeros(9, dtype=get_bias_dtype(dtype)),
        )
        join_block(codes, biases, codes, biases, 0, output, output)
        join_block(codes, None, codes, biases, 0, output, None)


def launch_encoder(dtype, part_count, dimension, position_biases=None, first_token_only=False):
    def create_linear(output_dimension):
        parts = torch.zeros(output_dimension, part_count, dimension, dtype=dtype)
        return LinearWeights(parts, torch.zeros(output_dimension), 1.0)

    table, norm = torch.zeros(9, dimension), NormWeights(*torch.zeros(2, dimension), 1e-12)
    square = create_linear(dimension)
    layer = LayerWeights(create_linear(3 * dimension), square, norm, square, square, norm)
    weights = EncoderWeights(table, table, None, norm, [layer], 12, position_biases)
    PackedEncoder(weights, first_token_only).encode_tokens(np.arange(5), np.array([2, 3]))


if __name__ == "__main__":
    compiled = replace_launches_with_compilation(int(sys.argv[1]))
    launch_joins()
    launch_encoder(torch.float16, 2, 384)
    launch_encoder(torch.bfloat16, 1, 768, torch.zeros(12, 9, 9), first_token_only=True)
    instructions = "wgmma", "mma.sync", "vabsdiff4"
    report = [
        {
            "name": kernel.name,
            "shared_bytes": kernel.metadata.shared,
            "instructions": [name for name in instructions if name in kernel.asm["ptx"]],
        }
        for kernel in dict.fromkeys(compiled)
    ]
    print(json.dumps(report))
