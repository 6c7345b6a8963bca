"""Source text to ESTree, through esprima. The nodes are untyped, and one that lacks a field gives None for it."""

import bisect
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

from esprima import nodes  # type: ignore[import-untyped]
from esprima.error_handler import Error  # type: ignore[import-untyped]
from esprima.messages import Messages  # type: ignore[import-untyped]
from esprima.parser import Parser  # type: ignore[import-untyped]
from esprima.token import Token  # type: ignore[import-untyped]

from cotal.lang import limits
from cotal.lang.numbers import parse_number
from cotal.lang.problems import ProblemList

Node: TypeAlias = Any

FUNCTIONS = ("FunctionDeclaration", "FunctionExpression", "ArrowFunctionExpression")

_LINE_BREAK = re.compile("[\n\r\u2028\u2029]")
_HAVE_THEIR_OWN_CODE = (Messages.IllegalReturn, Messages.StrictModeWith, Messages.StrictDelete)


class TooDeep(Exception):
    pass


def parse(findings: ProblemList) -> Node | None:
    """Parses the source. Returns None when there is no tree to check any further."""
    parser = None
    try:
        parser = _Parser(findings)
        program = parser.parseModule()
        parser.survey(program, 0)
        return program
    except Error as error:
        offset = min(error.index or 0, len(findings.source))
        cause = re.sub(r"^Line \d+: ", "", error.message).rstrip(".")[:200] + "."
        findings.add("L1005" if re.match(r"yield\b", findings.source[offset:]) else "L1008", offset, cause)
    except (TooDeep, RecursionError):
        cause = f"The program nests more than {limits.NESTING} deep."
        findings.add("L1008", parser.lookahead.start if parser else 0, cause, "Name the parts with `const`.")
    except (ValueError, OverflowError, IndexError, TypeError, AttributeError):
        # esprima trips over some malformed tokens before it can say what is wrong with them.
        findings.add("L1008", parser.lookahead.start if parser else 0, "This cannot be read as JavaScript.")
    return None


def children(node: Node) -> Iterator[Node]:
    for value in vars(node).values():
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, nodes.Node):
                yield child


def start(node: Node) -> int:
    return int(node.range[0])


def field_name(field: Node) -> str | None:
    """Returns the name of a record's field, unless it is computed or a spread."""
    if field.type != "Property" or field.computed:
        return None
    return str(field.key.name or field.key.value)


class _Parser(Parser):  # type: ignore[misc]
    """Lets through what the checker explains better, finds the newline hazards, and mends two slips of esprima's."""

    def __init__(self, findings: ProblemList) -> None:
        self._findings = findings
        self._depth = 0
        self._openers: list[int] = []
        self._line_openers: set[int] = set()
        super().__init__(findings.source, {"range": True})
        self.scanner.testRegExp = lambda *_: None

    def nextToken(self) -> Any:
        token = super().nextToken()
        ahead = self.lookahead
        # esprima takes a template that spans lines for a line break before it.
        self.hasLineTerminator = bool(_LINE_BREAK.search(self._findings.source, token.end, ahead.start))
        if ahead.type is Token.Punctuator:
            self._depth += (ahead.value in ("(", "[", "{")) - (ahead.value in (")", "]", "}"))
            if self._depth > limits.NESTING:
                raise TooDeep
            if ahead.value in ("(", "["):
                self._openers.append(ahead.start)
                if self.hasLineTerminator:
                    self._line_openers.add(ahead.start)
        return token

    def tolerateError(self, message: str, *arguments: Any) -> None:
        if message not in _HAVE_THEIR_OWN_CODE:
            super().tolerateError(message, *arguments)

    def parseUnaryExpression(self) -> Node:
        if not self.matchContextualKeyword("await"):
            return super().parseUnaryExpression()
        node = self.parseAwaitExpression()
        self.context.isAssignmentTarget = self.context.isBindingElement = False
        return node

    def parseExponentiationExpression(self) -> Node:
        first = self.lookahead
        node = super().parseExponentiationExpression()
        if first.value == "(" and self.match("**"):  # esprima refuses `(-a) ** b`, as it must refuse `-a ** b`
            self.nextToken()
            self.context.isAssignmentTarget = self.context.isBindingElement = False
            right = self.isolateCoverGrammar(self.parseExponentiationExpression)
            return self.finalize(self.startNode(first), nodes.BinaryExpression("**", node, right))
        return node

    def parseReturnStatement(self) -> Node:
        keyword, state = self.lookahead, self.scanner.saveState()
        self.scanner.scanComments()
        following = self.scanner.index
        self.scanner.restoreState(state)
        source = self._findings.source
        ends = re.compile(r"[;}]|(case|default|function|async|const|let|if|for|while|try|switch)\b|$")
        if _LINE_BREAK.search(source, keyword.end, following) and not ends.match(source, following):
            cause = "JavaScript ends this `return` at the line break, and ignores the value below it."
            self._findings.add("L1008", keyword.start, cause, "Start the value on the same line.")
        return super().parseReturnStatement()

    def survey(self, node: Node, depth: int) -> None:
        if depth > limits.TREE_DEPTH:
            raise TooDeep
        node.line = self._findings.line(start(node)) if node.range else 1
        if type(node.value) is int and node.value >= 2**53:
            node.value = parse_number(hex(node.value))
        head = node.callee if node.type == "CallExpression" else node.object if node.computed else None
        if head and not node.optional:
            opener = self._openers[bisect.bisect_left(self._openers, head.range[1])]
            if opener in self._line_openers:
                cause = "JavaScript reads this line as part of the one above."
                self._findings.add("L1008", opener, cause, "End the line above with `;`, or join the two.")
        for child in children(node):
            child.range = child.range or node.range
            self.survey(child, depth + 1)
