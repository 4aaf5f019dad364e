"""Lists for all users of ml-latest-small, against EASE."""

import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row, data_folder, duration, times
from benchmarks.peers import ease

LENGTH = 10
TARGET = 0.23
PENALTIES = {False: 100, True: 200}  # EASE's best, for ratings and for events


class Split:
    """A fifth of the ratings is hidden, and those of 4 or more are to be found."""

    def __init__(self, seed: int) -> None:
        path = data_folder() / "ml-latest-small" / "ratings.csv"
        *ids, ratings = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(3)).T
        pairs = np.column_stack([np.unique(i, return_inverse=True)[1] for i in ids])
        hidden = np.random.default_rng(seed).random(len(ratings)) < 0.2
        self.shape = tuple(pairs.max(axis=0) + 1)
        self.pairs = pairs[~hidden]
        self.ratings = ratings[~hidden]
        self.liked = pairs[hidden & (ratings >= 4)]

    def lists(self, side: str, events: bool) -> np.ndarray:
        if side == "ours":
            import commonsvd as cs

            model = cs.MatrixCompletion().fit(
                self.pairs, None if events else self.ratings
            )
            return np.array(model.recommend(range(self.shape[0]), LENGTH))
        X = np.zeros(self.shape, np.float32)
        X[tuple(self.pairs.T)] = 1 if events else self.ratings / 5
        scores = getattr(ease, side)(X, PENALTIES[events])
        return np.argpartition(np.where(X > 0, np.inf, -scores), LENGTH)[:, :LENGTH]

    def recall(self, lists: np.ndarray) -> float:
        users, items = self.liked.T
        found = np.bincount(users, (lists[users] == items[:, None]).any(axis=1))
        wanted = np.bincount(users)
        return float(np.mean(found[wanted > 0] / wanted[wanted > 0]))


def _cold(side: str, events: bool) -> float:
    """The seconds of a new process that reads the file and makes every list."""
    code = f"from {__name__} import Split; Split(0).lists({side!r}, {events})"
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True)
    return time.perf_counter() - start


def bench_recall() -> Iterator[Row]:
    splits = [Split(seed) for seed in range(5)]
    for events, data in [(False, "ratings"), (True, "the same pairs as events")]:
        ours, theirs = (
            [split.recall(split.lists(side, events)) for split in splits]
            for side in ("ours", "by_users")
        )
        verdict = f"{TARGET}" + ", missed" * (ours[0] < TARGET)
        yield Row(
            f"Recall@10 from {data}",
            f"{ours[0]:.3f}",
            f"EASE: {theirs[0]:.3f}",
            target="" if events else verdict,
            note=f"mean of five splits: {np.mean(ours):.3f} / {np.mean(theirs):.3f}",
        )


def bench_cold_start() -> Iterator[Row]:
    published = _cold("by_items", False)  # its time does not depend on the values
    by_users = min(_cold("by_users", False) for _ in range(2))
    for events, data in [(False, "ratings"), (True, "events")]:
        ours = min(_cold("ours", events) for _ in range(2))
        yield Row(
            f"A new process fits {data}, and makes all 610 lists",
            duration(ours),
            f"EASE: {duration(published)}",
            times(published / ours),
            "1×" + ", missed" * (ours > published),
            note=f"{times(by_users / ours)} EASE solved on the users' side",
        )
