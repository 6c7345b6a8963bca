"""The persona catalog, read and written directly, with no mesh."""

import os
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

import msgspec

from cotal.agent.identity import project_root
from cotal.cli.output import add_json, note, say, say_json, say_table
from cotal.cli.target import add_channel_lists, add_space, channel_lists, check_is_operator, login_for
from cotal.system.conventions import EDITOR
from cotal.system.programs import SHELL_VARIABLES
from cotal.system.quoting import shell_quote
from cotal.wire.errors import CotalError
from cotal.wire.names import name_key
from cotal.wire.text import one_line
from cotal.workspace import subagents
from cotal.workspace.files import read_stream, read_text, write_text
from cotal.workspace.meshes import find_mesh
from cotal.workspace.personas import (
    Persona,
    catalog_path,
    existing_persona,
    list_personas,
    load_persona,
    parse_persona,
    persona_folder,
    persona_path,
    save_persona,
)
from cotal.workspace.project import find_root


def personas_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list", "show", "edit", "new", "rm"), default="list")
    parser.add_argument("persona", nargs="?", metavar="NAME", help="the persona, for all but `list`")
    parser.add_argument("--force", action="store_true", help="new: replace a file; rm: confirm")
    listing = parser.add_argument_group("list")
    listing.add_argument("-v", "--verbose", action="store_true", help="also show channels and capabilities")
    listing.add_argument("--running", action="store_true", help="ask the mesh, and mark those in use with ●")
    new = parser.add_argument_group("new")
    source = new.add_mutually_exclusive_group()
    source.add_argument("--prompt", metavar="TEXT", help="the persona's text")
    source.add_argument("--from", dest="source", metavar="FILE", help="a text or an agent file to copy; - is stdin")
    new.add_argument("--role", help="the role whose requests it takes")
    new.add_argument("--model", help="the model, as the host names it")
    new.add_argument("--agent", metavar="HOST", help="the coding agent to run, such as claude or codex")
    new.add_argument("--description", metavar="TEXT", help="what the roster says about it")
    add_channel_lists(new.add_argument)
    add_json(parser)
    add_space(parser)


def personas(args: Namespace) -> int | None:
    """examples:
    cotal personas new reviewer --role reviewer --prompt "Review each change for bugs."
    cotal personas list --running
    cotal personas show reviewer
    cotal personas edit reviewer
    cotal personas rm reviewer --force
    """
    if (args.persona is None) != (args.action == "list"):
        raise CotalError("`show`, `edit`, `new` and `rm` take a persona's name, and `list` takes none.")
    if args.action not in ("list", "show"):
        check_is_operator(args)
    action = {"list": _list, "show": _show, "edit": _edit, "new": _new, "rm": _remove}[args.action]
    return action(_root(args), args)


def _root(args: Namespace) -> Path:
    """Finds the project. Only reading falls back on the default mesh's, so that no other project is changed."""
    if args.space:
        return Path(find_mesh(args.space).root)
    here = find_root(Path.cwd())
    if args.action not in ("list", "show") or persona_folder(here).is_dir() or (here / subagents.FOLDER).is_dir():
        return here
    return project_root(None)


async def _in_use(args: Namespace) -> set[str]:
    from cotal.mesh.client import connect

    async with connect(login_for(args)) as client:
        entries = [row.entry for row in await client.directory.roster() if row.status != "offline"]
    return {name_key(entry.persona or entry.name) for entry in entries}


def _list(root: Path, args: Namespace) -> int:
    in_use: set[str] = set()
    if args.running:
        import asyncio

        in_use = asyncio.run(_in_use(args))
    records, cells, broken = [], [], []
    for name, file in list_personas(root).items():
        record: dict[str, object] = {"persona": name, "file": str(file)}
        try:
            persona = load_persona(file)
        except CotalError as error:
            broken.append(str(error))
            records.append(record | {"error": str(error)})
            continue
        running, rights = name_key(name) in in_use, persona.rights
        records.append(record | msgspec.to_builtins(persona) | ({"running": running} if args.running else {}))
        more = [",".join(items) for items in (rights.read, rights.post, rights.capabilities)] if args.verbose else []
        facts = [persona.role, persona.agent, persona.model, *more, one_line(persona.description or "", 80)]
        cells.append([f"{name} ●" if running else name, *(fact or "-" for fact in facts)])
    if args.json:
        say_json(records)
    elif cells:
        more = ["READS", "POSTS", "CAN"] if args.verbose else []
        say_table(["PERSONA", "ROLE", "HOST", "MODEL", *more, "DESCRIPTION"], cells)
    elif not broken:
        note("This project has no personas: make one with `cotal personas new`.")
    for problem in broken:
        note(f"cotal: {problem}")
    return 1 if broken else 0


def _show(root: Path, args: Namespace) -> None:
    file = persona_path(root, args.persona)
    persona = load_persona(file)
    say_json(persona) if args.json else say(read_text(file).strip())


def _new(root: Path, args: Namespace) -> None:
    file = catalog_path(root, args.persona)
    if args.source == "-":
        persona = parse_persona(read_stream(sys.stdin.buffer, "stdin"), "stdin", name=args.persona)
    elif args.source:
        persona = parse_persona(read_text(Path(args.source)), args.source, name=args.persona)
    elif args.prompt and args.prompt.strip():
        persona = Persona(name=args.persona, text=args.prompt.strip())
    else:
        raise CotalError("A persona needs its text: pass --prompt TEXT or --from FILE.")
    if file.exists() and not args.force:
        raise CotalError(f"{file} already exists: edit it, or pass --force to replace it.", "already-exists")
    changes = {key: getattr(args, key) for key in ("role", "model", "agent", "description")} | channel_lists(args)
    save_persona(file, persona.overridden(name=args.persona, **changes), replace=args.force)
    say(str(file))


def _edit(root: Path, args: Namespace) -> None:
    """Opens a copy in the editor, so that a launch never finds a broken file."""
    file = existing_persona(persona_path(root, args.persona))
    before = read_text(file)
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or EDITOR
    draft = Path(tempfile.mkdtemp(prefix="cotal-edit-"), file.name)
    write_text(draft, before)
    command = f"{editor} {shell_quote(str(draft))}"  # for the shell, as with git: the variable may hold arguments
    try:
        if status := subprocess.call(command, shell=True, env=os.environ | SHELL_VARIABLES):
            raise CotalError(f"The editor ({editor}) exited with {status}: check $VISUAL and $EDITOR.")
        after = read_text(draft)
        parse_persona(after, str(draft), foreign=subagents.in_subagent_folder(file))
        if after != before and read_text(file) != before:
            raise CotalError("Something else changed the persona meanwhile: merge the two.", "conflict")
    except CotalError as error:
        raise CotalError(f"{error} {file} was not saved, and your text is kept in {draft}.", error.code) from None
    if after != before:
        write_text(file.resolve(), after)
    draft.unlink()
    if not any(draft.parent.iterdir()):  # an editor may have left its backup there
        draft.parent.rmdir()
    say(f"{'No change to' if after == before else 'Saved'} {file}.")


def _remove(root: Path, args: Namespace) -> None:
    if os.path.dirname(args.persona):  # noqa: PTH120
        raise CotalError("`rm` deletes only from the catalog: give a persona's name, not a path.")
    file = existing_persona(persona_path(root, args.persona.removesuffix(".md")))
    if subagents.in_subagent_folder(file):
        raise CotalError(f"{file} is a subagent of Claude Code: delete it yourself if you want it gone there too.")
    if not args.force:
        raise CotalError(f"This would delete {file}: add --force.")
    file.unlink()
    say(f"Deleted {file}.")
