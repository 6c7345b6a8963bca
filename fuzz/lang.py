"""Fuzzes Cotal Lang: any exception of Python's that gets out is a finding.

pip install atheris
python fuzz/lang.py checker -max_total_time=60
python fuzz/lang.py library -max_total_time=60
"""

import contextlib
import re
import sys
from pathlib import Path

import atheris

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

with atheris.instrument_imports(include=["cotal.lang"]):
    from cotal.lang import limits
    from cotal.lang.checker import check
    from cotal.lang.errors import Fault
    from cotal.lang.execution import GLOBALS
    from cotal.lang.members import _METHODS
    from cotal.lang.signatures import SIGNATURES
    from cotal.lang.simulator import Script, simulate

from tests.lang.test_checker import ACCEPTED, REFUSED  # noqa: E402

SOURCES = [*ACCEPTED, *(source for group in REFUSED.values() for source in group)]
SOURCES += [path.read_text() for path in ROOT.glob("examples/*.js")] + [each.example for each in SIGNATURES.values()]
SEEDS = [re.findall(r"\w+|=>|\.\.\.|.", source, re.DOTALL) for source in SOURCES if 0 < len(source) < 2_000]
TOKENS = sorted(
    {token for seed in SEEDS for token in seed} | {"?.", "??=", "**", "${", "\\u{", "😀", "1e999", "\u2028"}
)
VALUES = [
    *("undefined", "null", "true", "0", "-0", "1", "-1", "2.5", "36", "101", "1e21", "5e-324", "1.7e308", "0/0", "1/0"),
    *("-1/0", "''", "'a'", "'1s'", "'^a'", "'^('", "'😀'", "'\\ud800'", "'$`'", "'[1e999]'", "'__proto__'", "[]", "{}"),
    *("[1, 'a', null]", "[[1], [[]]]", "[{ id: 'a' }]", "[log, run]", "{ a: () => 1 }", "{ agent: 'a' }", "loop", "xs"),
    *("{ channel: 'a' }", "{ event: 'idle' }", "{ name: 'a', prompt: 'b' }", "{ decision: 'a', outcome: 'b' }"),
    *("(x) => x", "() => xs.pop()", "() => xs.push(1)", "() => { throw xs }", "map", "sleep", "{ '\\ud800': 1 }"),
]
METHODS = sorted({name for methods in _METHODS.values() for name in methods})
FUNCTIONS = [*GLOBALS, "json.parse", "json.stringify"]
OPERATORS = ["+", "-", "*", "/", "%", "**", "<", "===", "<<", ">>>", "&"]


def run(source):
    checked = check(source)
    "".join(map(str, checked.problems)).encode()
    if checked.tree:
        with contextlib.suppress(Fault):  # the script has no results
            simulate(checked.tree, "", Script())


def checker(data):
    dice = atheris.FuzzedDataProvider(data)
    tokens = list(dice.PickValueInList(SEEDS))
    while dice.remaining_bytes():
        at = dice.ConsumeIntInRange(0, len(tokens))
        new = [[], [dice.PickValueInList(TOKENS)], dice.PickValueInList(SEEDS)[:12], [dice.ConsumeUnicode(2)]]
        tokens[at : at + dice.ConsumeIntInRange(0, 2)] = dice.PickValueInList(new)
    run("".join(tokens))


def library(data):
    dice = atheris.FuzzedDataProvider(data)

    def value():
        return f"({dice.PickValueInList(VALUES)})"

    def call():
        arguments = ", ".join(value() for _ in range(dice.ConsumeIntInRange(0, 3)))
        signature = dice.PickValueInList(list(SIGNATURES.values()))
        options = "".join(f"{key}: {value()}, " for key in signature.options if dice.ConsumeBool())
        return dice.PickValueInList(
            [
                f"(true && {dice.PickValueInList(FUNCTIONS)})({arguments})",
                f"{value()}.{dice.PickValueInList(METHODS)}({arguments})",
                f"{value()} {dice.PickValueInList(OPERATORS)} {value()}",
                f"{value()}[{value()}] = {value()}[{value()}]",
                f"(true && {signature.name})({''.join(value() + ', ' for _ in signature.parameters)}{{ {options} }})",
            ]
        )

    calls = "".join(f"try {{ log({call()}) }} catch {{ }}\n" for _ in range(3))
    run("const xs = [1, 2, 3], loop = []; loop.push(loop)\n" + calls)


limits.STEP_BUDGET = 5_000
atheris.Setup(
    [sys.argv[0], "-max_len=128", "-len_control=0", *sys.argv[2:]],
    {"checker": checker, "library": library}[sys.argv[1]],
)
atheris.Fuzz()
