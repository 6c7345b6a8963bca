"""A crowd in a process of its own, so that the stopwatch does not wait behind it."""

import asyncio
import contextlib
import resource
import subprocess
import sys
from pathlib import Path

from cotal.wire.login import Login
from cotal.workspace.meshes import read_credential
from tests.rig.crowd import chatter, crowd


@contextlib.asynccontextmanager
async def talking(space, agents, per_second):
    """Keeps agents talking. With `per_second` 0, they are only present."""
    creds = next(space.state.glob("*store/operator.creds"))
    argv = (sys.executable, "-m", __name__, space.url, creds, agents, per_second)
    process = await asyncio.create_subprocess_exec(*map(str, argv), stdout=subprocess.PIPE)
    try:
        assert await process.stdout.readline(), "the crowd did not gather"
        yield
        assert process.returncode is None, "the crowd fell silent"
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


async def talk(url, creds, agents, per_second):
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    async with crowd(Login(servers=(url,), credential=read_credential(Path(creds))), int(agents)) as extras:
        print("gathered", flush=True)
        await (chatter(extras, int(per_second)) if int(per_second) else asyncio.Future())


if __name__ == "__main__":
    asyncio.run(talk(*sys.argv[1:]))
