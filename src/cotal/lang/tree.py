"""The syntax tree that runs: the part of ESTree that the language accepts, at a tenth of the parser's memory.

`line` and `declared` are not ESTree's; the checker adds them.
"""

from __future__ import annotations

from typing import Any

import msgspec

from cotal.lang.values import to_units


class Node(msgspec.Struct, tag=True, tag_field="type", gc=False):
    pass


class Identifier(Node):
    name: str


class Literal(Node):
    value: Any

    def __post_init__(self) -> None:
        if type(self.value) is int:
            self.value = float(self.value)
        elif type(self.value) is str:
            self.value = to_units(self.value)


class TemplateText(msgspec.Struct, gc=False):
    cooked: str

    def __post_init__(self) -> None:
        self.cooked = to_units(self.cooked)


class TemplateElement(Node):
    value: TemplateText


class TemplateLiteral(Node):
    quasis: tuple[TemplateElement, ...]
    expressions: tuple[Expression, ...]


class SpreadElement(Node):
    argument: Expression


class ArrayExpression(Node):
    elements: tuple[Expression | SpreadElement, ...]


class Property(Node):
    key: Identifier | Literal
    value: Expression | ObjectPattern | ArrayPattern | AssignmentPattern


class ObjectExpression(Node):
    properties: tuple[Property | SpreadElement, ...]


class MemberExpression(Node):
    object: Expression
    property: Expression
    computed: bool
    optional: bool | None


class CallExpression(Node):
    callee: Expression
    arguments: tuple[Expression | SpreadElement, ...]
    optional: bool | None


class ChainExpression(Node):
    expression: Expression


class UnaryExpression(Node):
    operator: str
    argument: Expression


class UpdateExpression(Node):
    operator: str
    argument: Identifier | MemberExpression
    prefix: bool


class BinaryExpression(Node):
    operator: str
    left: Expression
    right: Expression


class LogicalExpression(BinaryExpression):
    pass


class ConditionalExpression(Node):
    test: Expression
    consequent: Expression
    alternate: Expression


class AssignmentExpression(Node):
    operator: str
    left: Pattern
    right: Expression


class AwaitExpression(Node):
    argument: Expression


class FunctionExpression(Node):
    id: Identifier | None
    params: tuple[Pattern, ...]
    body: BlockStatement | Expression
    declared: tuple[str, ...]


class ArrowFunctionExpression(FunctionExpression):
    pass


class AssignmentPattern(Node):
    left: Pattern
    right: Expression


class RestElement(Node):
    argument: Pattern


class ArrayPattern(Node):
    elements: tuple[Pattern | None, ...]


class ObjectPattern(Node):
    properties: tuple[Property | RestElement, ...]


class Line(Node):
    line: int


class ExpressionStatement(Line):
    expression: Expression


class VariableDeclarator(Node):
    id: Pattern
    init: Expression | None


class VariableDeclaration(Line):
    declarations: tuple[VariableDeclarator, ...]


class FunctionDeclaration(Line):
    id: Identifier
    params: tuple[Pattern, ...]
    body: BlockStatement
    declared: tuple[str, ...]


class BlockStatement(Line):
    body: tuple[Statement, ...]
    declared: tuple[str, ...]


class Program(BlockStatement):
    pass


class IfStatement(Line):
    test: Expression
    consequent: BlockStatement
    alternate: BlockStatement | IfStatement | None


class WhileStatement(Line):
    test: Expression
    body: BlockStatement


class ForStatement(Line):
    init: VariableDeclaration | Expression | None
    test: Expression | None
    update: Expression | None
    body: BlockStatement
    declared: tuple[str, ...]


class ForOfStatement(Line):
    left: VariableDeclaration | Pattern
    right: Expression
    body: BlockStatement
    declared: tuple[str, ...]


class SwitchCase(Node):
    test: Expression | None
    consequent: tuple[Statement, ...]


class SwitchStatement(Line):
    discriminant: Expression
    cases: tuple[SwitchCase, ...]
    declared: tuple[str, ...]


class CatchClause(Node):
    param: Pattern | None
    body: BlockStatement
    declared: tuple[str, ...]


class TryStatement(Line):
    block: BlockStatement
    handler: CatchClause | None
    finalizer: BlockStatement | None


class ReturnStatement(Line):
    argument: Expression | None


class ThrowStatement(Line):
    argument: Expression


class BreakStatement(Line):
    pass


class ContinueStatement(Line):
    pass


class EmptyStatement(Line):
    pass


Expression = (
    Identifier
    | Literal
    | TemplateLiteral
    | ArrayExpression
    | ObjectExpression
    | MemberExpression
    | CallExpression
    | ChainExpression
    | UnaryExpression
    | UpdateExpression
    | BinaryExpression
    | LogicalExpression
    | ConditionalExpression
    | AssignmentExpression
    | AwaitExpression
    | FunctionExpression
    | ArrowFunctionExpression
)
Pattern = Identifier | MemberExpression | AssignmentPattern | RestElement | ArrayPattern | ObjectPattern
Statement = (
    ExpressionStatement
    | VariableDeclaration
    | FunctionDeclaration
    | BlockStatement
    | IfStatement
    | WhileStatement
    | ForStatement
    | ForOfStatement
    | SwitchStatement
    | TryStatement
    | ReturnStatement
    | ThrowStatement
    | BreakStatement
    | ContinueStatement
    | EmptyStatement
)
