"""The patch format that several hosts give their models for editing files."""

import re

_HEADER = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.+)$", re.MULTILINE)


def patched_files(patch: str) -> list[str]:
    return [path.strip() for path in _HEADER.findall(patch)]
