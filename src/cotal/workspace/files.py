"""Text in and out of files: bounded reads, and writes that are never seen half done."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from cotal.system.files import create_private_folder, open_descriptor, put_in_place
from cotal.wire import limits
from cotal.wire.errors import CotalError


def read_text(path: Path, errors: str = "strict") -> str:
    """Reads a file that a person wrote, without its byte order mark and with plain newlines."""
    try:
        with path.open("rb") as file:
            return read_stream(file, str(path), errors)
    except FileNotFoundError:
        raise CotalError(f"{path} does not exist: check the path.", "not-found") from None
    except OSError as error:
        raise CotalError(f"Cannot read {path}: {error.strerror}.") from None


def read_stream(stream: BinaryIO, label: str, errors: str = "strict") -> str:
    data = stream.read(limits.FILE_BYTES + 1)
    check_size(len(data), label)
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors).read()
    except UnicodeDecodeError:
        raise CotalError(f"{label} is not UTF-8 text: save it as UTF-8.") from None


def check_size(size: int, label: str) -> None:
    if size > limits.FILE_BYTES:
        raise CotalError(
            f"{label} is larger than the limit of {limits.FILE_BYTES // limits.MIB} MiB: shorten it.",
            "resource-exhausted",
        )


def make_private_folder(folder: Path) -> None:
    """Makes a private folder. Unlike `mkdir`, it makes each missing parent private too, such as $COTAL_HOME."""
    if not folder.is_dir() and folder != folder.parent:  # a drive may be missing
        make_private_folder(folder.parent)
        try:
            create_private_folder(folder)
        except FileExistsError:
            if not folder.is_dir():
                raise


@contextmanager
def whole_file(path: Path, *, private: bool, replace: bool) -> Iterator[BinaryIO]:
    """Gives a draft to write, which becomes the file only if the block ends well."""
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    descriptor = open_descriptor(draft, os.O_WRONLY | os.O_EXCL, private=private)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        put_in_place(draft, path, replace=replace)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str, *, private: bool = False, replace: bool = True) -> None:
    """Puts a whole file in place, making its folder. Without `replace`, an existing one is "already-exists"."""
    try:
        if private:
            make_private_folder(path.parent)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
        with whole_file(path, private=private, replace=replace) as file:
            file.write(text.encode())
    except OSError as error:
        if isinstance(error, FileExistsError) and os.path.lexists(path):
            raise CotalError(f"{path} already exists: choose another name.", "already-exists") from None
        raise CotalError(f"Cannot write {path}: {error.strerror}.", "failed-precondition") from None


def write_json(path: Path, value: object, *, private: bool = False, replace: bool = True) -> None:
    write_text(path, msgspec.json.encode(value).decode(), private=private, replace=replace)
