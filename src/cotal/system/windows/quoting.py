"""A person's shell may be PowerShell, cmd.exe or Git's bash. Where no quotes suit all three, PowerShell's are used."""

import re
import shlex
from collections.abc import Iterable

_PLAIN = re.compile(r"[\w+=:./-]+", re.ASCII)
_UNSAFE_IN_DOUBLE_QUOTES = re.compile(r'["“”„$`%!\x00-\x1f]|\\\\|\\$')
_SINGLE_QUOTE = re.compile(r"['‘’‚‛]")  # PowerShell takes each of these for one


def shell_quote(word: str) -> str:
    if _PLAIN.fullmatch(word):
        return word
    if not _UNSAFE_IN_DOUBLE_QUOTES.search(word):
        return f'"{word}"'
    return "'" + _SINGLE_QUOTE.sub(r"\g<0>\g<0>", word) + "'"


def shell_join(words: Iterable[str]) -> str:
    return " ".join(map(shell_quote, words))


def shell_split(line: str) -> list[str]:
    """Splits at white space outside quotes. A backslash is part of a path, and escapes nothing."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", ""
    return list(words)
