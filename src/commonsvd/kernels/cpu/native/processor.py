"""The processor for which kernels are compiled."""

import os
from functools import cache
from typing import Any

from llvmlite import binding

VECTOR_BYTES = 32  # one register of AVX2


@cache
def description() -> tuple[str, str]:
    """The processor's name and features, or those that Numba is told to assume."""
    name = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is not None or name == "generic":
        return name, features or ""
    try:
        return name, binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask on every system
        return name, ""


def target_machine() -> Any:
    """LLVM's code generator, set as Numba sets it."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    target = binding.Target.from_triple(binding.get_process_triple())
    name, features = description()
    return target.create_target_machine(
        cpu=name,
        features=features,
        opt=3,
        reloc="static" if target.name.startswith("x86") else "default",
        codemodel="jitdefault",
        jit=True,
    )
