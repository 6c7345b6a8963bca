"""Running an agent in this terminal, and cleaning up after it."""

import asyncio
import contextlib
import os
from argparse import Namespace
from pathlib import Path

from cotal.cli.output import note, progress
from cotal.cli.stopped import give_up_replaced, mention_replaced
from cotal.hosts import spawning
from cotal.hosts.host import Launch
from cotal.manager.attended import Attended
from cotal.mesh.client import connect
from cotal.mesh.tasks import Tasks
from cotal.system import signals
from cotal.wire.errors import CotalError
from cotal.workspace.children import shell_status
from cotal.workspace.meshes import Mesh, load_mesh, managers_folder
from cotal.workspace.personas import persona_path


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
        note(f"Starting {admitted.entry.name} in {admitted.cwd}, in the space {mesh.space}{branch}{source}.")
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
    received = asyncio.Queue[int]()
    signals.on_interrupt(lambda _: None)
    signals.on_terminate(received.put_nowait)
    try:
        host = await asyncio.create_subprocess_exec(*launch.argv, env=launch.env, cwd=cwd)
    except OSError as error:
        raise CotalError(f"{launch.argv[0]} could not be started: {error.strerror}.", "failed-precondition") from error

    async def pass_on() -> None:
        while host.returncode is None:
            told_to_end.add(number := await received.get())
            with contextlib.suppress(ProcessLookupError):
                host.send_signal(number)

    async with Tasks() as tasks:
        tasks.start(pass_on())
        status = await host.wait()
    return shell_status(status)
