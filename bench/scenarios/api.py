"""The Python API."""

import asyncio
import contextlib

import cotal
from bench.seed import at_home

echoes = cotal.Endpoint("com.example.echo")


@echoes.command(effect="read")
async def repeat(text: str) -> str:
    return text


async def run(project, clock):
    space = project.space
    serving = {"role": "echo", "serves": [echoes.name]}
    granted = [{"endpoint": echoes.name, "commands": ["repeat"]}]
    calling = {"allow_subscribe": [">"], "allow_publish": [">"], "endpoints": granted}
    with at_home(space), contextlib.chdir(space.home.project):
        async with contextlib.AsyncExitStack() as stay, cotal.join("second", **serving) as other:
            with clock("`cotal.join`"):
                me = await stay.enter_async_context(cotal.join("first", **calling))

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
            async with echoes.serving(other):
                with clock("A call to a `cotal.Endpoint`"):
                    await me.invoke(echoes.name, "repeat", text="Hello")
            with clock("Leaving `cotal.join`"):
                await stay.aclose()
