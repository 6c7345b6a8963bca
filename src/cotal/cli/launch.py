"""The options that `spawn`, `start` and `go` share, and the launch request that they come to."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from cotal.cli.output import add_json
from cotal.cli.target import add_as_operator, add_channel_lists, add_wait, channel_lists
from cotal.cli.trust import ask_operator
from cotal.hosts import catalog
from cotal.hosts.host import Resume
from cotal.hosts.spawning import LaunchRequest
from cotal.wire.errors import CotalError
from cotal.wire.names import quote
from cotal.workspace import trust
from cotal.workspace.config import load_config
from cotal.workspace.personas import (
    DEFAULT_PERSONA,
    Persona,
    bare_persona,
    load_persona,
    persona_label,
    persona_path,
)


def add_agent_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("persona", nargs="?", help="an agent file's name or path (default: default); `spawn` also takes a bare name")
    add("--config", metavar="FILE", help="the agent file, by path")
    add("--name", help="the name that peers see (default: the persona's, numbered if it is taken)")
    add("--role", help="the role whose requests it takes")
    add("--agent", metavar="HOST", help="the coding agent to run, such as claude or codex")
    add("--model", help="the model, as the host names it")
    add("--variant", help="the model's variant or reasoning effort")
    add("--prompt", metavar="TEXT", help="its first turn")
    add("--cwd", metavar="FOLDER", help="the folder to work in (default: this one; in the background, the project's)")
    add("--worktree", action="store_true", help="give it a git worktree and a branch of its own")
    add("--branch", metavar="NAME", help="that branch's name, or a branch to go on with (default: cotal/AGENT)")
    add("--base", metavar="REF", help="where that branch starts (default: the project's HEAD)")
    add("--resume", metavar="ID", help="start from a copy of this session of the host")
    add("--fresh", action="store_true", help="begin a new conversation, even if this agent has one to go on with")
    add(
        "--permission-mode",
        metavar="MODE",
        help="read, ask, edit, full, or a mode of the host's (default: your own setting)",
    )
    add("--opt", metavar="KEY=VALUE", action="append", default=[], help="a launch option for the host; repeatable")
    add("--share-tools", metavar="A,B|none", help="which MCP servers of config.json it gets (default: all)")
    add_channel_lists(add)
    add("--no-events", action="store_true", help="do not mirror its transcript to tr-NAME")
    add_as_operator(parser)


def add_manager_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--runtime", help="where a managed agent is shown: pty, tmux or cmux (default: the manager's)")
    add("--on", metavar="MANAGER", help="the manager to start it (default: this machine's)")
    add_wait(parser)
    add_json(parser)


def launch_from(args: Namespace, root: Path, *, any_host: bool = False) -> LaunchRequest:
    """Builds the request: flags beat the agent file. With `any_host`, the default host is whichever is installed."""
    if args.branch is not None and not args.worktree:
        raise CotalError("--branch is a worktree's branch: add --worktree.")
    if args.base is not None and not args.worktree:
        raise CotalError("--base is where a worktree starts from: add --worktree.")
    base, file = _persona(args, root)
    config = load_config(root)
    persona = base.overridden(
        name=args.name,
        role=args.role,
        agent=args.agent,
        model=args.model,
        variant=args.variant,
        launch_options=dict(map(_option, args.opt)),
        **channel_lists(args),
    )
    default_host = os.environ.get("COTAL_DEFAULT_AGENT")
    if any_host and not (persona.agent or default_host):
        default_host = catalog.first_installed(os.environ).name
    settings = config.settings(
        catalog.choose(persona.agent, default_host).name,
        args.share_tools,
        also=trust.launch_privileges(root, file, base),
        ask=ask_operator,
    )
    settings.check_model(persona)
    # An approved persona may be started by any peer with `spawn`, and nobody chose the seeded one's rights for that.
    if persona.rights == base.rights and DEFAULT_PERSONA.rights.beyond(base.rights) and file.exists():
        trust.rights_privilege(root, file, base).approve()  # the operator's own launch is the approval
    return LaunchRequest(
        persona=persona,
        file=persona_label(file, base),
        cwd=str(Path(args.cwd or ".").expanduser().resolve()),
        default_host=default_host,
        prompt=args.prompt,
        resume=None if args.resume is None else Resume(args.resume),
        permission_mode=args.permission_mode,
        mirror=not args.no_events,
        worktree=config.worktree(None, args.base, ask_operator, branch=args.branch)
        if args.worktree or persona.isolation
        else None,
    ).under(settings)


def _persona(args: Namespace, root: Path) -> tuple[Persona, Path]:
    if args.config and args.persona:
        raise CotalError("Name the persona or pass --config, not both.")
    reference = args.persona or os.environ.get("COTAL_DEFAULT_PERSONA") or DEFAULT_PERSONA.name
    path = Path(args.config).expanduser().absolute() if args.config else persona_path(root, reference)
    if not path.exists() and not args.config:
        if reference == DEFAULT_PERSONA.name:
            return DEFAULT_PERSONA, path
        if args.persona == path.stem:
            return bare_persona(path.stem), path
    return load_persona(path), path


def _option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise CotalError(f"{quote(text)} is not a launch option: write --opt KEY=VALUE.")
    return key, value
