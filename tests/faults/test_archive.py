"""The board learns of requests and replies from the archive, whose own copy of a message the broker can lose."""

import contextlib

import cotal
from cotal.mesh.admin import Streams, stream_configs
from cotal.wire.subjects import Stream
from tests.rig.space import eventually


@contextlib.asynccontextmanager
async def archive_refusing(space):
    """Has the archive refuse what the queues still take, as it does when a disk fills up."""
    async with space.trusted_link() as link:
        config = stream_configs(link.subjects)[Stream.ARCHIVE]
        await Streams(link)._ensure(Stream.ARCHIVE, config | {"max_msg_size": 100})
        yield
        await Streams(link).create_all()


async def test_a_request_and_its_reply_reach_the_board_once_the_archive_has_room(own_space):
    def states():
        return [task["state"] for task in own_space.json("tasks", "--all")]

    async with cotal.join("lead") as lead, cotal.join("worker") as worker:
        async with archive_refusing(own_space):
            await lead.dm("worker", "Fix the parser", wants_reply=True)
            request = await worker.receive()
            assert states() == []
        await eventually(states)

        async with archive_refusing(own_space):
            await request.reply("Fixed")
            assert (await lead.receive()).text == "Fixed"
        await eventually(lambda: states() == ["done"])
        history = own_space.cotal("history", "--dms")
        assert (history.count("Fix the parser"), history.count("Fixed")) == (1, 1)
