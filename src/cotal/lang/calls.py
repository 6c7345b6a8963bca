"""Checks the calls of effects and scopes, as far as the source shows: the L3 codes, and what a branch may do."""

from typing import Any

from cotal.lang import rules
from cotal.lang.errors import Fault, brief
from cotal.lang.names import FunctionFacts
from cotal.lang.parser import FUNCTIONS, Node, children, field_name, start
from cotal.lang.problems import ProblemList
from cotal.lang.signatures import SCOPES, SIGNATURES, STEPS, Signature


def check_calls(program: Node, calls: list[Node], findings: ProblemList) -> None:
    _check_awaited(program, findings, awaited=False, in_scope=False)
    for call in calls:
        signature = SIGNATURES.get(_builtin(call))
        if signature and not any(argument.type == "SpreadElement" for argument in call.arguments):
            _CallChecker(call, signature, findings).check()


def _builtin(call: Node) -> str:
    return "" if call.callee.binding else call.callee.name or ""


def _check_awaited(node: Node, findings: ProblemList, *, awaited: bool, in_scope: bool) -> None:
    if node.type == "CallExpression":
        function = node.callee.binding and node.callee.binding.function
        if not awaited and (_builtin(node) in STEPS or (function and function.isAsync)):
            cause = f"`{node.callee.name}` takes time, and there are no promises to hold its result."
            findings.add("L2013", start(node), cause, callee=STEPS.get(_builtin(node)))
        in_scope = in_scope or _builtin(node) in SCOPES
    passes = node.type in ("AwaitExpression", "ReturnStatement") or (awaited and node.type == "ChainExpression")
    for child in children(node):
        is_branch = in_scope and node.type == "ArrowFunctionExpression" and child is node.body
        _check_awaited(
            child, findings, awaited=passes or is_branch, in_scope=in_scope and child.type != "BlockStatement"
        )


def _literal(node: Node) -> Any:
    """Returns the JSON that the node spells out, or `...` if any of it is computed."""
    match node.type:
        case "Literal" if not node.regex:
            return node.value
        case "TemplateLiteral" if not node.expressions:
            return node.quasis[0].value.cooked
        case "ArrayExpression" if all(node.elements):
            items = [_literal(item) for item in node.elements]
            return ... if ... in items else items
        case "ObjectExpression" if None not in map(field_name, node.properties):
            fields = {field_name(field): _literal(field.value) for field in node.properties}
            return ... if ... in fields.values() else fields
    return ...


def _fields(node: Node | None) -> dict[str, Node]:
    """Returns the fields that a record literal names."""
    fields = node.properties if node and node.type == "ObjectExpression" else ()
    return {name: field for field in fields if (name := field_name(field)) is not None}


def _function(node: Node | None) -> Node | None:
    """Returns the function that the node is, or is known to name."""
    return node and (node if node.type in FUNCTIONS else node.binding and node.binding.function)


