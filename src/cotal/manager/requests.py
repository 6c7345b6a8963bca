"""From a call on a manager to a launch plan. Nothing is enrolled or launched until a request has passed here.

The operator dictates a whole launch. A peer names a persona, and gets it only within its own rights.
"""

import os
import socket
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cotal import __version__
from cotal.hosts import catalog as hosts
from cotal.hosts.host import Resume
from cotal.hosts.spawning import LaunchPlan, LaunchRequest, plan_launch, reopening
from cotal.manager import personas
from cotal.manager.records import AgentRecord, foreground_pid, settings_key, stopped_namesake
from cotal.manager.runtimes import find_runtime
from cotal.mesh.client import Client
from cotal.system.quoting import shell_quote
from cotal.wire.authority import is_owner, permissions_bound
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.wire.manager import OperatorChoices, SpawnRequest
from cotal.wire.names import check_name, did_you_mean, digest, quote
from cotal.wire.rights import Rights, child_permissions
from cotal.workspace import trust, worktrees
from cotal.workspace.config import LaunchSettings, ProjectConfig, load_config
from cotal.workspace.git import is_repository
from cotal.workspace.meshes import Mesh
from cotal.workspace.personas import DEFAULT_PERSONA, Persona, find_persona, list_personas, load_persona
from cotal.workspace.shared_shells import Shell


def operator_spawn(
    launch: LaunchRequest, runtime: str | None = None, *, exact_name: bool = False, window: bool = True
) -> SpawnRequest:
    """Packs a launch that the operator dictates, for its way to a manager."""
    variables = find_runtime(runtime).variables if runtime else ()
    choices = OperatorChoices(
        order=msgspec.to_builtins(launch),
        version=__version__,
        exact_name=exact_name,
        runtime=runtime,
        window=window,
        session={name: os.environ[name] for name in variables if name in os.environ},
    )
    return SpawnRequest(persona=launch.file or launch.persona.name, operator=choices, worktree=bool(launch.worktree))


def launch_key(launch: LaunchRequest) -> str:
    """Returns the key under which the same launch finds the agent that it started before."""
    return settings_key(msgspec.to_builtins(launch))


def authorize_spawn(root: Path, caller: Principal, request: SpawnRequest, shell: Shell) -> LaunchPlan:
    """Plans the launch that a caller asks for, or refuses it. This blocks."""
    config = load_config(root)
    default_host = request.default_agent or shell.get("COTAL_DEFAULT_AGENT") or os.environ.get("COTAL_DEFAULT_AGENT")
    if request.operator is None:
        launch, settings = _from_catalog(config, caller, replace(request, default_agent=default_host))
    elif is_owner(caller):
        launch = _unpack(request.operator)
        settings = config.settings(launch.persona.agent or hosts.DEFAULT, "none")
    else:
        raise CotalError("Only the operator may resume a session or dictate a launch.", "permission-denied")
    if caller.depth >= settings.max_depth:
        raise CotalError(
            f"{caller.name} is at the spawn depth limit of {settings.max_depth}: ask your own parent to start it, "
            "or have the operator raise spawn.maxDepth in config.json.",
            "resource-exhausted",
        )
    if not os.path.isdir(launch.cwd):  # noqa: PTH112 - pathlib raises on a name that is too long
        raise CotalError(
            f"There is no folder {quote(launch.cwd, 300)} on {socket.gethostname()}, where this manager runs: "
            "create it, or choose another manager.",
            "not-found",
        )
    return plan_launch(replace(launch, default_host=launch.default_host or default_host), shell)


def plan_resume(record: AgentRecord, shell: Shell, *, fresh: bool) -> LaunchPlan:
    """Plans an agent's next launch, in the same folder and its last conversation. This blocks."""
    name, tree = shell_quote(record.name), record.worktree
    if record.launch is None:
        reopen = f" with --resume {shell_quote(record.conversation)}" if record.conversation else ""
        raise CotalError(
            f"The launch settings of {name} were lost with a damaged record: "
            f"run `cotal stop {name}`, and start it again{reopen}.",
            "failed-precondition",
        )
    if tree and not tree.exists:
        raise CotalError(
            f"The worktree of {name} is gone: put it back with `git worktree add -f {shell_quote(str(tree.path))} "
            f"{shell_quote(tree.branch)}` (if it was pruned, with `cotal worktrees --restore {tree.name}`), "
            f"or give the agent up with `cotal stop {name}`.",
            "not-found",
        )
    resume = None if fresh else reopening(record.host, record.next_conversation, moved=record.moved)
    try:
        return plan_launch(replace(record.launch.request(record.cwd, record.host), resume=resume), shell)
    except CotalError as error:
        if not (resume and error.code == "not-found" and Path(record.cwd).is_dir()):
            raise
        raise CotalError(
            f"The conversation of {name} is gone, and `cotal resume {name} --fresh` begins another. {error}", error.code
        ) from None


def _unpack(choices: OperatorChoices) -> LaunchRequest:
    if choices.version != __version__:
        raise CotalError(
            f"This manager runs Cotal {__version__} and the command is from {choices.version}: use the newer one to "
            "run `cotal up`, or `cotal supervise` if that started the manager.",
            "unsupported-version",
        )
    try:
        return msgspec.convert(choices.order, LaunchRequest)
    except msgspec.ValidationError as error:
        raise CotalError(f"This manager cannot read that launch ({error}): give both ends one version.") from None


