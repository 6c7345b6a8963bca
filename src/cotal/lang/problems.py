"""What the checker says about a program."""

import bisect
import re
from typing import Literal

import msgspec

from cotal.lang import limits
from cotal.lang.signatures import Signature

_FRAME_CHARS = 120

# Each code's title, and its fix unless the problem brings one of its own.
_CODES = {
    "L1001": ("Class", "Use a function that returns a record."),
    "L1002": ("`this`", "Pass the record as a parameter."),
    "L1003": ("`var`", "Use `const` or `let`."),
    "L1004": ("`in`", "Use `for (const k of keys(r))` or `has(r, k)`."),
    "L1005": ("Generator", "Build an array and return it."),
    "L1007": ("Regular expression", "Use contains, startsWith, endsWith or split."),
    "L1008": ("Syntax error", "Correct the syntax here."),
    "L1009": ("Body without braces", "Put the body in { }."),
    "L1010": ("Case falls through", "End it with break, return, continue or throw."),
    "L1011": ("Computed key", "Make the record first, then assign `r[k] = v`."),
    "L1012": ("Hole in an array", "Write `null` there."),
    "L1013": ("`with`", "Name the record at each use."),
    "L1015": ("Getter or setter", "Use a plain field or a function."),
    "L1016": ("`instanceof`", "Use `typeof`, or look at a field such as `code`."),
    "L1017": ("Label", "Use a flag, or move the loop into a function and return."),
    "L1018": ("Tagged template", "Call the function with a plain template."),
    "L1019": ("`new`", "Write a record or array; to fail, `throw { message }` or `assert`."),
    "L1020": ("Module syntax", "Keep the program in one file; the library needs no import."),
    "L1021": ("`delete`", "Leave the field out: `const { gone, ...rest } = r`."),
    "L1022": ("`do...while`", "Use `while (true)` and `break`."),
    "L1023": ("`await` outside an async function", "Mark the function `async`."),
    "L1024": ("`return` at the top level", "Report with `log`, and use `if` to skip the rest."),
    "L1025": ("Loose equality", "Use `===` or `!==`."),
    "L1026": ("Comma operator", "Write separate statements."),
    "L1027": ("`void`", "Write `undefined`."),
    "L1028": ("`__proto__`", "Choose another name."),
    "L1029": ("Unsupported syntax", "Remove it."),
    "L1030": ("BigInt", "Drop the `n`."),
    "L1031": ("Empty program", "Write at least one statement."),
    "L2001": ("Undeclared name", "Declare it with `const` or `let`, or correct the spelling."),
    "L2002": ("Reserved name", "Choose another name."),
    "L2003": ("Assignment to a constant", "Declare it with `let`, or use a new name."),
    "L2004": ("Use before declaration", "Move the declaration up."),
    "L2011": ("`Promise`", "Use parallel, race or fanOut."),
    "L2012": ("Host global", "A program reaches the world only through effects: leave this to an agent."),
    "L2013": ("Call not awaited", "Put `await` before it; for work at the same time use parallel, race or fanOut."),
    "L2032": ("Branch writes outside itself", "Return the value from the branch, and use the scope's result."),
    "L2033": ("Effect inside `once`", "Move it outside; only ask may be inside."),
    "L2034": ("Not a duration", 'Write one such as "90s".'),
    "L3011": ("Unknown option", "Remove it, or correct the spelling."),
    "L3012": ("Step without a name", 'Give it one, such as "build".'),
    "L3013": ("Step name is not a literal", "Write it as a string at the call; a repeated name is numbered for you."),
    "L3014": ("Malformed step name", 'Use up to 64 lower-case letters, digits and inner hyphens, such as "sign-off".'),
    "L3021": ("fanOut without keys", "Add `key: (item) => ...`, or give each item a string `id`."),
    "L3022": ("Worktree shared between branches", "Give each branch its own worktree."),
    "L3023": ("Branches without names", "Pass a record, so that steps are named after its fields."),
    "L3045": ("Probe is not a function", "Pass a function: `() => ...`."),
    "L3046": ("Missing option", "Give both `every` and `deadline`."),
    "L4022": ("Bad schema", 'Give `schema`, such as { days: "number" }, or {} for any record.'),
    "L5016": ("Unsupported effect", "Use checkpoint to involve a person."),
}


class Where(msgspec.Struct, frozen=True):
    file: str
    line: int
    column: int
    frame: str


class Callee(msgspec.Struct, frozen=True):
    signature: str
    doc: str
    example: str


class Problem(msgspec.Struct, frozen=True, omit_defaults=True):
    code: str
    severity: Literal["error", "warning"]
    title: str
    where: Where
    cause: str
    fix: str
    callee: Callee | None = None

    def __str__(self) -> str:
        where = self.where
        lines = [*where.frame.splitlines(), f"{self.cause} {self.fix}"]
        if self.callee:
            lines += f"Call: {self.callee.signature}", f"Example: {self.callee.example}"
        heading = f"{where.file}:{where.line}:{where.column}: {self.severity} {self.code}: {self.title}"
        return "\n  ".join([heading, *lines])


class ProblemList:
    """Gathers the problems of one source text."""

    def __init__(self, source: str, file: str) -> None:
        self.source = source
        self._file = file
        self._starts = [0, *(found.end() for found in re.finditer("\n", source))]
        self._problems: dict[str, dict[tuple[int, str], Problem]] = {"error": {}, "warning": {}}

    def line(self, offset: int) -> int:
        return bisect.bisect(self._starts, offset)

    def add(
        self, code: str, offset: int, cause: str, fix: str = "", callee: Signature | None = None, *, warn: bool = False
    ) -> None:
        severity: Literal["error", "warning"] = "warning" if warn else "error"
        found = self._problems[severity]
        if len(found) < limits.PROBLEMS:
            title, usual_fix = _CODES.get(code, ("Bad argument", "Correct the argument."))
            help = Callee(str(callee), callee.doc, callee.example) if callee else None
            problem = Problem(code, severity, title, self._where(offset), _printable(cause), fix or usual_fix, help)
            found[offset, code] = problem

    def problems(self) -> list[Problem]:
        found = self._problems["error"] | self._problems["warning"]
        return [found[place] for place in sorted(found)]

    def _where(self, offset: int) -> Where:
        line = self.line(offset)
        start = self._starts[line - 1]
        left = max(start, offset - _FRAME_CHARS // 2) if offset - start > _FRAME_CHARS - 20 else start
        text = _printable(self.source[left : left + _FRAME_CHARS].partition("\n")[0])
        return Where(self._file, line, offset - start + 1, f"{text}\n{' ' * (offset - left)}^")


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text[:400])
