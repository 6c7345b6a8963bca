"""The ways in which a running program goes wrong."""

from typing import Any

import msgspec


class ProgramFailure(msgspec.Struct, frozen=True, omit_defaults=True):
    """Why a step or a run failed. `thrown` holds the value of a program's own `throw`, as its only item."""

    code: str | None
    message: str
    kind: str = "runtime"
    detail: Any = None
    line: int | None = None
    thrown: list[Any] | None = None

    def __str__(self) -> str:
        where = f" (line {self.line})" if self.line else ""
        return f"{self.code}: {self.message}{where}" if self.code else f"{self.message}{where}"


class Abrupt(Exception):
    """Leaves a statement early. The innermost statement fills in `line`."""

    line: int | None = None


class Thrown(Abrupt):
    """A program's own `throw`."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Fault(Abrupt):
    """A failure that the program can catch, as the record `{code, kind, message, detail?}`."""

    def __init__(self, code: str, message: str, kind: str = "runtime", detail: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.kind = kind
        self.detail = detail

    def failure(self) -> ProgramFailure:
        return ProgramFailure(self.code, str(self), self.kind, self.detail, self.line)


class Halt(Abrupt):
    """Ends the run: no `catch` or `finally` sees it."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def brief(text: str) -> str:
    """Quotes a program's text, short and on one line, for a message."""
    return repr(text if len(text) <= 60 else text[:60] + "…")
