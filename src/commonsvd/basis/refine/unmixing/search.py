"""Filters by quasi-Newton steps: the loss, the starts, and the result as a basis."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from commonsvd.basis.csvd.energy import with_energy
from commonsvd.basis.model.rotations import nearest_orthogonal
from commonsvd.basis.model.routes import IN_DOUBLE, describe_route
from commonsvd.basis.model.spectrum import nearest_axes
from commonsvd.basis.refine.driver import Run
from commonsvd.basis.refine.joint_ties import tie_diagnosis, tied_groups
from commonsvd.basis.refine.refined_basis import RefinedBasis
from commonsvd.basis.refine.search import Search
from commonsvd.basis.refine.unmixing.definiteness import first_indefinite, pham_loss
from commonsvd.basis.refine.unmixing.frames import (
    Frame,
    balanced_frame,
    chosen_frame,
    mean_frame,
    unit_factor,
)
from commonsvd.basis.refine.unmixing.losses import Loss, OffDiagonal, Pham
from commonsvd.basis.refine.unmixing.profiles import Profiles, profiles_at
from commonsvd.basis.refine.unmixing.surface import FilterSurface
from commonsvd.basis.refine.unmixing.working_set import WorkingSet
from commonsvd.engine.sources.source import Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import real_dtype
from commonsvd.linalg.products.signs import stable_signs

_TOL = 1e-10  # of the loss, as for `refine`


class _Posed(NamedTuple):
    """The `matrices` are the frame's times the square of `factor`."""

    frame: Frame
    factor: float
    matrices: WorkingSet
    loss: Loss


@dataclass(frozen=True)
class Unmixing:
    """A joint diagonalisation. Most fields are `joint_diagonalize`'s arguments.

    The source is checked, and its weights, which summed to `total_weight`, add up to
    one. `symmetrise` says that its matrices are not quite Hermitian.
    """

    source: Source
    total_weight: float
    symmetrise: bool
    orthogonal: bool
    objective: str
    whiten: Any
    rank: int | None

    @property
    def eps(self) -> float:
        return float(np.finfo(self.source.dtype).eps)

    def run(self, search: Search) -> RefinedBasis:
        posed = self._pose()
        tol = _TOL if search.tol is None else search.tol
        surface = FilterSurface(posed.matrices, posed.loss, self.orthogonal)
        run = surface.search(search, tol)
        run.warn_unless_converged(tol, stacklevel=3)
        return self._result(posed, run, tol)

    def _pose(self) -> _Posed:
        may_be_pham = self.objective == "auto" and not self.orthogonal
        frame = None
        if self.whiten is not False:
            frame = chosen_frame(self.source, self.whiten, self.rank)
        if self.objective == "pham" or may_be_pham:
            posed = self._pose_pham(frame)
            if posed is not None:
                return posed
        if frame is None and self.orthogonal:
            frame = chosen_frame(self.source, False, self.rank)
        elif frame is None:
            frame = balanced_frame(self.source, self.rank)
        factor = unit_factor(self.source, frame.projection)
        return _Posed(frame, factor, self._working(frame, factor), OffDiagonal())

    def _pose_pham(self, frame: Frame | None) -> _Posed | None:
        """None if the set does not suit Pham's loss, and that was not asked for."""
        if frame is None:
            try:
                frame = mean_frame(self.source, self.rank)
            except InputError:
                if self.objective == "auto":
                    return None
                frame = chosen_frame(self.source, False, self.rank)
            if self.orthogonal:
                frame = frame._replace(whitening=None)
        factor = 1.0
        if frame.whitening is None:
            factor = unit_factor(self.source, frame.span)
        matrices = self._working(frame, factor)
        loss = pham_loss(matrices, self.eps)
        if loss is not None:
            return _Posed(frame, factor, matrices, loss)
        if self.objective == "auto":
            return None
        raise InputError(
            f"{self.source.name}[{first_indefinite(matrices, self.eps)}] is not "
            "positive definite, which Pham's loss needs: pass objective='diagonal'; "
            "or, for covariances of few samples, lower the rank or pool more samples"
        )

    def _working(self, frame: Frame, factor: float) -> WorkingSet:
        return WorkingSet(self.source, frame.projection * factor, self.symmetrise)

    def _result(self, posed: _Posed, run: Run, tol: float) -> RefinedBasis:
        is_pham = isinstance(posed.loss, Pham)
        profiles = profiles_at(
            posed.matrices,
            run.point,
            relative=is_pham,
            orthogonal=self.orthogonal,
            eps=self.eps,
        )
        scales = np.ones(len(run.point))
        if is_pham and not self.orthogonal:
            scales = profiles.means**-0.5  # each source gets a mean variance of one
        mixing = np.linalg.inv(run.point * scales[:, None])
        energies = profiles.products.diagonal() * scales**4

        # Orthogonal vectors are ordered as `refine` orders them, in the whitened space.
        back = posed.frame.span if self.orthogonal else posed.frame.lift
        columns = _settled(back, mixing, profiles)
        patterns = back @ columns
        lengths = np.linalg.norm(patterns / np.abs(patterns).max(), axis=0)
        order = np.argsort(-energies * lengths**4, kind="stable")
        columns = (columns * stable_signs(patterns))[:, order]
        U, whitening = self._factorised(posed.frame, columns)

        ties = tied_groups(profiles.taken(order).tied)
        shares = energies[order] / (energies.sum() or 1)
        with np.errstate(over="ignore", under="ignore"):
            units = self.total_weight * np.float64(posed.factor) ** -4
            dtype = real_dtype(self.source.dtype)
            values = self.source.result(energies[order] * units, dtype)
            history = np.maximum(run.history, 0)
            history *= self.total_weight if is_pham else units
        precision = IN_DOUBLE if self.source.is_single else None
        found = RefinedBasis(
            U=self.source.result(U),
            V=self.source.result(U.copy()),
            left_values=values,
            right_values=values,
            whitening=None if whitening is None else (whitening, whitening),
            diagnosis=tie_diagnosis(shares, ties, posed.matrices.count),
            route=describe_route("lbfgs", precision),
            objective_name="pham" if is_pham else "diagonal",
            method="lbfgs",
            history=history,
            status=run.status(tol),
            ties=ties,
        )
        return with_energy(self.source, found).with_labels(self.source.labels)

    def _factorised(
        self, frame: Frame, mixing: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Orthonormal U and Hermitian W, where W U holds the filters as columns."""
        if self.orthogonal:
            return frame.span @ mixing, frame.whitening
        columns = frame.projection @ np.linalg.inv(mixing).conj().T
        side, rank = columns.shape
        if rank < side:
            # Filters that no pattern passes make W invertible.
            unused = np.linalg.qr(frame.lift, "complete").Q[:, rank:]
            least = np.linalg.norm(columns, axis=0).min()
            columns = np.hstack([columns, least * unused])
        turn = nearest_orthogonal(columns)
        return turn[:, :rank].copy(), columns @ turn.conj().T


def _settled(back: np.ndarray, mixing: np.ndarray, profiles: Profiles) -> np.ndarray:
    """The mixing, with each exact tie turned by a rule that rounding does not sway."""
    mixing = mixing.copy()
    are_equal = profiles.exact & (profiles.products >= 0)
    for group in tied_groups(are_equal):
        patterns = back @ mixing[:, group]
        patterns /= np.abs(patterns).max()
        turn = np.linalg.lstsq(patterns, nearest_axes(patterns))[0]
        mixing[:, group] = mixing[:, group] @ turn
    return mixing
