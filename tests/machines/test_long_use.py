import pytest

from cotal.mesh.client import connect
from cotal.mesh.outbox import Outbox
from cotal.wire.errors import CotalError
from cotal.wire.registry import Applicant
from cotal.wire.rights import Rights
from tests.rig.broker import accounts_in_memory


async def test_passing_agents_take_turns_in_one_account_and_inherit_nothing(own_space):
    space = own_space

    async def enrol(name, *post):
        async with connect(space.login()) as operator:
            return (await operator.enrol(Applicant(name=name, lasting=False, rights=Rights(post=post))))[1]

    async def release(login):
        async with connect(space.login()) as operator:
            await operator.release(login)

    async def works(login):
        async with connect(login) as client:
            assert (await Outbox(client, await client.directory.me()).dm(await client.directory.me(), "hi")).seq

    await works(first := await enrol("first", "board"))
    await release(first)
    level = await accounts_in_memory(space)
    for number in range(4):
        if number == 2:
            space.kill("daemon")
            space.up()
        await works(login := await enrol(f"passing{number}"))
        await release(login)
    assert await accounts_in_memory(space) == level

    await works(heir := await enrol("heir"))
    await release(first)  # again, which must not touch the heir
    with pytest.raises(CotalError, match="revoked"):
        await works(first)
    async with connect(heir) as client:
        for subject in (client.link.subjects.chat(who.id, "board") for who in (first, heir)):
            with pytest.raises(CotalError, match="may not make it"):
                await client.link.request(subject, b"{}")

    # A restarted registry does not hand out an account that is in use.
    space.kill("daemon")
    space.up()
    await works(await enrol("second"))
    await works(heir)
