"""Pham's loss, with filters that need not be orthogonal.

Errors are the loss above the lowest seen. Peers are stopped once they reach ours.
"""

import time
import warnings

import numpy as np

import commonsvd as cs
from benchmarks.harness import best_time, compare, data_folder, times

_WITHIN = 1e-6  # of our loss
_PHAM_SECONDS = 7  # after which pyRiemann is stopped, and the ratio is a lower bound


def pham_loss(C, filters):
    D = filters @ C @ filters.conj().T
    logs = np.log(np.linalg.diagonal(D).real).sum(axis=1)
    return float(np.mean(logs - np.linalg.slogdet(D).logabsdet) / 2)


def eeg_trials():
    """The covariances, their classes, and the positions for training and testing."""
    from scipy.io import loadmat

    eeg = loadmat(data_folder() / "eeg" / "MotorImagery.mat", simplify_cells=True)
    eeg = eeg["data"]
    C = np.ascontiguousarray(np.moveaxis(eeg["data"], -1, 0))
    train, test = (eeg[key].astype(int) - 1 for key in ("idxTraining", "idxTest"))
    return C, eeg["labels"], train, test


def eeg_blocks(length=256):
    X = np.load(data_folder() / "eeg_raw" / "eeglab.npy").astype(float)
    blocks = X[: len(X) // length * length].reshape(-1, length, X.shape[1])
    blocks -= blocks.mean(axis=1, keepdims=True)
    return blocks.mT @ blocks / length


def planted(count, side, dtype=float):
    """Sample covariances of mixed sources, each with a loudness in each block."""
    rng = np.random.default_rng(0)

    def normal(*shape):
        values = rng.normal(size=shape)
        return values + 1j * rng.normal(size=shape) if dtype is complex else values

    samples = 8 * side
    sources = normal(count, side, samples) * rng.uniform(0.2, 2, (count, side, 1))
    mixed = normal(side, side) @ sources
    return mixed @ mixed.conj().mT / samples


def sweeps_to(goal, C):
    """The time that `ajd_pham` takes to reach the loss, and its filters."""
    from pyriemann.geometry.ajd import ajd_pham

    filters = np.eye(C.shape[1], dtype=C.dtype)
    seconds = 0.0
    while seconds < _PHAM_SECONDS and pham_loss(C, filters) > goal:
        turned = filters @ C @ filters.conj().T
        began = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            turn, _ = ajd_pham(turned, n_iter_max=1)
        seconds += time.perf_counter() - began
        filters = turn @ filters
    return seconds, filters


def against_peers(case, C):
    from qndiag import qndiag

    def ours():
        return cs.joint_diagonalize(C, orthogonal=False).filters

    our_loss = pham_loss(C, ours())
    goal = our_loss * (1 + _WITHIN)
    swept = sweeps_to(goal, C)
    lowest = min(our_loss, pham_loss(C, swept[1]))
    peers = {}
    if C.dtype.kind != "c":
        last, course = qndiag(C, return_B_list=True)
        # Its own losses lack a constant.
        losses = np.array(course["loss_list"])
        losses += pham_loss(C, last) - losses[-1]
        steps = min(1 + np.count_nonzero(losses > goal), len(losses))
        peers["qndiag"] = lambda: qndiag(C, max_iter=steps)[0]
        lowest = min(lowest, losses[-1])

    def excess(filters):
        return max(0, pham_loss(C, filters) - lowest)

    case = "Pham's loss, {}, {} of {}×{}".format(case, *C.shape)
    if peers:
        yield compare(case, ours, peers, excess, 5)
    row = compare(case, ours, {}, excess, 100, elsewhere={"ajd_pham": swept})
    if pham_loss(C, swept[1]) > goal:
        row.ratio = f"over {times(swept[0] / best_time(ours)[0])}"
        row.target = "100×"
        row.add_note("the peer was stopped before it reached our loss")
    yield row


def bench_eeg():
    yield from against_peers("EEG trials", eeg_trials()[0])
    yield from against_peers("blocks of raw EEG", eeg_blocks())


def bench_planted():
    for count, side in ((100, 8), (1000, 8), (100, 32), (100, 128)):
        yield from against_peers("planted", planted(count, side))


def bench_complex():
    for side in (8, 32):
        yield from against_peers("complex", planted(100, side, complex))
