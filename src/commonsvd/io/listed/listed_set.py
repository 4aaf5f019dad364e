"""A set from files that is held in memory as a list of its matrices."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.containers import Labelled
from commonsvd.io.files.loaded import require_array


@dataclass(frozen=True, eq=False, repr=False)
class ListedSet(Labelled):
    """Sparse matrices, or groups of rows, as `open_set` returns them.

    A position gives one matrix. Slices and `numpy.asarray` make a dense array.

    Attributes
    ----------
    axis_labels : tuple of Labels or None
        The names of the matrices, of their rows and of their columns.
    files : list of Path
        What was read.
    notes : list of str
        What was chosen or left out.
    own_labels : list of Labels or None
        For groups, the names along the side that they do not share.
    positions : ndarray or None
        For the groups of one table, where each of their rows was in it.
    """

    files: list[Path]
    notes: list[str]
    own_labels: list[Labels | None] | None = None
    positions: np.ndarray | None = None

    @property
    def shape(self) -> tuple[Any, ...]:
        """(K, n, m), with None for a side in which the matrices differ."""
        sides = zip(*(matrix.shape for matrix in self.values), strict=True)
        lengths = [side[0] if len(set(side)) == 1 else None for side in sides]
        return len(self), *lengths

    @property
    def dtype(self) -> np.dtype:
        """A type that holds the values of every matrix."""
        return np.result_type(*{self[place].dtype for place in range(len(self))})

    @property
    def parts(self) -> list[Path]:
        """One for each file, as in a `MatrixSet`."""
        return self.files

    @property
    def title(self) -> str:
        """What messages call the set."""
        others = " and the other inputs" if len(self.files) > 1 else ""
        return f"{self.files[0]}{others}"

    def name(self, position: int) -> str:
        """The name of a layer or a group, or the file of a matrix.

        Parameters
        ----------
        position : int
            The matrix's position in the set, from 0.

        Returns
        -------
        str
        """
        names = self.axis_labels[0]
        assert names is not None
        return str(names[position])

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self.values[index]
        matrices = [self[place] for place in range(len(self))[index]]
        require_array(self.title, (len(matrices), *self[0].shape), self.dtype)
        return np.array(
            [each.toarray() if is_sparse(each) else each for each in matrices]
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __repr__(self) -> str:
        kind = "sparse" if is_sparse(self[0]) else "dense"
        return f"<{self.title}: shape {self.shape}, {kind}, {self.dtype}>"
