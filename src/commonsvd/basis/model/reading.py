"""The set that a caller passes, read as the options of the fit require."""

from dataclasses import replace
from typing import Any

from commonsvd.basis.model.options import Recipe
from commonsvd.basis.model.whitening import matched_covariances
from commonsvd.engine.labels.matching import NOTHING, Expected
from commonsvd.engine.sources.matrix_sets import matrix_source, shared_side
from commonsvd.engine.sources.ragged import AXIS_WORDS
from commonsvd.engine.sources.source import Source
from commonsvd.errors import InputError

SIDE_NAMES = ("left", "right")


def read_set(
    A: Any, recipe: Recipe, name: str = "A", expected: Expected = NOTHING
) -> tuple[Source, Recipe]:
    """The source, and the recipe with what the set itself decides."""
    square = recipe.symmetric is True or recipe.whiten is True
    try:
        source = matrix_source(
            A, name, expected=expected, square=square, side=recipe.shared_side
        )
    except InputError as error:
        # Only now, since looking at every shape would slow down a long list.
        side = shared_side(A)
        if side is None or recipe.shared_side == side:
            raise
        recipe = _for_unequal_shapes(recipe, side, error)
        source = matrix_source(A, name, expected=expected, side=side)
    whiten = matched_covariances(recipe.whiten, source.labels)
    return source, replace(recipe, whiten=whiten)


def _for_unequal_shapes(recipe: Recipe, side: int, error: InputError) -> Recipe:
    """A pair of ranks with None for the side that differs asks for the other alone."""
    rank: Any = recipe.rank
    is_pair = isinstance(rank, tuple | list) and len(rank) == 2
    if recipe.only_side is None and is_pair and rank[1 - side] is None:
        recipe = replace(recipe, side=SIDE_NAMES[side])
    if recipe.only_side != side:
        raise InputError(
            f"{error}. They have equally many {AXIS_WORDS[side]}, "
            f"so side={SIDE_NAMES[side]!r} can find a basis for those"
        ) from None
    if recipe.shared_side is None:
        raise InputError(
            "center and whiten need matrices of one shape, and these differ: "
            "to centre each on its own mean, "
            f"pass [X - X.mean(axis={1 - side}{'' if side else ', keepdims=True'}) "
            "for X in matrices]"
        ) from None
    return recipe
