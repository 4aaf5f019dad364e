"""`partial_fit` goes on only with a function that computes what the earlier one did."""

import threading
from functools import partial
from types import ModuleType

import numpy as np
import pandas as pd
import pytest

import commonsvd as cs

A = np.random.default_rng(0).normal(size=(4, 3, 3))
GAINS = np.ones(5000)


def scale(matrix, gains):
    return matrix * gains[2500]


class Scaler:
    def __init__(self, gains):
        self.gains = gains

    def __call__(self, matrix):
        return scale(matrix, self.gains)


def with_global(gains):
    return eval("lambda matrix: (lambda: matrix * gains[2500])()", {"gains": gains})


def with_module(gains):
    module = ModuleType("config")
    module.gains = gains
    return lambda matrix: matrix * module.gains[2500]


def closure(held):
    return lambda matrix: matrix * float(held[2500])


MAKERS = {
    "closure": closure,
    "series": lambda gains: closure(pd.Series(gains)),
    "dict": lambda gains: closure(dict(enumerate(gains))),
    "default": lambda gains: lambda matrix, gains=gains: scale(matrix, gains),
    "keyword": lambda gains: lambda matrix, *, gains=gains: scale(matrix, gains),
    "partial": lambda gains: partial(scale, gains=gains),
    "object": Scaler,
    "method": lambda gains: Scaler(gains).__call__,
    "class": lambda gains: type(
        "Fixed", (Scaler,), {"gains": gains, "__init__": lambda self: None}
    )(),
    "global": with_global,
    "module": with_module,
}


def other_gains():
    """Differs from `GAINS` only where its printed form is cut."""
    gains = GAINS.copy()
    gains[2500] = 2
    return gains


@pytest.mark.parametrize("option", ["p", "normalize"])
@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_functions_are_compared_by_all_that_they_hold(make, option):
    model = cs.CommonSVD(**{option: make(GAINS)}).partial_fit(A)
    model.set_params(**{option: make(GAINS.copy())}).partial_fit(A)
    with pytest.raises(cs.InputError, match=f"{option} has changed"):
        model.set_params(**{option: make(other_gains())}).partial_fit(A)
    assert model.n_samples_seen_ == 8


@pytest.mark.parametrize("make", [closure, Scaler, with_global])
def test_an_array_that_was_changed_in_place(make):
    gains = GAINS.copy()
    model = cs.CommonSVD(normalize=make(gains)).fit(A)
    gains[2500] = 2
    with pytest.raises(cs.InputError, match="normalize has changed"):
        model.partial_fit(A)


def test_tensors_in_a_closure(torch):
    model = cs.CommonSVD(normalize=closure(torch.tensor(GAINS))).partial_fit(A)
    model.set_params(normalize=closure(torch.tensor(GAINS))).partial_fit(A)
    with pytest.raises(cs.InputError, match="normalize has changed"):
        model.set_params(normalize=closure(torch.tensor(other_gains()))).partial_fit(A)


def test_a_saved_model_remembers_its_function(tmp_path):
    cs.save(
        cs.CommonSVD(normalize=closure(GAINS)).partial_fit(A), tmp_path / "model.npz"
    )
    model = cs.load(tmp_path / "model.npz")
    with pytest.raises(cs.InputError, match="normalize has changed"):
        model.set_params(normalize=closure(other_gains())).partial_fit(A)
    assert (
        model.set_params(normalize=closure(GAINS)).partial_fit(A).n_samples_seen_ == 8
    )


def test_a_function_may_keep_its_own_records():
    lock, calls = threading.Lock(), []

    def counted(matrix):
        with lock:
            calls.append(counted)
        return matrix

    assert (
        cs.CommonSVD(normalize=counted).partial_fit(A).partial_fit(A).n_samples_seen_
        == 8
    )
