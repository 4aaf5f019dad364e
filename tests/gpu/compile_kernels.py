"""Compile the Triton kernels for cards that need not be there, and print what each uses
as lines of JSON.

python tests/gpu/compile_kernels.py 80,90 products:8x8 rotations:32x32 polar:64x64

The kernels' own callers choose the arguments, so that what is compiled is what a card
would be given.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from commonsvd.kernels.gpu import triton_jacobi, triton_polar, triton_products

CALLS = {
    "products": lambda A: triton_products.product_sums(A, None),
    "weighted": lambda A: triton_products.product_sums(A, A[:, 0, 0]),
    "columns": lambda A: triton_products.column_sum(A[0], A[0, 0]),
    "rotations": lambda A: triton_jacobi.factorise(A, A[:, 0, 0]),
    "polar": lambda A: triton_polar.polar_factors(A, A[:, 0, 0], torch.ones(20, 2)),
}


def compile_for(capability, kernel, arguments, options):
    signature, constants, alignments = {}, {}, {}
    for parameter, value in zip(kernel.params, arguments, strict=True):
        if parameter.is_constexpr or value is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        elif torch.is_tensor(value):
            assert value.dtype == torch.float32
            signature[parameter.name], alignments[(parameter.num,)] = (
                "*fp32",
                [["tt.divisibility", 16]],
            )
        else:
            signature[parameter.name] = "i32"
    return triton.compile(
        ASTSource(kernel, signature, constants, alignments),
        GPUTarget("cuda", capability, 32),
        options,
    )


def usage(compiled):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "kernel.cubin").write_bytes(compiled.asm["cubin"])
        text = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", path], text=True
        )
    registers, spilled = map(int, re.search(r"REG:(\d+) STACK:(\d+)", text).groups())
    return {
        "registers": registers,
        "spilled": spilled,
        "shared": compiled.metadata.shared,
    }


def main(capabilities, *cases):
    launches = []
    for module in (triton_jacobi, triton_polar, triton_products):
        module.launch = lambda kernel, programs, *arguments, **options: launches.append(
            (kernel, arguments, options)
        )
    for case in cases:
        name, shape = case.split(":")
        CALLS[name](torch.ones(3, *map(int, shape.split("x"))))
        for capability in map(int, capabilities.split(",")):
            print(
                json.dumps(
                    {
                        "case": case,
                        "sm": capability,
                        **usage(compile_for(capability, *launches[-1])),
                    }
                ),
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
