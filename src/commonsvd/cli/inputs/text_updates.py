"""Bringing a text index up to date with its files.

An index keeps each document's file in `sources_`, relative to the index's own folder,
so that the two can move together. An index without that field is placed by the names of
its documents.
"""

# There is a path for each item, and strings are many times faster than Path objects.
# ruff: noqa: PTH110, PTH113, PTH118

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from commonsvd.cli.inputs.corpora import TABLE_ENDINGS, TEXT_ENDINGS, Corpus
from commonsvd.cli.inputs.updates import Changes, gone_files, real_paths
from commonsvd.errors import InputError
from commonsvd.io.files.text import ending

_PART = re.compile(r"( (line|row|record|message) \d+)+$")
_PROBES = 100  # files, which show where a folder is


def record_sources(index: Any, files: Sequence[str], index_path: Path) -> None:
    """`files` are real paths, or "" for a document that has no file."""
    home = index_path.parent.resolve()

    @cache
    def relative(folder: str) -> str:
        with suppress(ValueError):  # on another drive
            folder = os.path.relpath(folder, home)
        return "" if folder == "." else Path(folder).as_posix() + "/"

    sources = []
    for folder, name in map(os.path.split, files):
        sources.append(relative(folder) + name if name else "")
    index.sources_ = sources


@dataclass
class _IndexedDocuments:
    """Each document's real file, or "" if it has none, and its name and text."""

    files: list[str]
    names: list[str]
    texts: list[str]

    def __len__(self) -> int:
        return len(self.texts)

    def identity(self, k: int) -> tuple[str, str, str]:
        """What stays the same when a document only moves within its file."""
        return self.files[k], _own_name(self.names[k], self.files[k]), self.texts[k]

    def content(self, k: int) -> tuple[str, str]:
        return self.names[k], self.texts[k]

    def at(self, positions: list[int]) -> "_IndexedDocuments":
        return _IndexedDocuments(
            [self.files[k] for k in positions],
            [self.names[k] for k in positions],
            [self.texts[k] for k in positions],
        )


def update_index(
    index: Any, corpus: Corpus, given: Sequence[Path], index_path: Path
) -> Changes:
    """Add the corpus's new documents, and remove those that `given` no longer holds."""
    texts = [index.documents_[k] for k in range(len(index.documents_))]
    names = [index.name(k) for k in range(len(texts))]
    sources = index.sources_ or [""] * len(names)
    indexed = _IndexedDocuments(
        _indexed_files(sources, names, given, index_path), names, texts
    )
    offered = _IndexedDocuments(real_paths(corpus.files), corpus.names, corpus.texts)
    _claim_rows(indexed, offered)
    matched, unmatched = _match(indexed, offered)

    # A file that was read again has lost any document that it does not offer now.
    gone = gone_files(set(indexed.files), given) | set(real_paths(corpus.read))
    staying = [
        k for k, file in enumerate(indexed.files) if k in matched or file not in gone
    ]
    elsewhere = {indexed.content(k) for k in staying if k not in matched}
    kept = indexed.at(staying)
    new = offered.at([k for k in unmatched if offered.content(k) not in elsewhere])

    changes = Changes(len(new), len(indexed) - len(kept))
    if changes.removed:
        _fit_again(index, kept.texts + new.texts, kept.names + new.names)
    else:
        index.names_ = kept.names
        if changes.added:
            index.add(new.texts, new.names)
    record_sources(index, kept.files + new.files, index_path)
    return changes


def _match(
    indexed: _IndexedDocuments, offered: _IndexedDocuments
) -> tuple[set[int], list[int]]:
    """The indexed documents that are offered again, and the offered ones that are new.

    The former take their present names, since their lines may have moved.
    """
    places = defaultdict(list)
    for k in reversed(range(len(indexed))):  # so that equal ones are popped in order
        places[indexed.identity(k)].append(k)
    matched = set()
    unmatched = []
    for k in range(len(offered)):
        same = places.get(offered.identity(k))
        if same:
            place = same.pop()
            matched.add(place)
            indexed.names[place] = offered.names[k]
        else:
            unmatched.append(k)
    return matched, unmatched


def _own_name(name: str, file: str) -> str:
    """A row's id, or "" for a name that only says where the document is."""
    if file and os.path.split(_PART.sub("", name))[1] == os.path.split(file)[1]:
        return ""
    return name


