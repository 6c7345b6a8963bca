"""Windows tells of a change only some time after it, which is no ground for trust. So everything counts as changed."""

from collections.abc import Collection
from pathlib import Path


class FolderWatch:
    descriptor: int | None = None

    def close(self) -> None: ...

    def begin(self, key: Path) -> None: ...

    def add(self, key: Path, folder: Path, *, deep: bool = False, skip: Collection[str] = ()) -> None: ...

    def has_changed(self, key: Path) -> bool:
        return True

    def read_news(self) -> None: ...
