"""Plays the operator and the agents of a run."""

import asyncio
import contextlib
import json
import re
import subprocess

import psutil

from cotal.wire import manager, runs
from cotal.wire.commands import Nothing
from tests.rig.space import TIMEOUT, eventually


class Operator:
    """The operator's side of runs, without a process for each command."""

    def __init__(self, space, client):
        self.space, self.client = space, client

    async def start(self, source, **args):
        return (await self.client.call(runs.START, runs.StartRun(source=source, args=args))).run_id

    async def until(self, run, holds):
        async with asyncio.timeout(2 * TIMEOUT):
            after = None
            while not holds(status := await self.client.call(runs.STATUS, runs.Inspect(run, 1_000, after))):
                assert status.run.state == "running", status
                after = status.revision
        return status

    async def ended(self, run, state="completed"):
        status = await self.until(run, lambda status: status.run.state != "running")
        assert status.run.state == state, status
        return status

    async def reached(self, run, step):
        return await self.until(run, lambda status: any(row.step == step for row in status.steps))

    async def answer(self, run, step, value=None):
        await self.reached(run, step)
        await self.client.call(runs.ANSWER, runs.StepAnswer(run, step_key=step, value=value))

    async def agents(self, persona):
        return [agent for agent in (await self.client.call(manager.PS, Nothing())).agents if agent.persona == persona]

    def puppet(self, **keys):
        """A persona whose host stops at a prompt and never joins, so that the test can play it."""
        return self.space.persona("puppet", "prompt Wait for the test", **keys)

    @contextlib.asynccontextmanager
    async def playing(self, persona, other_than=None):
        async def host():
            return next((a for a in await self.agents(persona) if a.pid and a.pid != other_than), None)

        process = psutil.Process((await eventually(host)).pid)
        await eventually(lambda: "COTAL_CREDS" in process.environ())
        env = {name: value for name, value in process.environ().items() if name.startswith("COTAL_")}
        async with self.space.mcp(**env, COTAL_CHANNEL="1") as connector:
            connector.host, connector.env = process, env
            yield connector


def git(folder, *arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
    return subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def make_repository(folder):
    git(folder, "init")
    git(folder, "config", "user.name", "t")
    git(folder, "config", "user.email", "t@example.com")
    git(folder, "commit", "--allow-empty", "-m", "First")


def answer_to(question, value):
    """Returns the arguments of cotal_answer, just as a question's own text gives them."""
    return json.loads(re.search(r"cotal_answer with (\{.*?\})", question)[1].replace("VALUE", json.dumps(value)))


async def mail(connector, wanted):
    """Reads the inbox until a page holds this text."""

    async def page():
        return wanted in (text := await connector.call("cotal_inbox")) and text

    return await eventually(page)
