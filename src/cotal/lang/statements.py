"""Executes statements and function bodies."""

import enum
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from cotal.lang import members, tree
from cotal.lang.bindings import Closure, Env
from cotal.lang.branch import PAUSE, Branch
from cotal.lang.data import caught
from cotal.lang.errors import Abrupt, Fault, Thrown
from cotal.lang.expressions import bind, bind_items, evaluate
from cotal.lang.operators import binary
from cotal.lang.values import UNDEFINED, Routine, Value, truthy


class Jump(enum.Enum):
    BREAK = enum.auto()
    CONTINUE = enum.auto()


class Return(NamedTuple):
    value: Value


Exit = Jump | Return | None  # how a statement ended; None goes on to the next one

_PLAIN = {
    tree.BreakStatement: Jump.BREAK,
    tree.ContinueStatement: Jump.CONTINUE,
    tree.EmptyStatement: None,
    tree.FunctionDeclaration: None,  # made when its block was entered
}


def invoke(closure: Closure, arguments: list[Value], branch: Branch) -> Routine[Value]:
    node = closure.node
    env = closure.env.inner(node.declared, branch)
    yield from bind_items(node.params, arguments, env, env.define)
    if not isinstance(node.body, tree.BlockStatement):
        return (yield from evaluate(node.body, env))
    exit = yield from _block(node.body, env)
    return exit.value if isinstance(exit, Return) else UNDEFINED


def execute(node: tree.Statement, env: Env) -> Routine[Exit]:
    try:
        if env.branch.meter.spend(1):
            yield PAUSE
        rule = _RULES.get(type(node))
        return (yield from rule(node, env)) if rule else _PLAIN[type(node)]
    except Abrupt as error:
        error.line = error.line or node.line
        raise


def _enter(names: tuple[str, ...], statements: Iterable[tree.Statement], env: Env) -> Env:
    if names:
        env = env.inner(names)
        for statement in statements:
            env.branch.meter.left -= 1 / 32
            if type(statement) is tree.FunctionDeclaration:
                env.define(statement.id.name, Closure(statement, env))
    return env


def _sequence(statements: Iterable[tree.Statement], env: Env) -> Routine[Exit]:
    for statement in statements:
        if exit := (yield from execute(statement, env)):
            return exit
    return None


def _block(node: tree.BlockStatement, env: Env) -> Routine[Exit]:
    return _sequence(node.body, _enter(node.declared, node.body, env))


def _expression(node: tree.ExpressionStatement, env: Env) -> Routine[None]:
    yield from evaluate(node.expression, env)


def _declaration(node: tree.VariableDeclaration, env: Env) -> Routine[None]:
    for declarator in node.declarations:
        value = (yield from evaluate(declarator.init, env)) if declarator.init else UNDEFINED
        yield from bind(declarator.id, value, env, env.define)


def _if(node: tree.IfStatement, env: Env) -> Routine[Exit]:
    if truthy((yield from evaluate(node.test, env))):
        return (yield from _block(node.consequent, env))
    return (yield from execute(node.alternate, env)) if node.alternate else None


def _while(node: tree.WhileStatement, env: Env) -> Routine[Exit]:
    while truthy((yield from evaluate(node.test, env))):
        if (exit := (yield from execute(node.body, env))) and exit is not Jump.CONTINUE:
            return _past_break(exit)
    return None


def _for(node: tree.ForStatement, env: Env) -> Routine[Exit]:
    env = env.inner(node.declared)
    if isinstance(node.init, tree.VariableDeclaration):
        yield from _declaration(node.init, env)
    elif node.init:
        yield from evaluate(node.init, env)
    env = env.copy()
    while not node.test or truthy((yield from evaluate(node.test, env))):
        if (exit := (yield from execute(node.body, env))) and exit is not Jump.CONTINUE:
            return _past_break(exit)
        env = env.copy()  # each round has its own variables, which a closure made in it keeps
        if node.update:
            yield from evaluate(node.update, env)
    return None


def _for_of(node: tree.ForOfStatement, env: Env) -> Routine[Exit]:
    for item in members.items_of((yield from evaluate(node.right, env.inner(node.declared))), env.branch):
        inner = env.inner(node.declared)
        if isinstance(node.left, tree.VariableDeclaration):
            yield from bind(node.left.declarations[0].id, item, inner, inner.define)
        else:
            yield from bind(node.left, item, inner, inner.assign)
        if (exit := (yield from execute(node.body, inner))) and exit is not Jump.CONTINUE:
            return _past_break(exit)
    return None


def _switch(node: tree.SwitchStatement, env: Env) -> Routine[Exit]:
    def statements(first: int) -> Iterable[tree.Statement]:
        return (statement for case in node.cases[first:] for statement in case.consequent)

    value = yield from evaluate(node.discriminant, env)
    env = _enter(node.declared, statements(0), env)
    chosen = len(node.cases)
    for index, case in enumerate(node.cases):
        if not case.test:
            chosen = index
        elif binary("===", value, (yield from evaluate(case.test, env)), env.branch):
            chosen = index
            break
    return _past_break((yield from _sequence(statements(chosen), env)))


def _past_break(exit: Exit) -> Exit:
    return None if exit is Jump.BREAK else exit


def _try(node: tree.TryStatement, env: Env) -> Routine[Exit]:
    outcome = yield from _attempt(_block(node.block, env))
    if node.handler and isinstance(outcome, Fault | Thrown):
        outcome = yield from _attempt(_catch(node.handler, caught(outcome), env))
    if node.finalizer and (exit := (yield from _block(node.finalizer, env))):
        return exit
    if isinstance(outcome, Abrupt):
        raise outcome
    return outcome


def _attempt(task: Routine[Exit]) -> Routine[Exit | Fault | Thrown]:
    try:
        return (yield from task)
    except (Fault, Thrown) as error:
        return error.with_traceback(None)


def _catch(node: tree.CatchClause, value: Value, env: Env) -> Routine[Exit]:
    env = env.inner(node.declared)
    if node.param:
        yield from bind(node.param, value, env, env.define)
    return (yield from _block(node.body, env))


def _return(node: tree.ReturnStatement, env: Env) -> Routine[Return]:
    return Return((yield from evaluate(node.argument, env)) if node.argument else UNDEFINED)


def _throw(node: tree.ThrowStatement, env: Env) -> Routine[None]:
    raise Thrown((yield from evaluate(node.argument, env)))


_RULES: dict[type, Callable[[Any, Env], Routine[Exit]]] = {
    tree.SyntaxTree: _block,
    tree.BlockStatement: _block,
    tree.ExpressionStatement: _expression,
    tree.VariableDeclaration: _declaration,
    tree.IfStatement: _if,
    tree.WhileStatement: _while,
    tree.ForStatement: _for,
    tree.ForOfStatement: _for_of,
    tree.SwitchStatement: _switch,
    tree.TryStatement: _try,
    tree.ReturnStatement: _return,
    tree.ThrowStatement: _throw,
}
