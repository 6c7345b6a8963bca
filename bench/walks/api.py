"""The Python API."""

import asyncio
import contextlib

import cotal
from bench.filling import at_home


async def walk(space, clock):
    with at_home(space), contextlib.chdir(space.home.project):
        async with contextlib.AsyncExitStack() as stay, cotal.join("second", role="echo") as other:
            with clock("`cotal.join`"):
                me = await stay.enter_async_context(cotal.join("first", allow_subscribe=[">"], allow_publish=[">"]))

            async def call(method, *arguments, grows=False):
                with clock(f"`Agent.{method}`", grows=grows):
                    return await getattr(me, method)(*arguments)

            async def echo():
                while (message := await other.receive()).text != "Ask":
                    pass
                with clock("`Incoming.reply`"):
                    await message.reply("Yes")

            await call("roster", grows=True)
            await call("status", "working")
            await call("join", "topic.3")
            await call("leave", "topic.3")
            await call("send", "Hello", "topic.3")
            await call("dm", "w1", "Hello")
            await call("anycast", "echo", "Hello")
            await asyncio.gather(echo(), call("ask", other.name, "Ask"))
            await other.dm(me.name, "Hello")
            await call("receive")
            await call("invoke", "manager", "ps")
            with clock("Leaving `cotal.join`"):
                await stay.aclose()
