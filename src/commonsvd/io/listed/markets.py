"""Matrix Market files as one sparse set."""

import math
from pathlib import Path
from typing import Any

from commonsvd.engine.checks import is_sparse
from commonsvd.engine.labels.axis import Labels
from commonsvd.errors import InputError
from commonsvd.io.files.loaded import dimensions
from commonsvd.io.formats import open_file
from commonsvd.io.listed.listed_set import ListedSet

# A set of smaller matrices is quick to fit when dense, and every option then applies.
_SMALL_ENTRIES = 256 * 256


def open_markets(
    files: list[Path], notes: list[str], options: dict[str, Any], side: int | None
) -> ListedSet | None:
    """None for matrices that are small or dense. `side` is the one that they share."""
    first = open_file(files[0], **options).values
    if not is_sparse(first) or math.prod(first.shape) <= _SMALL_ENTRIES:
        return None
    from scipy.sparse import csr_array

    matrices = [first]
    shared = slice(None) if side is None else side
    for path in files[1:]:
        matrix = csr_array(open_file(path, **options).values)
        if matrix.shape[shared] != first.shape[shared]:
            raise InputError(
                f"{path} is {dimensions(matrix.shape)} but {files[0]} is "
                f"{dimensions(first.shape)}: declare one size in their first lines"
            )
        matrices.append(matrix)
    names = Labels(list(map(str, files)))
    return ListedSet(matrices, (names, None, None), files, notes)
