"""A peer for the fault suite: peer.py send|read|work|flood LOG [SECONDS TO PUT ITS CLOCK FORWARD]

A line of the log is KIND NUMBER TIME, for a message that was reported as stored or, for the reader, was shown.
The sender adds tasks too, and the worker logs each one that it is shown and answers it.
"""

import asyncio
import contextlib
import itertools
import re
import sys
import time
from pathlib import Path

import cotal
from cotal.wire.durations import ms_from_now

JOB, LOG, *SKEW = sys.argv[1:]
ROUNDS, SECONDS = 20_000, 900


async def send(me, log, kind):
    deliver = {  # a DM's expiry outlasts any fault, but not the skew of a reader that trusts its own clock
        "dm": lambda text: me.dm("reader", text, expires_at=ms_from_now("30m")),
        "channel": lambda text: me.send(text, "news"),
        "role": lambda text: me.anycast("worker", text, wants_reply=False),
        "task": lambda text: me.tasks.add(text, "hand"),
    }[kind]
    for number in itertools.islice(itertools.count(), ROUNDS):
        with contextlib.suppress(cotal.CotalError):  # not reported as stored, so nothing is promised
            await deliver(f"{kind} {number}")
            print(kind, number, time.monotonic(), file=log)
        await asyncio.sleep(0.5 if kind == "task" else 0.05)


async def flood(me, log):
    for number in range(ROUNDS):
        with contextlib.suppress(cotal.CotalError):
            await asyncio.gather(me.dm("reader", "flood " + "x" * 200), me.send("flood " + "x" * 200, "news"))
            print("flood", number, time.monotonic(), file=log)


async def read(me, log):
    async for message in me.messages():
        if message.sender.name == "sender":
            print(message.text, time.monotonic(), file=log)


async def work(me, log):
    async for message in me.messages():
        if message.task and (text := re.search(r"task \d+", message.text)):
            print(text[0], time.monotonic(), file=log)
            await asyncio.sleep(0.2)  # so that faults find it at work
            while True:
                with contextlib.suppress(cotal.CotalError):
                    await message.reply(f"finished {text[0]}")
                    break
                await asyncio.sleep(0.2)


async def main():
    with Path(LOG).open("a", buffering=1) as log:
        async with cotal.join() as me, asyncio.timeout(SECONDS):
            if JOB == "send":
                await asyncio.gather(*(send(me, log, kind) for kind in ("dm", "channel", "role", "task")))
            else:
                await {"read": read, "work": work, "flood": flood}[JOB](me, log)


if SKEW:
    real = time.time_ns
    time.time_ns = lambda: real() + int(SKEW[0]) * 10**9
    time.time = lambda: time.time_ns() / 10**9
asyncio.run(main())
