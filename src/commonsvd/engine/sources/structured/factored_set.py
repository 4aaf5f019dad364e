"""A set of products as a source. The caller's factors are read a run at a time."""

import functools
import operator
from collections.abc import Iterator
from copy import copy
from typing import Any, Self

import numpy as np

from commonsvd.engine.checks import require_finite, working_dtype
from commonsvd.engine.sources.ragged import common_dtype
from commonsvd.engine.sources.structured.base import Run, StructuredSource, runs_of
from commonsvd.engine.sources.structured.factored import Factored
from commonsvd.engine.threads import ordered_map, parallel_map
from commonsvd.engine.thresholds import HELD_FACTOR_BYTES
from commonsvd.kernels.arrays import double, is_tensor, real_dtype, to_numpy
from commonsvd.kernels.factors import lapack_svd
from commonsvd.kernels.power_sums import Power, without_rounding
from commonsvd.kernels.products import gram, squared_norms
from commonsvd.kernels.scaling import balance

_NAMES = ("B", "A")

# A factor with its squared norm in this range is used as it is: float32 has room for
# the fourth powers of its products.
_MODERATE = (1e-8, 1e8)

# A factor's Gram matrix serves if each row has this share of its energy to itself.
_LEAST_PIVOT = 1e-3

# If a product's energy is below this share of its terms', they have cancelled.
_CANCELLED = 1e-2

_EPS = float(np.finfo(np.float64).eps)


