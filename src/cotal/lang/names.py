"""Resolves every name (the L2 codes), and notes on each node that opens a scope what it declares."""

import dataclasses
import difflib
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator

from cotal.lang.arrays import MUTATORS
from cotal.lang.execution import GLOBALS
from cotal.lang.parser import FUNCTIONS, Node, children, start
from cotal.lang.problems import ProblemList
from cotal.lang.signatures import UNRESERVED
from cotal.lang.subset import OPAQUE

_RESERVED = {*GLOBALS, "participant"} - UNRESERVED
_SUBSTITUTES = {
    "Math": "min, max, abs, floor, ceil, round or random",
    "JSON": "json.parse or json.stringify",
    "Object": "keys, values, entries, has or merge",
    "Array": "an array literal, range or map",
    "Number": "parseNumber",
    "String": "a template, `${value}`",
    "Boolean": "!!value",
    "Date": "now()",
    "Map": "a record",
    "Set": "unique",
    "Error": "throw { message } or assert",
    "console": "log",
    "parseInt": "floor(parseNumber(text))",
    "parseFloat": "parseNumber",
    "isNaN": "n !== n",
    "isFinite": "n - n === 0",
    "NaN": "null",
    "Infinity": "null or a large number",
    "setTimeout": "sleep",
    "setInterval": "waitUntil",
    "arguments": "a rest parameter",
}
_HOST_GLOBAL = re.compile(
    r"globalThis|global|window|self|document|process|fetch|eval|Function|Symbol|RegExp|Proxy|Reflect|require|module"
    r"|exports|BigInt|Weak(Map|Set|Ref)|(Shared)?ArrayBuffer|DataView|Atomics|Buffer|Intl|URL|crypto|performance"
    r"|structuredClone|queueMicrotask|setImmediate|clear(Timeout|Interval)|(Type|Range|Syntax|Reference)Error"
    r"|(Big)?(Int|Uint|Float)\d+(Clamped)?Array|WebAssembly|(en|de)codeURI(Component)?"
)
_RENAME = "Rename one of them."


@dataclasses.dataclass
class Binding:
    depth: int  # how many functions are around its declaration
    constant: bool
    ready: bool = False
    function: Node | None = None  # the function that it always holds


@dataclasses.dataclass
class FunctionFacts:
    """A function's writes to variables outside it, and all its calls."""

    writes: list[Node]
    calls: list[Node]
    worktrees: dict[str, Node] = dataclasses.field(default_factory=dict)  # the labels that it spawns into
    examined: set[str] = dataclasses.field(default_factory=set)  # the scopes that it was checked as a branch of


