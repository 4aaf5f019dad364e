"""Reading and writing files."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import commonsvd as cs
from benchmarks.harness import Row, Skip, best_time, compare, data_folder, duration
from commonsvd.io.arrays import open_array
from commonsvd.io.writing import write_array


def _error(expected: np.ndarray):
    return lambda values: float(np.abs(np.asarray(values) - expected).max() / np.abs(expected).max())


def _save_csv(path: Path, values: np.ndarray, european: bool = False) -> None:
    import pyarrow as pa
    import pyarrow.csv

    pyarrow.csv.write_csv(pa.table(list(values.T), [f"x{k}" for k in range(values.shape[1])]), path)
    if european:
        path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",.", b";,")))


def _beside_pandas(case: str, values: np.ndarray, european: bool = False, target: float | None = None) -> Row:
    import pandas as pd

    told = {"sep": ";", "decimal": ","} if european else {}
    with TemporaryDirectory() as folder:
        _save_csv(path := Path(folder, "table.csv"), values, european)
        peers = {"pandas.read_csv": lambda: pd.read_csv(path, **told).to_numpy(float)}
        return compare(case, partial(cs.read, path), peers, _error(values), target)


def bench_csv_million_rows() -> Iterator[Row]:
    values = np.random.default_rng(0).normal(size=(1_000_000, 20))
    yield _beside_pandas("read: CSV, 1,000,000×20", values, target=0.67)


def bench_csv_forms() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    yield _beside_pandas("read: CSV, 200,000×20, decimal commas", rng.normal(size=(200_000, 20)).round(4), True)
    yield _beside_pandas("read: CSV, 200,000×20, whole numbers", rng.integers(0, 1000, (200_000, 20)))
    yield _beside_pandas("read: CSV, 100×10,000", rng.normal(size=(100, 10_000)).round(4))
    yield _beside_pandas("read: CSV, 150×4", rng.normal(size=(150, 4)).round(2))


def bench_csv_output() -> Iterator[Row]:
    import pandas as pd

    values = np.random.default_rng(0).normal(size=(30_000, 20))
    with TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        peers = {"pandas.to_csv": lambda: pd.DataFrame(values).to_csv(path, index=False, header=False)}
        yield compare("write: CSV, 30,000×20", partial(write_array, path, values), peers)


def bench_image_blocks() -> Iterator[Row]:
    from PIL import Image

    files = sorted((data_folder() / "gb82_photo").glob("*.png"))

    def plain() -> np.ndarray:
        images = np.stack([np.asarray(Image.open(file).convert("L")) for file in files])
        return images.reshape(-1, 72, 8, 72, 8).swapaxes(2, 3).reshape(-1, 8, 8)

    def ours() -> np.ndarray:
        return np.asarray(cs.open_set(files, blocks=8))

    yield compare("open_set: 8×8 blocks of 25 photographs", ours, {"Pillow + NumPy": plain}, _error(plain()))


def bench_cold_disk() -> Iterator[Row]:
    if not hasattr(os, "posix_fadvise"):
        raise Skip("the file cache cannot be emptied on this system")
    with TemporaryDirectory() as folder:
        path = Path(folder, "set.npy")
        write_array(path, np.tile(np.random.default_rng(0).normal(size=(1000, 8, 8)), (2000, 1, 1)))

        def cold(function) -> None:
            with path.open("rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                function(file)

        def read_only(file) -> None:
            buffer = bytearray(4 << 20)
            while file.readinto(buffer):
                pass

        cs.csvd(open_array(path, lazy=True).values)
        ours = best_time(partial(cold, lambda _: cs.csvd(cs.open_set(path))))[0]
        disk = best_time(partial(cold, read_only))[0]
    target = "0.7×" + (", missed" if disk / ours < 0.7 else "")
    yield Row("csvd of a 1 GB .npy, cold", duration(ours), f"one read: {duration(disk)}", f"{disk / ours:.2f}×", target)
