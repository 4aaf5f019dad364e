"""The processor for which kernels are compiled."""

import os
from functools import cache
from typing import Any

from llvmlite import binding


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


def _vector_bytes() -> int:
    """One register of AVX-512, or else of AVX2. Tests ask for each."""
    widest = 64 if "+avx512f" in description()[1] else 32
    chosen = os.environ.get("COMMONSVD_VECTOR_BYTES", "")
    return {"32": 32, "64": 64}.get(chosen, widest)


VECTOR_BYTES = _vector_bytes()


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
