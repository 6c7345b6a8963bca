"""Whether a caller may have the agent that it asks for. Nothing is enrolled or launched until this has passed."""

import os
import socket
from pathlib import Path

from msgspec.structs import replace

from cotal.hosts import catalog as hosts
from cotal.hosts import spawning
from cotal.manager import personas
from cotal.manager.orders import read_order
from cotal.wire.authority import is_owner, permissions_bound
from cotal.wire.directory import Entry
from cotal.wire.errors import CotalError
from cotal.wire.manager import SpawnRequest
from cotal.wire.names import check_token, did_you_mean, quote
from cotal.wire.permissions import for_child
from cotal.workspace import trust, worktrees
from cotal.workspace.config import Config, Settings, load_config
from cotal.workspace.personas import Persona, find_persona, list_personas, load_persona


def vet(root: Path, caller: Entry, request: SpawnRequest) -> tuple[spawning.Plan, int]:
    """The launch, and how many agents this manager may have. This blocks."""
    config = load_config(root)
    if request.operator is None:
        order, settings = _from_catalog(config, caller, request)
    elif is_owner(caller):
        order = read_order(request.operator)
        settings = config.settings(order.persona.agent or hosts.DEFAULT, "none")
    else:
        raise CotalError("Only the operator may resume a session or dictate a launch.", "permission-denied")
    if caller.depth >= settings.max_depth:
        raise CotalError(
            f"{caller.name} is at the spawn depth limit of {settings.max_depth}: ask your own parent to start it, "
            "or have the operator raise spawn.maxDepth in config.json.",
            "resource-exhausted",
        )
    if not os.path.isdir(order.cwd):  # noqa: PTH112 - pathlib raises on a name that is too long
        raise CotalError(
            f"There is no folder {quote(order.cwd, 300)} on {socket.gethostname()}, where this manager runs: "
            "create it, or choose another manager.",
            "not-found",
        )
    return spawning.plan(order, os.environ), settings.max_agents


def _from_catalog(config: Config, caller: Entry, request: SpawnRequest) -> tuple[spawning.Order, Settings]:
    root = config.root
    file = find_persona(root, check_token(request.persona, "persona name"))
    if request.definition:
        saved = personas.build(caller, request.definition)
    elif file.is_file():
        saved = load_persona(file)
    else:
        hint = did_you_mean(request.persona, list(list_personas(root))) or " Define it first, with cotal_persona."
        raise CotalError(f"There is no persona {quote(request.persona)} in .cotal/agents.{hint}", "not-found")
    _check_rights(root, file, saved, caller, narrow=request.narrow)
    persona = saved.overridden(
        role=request.role,
        agent=request.agent,
        model=request.model,
        variant=request.variant,
        launch_options=request.launch_options,
    )
    host = hosts.choose(persona.agent, request.default_agent, os.environ.get("COTAL_DEFAULT_AGENT"))
    settings = config.settings(host.name, also=trust.options_of(root, file, saved.overridden(agent=request.agent)))
    _check_options(persona, request, settings, caller)
    settings.check_model(persona)
    settings = replace(settings, permissions=for_child(settings.permissions, permissions_bound(caller)))
    order = spawning.Order(
        persona=persona,
        file=request.persona,
        cwd=os.path.abspath(root / (request.cwd or ".")),  # noqa: PTH100 - `resolve` raises on a NUL
        default_host=request.default_agent,
        mirror=request.events is not False,
        worktree=_worktree(config, request, isolated=bool(persona.isolation)),
    ).under(settings)
    return order, settings


def _worktree(config: Config, request: SpawnRequest, *, isolated: bool) -> worktrees.Wish | None:
    if isolated and not request.worktree:
        return config.worktree(None, request.base)
    if request.base is not None and not request.worktree:
        raise CotalError("`base` is where a worktree starts from: add `worktree`, or leave it out.")
    if not request.worktree or (request.worktree_optional and not worktrees.is_repository(config.root)):
        return None
    return config.worktree(None if request.worktree is True else request.worktree, request.base)


def _check_rights(root: Path, file: Path, persona: Persona, caller: Entry, *, narrow: bool) -> None:
    """Agents can edit the file, so what it asks beyond the caller's own rights counts only as the operator saw it."""
    excess = persona.rights.beyond(caller.rights)
    if excess and (narrow or not trust.rights_of(root, file, persona).approved):
        fix = "take that out of it" if narrow else f"the operator can approve it with `cotal trust {file}`"
        raise CotalError(
            f"The persona {file.stem} has rights that {caller.name} lacks ({', '.join(excess[:10])}): {fix}.",
            "permission-denied",
        )


def _check_options(persona: Persona, request: SpawnRequest, settings: Settings, caller: Entry) -> None:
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
