"""Starts a host on the user's own login, and has its model answer one DM."""

import time
from pathlib import Path

from msgspec.structs import replace

from cotal.doctor.findings import Finding, fail, ok
from cotal.hosts.spawning import LaunchRequest
from cotal.manager.requests import operator_spawn
from cotal.mesh.asking import await_reply, collect_reply, put_question, where_it_stands
from cotal.mesh.client import Client
from cotal.mesh.managers import Managers
from cotal.mesh.outbox import Outbox
from cotal.wire import manager
from cotal.wire.authority import is_from_cotal
from cotal.wire.errors import CotalError
from cotal.wire.messages import new_id
from cotal.wire.names import OPERATOR
from cotal.wire.text import one_line
from cotal.workspace.config import load_config
from cotal.workspace.personas import Persona

_START_SECONDS = 90
_TURN_SECONDS = 120
QUESTION = f"This is a connection test. Answer {OPERATOR} with cotal_dm, saying only: ready. Do nothing else."


async def one_turn(client: Client, host: str, root: Path, instance: str) -> Finding:
    check, managers = f"{host} live", Managers(client)
    try:
        launch = LaunchRequest(
            persona=Persona(name=f"doctor-{host}", agent=host, text="You are testing a connection."),
            cwd=str(root),
            pass_env=load_config(root).settings(host, "none").pass_env,
            mirror=False,
        )
        request = replace(operator_spawn(launch, window=False), wait=_START_SECONDS, lasting=False)
        spawned = await managers.call(manager.SPAWN, request, instance)
        try:
            if spawned.agent.state != "running":
                why = spawned.asking or f"It did not join, and its screen ends: {one_line(spawned.screen[-300:], 300)}."
                return fail(check, f"{why} Run `cotal spawn --agent {host}` here once, and answer it.")
            return await _ask(client, check, spawned.agent)
        finally:
            await managers.despawn(spawned.agent.id)
    except CotalError as error:
        return fail(check, error)


async def _ask(client: Client, check: str, agent: manager.Agent) -> Finding:
    question, started = new_id(), time.monotonic()
    outbox = Outbox(client, await client.directory.me())
    await put_question(outbox, await client.directory.addressee(agent.id), QUESTION, question)
    reply = await await_reply(client, question, _TURN_SECONDS)
    fix = f"Run `cotal spawn --agent {agent.agent}` and check its login and model."
    if reply is None:
        return fail(check, f"No answer in {_TURN_SECONDS} s: {await where_it_stands(client, question)}. {fix}")
    await collect_reply(client, question)
    if is_from_cotal(reply):
        return fail(check, f"{one_line(reply.text, 600)} {fix}")
    return ok(check, f"its model woke and answered in {time.monotonic() - started:.1f} s")
