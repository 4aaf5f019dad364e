"""Sources from a signal, and common spatial patterns.

Decibels are a source's power over the other sources' in its output, averaged.
"""

import warnings

import numpy as np

import commonsvd as cs
from benchmarks.groups.unmixing import eeg_trials
from benchmarks.harness import Row, best_time, compare, data_folder, duration, times

_DRAWS = 5


def decibels(filters, mixing):
    powers = (filters @ mixing) ** 2
    own = powers.max(axis=1)
    return float(np.mean(10 * np.log10(own / (powers.sum(axis=1) - own))))


def standardised(columns):
    sources = np.column_stack(columns)
    return (sources - sources.mean(axis=0)) / sources.std(axis=0)


def by_default(X, count):
    return cs.SourceSeparation(count).fit(X).filters_


def by_picard(X, count):
    from picard import picard

    whitening, turn, _ = picard(X.T, n_components=count, ortho=False, random_state=0)
    return turn @ whitening


def scored(separate, mixtures, count=None):
    """The time of the first mixture, and the mean decibels of all."""
    with warnings.catch_warnings(action="ignore"):
        seconds, _ = best_time(lambda: separate(mixtures[0][0], count), 0)
        levels = [decibels(separate(X, count), mixing) for X, mixing in mixtures]
    return seconds, float(np.mean(levels))


def quality_row(case, ours, name, peer, least):
    return Row(
        case,
        duration(ours[0]),
        f"{name}: {duration(peer[0])}",
        times(peer[0] / ours[0]),
        f"{least:.1f} dB" + (", missed" if ours[1] < least else ""),
        note=f"{ours[1]:.1f} dB; the peer's {peer[1]:.1f}",
    )


def bench_speech():
    import soundfile

    voices = [soundfile.read(path)[0] for path in data_folder().glob("speech/*.wav")]
    voices.sort(key=len)
    voices = [voice[: len(voices[0])] for voice in voices]
    rng = np.random.default_rng(0)
    for count, channels, noise in (
        (3, 3, 0),
        (6, 6, 0),
        (4, 8, 0),
        (3, 3, 0.03),
        (6, 6, 0.03),
        (4, 8, 0.03),
    ):
        mixtures = []
        for _ in range(_DRAWS):
            chosen = [voices[place] for place in rng.permutation(len(voices))[:count]]
            mixing = rng.normal(size=(channels, count))
            X = standardised(chosen) @ mixing.T
            mixtures.append((X + noise * X.std() * rng.normal(size=X.shape), mixing))
        # Noise fills the spare channels, so both sides are then told the count.
        ours = scored(by_default, mixtures, count if noise else None)
        peer = scored(by_picard, mixtures, count)
        case = f"{count} voices in {channels} channels, noise of {noise:.0%}"
        yield quality_row(case, ours, "Picard", peer, peer[1] if noise else 50)


def autoregressive(rng, length):
    from scipy.signal import lfilter

    poles = np.linspace(-0.8, 0.9, 6)
    return [lfilter([1], [1, -pole], rng.normal(size=length)) for pole in poles]


def not_gaussian(rng, length):
    kinds = (rng.uniform, rng.laplace, rng.exponential) * 2
    return [draw(size=length) for draw in kinds]


def bench_choice():
    rng = np.random.default_rng(0)
    for case, sources in (
        ("autoregressive", autoregressive),
        ("non-Gaussian", not_gaussian),
    ):
        mixings = rng.normal(size=(_DRAWS, 6, 6))
        mixtures = [(standardised(sources(rng, 20_000)) @ A.T, A) for A in mixings]
        singles = {
            method: scored(
                lambda X, _, method=method: (
                    cs.SourceSeparation(method=method).fit(X).filters_
                ),
                mixtures,
            )
            for method in ("loudness", "spectrum", "sobi", "jade")
        }
        best = max(singles, key=lambda method: singles[method][1])
        peer = singles[best]
        ours = scored(by_default, mixtures)
        name = f'our method="{best}"'
        yield quality_row(
            f"6 {case} sources, by default", ours, name, peer, peer[1] - 1
        )


def bench_jade():
    import mne
    from sklearn.decomposition import FastICA

    X = np.load(data_folder() / "eeg_raw" / "eeglab.npy")
    info = mne.create_info(X.shape[1], 128, "eeg")
    raw = mne.io.RawArray(X.T, info, verbose="error")

    def by_mne():
        ica = mne.preprocessing.ICA(X.shape[1], random_state=0)
        return ica.fit(raw, verbose="error").get_sources(raw).get_data().T

    def dependence(sources):
        """The mean squared correlation of two sources' squares."""
        squares = np.corrcoef(np.square(sources, dtype=float).T)
        return np.mean(squares[np.triu_indices(len(squares), 1)] ** 2)

    peers = {
        "FastICA": lambda: FastICA(random_state=0).fit_transform(X),
        "MNE's ICA": by_mne,
    }
    with warnings.catch_warnings(action="ignore"):
        row = compare(
            "JADE of raw EEG, 30,504×32",
            lambda: cs.SourceSeparation(method="jade").fit_transform(X),
            peers,
            dependence,
            10,
        )
    row.add_note("errors are the mean squared correlation of the sources' squares")
    yield row


def bench_csp():
    from pyriemann.spatialfilters import CSP
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    C, labels, train, test = eeg_trials()
    fitted, classes = C[train], labels[train]

    def accuracy(features):
        classifier = LinearDiscriminantAnalysis().fit(features[train], classes)
        return classifier.score(features[test], labels[test])

    def ours():
        return cs.CSP(8).fit(fitted, classes).transform(C)

    def peer():
        with warnings.catch_warnings(action="ignore"):
            return CSP(8).fit(fitted, classes).transform(C)

    case = "CSP of EEG trials, 4 classes, 8 filters"
    row = compare(case, ours, {"pyRiemann": peer}, target=10)
    row.add_note(f"{accuracy(ours()):.1%} right; the peer's {accuracy(peer()):.1%}")
    yield row
