"""From users' ids and ratings to a sparse matrix.

An id is known by its text, so 1, 1.0 and "1" are one id, while "007" and "7" are two.
"""

import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from commonsvd.applications.completion.frames import as_pandas
from commonsvd.applications.search.index import as_list
from commonsvd.engine.checks import as_array, is_sparse
from commonsvd.engine.labels.containers import is_pandas_frame
from commonsvd.engine.labels.matching import aligned, first_axis
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import to_numpy

_EXACT_IN_FLOAT32 = 2**24  # below this, a float32 holds every whole number
_INT64_LIMIT = 2**63
MOST_COUNT = 1e18  # of events; more are a mistake, and their sums could overflow


def _plain_id(value: Any) -> int | str:
    """An id as a whole number or text. A ValueError says why it is neither."""
    if isinstance(value, float | np.floating) and value.is_integer():
        if abs(value) >= 2 ** (np.finfo(type(value)).nmant + 1):
            raise ValueError(
                f"is {value}, a float too large to hold every digit: "
                "pass ids as integers or text"
            )
        return int(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, bytes):
        text = value.decode(errors="backslashreplace")
    else:
        text = str(value)
    if not text:
        raise ValueError("is empty: give every row both ids")
    return text


def id_key(value: Any) -> str:
    """The text by which an id is known, in one Unicode form."""
    text = str(value)
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text)


def _distinct(column: Any, side: int) -> tuple[np.ndarray, list[int | str]]:
    """Each row's place in the list of distinct ids, and that list."""
    import pandas as pd

    try:
        codes, distinct = pd.factorize(column)
    except TypeError as error:
        raise InputError(
            f"pairs holds values that cannot be ids ({error}): "
            "pass rows of (user, item)"
        ) from error
    if codes.min(initial=0) < 0:
        raise InputError(
            f"pairs[{codes.argmin()}, {side}] is missing: give every row both ids"
        )
    if distinct.dtype.kind in "iu":
        return codes, distinct.tolist()
    if distinct.dtype.kind == "f" and _are_small_integers(distinct):
        return codes, distinct.astype(np.int64).tolist()

    ids = []
    for code, value in enumerate(np.asarray(distinct)):
        try:
            ids.append(_plain_id(value))
        except ValueError as error:
            row = np.argmax(codes == code)
            raise InputError(f"pairs[{row}, {side}] {error}") from None
    return codes, ids


def _are_small_integers(floats: Any) -> bool:
    return (abs(floats) < _EXACT_IN_FLOAT32).all() and (floats % 1 == 0).all()


def _by_name(frame: Any, user: str, item: str) -> Any:
    """The columns with the fitted names.

    Other names, and pandas' default ones, leave it to the position.
    """
    names = list(map(str, frame.columns))
    if user == item or names == ["0", "1"]:
        return frame
    if user in names and item in names:
        return frame.iloc[:, [names.index(user), names.index(item)]]
    swapped = names[1:] == [user] or names[:1] == [item]
    return frame.iloc[:, ::-1] if swapped else frame


def _pairs_array(pairs: Any) -> np.ndarray:
    """Pairs that are not a frame, as an array. A masked id becomes None."""
    if isinstance(pairs, np.ma.MaskedArray):
        objects = pairs.data.astype(object)
        return np.where(np.ma.getmaskarray(pairs), np.array(None), objects)
    if hasattr(pairs, "shape") or not isinstance(pairs, Iterable):
        return to_numpy(pairs)
    rows = list(pairs)
    if not rows:
        return np.empty((0, 2), object)
    return np.array(rows, object)


def id_columns(pairs: Any, names: Any = None) -> tuple[Any, Any]:
    """The users and the items.

    Each keeps its own dtype, so that no id is rounded to suit the other column.
    """
    pairs = as_pandas(pairs)
    is_frame = is_pandas_frame(pairs)
    if not is_frame:
        pairs = _pairs_array(pairs)
    elif names is not None:
        pairs = _by_name(pairs, *names)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise InputError(
            f"pairs has shape {pairs.shape} but must be (N, 2): "
            "pass rows of (user, item)"
        )
    if is_frame:
        return pairs.iloc[:, 0], pairs.iloc[:, 1]
    pairs = pairs.astype(pairs.dtype.newbyteorder("="), copy=False)
    return pairs[:, 0], pairs[:, 1]


