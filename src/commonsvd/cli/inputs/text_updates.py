"""Bringing a text index up to date with its files.

An index keeps each document's file in `sources_`, relative to the index's own folder, so that the two can move
together. An index without that field is placed by the names of its documents.
"""

# There is a path for each item, and strings are many times faster than Path objects.
# ruff: noqa: PTH110, PTH113, PTH118

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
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

    index.sources_ = [
        name and relative(folder) + name for folder, name in map(os.path.split, files)
    ]


def update_index(
    index: Any, corpus: Corpus, given: Sequence[Path], index_path: Path
) -> Changes:
    """Add the corpus's new documents, and remove those that the `given` files and folders no longer hold."""
    texts = [index.documents_[k] for k in range(len(index.documents_))]
    names = [index.name(k) for k in range(len(texts))]
    files = _indexed_files(
        index.sources_ or [""] * len(names), names, given, index_path
    )
    offered = real_paths(corpus.files)
    _claim_rows(files, names, texts, offered, corpus)

    places = defaultdict(list)
    for k in reversed(range(len(texts))):
        places[files[k], _own_name(names[k], files[k]), texts[k]].append(k)
    new, kept = [], set()
    for k, (file, name, text) in enumerate(
        zip(offered, corpus.names, corpus.texts, strict=True)
    ):
        if same := places.get((file, _own_name(name, file), text)):
            kept.add(place := same.pop())
            names[place] = name  # its line may have moved
        else:
            new.append(k)

    gone = gone_files(set(files), given) | set(real_paths(corpus.read))
    left = [k for k in range(len(texts)) if k in kept or files[k] not in gone]
    elsewhere = {(names[k], texts[k]) for k in left if k not in kept}
    new = [k for k in new if (corpus.names[k], corpus.texts[k]) not in elsewhere]
    new_texts, new_names = (
        [corpus.texts[k] for k in new],
        [corpus.names[k] for k in new],
    )

    changes = Changes(len(new), len(texts) - len(left))
    if changes.removed:
        _fit_again(
            index,
            [texts[k] for k in left] + new_texts,
            [names[k] for k in left] + new_names,
        )
    else:
        index.names_ = names
        if new:
            index.add(new_texts, new_names)
    record_sources(
        index, [files[k] for k in left] + [offered[k] for k in new], index_path
    )
    return changes


def _own_name(name: str, file: str) -> str:
    """A row's id, or "" for a name that only says where the document is."""
    return (
        ""
        if file and os.path.split(_PART.sub("", name))[1] == os.path.split(file)[1]
        else name
    )


def _claim_rows(
    files: list[str],
    names: list[str],
    texts: list[str],
    offered: list[str],
    corpus: Corpus,
) -> None:
    """Settle the `files` of indexed rows that are known by ids."""
    tables: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for file, name, text in zip(offered, corpus.names, corpus.texts, strict=True):
        if _own_name(name, file):
            tables[file].add((name, text))
    by_file, by_id = defaultdict(list), defaultdict(list)
    for k, (file, name) in enumerate(zip(files, names, strict=True)):
        if not file:
            by_id[name].append(k)
        elif file in tables and _own_name(name, file):
            by_file[file].append(k)
    for file, rows in tables.items():
        ids = {name for name, _ in rows}
        contents = {text for _, text in rows}
        if not any(names[k] in ids or texts[k] in contents for k in by_file[file]):
            for k in by_file[
                file
            ]:  # the file now holds a new batch, and no longer speaks for the last one
                files[k] = ""
        # Rows of unknown origin are this table's if it has most of them unchanged. Other tables may use the same ids.
        unplaced = [k for name in ids for k in by_id.get(name, ()) if not files[k]]
        unchanged = [k for k in unplaced if (names[k], texts[k]) in rows]
        edited = (
            [k for k in unplaced if len(by_id[names[k]]) == 1]
            if 2 * len(unchanged) >= len(unplaced)
            else []
        )
        for k in {*unchanged, *edited}:
            files[k] = file


def _indexed_files(
    sources: list[str], names: list[str], given: Sequence[Path], index_path: Path
) -> list[str]:
    """The real path of each indexed document's file, or ""."""
    roots = [Path(path).resolve() for path in given]
    bases = [
        index_path.parent.resolve(),
        Path.cwd(),
        *(base for root in roots for base in (root, *root.parents)),
    ]
    paths = [
        source or _path_in(name) for source, name in zip(sources, names, strict=True)
    ]
    groups = defaultdict(list)
    for path, source in dict(zip(paths, sources, strict=True)).items():
        if path:
            groups[_top_folder(path), bool(source)].append(path)
    located = {"": ""}
    for (folder, recorded), members in groups.items():
        located |= zip(
            members,
            _locate(folder, members, recorded, list(dict.fromkeys(bases))),
            strict=True,
        )
    return [located[path] for path in paths]


def _path_in(name: str) -> str:
    """The file that a document's name may be that of."""
    path = _PART.sub("", name)
    has_ending = ending(path) in {*TEXT_ENDINGS, *TABLE_ENDINGS} - {""}
    return (
        path
        if has_ending or os.sep in path or path != name or os.path.isfile(path)
        else ""
    )


def _top_folder(path: str) -> str:
    """The first folder that a path names, with any steps upward before it."""
    folders = Path(path).parts[:-1]
    upward = next(
        (k for k, folder in enumerate(folders) if folder != ".."), len(folders)
    )
    return str(Path(*folders[: upward + 1])) if folders else ""


def _locate(
    folder: str, paths: list[str], recorded: bool, bases: list[Path]
) -> list[str]:
    """Paths that share a top folder, from the base at which most of them are. The index's folder comes first."""
    probes = paths[:: 1 + len(paths) // _PROBES] + [folder] * bool(folder)

    def found_at(base: Path, climb: bool) -> int:
        return sum(os.path.exists(_below(base, path, climb)) for path in probes)

    base, climb = bases[0], True
    if not (recorded and found_at(base, climb)):
        places = [(base, climb) for climb in (True, False) for base in bases]
        base, climb = max(places, key=lambda place: found_at(*place))
    if not recorded and not found_at(base, climb):
        return [""] * len(paths)
    return real_paths([_below(base, path, climb) for path in paths])


def _below(base: Path, path: str, climb: bool) -> str:
    """Without `climb`, steps upward are dropped, as for an index that was moved alone."""
    return os.path.join(base, path if climb else re.sub(r"^(\.\.[/\\])+", "", path))


def _fit_again(index: Any, texts: list[str], names: list[str]) -> None:
    """So that neither the words nor the components keep a trace of what is gone."""
    if not texts:
        raise InputError(
            "no document would be left in the index: check the folder, or delete the index"
        )
    if index.n_components is not None:
        index.n_components = min(index.n_components, len(texts))
    index.fit(texts, names=names)
