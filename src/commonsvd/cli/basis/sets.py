"""The set that a command has opened, as a source whose matrices have names."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from commonsvd.basis.model.basis import Basis, source_for_basis
from commonsvd.basis.model.options import Recipe
from commonsvd.basis.model.reading import read_set
from commonsvd.cli.inputs.weights import read_weights
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.containers import Labelled, labels_of, unwrapped
from commonsvd.engine.labels.matching import matched, with_rows_as_columns
from commonsvd.engine.sources.cluster import on_workers
from commonsvd.engine.sources.matrix_sets import matrix_source
from commonsvd.engine.sources.source import Source
from commonsvd.errors import InputError
from commonsvd.io.files.names import position_remedy
from commonsvd.io.listed.listed_set import ListedSet
from commonsvd.io.matrix_set import MatrixSet, axis_titles
from commonsvd.io.output.writing import entry_names
from commonsvd.io.sets import open_set


class _Names(Sequence[str]):
    """Made when they are asked for, since a set may hold millions of blocks."""

    def __init__(self, matrices: Any) -> None:
        self.matrices = matrices

    def __len__(self) -> int:
        return len(self.matrices)

    def __getitem__(self, position: Any) -> Any:
        return self.matrices.name(range(len(self))[position])


def is_listed(matrices: Any) -> bool:
    return isinstance(matrices, ListedSet)


def open_for(basis: Basis, data: list[Path], opening: dict[str, Any]) -> Any:
    """The files as a set for this basis. An edge list is laid over its nodes."""
    is_free = basis.mean is None and basis.whitening is None
    side: Any = basis.side if is_free else "both"
    matrices = open_set(data, side=side, **opening)
    if isinstance(matrices, MatrixSet):
        return matrices.with_dimensions(axis_titles(basis.expected.axes))
    nodes = basis.row_labels or basis.column_labels
    is_edge_list = axis_titles(matrices.axis_labels[1:]) == ["source", "target"]
    if is_edge_list and nodes and not opening["by_position"]:
        return open_set(data, nodes=nodes, **opening)
    return matrices


def naming_files(matrices: Any) -> AbstractContextManager[None]:
    return nullcontext() if isinstance(matrices, ListedSet) else matrices.naming_files()


def source_to_fit(
    matrices: Any, recipe: Recipe, weights: Path | None, scheduler: str | None
) -> tuple[Source, Recipe]:
    data = matrices
    if isinstance(matrices, ListedSet):
        _refuse_scheduler(matrices, scheduler)
    else:
        if recipe.symmetric or recipe.whiten:
            data = with_rows_as_columns(matrices, matrices.title)
        data = _placed(data, scheduler)
    source, recipe = read_set(data, recipe, matrices.title)
    if weights:
        source = source.weighted(read_weights(weights, matrices), str(weights))
    return _named(source, matrices), recipe


def source_to_apply(
    matrices: Any, basis: Basis, model: Path, scheduler: str | None
) -> tuple[Source, bool]:
    """The set in the basis's order, and whether a table's rows were its matrices."""
    if isinstance(matrices, ListedSet):
        _refuse_scheduler(matrices, scheduler)
        return _named(
            source_for_basis(basis, matrices, matrices.title), matrices
        ), False
    values = as_matrices(matrices, basis.shape)
    expected = replace(basis.expected, owner=str(model), remedy=position_remedy())
    ordered = _placed(matched(values, matrices.title, expected), scheduler)
    source = source_for_basis(basis, ordered, matrices.title)
    if values is not matrices:
        return source, True
    return _named(source, matrices), False


def coefficient_source(
    matrices: Any, basis: Basis, scheduler: str | None
) -> tuple[Source, bool]:
    """As `source_to_apply`, for the inverse."""
    values = as_matrices(matrices, basis.rank)
    source = matrix_source(_placed(values, scheduler), matrices.title)
    return source, values is not matrices


def as_matrices(matrices: Any, shape: tuple[Any, Any]) -> Any:
    """The set or, if it is a table as `apply` writes them, the matrices in its rows."""
    if isinstance(matrices, ListedSet) or matrices.blocks or None in shape:
        return matrices
    first = matrices.parts[0]
    is_as_wide = first.columns and len(first.columns) == shape[0] * shape[1]
    if is_as_wide and first.columns == entry_names(shape):
        return matrices[:].reshape(-1, *shape)
    if first.image and matrices.shape[1:] != shape:
        height, width = first.shape[1:]
        rows, columns = shape
        raise InputError(
            f"{first.path} is {height}×{width}, and this basis takes {rows}×{columns}: "
            f"pass --blocks {rows}x{columns} to cut it"
        )
    return matrices


def _placed(data: Any, scheduler: str | None) -> Any:
    """A cluster's workers read the files for themselves."""
    if not scheduler:
        return data
    return Labelled(on_workers(unwrapped(data, "the set")), labels_of(data))


def _refuse_scheduler(matrices: ListedSet, scheduler: str | None) -> None:
    if scheduler:
        raise InputError(
            f"{matrices.title} is held in memory as a list of matrices, so --scheduler "
            "does not apply: leave it out"
        )


def _named(source: Source, matrices: Any) -> Source:
    """Matrices without labels of their own are called by their files."""
    own, *others = source.labels or (None, None, None)
    is_one_array = isinstance(matrices, MatrixSet) and len(matrices.parts) == 1
    if not own and not (is_one_array and not matrices.blocks):
        source.labels = (Labels(_Names(matrices)), *others)
    return source
