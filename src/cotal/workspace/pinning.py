"""Keeps a long-lived process on the version that it started with, when an upgrade replaces the installed files.

Modules are imported late, to start quickly. So the source of each that is not yet imported is kept in memory.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


class _Pinned(SourceLoader):
    """Both the finder and the loader."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}
        self.sources: dict[str, bytes] = {}

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if (file := self.files.get(name)) is None:
            return None
        if Path(file).is_file() and Path(file).read_bytes() == self.sources[file]:
            return None  # the usual way is quicker, as it has the bytecode
        return spec_from_file_location(name, file, loader=self)

    def get_filename(self, fullname: str) -> str:
        return self.files[fullname]

    def get_data(self, path: str) -> bytes:
        return self.sources[path]


_pinned = _Pinned()


def _modules(packages: Sequence[str]) -> Iterator[tuple[str, str]]:
    for top in [_PACKAGE / package for package in packages] or [_PACKAGE]:
        for folder, _, files in os.walk(top):
            package = ".".join(Path(folder).relative_to(_PACKAGE.parent).parts)
            for file in files:
                if file.endswith(".py"):
                    yield f"{package}.{file[:-3]}".removesuffix(".__init__"), f"{folder}/{file}"


def pin_code(*packages: str) -> None:
    """Pins the code of these packages of Cotal's, or of all. Only the first call counts."""
    if _pinned not in sys.meta_path:
        for name, file in _modules(packages):
            if name not in sys.modules:
                _pinned.files[name], _pinned.sources[file] = file, Path(file).read_bytes()
        sys.meta_path.insert(0, _pinned)
