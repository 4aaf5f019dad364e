"""Each command as a whole process, at a usual size and ten times that, beside the
script a user would write.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.ndimage import gaussian_filter

from benchmarks.harness import Row, duration, times
from benchmarks.processes import PRELUDE, best

BASIS = (
    "from benchmarks.peers.common_basis import *; (_, U), (_, V) = eigenpairs({}); "
    "np.savez('{}.npz', U=U, V=V)"
)
ARROW = (
    "from pyarrow.csv import read_csv; X = "
    "np.column_stack(read_csv('{}.csv').columns); "
)
LOADTXT = "X = np.loadtxt('{}.csv', delimiter=',', skiprows=1); "
PCA = (
    "from benchmarks.peers.pca import *; np.save('p.npy', (X - X.mean(0)) @ "
    "by_small_gram(X, 5)[1].T)"
)
TABLE = "import pandas as pd; X = pd.read_csv('{}.csv', engine='pyarrow'); "
PICTURES = (
    "import glob; from PIL import Image; X = np.array([Image.open(f) for f in "
    "glob.glob('faces/*')], 'f4'); "
)
DECOMPOSITION = "from sklearn.decomposition import *; "
CONVERT = "from PIL import Image; Image.open('{}').save('{}')"
KEEP = "\nwith open('{}.pickle', 'wb') as file: pickle.dump(({}), file)"
KEPT = "{1} = pickle.load(open('{0}.pickle', 'rb'))\n"
KMEANS = (
    "from sklearn.cluster import KMeans; print(KMeans(8, n_init=10).fit_predict({}))"
)
RATED = "['user', 'item']"
TENSORLY = "from tensorly.decomposition import *; X = np.load('cube.npy'); "
HDF5 = "import h5py, hdf5plugin; file = h5py.File('p.h5', '{}'); "

# The command, what its input is at the usual size, and each peer's script.
CASES = [
    (
        "fit set.npy -o basis.npz",
        "20,000 of 12×10",
        {
            "one Gram matrix": BASIS.format(
                "by_gram(np.load('set.npy', mmap_mode='r'))", "p"
            )
        },
    ),
    (
        "fit set.npy --p 0.5 -o half.npz",
        "20,000 of 12×10",
        {
            "eigh on threads": BASIS.format(
                "by_eigh_on_threads(np.load('set.npy', mmap_mode='r'), 0.5)", "h"
            )
        },
    ),
    (
        "apply basis.npz set.npy -o C.npy",
        "20,000 of 12×10",
        {
            "NumPy": "B = np.load('p.npz'); np.save('p.npy', B['U'].T @ "
            "np.load('set.npy') @ B['V'])"
        },
    ),
    (
        "fit set.npy --refine energy --rank 4 -o refined.npz",
        "20,000 of 12×10",
        {
            "tensorly": "from tensorly.decomposition import partial_tucker as f; "
            "f(np.load('set.npy'), [4, 4], [1, 2])"
        },
    ),
    ("info basis.npz", "", {"NumPy": "print(dict(np.load('p.npz')))"}),
    (
        "svd matrix.npy -k 20 -o usv.npz",
        "3,000×700",
        {
            solver.upper(): "from scipy.sparse.linalg import svds; "
            "np.savez('s.npz', *svds(np.load('matrix.npy'), 20, tol=1e-4, "
            f"solver='{solver}'))"
            for solver in ("arpack", "propack")
        },
    ),
    (
        "pca table.csv -k 5 -o scores.npy",
        "20,000×24",
        {
            "NumPy": LOADTXT.format("table") + PCA,
            "Arrow + NumPy": ARROW.format("table") + PCA,
        },
    ),
    (
        "kpca points.csv -k 5 -o scores.npy",
        "1,500×6",
        {
            "float32 kernel + block steps": LOADTXT.format("points")
            + "from benchmarks.peers.kernel_pca import *; np.save('p.npy', "
            "BlockKernelPCA(5).fit_transform(X))"
        },
    ),
    (
        "lstsq table.csv --target c0 -o x.npy",
        "20,000×24",
        {
            "pandas": TABLE.format("table")
            + "np.save('p.npy', np.linalg.lstsq(X.iloc[:, 1:], X['c0'])[0])",
            "NumPy": LOADTXT.format("table")
            + "np.save('p.npy', np.linalg.lstsq(X[:, 1:], X[:, 0])[0])",
        },
    ),
    (
        "complete gaps.csv -o filled.csv",
        "2,000×24",
        {
            "IterativeImputer": TABLE.format("gaps")
            + "import sklearn.experimental.enable_iterative_imputer\n"
            "from sklearn.impute import *; "
            "pd.DataFrame(IterativeImputer().fit_transform(X)).to_csv('p.csv')"
        },
    ),
    (
        "lags signal.npy",
        "100,000 samples",
        {
            "SciPy's envelope spectrum": "from scipy.signal import *; "
            "print(find_peaks(welch(abs(hilbert(np.load('signal.npy'))), "
            "nperseg=4096)[1]))"
        },
    ),
    (
        "text index texts.txt --lines -o text.npz",
        "3,000 documents",
        {
            "scikit-learn": "from sklearn.feature_extraction.text import *; "
            + DECOMPOSITION
            + "v, s = TfidfVectorizer(), "
            "TruncatedSVD(128); Z = s.fit_transform(v.fit_transform(open('texts.txt')))"
            + KEEP.format("text", "v, s, Z")
        },
    ),
    (
        "text search text.npz w17",
        "3,000 documents",
        {
            "scikit-learn": KEPT.format("text", "v, s, Z")
            + "np.argsort(Z @ s.transform(v.transform(['w17'])).T)"
        },
    ),
    (
        "text cluster text.npz -n 8",
        "3,000 documents",
        {
            "scikit-learn": KEPT.format("text", "v, s, Z")
            + KMEANS.format("Z / np.linalg.norm(Z, axis=1)[:, None]")
        },
    ),
    (
        "images index faces -o faces.npz",
        "300 of 72×60",
        {
            "Gram matrix + eigh": PICTURES + "from benchmarks.peers.pca import *; "
            "mean, axes, Z = eigenimages(X.reshape(len(X), -1), 100)"
            + KEEP.format("faces", "mean, axes, Z")
        },
    ),
    (
        "images search faces.npz faces/0.png",
        "300 of 72×60",
        {
            "NumPy": KEPT.format("faces", "mean, axes, Z")
            + "from PIL import Image; print(np.argsort(Z @ (axes @ "
            "(np.ravel(Image.open('faces/0.png')) - mean))))"
        },
    ),
    (
        "images cluster faces.npz -n 8",
        "300 of 72×60",
        {"scikit-learn": KEPT.format("faces", "mean, axes, Z") + KMEANS.format("Z")},
    ),
    (
        "ratings fit ratings.csv -o ratings.npz",
        "100,000 ratings",
        {
            "myFM": TABLE.format("ratings")
            + "import myfm, sklearn.preprocessing as p; e = p.OneHotEncoder()\n"
            f"m = myfm.MyFMRegressor(15).fit(e.fit_transform(X[{RATED}]), "
            "X.rating.values + 0, n_iter=100)" + KEEP.format("ratings", "e, m")
        },
    ),
    (
        "ratings predict ratings.npz ratings.csv -o predicted.csv",
        "100,000 ratings",
        {
            "myFM": KEPT.format("ratings", "e, m")
            + TABLE.format("ratings")
            + f"X.assign(rating=m.predict(e.transform(X[{RATED}]), "
            "n_workers=2)).to_csv('p.csv')"
        },
    ),
    (
        "ratings recommend ratings.npz 1",
        "100,000 ratings",
        {
            "myFM": KEPT.format("ratings", "e, m")
            + "print(np.argsort(m.predict(e.transform([(1, k) for k in range(2000)]))))"
        },
    ),
    (
        "separate mix.npy -o sources.npy",
        "100,000×8",
        {
            "FastICA": DECOMPOSITION
            + "np.save('p.npy', FastICA().fit_transform(np.load('mix.npy')))"
        },
    ),
    (
        "tucker cube.npy --rank 8 -o tucker.npz",
        "120×100×80",
        {"tensorly": TENSORLY + "np.savez('t.npz', *tucker(X, [8] * 3)[1])"},
    ),
    (
        "parafac cube.npy --rank 4 -o parafac.npz",
        "120×100×80",
        {
            "tensorly": TENSORLY
            + "np.savez('t.npz', *parafac(X, 4, linesearch=True)[1])"
        },
    ),
    ("denoise cube.npy -o clean.npy", "120×100×80", {}),
    (
        "compress cube.npy -o cube.csz --max-error 0.1",
        "120×100×80",
        {
            "SPERR": HDF5.format("w") + "X = np.load('cube.npy'); "
            "file.create_dataset('x', data=X, chunks=X.shape, "
            "**hdf5plugin.Sperr(absolute=0.1, swap=True)); file.close()"
        },
    ),
    (
        "decompress cube.csz -o restored.npy",
        "120×100×80",
        {"SPERR": HDF5.format("r") + "np.save('p.npy', file['x'][...])"},
    ),
    ("codec train picture.png -o codec.npz", "0.5 megapixels", {}),
    (
        "codec encode codec.npz picture.png -o c.bcc",
        "0.5 megapixels",
        {"AVIF": CONVERT.format("picture.png", "p.avif")},
    ),
    (
        "codec decode codec.npz c.bcc -o out.png",
        "0.5 megapixels",
        {"AVIF": CONVERT.format("p.avif", "p.png")},
    ),
    ("codec compare other.png --model codec.npz", "0.1 megapixels", {}),
    ("demo", "", {}),
    ("paper", "", {}),
]


def low_rank(rng, rows, columns):
    rank = min(columns, 60)
    signal = (
        rng.normal(size=(rows, rank))
        * 0.8 ** np.arange(rank)
        @ rng.normal(size=(rank, columns))
    )
    return signal + 0.05 * rng.normal(size=signal.shape)


def picture(rng, height, width):
    smooth = (
        gaussian_filter(rng.normal(size=(height, width)), 3) * 450
        + rng.normal(size=(height, width)) * 3
    )
    return Image.fromarray((smooth + 128).clip(0, 255).astype(np.uint8))


def write_inputs(folder, scale):
    rng = np.random.default_rng(scale)
    np.save(
        folder / "set.npy",
        rng.normal(size=(20_000 * scale, 12, 10))
        * np.outer(range(1, 13), range(1, 11)),
    )
    np.save(folder / "matrix.npy", low_rank(rng, 3000 * scale, 700))
    np.save(
        folder / "signal.npy",
        rng.normal(size=100_000 * scale) * (2 + np.sin(np.arange(100_000 * scale) / 9)),
    )
    gaps = np.where(
        rng.random((2000 * scale, 24)) < 0.15, np.nan, low_rank(rng, 2000 * scale, 24)
    )
    tables = {
        "table": low_rank(rng, 20_000 * scale, 24),
        "points": rng.normal(size=(1500 * scale, 6)),
        "gaps": gaps,
    }
    for name, values in tables.items():
        pd.DataFrame(values.round(5)).add_prefix("c").to_csv(
            folder / f"{name}.csv", index=False
        )
    words = (
        rng.zipf(1.3, size=(3000 * scale, 120)) % 20_000
        + rng.integers(40, size=(3000 * scale, 1)) * 300
    )
    (folder / "texts.txt").write_text(
        "\n".join(" ".join(f"w{word}" for word in row) for row in words.tolist())
    )
    users, items = np.divmod(
        rng.choice(2_000_000 * scale, 100_000 * scale, replace=False), 2000
    )
    stars = (
        (3 + np.sin(users) * np.cos(items) + rng.normal(size=len(users)) / 2)
        .round()
        .clip(1, 5)
    )
    pd.DataFrame({"user": users, "item": items, "rating": stars}).to_csv(
        folder / "ratings.csv", index=False
    )
    (folder / "faces").mkdir()
    for index in range(300 * scale):
        picture(rng, 72, 60).save(folder / "faces" / f"{index}.png")
    picture(rng, 500 * scale, 1000).save(folder / "picture.png")
    picture(rng, 250 * scale, 400).save(folder / "other.png")
    sources = rng.laplace(size=(100_000 * scale, 8))
    np.save(folder / "mix.npy", sources @ rng.normal(size=(8, 8)))
    factors = [rng.normal(size=(side, 4)) for side in (120 * scale, 100, 80)]
    cube = np.einsum("ir,jr,kr->ijk", *factors)
    np.save(folder / "cube.npy", cube + rng.normal(0, 0.1, cube.shape))


def bench_commands():
    wanted = os.environ.get("COMMONSVD_COMMANDS", "").split(",")
    with tempfile.TemporaryDirectory() as usual, tempfile.TemporaryDirectory() as large:
        write_inputs(Path(usual), 1)
        write_inputs(Path(large), 10)
        for line, size, peers in CASES:
            if not line.startswith(tuple(wanted)):
                continue
            for folder, label in ((usual, size), (large, "ten times that"))[
                : 2 if size else 1
            ]:
                seconds, peak = best(["-m", "commonsvd", *line.split()], folder)
                row = Row(
                    f"`{line}`" + f", {label}" * bool(label),
                    f"{duration(seconds)}, {peak:,.0f} MB",
                )
                runs = [
                    (*best(["-c", PRELUDE + peers[name]], folder), name)
                    for name in peers
                ]
                for theirs, their_peak, name in sorted(runs)[:1]:
                    row.peer, row.ratio = (
                        f"{name}: {duration(theirs)}, {their_peak:,.0f} MB",
                        times(theirs / seconds),
                    )
                yield row
