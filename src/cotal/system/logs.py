"""Log files that keep to a size."""

import logging
import os
import shutil
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path


def log_to(file: Path, most_bytes: int, kept: int) -> None:
    """Sends this process's log to a file, which becomes FILE.1 when it is full."""
    handler = RotatingFileHandler(file, "a", most_bytes, kept, encoding="utf-8", errors="backslashreplace")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])


def rotate_in_place(file: Path, most_bytes: int) -> None:
    """Moves the end of a full log to FILE.1 and empties it. Other processes may go on appending to it."""
    with suppress(OSError):
        if file.stat().st_size <= most_bytes:
            return
        with file.open("r+b") as full:
            full.seek(-most_bytes, os.SEEK_END)
            with suppress(OSError), Path(f"{file}.1").open("wb") as old:  # on a full disk it is emptied too
                shutil.copyfileobj(full, old)
            full.truncate(0)
