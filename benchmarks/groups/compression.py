"""The sizes of compressed arrays. Errors are in shares of the standard deviation."""

import warnings
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean

import numpy as np

import commonsvd as cs
from benchmarks.harness import Row, data_folder
from benchmarks.peers.compressors import errors_of, near_rms, sperr, sz3

SHARES = (0.005, 0.02, 0.05)
BY_PLANES = partial(sperr, planes=True)


def stacks():
    """The name and the values of each, in float32, with the peers that suit it."""
    import xarray
    from tensorly.datasets import load_indian_pines, load_kinetic

    found = {
        "Indian Pines": load_indian_pines().tensor,
        "Kinetic": load_kinetic().tensor,
    }
    with warnings.catch_warnings(action="ignore"):  # about its fill value
        era = xarray.load_dataset(data_folder() / "era" / "eraint_uvz.nc")
    found |= {f"ERA {name}": field for name, field in era.items()}
    found["faces"] = cs.open_set(sorted((data_folder() / "orl_faces").glob("*/*.pgm")))
    for name, values in found.items():
        peers = {"SPERR": sperr, "SZ3": sz3}
        if name.startswith(("ERA", "faces")):
            peers["SPERR by planes"] = BY_PLANES
        if values.ndim == 4:
            peers["SZ3 on four axes"] = partial(sz3, merged=False)
        yield name, np.ascontiguousarray(values, np.float32), peers


def _row(case, X, results, which) -> Row:
    """`results` has each peer's trial and our file. `which` is 0 for the RMS error."""
    ratios = {name: trial.size / len(data) for name, (trial, data) in results.items()}
    name, *others = sorted(ratios, key=ratios.get)
    trial, data = results[name]
    errors = np.array([errors_of(X, cs.decompress(data)), (trial.rms, trial.largest)])
    return Row(
        case,
        f"{len(data):,} B",
        f"{name}: {trial.size:,} B",
        f"{ratios[name]:.2f}×",
        "1×" + (", missed" if ratios[name] < 1 else ""),
        "{:.3%} / {:.3%}".format(*errors[:, which] / X.std()),
        "; ".join(f"{ratios[other]:.2f}× {other}" for other in others),
    )


def bench_rms() -> Iterator[Row]:
    """Our bound is the error that each peer reached."""
    gains = []
    for name, X, peers in stacks():
        for share in SHARES:
            results = {}
            for title, peer in peers.items():
                trial = near_rms(peer, X, share * float(X.std()))
                results[title] = trial, cs.compress(X, rms_error=trial.rms)
            yield _row(f"{name}, RMS error of {share:.1%}", X, results, 0)
            ours = [each for title, each in results.items() if "SPERR" in title]
            gains.append(min(trial.size / len(data) for trial, data in ours))
    mean = geometric_mean(gains)
    yield Row(
        "Geometric mean at equal RMS error",
        "",
        "SPERR, in its better layout",
        f"{mean:.2f}×",
        "1.7×" + (", missed" if mean < 1.7 else ""),
    )


def bench_largest() -> Iterator[Row]:
    for name, X, peers in stacks():
        for share in SHARES:
            bound = share * float(X.std())
            data = cs.compress(X, max_error=bound)
            results = {}
            for title, peer in peers.items():
                trial = peer(X, largest=bound)
                results[title] = trial, data
                if trial.largest < 0.99 * bound:
                    results[title] = trial, cs.compress(X, max_error=trial.largest)
            yield _row(f"{name}, largest error of {share:.1%}", X, results, 1)
