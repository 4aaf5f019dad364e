"""From users' ids and ratings to a sparse matrix.

An id is known by its text, so 1, 1.0 and "1" are one id, while "007" and "7" are two.
"""

import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from commonsvd.applications.completion.frames import as_pandas
from commonsvd.engine.checks import as_array, is_sparse
from commonsvd.engine.labels.matching import aligned, first_axis
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import to_numpy


def _plain_id(value: Any) -> int | str:
    """An id as a whole number or text. Raises ValueError with the reason if it is neither."""
    if isinstance(value, float | np.floating) and value.is_integer():
        if abs(value) >= 2 ** (np.finfo(type(value)).nmant + 1):
            raise ValueError(
                f"is {value}, a float too large to hold every digit: pass ids as integers or text"
            )
        return int(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if not (
        text := value.decode(errors="backslashreplace")
        if isinstance(value, bytes)
        else str(value)
    ):
        raise ValueError("is empty: give every row both ids")
    return text


def id_key(value: Any) -> str:
    return (
        text if (text := str(value)).isascii() else unicodedata.normalize("NFC", text)
    )


def _distinct(column: Any, side: int) -> tuple[np.ndarray, list[int | str]]:
    """Each row's place in the list of distinct ids, and that list."""
    import pandas as pd

    try:
        codes, distinct = pd.factorize(column)
    except TypeError as error:
        raise InputError(
            f"pairs holds values that cannot be ids ({error}): pass rows of (user, item)"
        ) from error
    if codes.min(initial=0) < 0:
        raise InputError(
            f"pairs[{codes.argmin()}, {side}] is missing: give every row both ids"
        )
    if distinct.dtype.kind in "iu":
        return codes, distinct.tolist()
    if (
        distinct.dtype.kind == "f"
        and (abs(distinct) < 2**24).all()
        and (distinct % 1 == 0).all()
    ):
        return codes, distinct.astype(np.int64).tolist()
    ids: list[int | str] = []
    try:
        ids.extend(map(_plain_id, np.asarray(distinct)))
    except ValueError as error:
        raise InputError(
            f"pairs[{np.argmax(codes == len(ids))}, {side}] {error}"
        ) from None
    return codes, ids


def _by_name(frame: Any, user: str, item: str) -> Any:
    """The columns with the fitted names. Other names, and pandas' default ones, leave it to the position."""
    names = list(map(str, frame.columns))
    if user == item or names == ["0", "1"]:
        return frame
    if user in names and item in names:
        return frame.iloc[:, [names.index(user), names.index(item)]]
    return frame.iloc[:, ::-1] if names[1:] == [user] or names[:1] == [item] else frame


def id_columns(pairs: Any, names: Any = None) -> tuple[Any, Any]:
    """The users and the items, each in its own dtype, so that no id is rounded to suit the other column."""
    import pandas as pd

    pairs = as_pandas(pairs)
    if isinstance(pairs, pd.DataFrame) and names is not None:
        pairs = _by_name(pairs, *names)
    elif isinstance(pairs, np.ma.MaskedArray):
        pairs = np.where(
            np.ma.getmaskarray(pairs), np.array(None), pairs.data.astype(object)
        )
    elif not isinstance(pairs, pd.DataFrame):
        listed = isinstance(pairs, Iterable) and not hasattr(pairs, "shape")
        pairs = (
            np.array(list(pairs) or np.empty((0, 2)), object)
            if listed
            else to_numpy(pairs)
        )
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise InputError(
            f"pairs has shape {pairs.shape} but must be (N, 2): pass rows of (user, item)"
        )
    if isinstance(pairs, pd.DataFrame):
        return pairs.iloc[:, 0], pairs.iloc[:, 1]
    pairs = pairs.astype(pairs.dtype.newbyteorder("="), copy=False)
    return pairs[:, 0], pairs[:, 1]


class Ids:
    """The ids of users (side 0) or items (side 1), and the row that each has in the model."""

    def __init__(self, values: np.ndarray, side: int) -> None:
        self.values, self.side = values, side
        self.rows = {id_key(value): row for row, value in enumerate(values.tolist())}

    def find(self, column: Any) -> np.ndarray:
        """The row of each id, or −1."""
        return self._rows_of(*_distinct(column, self.side))

    def find_one(self, value: Any) -> int:
        if not isinstance(value, str | int):
            import pandas as pd

            if np.ndim(value) or pd.isna(value):
                raise InputError(f"{value!r} is not an id: pass one number or text")
        try:
            return self.rows.get(
                id_key(
                    _plain_id(to_numpy(value)[()] if hasattr(value, "shape") else value)
                ),
                -1,
            )
        except ValueError as error:
            raise InputError(f"the id {error}") from None

    def _rows_of(self, codes: np.ndarray, ids: list[int | str]) -> np.ndarray:
        return np.array([self.rows.get(id_key(value), -1) for value in ids], np.int32)[
            codes
        ]

    def extended(self, column: Any) -> tuple["Ids", np.ndarray]:
        """These ids followed by the new ones in `column`, in an order that does not depend on the column's."""
        codes, ids = _distinct(column, self.side)
        new = {key: value for value in ids if (key := id_key(value)) not in self.rows}
        values = [
            *self.values.tolist(),
            *(new[key] for key in sorted(new, key=lambda key: (len(key), key))),
        ]
        whole = all(isinstance(value, int) and abs(value) < 2**63 for value in values)
        both = Ids(np.array(values, np.int64 if whole else object), self.side)
        return both, both._rows_of(codes, ids)


def check_ratings(
    pairs: Any, ratings: Any, names: Any = None
) -> tuple[tuple[Any, Any], np.ndarray]:
    """The id columns and the finite ratings. A sparse matrix stands for both, with its positions as ids."""
    if is_sparse(pairs) and ratings is None:
        entries = pairs.tocoo()
        pairs, ratings = np.column_stack(entries.coords), entries.data
    if ratings is None:
        raise InputError(
            'ratings is missing: pass one for each row of pairs, as in (frame[["user", "item"]], frame["rating"])'
        )
    ratings = aligned(ratings, "ratings", first_axis(pairs), "pairs")
    columns, values = id_columns(pairs, names), as_array(ratings, "ratings", 1)
    if len(values) != len(columns[0]):
        raise InputError(
            f"ratings has {len(values)} entries for {len(columns[0])} pairs: pass one for each"
        )
    return columns, values


def last_ratings(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]
) -> csr_array:
    """The matrix of ratings, zeros included. Where a cell is given more than once, the last counts."""
    cells = rows.astype(np.int64) * shape[1] + columns
    order = np.argsort(cells, kind="stable")
    cells = cells[order]
    order = order[np.append(cells[1:] != cells[:-1], True)]
    return csr_array((values[order], (rows[order], columns[order])), shape=shape)


def select_entries(matrix: csr_array, chosen: np.ndarray) -> csr_array:
    """The matrix with only the stored entries for which `chosen` is true."""
    indptr = np.append(0, np.cumsum(chosen))[matrix.indptr].astype(matrix.indptr.dtype)
    return csr_array(
        (matrix.data[chosen], matrix.indices[chosen], indptr), shape=matrix.shape
    )


def hold_out(
    matrix: csr_array, rng: np.random.Generator
) -> tuple[csr_array, csr_array]:
    """Nine tenths of the entries, and the other tenth."""
    hidden = rng.permutation(np.arange(matrix.nnz) < max(1, matrix.nnz // 10))
    return select_entries(matrix, ~hidden), select_entries(matrix, hidden)
