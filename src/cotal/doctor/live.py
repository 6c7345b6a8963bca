"""Starts a host on the user's own login, and has its model answer one DM."""

import time
from pathlib import Path

from msgspec.structs import replace

from cotal.agent import asking
from cotal.doctor.findings import Finding, fail, ok
from cotal.hosts.spawning import LaunchRequest
from cotal.manager.local import send_spawn
from cotal.manager.requests import operator_spawn
from cotal.mesh.client import Client
from cotal.mesh.managers import Managers
from cotal.mesh.nursery import log
from cotal.wire import manager
from cotal.wire.control import Question
from cotal.wire.errors import CotalError
from cotal.wire.names import OPERATOR
from cotal.wire.text import one_line
from cotal.workspace.config import load_config
from cotal.workspace.personas import Persona

_START_SECONDS = 90
_TURN_SECONDS = 120
QUESTION = f"This is a connection test. Answer {OPERATOR} with cotal_dm, saying only: ready. Do nothing else."


async def one_turn(client: Client, host: str, root: Path) -> Finding:
    check = f"{host} live"
    try:
        launch = LaunchRequest(
            persona=Persona(name=f"doctor-{host}", agent=host, text="You are testing a connection."),
            cwd=str(root),
            pass_env=load_config(root).settings(host, "none").pass_env,
            mirror=False,
        )
        request = replace(operator_spawn(launch, window=False), wait=_START_SECONDS, lasting=False)
        spawned = await send_spawn(client, request)
        try:
            if spawned.agent.state != "running":
                why = spawned.asking or f"It did not join, and its screen ends: {one_line(spawned.screen[-300:], 300)}."
                return fail(check, f"{why} Run `cotal spawn --agent {host}` here once, and answer it.")
            return await _ask(client, check, spawned.agent)
        finally:
            await Managers(client).despawn(spawned.agent.id)
    except CotalError as error:
        return fail(check, error)


async def _ask(client: Client, check: str, agent: manager.AgentRow) -> Finding:
    started = time.monotonic()
    try:
        async with asking.ask_as_command(client, Question(to=agent.id, text=QUESTION, seconds=_TURN_SECONDS), log.info):
            return ok(check, f"its model woke and answered in {time.monotonic() - started:.1f} s")
    except CotalError as error:
        fix = f"Run `cotal spawn --agent {agent.agent}` and check its login and model."
        return fail(check, f"{one_line(str(error), 600)} {fix}")
