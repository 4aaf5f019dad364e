"""A share of the energy is what the reconstruction keeps."""

from functools import partial

import numpy as np
import pytest
from hard_sets import FAMILIES, hard_set, kept_share, through
from reference import graded_set

import commonsvd as cs

OPTIONS = [
    {},
    {"p": 0.5},
    {"p": 2, "q": 2},
    {"normalize": "unit"},
    {"center": True, "q": 0.5},
    {"symmetric": True},
    {"p": np.log1p},
]


@pytest.mark.parametrize("options", [*OPTIONS, {"p": "auto"}, {"p": 3, "center": True}])
@pytest.mark.parametrize("share", [0.5, 0.9, 0.999])
def test_the_fewest_coefficients_that_keep_the_share(rng, options, share):
    A, w = graded_set(rng, 80, 7, 7) + 0.1, rng.random(80)
    basis = cs.csvd(A, w, rank=share, **options)
    assert basis.describe()["energy_kept"] == pytest.approx(
        kept_share(basis, A, w), abs=1e-12
    )
    assert basis.energy_kept >= share
    whole = cs.csvd(A, w, **options)
    energies = np.average(whole.transform(A) ** 2, axis=0, weights=w)
    for rows, columns in np.ndindex(8, 8):
        if rows * columns < np.prod(basis.rank) and (
            rows == columns or "symmetric" not in options
        ):
            assert energies[:rows, :columns].sum() < share * energies.sum()


@pytest.mark.parametrize("back_end", ["array", "chunks", "torch", "dask"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_true_share_on_hard_sets(rng, optional, family, dtype, back_end):
    A = hard_set(rng, family, dtype)
    for rank in (0.95, (3, 2)):
        basis = through(back_end, partial(cs.csvd, p=2, rank=rank), A, optional)
        assert basis.energy_kept == pytest.approx(
            kept_share(basis, A), abs=1e-6 if dtype == np.float32 else 1e-14
        )
        assert rank != 0.95 or basis.energy_kept >= rank


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "rank"),
    [((5, 3), (1, 2)), ((8, 8), (4, 4)), ((7, 64), (5, 9)), ((3, 65), (2, 3))],
)
def test_the_compiled_pass_gives_the_true_share(rng, dtype, shape, rank):
    count = (
        600_000 // np.prod(shape) | 1
    )  # enough to be compiled, and with a group of lanes left unfilled
    A = rng.normal(size=(count, *shape)).astype(dtype)
    unit = np.finfo(dtype).max ** 0.75
    for w in (None, rng.random(count)):
        for scale in (1, unit, 1 / unit):
            basis = cs.csvd(A * dtype(scale), w, rank=rank)
            true = kept_share(basis, A, w)
            assert basis.energy_kept == pytest.approx(
                true, abs=1e-6 if dtype == np.float32 else 1e-14
            )


def test_a_chunk_of_zeros_does_not_hide_tiny_matrices(rng):
    A = graded_set(rng, 30, 6, 5)
    chunks = [np.zeros_like(A), A * 1e-200]
    assert cs.csvd(cs.Chunks(lambda: chunks), rank=2).energy_kept == pytest.approx(
        cs.csvd(A, rank=2).energy_kept
    )


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_change_no_share(rng, unit):
    A, w = graded_set(rng, 30, 6, 5), rng.random(30)
    assert cs.csvd(A * unit, w * unit, rank=0.8).energy_kept == pytest.approx(
        cs.csvd(A, w, rank=0.8).energy_kept
    )


@pytest.mark.parametrize("options", OPTIONS)
def test_one_pass_keeps_the_share_and_gives_a_bound(rng, tmp_path, options):
    A, w = graded_set(rng, 80, 7, 7) + 0.1, rng.random(80)
    cs.save(
        cs.CommonSVD(0.8, **options).fit(A[:30], sample_weight=w[:30]),
        tmp_path / "model.npz",
    )
    model = (
        cs.load(tmp_path / "model.npz")
        .set_params(**options)
        .partial_fit(A[30:], sample_weight=w[30:])
    )
    for basis in (model.basis_, cs.csvd(iter(A), w, rank=0.8, **options)):
        assert basis.energy_kept is None and "least energy kept" in repr(basis)
        assert 0.8 <= basis.least_energy_kept <= kept_share(basis, A, w)


def test_batches_that_were_summed_without_their_energy(rng):
    A = graded_set(rng, 20, 4, 4)
    model = cs.CommonSVD(2, p=2).partial_fit(A)
    assert "energy" not in repr(model.basis_)
    with pytest.raises(cs.InputError, match="without their energy"):
        model.set_params(rank=0.9).partial_fit(A)
    assert model.n_samples_seen_ == 20 and model.basis_.rank == (2, 2)


def test_refinement_the_mean_the_command_and_the_figure(cli, rng):
    np.save("set.npy", A := graded_set(rng, 60, 7, 6) + 0.1)
    facts = cli.json("fit", "set.npy", "-o", "model.npz", "--rank", "0.9", "--p", "2")
    saved = cs.load("model.npz")
    assert (
        facts["energy_kept"]
        == cli.json("info", "model.npz")["energy_kept"]
        == saved.energy_kept
    )
    assert f"{saved.energy_kept:.2%}" in cs.plot.spectra(saved).axes[0].get_title()
    refined = cs.CommonSVD(0.9, refine="energy").fit(A).basis_
    for basis in (saved, refined, cs.refine(A, rank=0.9), cs.mean_svd(A, rank=0.9)):
        assert (
            0.9 <= basis.energy_kept == pytest.approx(kept_share(basis, A), abs=1e-12)
        )


@pytest.mark.parametrize("p", [0.5, 1, 2])
def test_faces(data, p):
    faces = np.asarray(cs.open_set(data / "orl_faces")[::10], float)
    basis = cs.csvd(faces, p=p, rank=0.9, center=True)
    assert 0.9 <= kept_share(basis, faces) == pytest.approx(basis.energy_kept)
