"""Texts to index, from files, folders and tables."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from commonsvd.cli.inputs.mail import (
    HEAD,
    MAIL_ENDINGS,
    is_in_maildir,
    is_mbox,
    looks_like_mail,
    mail_texts,
)
from commonsvd.errors import InputError
from commonsvd.io.files.loaded import refusing
from commonsvd.io.files.text import ending, read_bytes, read_text
from commonsvd.io.files.wording import option
from commonsvd.io.pictures.images import list_files
from commonsvd.io.tabular.grids import choose_columns
from commonsvd.io.tabular.tables import place, read_table

_PLAIN = (".txt", ".text", ".md", ".markdown", ".rst", ".org", ".tex", ".log")
TEXT_ENDINGS = (*_PLAIN, *MAIL_ENDINGS, "")
_GRIDS = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods")
TABLE_ENDINGS = (*_GRIDS, ".parquet", ".jsonl", ".ndjson")
_TEXT_COLUMNS = ("text", "body", "content", "contents", "abstract", "document")
# Two words in Latin letters, or a character of a script that may not use spaces.
_WORDS = r"[A-Za-z][^ ]* +[^ ]*[A-Za-z]|[^\x00-\x7f]"
_NAME_COLUMNS = ("name", "id", "_id", "title")
_LONGEST_NAME = 3  # words; a longer first cell may as well be a document
_SAMPLE = 1000  # cells, which show what a column holds
_WORDED_SHARE = 0.2  # of the filled cells; low, as titles of one word are texts too
_CLEAR_LEAD = 3  # times the characters of the next column, so that there is no doubt


@dataclass
class Corpus:
    """Each document's text, name and file.

    `read` lists every file that was read, even if it held no document.
    """

    texts: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def append(self, text: str, name: str) -> None:
        self.texts.append(text)
        self.names.append(name)


def read_corpus(
    paths: Sequence[Path],
    *,
    column: str | None = None,
    names: str | None = None,
    lines: bool = False,
    may_be_empty: bool = False,
    **options: Any,
) -> Corpus:
    """A document for each text file, message or row of a table.

    With `lines`, each line of a text is one. Folders are searched in depth.
    """
    corpus = Corpus()
    for given in paths:
        if given.is_dir():
            files = _files_in(given, bool(column), corpus, may_be_empty)
        else:
            files = {given: ending(given)}
        for path, kind in files.items():
            if column or (kind in TABLE_ENDINGS and not lines):
                _read_rows(path, column, names, options, corpus)
            else:
                _read_texts(path, kind, lines, options.get("encoding"), corpus)
            corpus.read.append(str(path))
            corpus.files += [str(path)] * (len(corpus.texts) - len(corpus.files))
    if not corpus.texts and not may_be_empty:
        raise InputError(
            f"{paths[0]} holds no documents: give text files, a folder of them, or a "
            "table"
        )
    if len(corpus.texts) == 1 and not lines and not may_be_empty:
        corpus.notes.append(
            f"{corpus.names[0]} is the only document; {option('lines', True)} makes "
            "one of each line"
        )
    return corpus


def _files_in(
    folder: Path, tables: bool, corpus: Corpus, may_be_empty: bool
) -> dict[Path, str]:
    """The files to read, with their endings."""
    visible = [(path, ending(path)) for path in list_files(folder)]
    endings = TABLE_ENDINGS if tables else TEXT_ENDINGS
    wanted = {}
    others = set()
    for path, kind in visible:
        unnumbered = kind.rstrip(".0123456789")  # as rotated logs are numbered
        if unnumbered in endings or (not tables and is_in_maildir(path)):
            wanted[path] = kind
        else:
            others.add(kind)
    if others:
        count = len(visible) - len(wanted)
        kinds = ", ".join(sorted(others))
        skipped = f"{count} files ({kinds}) in {folder} were left out"
        if not wanted and not may_be_empty:
            raise InputError(
                f"{skipped}, and none is left: name the files themselves, or give "
                f"{option('column')} for tables"
            )
        corpus.notes.append(skipped)
    return wanted


def _read_texts(
    path: Path, kind: str, lines: bool, encoding: str | None, corpus: Corpus
) -> None:
    for name, text in _documents_in(path, kind, encoding):
        if not lines:
            corpus.append(text, name)
            continue
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                corpus.append(line, f"{name} line {number}")


def _documents_in(path: Path, kind: str, encoding: str | None) -> list[tuple[str, str]]:
    """Names and texts. Mail is known by its headers, whatever its file is called."""
    if kind in _PLAIN:  # read only once, as they seldom hold mail
        text = read_text(path, encoding)
        head = text[:HEAD]
        if "From" not in head or not looks_like_mail(head.encode(errors="replace")):
            return [(str(path), text)]
    content = read_bytes(path).removeprefix(BOM_UTF8)
    if kind not in MAIL_ENDINGS and not looks_like_mail(content[:HEAD]):
        return [(str(path), read_text(path, encoding))]
    with refusing(path):
        texts = mail_texts(content, encoding)
    if is_mbox(content):
        return [
            (f"{path} message {number}", text) for number, text in enumerate(texts, 1)
        ]
    return [(str(path), texts[0])]


def _read_rows(
    path: Path,
    column: str | None,
    names: str | None,
    options: dict[str, Any],
    corpus: Corpus,
) -> None:
    """Add a document for each row of a table."""
    is_named = any(map(str.isalpha, column or ""))
    if is_named and options.get("header") is None:  # a name implies a row of names
        options = {**options, "header": True}
    frame = read_table(path, text=True, **options)
    chosen = _named(frame, column, path) if column else [_text_column(frame, path)]
    header_is_guessed = options.get("header") is None and ending(path) in _GRIDS
    if header_is_guessed and len(chosen[0].split()) > _LONGEST_NAME:
        remedy = f"pass {option('header', True)} or {option('header', False)}"
        raise InputError(
            f"{path}: {chosen[0]!r:.60} may be a name or a document: {remedy}"
        )
    if len(frame) and not any((frame[name] != "").any() for name in chosen):
        raise InputError(
            f"{path}: the column {chosen[0]!r} is empty: fill it, or choose another "
            f"with {option('column')}"
        )

    labels = _named(frame, names, path) if names else _usual(frame, _NAME_COLUMNS)[:1]
    corpus.texts += map("\n".join, _cells_by_row(frame, chosen))
    for row, cells in enumerate(_cells_by_row(frame, labels)):
        corpus.names.append(" ".join(cells).strip() or f"{path} {place(frame, row)}")
    corpus.notes += frame.attrs["notes"]
    if not column:
        corpus.notes.append(
            f"the texts are column {chosen[0]!r} of {path}; {option('column')} chooses "
            "others"
        )


def _cells_by_row(frame: Any, columns: list[Any]) -> Iterable[tuple[str, ...]]:
    if not columns:
        return [()] * len(frame)
    return zip(*(frame[name].tolist() for name in columns), strict=True)


def _usual(frame: Any, usual_names: tuple[str, ...]) -> list[Any]:
    """The columns with these names, in any case, in the order of the names."""
    known = {str(name).strip().lower(): name for name in frame.columns}
    return [known[name] for name in usual_names if name in known]


def _named(frame: Any, wanted: str, path: Path) -> list[Any]:
    positions = choose_columns(list(frame.columns), wanted, path)
    return [frame.columns[position] for position in positions]


def _text_column(frame: Any, path: Path) -> Any:
    """The column with a name such as "text", or else by far the longest one."""
    usual = _usual(frame, _TEXT_COLUMNS)
    if len(usual) == 1:
        return usual[0]
    sizes = {name: frame[name].str.len().sum() for name in frame.columns}
    longest, *others = sorted(sizes, key=sizes.__getitem__, reverse=True)
    # Where the texts are absent, the longest column is one of ids or dates, which hold
    # no run of words.
    sample = frame[longest].head(_SAMPLE)
    worded = sample.str.contains(_WORDS).sum() > _WORDED_SHARE * (sample != "").sum()
    has_rival = others and sizes[longest] < _CLEAR_LEAD * sizes[others[0]]
    if not worded or has_rival:
        filled = ", ".join(name for name in frame.columns if sizes[name])
        raise InputError(
            f"{path} has no clear column of texts (filled: {filled}): fill one, or "
            f"choose it with {option('column')}"
        )
    return longest
