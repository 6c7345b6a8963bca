"""Refuses the JavaScript that is not Cotal Lang: the L1 codes."""

from cotal.lang import tree
from cotal.lang.parser import FUNCTIONS, Node, children, field_name, start
from cotal.lang.problems import ProblemList

_REFUSED_NODES = {
    "ClassDeclaration": ("L1001", "There are no classes."),
    "ClassExpression": ("L1001", "There are no classes."),
    "ThisExpression": ("L1002", "Functions have no `this`."),
    "ForInStatement": ("L1004", "There is no `for...in`."),
    "YieldExpression": ("L1005", "There are no generators."),
    "WithStatement": ("L1013", "There is no `with`."),
    "LabeledStatement": ("L1017", "There are no labels."),
    "TaggedTemplateExpression": ("L1018", "A template cannot have a tag."),
    "NewExpression": ("L1019", "There are no constructors."),
    "DoWhileStatement": ("L1022", "There is no `do...while`."),
    "SequenceExpression": ("L1026", "Commas cannot join expressions."),
    **dict.fromkeys(
        [
            "Import",
            "ImportExpression",
            "ImportDeclaration",
            "MetaProperty",
            "ExportAllDeclaration",
            "ExportDefaultDeclaration",
            "ExportNamedDeclaration",
        ],
        ("L1020", "A program imports and exports nothing."),
    ),
}
_REFUSED_WORDS = {
    "var": ("L1003", "`var` ignores blocks."),
    "in": ("L1004", "There is no `in`."),
    "get": ("L1015", "Reading a field cannot run code."),
    "set": ("L1015", "Writing a field cannot run code."),
    "instanceof": ("L1016", "Values have no classes."),
    "delete": ("L1021", "A field cannot be removed."),
    "==": ("L1025", "`==` converts what it compares."),
    "!=": ("L1025", "`!=` converts what it compares."),
    "void": ("L1027", "There is no `void`."),
    "using": ("L1029", "There is no `using`."),
    "await using": ("L1029", "There is no `using`."),
}
_ACCEPTED = {kind.__struct_config__.tag for kind in vars(tree).values() if isinstance(kind, type(tree.SyntaxNode))}
_JUMPS = ("ReturnStatement", "BreakStatement", "ContinueStatement", "ThrowStatement")

# What is inside these says nothing more about the program than their own refusal.
OPAQUE = frozenset(kind for kind, (code, _) in _REFUSED_NODES.items() if code in ("L1001", "L1020"))


def check_subset(program: Node, findings: ProblemList) -> None:
    if all(statement.type == "EmptyStatement" for statement in program.body):
        findings.add("L1031", 0, "The program has no statements.")
    _visit(program, None, findings)


def _visit(node: Node, function: Node | None, findings: ProblemList) -> None:
    if refusal := _refusal(node, function):
        findings.add(refusal[0], start(node), refusal[1])
    for body in _bodies(node):
        if body.type != "BlockStatement":
            findings.add("L1009", start(body), "The body of an `if`, `else` or loop must be a block.")
    if node.type == "SwitchStatement":
        for case in node.cases:
            if case.consequent and not _jumps(case.consequent[-1]):
                findings.add("L1010", start(case), "This case would run on into whatever follows it.")
    if node.type not in OPAQUE:
        for child in children(node):
            _visit(child, node if node.type in FUNCTIONS else function, findings)


def _refusal(node: Node, function: Node | None) -> tuple[str, str] | None:
    if refusal := _REFUSED_NODES.get(node.type) or _REFUSED_WORDS.get(node.operator or node.kind):
        return refusal
    match node.type:
        case "Literal" if node.regex:
            return "L1007", "There are no regular expressions."
        case "Literal" if node.raw.endswith("n"):
            return "L1030", "All numbers are doubles."
        case "Property" if node.computed:
            return "L1011", "A record's keys must be written out."
        case "Property" if field_name(node) == "__proto__":
            return "L1028", "There are no prototypes."
        case "MemberExpression" if (node.property.value if node.computed else node.property.name) == "__proto__":
            return "L1028", "There are no prototypes."
        case "ArrayExpression" if None in node.elements:
            return "L1012", "Arrays have no holes."
        case "AwaitExpression" if function and not function.isAsync:
            return "L1023", "Only an async function or the top level can wait."
        case "ReturnStatement" if not function:
            return "L1024", "A program returns nothing."
        case _ if node.generator:
            return "L1005", "There are no generators."
    return None if node.type in _ACCEPTED else ("L1029", f"The language has no {node.type}.")


def _bodies(node: Node) -> list[Node]:
    if node.type == "IfStatement":
        plain_else = node.alternate and node.alternate.type != "IfStatement"
        return [node.consequent, node.alternate] if plain_else else [node.consequent]
    return [node.body] if node.type in ("WhileStatement", "ForStatement", "ForOfStatement") else []


def _jumps(statement: Node) -> bool:
    if statement.type == "BlockStatement":
        return bool(statement.body) and _jumps(statement.body[-1])
    if statement.type == "IfStatement":
        return bool(statement.alternate) and _jumps(statement.consequent) and _jumps(statement.alternate)
    return statement.type in _JUMPS
