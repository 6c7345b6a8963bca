"""From a persona to a command line with an identity, and back. `cotal spawn` and the manager both go this way."""

import asyncio
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cotal.agent.identity import applicant_for
from cotal.hosts import catalog, environment
from cotal.hosts.host import Host, Launch, LaunchSpec, Program, Resume
from cotal.mesh.client import Client
from cotal.wire import registry
from cotal.wire.directory import Entry
from cotal.wire.errors import CotalError
from cotal.wire.login import Login
from cotal.wire.names import name_key
from cotal.wire.permissions import LEVELS, Level, for_child
from cotal.wire.presence import Presence
from cotal.wire.text import one_line
from cotal.workspace import worktrees
from cotal.workspace.config import Inheritable, Settings
from cotal.workspace.personas import Persona
from cotal.workspace.project import cotal_home
from cotal.workspace.variables import login_variables

_SSH_AGENT = "SSH_AUTH_SOCK"
_INHERITED = {"ssh": _SSH_AGENT, "env": "*"}  # what each word of `inherit` adds to `spawn.env`
_TEMPORARY_BYTES = 56  # a longer temporary folder leaves no room in a socket's address


class Order(Struct, frozen=True, kw_only=True):
    """An agent to start. Whoever makes one has checked that its asker may have all that is in it."""

    persona: Persona  # with every override applied
    file: str | None = None  # the persona's file name without .md
    cwd: str
    default_host: str | None = None  # the asker's COTAL_DEFAULT_AGENT
    prompt: str | None = None
    resume: Resume | None = None
    permissions: Level | None = None
    permission_mode: str | None = None  # a level or one of the host's own modes, in place of `permissions`
    inherit: tuple[Inheritable, ...] = ()
    mcp_servers: dict[str, dict[str, Any]] = {}
    pass_env: tuple[str, ...] = ()
    mirror: bool = True
    worktree: worktrees.Wish | None = None  # it works in the folder there that corresponds to `cwd`

    def under(self, settings: Settings) -> "Order":
        """With what config.json passes on to every launch."""
        passed = {name: getattr(settings, name) for name in ("mcp_servers", "pass_env", "inherit", "permissions")}
        return replace(self, **passed)


class Plan(Struct, frozen=True):
    """An order that has passed its preflight."""

    order: Order
    spec: LaunchSpec
    program: Program
    permissions: Level | None = None
    worktree: worktrees.Worktree | None = None  # one that it has already


class Admitted(Struct, frozen=True):
    """An agent that is enrolled and ready to run. It holds no secret, so a manager can keep it on disk."""

    entry: Entry
    folder: str
    cwd: str
    worktree: worktrees.Worktree | None = None


def plan(order: Order, environ: Mapping[str, str], tree: worktrees.Worktree | None = None) -> Plan:
    """Refuses what cannot work, and changes nothing. It blocks while it asks the host's version."""
    persona = order.persona
    if persona.role == "manager" and not persona.rights.can("spawn"):
        raise CotalError(
            f"{persona.name} cannot take the role manager without the spawn capability: "
            "the operator can add `capabilities: [spawn]` to its persona.",
            "permission-denied",
        )
    if order.prompt and "\0" in order.prompt:
        raise CotalError("The prompt holds a NUL character, which no command line can carry: remove it.")
    host = catalog.choose(persona.agent, order.default_host, environ.get("COTAL_DEFAULT_AGENT"))
    level, mode = _permissions(host, order)
    spec = LaunchSpec(
        host=host.name,
        cwd=order.cwd,
        persona=persona.text,
        model=persona.model,
        variant=persona.variant,
        prompt=order.prompt,
        options=persona.launch_options,
        resume=order.resume,
        subagent=persona.subagent,
        denied_folders=_denied_folders(),
        mcp_servers=order.mcp_servers | persona.mcp_servers,
        permission_mode=mode,
        own_servers="mcp" in order.inherit,
        pass_env=(*order.pass_env, *(_INHERITED[word] for word in order.inherit if word in _INHERITED)),
        env={name: str(value) for name, value in persona.env.items()},
    )
    program = catalog.preflight(spec, environ)
    if order.worktree:
        worktrees.check(order.worktree, order.cwd)
    return Plan(order, spec, program, level, tree and replace(tree, as_made=None))


def _denied_folders() -> tuple[str, ...]:
    """Lists the folders with the meshes' keys and the operator's approvals, by each path that leads to them."""
    homes = dict.fromkeys((cotal_home(), cotal_home().resolve()))
    return tuple(str(home / name) for home in homes for name in ("meshes", "trust"))


def _permissions(host: Host, order: Order) -> tuple[Level | None, str | None]:
    """The level, and the host's word for it. A mode of the host's that matches no level counts as `ask`."""
    most = order.persona.permissions
    asked = order.permission_mode or (for_child(order.permissions, most) if most else order.permissions)
    if (level := next((level for level in LEVELS if level == asked), None)) is None:
        return next((level for level, mode in host.modes.items() if mode == asked), "ask") if asked else None, asked
    if level not in host.modes:
        raise CotalError(
            f"{host.title} cannot be held to the permissions `{level}`: use another host, or have the operator "
            f"start it with --permission-mode {' or '.join(host.modes)}.",
            "unimplemented",
        )
    return level, host.modes[level]