def _from_catalog(
    config: ProjectConfig, caller: Principal, request: SpawnRequest
) -> tuple[LaunchRequest, LaunchSettings]:
    root = config.root
    file = find_persona(root, request.persona)
    if request.definition:
        saved = personas.build(caller, request.definition)
    elif file.is_file():
        saved = load_persona(file)
    elif request.name and request.persona in (request.name, DEFAULT_PERSONA.name):
        saved = DEFAULT_PERSONA
    else:
        hint = did_you_mean(request.persona, list(list_personas(root))) or " Define it first, with cotal_persona."
        raise CotalError(f"There is no persona {quote(request.persona)} in .cotal/agents.{hint}", "not-found")
    if request.name and saved.rights == DEFAULT_PERSONA.rights and saved.rights.beyond(caller.rights):
        saved = _within(saved, caller.rights)
    _check_rights(root, file, saved, caller, narrow=request.narrow)
    started_by = f"{caller.name} started you, and gets the results of the tasks that it gives you."
    persona = saved.overridden(
        name=request.name and check_name(request.name),
        text=f"{saved.text}\n\n{started_by}".lstrip() if caller.kind == "agent" and not is_owner(caller) else None,
        role=request.role,
        agent=request.agent,
        model=request.model,
        variant=request.variant,
        launch_options=request.launch_options,
    )
    host = hosts.choose(persona.agent, request.default_agent)
    settings = config.settings(
        host.name, also=trust.launch_privileges(root, file, saved.overridden(agent=request.agent))
    )
    _check_options(persona, request, settings, caller)
    settings.check_model(persona)
    settings = replace(settings, permissions=child_permissions(settings.permissions, permissions_bound(caller)))
    if request.read_only:
        settings = replace(settings, permissions="read")
    launch = LaunchRequest(
        persona=persona,
        file=request.persona,
        cwd=os.path.abspath(root / (request.cwd or ".")),  # noqa: PTH100 - `resolve` raises on a NUL
        default_host=request.default_agent,
        mirror=request.events is not False,
        worktree=_worktree(config, request, isolated=bool(persona.isolation)),
    ).under(settings)
    return launch, settings


def _within(persona: Persona, rights: Rights) -> Persona:
    """Cuts a persona that may do everything down to the rights of the peer that starts it."""
    channels = tuple(channel for channel in persona.subscribe if rights.may_read(channel))
    return persona.overridden(
        subscribe=channels, allow_subscribe=rights.read, allow_publish=rights.post, capabilities=rights.capabilities
    )


def _worktree(config: ProjectConfig, request: SpawnRequest, *, isolated: bool) -> worktrees.WorktreeSpec | None:
    if isolated and not request.worktree:
        return config.worktree(None, request.base)
    if request.base is not None and not request.worktree:
        raise CotalError("`base` is where a worktree starts from: add `worktree`, or leave it out.")
    if not request.worktree or (request.worktree_optional and not is_repository(config.root)):
        return None
    return config.worktree(None if request.worktree is True else request.worktree, request.base)


def _check_rights(root: Path, file: Path, persona: Persona, caller: Principal, *, narrow: bool) -> None:
    """Refuses rights beyond the caller's own, unless the operator approved them: agents can edit the file."""
    excess = persona.rights.beyond(caller.rights)
    if excess and (narrow or not trust.rights_privilege(root, file, persona).approved):
        fix = "take that out of it" if narrow else f"the operator can approve it with `cotal trust {file}`"
        raise CotalError(
            f"The persona {file.stem} has rights that {caller.name} lacks ({', '.join(excess[:10])}): {fix}.",
            "permission-denied",
        )


def _check_options(persona: Persona, request: SpawnRequest, settings: LaunchSettings, caller: Principal) -> None:
    if refused := [quote(key, 40) for key in request.launch_options if key not in settings.allow_options]:
        raise CotalError(
            f"A peer may not pass the launch option {', '.join(refused[:10])}: "
            "leave it out, or have the operator list it in spawn.allowOptions in config.json.",
            "permission-denied",
        )
    if persona.launch_options and permissions_bound(caller) not in (None, "full"):
        raise CotalError(
            f"{caller.name} is held to the permissions `{permissions_bound(caller)}`, which launch options could lift: "
            "start an agent without any, or ask the operator to start this one.",
            "permission-denied",
        )


async def last_conversation(client: Client, mesh: Mesh, launch: LaunchRequest, host: str) -> Resume | None:
    """Finds this agent's last conversation, unless it is still running or had another host or kind of folder."""
    if stopped := stopped_namesake(mesh.space, launch):
        fits = stopped.host == host and bool(stopped.worktree) == bool(launch.worktree)
        moved = stopped.moved or not (launch.worktree or stopped.cwd == launch.cwd)
        return reopening(host, stopped.next_conversation, moved=moved) if fits else None
    entry = await client.directory.by_name(launch.persona.name)
    if entry is None or entry.persona != launch.file or entry.held_by or foreground_pid(mesh.space, entry.id):
        return None
    if (presence := await client.directory.presence(entry.id)) is None or presence.conversation is None:
        return None
    meta = presence.card.meta
    fits = meta.get("host") == host and ("branch" in meta) == bool(launch.worktree)
    saved = not presence.blank or meta.get("reopened") == presence.conversation
    moved = not launch.worktree and meta.get("folder") not in (None, digest(launch.cwd))
    return reopening(host, Resume(presence.conversation, fork=False), moved=moved) if fits and saved else None
