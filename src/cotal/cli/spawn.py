"""Starting an agent in this terminal."""

import asyncio
import contextlib
import os
import signal
from argparse import ArgumentParser, Namespace
from pathlib import Path

from cotal.cli.mesh import add_mesh_options, bring_up
from cotal.cli.output import add_json, note, progress
from cotal.cli.stopped import give_up_replaced, mention_replaced
from cotal.cli.target import add_space, add_wait, check_is_operator
from cotal.cli.trust import ask_operator
from cotal.hosts import catalog, spawning
from cotal.hosts.host import Launch, Resume
from cotal.manager import runtimes
from cotal.manager.attended import Attended
from cotal.mesh.client import connect
from cotal.mesh.tasks import Tasks
from cotal.wire.errors import CotalError
from cotal.wire.names import quote
from cotal.workspace import trust
from cotal.workspace.children import shell_status
from cotal.workspace.config import load_config
from cotal.workspace.meshes import Mesh, find_mesh, load_mesh, managers_folder
from cotal.workspace.personas import DEFAULT_PERSONA, Persona, bare_persona, load_persona, persona_path, split_list
from cotal.workspace.project import find_root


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
    add("--base", metavar="REF", help="where that branch starts (default: the project's HEAD)")
    add("--resume", metavar="ID", help="start from a copy of this session of the host")
    add(
        "--permission-mode",
        metavar="MODE",
        help="read, ask, edit, full, or a mode of the host's (default: your own setting)",
    )
    add("--opt", metavar="KEY=VALUE", action="append", default=[], help="a launch option for the host; repeatable")
    add("--share-tools", metavar="A,B|none", help="which MCP servers of config.json it gets (default: all)")
    add("--subscribe", metavar="A,B", type=_listed, help="the channels to join at the start")
    add("--allow-subscribe", metavar="A,B", type=_listed, help="the channels that it may read")
    add("--allow-publish", metavar="A,B", type=_listed, help="the channels that it may post to")
    add("--no-events", action="store_true", help="do not mirror its transcript to tr-NAME")
    add("--as-operator", action="store_true", help="confirm that a person is running this")


