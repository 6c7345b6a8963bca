"""From source text to a program that can run, or to everything that is wrong with it."""

import msgspec

from cotal.lang import limits, tree
from cotal.lang.calls import check_calls
from cotal.lang.data import digest
from cotal.lang.names import Names
from cotal.lang.parser import parse
from cotal.lang.problems import Problem, ProblemList
from cotal.lang.subset import check_subset

DEFAULT_FILE = "program.cotal.js"


class Checked(msgspec.Struct, frozen=True):
    """A program after its check. `tree` is None when any of the problems is an error."""

    tree: tree.SyntaxTree | None
    program_hash: str
    problems: list[Problem]


@limits.deep_recursion()
def check(source: str, file: str = DEFAULT_FILE) -> Checked:
    source = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    encoded = source.encode(errors="replace")
    if len(encoded) > limits.SOURCE_BYTES:
        findings = ProblemList("", file)
        findings.add("L1008", 0, "The program is larger than 1 MiB.", "Keep data in files that agents read.")
        return Checked(None, "", findings.problems())
    findings = ProblemList(encoded.decode(), file)
    program = parse(findings)
    if program:
        check_subset(program, findings)
        names = Names(findings)
        names.visit(program)
        check_calls(program, names.calls, findings)
    runnable = None
    if all(problem.severity == "warning" for problem in findings.problems()):
        try:
            runnable = msgspec.convert(program, tree.SyntaxTree, from_attributes=True)
        except msgspec.ValidationError as error:
            # esprima lets a few malformed patterns through, such as `[a + b] = c`.
            findings.add("L1008", 0, f"The program is not valid JavaScript: {error}.")
    return Checked(runnable, digest({"source": findings.source}), findings.problems())