class FactoredSet(StructuredSource):
    """X is Bᴴ and Y is A."""

    kind = "factored"
    block = 32  # reading the factors costs as much as a few vectors do

    def __init__(
        self, factors: Factored, name: str, side: int | None, allow_complex: bool
    ) -> None:
        B, A = (_on_host(given) for given in (factors.B, factors.A))
        pairs = zip(B, A, strict=True)
        shapes = [(left.shape[0], right.shape[1]) for left, right in pairs]
        dtype = np.result_type(common_dtype(B, "B"), common_dtype(A, "A"))
        dtype = working_dtype(dtype, name, allow_complex=allow_complex)
        super().__init__(name, shapes, dtype, side)
        if is_tensor(factors.B[0]):
            self.template = factors.B[0].new_empty(0)
        self.given = B, A
        self.stored_dtype = dtype
        self.runs = runs_of([len(right) for right in A], shapes)

        values = self.rank_bound * sum(self.item_shape)
        self.holds_rows = values * dtype.itemsize <= HELD_FACTOR_BYTES
        # What has been worked out, which weighted and widened copies share.
        self.known: dict[Any, Any] = {}
        self.is_scaled = np.zeros((2, len(A)), bool)
        self.exponents = np.zeros(len(A))
        parallel_map(self._inspect, self.runs)

    def _inspect(self, run: Run) -> None:
        """Check the values, and note the units of those that need scaling."""
        low, high = _MODERATE
        for side in (0, 1):
            stack = self._stack(side, run.places).astype(self.dtype, copy=False)
            norms = squared_norms(stack)
            if low < norms.min() and norms.max() < high:
                continue
            for place, factor in zip(run.places, stack, strict=True):
                require_finite(factor[None], _NAMES[side], place)
            _, exponents = balance(stack)
            self.exponents[run.places] += np.nan_to_num(exponents, neginf=0.0)
            self.is_scaled[side, run.places] = True

    def _stack(self, side: int, places: np.ndarray) -> np.ndarray:
        given = self.given[side]
        if isinstance(given, np.ndarray) and places[-1] - places[0] < len(places):
            return given[places[0] : places[-1] + 1]
        return np.stack([given[place] for place in places])

    def _read(self, side: int, places: np.ndarray) -> np.ndarray:
        """X or Y of these matrices, in any layout."""
        stack = self._stack(side, places)
        if self.is_scaled[side, places[0]]:
            stack, _ = balance(stack.astype(self.stored_dtype, copy=False))
        if side:
            return stack
        return stack.mT.conj() if stack.dtype.kind == "c" else stack.mT

    def rows(self, side: int, run: Run) -> np.ndarray:
        key = side, run.rows.start, self.work_dtype
        rows = self.known.get(key)
        if rows is None:
            stack = np.ascontiguousarray(self._read(side, run.places), self.work_dtype)
            rows = stack.reshape(-1, stack.shape[2])
            if self.holds_rows:
                self.known[key] = rows
        return rows

    def factors(self, place: int) -> tuple[Any, Any]:
        places = np.array([place])
        return double(self._read(0, places)[0]), double(self._read(1, places)[0])

    def image(self, side: int, vectors: np.ndarray) -> np.ndarray:
        vectors = vectors.astype(self.work_dtype, copy=False)
        parts = parallel_map(lambda run: self.rows(side, run) @ vectors, self.runs)
        return np.concatenate(parts)

    def adjoint_image(self, side: int, values: np.ndarray) -> np.ndarray:
        adjoint = values.astype(self.work_dtype, copy=False).T.conj()
        parts = ordered_map(
            lambda run: adjoint[:, run.rows] @ self.rows(side, run), self.runs
        )
        return functools.reduce(operator.iadd, parts).T.conj()

    def sum_along(self, side: int, image: np.ndarray, roots: np.ndarray) -> np.ndarray:
        parts = []
        for run, pair in zip(self.runs, self.roots, strict=True):
            mixing = pair[1 - side] * roots[run.places, None, None]
            parts.append(gram(mixing @ run.stacked(image[run.rows])))
        return np.sum(parts, axis=0)

    def narrowed(self) -> Self:
        if self.needs_double() or not self.holds_rows:
            return self
        other = copy(self)
        other.dtype = np.dtype(np.complex64 if self.dtype.kind == "c" else np.float32)
        return other

    @property
    def roots(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each run, square G and H with X Xᴴ = Gᴴ G and Y Yᴴ = Hᴴ H.

        G Hᴴ has the singular values of Xᴴ Y.
        """
        if "roots" not in self.known:
            self.known["roots"] = parallel_map(self._roots_of, self.runs)
        return self.known["roots"]

    def _roots_of(self, run: Run) -> tuple[np.ndarray, np.ndarray]:
        left = _square_roots(double(self._read(0, run.places)))
        return left, _square_roots(double(self._read(1, run.places)))

    @property
    def norms(self) -> np.ndarray:
        return self._energies[0]

    @property
    def uncancelled(self) -> np.ndarray:
        """What `norms` would be if the terms of each product were orthogonal."""
        return self._energies[1]

    @property
    def _energies(self) -> np.ndarray:
        if "energies" not in self.known:
            energies = np.empty((2, len(self.exponents)))
            for run, (G, H) in zip(self.runs, self.roots, strict=True):
                terms = np.linalg.norm(G, axis=1) * np.linalg.norm(H, axis=1)
                energies[0, run.places] = squared_norms(G @ H.mT.conj())
                energies[1, run.places] = squared_norms(terms)
            energies[0, energies[0] < (16 * _EPS) ** 2 * energies[1]] = 0  # rounding
            self.known["energies"] = energies
        return self.known["energies"]

    def needs_double(self, p: Any = 1.0) -> bool:
        if callable(p) or p < 1:
            return True
        if "cancels" not in self.known:
            self.known["cancels"] = (self.norms < _CANCELLED * self.uncancelled).any()
        return bool(self.known["cancels"])

    def takes_power(self, p: Any) -> bool:
        return True

    def terms(self, p: Power, exponents: np.ndarray) -> "_FactoredTerms":
        return _FactoredTerms(self, p, exponents)


def _on_host(factors: Any) -> Any:
    if isinstance(factors, list):
        return [to_numpy(factor) for factor in factors]
    return to_numpy(factors)


def _square_roots(rows: np.ndarray) -> np.ndarray:
    """G with Gᴴ G = X Xᴴ for each X: by Cholesky, or by QR where that loses digits."""
    count, height, _ = rows.shape
    products = rows @ rows.mT.conj()
    lengths = np.sqrt(products.diagonal(axis1=1, axis2=2).real)
    divisors = np.where(lengths > 0, lengths, 1)
    cosines = products / divisors[:, None] / divisors[:, :, None]
    cosines[:, range(height), range(height)] = 1
    try:
        roots = np.linalg.cholesky(cosines, upper=True)
    except np.linalg.LinAlgError:
        roots = np.zeros((count, height, height), rows.dtype)
    pivots = roots.diagonal(axis1=1, axis2=2).real ** 2
    roots = roots * lengths[:, None]
    for place in np.flatnonzero(pivots.min(axis=1) < _LEAST_PIVOT):
        triangle = np.linalg.qr(rows[place].T.conj(), mode="r")
        roots[place] = 0
        roots[place, : len(triangle)] = triangle
    return roots


class _FactoredTerms:
    """The term of L is Fᴴ F for F = T X, with a small square T; and likewise of R."""

    def __init__(self, source: FactoredSet, p: Power, exponents: np.ndarray) -> None:
        self.source = source
        if p == 1:
            self.traces = source.norms
            self.exponents = 2 * exponents
            self.mixings = [(H, G) for G, H in source.roots]
            return
        self.traces = np.empty(len(exponents))
        self.exponents = np.empty(len(exponents))
        self.mixings = []
        for run, (G, H) in zip(source.runs, source.roots, strict=True):
            left, values, right = lapack_svd(G @ H.mT.conj())
            values = self._above_rounding(values, run, p)
            roots, units = _term_roots(values, exponents[run.places], p)
            self.traces[run.places] = squared_norms(roots)
            self.exponents[run.places] = units
            gains = (roots / np.where(values > 0, values, 1))[:, :, None]
            self.mixings.append((gains * right @ H, gains * left.mT.conj() @ G))

    def _above_rounding(self, values: np.ndarray, run: Run, p: Power) -> np.ndarray:
        source = self.source
        side = max(source.item_shape)
        stored = real_dtype(source.stored_dtype)
        values = without_rounding(values.T, side, p, np.float64, stored).T
        floors = side * _EPS * np.sqrt(source.uncancelled[run.places] / run.height)
        return values * (values > floors[:, None])

    def summed(self, side: int, roots: np.ndarray) -> "_FactoredSum":
        mixings = [
            (pair[side] * roots[run.places, None, None]).astype(self.source.work_dtype)
            for run, pair in zip(self.source.runs, self.mixings, strict=True)
        ]
        return _FactoredSum(self.source, side, mixings)


def _term_roots(
    values: np.ndarray, exponents: np.ndarray, p: Power
) -> tuple[np.ndarray, np.ndarray]:
    """The roots of the terms, in a row for each matrix, and its terms' exponent."""
    if callable(p):
        # The function's terms take the place of σ, whose own power is then ½.
        values = p(values.T * 2.0**exponents).T
        exponents = np.zeros(len(values))
        p = 0.5
    largest = values.max(axis=1)
    largest[largest == 0] = 1
    return (values / largest[:, None]) ** p, 2 * p * (exponents + np.log2(largest))


class _FactoredSum:
    def __init__(self, source: FactoredSet, side: int, mixings: list[Any]) -> None:
        self.source = source
        self.side = side
        self.parts = list(zip(source.runs, mixings, strict=True))

    def times(self, block: np.ndarray) -> np.ndarray:
        block = np.ascontiguousarray(block, self.source.work_dtype)

        def of_run(part: tuple[Run, np.ndarray]) -> np.ndarray:
            run, mixing = part
            rows = self.source.rows(self.side, run)
            image = mixing.mT.conj() @ (mixing @ run.stacked(rows @ block))
            return double(image.reshape(len(rows), -1).T.conj() @ rows)

        total = functools.reduce(operator.iadd, ordered_map(of_run, self.parts))
        return total.T.conj()

    def row_blocks(self) -> Iterator[np.ndarray]:
        for run, mixing in self.parts:
            rows = self.source.rows(self.side, run)
            yield (mixing @ run.stacked(rows)).reshape(rows.shape)
