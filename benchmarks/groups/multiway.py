"""Arrays of any order: `tucker`, `parafac`, `complete` and `denoise`."""

import warnings
from itertools import permutations

import numpy as np

import commonsvd as cs
from benchmarks.harness import Row, best_time, compare, data_folder, duration


def indian_pines():
    from tensorly.datasets import load_indian_pines

    return np.ascontiguousarray(load_indian_pines().tensor, float)


def kinetic():
    """With NaN in its own gaps."""
    from tensorly.datasets import load_kinetic

    data = load_kinetic()
    return np.where(data.missing_values_position, np.nan, data.tensor)


def relative_error(found, X):
    return float(np.linalg.norm(found - X) / np.linalg.norm(X))


def with_errors(row, ours, peer):
    """These comparisons turn on more digits than the harness prints."""
    row.errors = f"{ours:.6f} / {peer:.6f}"
    return row


def congruence(found, true):
    """The least, over the true columns, of the cosine with the nearest one found."""
    cosines = np.abs(found.T @ true) / np.linalg.norm(true, axis=0)
    return float(cosines.max(axis=0).min())


def against_line_search(name, rank):
    import tensorly
    from tensorly.decomposition import parafac

    X = np.load(data_folder() / "fluorescence" / f"{name}.npy")

    def peer():
        return parafac(X, rank, linesearch=True, random_state=0)

    case = "parafac of {}, {}×{}×{}, rank {}".format(name, *X.shape, rank)
    row = compare(case, lambda: cs.parafac(X, rank), {"tensorly": peer}, target=5)
    fit = cs.parafac(X, rank)
    errors = (fit.reconstruct(), tensorly.cp_to_tensor(peer()))
    return X, fit, with_errors(row, *(relative_error(found, X) for found in errors))


def bench_parafac():
    X, fit, row = against_line_search("amino", 3)
    # The first three samples are pure, so each has its substance's spectra.
    left, _, right = np.linalg.svd(X[:3], full_matrices=False)
    emission = congruence(fit.factors[1], left[:, :, 0].T)
    excitation = congruence(fit.factors[2], right[:, 0].T)
    row.add_note(f"congruence {emission:.4f} (emission), {excitation:.4f} (excitation)")
    yield row
    yield against_line_search("dorrit", 4)[2]


def bench_ranks():
    import tensorly
    from tensorly.decomposition import tucker

    X, ranks = indian_pines(), (60, 60, 10)
    row = compare(
        "tucker of Indian Pines at 60×60×10",
        lambda: cs.tucker(X, ranks),
        {"tensorly": lambda: tucker(X, ranks)},
        target=15,
    )
    models = (cs.tucker(X, ranks), tucker(X, ranks))
    found = (tensorly.tucker_to_tensor(tuple(model)) for model in models)
    yield with_errors(row, *(relative_error(values, X) for values in found))


def bench_error():
    import pyttb

    X, error = indian_pines(), 0.03
    tensor = pyttb.tensor(X)

    def peer(order):
        return pyttb.hosvd(tensor, error, verbosity=0, dimorder=list(order))

    timed = {
        order: best_time(lambda order=order: peer(order), 0)
        for order in permutations(range(X.ndim))
    }
    fastest = min(timed, key=lambda order: timed[order][0])
    row = compare(
        f"tucker of Indian Pines at error={error}",
        lambda: cs.tucker(X, error=error),
        {"pyttb's hosvd": lambda: peer(fastest)},
        target=4,
    )
    fit, model = cs.tucker(X, error=error), timed[fastest][1]
    smallest = min(found.core.data.size for _, found in timed.values())
    row.add_note(
        f"core of {fit.core.size:,} values; the peer's {model.core.data.size:,} in its "
        f"fastest order of axes, and {smallest:,} at least"
    )
    found = (fit.reconstruct(), model.full().data)
    yield with_errors(row, *(relative_error(values, X) for values in found))


def bench_gaps():
    import tensorly
    from tensorly.decomposition import tucker

    X = kinetic()
    hidden = (np.random.default_rng(0).random(X.shape) < 0.2) & ~np.isnan(X)
    gapped = np.where(hidden, np.nan, X)
    known = ~np.isnan(gapped)
    _, report = cs.complete(gapped, return_report=True)

    def peer():
        start = np.where(known, gapped, np.nanmean(gapped))
        with warnings.catch_warnings(action="ignore"):
            return tensorly.tucker_to_tensor(tucker(start, report.rank, mask=known))

    elsewhere = {"tensorly's masked Tucker": best_time(peer, 0)}
    peer_error = relative_error(peer()[hidden], X[hidden])
    for case, ours in {
        "tucker": lambda: cs.tucker(gapped, report.rank, missing="fit").reconstruct(),
        "complete, which also finds the ranks,": lambda: cs.complete(gapped),
    }.items():
        case = f"{case} of Kinetic with 20% hidden"
        row = compare(case, ours, {}, target=1, elsewhere=elsewhere)
        error = relative_error(ours()[hidden], X[hidden])
        row.target += "; error 0.023" + (", missed" if error > 0.023 else "")
        row.add_note(f"at ranks {report.rank}; errors are those of the hidden values")
        yield with_errors(row, error, peer_error)


def bench_denoise():
    X = indian_pines()
    level = 0.05 * np.sqrt(np.mean(X**2))
    noisy = X + np.random.default_rng(0).normal(0, level, X.shape)

    def by_cutoff():
        """PCA of the spectra, cut as Gavish and Donoho do for an unknown level."""
        rows = noisy.reshape(-1, X.shape[-1])
        energies, axes = np.linalg.eigh(rows.T @ rows)
        aspect = rows.shape[1] / rows.shape[0]
        factor = np.polyval([0.56, -0.95, 1.82, 1.43], aspect)
        axes = axes[:, energies > factor**2 * np.median(energies)]
        return (rows @ axes @ axes.T).reshape(X.shape)

    case = "denoise of Indian Pines plus noise of 5%"
    row = compare(case, lambda: cs.denoise(noisy), {"PCA with a cutoff": by_cutoff})
    clean, report = cs.denoise(noisy, return_report=True)
    error = relative_error(clean, X)
    row.target = "error 0.020" + (", missed" if error > 0.02 else "")
    row.add_note(f"the noise found is {report.noise / level:.3f} of that added")
    yield with_errors(row, error, relative_error(by_cutoff(), X))

    seconds, unchanged = best_time(lambda: cs.denoise(X))
    note = f"it changes by {relative_error(unchanged, X):.4f}"
    yield Row("denoise of Indian Pines as it is", duration(seconds), note=note)