class _CallChecker:
    def __init__(self, call: Node, signature: Signature, findings: ProblemList) -> None:
        self._call = call
        self._signature = signature
        self._findings = findings
        self._given: dict[str, Node] = dict(zip(signature.parameters, call.arguments, strict=False))
        extra = call.arguments[len(signature.parameters) :]
        self._options = extra[0] if extra and signature.options else None
        self._fields = _fields(self._options)
        self._given |= {key: field.value for key, field in self._fields.items() if key in signature.options}
        # Otherwise options may arrive that the source does not show.
        self._complete = not self._options or (
            self._options.type == "ObjectExpression" and None not in map(field_name, self._options.properties)
        )

    def check(self) -> None:
        name = self._signature.name
        for key, field in self._fields.items():
            if key not in self._signature.options:
                self._report("L3011", field, f"{name} has no option {brief(key)}.")
        for key, code in self._signature.required.items():
            if key not in self._given and key != "name" and self._complete:
                self._report(code, self._call, f"{name} needs the option `{key}`.")
        if name in STEPS:
            self._check_name()
        self._check_values()
        if name in SCOPES:
            self._check_branches()

    def _check_name(self) -> None:
        node = self._given.get("name")
        required = "name" in self._signature.required or "name" in self._signature.parameters
        name = _literal(node) if node else ...
        if isinstance(name, str):
            if not rules.STEP_NAME.fullmatch(name):
                self._report("L3014", node, f"{brief(name)} is not a step name.")
        elif required and not node and self._complete:
            self._report("L3012", self._call, f"{self._signature.name} needs a name, to find its step after a restart.")
        elif required or name is not ...:
            self._report("L3013", node or self._options, "This step's name must be visible in the source.")

    def _check_values(self) -> None:
        known = dict.fromkeys(self._given, ...)
        for key, node in self._given.items():
            rule = self._signature.parameters.get(key) or self._signature.options.get(key)
            is_step_name = key == "name" and self._signature.name in STEPS
            if rule and not is_step_name and (value := _literal(node)) is not ...:
                known[key] = self._apply(node, rule, value)
        if self._complete:
            self._apply(self._options or self._call, rules.check_together, self._signature.name, known)

    def _apply(self, node: Node, rule: Any, *arguments: Any) -> Any:
        try:
            return rule(*arguments)
        except Fault as fault:
            cause, _, fix = str(fault).rpartition(": ")
            if "wrong shape" in cause or not cause:
                cause, fix = str(fault)[:-1], ""
            # An L4 fault belongs to run time, where the program may mean to catch it.
            self._report(fault.code, node, f"{cause}.", fix[:1].upper() + fix[1:], warn=fault.code.startswith("L4"))
            return ...

    def _check_branches(self) -> None:
        branches = [function for node in self._branch_nodes() if (function := _function(node))]
        worktrees: dict[str, int] = {}
        for index, function in enumerate(branches):
            self._check_branch(function.facts)
            for label, field in function.facts.worktrees.items() if len(branches) > 1 else ():
                if worktrees.setdefault(label, index) != index:
                    self._report("L3022", field, f"Another branch also spawns into {brief(label)}.")

    def _check_branch(self, facts: FunctionFacts) -> None:
        scope = self._signature.name
        if scope in facts.examined:
            return
        facts.examined.add(scope)
        for target in facts.writes:
            self._report("L2032", target, f"`{target.name}` is declared outside this {scope}.")
        for call in facts.calls:
            if scope == "once" and _builtin(call) in STEPS and _builtin(call) != "ask":
                self._report("L2033", call, f"{_builtin(call)} could run twice after a crash.")
            field = _fields([*call.arguments, None, None][1]).get("worktree") if _builtin(call) == "spawn" else None
            if field and isinstance(label := _literal(field.value), str):
                facts.worktrees[label] = field

    def _branch_nodes(self) -> list[Node | None]:
        given = self._given
        if (probe := given.get("probe")) and _literal(probe) is not ...:
            self._report("L3045", probe, "waitUntil calls its probe again and again.")
        if (items := given.get("items")) and items.type == "ArrayExpression":
            keyless = (item for item in children(items) if _literal(item) is not ... and "id" not in _fields(item))
            if "key" not in given and self._complete and any(keyless):
                self._report("L3021", items, "These items have no `id`, so this fanOut will fail.", warn=True)
            return [given.get("fn")] * (2 if len(items.elements) > 1 else 1)
        if (branches := given.get("branches")) and branches.type == "ArrayExpression":
            self._report("L3023", branches, "These branches are known only by position.", warn=True)
            return list(children(branches))
        for key, field in _fields(branches).items():
            self._apply(field, rules.key_part, key)
        return [*(field.value for field in _fields(branches).values()), *map(given.get, ("fn", "probe", "terminal"))]

    def _report(self, code: str, node: Node, cause: str, fix: str = "", *, warn: bool = False) -> None:
        self._findings.add(code, start(node), cause, fix, self._signature, warn=warn)
