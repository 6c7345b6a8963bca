"""Variables at run time, and the functions that close over them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

from cotal.lang import tree
from cotal.lang.branch import Branch
from cotal.lang.errors import Fault
from cotal.lang.values import Function, Value

_UNSET: Final = object()


class Env:
    """The variables of one block or call, which belong to the branch that entered it.

    The checker has already refused undeclared names and assignments to constants.
    """

    __slots__ = ("branch", "outer", "variables")

    def __init__(self, variables: dict[str, Value], outer: Env | None, branch: Branch) -> None:
        self.variables = variables
        self.outer = outer
        self.branch = branch

    def inner(self, names: Iterable[str], branch: Branch | None = None) -> Env:
        env = Env(dict.fromkeys(names, _UNSET), self, branch or self.branch)
        env.branch.meter.left -= len(env.variables) / 8
        return env

    def copy(self) -> Env:
        self.branch.meter.left -= len(self.variables) / 8
        return Env(self.variables.copy(), self.outer, self.branch)

    def get(self, name: str) -> Value:
        return self._home(name).variables[name]

    def define(self, name: str, value: Value) -> None:
        self.variables[name] = value

    def assign(self, name: str, value: Value) -> None:
        home = self._home(name)
        if home.branch is not self.branch:
            raise Fault("L2032", f"A branch assigns to `{name}`, which is declared outside it: return the value.")
        home.variables[name] = value

    def _home(self, name: str) -> Env:
        env = self
        while name not in env.variables:
            assert env.outer
            env = env.outer
        if env.variables[name] is _UNSET:
            raise Fault("L2004", f"`{name}` is used before its declaration has run: move the declaration up.")
        return env


class Closure(Function):
    __slots__ = ("env", "node")

    def __init__(self, node: tree.FunctionExpression | tree.FunctionDeclaration, env: Env) -> None:
        env.branch.meter.left -= 1
        self.node = node
        self.env = env