class Ids:
    """The ids of users (side 0) or items (side 1), and their rows in the model."""

    def __init__(self, values: np.ndarray, side: int) -> None:
        self.values = values
        self.side = side
        self.rows = {id_key(value): row for row, value in enumerate(values.tolist())}

    def find(self, column: Any) -> np.ndarray:
        """The row of each id, or −1."""
        return self._rows_of(*_distinct(column, self.side))

    def find_one(self, value: Any) -> int:
        """The row of one id, or −1."""
        if not isinstance(value, str | int):
            import pandas as pd

            if np.ndim(value) or pd.isna(value):
                raise InputError(f"{value!r} is not an id: pass one number or text")
        try:
            if hasattr(value, "shape"):
                value = to_numpy(value)[()]
            key = id_key(_plain_id(value))
        except ValueError as error:
            raise InputError(f"the id {error}") from None
        return self.rows.get(key, -1)

    def _rows_of(self, codes: np.ndarray, ids: list[int | str]) -> np.ndarray:
        rows = [self.rows.get(id_key(value), -1) for value in ids]
        return np.array(rows, np.int32)[codes]

    def extended(self, column: Any) -> tuple["Ids", np.ndarray]:
        """These ids followed by the new ones in `column`, and the column's rows.

        The order of the new ids does not depend on that of the column.
        """
        codes, ids = _distinct(column, self.side)
        by_key = {id_key(value): value for value in ids}
        new_keys = [key for key in by_key if key not in self.rows]
        new_keys.sort(key=lambda key: (len(key), key))  # so 9 comes before 10
        values = self.values.tolist() + [by_key[key] for key in new_keys]
        dtype = np.int64 if all(map(_fits_int64, values)) else object
        both = Ids(np.array(values, dtype), self.side)
        return both, both._rows_of(codes, ids)


def _fits_int64(value: int | str) -> bool:
    return isinstance(value, int) and abs(value) < _INT64_LIMIT


def are_many(ids: Any) -> bool:
    """Whether this is a collection of ids, and not one."""
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        return False
    return getattr(ids, "shape", None) != ()


def flat_ids(ids: Any) -> list[Any]:
    """The ids in a list, an array or a column of any library."""
    if len(getattr(ids, "shape", (0,))) != 1:
        raise InputError(f"the ids have shape {tuple(ids.shape)}: pass a flat list")
    return ids.tolist() if hasattr(ids, "tolist") else as_list(ids)


def check_ratings(
    pairs: Any, ratings: Any, names: Any = None, events: bool = False
) -> tuple[tuple[Any, Any], np.ndarray]:
    """The id columns and the finite ratings, or with `events` the counts.

    A sparse matrix stands for both, with its positions as ids. A pair without a count
    is one event, and one with a count of zero is none.
    """
    if is_sparse(pairs) and ratings is None:
        entries = pairs.tocoo()
        pairs = np.column_stack(entries.coords)
        ratings = entries.data
    if ratings is None and events:
        columns = id_columns(pairs, names)
        if not len(columns[0]):
            raise InputError("pairs is empty: pass a (user, item) for each event")
        return columns, np.ones(len(columns[0]))
    if ratings is None:
        raise InputError(
            "ratings is missing: pass one for each row of pairs, "
            'as in (frame[["user", "item"]], frame["rating"])'
        )
    ratings = aligned(ratings, "ratings", first_axis(pairs), "pairs")
    columns = id_columns(pairs, names)
    values = as_array(ratings, "ratings", 1)
    if len(values) != len(columns[0]):
        raise InputError(
            f"ratings has {len(values)} entries for {len(columns[0])} pairs: "
            "pass one for each"
        )
    return _counted(columns, values) if events else (columns, values)


def _counted(
    columns: tuple[Any, Any], counts: np.ndarray
) -> tuple[tuple[Any, Any], np.ndarray]:
    """The rows that have any events."""
    faulty = np.flatnonzero((counts < 0) | (counts > MOST_COUNT))
    if len(faulty):
        raise InputError(
            f"the count at position {faulty[0]} is {counts[faulty[0]]:g}: counts must "
            f"be from 0 to {MOST_COUNT:g}, so remove or correct it"
        )
    some = counts > 0
    if not some.any():
        raise InputError("every count is zero: pass at least one event")
    users, items = columns
    return (users[some], items[some]), counts[some].astype(np.float64)


def summed_counts(
    rows: np.ndarray, columns: np.ndarray, counts: np.ndarray, shape: tuple[int, int]
) -> csr_array:
    """The matrix of events, in which those of a repeated cell add up."""
    return csr_array((counts, (rows, columns)), shape=shape)


def last_ratings(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]
) -> csr_array:
    """The matrix of ratings, zeros included. Of a repeated cell, the last counts."""
    cells = rows.astype(np.int64) * shape[1] + columns
    order = np.argsort(cells, kind="stable")
    cells = cells[order]
    is_last = np.append(cells[1:] != cells[:-1], True)
    kept = order[is_last]
    return csr_array((values[kept], (rows[kept], columns[kept])), shape=shape)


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
