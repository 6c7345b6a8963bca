"""Rules for the shape of the whole source, which ruff and the import layers cannot state."""

import ast
import graphlib
import re
from collections import defaultdict
from pathlib import Path

import grimp

import cotal
from tests import on_windows

SOURCE = Path(cotal.__file__).parent


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("cotal", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # a CycleError names the modules
    assert order.index("cotal.wire.errors") < order.index("cotal.cli.dispatch")


def test_one_class_name_has_one_class():
    places = defaultdict(set)
    for file in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name].add(file.relative_to(SOURCE).as_posix().replace("system/windows/", "system/posix/"))
    assert "CotalError" in places
    assert {name: files for name, files in places.items() if len(files) > 1} == {}


def test_the_list_for_windows_names_only_tests_that_exist():
    tests = Path(__file__).parent
    named = [name.partition("::") for name in on_windows.FILES]
    assert [file for file, _, _ in named if not (tests / file).exists()] == []
    text = "".join(file.read_text("utf-8") for file in tests.rglob("test_*.py"))
    names = [*on_windows.NEEDS_POSIX, *(name for _, _, name in named if name)]
    assert [name for name in names if f"def {name}(" not in text] == []


def test_only_the_agent_package_reaches_into_a_peers_state_machine():
    reaching = {
        file.relative_to(SOURCE).as_posix()
        for file in SOURCE.rglob("*.py")
        if re.search(r"peer\.(state|inbox)\b", file.read_text(encoding="utf-8"))
    }
    assert "agent/session.py" in reaching
    assert {file for file in reaching if not file.startswith("agent/")} <= {"demo/actor.py"}  # a connector of its own
