"""Evaluates expressions, and binds patterns."""

from collections.abc import Callable
from typing import Any, Final

from cotal.lang import limits, members, strings, tree
from cotal.lang.bindings import Closure, Env
from cotal.lang.branch import PAUSE
from cotal.lang.errors import Fault
from cotal.lang.operators import binary, unary
from cotal.lang.values import (
    UNDEFINED,
    Array,
    RecordValue,
    Routine,
    Value,
    check_length,
    is_nullish,
    kind_of,
    to_string,
    truthy,
)

_SKIPPED: Final = object()  # passes along an optional chain from the `?.` that met nothing
_SHORT_CIRCUITS: dict[str, Callable[[Value], bool]] = {
    "&&": lambda left: not truthy(left),
    "||": truthy,
    "??": lambda left: not is_nullish(left),
}


def evaluate(node: Any, env: Env) -> Routine[Value]:
    meter = env.branch.meter
    meter.left -= 0.25
    if meter.left < meter.pause_at and meter.spend(0):  # one expression can hold any number of costly parts
        yield PAUSE
    kind = type(node)
    if kind is tree.Identifier:
        return env.get(node.name)
    if kind is tree.Literal:
        return node.value
    if kind is tree.ArrowFunctionExpression:
        return Closure(node, env)
    if kind is tree.FunctionExpression:
        return _function(node, env)
    return (yield from _RULES[kind](node, env))


def bind(pattern: Any, value: Value, env: Env, store: Callable[[str, Value], None]) -> Routine[None]:
    """Takes `value` apart as `pattern` says. `store` is the environment's `define` or `assign`."""
    env.branch.meter.left -= 0.25
    match pattern:
        case tree.Identifier():
            store(pattern.name, value)
        case tree.ArrayPattern():
            yield from bind_items(pattern.elements, members.items_of(value, env.branch), env, store)
        case tree.ObjectPattern():
            yield from _bind_fields(pattern, value, env, store)
        case tree.AssignmentPattern():
            if value is UNDEFINED:
                value = yield from evaluate(pattern.right, env)
            yield from bind(pattern.left, value, env, store)
        case _:
            target, key = yield from _place(pattern, env)
            members.write(target, key, value, env.branch)


def bind_items(
    patterns: tuple[tree.Pattern | None, ...], items: list[Value], env: Env, store: Callable[[str, Value], None]
) -> Routine[None]:
    for index, pattern in enumerate(patterns):
        if type(pattern) is tree.RestElement:
            yield from bind(pattern.argument, env.branch.array(items[index:]), env, store)
        elif pattern:
            yield from bind(pattern, items[index] if index < len(items) else UNDEFINED, env, store)


def _bind_fields(
    pattern: tree.ObjectPattern, value: Value, env: Env, store: Callable[[str, Value], None]
) -> Routine[None]:
    if is_nullish(value):
        raise Fault("L4010", f"There are no fields to take out of {kind_of(value)}: check the value first.")
    taken = set()
    for field in pattern.properties:
        if isinstance(field, tree.RestElement):
            rest = [pair for pair in members.fields_of(value, env.branch) if pair[0] not in taken]
            yield from bind(field.argument, RecordValue(rest, env.branch), env, store)
        else:
            taken.add(name := _field_name(field))
            yield from bind(field.value, members.read(value, name, env.branch), env, store)


def _field_name(field: tree.Property) -> str:
    return field.key.name if isinstance(field.key, tree.Identifier) else to_string(field.key.value)


def _function(node: tree.FunctionExpression, env: Env) -> Closure:
    if not node.id:
        return Closure(node, env)
    closure = Closure(node, env.inner(()))
    closure.env.define(node.id.name, closure)
    return closure


def _template(node: tree.TemplateLiteral, env: Env) -> Routine[str]:
    pieces = [node.quasis[0].value.cooked]
    for expression, text in zip(node.expressions, node.quasis[1:], strict=True):
        pieces += to_string((yield from evaluate(expression, env))), text.value.cooked
    return strings.concat(env.branch, *pieces)


def _items(nodes: tuple[tree.Expression | tree.SpreadElement, ...], env: Env) -> Routine[list[Value]]:
    items: list[Value] = []
    for node in nodes:
        if isinstance(node, tree.SpreadElement):
            spread = members.items_of((yield from evaluate(node.argument, env)), env.branch)
            check_length(len(items) + len(spread), Array)
            env.branch.meter.spend(len(spread) / limits.ITEMS_PER_STEP)
            items += spread
        else:
            items.append((yield from evaluate(node, env)))
    return items


def _array(node: tree.ArrayExpression, env: Env) -> Routine[Array]:
    return env.branch.array((yield from _items(node.elements, env)))


