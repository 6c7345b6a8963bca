"""Letting a hand-started host join."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

import msgspec

from cotal.cli.output import progress, say
from cotal.cli.target import check_is_operator
from cotal.hosts.claude import plugin
from cotal.workspace.children import python_module


def setup_arguments(parser: ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--undo", action="store_true", help="remove the plugin from this project")
    what.add_argument("--print", action="store_true", help="change nothing, and print the MCP entry for any other host")


def setup(args: Namespace) -> None:
    """It applies to this project and this user alone. `cotal spawn` needs no set-up.

    example: cotal setup && COTAL_NAME=alice claude
    """
    if args.print:
        command, *arguments = python_module("cotal", "mcp")
        entry = {"mcpServers": {"cotal": {"command": command, "args": arguments}}}
        return say(msgspec.json.format(msgspec.json.encode(entry).decode()))
    check_is_operator(args)
    if args.undo:
        removed = plugin.uninstall(Path.cwd(), os.environ)
        return say("The Cotal plugin is removed from this project." if removed else "This project has no Cotal plugin.")
    with progress("Installing the plugin with `claude plugin`"):
        plugin.install(Path.cwd(), os.environ)
    return say("The Cotal plugin is installed for this project. Join with: COTAL_NAME=alice claude")
