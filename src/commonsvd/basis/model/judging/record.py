"""What a basis remembers of its fit, so that the fit can be repeated and judged."""

from dataclasses import dataclass, field
from typing import Any

from commonsvd.basis.model.options import Recipe

A_FUNCTION = "<function>"  # stands for a user's own, which cannot be saved or pickled
_NAMED = 12  # matrices that a summary lists


@dataclass(frozen=True)
class FitRecord:
    """The options that the basis itself does not show, and what the fit decided."""

    method: str = "csvd"  # or "mean_svd"
    q: float = 1.0
    normalize: str | None = None
    whitens_by_mean: bool = False
    symmetric: bool = False
    rank_rule: str | None = None  # how rank="auto" chose, in words
    # After a robust fit, the matrices left out.
    outliers: list[int] | None = None
    outlier_names: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, recipe: Recipe) -> "FitRecord":
        normalize = recipe.normalize
        return cls(
            q=float(recipe.q),
            normalize=A_FUNCTION if callable(normalize) else normalize,
            whitens_by_mean=recipe.whitens_by_mean,
            symmetric=bool(recipe.symmetric),
        )

    def describe(self) -> dict[str, Any]:
        facts = {}
        if self.rank_rule:
            facts["rank_chosen"] = self.rank_rule
        if self.outliers is not None:
            facts["outliers_left_out"] = name_list(self.outlier_names)
        return facts


def name_list(names: list[Any]) -> str:
    """The first few names, for a summary."""
    text = ", ".join(map(str, names[:_NAMED]))
    if len(names) > _NAMED:
        text += f" and {len(names) - _NAMED} more"
    return text or "none"
