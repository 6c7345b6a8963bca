import json
import re
from pathlib import Path

import pytest

from cotal.lang.checker import check
from cotal.lang.execution import GLOBALS
from cotal.lang.members import _METHODS
from cotal.lang.signatures import SIGNATURES
from tests.lang.running import logged, report

ROOT = Path(__file__).parents[2]
CARD = (ROOT / "docs/lang-card.md").read_text()
LOGS = {
    "feature": ["reviewed", ["api", "ui"]],
    "review-loop": ["accepted", True],
    "watch-builds": ["fixes", 1],
    "ship": ["ship landed on main."],
}
SCRIPT = {
    "turns": {"draft": {"status": "done"}, "build": {"status": "done"}},
    "commands": {"test": {"status": 0}},
    "landings": {"land": {"state": "landed"}},
    "asks": {"size": {"words": 90}},
    "checkpoints": {"sign-off": {"status": "resolved", "value": True}},
    "events": {"verdict": {"parts": [{"kind": "text", "text": "green"}]}},
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.cotal.js")), ids=lambda path: path.name)
def test_each_example_runs_on_its_script(path):
    name = path.name.removesuffix(".cotal.js")
    assert not check(path.read_text()).problems
    script = json.loads(path.with_name(f"{name}.script.json").read_text())
    assert logged(path.read_text(), args={"task": "Anything"}, **script) == LOGS[name]


@pytest.mark.parametrize("source", re.findall(r"```js\n(.*?)```", CARD, re.DOTALL), ids=lambda source: source[:30])
def test_each_program_on_the_card_runs(source):
    assert not check(source).problems
    assert report(source, **SCRIPT).outcome == "completed"


@pytest.mark.parametrize("name", SIGNATURES)
def test_each_example_in_a_problem_is_valid(name):
    assert not check(f'{{ const coder = await spawn("coder"); {{ {SIGNATURES[name].example} }} }}').problems


def test_the_card_names_the_whole_library():
    names = {*GLOBALS, *(name for methods in _METHODS.values() for name in methods)}
    names |= {option for signature in SIGNATURES.values() for option in signature.options}
    assert names <= set(re.findall(r"\w+", CARD))