class Names:
    """Resolves names. After `visit`, each name's node has its `binding`, and each function's its `facts`."""

    def __init__(self, findings: ProblemList) -> None:
        self.calls: list[Node] = []
        self._findings = findings
        self._scope: ChainMap[str, Binding] = ChainMap()
        self._functions: list[Node] = []
        self._suggestions = 20  # each takes time in proportion to the number of names

    def visit(self, node: Node) -> None:
        outer = self._scope
        match node.type:
            case "Identifier":
                self._use(node)
            case "Program" | "BlockStatement":
                self._open(node, node.body)
                self._visit_all(node.body)
            case "SwitchStatement":
                self.visit(node.discriminant)
                self._open(node, [statement for case in node.cases for statement in case.consequent])
                self._visit_all(node.cases)
            case "ForStatement":
                self._open(node, [node.init])
                self._visit_all(children(node))
            case "ForOfStatement" | "ForInStatement" | "ForAwaitStatement":
                self._open(node, [node.left])
                self.visit(node.right)
                self.visit(node.left) if node.left.declarations else self._bind(node.left, assigning=True)
                self.visit(node.body)
            case "VariableDeclarator":
                self._visit_all([node.init])
                self._bind(node.id, assigning=False)
            case "CatchClause":
                self._parameters(node, [node.param] if node.param else [], constant=True)
            case kind if kind in FUNCTIONS:
                self._function(node)
            case "AssignmentExpression" | "UpdateExpression":
                self._bind(node.left or node.argument, assigning=True)
                self._visit_all([node.right])
            case "MemberExpression":
                self._visit_all([node.object, node.property if node.computed else None])
            case "Property":
                self._visit_all([node.key if node.computed else None, node.value])
            case "CallExpression":
                self._call(node)
            case "LabeledStatement":
                self.visit(node.body)
            case kind if kind not in OPAQUE and not node.label:
                self._visit_all(children(node))
        self._scope = outer

    def _visit_all(self, nodes: Iterable[Node | None]) -> None:
        for node in nodes:
            if node:
                self.visit(node)

    def _open(self, node: Node, statements: list[Node | None]) -> None:
        self._scope = self._scope.new_child()
        for statement in filter(None, statements):
            if statement.type == "FunctionDeclaration" and statement.id:
                self._declare(statement.id, constant=True, ready=True, function=statement)
            for declarator in statement.declarations or ():
                constant, value = statement.kind == "const", declarator.init
                is_function = constant and value and value.type in FUNCTIONS and declarator.id.type == "Identifier"
                for name in _declared(declarator.id):
                    self._declare(name, constant, statement.kind == "var", value if is_function else None)
        node.declared = list(self._scope.maps[0])

    def _function(self, node: Node) -> None:
        if node.type == "FunctionExpression" and node.id:
            self._scope = self._scope.new_child()
            self._declare(node.id, constant=True, ready=True, function=node)
        node.facts = FunctionFacts([], [])
        self._functions.append(node)
        self._parameters(node, node.params, constant=False)
        self._functions.pop()

    def _parameters(self, node: Node, patterns: list[Node], constant: bool) -> None:
        self._scope = self._scope.new_child()
        for pattern in patterns:
            for name in _declared(pattern):
                self._declare(name, constant)
        node.declared = list(self._scope.maps[0])
        for pattern in patterns:
            self._bind(pattern, assigning=False)
        self.visit(node.body)
        inner = node.body.declared if node.body.type == "BlockStatement" else ()
        for name in sorted(set(node.declared).intersection(inner)):
            self._findings.add("L1008", start(node.body), f"`{name}` is both a parameter and declared here.", _RENAME)

    def _declare(self, name: Node, constant: bool, ready: bool = False, function: Node | None = None) -> None:
        if name.name in _RESERVED:
            self._findings.add("L2002", start(name), f"`{name.name}` is one of the language's own names.")
        elif name.name in self._scope.maps[0]:
            self._findings.add("L1008", start(name), f"`{name.name}` is declared twice.", _RENAME)
        self._scope[name.name] = Binding(len(self._functions), constant, ready, function)

    def _bind(self, pattern: Node, *, assigning: bool) -> None:
        if pattern.type == "AssignmentPattern":
            self.visit(pattern.right)
        if pattern.type == "Identifier" and not assigning:
            if pattern.name in self._scope:
                self._scope[pattern.name].ready = True
        elif pattern.type == "Identifier":
            binding = self._use(pattern)
            if binding.constant if binding else pattern.name in _RESERVED | UNRESERVED:
                self._findings.add("L2003", start(pattern), f"`{pattern.name}` cannot be assigned to.")
            self._note_write(pattern)
        elif pattern.type == "MemberExpression":
            self.visit(pattern)
            self._note_write(pattern)
        for part in _parts(pattern):
            self._bind(part, assigning=assigning)

    def _call(self, node: Node) -> None:
        self._visit_all(children(node))
        self.calls.append(node)
        for function in self._functions:
            function.facts.calls.append(node)
        if (
            node.callee.type == "MemberExpression"
            and not node.callee.computed
            and node.callee.property.name in MUTATORS
        ):
            self._note_write(node.callee)

    def _note_write(self, target: Node) -> None:
        while target.type == "MemberExpression":
            target = target.object
        if target.binding:
            for function in self._functions[target.binding.depth :]:
                function.facts.writes.append(target)

    def _use(self, node: Node) -> Binding | None:
        name, at = node.name, start(node)
        node.binding = binding = self._scope.get(name)
        if binding:
            if not binding.ready and binding.depth == len(self._functions):
                self._findings.add("L2004", at, f"`{name}` has no value yet here.")
        elif name == "Promise":
            self._findings.add("L2011", at, "There are no promises.")
        elif name == "participant":
            self._findings.add("L5016", at, "A run cannot give turns to the session that started it.")
        elif name in _SUBSTITUTES or _HOST_GLOBAL.fullmatch(name):
            fix = f"Use {_SUBSTITUTES[name]}." if name in _SUBSTITUTES else ""
            self._findings.add("L2012", at, f"There is no `{name}` here.", fix)
        elif name not in GLOBALS:
            self._findings.add("L2001", at, f"`{name}` is not declared.", self._suggest(name))
        return binding

    def _suggest(self, name: str) -> str:
        self._suggestions -= 1
        known = [*self._scope, *GLOBALS] if self._suggestions >= 0 and len(name) <= 64 else []
        return "".join(f"Did you mean `{close}`?" for close in difflib.get_close_matches(name, known, 1, 0.75))


def _parts(pattern: Node) -> list[Node]:
    match pattern.type:
        case "ArrayPattern" | "ObjectPattern":
            return list(children(pattern))
        case "Property" | "RestElement" | "AssignmentPattern":
            return [pattern.value or pattern.argument or pattern.left]
    return []


def _declared(pattern: Node) -> Iterator[Node]:
    if pattern.type == "Identifier":
        yield pattern
    for part in _parts(pattern):
        yield from _declared(part)
