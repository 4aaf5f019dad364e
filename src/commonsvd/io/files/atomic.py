"""Writing a file whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from commonsvd.errors import InputError


def check_writable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder: give a file name")
    if not path.parent.is_dir():
        raise InputError(
            f"cannot write {path}: the folder {path.parent} does not exist"
        )


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path of the same ending, which replaces `path` on success."""
    check_writable(Path(path))
    target = Path(path).resolve()  # write through a link, not over it
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is not a regular file: give a file name")
    temporary = target.with_name(
        f".{os.urandom(6).hex()}.partial{''.join(Path(path).suffixes[-2:])}"
    )
    try:
        temporary.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.filename in (None, str(temporary)):
            cause = (
                error.strerror
                or f"could not be written ({error}): check the free space"
            )
            raise OSError(error.errno or errno.EIO, cause, str(path)) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def new_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary folder, which becomes `path` on success. No file is lost."""
    target = Path(path).resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{path} exists, and would be lost: give a new folder's name")
    temporary = target.with_name(f".{os.urandom(6).hex()}.partial")
    temporary.mkdir()
    try:
        yield temporary
        if target.exists():
            target.rmdir()
        temporary.rename(target)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
