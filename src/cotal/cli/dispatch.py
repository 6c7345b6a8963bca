"""Finds a command's module, parses its arguments and runs it."""

import argparse
import os
from collections.abc import Coroutine
from functools import partial
from importlib import import_module
from typing import NoReturn

from cotal import startup
from cotal.wire.errors import CotalError
from cotal.wire.names import did_you_mean, quote
from cotal.wire.text import check_utf8

_HELP_WIDTH = 80  # fixed, because argparse asks the terminal on every run, at the cost of importing shutil


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CotalError(f"{message[:1].upper()}{message[1:]}: see `{self.prog} --help`.")

    def parse(self, arguments: list[str]) -> argparse.Namespace:
        """Parses the arguments. An option may stand between two operands."""
        several = len(self._get_positional_actions()) > 1
        return self.parse_intermixed_args(arguments) if several else self.parse_args(arguments)


def parser_for(name: str, module: str, summary: str) -> Parser:
    """Builds a command's parser. The command's docstring is the rest of its help, and holds an example."""
    loaded, function = import_module(module), name.replace("-", "_")
    lines = (getattr(loaded, function).__doc__ or "").splitlines()
    parser = Parser(
        prog=f"cotal {name}",
        description=f"{summary[:1].upper()}{summary[1:]}.",
        epilog="\n".join(line.removeprefix("    ") for line in lines),
        formatter_class=partial(argparse.RawDescriptionHelpFormatter, width=_HELP_WIDTH),
        allow_abbrev=False,
    )
    getattr(loaded, f"{function}_arguments")(parser)
    parser.set_defaults(run=getattr(loaded, function))
    return parser


def _check_argument(argument: str) -> None:
    """Refuses an argument that is not UTF-8. A file or folder that exists may have any name."""
    path = argument.partition("=")[2] if argument.startswith("--") else argument
    folder, name = os.path.split(path)
    if not os.access(path, os.F_OK):
        text = name if os.access(folder, os.F_OK) else argument
        check_utf8(text, "set your terminal to UTF-8, or convert it with iconv")


def dispatch(commands: dict[str, tuple[str, str]], name: str, arguments: list[str]) -> int:
    if name not in commands:
        hint = did_you_mean(name, [known for known, (_, summary) in commands.items() if summary])
        raise CotalError(f"There is no command {quote(name)}.{hint or ' See `cotal --help`.'}")
    for argument in arguments:
        _check_argument(argument)
    args = parser_for(name, *commands[name]).parse(arguments)
    startup.finish()
    # A connector redeems an invitation by itself, after it has listed its tools.
    if (
        name != "mcp"
        and hasattr(args, "space")
        and (link := getattr(args, "join_link", None) or os.getenv("COTAL_LINK"))
    ):
        from cotal.cli.machines import accept_invitation

        accept_invitation(link, args)
    try:
        outcome = args.run(args)
        if isinstance(outcome, Coroutine):
            import asyncio

            outcome = asyncio.run(outcome)
    except UnicodeEncodeError as error:  # a folder's name or a variable was about to be stored or sent
        check_utf8(error.object, "rename that file or folder, or correct the variable that holds it")
        raise
    return outcome or 0
