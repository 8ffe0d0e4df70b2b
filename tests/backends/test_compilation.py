"""Every kernel compiles for Ampere and for Hopper, and uses the tensor cores."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

MAX_SHARED_BYTES = 99 * 1024  # per block on sm_86 and sm_89, the smallest supported


@pytest.mark.parametrize(("capability", "instruction"), [(80, "mma.sync"), (90, "wgmma")])
def test_kernels_compile(capability, instruction, tmp_path):
    triton = pytest.importorskip("triton")
    from simcut.backends.cuda import encoder_kernels, join_kernels

    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), str(capability)]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    kernels = json.loads(process.stdout)

    assert {kernel["name"] for kernel in kernels} == {
        name
        for module in (encoder_kernels, join_kernels)
        for name, value in vars(module).items()
        if isinstance(value, triton.KernelInterface) and not name.startswith("_")
    }
    assert max(kernel["shared_bytes"] for kernel in kernels) <= MAX_SHARED_BYTES
    joins = [kernel["instructions"] for kernel in kernels if kernel["name"] == "join_tiles"]
    assert joins == [[instruction]] * 4 + [["vabsdiff4"]] * 2
    for kernel in kernels:
        assert kernel["name"] != "apply_linear" or kernel["instructions"] == [instruction]
