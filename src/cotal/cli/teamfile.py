"""`cotal up -f`: a mesh, its channels and its agents from one team file."""

import asyncio
import os
from argparse import Namespace
from pathlib import Path

from msgspec.structs import replace

from cotal.cli.output import note, progress, say, say_table
from cotal.cli.start import report_spawn
from cotal.cli.startup import bring_up, follow_move
from cotal.cli.stopped import check_drops_no_conversation
from cotal.cli.trust import ask_operator
from cotal.hosts import catalog as hosts
from cotal.hosts.spawning import LaunchRequest, plan_launch
from cotal.manager.local import send_spawn
from cotal.manager.records import stopped_namesake
from cotal.manager.requests import last_conversation, launch_key, operator_spawn
from cotal.manager.runtimes import DEFAULT, find_runtime
from cotal.mesh.client import Client, connect
from cotal.mesh.managers import Managers
from cotal.wire import manager, registry
from cotal.wire.errors import CotalError
from cotal.wire.names import name_key
from cotal.wire.text import plural
from cotal.workspace import trust
from cotal.workspace.config import load_config
from cotal.workspace.documents import at
from cotal.workspace.files import read_text
from cotal.workspace.manifest import Manifest, TeamAgent, load_manifest
from cotal.workspace.meshes import Mesh, load_mesh, new_mesh, project_mesh
from cotal.workspace.project import find_root
from cotal.workspace.yaml_text import parse_yaml


async def bring_up_team(args: Namespace) -> tuple[Mesh | None, int]:
    """Checks the whole file, then starts its mesh and those of its agents that are not running."""
    team = load_manifest(args.file)
    if args.space not in (None, team.space):
        raise CotalError(f"{args.file} is for the space {team.space}: leave out --space, or change the file.")
    mesh = _mesh_for(team, dry_run=args.dry_run)
    root = Path(mesh.root)
    with parse_yaml(read_text(args.file), str(args.file)).located():
        with at("runtime"):
            await find_runtime(team.runtime or DEFAULT)(mesh.space, os.environ).check()
        launches = [_launch_for(agent, root, dry_run=args.dry_run) for agent in team.agents]
    if args.dry_run:
        _show(team, mesh)
        return None, 0
    trust.require_approval(team.privileges(root), ask_operator)
    args.port, args.open = args.port or team.broker.port, args.open or team.broker.open
    args.host = args.host or team.broker.host
    if team.broker.idp and not args.idp:
        args.user_auth, args.idp, args.client_id = True, team.broker.idp, team.broker.client_id
    mesh = await bring_up(mesh, args)
    async with connect(mesh.login("operator")) as client:
        await client.call(registry.SET_CARDS, team.cards)
        live = {name_key(a.name): a for a in await Managers(client).agents() if a.state in ("starting", "running")}
        agents = [replace(agent, continuity="none") if args.fresh else agent for agent in team.agents]
        starts = (
            _start(client, mesh, team, agent, launch, live.get(name_key(launch.persona.name)))
            for agent, launch in zip(agents, launches, strict=True)
        )
        with progress("Starting the team"):
            statuses = await asyncio.gather(*starts)
    return mesh, min(filter(None, statuses), default=0)


def _mesh_for(team: Manifest, *, dry_run: bool) -> Mesh:
    """Returns the mesh of the file's project or of this one. Many files say `space: main`, so a name proves nothing."""
    here = find_root(Path.cwd())
    if own := project_mesh(find_root(team.file.parent), team.space) or project_mesh(here, team.space):
        return own if dry_run else follow_move(own)
    if (other := load_mesh(team.space)) and other.invitation:  # which belongs to no one project of this machine
        return replace(other, root=str(here))
    mesh = new_mesh(here, team.space)
    if other:
        note(f"The mesh {other.space} belongs to {other.root}, so this project's is named {mesh.space}.")
    return mesh


def _launch_for(agent: TeamAgent, root: Path, *, dry_run: bool) -> LaunchRequest:
    persona = agent.persona
    with at("agents", persona.name):
        host = hosts.choose(persona.agent)
        if agent.continuity == "exact" and "continue" not in host.supports:
            raise CotalError(f"{host.title} cannot reopen a session: remove continuity.", "unimplemented")
        config, ask = load_config(root), None if dry_run else ask_operator
        settings = config.settings(persona.agent or "", ask=ask)
        settings.check_model(persona)
        launch = LaunchRequest(
            persona=persona,
            file=agent.source.stem if agent.source else persona.name,
            cwd=str(root / (agent.cwd or ".")),
            prompt=agent.prompt,
            mirror=agent.events is not False,
            worktree=config.worktree(agent.worktree, agent.base, ask, branch=agent.branch) if agent.worktree else None,
        ).under(settings)
        try:
            plan_launch(launch, os.environ)
        except CotalError as error:
            absent = error.code == "failed-precondition" and not hosts.is_installed(host, os.environ)
            if not (dry_run and absent):  # a file is often checked where its team will not run
                raise
            note(f"{persona.name} could not start on this machine. {error}")
    return launch


async def _start(
    client: Client, mesh: Mesh, team: Manifest, agent: TeamAgent, launch: LaunchRequest, live: manager.AgentRow | None
) -> int:
    key = launch_key(launch)
    if live and live.key != key:
        note(f"{live.name} runs with other settings: to apply the file, stop it and run this again.")
        return 0
    try:
        if not live and agent.continuity != "none":
            launch = await _in_last_conversation(client, mesh, launch, exact=agent.continuity == "exact")
        request = operator_spawn(launch, team.runtime, exact_name=True)
        spawned = await send_spawn(client, replace(request, key=key, fresh=True))
    except CotalError as error:
        anew = " If its conversation is gone, add --fresh." if launch.resume else ""
        note(f"cotal: {launch.persona.name} did not start. {error}{anew}")
        return 1
    return report_spawn(spawned, mesh.space)


async def _in_last_conversation(client: Client, mesh: Mesh, launch: LaunchRequest, *, exact: bool) -> LaunchRequest:
    """Returns the launch that goes on with a stopped agent's conversation or, with `exact`, with any last one."""
    stopped, host = stopped_namesake(mesh.space, launch), hosts.choose(launch.persona.agent).name
    if (exact or stopped) and (resume := await last_conversation(client, mesh, launch, host)):
        has_had_prompt = exact or (stopped and stopped.request_key == launch_key(launch))
        return replace(launch, resume=resume, prompt=None if has_had_prompt else launch.prompt)
    check_drops_no_conversation(mesh.space, launch)
    return launch


def _show(team: Manifest, mesh: Mesh) -> None:
    mode = "open" if team.broker.open else "with auth"
    counts = f"{plural(len(team.cards.channels), 'channel')} and {plural(len(team.agents), 'agent')}"
    say(f"{team.file.name} would start the space {mesh.space} ({mode}) with {counts}. Nothing was started.")
    rows = []
    for persona in (agent.persona for agent in team.agents):
        lists = (persona.subscribe, persona.rights.read, persona.rights.post, persona.capabilities)
        rows.append(
            [cell or "-" for cell in (persona.name, persona.role, persona.agent, persona.model, *map(",".join, lists))]
        )
    say_table(("NAME", "ROLE", "HOST", "MODEL", "JOINS", "READS", "POSTS", "CAN"), rows)
    for privilege in team.privileges(Path(mesh.root)):
        if not privilege.approved:
            note(f"It will need your approval for {privilege.key} = {privilege.text}")