def withheld(planned: Plan, environ: Mapping[str, str]) -> str | None:
    """One line on what the user's own agent would have had, and this one does not."""
    spec, host = planned.spec, catalog.load(planned.spec.host)
    servers = (
        [] if spec.own_servers else sorted(host.withheld_servers(spec.cwd, environ).keys() - spec.mcp_servers.keys())
    )
    parts = [f"your MCP servers ({one_line(', '.join(servers), 300)})"] if servers else []
    parts += ["the SSH agent"] if environ.get(_SSH_AGENT) and _SSH_AGENT not in spec.pass_env else []
    sentences = [f"Withheld: {' and '.join(parts)}. `inherit` in config.json passes them on."] if parts else []
    if variables := _variables_left_behind(spec, environ):
        sentences.append(f"Variables left behind: {variables}. `spawn.env` in config.json passes them on.")
    wanted = planned.order.persona.permissions
    if wanted and wanted != planned.permissions and not planned.order.permission_mode:
        sentences.append(f"A file can only lower permissions: `--permission-mode {wanted}` gives it `{wanted}`.")
    return " ".join(sentences) or None


def _variables_left_behind(spec: LaunchSpec, environ: Mapping[str, str]) -> str:
    names = environment.left_behind(catalog.load(spec.host), spec, environ)
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def plan_return(
    order: Order, before: Admitted, last: Presence | None, environ: Mapping[str, str], *, fresh: bool = False
) -> Plan:
    """Like `plan`, for the agent that `order` once started: in the same folder, and in its `last` conversation."""
    name, tree = shlex.quote(before.entry.name), before.worktree
    if tree and not tree.exists:
        raise CotalError(
            f"The worktree of {name} is gone: put it back with `git worktree add -f {shlex.quote(str(tree.path))} "
            f"{tree.branch}`, or give the agent up with `cotal stop {name}`.",
            "not-found",
        )
    resume = order.resume
    if last and last.conversation and not last.blank:
        resume = Resume(last.conversation, fork=False)
    elif last and resume and not resume.fork and last.conversation not in (None, resume.session):
        resume = None  # it was cleared
    if fresh or "continue" not in catalog.choose(order.persona.agent, order.default_host).supports:
        resume = None
    try:
        return plan(replace(order, cwd=before.cwd, worktree=None, prompt=None, resume=resume), environ, tree)
    except CotalError as error:
        if not (resume and error.code == "not-found" and Path(before.cwd).is_dir()):
            raise
        raise CotalError(
            f"The conversation of {name} is gone, and `cotal resume {name} --fresh` begins another. {error}", error.code
        ) from None


async def admit(client: Client, planned: Plan, environ: Mapping[str, str], **terms: Any) -> tuple[Admitted, Launch]:
    """Enrols the agent, and makes its worktree and launch folder; on failure it leaves none of them.

    `terms` are Applicant fields.
    """
    order = planned.order
    applicant = replace(applicant_for(order.persona, order.file), permissions=planned.permissions, **terms)
    entry, login = await client.enrol(applicant)
    admitted = Admitted(entry, "", order.cwd, planned.worktree)
    try:
        if order.worktree:
            tree, cwd = await worktrees.provide(order.worktree, name_key(entry.name), order.cwd, lasting=entry.lasting)
            admitted = replace(admitted, cwd=cwd, worktree=tree)
        short = len(tempfile.gettempdir().encode()) <= _TEMPORARY_BYTES
        admitted = replace(admitted, folder=tempfile.mkdtemp(prefix="cotal-", dir=None if short else "/tmp"))
        return admitted, await asyncio.to_thread(_prepare, planned, admitted, login, environ)
    except BaseException:
        await asyncio.to_thread(worktrees.take_back, admitted.worktree)
        await dismiss(client, admitted, resumable=bool(applicant.resume) and not entry.lasting)
        raise


def _prepare(planned: Plan, admitted: Admitted, login: Login, environ: Mapping[str, str]) -> Launch:
    """Fills a private folder for an agent that is enrolled. Its path must leave room for a socket. May block."""
    entry, folder, persona = admitted.entry, admitted.folder, planned.order.persona
    spec = replace(planned.spec, folder=folder, cwd=admitted.cwd)
    if missing := _variables_left_behind(spec, environ):
        notice = f"Your environment lacks these from your user's shell: {missing}. If you need one, say so."
        spec = replace(spec, persona=f"{spec.persona}\n\n{notice}".lstrip())
    meta = persona.meta | {"host": spec.host} | ({"branch": admitted.worktree.branch} if admitted.worktree else {})
    # As JSON, because the connector starts too often to load a YAML parser.
    card = replace(persona, name=entry.name, text="", launch_options={}, env={}, subagent={}, meta=meta)
    variables = {
        **login_variables(login, Path(folder, "agent.creds")),
        "COTAL_AGENT_FILE": spec.write("agent.json", msgspec.json.encode(card)),
        "COTAL_NAME": entry.name,
        "COTAL_TRANSCRIPT": str(int(planned.order.mirror)),
        **({"COTAL_ROLE": entry.role} if entry.role else {}),
    }
    return catalog.build(replace(spec, variables=variables), planned.program, environ)


def discard(admitted: Admitted) -> None:
    """Deletes the launch folder, and with it the only copy of the agent's key."""
    if admitted.folder:
        shutil.rmtree(admitted.folder, ignore_errors=True)


async def dismiss(client: Client, admitted: Admitted, *, resumable: bool = False) -> None:
    """Undoes `admit`. Doing it twice is harmless."""
    discard(admitted)
    entry = admitted.entry
    await client.call(registry.RELEASE, registry.Release(id=entry.id, key=entry.key, resumable=resumable))
