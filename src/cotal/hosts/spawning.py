"""From a launch request to a command line. `cotal spawn` and the manager both go this way."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cotal.agent.identity import applicant_for
from cotal.hosts import catalog, environment
from cotal.hosts.environment import SSH_AGENT, with_inherited
from cotal.hosts.host import Host, Launch, LaunchSpec, Program, Resume
from cotal.wire.errors import CotalError
from cotal.wire.login import Login
from cotal.wire.presence import UNTESTED
from cotal.wire.registry import Applicant
from cotal.wire.rights import LEVELS, Level, child_permissions
from cotal.wire.text import one_line, some
from cotal.workspace import worktrees
from cotal.workspace.config import Inheritable, LaunchSettings
from cotal.workspace.files import make_private_folder
from cotal.workspace.personas import Persona
from cotal.workspace.project import cotal_home
from cotal.workspace.variables import login_variables

_LAUNCHES = "launches"


class LaunchRequest(Struct, frozen=True, kw_only=True):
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
    worktree: worktrees.WorktreeSpec | None = None  # it works in the folder there that corresponds to `cwd`

    def under(self, settings: LaunchSettings) -> Self:
        """Adds what config.json passes on to every launch."""
        passed = {name: getattr(settings, name) for name in ("mcp_servers", "pass_env", "inherit", "permissions")}
        return replace(self, **passed)


class LaunchPlan(Struct, frozen=True):
    """A request that has passed its preflight."""

    request: LaunchRequest
    spec: LaunchSpec
    program: Program
    applicant: Applicant  # whom to enrol. The launcher adds its own terms
    environ: Mapping[str, str]  # what the agent's environment is filtered from. It is never stored
    withheld: str | None  # a line on what the user's own agent would have had, and this one does not


def plan_launch(request: LaunchRequest, environ: Mapping[str, str]) -> LaunchPlan:
    """Refuses what cannot work, and changes nothing. It blocks while it asks the host's version."""
    persona = request.persona
    if persona.role == "manager" and not persona.rights.can("spawn"):
        raise CotalError(
            f"{persona.name} cannot take the role manager without the spawn capability: "
            "the operator can add `capabilities: [spawn]` to its persona.",
            "permission-denied",
        )
    if request.prompt and "\0" in request.prompt:
        raise CotalError("The prompt holds a NUL character, which no command line can carry: remove it.")
    host = catalog.choose(persona.agent, request.default_host, environ.get("COTAL_DEFAULT_AGENT"))
    level, mode = _permissions(host, request)
    spec = LaunchSpec(
        host=host.name,
        cwd=request.cwd,
        persona=persona.text,
        model=persona.model,
        variant=persona.variant,
        prompt=request.prompt,
        options=persona.launch_options,
        resume=request.resume,
        subagent=persona.subagent,
        denied_folders=_denied_folders(),
        mcp_servers=request.mcp_servers | persona.mcp_servers,
        permission_mode=mode,
        own_servers="mcp" in request.inherit,
        pass_env=with_inherited(request.pass_env, request.inherit),
        env={name: str(value) for name, value in persona.env.items()},
    )
    program = catalog.preflight(spec, environ)
    if request.worktree:
        worktrees.check(request.worktree, request.cwd)
    applicant = replace(applicant_for(persona, request.file), permissions=level)
    return LaunchPlan(request, spec, program, applicant, environ, _withheld(request, spec, level, environ))


def _denied_folders() -> tuple[str, ...]:
    """Lists the folders with Cotal's keys and the operator's approvals, by each path that leads to them."""
    homes = dict.fromkeys((cotal_home(), cotal_home().resolve()))
    return tuple(str(home / name) for home in homes for name in ("meshes", "trust", _LAUNCHES))


def _permissions(host: Host, request: LaunchRequest) -> tuple[Level | None, str | None]:
    """Returns the level, and the host's word for it. A mode of the host's that matches no level counts as `ask`."""
    most = request.persona.permissions
    asked = request.permission_mode or (child_permissions(request.permissions, most) if most else request.permissions)
    if (level := next((level for level in LEVELS if level == asked), None)) is None:
        return next((level for level, mode in host.modes.items() if mode == asked), "ask") if asked else None, asked
    if level not in host.modes:
        raise CotalError(
            f"{host.title} cannot be held to the permissions `{level}`: use another host, or have the operator "
            f"start it with --permission-mode {' or '.join(host.modes)}.",
            "unimplemented",
        )
    return level, host.modes[level]


