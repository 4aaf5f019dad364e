"""NIfTI volumes, through nibabel."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.engine.memory import available_memory
from commonsvd.io.containers.variables import Variable, on_disk, unpacked
from commonsvd.io.files.description import Description
from commonsvd.io.files.packing import declared_packing
from commonsvd.io.files.science import science_module

_COPIES = 4  # the stored numbers, the unpacked ones, and room to work


def nifti_variables(path: Path) -> dict[str, Variable]:
    nibabel = science_module("nibabel", path)
    image = nibabel.load(path.resolve())
    proxy = image.dataobj
    layout = (proxy.shape, proxy.dtype, proxy.offset)
    unscaled = nibabel.arrayproxy.ArrayProxy(
        str(path.resolve()), layout, mmap=False, keep_file_open=False
    )
    variable = on_disk(
        proxy.shape, proxy.dtype, partial(_fetch, unscaled), path.stat().st_size
    )
    packing = declared_packing(
        {"scalefactor": proxy.slope, "addoffset": proxy.inter}, proxy.dtype, path
    )
    variable = unpacked(variable, packing)
    if path.suffix.lower() != ".nii" and _COPIES * variable.size < available_memory():
        # Each part of a compressed file is inflated from the file's start.
        variable.read = None
    # X, y, z and then time: volumes hold slices, and a slice is a matrix.
    if len(proxy.shape) > 3:
        variable.nesting = (*range(len(proxy.shape) - 1, 1, -1), 0, 1)
    header = getattr(image, "nifti_header", image.header)  # CIFTI has two
    stored = np.frombuffer(header.binaryblock, np.uint8)
    variable.describe = partial(Description, nifti_header=stored)
    return {"": variable}


def _fetch(proxy: Any, index: Any) -> np.ndarray:
    return np.require(proxy[index], requirements="W")