def _record(node: tree.ObjectExpression, env: Env) -> Routine[RecordValue]:
    env.branch.meter.left -= 1
    record = RecordValue((), env.branch)
    for field in node.properties:
        if isinstance(field, tree.SpreadElement):
            record.update(members.fields_of((yield from evaluate(field.argument, env)), env.branch))
        else:
            name, value = _field_name(field), (yield from evaluate(field.value, env))
            members.check_field(name, value)
            record[name] = value
    return record


def _place(node: tree.MemberExpression, env: Env) -> Routine[tuple[Value, Value]]:
    target = yield from evaluate(node.object, env)
    if target is _SKIPPED or (node.optional and is_nullish(target)):
        return _SKIPPED, None
    if not node.computed and isinstance(node.property, tree.Identifier):
        return target, node.property.name
    return target, (yield from evaluate(node.property, env))


def _member(node: tree.MemberExpression, env: Env) -> Routine[Value]:
    target, key = yield from _place(node, env)
    return target if target is _SKIPPED else members.read(target, key, env.branch)


def _call(node: tree.CallExpression, env: Env) -> Routine[Value]:
    receiver = []
    function: Value
    if isinstance(node.callee, tree.MemberExpression):
        target, key = yield from _place(node.callee, env)
        if function := members.find_method(target, key):
            receiver.append(target)
        else:
            function = target if target is _SKIPPED else members.read(target, key, env.branch)
    else:
        function = yield from evaluate(node.callee, env)
    if function is _SKIPPED or (node.optional and is_nullish(function)):
        return _SKIPPED
    arguments = yield from _items(node.arguments, env)
    return (yield from env.branch.call(function, *receiver, *arguments))


def _chain(node: tree.ChainExpression, env: Env) -> Routine[Value]:
    value = yield from evaluate(node.expression, env)
    return UNDEFINED if value is _SKIPPED else value


def _unary(node: tree.UnaryExpression, env: Env) -> Routine[Value]:
    return unary(node.operator, (yield from evaluate(node.argument, env)), env.branch)


def _binary(node: tree.BinaryExpression, env: Env) -> Routine[Value]:
    left = yield from evaluate(node.left, env)
    return binary(node.operator, left, (yield from evaluate(node.right, env)), env.branch)


def _logical(node: tree.LogicalExpression, env: Env) -> Routine[Value]:
    left = yield from evaluate(node.left, env)
    return left if _SHORT_CIRCUITS[node.operator](left) else (yield from evaluate(node.right, env))


def _conditional(node: tree.ConditionalExpression, env: Env) -> Routine[Value]:
    chosen = node.consequent if truthy((yield from evaluate(node.test, env))) else node.alternate
    return (yield from evaluate(chosen, env))


def _reference(node: Any, env: Env) -> Routine[tuple[Callable[[], Value], Callable[[Value], None]]]:
    """Returns a reader and a writer for a variable or member, whose parts are evaluated once."""
    if type(node) is tree.Identifier:
        return lambda: env.get(node.name), lambda value: env.assign(node.name, value)
    target, key = yield from _place(node, env)
    return lambda: members.read(target, key, env.branch), lambda value: members.write(target, key, value, env.branch)


def _assignment(node: tree.AssignmentExpression, env: Env) -> Routine[Value]:
    if isinstance(node.left, tree.ArrayPattern | tree.ObjectPattern):
        value = yield from evaluate(node.right, env)
        yield from bind(node.left, value, env, env.assign)
        return value
    read, write = yield from _reference(node.left, env)
    symbol = node.operator[:-1]
    old = read() if symbol else None
    if symbol in _SHORT_CIRCUITS and _SHORT_CIRCUITS[symbol](old):
        return old
    value = yield from evaluate(node.right, env)
    if symbol and symbol not in _SHORT_CIRCUITS:
        value = binary(symbol, old, value, env.branch)
    write(value)
    return value


def _update(node: tree.UpdateExpression, env: Env) -> Routine[float]:
    read, write = yield from _reference(node.argument, env)
    old = read()
    if type(old) is not float:
        raise Fault("L4018", f"{node.operator} needs a number, not {kind_of(old)}: start the counter at 0.")
    new = old + 1 if node.operator == "++" else old - 1
    write(new)
    return new if node.prefix else old


_RULES: dict[type, Callable[[Any, Env], Routine[Value]]] = {
    tree.TemplateLiteral: _template,
    tree.ArrayExpression: _array,
    tree.ObjectExpression: _record,
    tree.MemberExpression: _member,
    tree.CallExpression: _call,
    tree.ChainExpression: _chain,
    tree.UnaryExpression: _unary,
    tree.UpdateExpression: _update,
    tree.BinaryExpression: _binary,
    tree.LogicalExpression: _logical,
    tree.ConditionalExpression: _conditional,
    tree.AssignmentExpression: _assignment,
    # There are no promises: every call runs to its end, so `await` only marks where a program may wait.
    tree.AwaitExpression: lambda node, env: evaluate(node.argument, env),
}
