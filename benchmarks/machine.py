"""What a table says of the machine that measured it."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

_LIBRARIES = ("NumPy", "SciPy", "Numba", "scikit-learn")


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", text, re.MULTILINE))
    if not {"model name", "cpu family", "model", "flags"} <= facts.keys():
        return platform.processor() or platform.machine()
    # A virtual machine may give several generations one name, so the numbers are needed
    # too.
    details = [f"family {facts['cpu family']}", f"model {facts['model']}"]
    if "avx512f" in facts["flags"].split():
        details.append("AVX-512")
    return f"{facts['model name']} ({', '.join(details)})"


def describe() -> str:
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    system = f"{platform.system()}, Python {platform.python_version()}"
    return f"{os.cpu_count()} cores of {_processor()}; {system}, {libraries}"