def add_manager_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--runtime", help="where a managed agent is shown: pty, tmux or cmux (default: the manager's)")
    add("--on", metavar="MANAGER", help="the manager to start it (default: this machine's)")
    add("--fresh", action="store_true", help="start anew, even if a stopped agent of that name could be resumed")
    add_wait(parser)
    add_json(parser)


def _listed(text: str) -> tuple[str, ...]:
    return tuple(split_list(text))


def order_from(args: Namespace, root: Path, *, any_host: bool = False) -> spawning.Order:
    """What the operator asks for: flags beat the agent file. With `any_host`, the default is whichever is installed."""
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
        subscribe=args.subscribe,
        allow_subscribe=args.allow_subscribe,
        allow_publish=args.allow_publish,
        launch_options=dict(map(_option, args.opt)),
    )
    default_host = os.environ.get("COTAL_DEFAULT_AGENT")
    if any_host and not (persona.agent or default_host):
        default_host = catalog.first_installed(os.environ).name
    settings = config.settings(
        catalog.choose(persona.agent, default_host).name,
        args.share_tools,
        also=trust.options_of(root, file, base),
        ask=ask_operator,
    )
    settings.check_model(persona)
    # An approved persona may be started by any peer with `spawn`, and nobody chose the seeded one's rights for that.
    if persona.rights == base.rights and DEFAULT_PERSONA.rights.beyond(base.rights) and file.exists():
        trust.rights_of(root, file, base).approve()  # the operator's own launch is the approval
    return spawning.Order(
        persona=persona,
        file=file.stem,
        cwd=str(Path(args.cwd or ".").expanduser().resolve()),
        default_host=default_host,
        prompt=args.prompt,
        resume=None if args.resume is None else Resume(args.resume),
        permission_mode=args.permission_mode,
        mirror=not args.no_events,
        worktree=config.worktree(None, args.base, ask_operator) if args.worktree else None,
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


def spawn_arguments(parser: ArgumentParser) -> None:
    add_agent_options(parser)
    parser.add_argument("-d", "--detach", action="store_true", help="hand it to a manager, as `cotal start` does")
    add_manager_options(parser)
    add_space(parser)


async def spawn(args: Namespace) -> int:
    """The host takes over this terminal, and its exit status is this command's.

    example: cotal spawn reviewer --model opus --prompt "Review the open pull request"
    """
    if args.detach:
        from cotal.cli.start import start_detached

        return await start_detached(args)
    if args.runtime or args.on or args.json:
        raise CotalError("--runtime, --on and --json are for a managed agent: add --detach.")
    check_is_operator(args)
    mesh = find_mesh(args.space)
    return await run_here(mesh, spawning.plan(order_from(args, Path(mesh.root)), os.environ), args)


def go_arguments(parser: ArgumentParser) -> None:
    add_agent_options(parser)
    add_mesh_options(parser)


async def go(args: Namespace) -> int:
    """Without --agent it uses the first coding agent that is installed. The mesh stays up when the agent ends.
    Inside tmux or cmux each teammate gets a window, Ctrl-] leaves the agent running, and `cotal go` returns to it.

    example: cotal go
    """
    check_is_operator(args)
    known = load_mesh(args.space) if args.space else None
    order = order_from(args, Path(known.root) if known else find_root(Path.cwd()), any_host=True)
    planned = spawning.plan(order, os.environ)
    if order.default_host:  # so that its teammates run on a host that is installed, too
        os.environ["COTAL_DEFAULT_AGENT"] = order.default_host
    mesh = await bring_up(args)
    if (runtime := runtimes.surrounding_runtime(os.environ)) == runtimes.DEFAULT:
        return await run_here(mesh, planned, args)
    from cotal.cli.drive import drive

    return await drive(mesh, order, runtime, exact_name=args.name is not None)


async def run_here(mesh: Mesh, planned: spawning.Plan, args: Namespace) -> int:
    login = mesh.login("enroller")
    if not planned.order.resume:
        mention_replaced(mesh.space, planned.order, "give that to --resume to go on from it")
    with progress(f"Preparing {planned.order.persona.name}"):  # a worktree's set-up command may take minutes
        async with connect(login) as client:
            admitted, launch = await spawning.admit(client, planned, os.environ, exact_name=args.name is not None)
    attended, told_to_end = Attended(managers_folder(mesh.space) / mesh.manager), set[int]()
    try:
        await give_up_replaced(mesh, admitted.entry.id)
        bare = args.persona and not persona_path(Path(mesh.root), args.persona).exists()
        source = f", without a persona (there is no agent file {args.persona}.md)" if bare else ""
        branch = f" on the branch {admitted.worktree.branch}" if admitted.worktree else ""
        note(f"Starting {admitted.entry.name} in the space {mesh.space}{branch}{source}.")
        if withheld := spawning.withheld(planned, os.environ):
            note(withheld)
        with attended.running(planned, admitted) as record:
            try:
                return await _attend(launch, admitted.cwd, told_to_end)
            finally:
                if mesh.invitation or not told_to_end:  # a shutdown is no wish to be rid of the agent
                    attended.forget(record)
    finally:
        spawning.discard(admitted)
        try:
            async with connect((load_mesh(mesh.space) or mesh).login("enroller")) as client:
                await spawning.dismiss(client, admitted, resumable=bool(told_to_end) and not mesh.invitation)
        except CotalError as error:
            note(f"The key of {admitted.entry.name} was deleted but not revoked. {error}")


async def _attend(launch: Launch, cwd: str, told_to_end: set[int]) -> int:
    """Runs the host to its end. The terminal sends it Ctrl-C itself; a signal for us is noted and passed on."""
    loop, signals = asyncio.get_running_loop(), asyncio.Queue[int]()
    for number in (signal.SIGINT, signal.SIGQUIT):
        loop.add_signal_handler(number, lambda: None)
    for number in (signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, signals.put_nowait, number)
    try:
        host = await asyncio.create_subprocess_exec(*launch.argv, env=launch.env, cwd=cwd)
    except OSError as error:
        raise CotalError(f"{launch.argv[0]} could not be started: {error.strerror}.", "failed-precondition") from error

    async def pass_on() -> None:
        while host.returncode is None:
            told_to_end.add(number := await signals.get())
            with contextlib.suppress(ProcessLookupError):
                host.send_signal(number)

    async with Tasks() as tasks:
        tasks.start(pass_on())
        status = await host.wait()
    return shell_status(status)
