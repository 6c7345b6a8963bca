"""Approving what a project's files ask for."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from cotal.cli.output import add_json, confirm, note, say, say_json
from cotal.cli.target import add_as_operator, check_is_operator
from cotal.wire.errors import CotalError
from cotal.wire.text import plural
from cotal.workspace.personas import persona_path
from cotal.workspace.privileges import privileges_in, project_files
from cotal.workspace.project import find_root
from cotal.workspace.trust import Privilege, revoke


def ask_operator(privileges: Sequence[Privilege]) -> bool:
    """Asks the operator to approve these. With nobody at a terminal, the answer is no."""
    return confirm(f"These are new or have changed since you approved them:\n{_listing(privileges)}\nApprove them?")


def _listing(privileges: Sequence[Privilege]) -> str:
    lines = []
    for index, privilege in enumerate(privileges):
        if index == 0 or privilege.file != privileges[index - 1].file:
            lines.append(str(privilege.file))
        lines.append(f"  {privilege.key} = {privilege.text}")
    return "\n".join(lines)


def trust_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="only these personas, team files or config.json")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("-y", "--yes", action="store_true", help="approve without asking")
    how.add_argument("--check", action="store_true", help="only list what is not approved, and exit with 1 if any")
    how.add_argument("--revoke", action="store_true", help="forget all of this project's approvals")
    add_as_operator(parser)
    add_json(parser)


def trust(args: Namespace) -> int:
    """Shows the commands, variables, launch options and rights that the project's files ask for, and approves them.
    At a terminal it asks first. An approval ends when what it covers is edited.

    example: cotal trust --check
    """
    root = find_root(Path.cwd())
    if not args.check:
        check_is_operator(args)
    if args.revoke:
        if args.files:
            raise CotalError("--revoke covers the whole project: leave out the files.")
        say(f"Forgot {plural(revoke(root), 'approval')} for {root}.")
        return 0
    pending, broken = [], False
    for file in [_file(root, name) for name in args.files] or project_files(root):
        try:
            pending += [found for found in privileges_in(root, file) if not found.approved]
        except CotalError as error:
            if args.files:
                raise
            broken = True  # the other files can still be approved
            note(f"cotal: {error}")
    asks = bool(pending) and not (args.yes or args.check) and sys.stdin.isatty() and sys.stderr.isatty()
    if asks and not ask_operator(pending):
        raise CotalError("Nothing was approved: answer y, or pass --yes.", "cancelled")
    for privilege in () if args.check else pending:
        privilege.approve()
    if args.json:
        say_json([{"file": str(found.file), "key": found.key, "value": found.value} for found in pending])
    elif pending and not asks:
        say(_listing(pending))
    if pending:
        note(f"{'Not approved' if args.check else 'Approved'}: {plural(len(pending), 'setting')}.")
    else:
        note("Nothing here is waiting for approval.")
    return 1 if broken or (args.check and pending) else 0


def _file(root: Path, name: str) -> Path:
    return Path(name).absolute() if name.endswith((".json", ".yaml", ".yml")) else persona_path(root, name)