def _withheld(request: LaunchRequest, spec: LaunchSpec, level: Level | None, environ: Mapping[str, str]) -> str | None:
    host = catalog.load(spec.host)
    servers = (
        [] if spec.own_servers else sorted(host.withheld_servers(spec.cwd, environ).keys() - spec.mcp_servers.keys())
    )
    parts = [f"your MCP servers ({one_line(', '.join(servers), 300)})"] if servers else []
    parts += ["the SSH agent"] if environ.get(SSH_AGENT) and SSH_AGENT not in spec.pass_env else []
    sentences = [f"Withheld: {' and '.join(parts)}. `inherit` in config.json passes them on."] if parts else []
    if variables := _variables_left_behind(spec, environ):
        sentences.append(f"Variables left behind: {variables}. `spawn.env` in config.json passes them on.")
    wanted = request.persona.permissions
    if wanted and wanted != level and not request.permission_mode:
        sentences.append(f"A file can only lower permissions: `--permission-mode {wanted}` gives it `{wanted}`.")
    return " ".join(sentences) or None


def _variables_left_behind(spec: LaunchSpec, environ: Mapping[str, str]) -> str:
    names = environment.left_behind(catalog.load(spec.host), spec, environ)
    return some(names, 8)


def reopening(host: str, conversation: Resume | None, *, moved: bool) -> Resume | None:
    """Returns how a host can go on with a conversation. Some tie one to its folder, so after a move it is copied."""
    if conversation is None or ("fork" if moved else "continue") not in catalog.load(host).supports:
        return None
    return replace(conversation, fork=True) if moved else conversation


def make_launch_folder() -> str:
    """Makes a private folder for one launch. It is not in $TMPDIR, which macOS sweeps while an agent still runs."""
    make_private_folder(parent := cotal_home() / _LAUNCHES)
    return tempfile.mkdtemp(prefix="", dir=parent)


def build_launch(plan: LaunchPlan, login: Login, name: str, tree: worktrees.Worktree | None) -> Launch:
    """Fills the spec's launch folder for an agent that is enrolled, and returns its command line. This may block."""
    spec, persona, environ = plan.spec, plan.request.persona, plan.environ
    if missing := _variables_left_behind(spec, environ):
        notice = f"Your environment lacks these from your user's shell: {missing}. If you need one, say so."
        spec = replace(spec, persona=f"{spec.persona}\n\n{notice}".lstrip())
    if tree:
        notice = f"You work in {spec.cwd}, on your own branch {tree.branch}. Commit there before you close a task."
        spec = replace(spec, persona=f"{spec.persona}\n\n{notice}".lstrip())
    meta = persona.meta | {"host": spec.host, "cwd": spec.cwd} | ({"branch": tree.branch} if tree else {})
    if spec.resume and not spec.resume.fork:  # presence calls any conversation blank until this launch has had a turn
        meta["reopened"] = spec.resume.session
    if untested := catalog.load(spec.host).untested(plan.program):
        meta[UNTESTED] = untested
    # As JSON, because the connector starts too often to load a YAML parser.
    card = replace(persona, name=name, text="", launch_options={}, env={}, subagent={}, meta=meta)
    variables = {
        **login_variables(login, Path(spec.folder, "agent.creds")),
        "COTAL_AGENT_FILE": spec.write("agent.json", msgspec.json.encode(card)),
        "COTAL_NAME": name,
        "COTAL_TRANSCRIPT": str(int(plan.request.mirror)),
        **({"COTAL_ROLE": persona.role} if persona.role else {}),
    }
    if tree:
        access = worktrees.access(tree)
        spec = replace(spec, commit_folders=access.writable, protected_files=access.protected)
        variables |= {"COTAL_WORKTREE_NUMBER": str(access.number)} if access.number else {}
    return catalog.build(replace(spec, variables=variables), plan.program, environ)
