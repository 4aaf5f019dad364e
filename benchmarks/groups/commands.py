"""Each command as a whole process, at a usual size and ten times that, beside the script a user would write."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.ndimage import gaussian_filter

from benchmarks.harness import Row, duration

BASIS = "U, V = (np.linalg.eigh(np.tensordot(A, A, ([0, k], [0, k])))[1] for k in (2, 1)); np.savez('p.npz', U=U, V=V)"
TABLE = "import pandas as pd; X = pd.read_csv('{}.csv'); "
PICTURES = "import glob; from PIL import Image; X = np.array([Image.open(f) for f in glob.glob('faces/*')], float); "
DECOMPOSITION = "from sklearn.decomposition import *; "
CONVERT = "from PIL import Image; Image.open('{}').save('{}')"

# The command, what its input is at the usual size, and the peer's name and script.
CASES = [
    ("fit set.npy -o basis.npz", "20,000 of 12×10", "NumPy", f"A = np.load('set.npy'); {BASIS}"),
    (
        "fit set.npy --p 0.5 -o half.npz", "20,000 of 12×10", "NumPy",
        "P, S, Q = np.linalg.svd(np.load('set.npy'), full_matrices=False)\n"
        "np.savez('h.npz', *(np.linalg.eigh(np.tensordot(X * S[..., None], X, ([0, 1],) * 2))[1] for X in (P.mT, Q)))",
    ),
    (
        "apply basis.npz set.npy -o C.npy", "20,000 of 12×10", "NumPy",
        "B = np.load('p.npz'); np.save('p.npy', B['U'].T @ np.load('set.npy') @ B['V'])",
    ),
    ("fit set.npy --refine energy --rank 4 -o refined.npz", "20,000 of 12×10", "tensorly",
     "from tensorly.decomposition import partial_tucker as f; f(np.load('set.npy'), [4, 4], [1, 2])"),
    ("info basis.npz", "", "", ""),
    (
        "svd matrix.npy -k 20 -o usv.npz", "3,000×700", "SciPy",
        "from scipy.sparse.linalg import svds; np.savez('s.npz', *svds(np.load('matrix.npy'), 20, tol=1e-6))",
    ),
    (
        "pca table.csv -k 5 -o scores.npy", "20,000×24", "scikit-learn",
        TABLE.format("table") + DECOMPOSITION + "np.save('p.npy', PCA(5).fit_transform(X))",
    ),
    (
        "kpca points.csv -k 5 -o scores.npy", "1,500×6", "scikit-learn",
        TABLE.format("points") + DECOMPOSITION
        + "np.save('p.npy', KernelPCA(5, kernel='rbf', eigen_solver='arpack').fit_transform(X))",
    ),
    (
        "lstsq table.csv --target c0 -o x.npy", "20,000×24", "NumPy",
        TABLE.format("table") + "np.save('p.npy', np.linalg.lstsq(X.iloc[:, 1:], X['c0'])[0])",
    ),
    (
        "complete gaps.csv -o filled.csv", "2,000×24", "IterativeImputer",
        TABLE.format("gaps") + "import sklearn.experimental.enable_iterative_imputer; from sklearn.impute import *\n"
        "pd.DataFrame(IterativeImputer().fit_transform(X)).to_csv('p.csv')",
    ),
    ("lags signal.npy", "100,000 samples", "", ""),
    (
        "text index texts.txt --lines -o text.npz", "3,000 documents", "scikit-learn",
        "import pickle; from sklearn.feature_extraction.text import *; " + DECOMPOSITION + "v, s = TfidfVectorizer(), "
        "TruncatedSVD(128); Z = s.fit_transform(v.fit_transform(open('texts.txt')))\n"
        "with open('p.pickle', 'wb') as file: pickle.dump((v, s, Z), file)",
    ),
    (
        "text search text.npz w17", "3,000 documents", "scikit-learn",
        "import pickle; v, s, Z = pickle.load(open('p.pickle', 'rb'))\n"
        "np.argsort(Z @ s.transform(v.transform(['w17'])).T)",
    ),
    ("text cluster text.npz -n 8", "3,000 documents", "", ""),
    (
        "images index faces -o faces.npz", "300 of 72×60", "scikit-learn",
        PICTURES + DECOMPOSITION + "np.save('p.npy', PCA(100).fit_transform(X.reshape(len(X), -1)))",
    ),
    ("images search faces.npz faces/0.png", "300 of 72×60", "", ""),
    ("images cluster faces.npz -n 8", "300 of 72×60", "", ""),
    ("ratings fit ratings.csv -o ratings.npz", "100,000 ratings", "", ""),
    ("ratings predict ratings.npz ratings.csv -o predicted.csv", "100,000 ratings", "", ""),
    ("ratings recommend ratings.npz 1", "100,000 ratings", "", ""),
    ("codec train picture.png -o codec.npz", "0.5 megapixels", "", ""),
    ("codec encode codec.npz picture.png -o c.bcc", "0.5 megapixels", "AVIF", CONVERT.format("picture.png", "p.avif")),
    ("codec decode codec.npz c.bcc -o out.png", "0.5 megapixels", "AVIF", CONVERT.format("p.avif", "p.png")),
]  # fmt: skip


def low_rank(rng, rows, columns):
    rank = min(columns, 60)
    signal = rng.normal(size=(rows, rank)) * 0.8 ** np.arange(rank) @ rng.normal(size=(rank, columns))
    return signal + 0.05 * rng.normal(size=signal.shape)


def picture(rng, height, width):
    smooth = gaussian_filter(rng.normal(size=(height, width)), 3) * 450 + rng.normal(size=(height, width)) * 3
    return Image.fromarray((smooth + 128).clip(0, 255).astype(np.uint8))


def write_inputs(folder, times):
    rng = np.random.default_rng(times)
    np.save(folder / "set.npy", rng.normal(size=(20_000 * times, 12, 10)) * np.outer(range(1, 13), range(1, 11)))
    np.save(folder / "matrix.npy", low_rank(rng, 3000 * times, 700))
    np.save(folder / "signal.npy", rng.normal(size=100_000 * times) * (2 + np.sin(np.arange(100_000 * times) / 9)))
    gaps = np.where(rng.random((2000 * times, 24)) < 0.15, np.nan, low_rank(rng, 2000 * times, 24))
    tables = {"table": low_rank(rng, 20_000 * times, 24), "points": rng.normal(size=(1500 * times, 6)), "gaps": gaps}
    for name, values in tables.items():
        pd.DataFrame(values.round(5)).add_prefix("c").to_csv(folder / f"{name}.csv", index=False)
    words = rng.zipf(1.3, size=(3000 * times, 120)) % 20_000 + rng.integers(40, size=(3000 * times, 1)) * 300
    (folder / "texts.txt").write_text("\n".join(" ".join(f"w{word}" for word in row) for row in words.tolist()))
    users, items = np.divmod(rng.choice(2_000_000 * times, 100_000 * times, replace=False), 2000)
    stars = (3 + np.sin(users) * np.cos(items) + rng.normal(size=len(users)) / 2).round().clip(1, 5)
    pd.DataFrame({"user": users, "item": items, "rating": stars}).to_csv(folder / "ratings.csv", index=False)
    (folder / "faces").mkdir()
    for index in range(300 * times):
        picture(rng, 72, 60).save(folder / "faces" / f"{index}.png")
    picture(rng, 500 * times, 1000).save(folder / "picture.png")


def process(arguments, folder):
    """Seconds and peak megabytes. A small parent starts it, because a child inherits its parent's peak."""
    launcher = (
        "import resource as r, subprocess as s, sys, time; start = time.perf_counter(); "
        "s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); "
        "print(time.perf_counter() - start, r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", launcher, sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, peak = map(float, done.stdout.split())
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)


def best(arguments, folder):
    first = process(arguments, folder)
    return min(first, process(arguments, folder))  # the first may compile


def bench_commands():
    wanted = os.environ.get("COMMONSVD_COMMANDS", "").split(",")
    with tempfile.TemporaryDirectory() as usual, tempfile.TemporaryDirectory() as large:
        write_inputs(Path(usual), 1)
        write_inputs(Path(large), 10)
        for line, size, peer, script in CASES:
            if not line.startswith(tuple(wanted)):
                continue
            for folder, label in ((usual, size), (large, "ten times that"))[: 2 if size else 1]:
                measure = best if folder == usual else process
                seconds, peak = measure(["-m", "commonsvd", *line.split()], folder)
                row = Row(f"`{line}`" + f", {label}" * bool(label), f"{duration(seconds)}, {peak:,.0f} MB")
                if script:
                    theirs, their_peak = measure(["-c", f"import numpy as np; {script}"], folder)
                    row.peer, row.ratio = (
                        f"{peer}: {duration(theirs)}, {their_peak:,.0f} MB",
                        f"{theirs / seconds:.1f}×",
                    )
                yield row
