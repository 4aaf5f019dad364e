"""Reading each format, and model files.

The usual table is 5,000×12, and the tiny one 20×4.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import commonsvd as cs
from benchmarks.survey import SIZES, Sides, survey

COLUMNS = ("Call", "Peers", *SIZES, "Errors (ours / peer)")


def table(size):
    shape = (5000 * size, 12) if size else (20, 4)
    return pd.DataFrame(
        np.random.default_rng(size).normal(size=shape).round(6)
    ).add_prefix("c")


def row(name, make, build):
    return (
        (*cells[: len(COLUMNS) - 1], cells[-1])
        for cells in survey(name, make, build, ())
    )


def bench_reading():
    import h5py
    from scipy.io import loadmat, savemat

    def write_hdf5(frame, path):
        with h5py.File(path, "w") as file:
            file["x"] = frame.to_numpy()

    def read_hdf5(path):
        with h5py.File(path) as file:
            return file["x"][...]

    formats = {
        ".npy": (lambda frame, path: np.save(path, frame), "NumPy", np.load),
        ".mat": (
            lambda frame, path: savemat(path, {"x": frame.to_numpy()}),
            "SciPy",
            lambda path: loadmat(path)["x"],
        ),
        ".h5": (write_hdf5, "h5py", read_hdf5),
        ".csv": (
            partial(pd.DataFrame.to_csv, index=False),
            "pandas",
            partial(pd.read_csv, engine="pyarrow"),
        ),
        ".parquet": (pd.DataFrame.to_parquet, "pandas", pd.read_parquet),
        ".xlsx": (
            partial(pd.DataFrame.to_excel, index=False),
            "pandas",
            partial(pd.read_excel, engine="calamine"),
        ),
    }
    with tempfile.TemporaryDirectory() as folder:

        def build(read, ending, frame):
            (write, name, peer), path = formats[ending], Path(folder, f"table{ending}")
            write(frame, path)
            peers = {name: partial(peer, path)}
            return Sides(
                partial(read, path),
                peers,
                lambda found: abs(np.asarray(found) - frame.to_numpy()).max(),
            )

        for ending in formats:
            yield from row(f"`read`, {ending}", table, partial(build, cs.read, ending))
        yield from row(
            "`read_table`, .csv", table, partial(build, cs.read_table, ".csv")
        )


def bench_model_files():
    import joblib

    def model(size):
        return cs.PCA().fit(
            np.random.default_rng(0).normal(size=(150, 9000 * size) if size else (9, 4))
        )

    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "model.npz"), Path(folder, "model.joblib")

        def save(fitted):
            return Sides(
                partial(cs.save, fitted, ours),
                {"joblib": partial(joblib.dump, fitted, theirs)},
                False,
            )

        def load(fitted):
            cs.save(fitted, ours)
            joblib.dump(fitted, theirs)
            return Sides(
                partial(cs.load, ours), {"joblib": partial(joblib.load, theirs)}, False
            )

        yield from row("`save`, 11 MB", model, save)
        yield from row("`load`, 11 MB", model, load)