def _claim_rows(indexed: _IndexedDocuments, offered: _IndexedDocuments) -> None:
    """Settle the files of the indexed rows that are known by ids."""
    tables: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for k, file in enumerate(offered.files):
        if _own_name(offered.names[k], file):
            tables[file].add(offered.content(k))
    by_file = defaultdict(list)
    unplaced_by_id = defaultdict(list)
    for k, (file, name) in enumerate(zip(indexed.files, indexed.names, strict=True)):
        if not file:
            unplaced_by_id[name].append(k)
        elif file in tables and _own_name(name, file):
            by_file[file].append(k)
    for file, rows in tables.items():
        _release_last_batch(indexed, by_file[file], rows)
        for k in _rows_of_table(indexed, unplaced_by_id, rows):
            indexed.files[k] = file


def _release_last_batch(
    indexed: _IndexedDocuments, positions: list[int], rows: set[tuple[str, str]]
) -> None:
    """A file that shares no id or text with its indexed rows holds a new batch.

    It no longer speaks for those rows, which stay in the index without a file.
    """
    ids = {name for name, _ in rows}
    texts = {text for _, text in rows}
    if any(indexed.names[k] in ids or indexed.texts[k] in texts for k in positions):
        return
    for k in positions:
        indexed.files[k] = ""


def _rows_of_table(
    indexed: _IndexedDocuments, by_id: dict[str, list[int]], rows: set[tuple[str, str]]
) -> set[int]:
    """The indexed rows of unknown origin that belong to the table with these `rows`.

    Other tables may use the same ids. So a row with another text counts as edited only
    if the table has at least half of the candidates unchanged.
    """
    ids = {name for name, _ in rows}
    candidates = [
        k for name in ids for k in by_id.get(name, ()) if not indexed.files[k]
    ]
    unchanged = {k for k in candidates if indexed.content(k) in rows}
    if 2 * len(unchanged) < len(candidates):
        return unchanged
    return unchanged | {k for k in candidates if len(by_id[indexed.names[k]]) == 1}


def _indexed_files(
    sources: list[str], names: list[str], given: Sequence[Path], index_path: Path
) -> list[str]:
    """The real path of each indexed document's file, or ""."""
    bases = [index_path.parent.resolve(), Path.cwd()]
    for given_path in given:
        root = Path(given_path).resolve()
        bases += [root, *root.parents]
    bases = list(dict.fromkeys(bases))
    paths = [
        source or _path_in(name) for source, name in zip(sources, names, strict=True)
    ]
    groups = defaultdict(list)
    for path, source in dict(zip(paths, sources, strict=True)).items():
        if path:
            groups[_top_folder(path), bool(source)].append(path)
    located = {"": ""}
    for (folder, recorded), members in groups.items():
        found = _locate(folder, members, recorded, bases)
        located.update(zip(members, found, strict=True))
    return [located[path] for path in paths]


def _path_in(name: str) -> str:
    """The file that a document's name may be that of."""
    path = _PART.sub("", name)
    has_ending = ending(path) in {*TEXT_ENDINGS, *TABLE_ENDINGS} - {""}
    if has_ending or os.sep in path or path != name or os.path.isfile(path):
        return path
    return ""


def _top_folder(path: str) -> str:
    """The first folder that a path names, with any steps upward before it."""
    folders = []
    for folder in Path(path).parts[:-1]:
        folders.append(folder)
        if folder != "..":
            break
    return str(Path(*folders)) if folders else ""


def _locate(
    folder: str, paths: list[str], recorded: bool, bases: list[Path]
) -> list[str]:
    """The real paths of `paths`, which share a top folder.

    They are taken from the base at which most of them exist. For paths that the index
    has `recorded`, its own folder, the first base, wins if any exists there.
    """
    probes = paths[:: 1 + len(paths) // _PROBES]
    if folder:
        probes.append(folder)

    def found_at(place: tuple[Path, bool]) -> int:
        base, climb = place
        return sum(os.path.exists(_below(base, path, climb)) for path in probes)

    places = [(base, climb) for climb in (True, False) for base in bases]
    best = places[0]
    if not (recorded and found_at(best)):
        best = max(places, key=found_at)
    if not recorded and not found_at(best):
        return [""] * len(paths)
    base, climb = best
    return real_paths([_below(base, path, climb) for path in paths])


def _below(base: Path, path: str, climb: bool) -> str:
    """Without `climb`, steps upward are dropped, as for an index that moved alone."""
    if not climb:
        path = re.sub(r"^(\.\.[/\\])+", "", path)
    return os.path.join(base, path)


def _fit_again(index: Any, texts: list[str], names: list[str]) -> None:
    """So that neither the words nor the components keep a trace of what is gone."""
    if not texts:
        raise InputError(
            "no document would be left in the index: check the folder, or delete the "
            "index"
        )
    if index.n_components is not None:
        index.n_components = min(index.n_components, len(texts))
    index.fit(texts, names=names)
