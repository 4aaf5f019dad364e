"""The options of a PCA, and the components that they choose."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from commonsvd.engine.checks import check_choice, check_flag
from commonsvd.errors import InputError
from commonsvd.linalg.pca.gaussian import likeliest_rank
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.signal import count_from_spectrum
from commonsvd.linalg.pca.solvers import Wanted, kept_count
from commonsvd.linalg.pca.tables.varimax import with_varimax
from commonsvd.linalg.products.dense import EPSILON
from commonsvd.linalg.svd.stopping import Stopping
from commonsvd.linalg.svd.truncated import check_rank

RULES = ("auto", "mle")

# As in scikit-learn, components must exceed a share, and not only meet it.
_BEYOND_SHARE = 1 + 32 * EPSILON


@dataclass
class Options:
    """The checked parameters of `PCA` that shape the fit."""

    n_components: Any
    scale: bool
    missing: str
    rotation: str | None
    stopping: Stopping
    is_most: bool = False  # whether a count may be lowered to the usable columns
    spares_last: bool = False  # whether None leaves one out, as ARPACK does

    def __post_init__(self) -> None:
        check_flag(self.scale, "scale")
        check_choice(self.missing, "missing", ("error", "fit"))
        if self.rotation is not None:
            check_choice(self.rotation, "rotation", ("varimax",))
        if isinstance(self.n_components, str):
            if self.n_components not in RULES:
                raise InputError(
                    f"n_components is {self.n_components!r}: pass a whole number, "
                    "a share of the variance between 0 and 1, 'auto' or 'mle'"
                )
        elif self.n_components is not None and not self._wants_none:
            check_rank(self.n_components, None, "n_components")

    @property
    def _wants_none(self) -> bool:
        return type(self.n_components) is int and self.n_components == 0

    @property
    def wanted(self) -> Wanted:
        """What to ask a solver for. A rule needs all the components."""
        if self.n_components is None or self.n_components in RULES:
            return None
        if self._wants_none:
            return 1
        wanted = check_rank(self.n_components, None, "n_components")
        if isinstance(wanted, float):
            return min(wanted * _BEYOND_SHARE, 1 - EPSILON)
        return wanted

    def chosen(self, found: Principal) -> Principal:
        """The components that were asked for, out of at least those."""
        if self.n_components == "auto":
            count = count_from_spectrum(found)
        elif self.n_components == "mle":
            count = likeliest_rank(found)
        elif self._wants_none:
            count = 0
        elif self.n_components is None and self.spares_last:
            count = max(len(found.axes) - 1, 1)
        else:
            values = found.singular_values
            count = kept_count(self.wanted, values, found.norm, len(values))
        return found if count >= len(found.axes) else found.leading(count)

    def rotated(self, found: Principal) -> Principal:
        if self.rotation is None:
            return found
        found.require_real("A rotation")
        return with_varimax(found, self.stopping.tol, self.stopping.max_iter)


@contextmanager
def suggesting(remedy: str) -> Iterator[None]:
    """Add the way to allow gaps to the refusal of one."""
    try:
        yield
    except InputError as error:
        if " is NaN: " in str(error) or " is missing: " in str(error):
            error.args = (f"{error}; or {remedy}",)
        raise
