"""Running an agent in this terminal, through the same life cycle as a managed one."""

import asyncio
from argparse import Namespace
from pathlib import Path

from msgspec.structs import replace

from cotal.cli.output import note, progress
from cotal.hosts.host import Launch
from cotal.hosts.spawning import LaunchPlan
from cotal.manager.lifecycle import LaunchedAgent, enrol
from cotal.manager.records import Records
from cotal.mesh.client import connect
from cotal.system import signals
from cotal.system.locks import pid_file
from cotal.system.process_tree import pass_on_stop
from cotal.wire.errors import CotalError
from cotal.workspace.children import shell_status
from cotal.workspace.files import make_private_folder
from cotal.workspace.meshes import Mesh, load_mesh, managers_folder
from cotal.workspace.personas import persona_path


async def run_in_foreground(mesh: Mesh, plan: LaunchPlan, args: Namespace) -> int:
    """Runs an agent to its end, and returns its host's exit status."""
    records = Records(managers_folder(mesh.space) / mesh.manager).foreground
    make_private_folder(records.folder)
    async with connect(mesh.login("enroller")) as client:
        record, login = await enrol(client, plan, replace(plan.applicant, exact_name=args.name is not None))
    agent = LaunchedAgent(record, records)
    with pid_file(records.pid_file(record)):
        try:
            with progress(f"Preparing {record.name}"):  # a worktree's set-up command may take minutes
                launch = await agent.prepare(plan, login)
            _announce(agent, mesh, args)
            return await _run_host(agent, launch, resumable=not mesh.invitation)
        finally:
            await _finish(agent, mesh)


def _announce(agent: LaunchedAgent, mesh: Mesh, args: Namespace) -> None:
    record = agent.record
    bare = args.persona and not persona_path(Path(mesh.root), args.persona).exists()
    source = f", without a persona (there is no agent file {args.persona}.md)" if bare else ""
    branch = f" on the branch {record.worktree.branch}" if record.worktree else ""
    note(f"Starting {record.name} in {record.cwd}, in the space {mesh.space}{branch}{source}.")
    if record.withheld:
        note(record.withheld)


async def _run_host(agent: LaunchedAgent, launch: Launch, *, resumable: bool) -> int:
    """Runs the host. The terminal sends it Ctrl-C itself, and a signal for this process is passed on."""

    def pass_on(number: int) -> None:
        agent.become("running", keep=resumable)  # a shutdown is no wish to be rid of the agent
        if host.returncode is None:
            pass_on_stop(host.pid, number)

    signals.on_interrupt(lambda _: None)
    try:
        host = await asyncio.create_subprocess_exec(*launch.argv, env=launch.env, cwd=agent.record.cwd)
    except OSError as error:
        raise CotalError(f"{launch.argv[0]} could not be started: {error.strerror}.", "failed-precondition") from error
    signals.on_terminate(pass_on)
    agent.become("running", keep=False)
    return shell_status(await host.wait())


async def _finish(agent: LaunchedAgent, mesh: Mesh) -> None:
    await agent.clean_up(launch_failed=agent.record.state == "starting")
    if not agent.record.keep:
        agent.forget()
    try:
        async with connect((load_mesh(mesh.space) or mesh).login("enroller")) as client:
            await agent.release(client)
    except CotalError as error:
        note(f"The key of {agent.record.name} was deleted but not revoked. {error}")
