"""The syntax tree that runs: the part of ESTree that the language accepts, at a tenth of the parser's memory.

`line` and `declared` are not ESTree's; the checker adds them.
"""

from __future__ import annotations

from typing import Any

import msgspec

from cotal.lang.values import to_units


class SyntaxNode(msgspec.Struct, tag=True, tag_field="type", gc=False):
    pass


class Identifier(SyntaxNode):
    name: str


class Literal(SyntaxNode):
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


class TemplateElement(SyntaxNode):
    value: TemplateText


class TemplateLiteral(SyntaxNode):
    quasis: tuple[TemplateElement, ...]
    expressions: tuple[Expression, ...]


class SpreadElement(SyntaxNode):
    argument: Expression


class ArrayExpression(SyntaxNode):
    elements: tuple[Expression | SpreadElement, ...]


class Property(SyntaxNode):
    key: Identifier | Literal
    value: Expression | ObjectPattern | ArrayPattern | AssignmentPattern


class ObjectExpression(SyntaxNode):
    properties: tuple[Property | SpreadElement, ...]


class MemberExpression(SyntaxNode):
    object: Expression
    property: Expression
    computed: bool
    optional: bool | None


class CallExpression(SyntaxNode):
    callee: Expression
    arguments: tuple[Expression | SpreadElement, ...]
    optional: bool | None


class ChainExpression(SyntaxNode):
    expression: Expression


class UnaryExpression(SyntaxNode):
    operator: str
    argument: Expression


class UpdateExpression(SyntaxNode):
    operator: str
    argument: Identifier | MemberExpression
    prefix: bool


class BinaryExpression(SyntaxNode):
    operator: str
    left: Expression
    right: Expression


class LogicalExpression(BinaryExpression):
    pass


class ConditionalExpression(SyntaxNode):
    test: Expression
    consequent: Expression
    alternate: Expression


class AssignmentExpression(SyntaxNode):
    operator: str
    left: Pattern
    right: Expression


class AwaitExpression(SyntaxNode):
    argument: Expression


class FunctionExpression(SyntaxNode):
    id: Identifier | None
    params: tuple[Pattern, ...]
    body: BlockStatement | Expression
    declared: tuple[str, ...]


class ArrowFunctionExpression(FunctionExpression):
    pass


class AssignmentPattern(SyntaxNode):
    left: Pattern
    right: Expression


class RestElement(SyntaxNode):
    argument: Pattern


class ArrayPattern(SyntaxNode):
    elements: tuple[Pattern | None, ...]


class ObjectPattern(SyntaxNode):
    properties: tuple[Property | RestElement, ...]


class StatementNode(SyntaxNode):
    line: int


class ExpressionStatement(StatementNode):
    expression: Expression


class VariableDeclarator(SyntaxNode):
    id: Pattern
    init: Expression | None


class VariableDeclaration(StatementNode):
    declarations: tuple[VariableDeclarator, ...]


class FunctionDeclaration(StatementNode):
    id: Identifier
    params: tuple[Pattern, ...]
    body: BlockStatement
    declared: tuple[str, ...]


class BlockStatement(StatementNode):
    body: tuple[Statement, ...]
    declared: tuple[str, ...]


class SyntaxTree(BlockStatement, tag="Program"):
    pass


class IfStatement(StatementNode):
    test: Expression
    consequent: BlockStatement
    alternate: BlockStatement | IfStatement | None


class WhileStatement(StatementNode):
    test: Expression
    body: BlockStatement


class ForStatement(StatementNode):
    init: VariableDeclaration | Expression | None
    test: Expression | None
    update: Expression | None
    body: BlockStatement
    declared: tuple[str, ...]


class ForOfStatement(StatementNode):
    left: VariableDeclaration | Pattern
    right: Expression
    body: BlockStatement
    declared: tuple[str, ...]


class SwitchCase(SyntaxNode):
    test: Expression | None
    consequent: tuple[Statement, ...]


class SwitchStatement(StatementNode):
    discriminant: Expression
    cases: tuple[SwitchCase, ...]
    declared: tuple[str, ...]


class CatchClause(SyntaxNode):
    param: Pattern | None
    body: BlockStatement
    declared: tuple[str, ...]


class TryStatement(StatementNode):
    block: BlockStatement
    handler: CatchClause | None
    finalizer: BlockStatement | None


class ReturnStatement(StatementNode):
    argument: Expression | None


class ThrowStatement(StatementNode):
    argument: Expression


class BreakStatement(StatementNode):
    pass


class ContinueStatement(StatementNode):
    pass


class EmptyStatement(StatementNode):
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
