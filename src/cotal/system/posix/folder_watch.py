"""Says which folders have changed, so that what was learnt about the others can be trusted.

Linux queues the news before a write returns, so the answer is exact. Elsewhere everything always counts as changed.
"""

import contextlib
import ctypes
import os
import struct
import sys
import threading
from collections.abc import Collection
from pathlib import Path

_EVENTS = 0x0FC6 | 0x0100_0000  # a write, a change of mode, a move, a creation or a deletion; folders only
_DROPPED = 0x8000  # the folder is gone, and so is its watch
_HEADER = struct.Struct("iIII")


class FolderWatch:
    """Watches groups of folders, each under a key. It is safe to use from several threads."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._lock = threading.Lock()
        self._keys: dict[int, set[Path]] = {}
        self._unchanged: set[Path] = set()
        descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if sys.platform == "linux" else -1
        self.descriptor: int | None = descriptor if descriptor >= 0 else None  # readable when there is news

    def close(self) -> None:
        with self._lock:
            if self.descriptor is not None:
                os.close(self.descriptor)
            self.descriptor = None

    def begin(self, key: Path) -> None:
        """Counts a group as unchanged from now on. Add its folders next, and read them after that."""
        self.read_news()
        with self._lock:
            self._unchanged.add(key)

    def add(self, key: Path, folder: Path, *, deep: bool = False, skip: Collection[str] = ()) -> None:
        """Adds a folder to a group, and with `deep` all the folders in it whose paths are not in `skip`."""
        folders = [str(folder)]
        while folders and self._add_one(key, path := folders.pop()):
            with contextlib.suppress(OSError):  # it has just gone, which its parent reports
                entries = os.scandir(path) if deep else ()
                folders += [e.path for e in entries if e.is_dir(follow_symlinks=False) and e.path not in skip]

    def _add_one(self, key: Path, path: str) -> bool:
        with self._lock:
            watch = -1
            if self.descriptor is not None:
                watch = self._libc.inotify_add_watch(self.descriptor, os.fsencode(path), _EVENTS)
            if watch >= 0:
                self._keys.setdefault(watch, set()).add(key)
            elif self.descriptor is None or Path(path).exists():  # as when the user's watches have run out
                self._unchanged.discard(key)
                return False
        return True

    def has_changed(self, key: Path) -> bool:
        self.read_news()
        return key not in self._unchanged

    def read_news(self) -> None:
        with self._lock, contextlib.suppress(BlockingIOError):
            while self.descriptor is not None:
                data, offset = os.read(self.descriptor, 1 << 16), 0
                while offset < len(data):
                    watch, mask, _, length = _HEADER.unpack_from(data, offset)
                    offset += _HEADER.size + length
                    if watch == -1:  # the queue overflowed
                        self._unchanged.clear()
                    self._unchanged -= self._keys.get(watch, set())
                    if mask & _DROPPED:
                        self._keys.pop(watch, None)
