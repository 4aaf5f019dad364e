"""Reading and writing files."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import commonsvd as cs
from benchmarks.harness import Row, compare, data_folder
from commonsvd.io.output.writing import write_array


def _error(expected: np.ndarray):
    return lambda values: float(
        np.abs(np.asarray(values) - expected).max() / np.abs(expected).max()
    )


def _save_csv(path: Path, values: np.ndarray, european: bool = False) -> None:
    import pyarrow as pa
    import pyarrow.csv

    pyarrow.csv.write_csv(
        pa.table(list(values.T), [f"x{k}" for k in range(values.shape[1])]), path
    )
    if european:
        path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",.", b";,")))


def _beside_pandas(
    case: str, values: np.ndarray, european: bool = False, target: float | None = None
) -> Row:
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
    yield _beside_pandas(
        "read: CSV, 200,000×20, decimal commas",
        rng.normal(size=(200_000, 20)).round(4),
        True,
    )
    yield _beside_pandas(
        "read: CSV, 200,000×20, whole numbers", rng.integers(0, 1000, (200_000, 20))
    )
    yield _beside_pandas(
        "read: CSV, 100×10,000", rng.normal(size=(100, 10_000)).round(4)
    )
    yield _beside_pandas("read: CSV, 150×4", rng.normal(size=(150, 4)).round(2))


def bench_csv_output() -> Iterator[Row]:
    import pandas as pd

    values = np.random.default_rng(0).normal(size=(30_000, 20))
    with TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        peers = {
            "pandas.to_csv": lambda: pd.DataFrame(values).to_csv(
                path, index=False, header=False
            )
        }
        yield compare(
            "write: CSV, 30,000×20", partial(write_array, path, values), peers
        )


def bench_image_blocks() -> Iterator[Row]:
    from PIL import Image

    files = sorted((data_folder() / "gb82_photo").glob("*.png"))

    def plain() -> np.ndarray:
        images = np.stack([np.asarray(Image.open(file).convert("L")) for file in files])
        return images.reshape(-1, 72, 8, 72, 8).swapaxes(2, 3).reshape(-1, 8, 8)

    def ours() -> np.ndarray:
        return np.asarray(cs.open_set(files, blocks=8))

    yield compare(
        "open_set: 8×8 blocks of 25 photographs",
        ours,
        {"Pillow + NumPy": plain},
        _error(plain()),
    )
