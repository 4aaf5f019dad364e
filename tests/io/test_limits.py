"""Small files that declare huge contents, and large ones that stream, under a memory
cap.
"""

import gzip
import json
import re
import struct
import subprocess
import sys
import zipfile
import zlib
from io import BytesIO

import h5py
import numpy as np
import openpyxl
import pytest
import scipy.io
import soundfile
import tifffile
import zarr
from PIL import Image

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="needs Linux's resource limits"
)

CAP = """
import json, resource, sys, psutil, numpy as np, commonsvd as cs
import commonsvd.io.sets, {imports}
room = psutil.Process().memory_info().vms + {megabytes} * 2**20
resource.setrlimit(resource.RLIMIT_AS, (room, room))
"""
REFUSALS = """
messages = {}
for name in sys.argv[1:]:
    try:
        read = cs.load if name.startswith("model") else cs.read
        (cs.open_set if name.startswith("set") else read)(name)
    except cs.InputError as error:
        messages[name] = str(error)
print(json.dumps(messages))
"""


def capped(folder, code, *arguments, megabytes, imports):
    script = CAP.format(imports=imports, megabytes=megabytes) + code
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def patch(path, offset, replacement):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(replacement)


def declare_arrays(folder):
    shape = (100_000, 1000, 1000)
    np.lib.format.write_array_header_1_0(
        header := BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    (folder / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(folder / "a.npz", "w") as archive:
        archive.writestr("A.npy", header.getvalue())
    with zipfile.ZipFile(folder / "model.npz", "w") as archive:
        archive.writestr("manifest.json", "{}")
        archive.getinfo("manifest.json").file_size = 10**12
    with h5py.File(folder / "set.h5", "w") as file:
        file.create_dataset("A", shape, float, chunks=(1, 100, 100))
    zarr.create_array(
        folder / "set.zarr", shape=shape, dtype=float, chunks=(1, 100, 100)
    )
    for name, values in {
        "a.mat": np.ones((2, 2)),
        "cells.mat": np.array([[1, "a"]], object),
    }.items():
        scipy.io.savemat(folder / name, {"A": values})
        patch(folder / name, 160, struct.pack("<ii", 10**6, 10**6))
    banner = "%%MatrixMarket matrix {} real general\n{}\n"
    (folder / "dense.mtx").write_text(banner.format("array", "1000000 1000000\n1"))
    (folder / "entries.mtx").write_text(
        banner.format("coordinate", f"9 9 {10**12}\n1 1 1")
    )
    (folder / "rows.mtx").write_text(
        banner.format("coordinate", f"{10**12} 9 1\n1 1 1")
    )


def declare_images(folder):
    for name, side in {"a.png": 100_000, "near.png": 13_000}.items():
        Image.new("L", (1, 1)).save(folder / name)
        header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
        patch(folder / name, 12, header + struct.pack(">I", zlib.crc32(header)))
    (folder / "a.pgm").write_bytes(b"P5 100000 100000 255\n")
    tifffile.imwrite(folder / "a.tif", np.ones((2, 2), np.uint8), metadata=None)
    with tifffile.TiffFile(folder / "a.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(10**6)


def declare_others(folder):
    soundfile.write(folder / "a.flac", np.zeros(10), 8000)
    patch(folder / "a.flac", 21, b"\xff" * 5)  # the count of samples
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(folder / "a.xlsx")
    (folder / "a.csv.gz").write_bytes(gzip.compress(b"0\n" * 500_000) * 2000)


def test_a_small_file_that_declares_a_huge_array_is_refused_with_its_size(tmp_path):
    for declare in (declare_arrays, declare_images, declare_others):
        declare(tmp_path)
    names = [path.name for path in tmp_path.iterdir()]
    imports = "commonsvd.io.tabular.tables, h5py, zarr, scipy.io, soundfile"
    messages = capped(tmp_path, REFUSALS, *names, megabytes=500, imports=imports)
    unclear = {name: messages.get(name) for name in names}
    unclear = {
        n: m
        for n, m in unclear.items()
        if not re.search(rf"{n}.* would need [\d.,]+ [MGTP]B", m or "")
    }
    assert (len(names), unclear) == (17, {})


STREAM = """
from commonsvd.engine.sources.inputs import as_source
with cs.settings(threads=1):
    source = as_source(cs.open_set("a.npy", blocks=4))
    print(source.reduce(lambda chunk: chunk.values.sum(), np.add))
"""


def test_a_set_four_times_the_cap_streams(tmp_path):
    stored = np.lib.format.open_memmap(
        tmp_path / "a.npy", "w+", float, (160_000, 16, 16)
    )  # 328 MB, mostly holes
    stored[::10_000] = 1
    stored.flush()
    assert (
        capped(
            tmp_path,
            STREAM,
            megabytes=78,
            imports="scipy.linalg; np.ones((300, 300)) @ np.ones((300, 300))",
        )
        == 4096
    )
