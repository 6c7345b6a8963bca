"""The main limits, just inside and far outside, with a cap on memory and on processor time."""

import asyncio
import contextlib
import resource
import subprocess

import pytest

from cotal.mesh.client import connect
from cotal.mesh.outbox import Outbox
from cotal.wire import limits, manager
from tests.rig.space import COTAL
from tests.rig.standin import standin_space


def cap(*pids, seconds=20):
    for pid in pids:
        for kind, most in ((resource.RLIMIT_DATA, 400 * limits.MIB), (resource.RLIMIT_CPU, seconds)):
            with contextlib.suppress(ProcessLookupError):
                resource.prlimit(pid, kind, (most, most))


def capped(space, *arguments, stdin=subprocess.DEVNULL):
    """Gives stderr if the command failed."""
    process = subprocess.Popen(
        [COTAL, *map(str, arguments)],
        env=space.home.env,
        cwd=space.home.project,
        stdin=stdin,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    cap(process.pid)
    said = process.communicate()[1]
    assert process.returncode in (0, 1) and "Traceback" not in said and len(said) < 2_000, said[-2_000:]
    return said if process.returncode else None


def padded(space, name, start, size, filler=" "):
    """Past a few megabytes the file is a hole, so that it costs no disk."""
    file = space.home.write(name, start.ljust(min(size, 4 * limits.MIB), filler))
    with file.open("ab") as opened:
        opened.truncate(size)
    return file


def message(space, size):
    with padded(space, "message.txt", "m", size, "m").open() as text:
        return capped(space, "send", "msg", space.unique("big"), "-", stdin=text)


def name(space, size):
    return capped(space, "mint", "n" * size, "--out", "long.creds")


def channel(space, size):
    return capped(space, "send", "msg", "c" * size, "hello")


def agent_file(space, size):
    file = padded(space, f".cotal/agents/{space.unique('big')}.md", f"---\nname: {space.unique('big')}\n---\n", size)
    try:
        return capped(space, "mint", file.stem)
    finally:
        file.unlink()


def manifest(space, size):
    start = f"apiVersion: cotal/v1\nkind: Mesh\nspace: {space.name}\nchannels: {{}}\n#"
    return capped(space, "up", "--dry-run", "-f", padded(space, "big.yaml", start, size))


def manifest_depth(space, depth):
    agents = f"agents: {{deep: {{agent: standin, model: m, launchOptions: {{a: {'[' * depth}{']' * depth}}}}}}}"
    text = f"apiVersion: cotal/v1\nkind: Mesh\nspace: {space.name}\nchannels: {{}}\n{agents}\n"
    return capped(space, "up", "--dry-run", "-f", space.home.write("deep.yaml", text))


def program(space, size):
    return capped(space, "run", "validate", padded(space, "big.cotal.js", "log(1) //", size))


def program_depth(space, depth):
    return capped(space, "run", "validate", space.home.write("deep.cotal.js", f"log({'[' * depth}{']' * depth})"))


def agent_file_depth(space, depth):
    text = f"---\nname: {space.unique('deep')}\nlaunchOptions: {{a: {'[' * depth}{']' * depth}}}\n---\n"
    file = space.home.write(f".cotal/agents/{space.unique('deep')}.md", text)
    try:
        return capped(space, "mint", file.stem)
    finally:
        file.unlink()


@pytest.mark.parametrize(
    ("attempt", "inside", "outside", "named"),
    [
        (message, limits.MESSAGE_BYTES - 1_000, 2**33, "1 MiB"),
        (name, limits.NAME_CHARS, 100_000, "128"),
        (channel, limits.CHANNEL_CHARS, 100_000, "256"),
        (agent_file, limits.FILE_BYTES, 2**33, "1 MiB"),
        (manifest, limits.FILE_BYTES, 2**33, "1 MiB"),
        (program, limits.FILE_BYTES, 2**33, "1 MiB"),
        (manifest_depth, limits.FILE_DEPTH - 5, 400_000, "200"),
        (program_depth, limits.FILE_DEPTH - 10, 400_000, "200"),
        (agent_file_depth, limits.FILE_DEPTH - 3, 40_000, "200"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_just_inside_a_limit_works_and_far_outside_it_is_named(confined, attempt, inside, outside, named):
    assert attempt(confined, inside) is None
    assert named in attempt(confined, outside)


@pytest.fixture(scope="module")
def confined():
    """A mesh whose broker and daemon are capped too."""
    with standin_space() as space:
        cap(*space.pids.values(), seconds=120)
        yield space
        assert space.json("status")["pids"] == space.pids


@pytest.mark.long
async def test_a_flood_is_refused_for_its_sender_alone_and_is_read_in_pages(confined):
    confined.mint("victim")
    async with connect(confined.login(confined.mint("flooder"))) as client:
        outbox, victim = Outbox(client, await client.directory.me()), await client.directory.addressee("victim")
        for _ in range(limits.UNREAD_PER_SENDER // 500):
            await asyncio.gather(*(outbox.dm(victim, "x" * 1_000) for _ in range(500)))
        for _ in range(limits.UNREAD_PER_SENDER // 500):
            refusals = await asyncio.gather(*(outbox.dm(victim, "x") for _ in range(500)), return_exceptions=True)
            assert all("10,000 unread messages from you" in str(refusal) for refusal in refusals)
    assert "stored" in confined.cotal("send", "dm", "victim", "from someone else")
    async with confined.mcp(COTAL_CREDS=str(confined.mint("victim")), joined=False) as reader:
        cap(reader.process.pid)
        assert limits.INBOX_BYTES - 3_000 < len(await reader.call("cotal_inbox")) <= limits.INBOX_BYTES


async def test_a_manager_that_is_asked_for_far_too_many_agents_at_once_starts_its_limit(confined):
    """Under a smaller limit than the default, since each is a process. tests/manager has the limit on depth."""
    confined.home.write(".cotal/config.json", '{"spawn": {"maxAgents": 3}}')
    async with connect(confined.login()) as operator:
        request = manager.SpawnRequest(persona=confined.persona("many"), wait=120)
        asked = (operator.call(manager.SPAWN, request, timeout=150) for _ in range(300))
        outcomes = await asyncio.gather(*asked, return_exceptions=True)
    assert sum("limit of 3 agents" in str(outcome) for outcome in outcomes) == 297
    assert len(confined.json("ps")) == 3
