"""Runs a program in the simulator."""

from cotal.lang.checker import check
from cotal.lang.simulator import read_script, simulate


def report(source, args=None, **script):
    checked = check(source)
    assert checked.tree, "\n".join(map(str, checked.problems))
    return simulate(checked.tree, checked.program_hash, read_script(script), args=args)


def logged(source, **script):
    done = report(source, **script)
    assert done.failure is None, done.failure
    return [value for line in done.log for value in line.values]


def code(source, **script):
    return report(source, **script).failure.code
