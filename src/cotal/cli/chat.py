"""A line-based chat, in which a person is a peer like any other."""

import asyncio
import contextlib
import getpass
import os
import sys
import threading
from argparse import ArgumentParser, Namespace

from msgspec.structs import replace

from cotal.agent.api import Agent
from cotal.agent.identity import Identity, resolve
from cotal.agent.peer import Peer
from cotal.cli.output import check_stdout_is_open, note, say, say_message
from cotal.cli.talk import say_roster
from cotal.cli.target import add_target, check_is_operator
from cotal.mesh.nursery import first_of
from cotal.wire.channels import check_channel, is_concrete
from cotal.wire.errors import CotalError
from cotal.wire.mentions import find_mentions
from cotal.wire.text import split_list

_HELP = """A plain line goes to the current channel; @name in it wakes that reader, and // stands for a first /.
/dm NAME TEXT   /ask ROLE TEXT   /join CHANNEL   /leave CHANNEL   /who   /help   /quit"""


def join_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--name", help="the name that peers see (default: your user name)")
    parser.add_argument("--role", help="a role whose requests you take")
    parser.add_argument("--channel", type=split_list, metavar="A,B", help="channels to join (default: general)")
    parser.add_argument(
        "--link",
        dest="join_link",
        metavar="LINK",
        help="a join link or invitation; one with a token is safer in $COTAL_LINK",
    )
    parser.add_argument("--tls", action="store_true", help="refuse a broker that offers no TLS")
    add_target(parser, acts=True)


def _identity(args: Namespace) -> Identity:
    check_is_operator(args)  # an agent must not pose as a person, or take over its own connector's identity
    flags = {"NAME": args.name, "ROLE": args.role, "LINK": args.join_link, "CREDS": args.creds, "TLS": args.tls and "1"}
    flags |= {"SERVERS": args.server, "SPACE": args.space}
    environ = {"COTAL_NAME": getpass.getuser(), **os.environ}
    environ |= {f"COTAL_{name}": value for name, value in flags.items() if value}
    if (args.server or args.tls) and not (args.creds or environ.get("COTAL_LINK")):
        raise CotalError("--server and --tls are for another machine's mesh: add --link or --creds.")
    identity = resolve(environ)
    channels = tuple(name.removeprefix("#") for name in args.channel or ()) or identity.channels
    if not (channels or identity.login or identity.persona.subscribe) and identity.persona.rights.may_read("general"):
        channels = ("general",)
    return replace(identity, channels=channels, kind="person", exact_name=bool(args.name))


async def join(args: Namespace) -> None:
    """Type /help there for its commands. Ctrl-D leaves.

    example: cotal join --channel general,reviews
    """
    check_stdout_is_open()
    async with Peer(_identity(args)) as peer:
        me = Agent(peer)
        entry = await peer.me()
        asked = next(filter(is_concrete, peer.identity.channels), None)
        chat = _Chat(me, asked or entry.default_channel)
        note(f"You are {me.name}{f', in #{chat.channel}' if chat.channel else ''}. Type /help for the commands.")
        await first_of(chat.listen(), chat.talk())


class _Chat:
    def __init__(self, me: Agent, channel: str | None) -> None:
        self.me = me
        self.channel = channel

    async def listen(self) -> None:
        async for incoming in self.me.messages():
            say_message(incoming.message, "you")
            self.me.finish()

    async def talk(self) -> None:
        while (line := await read_line()) and line.strip() not in ("/quit", "/exit"):
            try:
                if line.strip():
                    await self._act(line.rstrip("\r\n"))
            except CotalError as error:
                note(f"cotal: {error}")

    async def _act(self, line: str) -> None:
        if not line.startswith("/") or line.startswith("//"):
            return await self._post(line.removeprefix("/"))
        match line.split(maxsplit=2):
            case ["/dm", name, text]:
                note((await self.me.dm(name.removeprefix("@"), text)).line)
            case ["/ask", role, text]:
                note((await self.me.anycast(role.removeprefix("@"), text)).line)
            case ["/join", channel]:
                await self.me.join(channel := check_channel(channel.removeprefix("#")))
                self.channel = channel
                note(f"You are in #{channel}.")
            case ["/leave", channel]:
                await self.me.leave(channel := channel.removeprefix("#"))
                self.channel = None if self.channel == channel else self.channel  # never guess where the next line goes
                note(f"You left #{channel}.")
            case ["/who"]:
                say_roster([row for row in await self.me.roster() if row.status != "offline"])
            case _:
                say(_HELP)
        return None

    async def _post(self, text: str) -> None:
        if self.channel is None:
            raise CotalError("You are in no channel: use /join CHANNEL, or /dm NAME TEXT.")
        directory = (await self.me.peer.client()).directory
        known = [entry.name for entry in await directory.entries() if entry.has_mailbox] if "@" in text else []
        mentions = find_mentions(text, known)
        sent = await self.me.send(text, self.channel, mentions=mentions.names)
        note("\n".join([sent.line, *mentions.warnings]))


async def read_line() -> str:
    """Reads in a daemon thread, and past Python's buffer: either would hold up the exit while a read is pending."""
    loop = asyncio.get_running_loop()
    line: asyncio.Future[bytes] = loop.create_future()

    def read() -> None:
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
            try:
                data = stdin.readline()
            except OSError:  # the terminal has gone
                data = b""
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(lambda: None if line.done() else line.set_result(data))

    threading.Thread(target=read, daemon=True).start()
    return (await line).decode("utf-8-sig", errors="replace")
